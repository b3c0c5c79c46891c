//! Gathers the settings from the file, the environment, `--set` and flags. Each overrides those before it.

use std::collections::BTreeMap;
use std::path::Path;

use penstock::settings::{Settings, var_name, var_value};
use penstock_flow::suggest::closest;
use penstock_flow::{Value, secret_key};

use crate::args::{Args, Command};
use crate::config::OWN;
use crate::failure::{Failure, Result};
use crate::files;
use crate::terminal::note;

const MAX_FILE: usize = 1 << 20;
const PREFIX: &str = "PENSTOCK_";
const NAMESPACES: &str = "namespaces.";
/// The sections whose members the user names.
const NAMED: [&str; 2] = ["limits.", "hooks."];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Layer {
    File,
    Variable,
    Set,
    Flag,
}

#[derive(Debug, Clone)]
pub struct Given {
    pub value: String,
    pub layer: Layer,
    /// The file, variable or flag.
    pub origin: String,
}

pub struct Secret {
    pub namespace: Option<String>,
    pub name: String,
    pub text: String,
}

#[derive(Default)]
pub struct Gathering {
    pub given: BTreeMap<String, Given>,
    /// The variables as the file has them.
    in_file: BTreeMap<String, Value>,
    /// Apart from the settings, so that nothing lists them.
    pub secrets: Vec<Secret>,
}

/// `None` for a float that JSON cannot hold.
fn to_json(value: &toml::Value) -> Option<Value> {
    Some(match value {
        toml::Value::String(text) => text.as_str().into(),
        toml::Value::Integer(number) => (*number).into(),
        toml::Value::Float(number) => number.is_finite().then_some(*number)?.into(),
        toml::Value::Boolean(flag) => (*flag).into(),
        toml::Value::Datetime(time) => time.to_string().into(),
        toml::Value::Array(items) => Value::array(items.iter().map(to_json).collect::<Option<Vec<_>>>()?),
        toml::Value::Table(table) => {
            Value::object(table.iter().map(|(key, it)| Some((key.as_str(), to_json(it)?))).collect::<Option<Vec<_>>>()?)
        }
    })
}

/// Splits `NAMESPACES_TEAM_A_SECRET_KEY` into the namespace `team-a` and `SECRET_KEY`. No namespace has a `_` of its own.
fn split_namespace(variable: &str) -> std::result::Result<(Option<String>, &str), &'static str> {
    let Some(rest) = variable.strip_prefix("NAMESPACES_") else { return Ok((None, variable)) };
    let is_mark = |at: &usize| ["_SECRET_", "_VARS_"].iter().any(|mark| rest[*at..].starts_with(mark));
    let marks = Vec::from_iter(rest.match_indices('_').map(|(at, _)| at).filter(is_mark));
    let at = match (marks.iter().find(|at| rest[..**at].ends_with('_')), &marks[..]) {
        (Some(at), _) | (None, [at]) => *at,
        (None, []) => rest.rfind('_').unwrap_or(rest.len()),
        // A wrong guess would give a secret to another team.
        _ => return Err("it is not clear where the namespace ends; put `__` after it"),
    };
    Ok((Some(rest[..at].trim_matches('_').to_lowercase().replace('_', "-")), rest.get(at + 1..).unwrap_or_default()))
}

/// A variable keeps the type that the file gives it. As text, `False` would count as true, and `10.50` as above every number.
fn with_type_of(in_file: &Value, text: String) -> std::result::Result<String, &'static str> {
    match (in_file, Value::from_json(text.as_bytes())) {
        (Value::String(_), _) if var_value(&text).as_str().is_none() => Ok(Value::from(text).to_json()),
        (_, Ok(Value::Null)) => Ok(text),
        (Value::Bool(_), _) => match &*text.trim().to_ascii_lowercase() {
            "true" | "yes" | "on" | "1" => Ok("true".to_owned()),
            "false" | "no" | "off" | "0" => Ok("false".to_owned()),
            _ => Err("true or false"),
        },
        (Value::Number(_), Ok(Value::Number(number))) if var_value(&text).as_str().is_some() => {
            Ok(number.canonical().to_string())
        }
        (Value::Number(_), Ok(Value::Number(_))) => Ok(text),
        (Value::Number(_), _) => Err("a number"),
        _ => Ok(text),
    }
}

impl Gathering {
    fn put(&mut self, name: &str, value: impl Into<String>, layer: Layer, origin: &str) -> Result<()> {
        let (mut name, mut value) = (Settings::normal_name(name), value.into());
        if var_name(&name).is_some() {
            if let Some(in_file) = self.in_file.get(&name) {
                let unfit =
                    |kind| Failure::usage(format!("setting `{name}` from {origin}: it must be {kind}, as in the file"));
                value = with_type_of(in_file, value).map_err(unfit)?;
            } else if layer == Layer::File {
                self.in_file.insert(name.clone(), var_value(&value));
            }
            self.given.retain(|other, _| !other.strip_prefix(&name).is_some_and(|rest| rest.starts_with('.')));
        } else if !NAMED.iter().chain([&NAMESPACES]).any(|section| name.starts_with(section)) {
            name = name.replace('-', "_");
        }
        self.given.insert(name, Given { value, layer, origin: origin.to_owned() });
        Ok(())
    }

    pub fn file(&mut self, path: &Path) -> Result<()> {
        let invalid = |error| Failure::usage(format!("{} is not valid: {error}", path.display()));
        let table: toml::Table = files::text(path, MAX_FILE)?.parse().map_err(invalid)?;
        self.table("", &table, path)?;
        // A path in a file means the same from any directory.
        let is_path = |name: &str| ["store", "flows", "secrets_dir", "ca_file", "tls.cert", "tls.key"].contains(&name);
        for (_, given) in self.given.iter_mut().filter(|(name, _)| is_path(name)) {
            if !given.value.is_empty() && !given.value.contains("://") {
                given.value = path.with_file_name("").join(&given.value).to_string_lossy().into_owned();
            }
        }
        Ok(())
    }

    fn table(&mut self, section: &str, table: &toml::Table, path: &Path) -> Result<()> {
        for (key, value) in table {
            let name = format!("{section}{key}");
            let refuse = |problem| Failure::usage(format!("setting `{name}` in {}: {problem}", path.display()));
            let unfit = || refuse("a list holds only text");
            let is_var = var_name(&name).is_some();
            // Each key of a table is a setting of its own, unless its name would not tell it from a path.
            let is_whole =
                |table: &toml::Table| table.is_empty() || table.keys().any(|it| it.is_empty() || it.contains('.'));
            let text = match value {
                _ if is_var && key.contains('.') => return Err(refuse("the name of a variable cannot hold a dot")),
                _ if is_var && value.as_table().is_none_or(is_whole) => {
                    to_json(value).ok_or_else(|| refuse("JSON has no such number"))?.to_json()
                }
                // A limit with no rule can still be paused.
                toml::Value::Table(table) if table.is_empty() && section.eq_ignore_ascii_case("limits.") => {
                    self.put(&format!("{name}.concurrency"), "none", Layer::File, &path.to_string_lossy())?;
                    continue;
                }
                toml::Value::Table(table) => {
                    self.table(&format!("{name}."), table, path)?;
                    continue;
                }
                toml::Value::Array(items) => {
                    items.iter().map(toml::Value::as_str).collect::<Option<Vec<_>>>().ok_or_else(unfit)?.join(",")
                }
                toml::Value::String(text) => text.clone(),
                toml::Value::Integer(number) => number.to_string(),
                toml::Value::Float(number) => number.to_string(),
                toml::Value::Boolean(flag) => flag.to_string(),
                toml::Value::Datetime(time) => time.to_string(),
            };
            self.put(&name, text, Layer::File, &path.to_string_lossy())?;
        }
        Ok(())
    }

    pub fn variables(&mut self) -> Result<()> {
        let names = OWN.iter().map(|own| own.0.to_owned()).chain(Settings::names());
        let known: BTreeMap<String, String> = names.map(|name| (name.replace('.', "_").to_uppercase(), name)).collect();
        for (variable, value) in BTreeMap::from_iter(std::env::vars_os()) {
            let (variable, value) = (variable.to_string_lossy(), value.to_string_lossy());
            let Some(rest) = variable.strip_prefix(PREFIX).filter(|_| !value.is_empty()) else { continue };
            let refusal = |problem: &str| Failure::usage(format!("the variable {variable}: {problem}"));
            let (namespace, rest) = split_namespace(rest).map_err(refusal)?;
            let section = namespace.as_ref().map(|namespace| format!("{NAMESPACES}{namespace}.")).unwrap_or_default();
            if let Some(name) = rest.strip_prefix("SECRET_") {
                let text = value.trim_end_matches(['\r', '\n']).to_owned();
                self.secrets.push(Secret { namespace, name: name.to_owned(), text });
                continue;
            } else if let Some(name) = rest.strip_prefix("VARS_") {
                self.put(&self.var_name(&format!("{section}vars."), name), value, Layer::Variable, &variable)?;
                continue;
            } else if namespace.is_some() {
                self.put(&format!("{section}{rest}"), value, Layer::Variable, &variable)?;
                continue;
            } else if let Some(name) = self.member_name(rest) {
                self.put(&name, value, Layer::Variable, &variable)?;
                continue;
            }
            let rest = rest.replace("__", "_").to_uppercase();
            // Kubernetes adds these last two for a service named penstock.
            let is_other = ["CONFIG", "IDEMPOTENCY_KEY", "SERVICE_", "PORT"].iter().any(|it| rest.starts_with(it));
            match (known.get(&rest), closest(&rest, known.keys().map(String::as_str))) {
                (Some(name), _) => self.put(name, value, Layer::Variable, &variable)?,
                _ if is_other => {}
                (_, Some(near)) => {
                    return Err(refusal(&format!("there is no such setting; did you mean {PREFIX}{near}?")));
                }
                _ if ["QUEUE_", "PERSISTENCE_", "POSTGRES_", "HTTP_", "OIDC_"]
                    .iter()
                    .any(|it| rest.starts_with(it)) =>
                {
                    return Err(refusal("there is no such setting; `penstock config` lists them"));
                }
                // The environment is shared with scripts, which have variables of their own.
                _ => note(format_args!("warning: the variable {variable} is not a setting, and is ignored")),
            }
        }
        Ok(())
    }

    /// What `PENSTOCK_VARS_<name>` sets in a section: the file's variable that is spelt like it, or else a new one.
    fn var_name(&self, section: &str, name: &str) -> String {
        let is_alike =
            |known: &&String| known.strip_prefix(section).is_some_and(|it| secret_key(it) == secret_key(name));
        let own = if name.chars().any(char::is_lowercase) { name.to_owned() } else { name.to_lowercase() };
        self.given.keys().find(is_alike).cloned().unwrap_or_else(|| format!("{section}{}", own.replace("__", ".")))
    }

    /// What `PENSTOCK_<name>` sets in a section of named members. `_` stands for a `-` that the file has.
    fn member_name(&self, name: &str) -> Option<String> {
        let name = name.to_lowercase().replace("__", "_");
        let (section, rest) = name.split_once('_').filter(|it| NAMED.contains(&format!("{}.", it.0).as_str()))?;
        let (member, key) = rest.rsplit_once('_').unwrap_or((rest, ""));
        let members = self.given.keys().filter_map(|known| known.strip_prefix(section)?.split('.').nth(1));
        let known = members.into_iter().find(|known| known.replace('-', "_") == member);
        Some(format!("{section}.{}.{key}", known.unwrap_or(member)))
    }

    pub fn flags(&mut self, args: &Args) -> Result<()> {
        for setting in &args.common.set {
            let malformed = || Failure::usage(format!("--set {setting}: write it as NAME=VALUE"));
            let (name, value) = setting.split_once('=').ok_or_else(malformed)?;
            self.put(name, value, Layer::Set, "--set")?;
        }
        let common = &args.common;
        let mut flags = vec![
            ("store", common.store.clone()),
            ("server", common.server.clone()),
            ("token", common.token.clone()),
            ("ca-file", common.ca_file.clone()),
        ];
        if let Command::Serve(serve) = &args.command {
            flags.extend([
                ("listen", serve.listen.clone()),
                ("tls.cert", serve.tls_cert.clone()),
                ("tls.key", serve.tls_key.clone()),
                ("flows", serve.flows.clone()),
                ("allow", (!serve.allow.is_empty()).then(|| serve.allow.join(","))),
                ("require-tokens", serve.require_tokens.then(|| "true".to_owned())),
            ]);
            if serve.no_auth {
                self.put("require_tokens", "false", Layer::Flag, "--no-auth")?;
            }
        }
        if let Command::Demo { listen } = &args.command {
            flags.push(("listen", listen.clone()));
        }
        for (name, value) in flags {
            if let Some(value) = value {
                self.put(name, value, Layer::Flag, &format!("--{}", name.replace('.', "-")))?;
            }
        }
        Ok(())
    }
}

//! Gathers the settings from the file, the environment, `--set` and flags. Each overrides those before it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use penstock::internal::{self, Duty, Settings};
use penstock::{Builder, Engine, Error};
use penstock_flow::suggest::{closest, did_you_mean};

use crate::args::{Args, Command};
use crate::failure::{Failure, Result};
use crate::files;
use crate::terminal::note;

const DEFAULT_FILE: &str = "penstock.toml";
const MAX_FILE: usize = 1 << 20;
const PREFIX: &str = "PENSTOCK_";

/// The settings of the command itself, with their defaults. The rest are the engine's.
const OWN: [(&str, &str); 7] = [
    ("store", "./penstock.db"),
    ("server", ""),
    ("token", ""),
    ("listen", "127.0.0.1:7878"),
    ("flows", ""),
    ("allow", ""),
    ("require_tokens", "false"),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Layer {
    File,
    Variable,
    Set,
    Flag,
}

#[derive(Debug, Clone)]
struct Given {
    value: String,
    layer: Layer,
    /// The file, variable or flag.
    origin: String,
}

type Permission = fn(Builder) -> Builder;

pub struct Config {
    given: BTreeMap<String, Given>,
    engine: Settings,
}

#[derive(Default)]
struct Gathering(BTreeMap<String, Given>);

impl Gathering {
    fn put(&mut self, name: &str, value: impl Into<String>, layer: Layer, origin: &str) {
        let name = name.trim().to_ascii_lowercase().replace('-', "_");
        self.0.insert(name, Given { value: value.into(), layer, origin: origin.to_owned() });
    }

    fn file(&mut self, path: &Path) -> Result<()> {
        let invalid = |error| Failure::usage(format!("{} is not valid: {error}", path.display()));
        let table: toml::Table = files::text(path, MAX_FILE)?.parse().map_err(invalid)?;
        self.table("", &table, path)?;
        // A path in a file means the same from any directory.
        for given in self.0.iter_mut().filter(|(name, _)| ["store", "flows"].contains(&name.as_str())).map(|it| it.1) {
            if !given.value.is_empty() && !given.value.contains("://") {
                given.value = path.with_file_name("").join(&given.value).to_string_lossy().into_owned();
            }
        }
        Ok(())
    }

    fn table(&mut self, section: &str, table: &toml::Table, path: &Path) -> Result<()> {
        for (key, value) in table {
            let name = format!("{section}{key}");
            let unfit = || Failure::usage(format!("setting `{name}` in {}: a list holds only text", path.display()));
            let text = match value {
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
            self.put(&name, text, Layer::File, &path.to_string_lossy());
        }
        Ok(())
    }

    fn variables(&mut self) -> Result<()> {
        let names = OWN.iter().map(|own| own.0).chain(Settings::names());
        let known: BTreeMap<String, &str> = names.map(|name| (name.replace('.', "_").to_uppercase(), name)).collect();
        for (variable, value) in std::env::vars_os() {
            let (variable, value) = (variable.to_string_lossy(), value.to_string_lossy());
            let Some(rest) = variable.strip_prefix(PREFIX).filter(|_| !value.is_empty()) else { continue };
            let rest = rest.replace("__", "_").to_uppercase();
            // Kubernetes adds these last two for a service named penstock.
            let is_other = ["CONFIG", "IDEMPOTENCY_KEY", "SERVICE_", "PORT"].iter().any(|it| rest.starts_with(it));
            let refuse = |problem: &str| Err(Failure::usage(format!("the variable {variable}: {problem}")));
            match (known.get(&rest), closest(&rest, known.keys().map(String::as_str))) {
                (Some(name), _) => self.put(name, value, Layer::Variable, &variable),
                _ if is_other => {}
                _ if ["SECRET_", "VARS_", "LIMITS_", "HOOKS_"].iter().any(|it| rest.starts_with(it)) => {
                    return refuse("it is not supported");
                }
                (_, Some(near)) => return refuse(&format!("there is no such setting; did you mean {PREFIX}{near}?")),
                _ if ["QUEUE_", "PERSISTENCE_", "POSTGRES_", "HTTP_"].iter().any(|it| rest.starts_with(it)) => {
                    return refuse("there is no such setting; `penstock config` lists them");
                }
                // The environment is shared with scripts, which have variables of their own.
                _ => note(format_args!("warning: the variable {variable} is not a setting, and is ignored")),
            }
        }
        Ok(())
    }

    fn flags(&mut self, args: &Args) -> Result<()> {
        for setting in &args.common.set {
            let malformed = || Failure::usage(format!("--set {setting}: write it as NAME=VALUE"));
            let (name, value) = setting.split_once('=').ok_or_else(malformed)?;
            self.put(name, value, Layer::Set, "--set");
        }
        let common = &args.common;
        let mut flags =
            vec![("store", common.store.clone()), ("server", common.server.clone()), ("token", common.token.clone())];
        if let Command::Serve(serve) = &args.command {
            flags.extend([
                ("listen", serve.listen.clone()),
                ("flows", serve.flows.clone()),
                ("allow", (!serve.allow.is_empty()).then(|| serve.allow.join(","))),
                ("require-tokens", serve.require_tokens.then(|| "true".to_owned())),
            ]);
        }
        for (name, value) in flags {
            value.inspect(|value| self.put(name, value, Layer::Flag, &format!("--{name}")));
        }
        Ok(())
    }
}

fn is_own(name: &str) -> bool {
    OWN.iter().any(|own| own.0 == name)
}

fn refused(given: &BTreeMap<String, Given>, name: &str, problem: &str) -> Failure {
    let origin = given.get(name).map(|given| format!(" (from {})", given.origin)).unwrap_or_default();
    Failure::usage(format!("setting `{name}`{origin}: {problem}"))
}

impl Config {
    pub fn gather(args: &Args) -> Result<Self> {
        let mut gathering = Gathering::default();
        let named = std::env::var_os("PENSTOCK_CONFIG").filter(|path| !path.is_empty()).map(PathBuf::from);
        let found = Some(PathBuf::from(DEFAULT_FILE)).filter(|path| path.exists());
        args.common.config.clone().or(named).or(found).map(|path| gathering.file(&path)).transpose()?;
        gathering.variables()?;
        gathering.flags(args)?;
        let given = gathering.0;
        let engine = given.iter().filter(|it| !is_own(it.0)).map(|(name, it)| (name.clone(), it.value.clone()));
        let engine = Settings::resolve(&engine.collect()).map_err(|error| match error {
            Error::Setting { name, problem, .. } => {
                let help = did_you_mean(&name, OWN.map(|own| own.0)).filter(|_| problem.ends_with("such setting"));
                refused(&given, &name, &[problem].into_iter().chain(help).collect::<Vec<_>>().join("; "))
            }
            other => other.into(),
        })?;
        let config = Self { given, engine };
        config.check()?;
        Ok(config)
    }

    fn check(&self) -> Result<()> {
        self.permissions()?;
        self.requires_tokens()?;
        if self.get("store").is_none() {
            return Err(self.refuse("store", "it is empty"));
        }
        match (self.layer("store"), self.layer("server")) {
            (Some(store), Some(server)) if store == server && store > Layer::Variable => {
                Err(Failure::usage("give either a store or a server, and not both"))
            }
            _ => Ok(()),
        }
    }

    pub fn refuse(&self, name: &str, problem: &str) -> Failure {
        refused(&self.given, name, problem)
    }

    fn layer(&self, name: &str) -> Option<Layer> {
        self.given.get(name).map(|given| given.layer)
    }

    pub fn is_on_command_line(&self, name: &str) -> bool {
        self.layer(name) >= Some(Layer::Set)
    }

    /// One of the command's own settings, unless it is empty.
    pub fn get(&self, name: &str) -> Option<&str> {
        let default = || OWN.iter().find(|own| own.0 == name).map(|own| own.1);
        self.given.get(name).map(|given| given.value.as_str()).or_else(default).filter(|value| !value.is_empty())
    }

    /// The server to speak to, unless a store was named with more force.
    pub fn server(&self) -> Result<Option<&str>> {
        let Some(server) = self.get("server").filter(|_| self.layer("server") >= self.layer("store")) else {
            return Ok(None);
        };
        match self.given.keys().find(|name| !is_own(name) && self.is_on_command_line(name)) {
            Some(name) => Err(self.refuse(name, "it has no effect on a server; give it to `penstock serve`")),
            None => Ok(Some(server)),
        }
    }

    fn permissions(&self) -> Result<Vec<Permission>> {
        let words = self.get("allow").unwrap_or_default().split(',').map(str::trim).filter(|word| !word.is_empty());
        let permission = |word: &str| match word.to_ascii_lowercase().as_str() {
            "shell" => Ok(Builder::allow_shell as Permission),
            "sql" => Ok(Builder::allow_sql as Permission),
            "script" => Err(self.refuse("allow", "`script` is not supported")),
            _ => Err(self.refuse("allow", &format!("`{word}` is not one of: shell, sql"))),
        };
        words.map(permission).collect()
    }

    pub fn requires_tokens(&self) -> Result<bool> {
        let flag = self.get("require_tokens").unwrap_or_default().trim().to_ascii_lowercase().parse();
        flag.map_err(|_| self.refuse("require_tokens", "it must be true or false"))
    }

    /// Each setting's name, value and origin.
    pub fn listing(&self) -> Vec<[String; 3]> {
        let shown = |name| {
            self.get(name).map(|value| if name == "token" { "(hidden)".to_owned() } else { internal::redacted(value) })
        };
        let own = OWN.iter().map(|own| (own.0, shown(own.0).unwrap_or_default()));
        let all = own.chain(self.engine.listing.iter().cloned());
        let origin = |name: &str| self.given.get(name).map_or("default", |given| &given.origin);
        all.map(|(name, value)| [name, &value, origin(name)].map(str::to_owned)).collect()
    }

    pub fn store(&self) -> &Path {
        Path::new(self.get("store").unwrap_or_default())
    }

    pub fn builder(&self, store: &Path, duty: Duty) -> Builder {
        let settings = self.given.iter().filter(|(name, _)| !is_own(name));
        let builder = settings.fold(Engine::builder(store), |builder, (name, given)| builder.set(name, &given.value));
        internal::with_duty(
            self.permissions().into_iter().flatten().fold(builder, |builder, allow| allow(builder)),
            duty,
        )
    }
}

//! The settings of one command, checked, and the engine that they describe.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use penstock::HostMode;
use penstock::settings::Settings;
use penstock::{Builder, Engine, Error};
use penstock_flow::expr::bounds::Bounds;
use penstock_flow::suggest::did_you_mean;

use crate::args::{Args, Command};
use crate::failure::{Failure, Result};
use crate::gathering::{Gathering, Given, Layer, Secret};
use crate::otlp::Otlp;

const DEFAULT_FILE: &str = "penstock.toml";

/// The settings of the command itself, with their defaults. The rest are the engine's.
pub const OWN: [(&str, &str); 12] = [
    ("store", "./penstock.db"),
    ("server", ""),
    ("token", ""),
    ("ca_file", ""),
    ("listen", "127.0.0.1:7878"),
    ("tls.cert", ""),
    ("tls.key", ""),
    ("flows", ""),
    ("allow", ""),
    ("require_tokens", "true"),
    ("log.level", "info"),
    ("log.format", "text"),
];

type Permission = fn(Builder) -> Builder;

pub struct Config {
    given: BTreeMap<String, Given>,
    secrets: Vec<Secret>,
    pub engine: Settings,
    /// Why its changes are made, for the audit log.
    pub reason: Option<String>,
    pub exporter: Option<Arc<Otlp>>,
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
        let Gathering { given, secrets, .. } = gathering;
        let engine = given.iter().filter(|it| !is_own(it.0)).map(|(name, it)| (name.clone(), it.value.clone()));
        let engine = Settings::resolve(&engine.collect()).map_err(|error| match error {
            Error::Setting { name, problem, .. } => {
                let help = did_you_mean(&name, OWN.map(|own| own.0)).filter(|_| problem.ends_with("such setting"));
                refused(&given, &name, &[problem].into_iter().chain(help).collect::<Vec<_>>().join("; "))
            }
            other => other.into(),
        })?;
        let config = Self { given, secrets, engine, reason: args.common.reason.clone(), exporter: None };
        config.check()?;
        // For the files that this thread reads. What is sent to a server is judged by the server's limits.
        let is_local = matches!(args.command, Command::Check(_) | Command::Test(_) | Command::Serve(_));
        let is_remote = !is_local && config.get("server").is_some() && config.layer("server") >= config.layer("store");
        if is_remote { Bounds::HIGHEST } else { config.engine.max.bounds }.adopt();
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
            "script" => Ok(Builder::allow_script as Permission),
            "sql" => Ok(Builder::allow_sql as Permission),
            _ => Err(self.refuse("allow", &format!("`{word}` is not one of: shell, script, sql"))),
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
            self.get(name)
                .map(|value| if name == "token" { "(hidden)".to_owned() } else { penstock::store::redacted(value) })
        };
        let own = OWN.iter().map(|own| (own.0, shown(own.0).unwrap_or_default()));
        let all = own.chain(self.engine.listing.iter().map(|(name, value)| (name.as_str(), value.clone())));
        let origin = |name: &str| self.given.get(name).map_or("default", |given| &given.origin);
        all.map(|(name, value)| [name, &value, origin(name)].map(str::to_owned)).collect()
    }

    pub fn silences(&self, code: &str) -> bool {
        self.engine.silenced.iter().any(|it| it.as_str() == code)
    }

    pub fn store(&self) -> &Path {
        Path::new(self.get("store").unwrap_or_default())
    }

    pub fn builder(&self, store: &Path, duty: HostMode) -> Builder {
        let settings = self.given.iter().filter(|(name, _)| !is_own(name));
        let builder = settings.fold(Engine::builder(store), |builder, (name, given)| builder.set(name, &given.value));
        let builder = self.secrets.iter().fold(builder, |builder, Secret { namespace, name, text }| match namespace {
            Some(namespace) => builder.namespace_secret(namespace, name, text),
            None => builder.secret(name, text),
        });
        let builder = self.exporter.iter().fold(builder, |builder, exporter| builder.exporter(exporter.clone()));
        self.permissions().into_iter().flatten().fold(builder, |builder, allow| allow(builder)).mode(duty)
    }
}

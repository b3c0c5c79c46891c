//! The settings under `[namespaces.NAME]`: a team's variables, and what its confined flows are granted.

use std::collections::{BTreeMap, BTreeSet};

use penstock_flow::{Flow, Need, Value, check_limit_name, secret_key};
use penstock_store::Namespaces;

use super::{Reader, Settings};
use crate::actor;
use crate::error::Error;
use crate::runtime::catalog::{name_of, need_name};

#[derive(Debug, Clone)]
pub(crate) struct Namespace {
    pub allow: BTreeSet<Need>,
    /// The keys of the host's own secrets that its confined flows may read.
    pub secrets: BTreeSet<String>,
    limits: BTreeSet<String>,
    /// Its own, laid over the host's.
    pub vars: Value,
}

fn list<T: Ord>(text: &str, read: impl Fn(&str) -> Result<T, String>) -> Result<BTreeSet<T>, String> {
    text.split(',').map(str::trim).filter(|word| !word.is_empty()).map(read).collect()
}

fn permission(word: &str) -> Result<Need, String> {
    let found = [Need::Shell, Need::Script, Need::Sql].into_iter().find(|it| need_name(it).eq_ignore_ascii_case(word));
    found.ok_or_else(|| format!("`{word}` is not one of: shell, script, sql"))
}

impl Reader<'_> {
    pub(super) fn namespaces(&mut self, host_vars: &Value) -> Result<BTreeMap<String, Namespace>, Error> {
        let member = |setting: &String| {
            let problem = match Vec::from_iter(setting.split('.'))[..] {
                [_, name, "allow" | "secrets" | "limits"] | [_, name, "vars", _, ..] => match Namespaces::new([name]) {
                    Ok(_) => return Ok(name.to_owned()),
                    Err(problem) => problem,
                },
                _ => "there is no such setting; `[namespaces.NAME]` has allow, secrets, limits and a table of vars"
                    .into(),
            };
            Err(Error::Setting { name: setting.clone(), problem })
        };
        let given = self.given.keys().filter(|name| name.split('.').next() == Some("namespaces"));
        let names = given.map(member).collect::<Result<BTreeSet<_>, _>>()?;
        names.into_iter().map(|name| Ok((name.clone(), self.namespace(&name, host_vars)?))).collect()
    }

    fn namespace(&mut self, name: &str, host_vars: &Value) -> Result<Namespace, Error> {
        let setting = |key| format!("namespaces.{name}.{key}");
        Ok(Namespace {
            allow: self.read(&setting("allow"), "", |text| list(text, permission))?,
            secrets: self.read(&setting("secrets"), "", |text| list(text, |name| Ok(secret_key(name))))?,
            limits: self.read(&setting("limits"), "", |text| list(text, check_limit_name))?,
            vars: self.vars(&setting("vars."), host_vars.clone())?,
        })
    }
}

impl Settings {
    /// The namespaces that a limit is granted to.
    pub(crate) fn grantees(&self, limit: &str) -> Namespaces {
        let granted = self.namespaces.iter().filter(|(_, namespace)| namespace.limits.contains(limit));
        Namespaces::new(granted.map(|(name, _)| name)).unwrap_or_else(|_| Namespaces::none())
    }

    /// Whether a limit exists for the actor.
    pub(crate) fn shows_limit(&self, limit: &str) -> bool {
        actor::namespaces().is_none_or(|own| !own.intersection(&self.grantees(limit)).is_empty())
    }

    /// Names the first thing that a confined flow needs and its namespace has not been granted.
    pub(crate) fn check_grants(&self, flow: &Flow) -> Result<(), Error> {
        let Some(own) = actor::confinement(flow) else { return Ok(()) };
        let namespace = flow.namespace.to_ascii_lowercase();
        let is_granted = |need: &&Need| {
            matches!(need, Need::Function(_))
                || self.namespaces.get(&namespace).is_some_and(|it| it.allow.contains(need))
        };
        let need = flow.needs.iter().find(|need| !is_granted(need)).map(|need| (need_name(need), "allow"));
        let limit = flow.limits.iter().find(|limit| own.intersection(&self.grantees(limit)).is_empty());
        need.or(limit.map(|limit| (limit.to_string(), "limits"))).map_or(Ok(()), |(lacking, key)| {
            Err(Error::NotAllowed(format!(
                "{} is confined to its namespaces, so it may use `{lacking}` only if the host's setting \
                 `namespaces.{namespace}.{key}` grants that",
                name_of(flow)
            )))
        })
    }
}

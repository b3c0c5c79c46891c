//! The secrets and variables that each flow gets.
//!
//! A flow has those of its own namespace, laid over the host's. Of the host's secrets, a confined flow has only those that
//! its namespace is granted.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::RwLock;
use penstock_flow::{Environment, Flow, secret_key};
use penstock_store::Namespaces;

use crate::secrets::Secret;
use crate::settings::Settings;

#[derive(Clone, PartialEq, Eq, Hash)]
enum Scope {
    /// In lower case. The host's own is empty.
    Namespace { name: String, is_confined: bool },
    /// Only for hiding secrets: all that the confined flows of these namespaces can read, or with none, all that there are.
    Hiding(Option<Namespaces>),
}

impl Scope {
    fn of_namespace(name: &str, is_confined: bool) -> Self {
        Self::Namespace { name: name.to_ascii_lowercase(), is_confined }
    }
}

type ByScope = HashMap<Scope, Arc<Environment>>;

pub(crate) struct Environments {
    settings: Settings,
    /// Fits a new environment to this process.
    finish: fn(Environment) -> Environment,
    /// All the secrets, and the environments that have been made of them.
    made: RwLock<(Vec<Secret>, ByScope)>,
}

impl Environments {
    /// Of two secrets with one name, the later counts.
    pub fn new(settings: &Settings, secrets: Vec<Secret>, finish: fn(Environment) -> Environment) -> Self {
        Self { settings: settings.clone(), finish, made: RwLock::new((secrets, HashMap::new())) }
    }

    pub fn of_flow(&self, flow: &Flow) -> Arc<Environment> {
        self.get(Scope::of_namespace(&flow.namespace, flow.is_confined()))
    }

    /// For the host's settings. One that belongs to a namespace, as a hook may, gets only what that team may read.
    pub fn of_settings(&self, namespace: Option<&Namespaces>) -> Arc<Environment> {
        let name = namespace.and_then(|it| it.iter().next()).unwrap_or_default();
        self.get(Scope::of_namespace(name, namespace.is_some()))
    }

    /// For what a runner of these namespaces reports. Hiding a secret that they may not read would confirm guesses at it.
    pub fn hiding(&self, namespaces: Option<Namespaces>) -> Arc<Environment> {
        self.get(Scope::Hiding(namespaces))
    }

    /// Whether a flow is given a secret of the host that its team may not read.
    pub fn gives_ungranted_secret(&self, flow: &Flow) -> bool {
        let of_team = || self.get(Scope::of_namespace(&flow.namespace, true));
        flow.secrets.iter().any(|name| self.of_flow(flow).secret(name) != of_team().secret(name))
    }

    pub fn replace_secrets(&self, secrets: Vec<Secret>) {
        let (all, environments) = &mut *self.made.write();
        *all = secrets;
        environments.iter().for_each(|(scope, environment)| environment.replace_secrets(self.secrets_in(scope, all)));
    }

    fn get(&self, scope: Scope) -> Arc<Environment> {
        if let Some(known) = self.made.read().1.get(&scope) {
            return known.clone();
        }
        let (all, environments) = &mut *self.made.write();
        let make = |scope: &Scope| {
            let own = if let Scope::Namespace { name, .. } = scope { self.settings.namespaces.get(name) } else { None };
            let vars = own.map_or(&self.settings.vars, |own| &own.vars).clone();
            Arc::new((self.finish)(Environment::new(self.secrets_in(scope, all), vars)))
        };
        environments.entry(scope).or_insert_with_key(make).clone()
    }

    fn secrets_in(&self, scope: &Scope, all: &[Secret]) -> Vec<(String, String)> {
        let (of_host, of_namespaces) = all.iter().partition::<Vec<_>, _>(|secret| secret.namespace.is_none());
        let is_granted = |namespace: &str, name: &str| {
            self.settings.namespaces.get(namespace).is_some_and(|it| it.secrets.contains(&secret_key(name)))
        };
        let name_in_scope = |Secret { namespace, name, .. }: &Secret| match (scope, namespace) {
            (Scope::Hiding(None) | Scope::Namespace { is_confined: false, .. }, None) => Some(name.clone()),
            (Scope::Hiding(Some(own)), None) => own.iter().any(|own| is_granted(own, name)).then(|| name.clone()),
            (Scope::Namespace { name: own, .. }, None) => is_granted(own, name).then(|| name.clone()),
            (Scope::Namespace { name: own, .. }, Some(namespace)) => (own == namespace).then(|| name.clone()),
            // The name only keeps it from replacing the secret of another namespace.
            (Scope::Hiding(own), Some(namespace)) => {
                let unique = format!("{}namespace{name}", hex::encode(namespace));
                own.as_ref().is_none_or(|own| own.contains(namespace)).then_some(unique)
            }
        };
        let secrets = of_host.into_iter().chain(of_namespaces);
        secrets.filter_map(|secret| Some((name_in_scope(secret)?, secret.text.clone()))).collect()
    }
}

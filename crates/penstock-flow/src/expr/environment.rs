//! What a host gives to every flow: secrets and variables. No snapshot holds either.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, PoisonError, RwLock};

use crate::expr::value::Value;
use crate::redact::Redactor;

/// How many secrets are still hidden after they were replaced. An action that began before may yet echo one.
const FORMER_SECRETS: usize = 64;

pub struct Environment {
    secrets: RwLock<Secrets>,
    pub(crate) vars: Value,
    /// It is of a process that mends instances and runs none, and the hosts may have variables that it lacks.
    pub(crate) lacks_vars: bool,
    /// `None` if there is nothing to hide, and never will be.
    redactor: Option<Arc<Redactor>>,
}

struct Secrets {
    /// By key.
    current: HashMap<String, Value>,
    former: VecDeque<Value>,
}

/// A secret whose text is a JSON object is that object. Of two with one key, the later counts.
fn by_key(secrets: impl IntoIterator<Item = (String, String)>) -> HashMap<String, Value> {
    let read = |text: String| {
        Value::from_json(text.as_bytes()).ok().filter(|it| it.as_object().is_some()).unwrap_or_else(|| text.into())
    };
    secrets.into_iter().map(|(name, text)| (secret_key(&name), read(text))).collect()
}

/// Names with one key mean one secret, so that `stripeKey` can come from a variable that ends in `STRIPE_KEY`.
pub fn secret_key(name: &str) -> String {
    name.chars().filter(|it| it.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

impl Environment {
    pub fn new(secrets: impl IntoIterator<Item = (String, String)>, vars: Value) -> Self {
        let current = by_key(secrets);
        let redactor = (!current.is_empty()).then(|| Arc::new(Redactor::of_values(current.values())));
        Self { secrets: RwLock::new(Secrets { current, former: VecDeque::new() }), vars, lacks_vars: false, redactor }
    }

    /// For a process that is no host. If it has no variables at all, reading them is an error, since `null` would be stored.
    pub fn of_client(self) -> Self {
        Self { lacks_vars: self.vars == Value::empty_object(), ..self }
    }

    /// One on which [`Self::replace_secrets`] works, even if it has no secrets yet.
    pub fn replaceable(self) -> Self {
        Self { redactor: self.redactor.or_else(|| Some(Arc::new(Redactor::of_values([])))), ..self }
    }

    /// The new secrets are hidden before any flow can read them.
    pub fn replace_secrets(&self, secrets: impl IntoIterator<Item = (String, String)>) {
        let (Some(redactor), new) = (&self.redactor, by_key(secrets)) else { return };
        let Secrets { current, former } = &mut *self.secrets.write().unwrap_or_else(PoisonError::into_inner);
        former.extend(current.drain().filter(|(key, old)| new.get(key) != Some(old)).map(|(_, old)| old));
        former.drain(..former.len().saturating_sub(FORMER_SECRETS));
        redactor.replace(new.values().chain(former.iter()));
        *current = new;
    }

    pub fn vars(&self) -> &Value {
        &self.vars
    }

    pub fn secret(&self, name: &str) -> Option<Value> {
        self.secrets.read().unwrap_or_else(PoisonError::into_inner).current.get(&secret_key(name)).cloned()
    }

    /// `None` if there is nothing to hide.
    pub fn redactor(&self) -> Option<&Arc<Redactor>> {
        self.redactor.as_ref()
    }
}

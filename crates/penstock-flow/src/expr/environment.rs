//! What a host gives to every flow: secrets and variables. No snapshot holds either.

use std::collections::HashMap;
use std::sync::Arc;

use crate::expr::value::Value;
use crate::redact::Redactor;

pub struct Environment {
    secrets: HashMap<String, Value>,
    pub(crate) vars: Value,
    /// It is of a process that mends instances and runs none, and the hosts may have variables that it lacks.
    pub(crate) lacks_vars: bool,
    redactor: Arc<Redactor>,
}

/// Names with one key mean one secret, so that `stripeKey` can come from a variable that ends in `STRIPE_KEY`.
pub fn secret_key(name: &str) -> String {
    name.chars().filter(|it| it.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

impl Environment {
    /// A secret whose text is a JSON object is that object. Of two with one key, the later counts.
    pub fn new(secrets: impl IntoIterator<Item = (String, String)>, vars: Value) -> Self {
        let read = |text: String| {
            Value::from_json(text.as_bytes()).ok().filter(|it| it.as_object().is_some()).unwrap_or_else(|| text.into())
        };
        let secrets = HashMap::from_iter(secrets.into_iter().map(|(name, text)| (secret_key(&name), read(text))));
        let redactor = Arc::new(Redactor::of_values(secrets.values()));
        Self { secrets, vars, lacks_vars: false, redactor }
    }

    /// For a process that is no host. If it has no variables at all, reading them is an error, since `null` would be stored.
    pub fn of_client(self) -> Self {
        Self { lacks_vars: self.vars == Value::empty_object(), ..self }
    }

    pub fn secret(&self, name: &str) -> Option<&Value> {
        self.secrets.get(&secret_key(name))
    }

    /// `None` if there is nothing to hide.
    pub fn redactor(&self) -> Option<&Arc<Redactor>> {
        (!self.secrets.is_empty()).then_some(&self.redactor)
    }
}

//! Typed Rust functions as actions.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use penstock_flow::{Fault, Standard, Value};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::BoxError;
use crate::id::InstanceId;

/// What a registered function is told about its call.
#[derive(Debug, Clone)]
pub struct Context {
    instance: InstanceId,
    idempotency_key: String,
    trace: Option<String>,
}

impl Context {
    pub(super) fn new(instance: InstanceId, idempotency_key: String, trace: Option<String>) -> Self {
        Self { instance, idempotency_key, trace }
    }

    /// The instance that calls.
    pub fn instance_id(&self) -> InstanceId {
        self.instance
    }

    /// The same when this call is repeated after a crash or by a retry, and different for every other call.
    /// It is a UUID, unless the task states its own `idempotencyKey`.
    pub fn idempotency_key(&self) -> String {
        self.idempotency_key.clone()
    }

    /// The W3C `traceparent` to send with the calls that the function makes, if its instance is in a trace.
    pub fn traceparent(&self) -> Option<&str> {
        self.trace.as_deref().map(|context| crate::net::trace::headers(context).0)
    }
}

pub(crate) type Function = Box<dyn Fn(Value, Context) -> BoxFuture<'static, Result<Value, Fault>> + Send + Sync>;

pub(crate) fn erase<I, O, F, Fut>(name: &str, function: F) -> Function
where
    I: DeserializeOwned,
    O: Serialize,
    F: Fn(I, Context) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<O, BoxError>> + Send + 'static,
{
    let name = Arc::<str>::from(name);
    Box::new(move |input, context| {
        let call = crate::api::json::parse(&input.to_json()).map(|input| function(input, context));
        let name = name.clone();
        Box::pin(async move {
            let unfit = |problem| Standard::Validation.fault(format!("the arguments do not fit `{name}`: {problem}"));
            let output = call.map_err(unfit)?.await.map_err(|error| match error.downcast::<Fault>() {
                Ok(fault) => *fault,
                Err(error) => Standard::Runtime.fault(super::with_causes(&*error)),
            })?;
            let output = crate::api::json::to_value(&output);
            output.map_err(|error| {
                Standard::Runtime.fault(format!("the result of `{name}` cannot be serialised: {error}"))
            })
        })
    })
}

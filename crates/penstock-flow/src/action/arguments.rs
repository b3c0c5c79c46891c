//! An action's arguments, as tests and the history show them.

use indexmap::IndexMap;

use crate::action::{Action, HttpRequest, ShellCommand};
use crate::expr::value::Value;

/// A name that is repeated has an array.
fn fields(pairs: &[(String, String)]) -> Value {
    let mut grouped = IndexMap::<&str, Vec<Value>>::new();
    pairs.iter().for_each(|(name, value)| grouped.entry(name).or_default().push(value.as_str().into()));
    Value::object(
        grouped
            .into_iter()
            .map(|(name, mut all)| (name, if all.len() == 1 { all.remove(0) } else { Value::array(all) })),
    )
}

fn authorization(call: &HttpRequest) -> (&'static str, Value) {
    let header = call.authorization.as_ref().map(|it| format!("{} {}", it.scheme, it.parameter).into());
    ("authorization", header.unwrap_or_default())
}

fn process(code: &'static str, it: &ShellCommand) -> Value {
    Value::object([
        (code, it.command.as_str().into()),
        ("arguments", Value::array(it.arguments.iter().map(|argument| argument.as_str().into()))),
        ("environment", fields(&it.environment)),
        ("stdin", it.stdin.as_str().into()),
    ])
}

/// Under the keys that the flow gives them.
pub(crate) fn arguments(action: &Action, idempotency_key: &str) -> Value {
    match action {
        Action::Http(call) => Value::object([
            ("method", call.method.as_str().to_lowercase().into()),
            ("endpoint", call.uri.as_str().into()),
            ("query", fields(&call.query)),
            ("headers", fields(&call.headers)),
            ("body", call.body.clone().unwrap_or_default()),
            authorization(call),
            ("idempotencyKey", idempotency_key.into()),
        ]),
        Action::OpenApi(call) => Value::object([
            ("document", call.document.uri.as_str().into()),
            ("operationId", call.operation.as_str().into()),
            ("parameters", Value::object(call.parameters.iter().cloned())),
            authorization(&call.request),
            ("idempotencyKey", idempotency_key.into()),
        ]),
        Action::Shell(shell) => process("command", shell),
        Action::Script(script) => process("code", &script.process),
        Action::Function { input, .. } => input.clone(),
        Action::Sql { query, params } => {
            Value::object([("query", query.as_str().into()), ("params", Value::array(params.iter().cloned()))])
        }
        Action::Begin => Value::Null,
    }
}

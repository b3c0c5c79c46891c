//! Evaluates what a task hands to the outside: an action's arguments, an event, or an error.

use super::TEXT_ATTRIBUTES;
use super::keys::hash_of;
use super::place::Step;
use super::scope::Scope;
use crate::action::{Action, HttpRequest, OpenApiRequest, Script, ShellCommand, encoded, leaves_its_segment};
use crate::definition::model::{
    ActionCall, Arguments, Authentication, Endpoint, HttpCall, OpenApiCall, ShellCall, Template, Uri, UriPart,
};
use crate::events::envelope::{self, Sender};
use crate::expr::bounds::{Bounds, too_large};
use crate::expr::value::{Object, Value};
use crate::fault::{Fault, Standard};

pub(super) fn unfit(what: &str, expected: &str, found: &Value) -> Fault {
    Standard::Expression.fault(format!("{what} must be {expected}, but is {}", found.describe()))
}

impl Scope<'_> {
    pub fn action(&self, call: &ActionCall) -> Result<Action, Fault> {
        Ok(match call {
            ActionCall::Http(http) => Action::Http(Box::new(self.http(http)?)),
            ActionCall::Shell(shell) => Action::Shell(self.shell(shell)?),
            ActionCall::OpenApi(call) => Action::OpenApi(Box::new(self.openapi(call)?)),
            ActionCall::Script(script) => Action::Script(Box::new(Script {
                language: script.language,
                source: script.source.as_ref().map(|source| self.resource(source)).transpose()?,
                process: self.shell(&script.process)?,
            })),
            ActionCall::Function { name, with, .. } => {
                Action::Function { name: name.clone(), input: self.value(with)? }
            }
            ActionCall::Sql { query, params } => {
                Action::Sql { query: self.text(query, "`query`")?, params: self.list(params, "`params`")? }
            }
        })
    }

    fn list(&self, template: &Template, what: &str) -> Result<Vec<Value>, Fault> {
        match self.value(template)? {
            Value::Null => Ok(Vec::new()),
            Value::Array(items) => Ok(items.to_vec()),
            other => Err(unfit(what, "an array", &other)),
        }
    }

    fn text(&self, template: &Template, what: &str) -> Result<String, Fault> {
        match self.value(template)? {
            text @ (Value::String(_) | Value::Number(_)) => Ok(text.to_text()),
            other => Err(unfit(what, "text", &other)),
        }
    }

    fn entries(&self, template: &Template, what: &str) -> Result<impl Iterator<Item = (String, Value)> + use<>, Fault> {
        let object = match self.value(template)? {
            Value::Null => Object::default(),
            Value::Object(object) => std::sync::Arc::unwrap_or_clone(object),
            other => return Err(unfit(what, "an object", &other)),
        };
        Ok(object.into_iter().map(|(key, value)| (key.to_string(), value)))
    }

    /// A GET, with nothing but these.
    fn get(&self, uri: String, authentication: Option<&Authentication>) -> Result<HttpRequest, Fault> {
        let (authorization, login) = authentication.map(|it| self.credentials(it)).transpose()?.unwrap_or_default();
        Ok(HttpRequest {
            uri,
            authorization,
            login,
            has_timeout: self.turn.time_limit.is_some(),
            ..HttpRequest::default()
        })
    }

    fn resource(&self, endpoint: &Endpoint) -> Result<HttpRequest, Fault> {
        Ok(HttpRequest { redirect: true, ..self.get(self.uri(&endpoint.uri)?, endpoint.authentication.as_ref())? })
    }

    fn http(&self, call: &HttpCall) -> Result<HttpRequest, Fault> {
        let method = self.text(&call.method, "`method`")?.to_ascii_uppercase();
        Ok(HttpRequest {
            method: method.parse().map_err(|_| unfit("`method`", "an HTTP method", &method.as_str().into()))?,
            query: crate::action::pairs(self.entries(&call.query, "`query`")?),
            headers: crate::action::pairs(self.entries(&call.headers, "`headers`")?),
            body: call.body.as_ref().map(|body| self.value(body)).transpose()?.filter(|body| *body != Value::Null),
            output: call.output,
            redirect: call.redirect,
            ..self.resource(&call.endpoint)?
        })
    }

    fn openapi(&self, call: &OpenApiCall) -> Result<OpenApiRequest, Fault> {
        let request = self.get(String::new(), call.authentication.as_ref())?;
        Ok(OpenApiRequest {
            document: self.resource(&call.document)?,
            operation: self.text(&call.operation, "`operationId`")?,
            parameters: self.entries(&call.parameters, "`parameters`")?.collect(),
            request: HttpRequest { output: call.output, redirect: call.redirect, ..request },
        })
    }

    pub fn uri(&self, uri: &Uri) -> Result<String, Fault> {
        let parts = match uri {
            Uri::Computed(template) => return self.text(template, "the endpoint"),
            Uri::Parts(parts) => parts,
        };
        let (mut uri, mut inserted) = (String::new(), Vec::new());
        for part in parts {
            match part {
                UriPart::Text(text) => uri += text,
                UriPart::Field(name) => match self.input.get(name) {
                    Some(value @ (Value::String(_) | Value::Number(_) | Value::Bool(_))) => {
                        inserted.push((name, value, uri.len()));
                        uri += &encoded(&value.to_text());
                    }
                    Some(other) => return Err(unfit(&format!("`{{{name}}}` in the URI"), "text or a number", other)),
                    None => {
                        let detail = format!("the URI has `{{{name}}}`, but the task's input has no field `{name}`");
                        return Err(Standard::Expression.fault(detail));
                    }
                },
            }
        }
        match inserted.into_iter().find(|(_, _, at)| leaves_its_segment(&uri, *at)) {
            Some((name, value, _)) => Err(unfit(&format!("`{{{name}}}` in the URI"), "a segment of a path", value)),
            None => Ok(uri),
        }
    }

    fn process_arguments(&self, arguments: &Arguments) -> Result<Vec<String>, Fault> {
        let pairs: Vec<(Value, Value)> = match arguments {
            Arguments::Whole(template) => match self.value(template)? {
                Value::Null => Vec::new(),
                Value::Array(items) => return Ok(items.iter().map(Value::to_text).collect()),
                Value::Object(map) => map.iter().map(|(key, value)| ((&**key).into(), value.clone())).collect(),
                other => return Err(unfit("`arguments`", "an array or an object", &other)),
            },
            Arguments::Pairs(pairs) => {
                let evaluated = pairs.iter().map(|(key, template)| match (self.value(key)?, self.value(template)?) {
                    // The option would take the next argument for its value.
                    (key, Value::Null) if matches!(template, Template::Expr(_)) => {
                        Err(unfit(&format!("the argument `{}`", key.to_text()), "a value", &Value::Null))
                    }
                    pair => Ok(pair),
                });
                evaluated.collect::<Result<_, Fault>>()?
            }
        };
        let words = |(key, value): (Value, Value)| [Some(key), (!matches!(value, Value::Null)).then_some(value)];
        Ok(pairs.into_iter().flat_map(words).flatten().map(|word| word.to_text()).collect())
    }

    fn shell(&self, call: &ShellCall) -> Result<ShellCommand, Fault> {
        let command = self.text(&call.command, "`command`")?;
        if matches!(call.command, Template::Expr(_)) && command.trim().is_empty() {
            return Err(Standard::Expression.fault("the expression gives nothing to run"));
        }
        let environment = self.entries(&call.environment, "`environment`")?;
        Ok(ShellCommand {
            command,
            arguments: self.process_arguments(&call.arguments)?,
            environment: environment.map(|(name, value)| (name, value.to_text())).collect(),
            stdin: call
                .stdin
                .as_ref()
                .map(|stdin| self.value(stdin))
                .transpose()?
                .map(|it| it.to_text())
                .unwrap_or_default(),
            output: call.output,
        })
    }

    /// A retry after an undo goes back over tasks that have ended. An event that is the same as before must then
    /// count as a duplicate, and one that has changed must not, so there the id derives from the task and the content.
    fn event_id(&self, number: u64, given: &[(String, Value)]) -> String {
        let seed = self.turn.origin.event_seed(self.turn.id);
        if !(self.turn.flow.undoes_on_fault || self.turn.flow.is_code) {
            return format!("{seed}-{number}");
        }
        let attempt = |step| if let Step::Try { attempt, .. } = step { attempt.map(u64::from) } else { None };
        let attempts = Value::array(self.place.steps().filter_map(attempt).map(Value::from));
        let content = Value::object(given.iter().filter(|it| it.0 != "time").map(|(name, it)| (&**name, it.clone())));
        let hash = hash_of([self.turn.key(self.place).to_string().into(), attempts, content]);
        format!("{seed}-{hash}")
    }

    /// The CloudEvent that is the instance's `number`th.
    pub fn event(&self, with: &Template, number: u64) -> Result<Value, Fault> {
        let (flow, given) = (self.turn.flow, Vec::from_iter(self.entries(with, "the event")?));
        let defaults = [
            ("specversion", "1.0".to_owned()),
            ("id", self.event_id(number, &given)),
            ("source", format!("/{}/{}/{}", flow.namespace, flow.name, flow.version)),
            ("time", self.now.to_string()),
        ];
        let mut event: Object = defaults.into_iter().map(|(key, text)| (key.into(), text.into())).collect();
        for (key, value) in given {
            let value = match value {
                Value::Null if key != "data" => continue,
                Value::Number(_) if TEXT_ATTRIBUTES.contains(&&*key) => value.to_text().into(),
                _ if TEXT_ATTRIBUTES.contains(&&*key) && value.as_str().is_none_or(str::is_empty) => {
                    return Err(unfit(&format!("the event's `{key}`"), "text that is not empty", &value));
                }
                _ => value,
            };
            event.insert(key.into(), value);
        }
        if !event.contains_key("type") {
            return Err(unfit("the event's `type`", "text", &Value::Null));
        }
        let event = Value::from(event);
        envelope::check(&event, Sender::Caller)
            .map_err(|problem| Standard::Expression.fault(format!("the event is not valid: {problem}")))?;
        // No byte takes more than six in JSON.
        let most = Bounds::current().event;
        if event.size() > most / 6 && event.to_json().len() > most {
            return Err(Standard::Expression.fault(format!("the event is {}", too_large("event", most))));
        }
        Ok(event)
    }

    /// The error that a `raise` task describes.
    pub fn error(&self, template: &Template) -> Result<Fault, Fault> {
        let error = self.value(template)?;
        if error.as_object().is_none() {
            return Err(unfit("the `error` to raise", "an object with a `type` and a `status`", &error));
        }
        let field = |key| error.get(key).unwrap_or(&Value::Null);
        let text = |key| Some(field(key)).filter(|value| **value != Value::Null).map(Value::to_text);
        let kind = field("type").as_str().ok_or_else(|| unfit("the error's `type`", "text", field("type")))?;
        let status = field("status").as_number().and_then(|number| number.as_int()?.try_into().ok());
        let status =
            status.ok_or_else(|| unfit("the error's `status`", "a number from 0 to 65535", field("status")))?;
        Ok(Fault {
            title: text("title"),
            detail: text("detail"),
            instance: text("instance"),
            traceback: text("traceback"),
            ..Fault::new(kind, status)
        })
    }
}

//! Decides what each entry of a call's `parameters` is for: a parameter, a server variable, or the body.

use penstock_flow::suggest::choices;
use penstock_flow::{Fault, Value};

use super::body::Body;
use super::operation::Operation;
use super::parameter::{Parameter, Place};
use super::{security, server};

const WHOLE_BODY: &str = "body";

pub(super) struct Arguments<'a> {
    /// Those outside the body that have a value, in the document's order.
    pub parameters: Vec<(Parameter<'a>, Value)>,
    pub server_variables: Vec<(String, Value)>,
    pub body: Option<Value>,
}

impl<'a> Arguments<'a> {
    pub fn sort(
        operation: &Operation<'a>,
        parameters: &[Parameter<'a>],
        body: Option<&Body>,
        mut given: Vec<(String, Value)>,
    ) -> Result<Self, Fault> {
        let whole = body.and_then(|body| take_whole_body(body, parameters, &mut given));
        let flat_body = body.filter(|_| whole.is_none());
        let mut values = vec![Value::Null; parameters.len()];
        let (mut server_variables, mut fields, mut shared) = (Vec::new(), Vec::new(), Vec::new());
        for (name, value) in given {
            let is_field = flat_body.is_some_and(|body| body.lists_field(&name));
            let takers = takers(parameters, &name, is_field);
            if !takers.is_empty() {
                if flat_body.is_some_and(|body| body.requires_field(&name))
                    && takers.iter().all(|index| parameters[*index].place == Place::Path)
                {
                    shared.push((name, value.clone()));
                }
                for index in takers {
                    values[index] = value.clone();
                }
            } else if !is_field && server::variables(operation).any(|variable| variable == name) {
                server_variables.extend((value != Value::Null).then_some((name, value)));
            } else if let Some(meant) = meant_by(operation, parameters, &name).filter(|_| !is_field) {
                return Err(operation.unfit(format_args!("has no parameter `{name}`; did you mean `{meant}`?")));
            } else if flat_body.is_some_and(|body| body.takes_field(&name)) {
                fields.push((name, value));
            } else if body.is_some_and(|body| body.takes_field(&name)) {
                let problem = format!("has no parameter `{name}`; with `{WHOLE_BODY}`, its fields go inside that");
                return Err(operation.unfit(problem));
            } else {
                return Err(unknown(operation, parameters, body, &name));
            }
        }

        let mut outside_body = Vec::new();
        for (parameter, value) in parameters.iter().zip(values) {
            match (parameter.place, value) {
                (Place::Body, _) => {}
                (Place::Form, Value::Null) if whole.is_some() => {}
                (_, Value::Null) if parameter.is_required() => {
                    return Err(operation.unfit(format_args!("needs the parameter `{}`", parameter.name)));
                }
                (_, Value::Null) => {}
                (Place::Form, value) => fields.push((parameter.name.to_owned(), value)),
                (_, value) => outside_body.push((*parameter, value)),
            }
        }
        let content = match (whole, fields.first()) {
            (Some(_), Some((name, _))) => {
                return Err(operation.unfit(format_args!("takes `{name}` or `{WHOLE_BODY}`, but not both")));
            }
            (None, Some(_)) => {
                // A service would take null as an order to clear the field, where the flow only lacks a value for it.
                Some(Value::object(shared.into_iter().chain(fields).filter(|(_, value)| *value != Value::Null)))
            }
            (None, None) if body.is_some_and(|body| body.is_required) => {
                let name = parameters.iter().find(|it| it.place == Place::Body).map_or(WHOLE_BODY, |it| it.name);
                return Err(operation.unfit(format_args!("needs a request body; give it as the parameter `{name}`")));
            }
            (whole, None) => whole,
        };
        Ok(Self { parameters: outside_body, server_variables, body: content })
    }
}

/// The body goes by the name `body`, and in Swagger 2.0 also by that of its parameter.
fn take_whole_body(body: &Body, parameters: &[Parameter], given: &mut Vec<(String, Value)>) -> Option<Value> {
    let is_declared =
        |name: &str, is_body: bool| parameters.iter().any(|it| it.name == name && (it.place == Place::Body) == is_body);
    let index = given.iter().position(|(name, value)| {
        // A comment or a message often has a field that is itself called `body`.
        let is_field = value.as_object().is_none() && body.lists_field(name);
        (is_declared(name, true) || name == WHOLE_BODY && !is_declared(name, false)) && !is_field
    })?;
    let (name, value) = given[index].clone();
    if !is_declared(&name, false) {
        given.remove(index);
    }
    Some(value).filter(|value| *value != Value::Null)
}

/// The positions of the parameters that get the entry `name`. One name may be declared in several places.
fn takers(parameters: &[Parameter], name: &str, is_field: bool) -> Vec<usize> {
    let candidates = || parameters.iter().enumerate().filter(|(_, it)| it.place != Place::Body);
    let own = Vec::from_iter(candidates().filter(|(_, it)| it.is_own && it.name == name).map(|it| it.0));
    if is_field || !own.is_empty() {
        return own;
    }
    candidates().filter(|(_, it)| it.is_named(name)).map(|it| it.0).collect()
}

/// The API key whose scheme has this name, or the parameter or server variable that it spells in another case. An open
/// body would otherwise take such a name for a field.
fn meant_by<'a>(operation: &Operation<'a>, parameters: &[Parameter<'a>], name: &str) -> Option<&'a str> {
    let own = parameters.iter().filter(|it| it.is_own && it.place != Place::Body).map(|it| it.name);
    let respelt = own.chain(server::variables(operation)).find(|it| it.eq_ignore_ascii_case(name));
    security::key(operation, name).map(|key| key.name).or(respelt)
}

fn unknown(operation: &Operation, parameters: &[Parameter], body: Option<&Body>, name: &str) -> Fault {
    let mut known = Vec::from_iter(parameters.iter().filter(|it| it.is_own).map(|it| it.name));
    for other in server::variables(operation).chain(body.into_iter().flat_map(|body| body.field_names())) {
        if !known.contains(&other) {
            known.push(other);
        }
    }
    let help = choices(name, &known).map(|help| format!("; {help}")).unwrap_or_default();
    operation.unfit(format_args!("has no parameter `{name}`{help}"))
}

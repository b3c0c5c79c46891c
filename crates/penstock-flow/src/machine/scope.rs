//! Evaluates a flow's expressions with the variables of one place and stage.

use std::time::Duration;

use super::Turn;
use super::place::Place;
use super::schema::validate;
use crate::definition::model::{Expr, Guard, Name, Span, Stage, Task, Template};
use crate::expr::value::{Array, Object, Value};
use crate::fault::{Fault, Standard};
use crate::time::{Timestamp, computed_duration};

/// One run of a task.
#[derive(Clone, Copy)]
pub(super) struct Visit<'a> {
    pub task: &'a Task,
    pub place: &'a Place<'a>,
    pub raw_input: &'a Value,
    pub started_at: Timestamp,
}

#[derive(Clone, Copy)]
pub(super) struct Scope<'a> {
    pub turn: &'a Turn<'a>,
    pub visit: Option<Visit<'a>>,
    pub place: &'a Place<'a>,
    pub now: Timestamp,
    pub context: &'a Value,
    pub input: &'a Value,
    pub output: Option<&'a Value>,
    pub raw_output: Option<&'a Value>,
    /// Every text and number of every secret reads as a mask.
    pub masks_secrets: bool,
}

impl<'a> Scope<'a> {
    pub fn of_flow(turn: &'a Turn<'a>, input: &'a Value) -> Self {
        let (now, context) = (turn.now, &*turn.context);
        Self {
            turn,
            visit: None,
            place: &Place::ROOT,
            now,
            context,
            input,
            output: None,
            raw_output: None,
            masks_secrets: false,
        }
    }

    pub fn of_task(turn: &'a Turn<'a>, visit: Visit<'a>, input: &'a Value) -> Self {
        Self { visit: Some(visit), place: visit.place, ..Self::of_flow(turn, input) }
    }

    fn variable(&self, name: &str) -> Result<Value, Fault> {
        if let Some(value) = self.place.variable(name) {
            return Ok(value);
        }
        Ok(match name {
            "context" => self.context.clone(),
            "input" => self.input.clone(),
            "output" => self.output.cloned().unwrap_or_default(),
            "task" => self.visit.map(|visit| self.task_descriptor(visit)).unwrap_or_default(),
            "workflow" => Value::object([
                ("id", self.turn.id.to_string().into()),
                ("definition", self.turn.flow.definition.clone()),
                ("input", self.turn.flow_input.clone()),
                ("startedAt", self.turn.started_at.descriptor()),
                ("scheduledAt", self.turn.origin.scheduled_at.map(Timestamp::descriptor).unwrap_or_default()),
            ]),
            "runtime" => Value::object([
                ("name", "Penstock".into()),
                ("version", env!("CARGO_PKG_VERSION").into()),
                ("metadata", Value::empty_object()),
            ]),
            "authorization" => self.authorization_descriptor()?,
            "secrets" => self.secrets(),
            "vars" if self.turn.environment.is_some_and(|environment| environment.lacks_vars) => {
                let problem = "`$vars` is read, and this process has no variables: give the command `--server`, or the server's settings";
                return Err(Standard::Configuration.fault(problem));
            }
            "vars" => self.turn.environment.map_or_else(Value::empty_object, |environment| environment.vars.clone()),
            _ => Value::Null,
        })
    }

    fn task_descriptor(&self, visit: Visit<'_>) -> Value {
        Value::object([
            ("name", visit.task.name.clone().into()),
            ("reference", visit.place.pointer(visit.task).into()),
            ("definition", visit.task.definition.clone()),
            ("input", visit.raw_input.clone()),
            ("output", self.raw_output.cloned().unwrap_or_default()),
            ("startedAt", visit.started_at.descriptor()),
            ("attempt", u64::from(self.place.attempt().unwrap_or(1)).into()),
        ])
    }

    /// The secret of a name in `use.secrets`.
    pub fn secret(&self, name: &str) -> Result<Value, Fault> {
        let is_declared = self.turn.flow.secrets.iter().any(|declared| &**declared == name);
        let secret = self.turn.environment.and_then(|environment| environment.secret(name)).filter(|_| is_declared);
        secret.ok_or_else(|| self.no_secret(name))
    }

    fn no_secret(&self, name: &str) -> Fault {
        let is_declared = self.turn.flow.secrets.iter().any(|declared| &**declared == name);
        let problem = if is_declared {
            "is not set on this host, or not for this flow's namespace"
        } else {
            "is not declared in `use.secrets`"
        };
        Standard::Authorization.fault(format!("the secret `{name}` {problem}"))
    }

    fn secrets(&self) -> Value {
        let secret = |name: &Name| Some((name.clone(), self.turn.environment?.secret(name)?));
        let secrets = Value::object(self.turn.flow.secrets.iter().filter_map(secret));
        if self.masks_secrets { masked(&secrets) } else { secrets }
    }

    pub fn evaluate(&self, expr: &Expr, data: &Value) -> Result<Value, Fault> {
        let names = expr.program.variables();
        let variables = names.iter().map(|name| self.variable(name)).collect::<Result<Vec<_>, _>>()?;
        let evaluate = || expr.program.evaluate(data, &variables, self.now);
        let is_secrets = |name: &Name| &**name == "secrets" && self.place.variable(name).is_none();
        let result = match names.iter().position(is_secrets) {
            Some(at) => match crate::expr::jq::watching(&variables[at], evaluate) {
                (_, Some(missed)) => return Err(self.no_secret(&missed)),
                (result, None) => result,
            },
            None => evaluate(),
        };
        result.map_err(|problem| Standard::Expression.fault(format!("{problem}, in `{}`", expr.code)))
    }

    pub fn test(&self, condition: &Expr, data: &Value) -> Result<bool, Fault> {
        Ok(self.evaluate(condition, data)?.is_truthy())
    }

    pub fn allows(&self, guard: &Guard, data: &Value) -> Result<bool, Fault> {
        let test = |condition: &Option<Expr>, absent| condition.as_ref().map_or(Ok(absent), |it| self.test(it, data));
        Ok(test(&guard.when, true)? && !test(&guard.except_when, false)?)
    }

    pub fn render(&self, template: &Template, data: &Value) -> Result<Value, Fault> {
        let value = match template {
            Template::Literal(value) => return Ok(value.clone()),
            Template::Expr(expr) => return self.evaluate(expr, data),
            Template::Array(items) => {
                items.iter().map(|item| self.render(item, data)).collect::<Result<Array, _>>()?.into()
            }
            Template::Object(entries) => {
                let entries = entries.iter().map(|(key, value)| Ok((key.clone(), self.render(value, data)?)));
                entries.collect::<Result<Object, Fault>>()?.into()
            }
        };
        within_limits(value)
    }

    /// Renders a template on the task's input.
    pub fn value(&self, template: &Template) -> Result<Value, Fault> {
        self.render(template, self.input)
    }

    pub fn duration(&self, span: &Span) -> Result<Duration, Fault> {
        match span {
            Span::Fixed(duration) => Ok(*duration),
            Span::Computed(template) => {
                computed_duration(&self.value(template)?).map_err(|it| Standard::Expression.fault(it))
            }
        }
    }

    pub fn optional_duration(&self, span: &Option<Span>) -> Result<Option<Duration>, Fault> {
        span.as_ref().map(|span| self.duration(span)).transpose()
    }

    /// `input`: the schema, then the transformation.
    pub fn read_input(&self, stage: &Stage, raw: &Value) -> Result<Value, Fault> {
        validate(stage, raw, "input")?;
        self.transform(stage, raw)
    }

    /// `output`: the transformation, then the schema.
    pub fn write_output(&self, stage: &Stage, raw: &Value) -> Result<Value, Fault> {
        let output = self.transform(stage, raw)?;
        validate(stage, &output, "output").map(|()| output)
    }

    /// `export`: the new context, if it changes.
    pub fn export(&self, stage: &Stage, output: &Value) -> Result<Option<Value>, Fault> {
        let context = stage.transform.as_ref().map(|transform| self.render(transform, output)).transpose()?;
        validate(stage, context.as_ref().unwrap_or(self.context), "context").map(|()| context)
    }

    fn transform(&self, stage: &Stage, data: &Value) -> Result<Value, Fault> {
        stage.transform.as_ref().map_or_else(|| Ok(data.clone()), |transform| self.render(transform, data))
    }
}

fn masked(secret: &Value) -> Value {
    match secret {
        Value::Object(fields) => Value::object(fields.iter().map(|(name, value)| (name.clone(), masked(value)))),
        Value::Array(items) => Value::array(items.iter().map(masked)),
        _ => crate::redact::MASK.into(),
    }
}

pub(super) fn within_limits(value: Value) -> Result<Value, Fault> {
    value.check_limits().map(|()| value).map_err(|oversized| Standard::Expression.fault(oversized.to_string()))
}

//! The settings under `[vars]` and `[namespaces.NAME.vars]`, which flows read as `$vars`.

use penstock_flow::Value;
use penstock_flow::expr::bounds::Bounds;
use penstock_flow::expr::value::Number;

use super::Reader;
use crate::error::Error;

/// If a setting is a variable: the part of its name that the user has chosen.
pub fn var_name(setting: &str) -> Option<&str> {
    let (mut section, mut rest) = setting.split_once('.')?;
    if section.eq_ignore_ascii_case("namespaces") {
        (section, rest) = rest.split_once('.')?.1.split_once('.')?;
    }
    section.eq_ignore_ascii_case("vars").then_some(rest)
}

/// JSON, except for a number with needless digits, which is more likely a version or a code. So `5` is a number, while
/// `1.10`, `007` and `12e4` stay text.
pub fn var_value(text: &str) -> Value {
    let is_plain = |number: Number| number.is_plain_integer() || number.canonical().to_string() == text.trim();
    let json = Value::from_json(text.as_bytes()).ok();
    json.filter(|json| json.as_number().is_none_or(is_plain)).unwrap_or_else(|| text.into())
}

fn with(outer: &Value, path: &[&str], value: Value) -> Option<Value> {
    let Some((key, rest)) = path.split_first() else { return Some(value) };
    let mut object = outer.as_object()?.clone();
    object.insert((*key).into(), with(outer.get(key).unwrap_or(&Value::empty_object()), rest, value)?);
    Some(object.into())
}

impl Reader<'_> {
    /// Lays those of a section over `vars`.
    pub(super) fn vars(&mut self, section: &str, mut vars: Value) -> Result<Value, Error> {
        for (name, text) in self.given {
            let Some(path) = name.strip_prefix(section).map(|path| Vec::from_iter(path.split('.'))) else { continue };
            let refuse = |problem: &str| Error::Setting { name: name.clone(), problem: problem.to_owned() };
            let value = var_value(text);
            if path.contains(&"") {
                return Err(refuse("a part of its name is empty"));
            } else if path.len() + value.depth() > Bounds::DEFAULT.nesting {
                return Err(refuse("it is nested too deeply"));
            }
            self.listing.push((name.clone(), value.to_json()));
            vars = with(&vars, &path, value).ok_or_else(|| refuse("it is inside a variable that is not a table"))?;
        }
        Ok(vars)
    }
}

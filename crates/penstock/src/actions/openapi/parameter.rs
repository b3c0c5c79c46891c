//! The parameters of an operation: those that it declares, and those that any call may give.

use penstock_flow::{Fault, Value};

use super::document::{field, items, text, unsupported};
use super::operation::{Operation, placeholders};

/// Every operation takes these, and the specification says to ignore a document's own definition of them.
const STANDARD_HEADERS: [&str; 3] = ["Accept", "Content-Type", "Authorization"];
/// The host sets these, so a flow need not give them even where the document requires them.
const AUTOMATIC_HEADERS: [&str; 2] = ["Idempotency-Key", "Content-Length"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Place {
    Path,
    Query,
    Header,
    Cookie,
    /// A field of a form. Only Swagger 2.0 declares these, and the body, as parameters.
    Form,
    Body,
}

impl Place {
    pub fn parse(word: &str) -> Option<Self> {
        Some(match word {
            "path" => Self::Path,
            "query" => Self::Query,
            "header" => Self::Header,
            "cookie" => Self::Cookie,
            "formData" => Self::Form,
            "body" => Self::Body,
            _ => return None,
        })
    }
}

#[derive(Clone, Copy)]
pub(super) struct Parameter<'a> {
    pub name: &'a str,
    pub place: Place,
    /// Null unless the operation declares the parameter.
    pub definition: &'a Value,
    /// The operation itself asks for it, so it wins over a field of the body that has the same name.
    pub is_own: bool,
    pub is_api_key: bool,
}

impl<'a> Parameter<'a> {
    pub fn undeclared(name: &'a str, place: Place) -> Self {
        Self { name, place, definition: &Value::Null, is_own: false, is_api_key: false }
    }

    pub fn is_header(&self, name: &str) -> bool {
        self.place == Place::Header && self.name.eq_ignore_ascii_case(name)
    }

    pub fn is_named(&self, name: &str) -> bool {
        self.name == name || self.is_header(name)
    }

    pub fn is_required(&self) -> bool {
        let is_automatic = AUTOMATIC_HEADERS.iter().any(|name| self.is_header(name));
        self.place == Place::Path || field(self.definition, "required").is_truthy() && !is_automatic
    }

    fn is_same_as(&self, other: &Self) -> bool {
        self.place == other.place && self.is_named(other.name)
    }
}

/// All that an operation takes, each once, with the declared ones first and in the document's order.
pub(super) fn all<'a>(operation: &Operation<'a>, api_keys: Vec<Parameter<'a>>) -> Result<Vec<Parameter<'a>>, Fault> {
    let mut all = declared(operation)?;
    let in_path =
        placeholders(operation.path).map(|name| Parameter { is_own: true, ..Parameter::undeclared(name, Place::Path) });
    let headers = STANDARD_HEADERS
        .map(|name| Parameter { is_api_key: name == "Authorization", ..Parameter::undeclared(name, Place::Header) });
    for implied in in_path.chain(api_keys).chain(headers) {
        match all.iter_mut().find(|known| known.is_same_as(&implied)) {
            Some(known) => known.is_api_key |= implied.is_api_key,
            None => all.push(implied),
        }
    }
    Ok(all)
}

/// An operation's own parameters replace those of its path.
fn declared<'a>(operation: &Operation<'a>) -> Result<Vec<Parameter<'a>>, Fault> {
    let mut all = Vec::<Parameter>::new();
    for definition in [operation.path_item, operation.definition].into_iter().flat_map(|it| items(it, "parameters")) {
        let definition = operation.document.resolve(definition)?;
        let [name, place] = ["name", "in"].map(|key| text(definition, key).unwrap_or_default());
        let place = Place::parse(place).ok_or_else(|| unsupported(format_args!("puts `{name}` in `{place}`")))?;
        let mut parameter = Parameter { name, place, definition, is_own: true, is_api_key: false };
        if STANDARD_HEADERS.iter().any(|name| parameter.is_header(name)) {
            parameter.definition = &Value::Null;
        }
        all.retain(|other| !other.is_same_as(&parameter));
        all.push(parameter);
    }
    Ok(all)
}

//! Makes parameters of a document's `apiKey` schemes. The other schemes are served by a call's `authentication`.
//!
//! A key that is not given is not demanded: many services ask for less than their documents say.

use penstock_flow::{Fault, Value};

use super::document::{entries, field, text};
use super::operation::Operation;
use super::parameter::{Parameter, Place};

/// One parameter for each name of a key. Where a service takes a key in several places, the place is that of the first
/// security requirement whose keys are all given.
///
/// The keys of other operations are included, so that one given out of habit is never taken for a field of the body.
pub(super) fn api_keys<'a>(operation: &Operation<'a>, given: &[(String, Value)]) -> Vec<Parameter<'a>> {
    let schemes = schemes(operation);
    let keys_in = |map: &Value, is_own| {
        Vec::from_iter(
            entries(map).filter_map(|(scheme, _)| key(operation, scheme)).map(|key| Parameter { is_own, ..key }),
        )
    };
    let mut groups = Vec::from_iter(requirements(operation).iter().map(|it| keys_in(it, true)));
    let is_given = |key: &Parameter| given.iter().any(|(name, value)| key.is_named(name) && *value != Value::Null);
    groups.sort_by_key(|keys| !keys.iter().all(is_given));
    groups.extend(keys_in(schemes, false).into_iter().map(|key| vec![key]));

    let mut chosen = Vec::<Parameter>::new();
    for mut keys in groups {
        keys.retain(|key| !chosen.iter().any(|earlier| earlier.is_named(key.name)));
        chosen.extend(keys);
    }
    chosen
}

/// The key of the scheme with this name, if that is an `apiKey` scheme.
pub(super) fn key<'a>(operation: &Operation<'a>, scheme: &str) -> Option<Parameter<'a>> {
    let scheme = operation.document.resolve(schemes(operation).get(scheme)?).ok()?;
    let key = Parameter::undeclared(text(scheme, "name")?, Place::parse(text(scheme, "in")?)?);
    (text(scheme, "type") == Some("apiKey")).then_some(Parameter { is_api_key: true, ..key })
}

/// A scheme that cannot be read may be an `apiKey`, whose key would then be taken for a field of the body.
pub(super) fn check_schemes(operation: &Operation) -> Result<(), Fault> {
    let mut required = requirements(operation).iter().flat_map(entries);
    required.try_for_each(|(name, _)| operation.document.resolve(field(schemes(operation), name)).map(drop))
}

fn schemes<'a>(operation: &Operation<'a>) -> &'a Value {
    let root = &operation.document.root;
    root.get("securityDefinitions").unwrap_or(field(field(root, "components"), "securitySchemes"))
}

/// An operation's empty list removes those of the document.
fn requirements<'a>(operation: &Operation<'a>) -> &'a [Value] {
    let stated = operation.definition.get("security").or(operation.document.root.get("security"));
    stated.and_then(Value::as_array).unwrap_or_default()
}

//! Asks a schema what shape it describes. Values are never validated: that is left to the service.

use penstock_flow::Value;
use penstock_flow::action::media::{Content, MediaType};

use super::document::{Document, entries, field, items, text};

/// Schemas may combine each other without end.
const MAX_BRANCHES: usize = 256;

/// A schema and all those that it combines. One that cannot be resolved says nothing.
pub(super) struct Schema<'a> {
    document: &'a Document,
    branches: Vec<&'a Value>,
}

impl<'a> Schema<'a> {
    pub fn new(document: &'a Document, schemas: impl IntoIterator<Item = &'a Value>) -> Self {
        let (mut branches, mut pending) = (Vec::<&Value>::new(), Vec::from_iter(schemas));
        while let Some(schema) = pending.pop().filter(|_| branches.len() < MAX_BRANCHES) {
            let Ok(schema) = document.resolve(schema) else { continue };
            if schema.as_object().is_some() && !branches.iter().any(|known| std::ptr::eq(*known, schema)) {
                branches.push(schema);
                pending.extend(["allOf", "anyOf", "oneOf"].into_iter().flat_map(|key| items(schema, key)));
            }
        }
        Self { document, branches }
    }

    fn values_of(&self, key: &str) -> impl Iterator<Item = &'a Value> {
        self.branches.iter().copied().filter_map(move |branch| branch.get(key))
    }

    fn has(&self, key: &str) -> bool {
        self.values_of(key).next().is_some()
    }

    fn has_format(&self, format: &str) -> bool {
        self.values_of("format").any(|it| it.as_str() == Some(format))
    }

    pub fn has_type(&self, name: &str) -> bool {
        let mut types = self.values_of("type").flat_map(|it| it.as_array().unwrap_or(std::slice::from_ref(it)));
        types.any(|it| it.as_str() == Some(name))
    }

    pub fn property_names(&self) -> impl Iterator<Item = &'a str> {
        self.values_of("properties").flat_map(entries).map(|it| it.0)
    }

    pub fn has_property(&self, name: &str) -> bool {
        self.values_of("properties").any(|properties| properties.get(name).is_some())
    }

    /// A property that is `readOnly` is required only in replies.
    pub fn requires_property(&self, name: &str) -> bool {
        let mut required = self.branches.iter().flat_map(|branch| items(branch, "required"));
        required.any(|it| it.as_str() == Some(name)) && !self.property(name).values_of("readOnly").any(Value::is_truthy)
    }

    pub fn property(&self, name: &str) -> Self {
        Self::new(self.document, self.values_of("properties").filter_map(|properties| properties.get(name)))
    }

    /// The schema of a list's items, or else this one again.
    pub fn item(&self) -> Self {
        Self::new(self.document, self.branches.iter().copied().map(|branch| branch.get("items").unwrap_or(branch)))
    }

    /// It allows no properties but those that it names.
    pub fn is_closed(&self) -> bool {
        let is_closed = |branch: &Value| *field(branch, "additionalProperties") == Value::Bool(false);
        matches!(self.branches[..], [only] if is_closed(only)) && !self.has("patternProperties")
    }

    pub fn is_only_structured(&self) -> bool {
        (self.has_type("object") || self.has_type("array") || self.has("properties")) && !self.has_type("string")
    }

    /// The service wants base64 itself, and not the bytes that it stands for.
    pub fn is_base64(&self) -> bool {
        self.has("contentEncoding") || self.has_format("byte") || self.has_format("base64")
    }

    pub fn is_binary(&self) -> bool {
        // From version 3.1 on, raw bytes are described by a schema that has no type.
        let is_since_3_1 = text(&self.document.root, "openapi").is_some_and(|version| !version.starts_with("3.0"));
        let is_typeless = self.branches.len() == 1
            && !["type", "enum", "const", "properties", "items", "format"].into_iter().any(|key| self.has(key));
        let is_stated = self.has_format("binary") || self.has_type("file") || self.content_media_type().is_some();
        !self.is_base64() && (is_stated || is_since_3_1 && is_typeless)
    }

    /// A string that merely holds other text, such as JSON, has none: it is sent as the string that it is.
    pub fn content_media_type(&self) -> Option<&'a str> {
        let stated = self.values_of("contentMediaType").find_map(Value::as_str);
        stated.filter(|it| !self.has_type("string") || MediaType::parse(it).content() == Content::Binary)
    }
}

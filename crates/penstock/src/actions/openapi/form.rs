//! Writes a map as a form or as multipart, each field as the document's `encoding` says.

use penstock_flow::action::media::{Content, MediaType};
use penstock_flow::{Fault, Value};
use reqwest::multipart::Part;

use super::document::{entries, field, text, unsupported};
use super::media_choice::written;
use super::operation::Operation;
use super::parameter::{Parameter, Place};
use super::schema::Schema;
use super::style::{Style, assignments};
use crate::actions::http::request_body::{self, BYTES};

pub(super) struct Field<'a> {
    pub name: &'a str,
    pub value: &'a Value,
    /// Of its value, or of each item if that is a list.
    pub schema: Schema<'a>,
    /// Its Encoding Object, or in Swagger 2.0 its parameter.
    pub encoding: &'a Value,
}

impl Field<'_> {
    pub fn is_file(&self) -> bool {
        self.items().any(|item| request_body::is_file(item) || self.is_bare_file(item))
    }

    /// A file that is given as its content alone.
    fn is_bare_file(&self, item: &Value) -> bool {
        let has_binary_type = self.media_type().is_some_and(|it| MediaType::parse(it).content() == Content::Binary);
        item.as_str().is_some() && (self.schema.is_binary() || has_binary_type && !self.schema.is_base64())
    }

    fn items(&self) -> impl Iterator<Item = &Value> {
        self.value.as_array().unwrap_or(std::slice::from_ref(self.value)).iter().filter(|it| **it != Value::Null)
    }

    /// The first that the document names, other than a range.
    fn media_type(&self) -> Option<&str> {
        let listed = text(self.encoding, "contentType").or(self.schema.content_media_type())?;
        listed.split(',').map(str::trim).find(|it| !it.contains('*'))
    }

    /// A field that has none of these keys goes by its media type, and not by a style.
    fn has_style(&self, operation: &Operation) -> bool {
        let is_stated = ["style", "explode", "allowReserved"].iter().any(|key| self.encoding.get(key).is_some());
        is_stated || operation.document.is_swagger()
    }

    fn style(&self, operation: &Operation) -> Result<Style, Fault> {
        let parameter = Parameter { definition: self.encoding, ..Parameter::undeclared(self.name, Place::Form) };
        Style::of(operation.document, &parameter)
    }

    fn written(&self, item: &Value) -> Result<Value, Fault> {
        match self.media_type() {
            Some(media_type) => written(item, &MediaType::parse(media_type), &self.schema, self.name),
            None => Ok(item.to_text().into()),
        }
    }

    fn part(&self, operation: &Operation, item: &Value) -> Result<Part, Fault> {
        let media_type = self.media_type().unwrap_or(BYTES);
        let part = if self.is_bare_file(item) {
            // Servers take a part for a file only if it has a file's name.
            let file = Value::object([("filename", self.name.into()), ("content", item.clone())]);
            request_body::part(&file, media_type)
        } else if request_body::is_file(item) || self.media_type().is_none() {
            request_body::part(item, media_type)
        } else {
            request_body::text_part(&self.written(item)?.to_text(), media_type)
        };
        part.map_err(|problem| operation.unfit(format_args!("cannot send `{}`: {problem}", self.name)))
    }
}

pub(super) fn urlencoded(operation: &Operation, fields: &[Field]) -> Result<String, Fault> {
    let mut pairs = Vec::new();
    for field in fields {
        let value = match field.has_style(operation) {
            true => field.value.clone(),
            false => Value::array(field.items().map(|item| field.written(item)).collect::<Result<Vec<_>, _>>()?),
        };
        pairs.extend(field.style(operation)?.pairs(field.name, &value));
    }
    Ok(assignments(pairs).join("&").replace("%20", "+"))
}

pub(super) fn parts(operation: &Operation, fields: &[Field]) -> Result<Vec<(String, Part)>, Fault> {
    let mut parts = Vec::new();
    for it in fields {
        let is_demanded = |(name, header): &(&str, &Value)| {
            let is_required = operation.document.resolve(header).is_ok_and(|it| field(it, "required").is_truthy());
            is_required && !["content-type", "content-disposition"].contains(&name.to_lowercase().as_str())
        };
        if let Some((header, _)) = entries(field(it.encoding, "headers")).find(is_demanded) {
            return Err(unsupported(format_args!("requires the header `{header}` on the part `{}`", it.name)));
        }
        if it.has_style(operation) && !it.is_file() {
            let pairs = it.style(operation)?.unescaped().pairs(it.name, it.value);
            parts.extend(pairs.into_iter().map(|(name, text)| (name, Part::text(text))));
        } else {
            for item in it.items() {
                parts.push((it.name.to_owned(), it.part(operation, item)?));
            }
        }
    }
    Ok(parts)
}

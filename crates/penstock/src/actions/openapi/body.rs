//! The body that an operation takes, in one shape for both versions of the specification, and its bytes.

use penstock_flow::action::media::{Content, MediaType};
use penstock_flow::{Fault, Value};

use super::document::{entries, field, text, unsupported};
use super::form::{self, Field};
use super::media_choice::{concrete, distance, rank, written};
use super::operation::Operation;
use super::parameter::{Parameter, Place};
use super::schema::Schema;
use crate::actions::http::request_body::{self, FORM, JSON, MULTIPART};

/// One of the media types that an operation takes.
struct Offer<'a> {
    media_type: &'a str,
    schema: Schema<'a>,
    encoding: &'a Value,
}

pub(super) struct Body<'a> {
    operation: &'a Operation<'a>,
    /// Never empty.
    offers: Vec<Offer<'a>>,
    /// Swagger 2.0 describes a form by these, and not by a schema.
    form_parameters: Vec<Parameter<'a>>,
    pub is_required: bool,
}

impl<'a> Body<'a> {
    /// `None` if the operation takes no body.
    pub fn of(operation: &'a Operation<'a>, parameters: &[Parameter<'a>]) -> Result<Option<Self>, Fault> {
        let document = operation.document;
        let offer = |media_type: &'a str, definition: &'a Value| Offer {
            media_type,
            schema: Schema::new(document, definition.get("schema")),
            encoding: field(definition, "encoding"),
        };
        let consumed = operation.inherited("consumes").iter().filter_map(Value::as_str);
        let form_parameters = Vec::from_iter(parameters.iter().copied().filter(|it| it.place == Place::Form));
        let (definition, mut offers): (&Value, Vec<Offer>) = if !form_parameters.is_empty() {
            let mut types = Vec::from_iter(consumed.filter(|it| it.starts_with(FORM) || it.starts_with(MULTIPART)));
            types.extend(types.is_empty().then_some(FORM));
            let takes_files = form_parameters.iter().any(|it| text(it.definition, "type") == Some("file"));
            types.extend(takes_files.then_some(MULTIPART));
            (&Value::Null, types.into_iter().map(|it| offer(it, &Value::Null)).collect())
        } else if let Some(whole) = parameters.iter().find(|it| it.place == Place::Body) {
            (whole.definition, consumed.map(|it| offer(it, whole.definition)).collect())
        } else if let Some(body) = operation.definition.get("requestBody") {
            let body = document.resolve(body)?;
            (body, entries(field(body, "content")).map(|(it, definition)| offer(it, definition)).collect())
        } else {
            return Ok(None);
        };
        if offers.is_empty() {
            offers.push(offer(JSON, definition));
        }
        Ok(Some(Self { operation, offers, form_parameters, is_required: field(definition, "required").is_truthy() }))
    }

    pub fn field_names(&self) -> impl Iterator<Item = &'a str> {
        self.offers.iter().flat_map(|offer| offer.schema.property_names())
    }

    pub fn lists_field(&self, name: &str) -> bool {
        self.offers.iter().any(|offer| offer.schema.has_property(name))
    }

    pub fn requires_field(&self, name: &str) -> bool {
        self.offers.iter().any(|offer| offer.schema.requires_property(name))
    }

    /// Whether a parameter that nothing else takes is a field of the body, rather than a mistake. Some documents give
    /// even a GET an empty body, which would swallow every misspelt name.
    pub fn takes_field(&self, name: &str) -> bool {
        let is_open = !self.operation.method.is_safe()
            && !self.operation.document.is_swagger()
            && !self.offers.iter().all(|offer| offer.schema.is_closed());
        // The field of a form may be written out, as in `metadata[order]`.
        is_open || self.lists_field(name) || name.split_once('[').is_some_and(|(outer, _)| self.lists_field(outer))
    }

    /// The `Content-Type` and the bytes. The type is chosen to suit the value, unless the flow states one.
    pub fn encode(&self, value: &Value, stated_type: Option<&str>) -> Result<(String, Vec<u8>), Fault> {
        let (media_type, offer) = match stated_type {
            Some(stated) => {
                let media = MediaType::parse(stated);
                let closest = self.offers.iter().min_by_key(|it| distance(it.media_type, &media).unwrap_or(usize::MAX));
                (stated, closest.unwrap_or(&self.offers[0]))
            }
            None => self.choose(value)?,
        };
        let media = MediaType::parse(media_type);
        let unfit = |problem: String| self.operation.unfit(format_args!("cannot send `body`: {problem}"));
        let bytes = match (value, media.essence.as_str()) {
            (Value::Object(_), FORM) => {
                media.encode_form(form::urlencoded(self.operation, &self.fields(offer, value))?).map_err(unfit)?
            }
            (Value::Object(_), MULTIPART) => {
                let parts = form::parts(self.operation, &self.fields(offer, value))?;
                return request_body::multipart(parts).map_err(unfit);
            }
            (Value::String(text), _) if media.content() == Content::Binary && offer.schema.is_base64() => {
                text.as_bytes().to_vec()
            }
            _ => request_body::bytes(&written(value, &media, &offer.schema, "body")?, &media).map_err(unfit)?,
        };
        Ok((media_type.to_owned(), bytes))
    }

    /// A type that the document names comes before one that a range allows, and equals keep the document's order.
    fn choose(&self, value: &Value) -> Result<(&'a str, &Offer<'a>), Fault> {
        let ranked = self.offers.iter().filter_map(|offer| {
            let media_type = concrete(offer.media_type, value, &offer.schema)?;
            let media = MediaType::parse(media_type);
            let has_files = media.essence == MULTIPART && self.fields(offer, value).iter().any(Field::is_file);
            Some((
                (media_type != offer.media_type, rank(&media, value, &offer.schema, has_files)?),
                (media_type, offer),
            ))
        });
        ranked.min_by_key(|it| it.0).map(|it| it.1).ok_or_else(|| {
            let types = Vec::from_iter(self.offers.iter().map(|it| format!("`{}`", it.media_type))).join(" or ");
            match value.as_str() {
                Some(_) if types.contains('*') => {
                    self.operation.unfit(format_args!("takes {types}; say which in the parameter `Content-Type`"))
                }
                _ => unsupported(format_args!("wants this {} written as {types}", value.type_name())),
            }
        })
    }

    fn fields<'b>(&'b self, offer: &'b Offer<'b>, map: &'b Value) -> Vec<Field<'b>> {
        let described = |(name, value): (&'b str, &'b Value)| {
            let (schema, encoding) = match self.form_parameters.iter().find(|it| it.name == name) {
                Some(parameter) => (Schema::new(self.operation.document, [parameter.definition]), parameter.definition),
                None => (offer.schema.property(name), field(offer.encoding, name)),
            };
            Field { name, value, schema: schema.item(), encoding }
        };
        entries(map).map(described).collect()
    }
}

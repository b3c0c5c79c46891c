//! Puts the HTTP request for an operation together.

use penstock_flow::action::media::MediaType;
use penstock_flow::action::{HttpRequest, leaves_its_segment};
use penstock_flow::{Fault, Value};

use super::arguments::Arguments;
use super::body::Body;
use super::document::{entries, field};
use super::operation::Operation;
use super::parameter::{self, Parameter, Place};
use super::schema::Schema;
use super::style::{Style, assignments};
use super::{media_choice, security, server};

/// `call` has what the flow says beside `parameters`.
pub(super) fn build(
    operation: &Operation,
    given: Vec<(String, Value)>,
    mut call: HttpRequest,
) -> Result<HttpRequest, Fault> {
    if call.authorization.is_none() && call.login.is_none() {
        security::check_schemes(operation)?;
    }
    let parameters = parameter::all(operation, security::api_keys(operation, &given))?;
    let body = Body::of(operation, &parameters)?;
    let arguments = Arguments::sort(operation, &parameters, body.as_ref(), given)?;

    let (mut in_path, mut query, mut cookies, mut stated_type) = (Vec::new(), Vec::new(), Vec::new(), None);
    for (parameter, value) in &arguments.parameters {
        let (name, style) = (parameter.name, Style::of(operation.document, parameter)?);
        let value = as_content(operation, parameter, value)?;
        if parameter.is_api_key {
            call.api_keys.push(value.to_text());
        }
        match parameter.place {
            Place::Path => in_path.push((name, style.text(name, &value).unwrap_or_default())),
            Place::Query => query.extend(assignments(style.pairs(name, &value))),
            Place::Cookie => cookies.extend(assignments(style.pairs(name, &value))),
            _ if parameter.is_header("cookie") => cookies.extend(style.text(name, &value)),
            _ if parameter.is_header("content-type") => stated_type = style.text(name, &value),
            _ => call.headers.extend(style.text(name, &value).map(|text| (name.to_owned(), text))),
        }
    }

    if let Some((body, value)) = body.zip(arguments.body) {
        let (content_type, bytes) = body.encode(&value, stated_type.as_deref())?;
        (stated_type, call.encoded_body) = (Some(content_type), Some(bytes));
    }
    call.headers.extend(stated_type.map(|content_type| ("content-type".to_owned(), content_type)));
    if !cookies.is_empty() {
        call.headers.push(("cookie".to_owned(), cookies.join("; ")));
    }
    if !call.headers.iter().any(|header| header.0.eq_ignore_ascii_case("accept")) {
        call.headers.push(("accept".to_owned(), media_choice::accept(operation)));
    }

    let mut uri = server::base_url(operation, &arguments.server_variables)?;
    uri += &filled_path(operation, &in_path)?;
    if !query.is_empty() {
        let separator = if uri.contains('?') { '&' } else { '?' };
        uri = format!("{uri}{separator}{}", query.join("&"));
    }
    Ok(HttpRequest { method: operation.method.clone(), uri, ..call })
}

/// A parameter that has `content` in place of a style is one text, in that media type.
fn as_content(operation: &Operation, parameter: &Parameter, value: &Value) -> Result<Value, Fault> {
    let Some((media_type, content)) = entries(field(parameter.definition, "content")).next() else {
        return Ok(value.clone());
    };
    let schema = Schema::new(operation.document, content.get("schema"));
    Ok(media_choice::written(value, &MediaType::parse(media_type), &schema, parameter.name)?.to_text().into())
}

/// The texts are already escaped.
fn filled_path(operation: &Operation, texts: &[(&str, String)]) -> Result<String, Fault> {
    // Some documents tell the operations of one path apart by a fragment, which is not sent.
    let template = operation.path.split('#').next().unwrap_or_default();
    let template = format!("/{}", template.strip_prefix('/').unwrap_or(template));
    let mut pieces = template.split('{');
    let (mut path, mut inserted) = (pieces.next().unwrap_or_default().to_owned(), Vec::new());
    for piece in pieces {
        let (name, rest) = piece.split_once('}').unwrap_or(("", piece));
        if let Some((name, text)) = texts.iter().find(|it| it.0 == name) {
            inserted.push((name, text, path.len()));
            path += text;
        }
        path += rest;
    }
    match inserted.into_iter().find(|(_, _, at)| leaves_its_segment(&path, *at)) {
        Some((name, text, _)) => Err(operation.unfit(format_args!("cannot take \"{text}\" for `{name}` in its path"))),
        None => Ok(path),
    }
}

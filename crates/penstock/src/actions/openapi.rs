//! `call: openapi`: finds an operation in a Swagger 2.0 or OpenAPI 3 document, and makes an HTTP request of it.

use std::time::Duration;

use penstock_flow::action::{Authorization, HttpRequest, Login, OpenApiRequest, encoded, pairs};
use penstock_flow::suggest::{choices, did_you_mean};
use penstock_flow::{Fault, Standard, Value};
use reqwest::Url;
use tokio::time::Instant;

use super::cache::Cache;
use super::http::Client;

const KEPT_FOR: Duration = Duration::from_secs(300);
const MAX_KEPT: usize = 64;
const MAX_REFERENCES: usize = 32;
const METHODS: [&str; 8] = ["get", "put", "post", "delete", "options", "head", "patch", "trace"];
const FORM: &str = "application/x-www-form-urlencoded";

pub(super) struct Documents(Cache<(String, Option<Authorization>, Option<Login>), Document>);

#[derive(Clone)]
struct Document {
    url: Url,
    root: Value,
}

fn faulty(problem: impl std::fmt::Display) -> Fault {
    Standard::Configuration.fault(format!("the OpenAPI document {problem}"))
}

fn text<'a>(value: &'a Value, key: &str) -> Option<&'a str> {
    value.get(key)?.as_str()
}

fn items<'a>(value: &'a Value, key: &str) -> &'a [Value] {
    value.get(key).and_then(Value::as_array).unwrap_or_default()
}

fn entries<'a>(value: &'a Value, key: &str) -> impl Iterator<Item = (&'a str, &'a Value)> + use<'a> {
    value.get(key).and_then(Value::as_object).into_iter().flat_map(|it| it.iter()).map(|(key, it)| (&**key, it))
}

impl Documents {
    pub fn new() -> Self {
        Self(Cache::new(MAX_KEPT))
    }

    pub async fn call(&self, http: &Client, call: OpenApiRequest, key: &str) -> Result<Value, Fault> {
        let OpenApiRequest { document: source, operation, parameters, request } = call;
        let name = (source.uri.clone(), source.authorization.clone(), source.login.clone());
        let document = http.in_time(request.has_timeout, self.0.get(name, |_| true, fetch(http, source))).await?;
        http.call(document.request(&operation, parameters, request)?, key).await
    }
}

async fn fetch(http: &Client, source: HttpRequest) -> Result<(Document, Instant), Fault> {
    let reply = http.fetch_resource(source, "the OpenAPI document").await?;
    let (url, body, bounds) = (reply.url, reply.body, penstock_flow::bounds::Bounds::current());
    let parse = move || Value::from_json(&body).or_else(|_| penstock_flow::parse_yaml(&String::from_utf8_lossy(&body)));
    let root = tokio::task::spawn_blocking(move || bounds.during(parse)).await.map_err(faulty)?;
    let root = root.map_err(|problem| faulty(format_args!("is neither JSON nor YAML: {problem}")))?;
    if root.get("swagger").or(root.get("openapi")).is_none() {
        return Err(faulty("has no key `openapi` or `swagger`"));
    }
    Ok((Document { url, root }, Instant::now() + KEPT_FOR))
}

impl Document {
    fn is_swagger(&self) -> bool {
        self.root.get("swagger").is_some()
    }

    /// What a `$ref` names, or else the value itself.
    fn resolve<'a>(&'a self, mut value: &'a Value) -> Result<&'a Value, Fault> {
        for _ in 0..MAX_REFERENCES {
            let Some(reference) = text(value, "$ref") else { return Ok(value) };
            let elsewhere = || faulty(format_args!("refers to another (`{reference}`), which is not supported"));
            let pointer = percent_encoding::percent_decode_str(reference.strip_prefix("#/").ok_or_else(elsewhere)?);
            let found = pointer.decode_utf8_lossy().split('/').try_fold(&self.root, |value, step| {
                let item = || value.as_array()?.get(step.parse::<usize>().ok()?);
                value.get(&step.replace("~1", "/").replace("~0", "~")).or_else(item)
            });
            value = found.ok_or_else(|| faulty(format_args!("has nothing at `{reference}`")))?;
        }
        Err(faulty("has a `$ref` that leads back to itself"))
    }

    /// Its path, the item of that path, its method, and itself.
    fn operation(&self, id: &str) -> Result<(&str, &Value, &'static str, &Value), Fault> {
        let (mut others, mut unread) = (Vec::new(), None);
        for (path, item) in entries(&self.root, "paths") {
            let Ok(item) = self.resolve(item).map_err(|fault| unread = Some(fault)) else { continue };
            for (method, operation) in METHODS.iter().filter_map(|method| Some((*method, item.get(method)?))) {
                match text(operation, "operationId") {
                    Some(found) if found == id => return Ok((path, item, method, operation)),
                    other => others.extend(other),
                }
            }
        }
        let help = did_you_mean(id, others).map(|help| format!("; {help}")).unwrap_or_default();
        Err(unread.unwrap_or_else(|| faulty(format_args!("has no operation `{id}`{help}"))))
    }

    fn base(&self, item: &Value, operation: &Value) -> Result<Url, Fault> {
        let first = |key| [operation, item, &self.root].into_iter().map(|it| items(it, key)).find(|it| !it.is_empty());
        let base = if self.is_swagger() {
            let schemes = Vec::from_iter(first("schemes").unwrap_or_default().iter().filter_map(Value::as_str));
            let scheme = ["https", "http"].into_iter().find(|it| schemes.contains(it)).unwrap_or(self.url.scheme());
            let host = text(&self.root, "host").unwrap_or(self.url.authority());
            format!("{scheme}://{host}{}", text(&self.root, "basePath").unwrap_or_default())
        } else {
            let server = first("servers").map_or(&Value::Null, |servers| &servers[0]);
            entries(server, "variables").fold(text(server, "url").unwrap_or("/").to_owned(), |url, (name, variable)| {
                url.replace(&format!("{{{name}}}"), &variable.get("default").map(Value::to_text).unwrap_or_default())
            })
        };
        self.url.join(&base).map_err(|error| faulty(format_args!("names the server `{base}`: {error}")))
    }

    /// An operation's own replace those of its path.
    fn parameters<'a>(&'a self, item: &'a Value, operation: &'a Value) -> Result<Vec<&'a Value>, Fault> {
        let mut all = Vec::<&Value>::new();
        for parameter in [item, operation].into_iter().flat_map(|owner| items(owner, "parameters")) {
            let parameter = self.resolve(parameter)?;
            all.retain(|other| ["name", "in"].iter().any(|key| other.get(key) != parameter.get(key)));
            all.push(parameter);
        }
        Ok(all)
    }

    fn request(&self, id: &str, mut given: Vec<(String, Value)>, mut call: HttpRequest) -> Result<HttpRequest, Fault> {
        let unfit = |problem: String| Standard::Validation.fault(format!("the operation `{id}` {problem}"));
        let (path, item, method, operation) = self.operation(id)?;
        let (mut path, mut form, mut cookies) = (path.to_owned(), Vec::new(), Vec::new());
        let parameters = self.parameters(item, operation)?;
        for parameter in &parameters {
            let (name, place) =
                (text(parameter, "name").unwrap_or_default(), text(parameter, "in").unwrap_or_default());
            let Some((_, value)) = given.iter().find(|it| it.0 == name && it.1 != Value::Null) else {
                if place == "path" || parameter.get("required").is_some_and(Value::is_truthy) {
                    return Err(unfit(format!("needs the parameter `{name}`")));
                }
                continue;
            };
            let written = self.written(parameter, name, value)?;
            let joined = |escape: fn(&str) -> String| Vec::from_iter(written.iter().map(|it| escape(&it.1))).join(",");
            match place {
                // No encoding keeps these from being read as steps along the path.
                "path" if matches!(&*joined(encoded), "" | "." | "..") => {
                    return Err(unfit(format!("cannot take {} for `{name}` in its path", value.preview())));
                }
                "path" => path = path.replace(&format!("{{{name}}}"), &joined(encoded)),
                "query" => call.query.extend(written),
                "header" => call.headers.push((name.to_owned(), joined(str::to_owned))),
                "cookie" => cookies.push(format!("{name}={}", joined(encoded))),
                "formData" => form.push((name, Value::array(written.into_iter().map(|it| it.1.into())))),
                _ => call.body = Some(value.clone()),
            }
        }
        let names = Vec::from_iter(parameters.iter().filter_map(|parameter| text(parameter, "name")));
        given.retain(|it| !names.contains(&it.0.as_str()));
        let body = operation.get("requestBody").map(|body| self.resolve(body)).transpose()?;
        match (body, &given[..]) {
            (Some(_), [(name, whole)]) if name == "body" => call.body = Some(whole.clone()),
            (Some(_), [_, ..]) if given.iter().any(|it| it.0 == "body") => {
                let stray = given.iter().find(|it| it.0 != "body").map_or("", |it| it.0.as_str());
                return Err(unfit(format!("has no parameter `{stray}`; with `body`, its fields go inside that")));
            }
            (Some(_), [_, ..]) => call.body = Some(Value::object(given)),
            (Some(body), []) if body.get("required").is_some_and(Value::is_truthy) => {
                return Err(unfit("needs a request body; give it as the parameter `body`".to_owned()));
            }
            (None, [(name, _), ..]) => {
                let help = choices(name, &names).map(|help| format!("; {help}")).unwrap_or_default();
                return Err(unfit(format!("has no parameter `{name}`{help}")));
            }
            _ => {}
        }
        let is_form = !form.is_empty();
        call.body = if is_form { Some(Value::object(form)) } else { call.body };
        if let Some(sent) = &mut call.body {
            let media = self.media_type(operation, body, is_form, sent)?;
            if media.contains("json") && sent.as_str().is_some() {
                *sent = sent.to_json().into();
            }
            call.headers.push(("content-type".to_owned(), media.to_owned()));
        }
        call.headers.extend((!cookies.is_empty()).then(|| ("cookie".to_owned(), cookies.join("; "))));
        if !call.headers.iter().any(|header| header.0.eq_ignore_ascii_case("accept")) {
            call.headers.push(("accept".to_owned(), "application/json, */*;q=0.5".to_owned()));
        }
        let uri = format!("{}{path}", self.base(item, operation)?.as_str().trim_end_matches('/'));
        Ok(HttpRequest { method: method.to_uppercase().parse().unwrap_or_default(), uri, ..call })
    }

    /// A parameter as names and values, in the style that the document gives it.
    fn written(&self, parameter: &Value, name: &str, value: &Value) -> Result<Vec<(String, String)>, Fault> {
        let is_listed = matches!(text(parameter, "in"), Some("query" | "formData"));
        let style = text(parameter, "style").or(text(parameter, "collectionFormat"));
        let style = style.unwrap_or(if self.is_swagger() {
            "csv"
        } else if is_listed {
            "form"
        } else {
            "simple"
        });
        let explodes = parameter.get("explode").map_or(matches!(style, "form" | "multi"), Value::is_truthy);
        let separator = match style {
            "form" | "simple" | "csv" | "multi" | "deepObject" => ",",
            "spaceDelimited" | "ssv" => " ",
            "pipeDelimited" | "pipes" => "|",
            "tsv" => "\t",
            _ => return Err(faulty(format_args!("gives `{name}` the style `{style}`, which is not supported"))),
        };
        let texts: Vec<String> = match value {
            _ if parameter.get("content").is_some() => vec![value.to_json()],
            Value::Object(fields) if is_listed && (explodes || style == "deepObject") => {
                let key = |key: &str| if style == "deepObject" { format!("{name}[{key}]") } else { key.to_owned() };
                return Ok(pairs(fields.iter().map(|(field, value)| (key(field), value.clone()))));
            }
            Value::Object(fields) if explodes => {
                fields.iter().map(|it| format!("{}={}", it.0, it.1.to_text())).collect()
            }
            Value::Object(fields) => fields.iter().flat_map(|it| [it.0.to_string(), it.1.to_text()]).collect(),
            Value::Array(items) => items.iter().map(Value::to_text).collect(),
            scalar => vec![scalar.to_text()],
        };
        // Outside a query the commas are put in later, so that they are not escaped.
        let is_apart = if is_listed { explodes } else { separator == "," };
        let texts = if is_apart { texts } else { vec![texts.join(separator)] };
        Ok(texts.into_iter().map(|text| (name.to_owned(), text)).collect())
    }

    fn media_type<'a>(
        &'a self,
        operation: &'a Value,
        body: Option<&'a Value>,
        is_form: bool,
        sent: &Value,
    ) -> Result<&'a str, Fault> {
        let consumes = [operation, &self.root].into_iter().map(|it| items(it, "consumes")).find(|it| !it.is_empty());
        let mut offered = Vec::from_iter(consumes.unwrap_or_default().iter().filter_map(Value::as_str));
        offered.extend(body.into_iter().flat_map(|body| entries(body, "content")).map(|it| it.0));
        offered.retain(|media| !media.contains('*') && (!is_form || media.contains("form")));
        let Some(first) = offered.first() else { return Ok(if is_form { FORM } else { "application/json" }) };
        let is_text = |media: &&str| sent.as_str().is_some() && !media.starts_with("multipart/");
        let json = offered.iter().find(|media| media.contains("json"));
        let chosen =
            json.or(offered.iter().find(|media| media.starts_with(FORM))).or(offered.iter().find(|it| is_text(it)));
        chosen.copied().ok_or_else(|| faulty(format_args!("wants a body of type `{first}`, which is not supported")))
    }
}

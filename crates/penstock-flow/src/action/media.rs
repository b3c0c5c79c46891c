//! How a body becomes a value, by its `Content-Type`. Replies, request bodies and events all follow these rules.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8};
use percent_encoding::{percent_decode_str, percent_encode};

use crate::expr::value::Value;

/// The subtypes that hold text, outside `text/*`. Each may also have the prefix `x-`, or be a suffix, as in `+xml`.
const TEXT_SUBTYPES: [&str; 14] = [
    "csv",
    "ecmascript",
    "graphql",
    "javascript",
    "json-seq",
    "jsonl",
    "jsonlines",
    "jwt",
    "ndjson",
    "sql",
    "toml",
    "www-form-urlencoded",
    "xml",
    "yaml",
];

/// The characters that give a form its structure wherever they are not escaped.
const FORM_DELIMITERS: [char; 7] = ['&', '=', '+', ',', '|', '[', ']'];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Content {
    Json,
    Text,
    /// A flow holds it as base64.
    Binary,
}

pub struct MediaType {
    /// The type and subtype, in lower case. It is empty where none is declared.
    pub essence: String,
    charset: Option<&'static Encoding>,
}

impl MediaType {
    pub fn parse(content_type: &str) -> Self {
        let essence = content_type.split([';', ',']).next().unwrap_or_default().trim().to_ascii_lowercase();
        let declared = content_type.trim().parse::<mime::Mime>().ok();
        let charset = declared.and_then(|it| Encoding::for_label(it.get_param(mime::CHARSET)?.as_str().as_bytes()));
        Self { essence, charset }
    }

    pub fn of(headers: &http::HeaderMap) -> Self {
        let declared = headers.get(http::header::CONTENT_TYPE).map(|it| String::from_utf8_lossy(it.as_bytes()));
        Self::parse(&declared.unwrap_or_default())
    }

    pub fn content(&self) -> Content {
        let (kind, subtype) = self.essence.split_once('/').unwrap_or_default();
        let syntax = subtype.rsplit('+').next().unwrap_or_default().trim_start_matches("x-");
        if matches!(syntax, "json" | "json-rpc") || syntax.ends_with("-json") || syntax.starts_with("amz-json") {
            Content::Json
        } else if kind == "text" || TEXT_SUBTYPES.contains(&syntax) {
            Content::Text
        } else {
            Content::Binary
        }
    }

    pub fn text<'a>(&self, body: &'a [u8]) -> Result<Cow<'a, str>, String> {
        let charset = self.charset.or_else(|| charset_of_xml(body)).unwrap_or(UTF_8);
        match crate::expr::pace::heavy(body.len(), || charset.decode(body)) {
            (text, _, false) => Ok(text),
            (_, charset, true) => Err(format!("it is not valid {}", charset.name())),
        }
    }

    pub fn json(&self, body: &[u8]) -> Result<Value, String> {
        Value::from_json(self.text(body)?.as_bytes()).map_err(|error| error.to_string())
    }

    /// A form's names and values. A field may declare the charset, as those of HTML and of PayPal do.
    pub fn form(&self, body: &str) -> Result<Vec<(String, String)>, String> {
        let pairs = body.split('&').filter(|pair| !pair.is_empty()).map(|it| it.split_once('=').unwrap_or((it, "")));
        let own = pairs.clone().find(|(name, _)| ["_charset_", "charset"].contains(name));
        let charset =
            self.charset.or_else(|| Encoding::for_label(own?.1.as_bytes())).unwrap_or(UTF_8).output_encoding();
        let read = |escaped: &str| {
            let bytes = Vec::from_iter(percent_decode_str(&escaped.replace('+', " ")));
            let text = charset.decode_without_bom_handling_and_without_replacement(&bytes);
            text.map(Cow::into_owned).ok_or_else(|| format!("it is not valid {}", charset.name()))
        };
        pairs.map(|(name, value)| Ok((read(name)?, read(value)?))).collect()
    }

    /// A form that has been escaped in UTF-8, in the declared charset.
    pub fn encode_form(&self, form: String) -> Result<Vec<u8>, String> {
        if self.charset.is_none_or(|charset| charset == UTF_8) {
            return Ok(form.into_bytes());
        }
        let mut encoded = String::new();
        for piece in form.split_inclusive(FORM_DELIMITERS) {
            let (escaped, delimiter) = piece.split_at(piece.trim_end_matches(FORM_DELIMITERS).len());
            let bytes = self.encode(&percent_decode_str(escaped).decode_utf8_lossy())?;
            encoded.extend(percent_encode(&bytes, super::RESERVED).chain([delimiter]));
        }
        Ok(encoded.into_bytes())
    }

    /// The bytes of a text in the declared charset.
    pub fn encode(&self, text: &str) -> Result<Vec<u8>, String> {
        let charset = self.charset.or_else(|| charset_of_xml(text.as_bytes())).unwrap_or(UTF_8);
        match charset.encode(text) {
            (_, used, _) if used != charset => Err(format!("sending {} is not supported", charset.name())),
            (_, _, true) => Err(format!("it has a character that {} lacks", charset.name())),
            (bytes, ..) => Ok(bytes.into_owned()),
        }
    }
}

/// The charset that a document names in its `<?xml … ?>`.
fn charset_of_xml(body: &[u8]) -> Option<&'static Encoding> {
    let declaration = str::from_utf8(body.strip_prefix(b"<?xml")?.split(|byte| *byte == b'>').next()?).ok()?;
    let name = declaration.split_once("encoding")?.1.split(['"', '\'']).nth(1)?;
    // A declaration that could be read as ASCII is not in UTF-16, whatever it says.
    Encoding::for_label(name.as_bytes()).map(Encoding::output_encoding)
}

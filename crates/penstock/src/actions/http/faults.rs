//! The errors that a flow sees for a reply that it cannot use.

use std::time::{Duration, SystemTime};

use http::StatusCode;
use http::header::{self, HeaderMap};
use penstock_flow::action::HttpRequest;
use penstock_flow::action::media::MediaType;
use penstock_flow::{Fault, Standard};

use super::credentials::credentials;

/// How much of a refusal is searched for credentials, in characters. It is well over what an error keeps.
const MAX_QUOTED: usize = 64 << 10;

/// The error of a request that only prepares an action. Its status goes into the text, or a `catch` would take it for
/// the answer of the service, which has not been called.
pub(super) fn cannot_get(what: &str, fault: Fault) -> Fault {
    let cause = fault.detail.as_deref().unwrap_or_default();
    let general = Standard::Communication.fault(format!("cannot get {what}: {cause}"));
    if Standard::Validation.is_type_of(&fault) {
        general
    } else if fault.kind == general.kind && fault.status != general.status {
        let separator = if cause.is_empty() { "" } else { ": " };
        let mut general = general.with_detail(format!("cannot get {what}: status {}{separator}{cause}", fault.status));
        general.retry_after = fault.retry_after;
        general
    } else {
        fault.with_detail(general.detail.unwrap_or_default())
    }
}

pub(super) fn refusal(call: &HttpRequest, status: StatusCode, headers: &HeaderMap, body: &[u8]) -> Fault {
    let text = MediaType::of(headers).text(body).unwrap_or_else(|_| String::from_utf8_lossy(body));
    let quoted = text.char_indices().nth(MAX_QUOTED).map_or(text.len(), |(at, _)| at);
    let detail = credentials(call).excerpt(&text, 0..quoted);
    let mut fault = Standard::Communication.fault(detail);
    fault.status = status.as_u16();
    fault.retry_after = headers.get(header::RETRY_AFTER).and_then(|value| retry_after(value.to_str().ok()?));
    fault.with_title(status.canonical_reason().unwrap_or("Refused"))
}

/// Beside the standard's whole seconds and HTTP dates, services write fractions, and dates as in mail or in RFC 3339.
fn retry_after(text: &str) -> Option<Duration> {
    let text = text.trim();
    if let Ok(seconds) = text.parse::<f64>() {
        return Duration::try_from_secs_f64(seconds).ok();
    }
    let other_date = || {
        let date = jiff::fmt::rfc2822::parse(text).map(|it| it.timestamp()).or_else(|_| text.parse()).ok()?;
        SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(date.as_second().try_into().ok()?))
    };
    let date = httpdate::parse_http_date(text).ok().or_else(other_date)?;
    date.duration_since(SystemTime::now()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_read_as_seconds_or_as_a_date() {
        assert_eq!([" 120", "0.25"].map(retry_after), [120_000, 250].map(|it| Some(Duration::from_millis(it))));
        assert_eq!(["-1", "soon", "NaN", "Thu, 01 Jan 2015 00:00:00 GMT"].map(retry_after), [None; 4]);
        let start_of_2100 = SystemTime::UNIX_EPOCH + Duration::from_secs(4_102_444_800);
        for date in ["Fri, 01 Jan 2100 00:00:00 GMT", "Fri, 1 Jan 2100 02:00:00 +0200", "2100-01-01T00:00:00.000Z"] {
            let (before, wait, after) = (SystemTime::now(), retry_after(date).unwrap(), SystemTime::now());
            assert!((before + wait..=after + wait).contains(&start_of_2100), "{date}");
        }
    }
}

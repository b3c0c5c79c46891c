//! W3C trace context, carried from a start to the actions of its instance and that instance's children.

use penstock_flow::action::Action;

const MAX_STATE: usize = 512;

/// As an instance keeps it: the `traceparent`, and after a space any `tracestate`. `None` if it is not valid.
pub(crate) fn context(parent: &str, state: Option<&str>) -> Option<String> {
    let parts = Vec::from_iter(parent.trim().split('-'));
    let [version, trace, span, flags, ref more @ ..] = parts[..] else { return None };
    let is_hex = |text: &str, length| text.len() == length && text.bytes().all(|it| it.is_ascii_hexdigit());
    let is_id = |text: &str, length| is_hex(text, length) && text.bytes().any(|it| it != b'0');
    // A later version may have more fields, and is passed on as the version that is known.
    let is_known = is_hex(version, 2) && !version.eq_ignore_ascii_case("ff") && (version != "00" || more.is_empty());
    let is_fit = |state: &&str| {
        (1..=MAX_STATE).contains(&state.len()) && state.bytes().all(|it| it == b' ' || it.is_ascii_graphic())
    };
    let state = state.map(str::trim).filter(is_fit).map(|state| format!(" {state}")).unwrap_or_default();
    (is_known && is_id(trace, 32) && is_id(span, 16) && is_hex(flags, 2))
        .then(|| format!("00-{trace}-{span}-{flags}").to_ascii_lowercase() + &state)
}

pub fn is_traceparent(text: &str) -> bool {
    context(text, None).is_some()
}

/// The `traceparent` and the `tracestate` of a context.
pub(crate) fn headers(context: &str) -> (&str, Option<&str>) {
    context.split_once(' ').map_or((context, None), |(parent, state)| (parent, Some(state)))
}

/// An HTTP call gets it in headers, and a process in variables. A task's own `traceparent` stands.
pub(crate) fn pass_on(context: &str, action: &mut Action) {
    let (as_headers, as_variables) = (["traceparent", "tracestate"], ["TRACEPARENT", "TRACESTATE"]);
    let (fields, names) = match action {
        Action::Http(request) => (&mut request.headers, as_headers),
        Action::OpenApi(call) => (&mut call.request.headers, as_headers),
        Action::Shell(process) => (&mut process.environment, as_variables),
        Action::Script(script) => (&mut script.process.environment, as_variables),
        _ => return,
    };
    if !fields.iter().any(|field| field.0.eq_ignore_ascii_case(names[0])) {
        fields.extend(names.into_iter().zip(context.splitn(2, ' ')).map(|(name, it)| (name.into(), it.into())));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_valid_context_is_kept() {
        let (trace, span) = ("ab".repeat(16), "cd".repeat(8));
        let valid = format!("00-{trace}-{span}-01");
        for given in [valid.clone(), format!(" {} ", valid.to_uppercase()), format!("01-{trace}-{span}-01-more")] {
            assert_eq!(context(&given, Some("a=1\r\nb: 2")).as_ref(), Some(&valid));
        }
        assert_eq!(context(&valid, Some("a=1, b=2")), Some(format!("{valid} a=1, b=2")));
        let zeros = [valid.replace("ab", "00"), valid.replace("cd", "00")];
        let others = [String::new(), format!("{valid}-more"), valid.replacen("00", "ff", 1), valid.replace('c', "g")];
        assert!(!zeros.iter().chain(&others).any(|it| is_traceparent(it)));
    }
}

//! Takes a connection URL apart by libpq's grammar.
//!
//! That grammar is not RFC 3986: it has several hosts, a `#` is ordinary text, and a parameter of the query replaces
//! the part of the same name. Errors quote nothing but parameters' names, since any other part may be a password.

use std::collections::HashMap;

use percent_encoding::percent_decode_str;

const ENCODE_PASSWORD: &str = "write an `@` in a password as %40 and a `/` as %2F, or give the password in PGPASSWORD";

fn decode(text: &str) -> Result<String, String> {
    let decoded = percent_decode_str(text).decode_utf8().map_err(|_| "a `%` code in it is not UTF-8")?;
    Ok(decoded.into_owned())
}

fn host_and_port(server: &str) -> Result<(&str, &str), String> {
    let Some(bracketed) = server.strip_prefix('[') else { return Ok(server.split_once(':').unwrap_or((server, ""))) };
    match bracketed.split_once(']') {
        Some((host, port)) if port.is_empty() || port.starts_with(':') => Ok((host, port.trim_start_matches(':'))),
        _ => Err("write an IPv6 address as [ADDRESS]:PORT".to_owned()),
    }
}

/// The parameters that the URL gives, by their names in libpq.
pub(super) fn parse(url: &str) -> Result<HashMap<String, String>, String> {
    let rest = url.trim().split_once("://").unwrap_or_default().1;
    let (login, rest) = rest.split_once('@').filter(|(login, _)| !login.contains('/')).unwrap_or(("", rest));
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let (address, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (servers, database) = address.split_once('/').unwrap_or((address, ""));
    let (hosts, ports): (Vec<_>, Vec<_>) = servers.split(',').map(host_and_port).collect::<Result<_, _>>()?;
    let (hosts, ports) = (hosts.join(","), ports.join(","));
    if hosts.contains('@') || !ports.is_empty() && database.contains('@') && login.is_empty() {
        return Err(ENCODE_PASSWORD.to_owned());
    }

    let mut parameters = HashMap::new();
    let parts = [("user", user), ("password", password), ("host", &hosts), ("port", &ports), ("dbname", database)];
    for (name, value) in parts.into_iter().filter(|(_, value)| !value.is_empty()) {
        parameters.insert(name.to_owned(), decode(value)?);
    }
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (name, value) = pair.split_once('=').ok_or("each parameter after its `?` is written NAME=VALUE")?;
        let (name, value) = (decode(name)?.to_ascii_lowercase(), decode(value)?);
        match (&*name, &*value) {
            ("ssl", "true") | ("requiressl", "1") => parameters.insert("sslmode".to_owned(), "require".to_owned()),
            _ => parameters.insert(name, value),
        };
    }
    Ok(parameters)
}

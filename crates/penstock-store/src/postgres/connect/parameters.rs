//! libpq's connection parameters: each from the URL, or else from its service, or else from its `PG*` variable.
//!
//! One that Penstock cannot honour is refused by name, since ignoring it could reach another server, or less safely.

use std::collections::HashMap;
use std::str::FromStr;

use super::{files, url};

enum Support {
    Full,
    /// Only the values that ask for what Penstock does anyway.
    Only(&'static [&'static str]),
}

use Support::{Full, Only};

/// Each parameter's name and variable. One that has no variable and is not supported need not be listed.
const KNOWN: &[(&str, Option<&str>, Support)] = &[
    ("service", Some("PGSERVICE"), Full),
    ("host", Some("PGHOST"), Full),
    ("hostaddr", Some("PGHOSTADDR"), Full),
    ("port", Some("PGPORT"), Full),
    ("dbname", Some("PGDATABASE"), Full),
    ("user", Some("PGUSER"), Full),
    ("password", Some("PGPASSWORD"), Full),
    ("passfile", Some("PGPASSFILE"), Full),
    ("options", Some("PGOPTIONS"), Full),
    ("application_name", Some("PGAPPNAME"), Full),
    ("fallback_application_name", None, Full),
    ("connect_timeout", Some("PGCONNECT_TIMEOUT"), Full),
    ("keepalives", None, Full),
    ("keepalives_idle", None, Full),
    ("keepalives_interval", None, Full),
    ("keepalives_count", None, Full),
    ("tcp_user_timeout", None, Full),
    ("target_session_attrs", Some("PGTARGETSESSIONATTRS"), Full),
    ("load_balance_hosts", Some("PGLOADBALANCEHOSTS"), Full),
    ("channel_binding", Some("PGCHANNELBINDING"), Full),
    ("sslmode", Some("PGSSLMODE"), Full),
    ("sslnegotiation", Some("PGSSLNEGOTIATION"), Full),
    ("sslrootcert", Some("PGSSLROOTCERT"), Full),
    ("sslcert", Some("PGSSLCERT"), Full),
    ("sslkey", Some("PGSSLKEY"), Full),
    ("sslcertmode", Some("PGSSLCERTMODE"), Full),
    ("sslsni", Some("PGSSLSNI"), Full),
    ("ssl_min_protocol_version", Some("PGSSLMINPROTOCOLVERSION"), Full),
    ("ssl_max_protocol_version", Some("PGSSLMAXPROTOCOLVERSION"), Full),
    // PGCLIENTENCODING tells psql about a terminal, which does not concern a host.
    ("client_encoding", None, Only(&["utf8", "utf-8", "unicode", "auto"])),
    ("requiressl", None, Only(&["0"])),
    ("sslcompression", Some("PGSSLCOMPRESSION"), Only(&["0"])),
    ("gssencmode", Some("PGGSSENCMODE"), Only(&["disable", "prefer"])),
    ("gssdelegation", Some("PGGSSDELEGATION"), Only(&["0"])),
    ("replication", None, Only(&["0", "false", "off", "no"])),
    ("min_protocol_version", Some("PGMINPROTOCOLVERSION"), Only(&["3.0"])),
    ("max_protocol_version", Some("PGMAXPROTOCOLVERSION"), Only(&["3.0", "3.2", "latest"])),
    ("sslcrl", Some("PGSSLCRL"), Only(&[])),
    ("sslcrldir", Some("PGSSLCRLDIR"), Only(&[])),
    ("require_auth", Some("PGREQUIREAUTH"), Only(&[])),
    ("requirepeer", Some("PGREQUIREPEER"), Only(&[])),
    ("krbsrvname", Some("PGKRBSRVNAME"), Only(&[])),
    ("gsslib", Some("PGGSSLIB"), Only(&[])),
];

struct Given {
    value: String,
    /// The parameter as the user wrote it, for errors: its name, or that of its variable.
    label: String,
}

pub(super) struct Parameters(HashMap<String, Given>);

impl Parameters {
    pub fn read(url: &str) -> Result<Self, String> {
        let mut parameters = Self(HashMap::new());
        for (name, value) in url::parse(url)? {
            parameters.fill_in(&name, value, format!("`{name}`"));
        }
        let service =
            parameters.0.get("service").map(|it| it.value.clone()).or_else(|| std::env::var("PGSERVICE").ok());
        if let Some(service) = service.filter(|service| !service.is_empty()) {
            for (name, value) in files::service(&service)? {
                parameters.fill_in(&name, value, format!("`{name}` of the service `{service}`"));
            }
        }
        for (name, variable) in KNOWN.iter().filter_map(|(name, variable, _)| Some((name, (*variable)?))) {
            if let Some(value) = std::env::var(variable).ok().filter(|value| !value.is_empty()) {
                parameters.fill_in(name, value, variable.to_owned());
            }
        }
        if std::env::var("PGREQUIRESSL").is_ok_and(|value| value.starts_with('1')) {
            parameters.fill_in("sslmode", "require".to_owned(), "PGREQUIRESSL".to_owned());
        }
        parameters.check_support()?;
        Ok(parameters)
    }

    fn fill_in(&mut self, name: &str, value: String, label: String) {
        self.0.entry(name.to_owned()).or_insert(Given { value, label });
    }

    fn check_support(&self) -> Result<(), String> {
        for (name, given) in self.0.iter().filter(|(_, given)| !given.value.is_empty()) {
            match KNOWN.iter().find(|known| known.0 == name).map(|known| &known.2) {
                Some(Full) => {}
                None | Some(Only([])) => return Err(format!("{} is not supported", given.label)),
                Some(Only(values)) => _ = self.choice(name, &Vec::from_iter(values.iter().map(|it| (*it, ()))))?,
            }
        }
        Ok(())
    }

    /// An empty value asks for the default.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|given| &*given.value).filter(|value| !value.is_empty())
    }

    /// The items of a parameter that has one for each server.
    pub fn list(&self, name: &str) -> Vec<&str> {
        self.get(name).map_or_else(Vec::new, |value| value.split(',').map(str::trim).collect())
    }

    pub fn label<'a>(&'a self, name: &'a str) -> &'a str {
        self.0.get(name).map_or(name, |given| &given.label)
    }

    pub fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>, String> {
        let problem = |_| format!("{} is not a whole number", self.label(name));
        self.get(name).map(|value| value.trim().parse().map_err(problem)).transpose()
    }

    /// As in libpq, an empty value is no choice: `sslmode=$UNSET` must not fall back to a weaker default.
    pub fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<Option<T>, String> {
        let Some(Given { value, .. }) = self.0.get(name) else { return Ok(None) };
        let chosen = choices.iter().find(|choice| choice.0.eq_ignore_ascii_case(value)).ok_or_else(|| {
            let names = Vec::from_iter(choices.iter().map(|choice| choice.0)).join(", ");
            format!("the value `{value}` of {} is not supported; it may be: {names}", self.label(name))
        })?;
        Ok(Some(chosen.1))
    }
}

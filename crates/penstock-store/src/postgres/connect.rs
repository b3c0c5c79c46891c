//! Reads a connection URL as libpq does, and connects by it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use percent_encoding::percent_decode_str;
use tokio::task::JoinHandle;
use tokio_postgres::config::SslMode;
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::{Client, Config, Error, Socket};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::pool::Failure;
use super::tls::{self, Check, Files};

/// The parameters that the driver does not know. Each has a variable too: `PGSSLMODE`, and so on.
const TLS_PARAMETERS: [&str; 4] = ["sslmode", "sslrootcert", "sslcert", "sslkey"];

type Connection = tokio_postgres::Connection<Socket, <MakeRustlsConnect as MakeTlsConnect<Socket>>::Stream>;

#[derive(Clone)]
pub(super) struct Connector {
    first: Arc<Config>,
    /// Tried if the server turns the first down: with TLS under `allow`, and without under `prefer`.
    second: Option<Arc<Config>>,
    tls: MakeRustlsConnect,
    timeout: Duration,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(format!("PG{}", name.to_ascii_uppercase())).ok().filter(|value| !value.is_empty())
}

/// Gives the URL without [`TLS_PARAMETERS`], and those.
fn split(url: &str) -> (String, HashMap<&'static str, String>) {
    let (scheme, rest) = url.split_once("://").unwrap_or_default();
    let (address, query) = rest.rsplit_once('?').filter(|it| it.1.contains('=')).unwrap_or((rest, ""));
    let mut ours: HashMap<_, _> = TLS_PARAMETERS.iter().filter_map(|name| Some((*name, variable(name)?))).collect();
    let mut theirs = Vec::new();
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        match TLS_PARAMETERS.iter().find(|known| known.eq_ignore_ascii_case(name)) {
            Some(name) => _ = ours.insert(name, percent_decode_str(value).decode_utf8_lossy().into_owned()),
            None => theirs.push(pair),
        }
    }
    (format!("{}://{address}?{}", scheme.to_ascii_lowercase(), theirs.join("&")), ours)
}

impl Connector {
    pub async fn new(url: &str, timeout: Duration) -> Result<Self, String> {
        let (url, mut given) = split(url.trim());
        let mut config: Config = url.parse().map_err(|error| Failure(error).to_string())?;
        if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
            return Err("it names no host; write it as postgres://USER@HOST/DATABASE".to_owned());
        } else if config
            .get_hosts()
            .iter()
            .any(|it| matches!(it, tokio_postgres::config::Host::Tcp(name) if name.contains('@')))
        {
            return Err("write an `@` in the password as %40, or give the password in PGPASSWORD".to_owned());
        }
        fill_in(&mut config, timeout);
        let files =
            Files { root: given.remove("sslrootcert"), cert: given.remove("sslcert"), key: given.remove("sslkey") };
        let default = if files.trusts_system() { "verify-full" } else { "prefer" };
        let (first, second, check) = match &*given.remove("sslmode").unwrap_or(default.to_owned()).to_ascii_lowercase()
        {
            "disable" => (SslMode::Disable, None, Check::Nothing),
            "allow" => (SslMode::Disable, Some(SslMode::Require), Check::IssuerIfKnown),
            "prefer" => (SslMode::Prefer, Some(SslMode::Disable), Check::IssuerIfKnown),
            "require" => (SslMode::Require, None, Check::IssuerIfKnown),
            "verify-ca" => (SslMode::Require, None, Check::Issuer),
            "verify-full" => (SslMode::Require, None, Check::IssuerAndName),
            other => {
                let modes = "disable, allow, prefer, require, verify-ca, verify-full";
                return Err(format!("the sslmode `{other}` is not one of: {modes}"));
            }
        };
        let tls =
            tokio::task::spawn_blocking(move || tls::config(check, &files)).await.map_err(|it| it.to_string())??;
        let with = |mode| Arc::new(config.clone().ssl_mode(mode).clone());
        Ok(Self { first: with(first), second: second.map(with), tls: MakeRustlsConnect::new(tls), timeout })
    }

    /// Long enough to try every host of the URL.
    pub fn patience(&self) -> Duration {
        self.timeout * self.first.get_hosts().len().max(1) as u32
    }

    pub async fn open(&self) -> Result<(Client, Connection), Error> {
        let error = match self.first.connect(self.tls.clone()).await {
            Ok(connected) => return Ok(connected),
            Err(error) => error,
        };
        // The driver does not say what kind an error is of, other than in its text.
        let is_turned_down = error.as_db_error().is_some() || error.to_string().contains("TLS");
        match self.second.as_ref().filter(|_| is_turned_down) {
            Some(second) => second.connect(self.tls.clone()).await.map_err(|_| error),
            None => Err(error),
        }
    }
}

/// What the URL leaves open.
fn fill_in(config: &mut Config, timeout: Duration) {
    if let Some(password) = variable("password").filter(|_| config.get_password().is_none()) {
        config.password(password);
    }
    if config.get_application_name().is_none() {
        config.application_name("penstock");
    }
    if config.get_connect_timeout().is_none() {
        config.connect_timeout(timeout);
    }
    // The default of two hours would leave a listener deaf for that long.
    if config.get_keepalives_idle() == Config::new().get_keepalives_idle() {
        config.keepalives_idle(Duration::from_secs(30)).keepalives_interval(Duration::from_secs(5));
    }
}

impl deadpool_postgres::Connect for Connector {
    fn connect(&self, _: &Config) -> BoxFuture<'_, Result<(Client, JoinHandle<()>), Error>> {
        // A connection's error reaches whoever has a statement on it.
        Box::pin(async {
            self.open().await.map(|(client, connection)| (client, tokio::spawn(async { _ = connection.await })))
        })
    }
}

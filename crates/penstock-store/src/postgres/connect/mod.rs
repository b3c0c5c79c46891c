//! Connects to the server that psql would reach with the same URL and `PG*` variables.

mod files;
mod parameters;
mod servers;
mod tls;
mod url;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use parameters::Parameters;
use parking_lot::Mutex;
use rand::seq::SliceRandom;
use servers::Server;
use tls::Mode;
use tokio::time::Instant;
use tokio_postgres::config::SslMode;
use tokio_postgres::error::SqlState;
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::{Client, Config, Error, Socket};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::pool::Failure;

type Connection = tokio_postgres::Connection<Socket, <MakeRustlsConnect as MakeTlsConnect<Socket>>::Stream>;

/// For so long a server that did not answer is tried last, so that it does not delay every connection.
const SILENCE_PENALTY: Duration = Duration::from_secs(30);

/// Why a server gave no connection.
enum Miss {
    /// It is down, or not the primary. The next one is tried.
    Unavailable(String),
    /// It did not answer in time. The next one is tried.
    Silent(String),
    /// It turned the login down, or cannot be trusted. To go on could put the store on a server that was not meant.
    Refused(String),
}

impl From<Error> for Miss {
    fn from(error: Error) -> Self {
        let failure = Failure(error);
        let cause = failure.to_string();
        // The driver tells the kind of an error that is not the server's only in its text.
        if cause.contains("password missing") {
            let places = "in the URL, in PGPASSWORD, or in a password file that only its owner can read";
            return Self::Refused(format!("the server asks for a password; give it {places}"));
        }
        let is_refused = match failure.0.code() {
            Some(code) => *code != SqlState::CANNOT_CONNECT_NOW,
            None => cause.contains("TLS") || cause.starts_with("authentication"),
        };
        if is_refused { Self::Refused(cause) } else { Self::Unavailable(cause) }
    }
}

pub(super) struct Connector {
    servers: Vec<Server>,
    /// `load_balance_hosts=random`.
    is_shuffled: bool,
    /// When each server last failed to answer in time.
    silent_at: Mutex<Vec<Option<Instant>>>,
    mode: Mode,
    tls: MakeRustlsConnect,
    /// For each address of each server.
    timeout: Duration,
}

impl Connector {
    pub async fn new(url: &str, timeout: Duration) -> Result<Arc<Self>, String> {
        let url = url.to_owned();
        let read = move || {
            let parameters = Parameters::read(&url)?;
            let (servers, mode) = (servers::list(&parameters)?, tls::mode(&parameters)?);
            // As with libpq, TLS is never used on a socket, whatever `sslmode` says.
            let mode = if servers.iter().all(Server::is_socket) { Mode::Disable } else { mode };
            let orders = [("disable", false), ("random", true)];
            Ok(Arc::new(Self {
                silent_at: Mutex::new(vec![None; servers.len()]),
                servers,
                is_shuffled: parameters.choice("load_balance_hosts", &orders)?.unwrap_or(false),
                mode,
                tls: MakeRustlsConnect::new(tls::config(&parameters, mode)?),
                timeout: servers::seconds(&parameters, "connect_timeout")?.unwrap_or(timeout),
            }))
        };
        tokio::task::spawn_blocking(read).await.map_err(|error| error.to_string())?
    }

    fn shuffle<T>(&self, mut items: Vec<T>) -> Vec<T> {
        if self.is_shuffled {
            items.shuffle(&mut rand::rng());
        }
        items
    }

    pub async fn open(&self) -> Result<(Client, Connection), String> {
        let mut servers = self.shuffle(Vec::from_iter(self.servers.iter().enumerate()));
        let silent_at = self.silent_at.lock().clone();
        servers.sort_by_cached_key(|(index, _)| silent_at[*index].is_some_and(|at| at.elapsed() < SILENCE_PENALTY));
        let mut causes = Vec::new();
        for (index, server) in servers {
            let outcome = self.open_server(server).await;
            self.silent_at.lock()[index] = matches!(outcome, Err(Miss::Silent(_))).then(Instant::now);
            let miss = match outcome {
                Ok(connected) => return Ok(connected),
                Err(miss) => miss,
            };
            let (Miss::Unavailable(cause) | Miss::Silent(cause) | Miss::Refused(cause)) = &miss;
            causes.push(format!("{}, port {}: {cause}", server.host, server.port));
            if matches!(miss, Miss::Refused(_)) {
                break;
            }
        }
        Err(causes.join("; "))
    }

    async fn in_time<T>(&self, work: impl Future<Output = Result<T, Miss>>) -> Result<T, Miss> {
        let silent = |_| Miss::Silent(format!("no answer in {:.1?}", self.timeout));
        tokio::time::timeout(self.timeout, work).await.map_err(silent)?
    }

    async fn open_server(&self, server: &Server) -> Result<(Client, Connection), Miss> {
        if server.is_socket() {
            return self.in_time(self.negotiate(server.config.clone(), Mode::Disable)).await;
        }
        let mut outcome = Err(Miss::Unavailable("its name has no address".to_owned()));
        for address in self.shuffle(self.in_time(addresses(server)).await?) {
            let mut config = server.config.clone();
            config.hostaddr(address);
            outcome = self.in_time(self.negotiate(config, self.mode)).await;
            if !matches!(outcome, Err(Miss::Unavailable(_) | Miss::Silent(_))) {
                break;
            }
        }
        outcome
    }

    async fn negotiate(&self, mut config: Config, mode: Mode) -> Result<(Client, Connection), Miss> {
        let first = match mode {
            Mode::Disable | Mode::Allow => SslMode::Disable,
            Mode::Prefer => SslMode::Prefer,
            Mode::Require | Mode::VerifyCa | Mode::VerifyFull => SslMode::Require,
        };
        let error = match config.ssl_mode(first).connect(self.tls.clone()).await {
            Ok(connected) => return Ok(connected),
            Err(error) => error,
        };
        let second = match (mode, error.code()) {
            (Mode::Allow, Some(_)) => SslMode::Require,
            // Plain text is only for a server whose rules demand it. A failed handshake never leads there.
            (Mode::Prefer, Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION)) => SslMode::Disable,
            _ => return Err(error.into()),
        };
        config.ssl_mode(second).connect(self.tls.clone()).await.map_err(|_| error.into())
    }
}

async fn addresses(server: &Server) -> Result<Vec<IpAddr>, Miss> {
    if let Some(address) = server.address {
        return Ok(vec![address]);
    }
    let found = tokio::net::lookup_host((&*server.host, server.port)).await;
    Ok(found.map_err(|error| Miss::Unavailable(error.to_string()))?.map(|it| it.ip()).collect())
}

//! The servers that the parameters name, each with the driver's settings for it.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio_postgres::Config;
use tokio_postgres::config::{ChannelBinding, SslNegotiation, TargetSessionAttrs};

use super::files;
use super::parameters::Parameters;

const DEFAULT_PORT: u16 = 5432;

pub(super) struct Server {
    /// A name, an address, or the directory of a socket.
    pub host: String,
    /// Used in place of the name's addresses.
    pub address: Option<IpAddr>,
    pub port: u16,
    pub config: Config,
}

impl Server {
    pub fn is_socket(&self) -> bool {
        self.address.is_none() && self.host.starts_with('/')
    }
}

/// Where libpq looks: Linux distributions build it with the first, and its own default is the second.
fn socket_directory() -> &'static str {
    Some("/var/run/postgresql").filter(|path| Path::new(path).is_dir()).unwrap_or("/tmp")
}

fn item<'a>(list: &[&'a str], index: usize) -> Option<&'a str> {
    list.get(index).copied().filter(|item| !item.is_empty())
}

pub(super) fn list(parameters: &Parameters) -> Result<Vec<Server>, String> {
    let [hosts, addresses, ports] = ["host", "hostaddr", "port"].map(|name| parameters.list(name));
    let count = if addresses.is_empty() { hosts.len().max(1) } else { addresses.len() };
    for (name, given) in [("host", hosts.len()), ("port", if ports.len() == 1 { count } else { ports.len() })] {
        if given != 0 && given != count {
            return Err(format!("{} has {given} items, for {count} servers", parameters.label(name)));
        }
    }
    let user = parameters.get("user").map(str::to_owned).or_else(|| whoami::username().ok());
    let user = user.ok_or("it names no user; write it as postgres://USER@HOST/DATABASE")?;
    let database = parameters.get("dbname").unwrap_or(&user);
    let password_file = parameters.get("passfile").map(PathBuf::from).or_else(|| files::in_home(".pgpass"));
    let common = common(parameters)?;

    let server = |index| {
        let host = item(&hosts, index).or(item(&addresses, index)).unwrap_or(socket_directory());
        if host.starts_with('@') {
            return Err(format!("an abstract socket in {} is not supported", parameters.label("host")));
        }
        let address = item(&addresses, index).map(str::parse).transpose();
        let address = address.map_err(|_| format!("{} is not an IP address", parameters.label("hostaddr")))?;
        let port = item(&ports, if ports.len() == 1 { 0 } else { index }).map_or(Ok(DEFAULT_PORT), str::parse);
        let port = port.map_err(|_| format!("{} is not a number up to 65535", parameters.label("port")))?;

        let mut config = common.clone();
        config.host(host).port(port).user(&user).dbname(database);
        let login = [if host == socket_directory() { "localhost" } else { host }, &port.to_string(), database, &user];
        let from_file = || files::password(password_file.as_ref()?, login);
        if let Some(password) = parameters.get("password").map(str::to_owned).or_else(from_file) {
            config.password(password);
        }
        Ok(Server { host: host.to_owned(), address, port, config })
    };
    (0..count).map(server).collect()
}

/// A parameter in seconds. Zero or less asks for the default.
pub(super) fn seconds(parameters: &Parameters, name: &str) -> Result<Option<Duration>, String> {
    let seconds = parameters.number::<i32>(name)?.filter(|seconds| *seconds > 0);
    Ok(seconds.map(|seconds| Duration::from_secs(seconds.unsigned_abs().into())))
}

/// The settings that are the same for every server.
fn common(parameters: &Parameters) -> Result<Config, String> {
    let mut config = Config::new();
    let name = parameters.get("application_name").or(parameters.get("fallback_application_name"));
    config.application_name(name.unwrap_or("penstock"));
    if let Some(options) = parameters.get("options") {
        config.options(options);
    }

    config.keepalives(parameters.number::<i32>("keepalives")? != Some(0));
    // The system's default of two hours would keep a listener from noticing a lost connection for that long.
    config.keepalives_idle(seconds(parameters, "keepalives_idle")?.unwrap_or(Duration::from_secs(30)));
    config.keepalives_interval(seconds(parameters, "keepalives_interval")?.unwrap_or(Duration::from_secs(5)));
    if let Some(count) = parameters.number("keepalives_count")?.filter(|count| *count > 0) {
        config.keepalives_retries(count);
    }
    if let Some(millis) = parameters.number("tcp_user_timeout")? {
        config.tcp_user_timeout(Duration::from_millis(millis));
    }

    // A store is written to, so the values that ask for a standby are left out.
    let (any, writable) = (TargetSessionAttrs::Any, TargetSessionAttrs::ReadWrite);
    let targets = [("any", any), ("read-write", writable), ("primary", writable)];
    config.target_session_attrs(parameters.choice("target_session_attrs", &targets)?.unwrap_or(any));
    let bindings = [
        ("disable", ChannelBinding::Disable),
        ("prefer", ChannelBinding::Prefer),
        ("require", ChannelBinding::Require),
    ];
    config.channel_binding(parameters.choice("channel_binding", &bindings)?.unwrap_or(ChannelBinding::Prefer));
    let negotiations = [("postgres", SslNegotiation::Postgres), ("direct", SslNegotiation::Direct)];
    config.ssl_negotiation(parameters.choice("sslnegotiation", &negotiations)?.unwrap_or(SslNegotiation::Postgres));
    Ok(config)
}

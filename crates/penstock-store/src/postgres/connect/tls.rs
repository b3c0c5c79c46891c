//! TLS as libpq's `ssl…` parameters have it: encryption alone, the issuer checked, or the issuer and the host's name.

use std::path::PathBuf;
use std::sync::Arc;

use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, SupportedProtocolVersion};

use super::files;
use super::parameters::Parameters;
use crate::tls::{self, Trust, pem};

/// `sslmode`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

fn trusts_system(parameters: &Parameters) -> bool {
    parameters.get("sslrootcert") == Some("system")
}

pub(super) fn mode(parameters: &Parameters) -> Result<Mode, String> {
    let modes = [
        ("disable", Mode::Disable),
        ("allow", Mode::Allow),
        ("prefer", Mode::Prefer),
        ("require", Mode::Require),
        ("verify-ca", Mode::VerifyCa),
        ("verify-full", Mode::VerifyFull),
    ];
    let default = if trusts_system(parameters) { Mode::VerifyFull } else { Mode::Prefer };
    match parameters.choice("sslmode", &modes)?.unwrap_or(default) {
        mode if mode < default && trusts_system(parameters) => {
            Err("`sslrootcert=system` needs `sslmode=verify-full`".to_owned())
        }
        mode => Ok(mode),
    }
}

/// The file that a parameter names, or else libpq's own if it exists.
fn find(parameters: &Parameters, name: &str, default: &str) -> Option<PathBuf> {
    let default = || files::in_home(".postgresql").map(|home| home.join(default)).filter(|it| it.exists());
    parameters.get(name).map(PathBuf::from).or_else(default)
}

fn trust(parameters: &Parameters, mode: Mode) -> Result<Trust, String> {
    let roots = match find(parameters, "sslrootcert", "root.crt") {
        _ if trusts_system(parameters) => tls::system_roots(),
        _ if mode == Mode::Disable => return Ok(Trust::Anyone),
        None if mode <= Mode::Require => return Ok(Trust::Anyone),
        None => return Err("this sslmode needs `sslrootcert`: a file of root certificates, or `system`".to_owned()),
        Some(path) => pem::certificates(&path)?,
    };
    if let Some(path) = find(parameters, "sslcrl", "root.crl") {
        return Err(format!("a list of revoked certificates is not supported: {}", path.display()));
    }
    Ok(if mode == Mode::VerifyFull { Trust::IssuerAndName(roots) } else { Trust::Issuer(roots) })
}

fn versions(parameters: &Parameters) -> Result<Vec<&'static SupportedProtocolVersion>, String> {
    let minors = [("TLSv1", 0), ("TLSv1.1", 1), ("TLSv1.2", 2), ("TLSv1.3", 3)];
    let lowest = parameters.choice("ssl_min_protocol_version", &minors)?.unwrap_or(2);
    let highest = parameters.choice("ssl_max_protocol_version", &minors[2..])?.unwrap_or(3);
    if lowest > highest {
        return Err("`ssl_min_protocol_version` is above `ssl_max_protocol_version`".to_owned());
    }
    let allowed = [(2, &TLS12), (3, &TLS13)].into_iter().filter(|(minor, _)| (lowest..=highest).contains(minor));
    Ok(allowed.map(|(_, version)| version).collect())
}

fn client_certificate(parameters: &Parameters, mode: Mode) -> Result<Option<CertifiedKey>, String> {
    let is_sent = parameters.choice("sslcertmode", &[("allow", true), ("disable", false)])?.unwrap_or(true);
    let certificate = find(parameters, "sslcert", "postgresql.crt").filter(|_| is_sent && mode != Mode::Disable);
    let Some(certificate) = certificate else { return Ok(None) };
    let path = find(parameters, "sslkey", "postgresql.key").ok_or("`sslcert` needs `sslkey`")?;
    pem::certified_key(&certificate, &path).map(Some)
}

pub(super) fn config(parameters: &Parameters, mode: Mode) -> Result<ClientConfig, String> {
    let builder = tls::builder(trust(parameters, mode)?, &versions(parameters)?).map_err(|it| it.to_string())?;
    let mut config = match client_certificate(parameters, mode)? {
        Some(certified) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(certified))),
        None => builder.with_no_client_auth(),
    };
    config.enable_sni = parameters.choice("sslsni", &[("1", true), ("0", false)])?.unwrap_or(true);
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok(config)
}

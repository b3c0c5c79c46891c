//! The server's certificate, which is read again when its files change.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use penstock::net::tls;
use rustls::ServerConfig;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

use crate::config::Config;
use crate::failure::{Failure, Result};

const READ_EVERY: Duration = Duration::from_secs(1);

#[derive(Debug)]
struct Current(watch::Receiver<Arc<CertifiedKey>>);

impl ResolvesServerCert for Current {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.0.borrow().clone())
    }
}

/// `None` if the settings name no certificate.
pub fn acceptor(config: &Config) -> Result<Option<TlsAcceptor>> {
    let (chain, key) = match (config.get("tls.cert"), config.get("tls.key")) {
        (None, None) => return Ok(None),
        (Some(chain), Some(key)) => (PathBuf::from(chain), PathBuf::from(key)),
        (Some(_), None) => return Err(config.refuse("tls.cert", "it needs its private key, in --tls-key")),
        (None, Some(_)) => return Err(config.refuse("tls.key", "it needs its certificate, in --tls-cert")),
    };
    let first = tls::pem::certified_key(&chain, &key).map_err(Failure::usage)?;
    let (sender, current) = watch::channel(Arc::new(first));
    tokio::spawn(follow_renewals(chain, key, sender));
    let versions = ServerConfig::builder_with_provider(Arc::new(tls::provider())).with_safe_default_protocol_versions();
    let builder = versions.map_err(Failure::failed)?.with_no_client_auth();
    let mut server = builder.with_cert_resolver(Arc::new(Current(current)));
    server.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(Some(Arc::new(server).into()))
}

/// A renewal writes two files, so for a moment they may not fit. The certificate in use stays until they do.
async fn follow_renewals(chain: PathBuf, key: PathBuf, current: watch::Sender<Arc<CertifiedKey>>) {
    let mut last_problem = None;
    while !current.is_closed() {
        tokio::time::sleep(READ_EVERY).await;
        let files = (chain.clone(), key.clone());
        let Ok(read) = tokio::task::spawn_blocking(move || tls::pem::certified_key(&files.0, &files.1)).await else {
            return;
        };
        let is_worse =
            |new: &CertifiedKey| tls::pem::is_out_of_date(new) && !tls::pem::is_out_of_date(&current.borrow());
        let unfit = || format!("the one in {} has expired, or is not valid yet", chain.display());
        match read.and_then(|new| if is_worse(&new) { Err(unfit()) } else { Ok(new) }) {
            Ok(certified) => {
                last_problem = None;
                if certified.cert != current.borrow().cert {
                    tracing::info!("serving the new certificate in {}", chain.display());
                    current.send_replace(Arc::new(certified));
                }
            }
            Err(problem) if last_problem.as_ref() == Some(&problem) => {}
            Err(problem) => {
                tracing::warn!("the certificate that was read before stays in use: {problem}");
                last_problem = Some(problem);
            }
        }
    }
}

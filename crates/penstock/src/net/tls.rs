//! An HTTP client that trusts the system's certificates, or those in a file.

use std::path::Path;

use penstock_store::tls::{self, Trust, pem};
use rustls::pki_types::CertificateDer;

use crate::error::BoxError;

/// It follows no redirects.
pub async fn client() -> Result<reqwest::Client, BoxError> {
    Ok(builder().await?.build()?)
}

/// As [`client`], but it trusts the certificates in this file and no others.
pub fn client_trusting(file: &Path) -> Result<reqwest::Client, BoxError> {
    Ok(trusting(pem::certificates(file)?)?.build()?)
}

pub(crate) async fn builder() -> Result<reqwest::ClientBuilder, BoxError> {
    trusting(tokio::task::spawn_blocking(tls::system_roots).await?)
}

fn trusting(roots: Vec<CertificateDer<'static>>) -> Result<reqwest::ClientBuilder, BoxError> {
    let mut tls = tls::builder(Trust::IssuerAndName(roots), rustls::DEFAULT_VERSIONS)?.with_no_client_auth();
    tls.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    let client = reqwest::Client::builder().tls_backend_preconfigured(tls).redirect(reqwest::redirect::Policy::none());
    Ok(client.user_agent(concat!("penstock/", env!("CARGO_PKG_VERSION"))))
}

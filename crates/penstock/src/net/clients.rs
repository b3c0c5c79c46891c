//! HTTP clients, which by default trust the system's certificates.

use penstock_store::tls::{self, Trust};
use rustls::pki_types::CertificateDer;

use crate::error::BoxError;

/// It follows no redirects.
pub async fn http_client() -> Result<reqwest::Client, BoxError> {
    Ok(builder().await?.build()?)
}

pub(crate) async fn builder() -> Result<reqwest::ClientBuilder, BoxError> {
    http_builder(tokio::task::spawn_blocking(tls::system_roots).await?)
}

/// Its clients trust these certificates and no others, and follow no redirects.
pub fn http_builder(roots: Vec<CertificateDer<'static>>) -> Result<reqwest::ClientBuilder, BoxError> {
    let mut tls = tls::builder(Trust::IssuerAndName(roots), rustls::DEFAULT_VERSIONS)?.with_no_client_auth();
    tls.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    let client = reqwest::Client::builder().tls_backend_preconfigured(tls).redirect(reqwest::redirect::Policy::none());
    Ok(client.user_agent(concat!("penstock/", env!("CARGO_PKG_VERSION"))))
}

//! An HTTP client that trusts the system's certificates.

use std::sync::Arc;

use crate::error::BoxError;

/// It follows no redirects. Its TLS is set up here, and not as the process's default, which belongs to the application.
pub async fn client() -> Result<reqwest::Client, BoxError> {
    Ok(builder().await?.build()?)
}

pub(crate) async fn builder() -> Result<reqwest::ClientBuilder, BoxError> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(tokio::task::spawn_blocking(rustls_native_certs::load_native_certs).await?.certs);
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but it builds with only a C compiler")]
    let tls = rustls::ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let mut tls = tls.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth();
    tls.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    let client = reqwest::Client::builder().tls_backend_preconfigured(tls).redirect(reqwest::redirect::Policy::none());
    Ok(client.user_agent(concat!("penstock/", env!("CARGO_PKG_VERSION"))))
}

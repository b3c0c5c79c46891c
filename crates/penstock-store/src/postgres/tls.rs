//! TLS as libpq's `sslmode` has it: encryption alone, the issuer checked, or the issuer and the host's name.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Check {
    Nothing,
    /// Only if there is a file of root certificates.
    IssuerIfKnown,
    Issuer,
    IssuerAndName,
}

/// `sslrootcert`, `sslcert` and `sslkey`.
pub(super) struct Files {
    pub root: Option<String>,
    pub cert: Option<String>,
    pub key: Option<String>,
}

impl Files {
    pub fn trusts_system(&self) -> bool {
        self.root.as_deref() == Some("system")
    }
}

/// The file that is named, or else libpq's own if it exists.
fn find(named: &Option<String>, default: &str) -> Option<PathBuf> {
    let default = || std::env::home_dir().map(|home| home.join(".postgresql").join(default)).filter(|it| it.exists());
    named.as_ref().map(PathBuf::from).or_else(default)
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(found) if found.is_empty() => Err(format!("{} has no certificate in PEM form", path.display())),
        found => found.map_err(|error| format!("cannot read {}: {error}", path.display())),
    }
}

fn trusted(check: Check, files: &Files) -> Result<Option<Vec<CertificateDer<'static>>>, String> {
    match (check, find(&files.root, "root.crt")) {
        (Check::IssuerAndName, _) if files.trusts_system() => Ok(Some(rustls_native_certs::load_native_certs().certs)),
        _ if files.trusts_system() => Err("`sslrootcert=system` needs `sslmode=verify-full`".to_owned()),
        (Check::Nothing, _) | (Check::IssuerIfKnown, None) => Ok(None),
        (_, Some(path)) => certificates(&path).map(Some),
        (_, None) => Err("this sslmode needs `sslrootcert`: a file of root certificates, or `system`".to_owned()),
    }
}

pub(super) fn config(check: Check, files: &Files) -> Result<ClientConfig, String> {
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but it builds with only a C compiler")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let (trusted, mut roots) = (trusted(check, files)?, RootCertStore::empty());
    roots.add_parsable_certificates(trusted.iter().flatten().cloned());
    let algorithms = provider.signature_verification_algorithms;
    let verifier = Arc::new(Verifier { trusted, roots, checks_name: check == Check::IssuerAndName, algorithms });
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder = builder.map_err(|error| error.to_string())?.dangerous().with_custom_certificate_verifier(verifier);
    let mut config = match find(&files.cert, "postgresql.crt").filter(|_| check > Check::Nothing) {
        None => builder.with_no_client_auth(),
        Some(cert) => {
            let path = find(&files.key, "postgresql.key").ok_or("`sslcert` needs `sslkey`")?;
            let key =
                PrivateKeyDer::from_pem_file(&path).map_err(|it| format!("cannot read {}: {it}", path.display()))?;
            builder.with_client_auth_cert(certificates(&cert)?, key).map_err(|error| format!("`sslkey`: {error}"))?
        }
    };
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok(config)
}

#[derive(Debug)]
struct Verifier {
    /// `None` takes any certificate.
    trusted: Option<Vec<CertificateDer<'static>>>,
    roots: RootCertStore,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(trusted) = &self.trusted else { return Ok(ServerCertVerified::assertion()) };
        let parsed = ParsedCertificate::try_from(certificate)?;
        // A self-signed certificate may be its own root, which rustls would refuse as a server's.
        if !trusted.contains(certificate) {
            verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, intermediates, now, self.algorithms.all)?;
        }
        if self.checks_name {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

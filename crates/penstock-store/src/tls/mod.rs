//! TLS for the store's connections and for the engine's HTTP calls, which trusts the servers that psql and curl trust.
//!
//! rustls alone refuses three kinds of certificate that `openssl` makes by default, and that those programs take: one
//! that is its own root, one of X.509 version 1, and one that names its host only in its subject.

mod certificate;
pub mod pem;

use std::sync::Arc;

use certificate::Certificate;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WantsClientCert, verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, ConfigBuilder, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    SupportedProtocolVersion,
};

/// What a server's certificate is checked for, with the certificates that are trusted.
#[derive(Debug)]
pub enum Trust {
    Anyone,
    Issuer(Vec<CertificateDer<'static>>),
    IssuerAndName(Vec<CertificateDer<'static>>),
}

/// The machine's trusted certificates, or those of `SSL_CERT_FILE` and `SSL_CERT_DIR`. It reads files, so it blocks.
pub fn system_roots() -> Vec<CertificateDer<'static>> {
    rustls_native_certs::load_native_certs().certs
}

/// Never installed as the process's default, which belongs to the application.
pub fn provider() -> CryptoProvider {
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but it builds with only a C compiler")]
    rustls::crypto::ring::default_provider()
}

pub fn builder(
    trust: Trust,
    versions: &[&'static SupportedProtocolVersion],
) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>, Error> {
    let (provider, mut roots) = (provider(), RootCertStore::empty());
    if let Trust::Issuer(trusted) | Trust::IssuerAndName(trusted) = &trust {
        // rustls would take a server's own trusted certificate for an authority too.
        let is_root = |it: &&CertificateDer<'_>| Certificate::read(it).is_none_or(|it| it.is_authority());
        roots.add_parsable_certificates(trusted.iter().filter(is_root).cloned());
    }
    let verifier = Arc::new(Verifier { trust, roots, algorithms: provider.signature_verification_algorithms });
    let builder = ClientConfig::builder_with_provider(Arc::new(provider)).with_protocol_versions(versions)?;
    Ok(builder.dangerous().with_custom_certificate_verifier(verifier))
}

#[derive(Debug)]
struct Verifier {
    trust: Trust,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        encoded: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let (trusted, checks_name) = match &self.trust {
            Trust::Anyone => return Ok(ServerCertVerified::assertion()),
            Trust::Issuer(trusted) => (trusted, false),
            Trust::IssuerAndName(trusted) => (trusted, true),
        };
        let certificate = Certificate::read(encoded);
        let named_by_subject = certificate.as_ref().filter(|it| checks_name && !it.has_alternative_names());
        let version_1 = certificate.as_ref().filter(|it| it.is_version_1());

        if let Some(certificate) = certificate.as_ref().filter(|_| trusted.contains(encoded)) {
            certificate.check_dates(now)?;
        } else if certificate.as_ref().is_some_and(|it| it.is_self_issued() && it.is_authority() && !it.is_version_1())
        {
            // rustls would complain that it is an authority, which does not tell the user what to do.
            return Err(CertificateError::UnknownIssuer.into());
        } else {
            if version_1.is_none() {
                let parsed = ParsedCertificate::try_from(encoded)?;
                verify_server_cert_signed_by_trust_anchor(
                    &parsed,
                    &self.roots,
                    intermediates,
                    now,
                    self.algorithms.all,
                )?;
            }
            // rustls applies an issuer's name constraints to no subject, so a chain with such constraints must fail here.
            if let Some(certificate) = version_1.or(named_by_subject) {
                certificate.check_chain(intermediates, trusted, now, self.algorithms.all)?;
            }
        }
        match named_by_subject {
            Some(certificate) => certificate.check_common_name(name)?,
            None if checks_name => verify_server_name(&ParsedCertificate::try_from(encoded)?, name)?,
            None => {}
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        encoded: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let Some(certificate) = Certificate::read(encoded).filter(Certificate::is_version_1) else {
            return rustls::crypto::verify_tls12_signature(message, encoded, signed, &self.algorithms);
        };
        let schemes = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        certificate.check_signature(message, signed.signature(), schemes.flat_map(|(_, algorithms)| *algorithms))?;
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        encoded: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match Certificate::read(encoded).filter(Certificate::is_version_1) {
            Some(it) => {
                rustls::crypto::verify_tls13_signature_with_raw_key(message, &it.key()?, signed, &self.algorithms)
            }
            None => rustls::crypto::verify_tls13_signature(message, encoded, signed, &self.algorithms),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

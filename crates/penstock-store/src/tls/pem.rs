//! Reads certificates and keys from PEM files.

use std::path::Path;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::sign::CertifiedKey;
use rustls::{Error, InconsistentKeys};

fn read(path: &Path) -> Result<Vec<u8>, String> {
    let bytes = std::fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}

/// There is at least one.
pub fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_slice_iter(&read(path)?).collect::<Result<Vec<_>, _>>() {
        Ok(found) if found.is_empty() => Err(format!("{} has no certificate in PEM form", path.display())),
        found => found.map_err(|error| format!("cannot read {}: {error}", path.display())),
    }
}

/// A chain of certificates, with the private key of the first.
pub fn certified_key(chain: &Path, key: &Path) -> Result<CertifiedKey, String> {
    let unreadable = |cause: String| format!("cannot read {} as a PEM key with no passphrase: {cause}", key.display());
    let private = PrivateKeyDer::from_pem_slice(&read(key)?).map_err(|it| unreadable(it.to_string()))?;
    let private = super::provider().key_provider.load_private_key(private).map_err(|it| unreadable(it.to_string()))?;
    let certified = CertifiedKey::new(certificates(chain)?, private);
    // Other errors only say that rustls cannot read the certificate, as with version 1. The peer may be able to.
    if certified.keys_match() == Err(Error::InconsistentKeys(InconsistentKeys::KeyMismatch)) {
        return Err(format!("{} is not the key of the first certificate in {}", key.display(), chain.display()));
    }
    Ok(certified)
}

/// Whether the present is outside the dates of a chain's first certificate.
pub fn is_out_of_date(certified: &CertifiedKey) -> bool {
    let first = certified.cert.first().and_then(super::certificate::Certificate::read);
    first.is_some_and(|first| first.check_dates(UnixTime::now()).is_err())
}

//! The checks of a certificate that rustls does not make for us. Whatever they do not understand, they refuse.

use rustls::pki_types::{
    CertificateDer, ServerName, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, UnixTime,
};
use rustls::{CertificateError, Error};
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::der::oid::db::rfc5280::{
    ID_CE_BASIC_CONSTRAINTS, ID_CE_EXT_KEY_USAGE, ID_CE_KEY_USAGE, ID_CE_NAME_CONSTRAINTS, ID_CE_SUBJECT_ALT_NAME,
    ID_KP_SERVER_AUTH,
};
use x509_cert::der::{Decode, Encode, EncodeValue};
use x509_cert::ext::Extension;
use x509_cert::ext::pkix::{BasicConstraints, ExtendedKeyUsage, KeyUsage};
use x509_cert::spki::AlgorithmIdentifierOwned;
use x509_cert::{TbsCertificate, Version};

type Algorithm = &'static dyn SignatureVerificationAlgorithm;

/// The most intermediate certificates that are looked at.
const MAX_INTERMEDIATES: usize = 6;

pub(super) struct Certificate(x509_cert::Certificate);

/// Whether two algorithms are the same. rustls encodes one without its outer tag and length.
fn is_same(algorithm: &AlgorithmIdentifierOwned, encoded: &[u8]) -> bool {
    let mut ours = Vec::new();
    algorithm.encode_value(&mut ours).is_ok() && ours == encoded
}

impl Certificate {
    pub fn read(encoded: &CertificateDer<'_>) -> Option<Self> {
        x509_cert::Certificate::from_der(encoded).ok().map(Self)
    }

    fn fields(&self) -> &TbsCertificate {
        &self.0.tbs_certificate
    }

    fn extensions(&self) -> impl Iterator<Item = &Extension> {
        self.fields().extensions.iter().flatten()
    }

    pub fn is_version_1(&self) -> bool {
        self.fields().version == Version::V1 && self.extensions().next().is_none()
    }

    /// Whether trusting it means trusting what it has signed. One of version 1 has no extension to say so.
    pub fn is_authority(&self) -> bool {
        match (self.fields().get::<BasicConstraints>(), self.fields().get::<KeyUsage>()) {
            (Ok(Some((_, basic))), _) => basic.ca,
            (Ok(None), Ok(Some((_, usage)))) => usage.key_cert_sign(),
            _ => self.is_version_1() && self.is_self_issued(),
        }
    }

    pub fn is_self_issued(&self) -> bool {
        self.fields().subject == self.fields().issuer
    }

    pub fn has_alternative_names(&self) -> bool {
        self.extensions().any(|it| it.extn_id == ID_CE_SUBJECT_ALT_NAME)
    }

    pub fn key(&self) -> Result<SubjectPublicKeyInfoDer<'static>, Error> {
        Ok(self.fields().subject_public_key_info.to_der().map_err(|_| CertificateError::BadEncoding)?.into())
    }

    pub fn check_dates(&self, now: UnixTime) -> Result<(), Error> {
        let validity = &self.fields().validity;
        match now.as_secs() {
            now if now < validity.not_before.to_unix_duration().as_secs() => Err(CertificateError::NotValidYet.into()),
            now if now > validity.not_after.to_unix_duration().as_secs() => Err(CertificateError::Expired.into()),
            _ => Ok(()),
        }
    }

    /// A `*` stands for the first label of a name, and for no part of an address.
    pub fn check_common_name(&self, name: &ServerName<'_>) -> Result<(), Error> {
        let mut attributes = self.fields().subject.0.iter().flat_map(|part| part.0.iter());
        let common = attributes.find(|it| it.oid == COMMON_NAME).map(|it| String::from_utf8_lossy(it.value.value()));
        let (common, host) = (common.unwrap_or_default(), name.to_str());
        let is_valid = match (common.strip_prefix("*."), host.split_once('.'), name) {
            (Some(domain), Some((_, parent)), ServerName::DnsName(_)) => domain.eq_ignore_ascii_case(parent),
            _ => common.eq_ignore_ascii_case(&host),
        };
        if is_valid {
            return Ok(());
        }
        Err(CertificateError::NotValidForNameContext { expected: name.to_owned(), presented: vec![common.into()] }
            .into())
    }

    /// Whether this certificate's key signed the message, by one of the algorithms.
    pub fn check_signature<'a>(
        &self,
        message: &[u8],
        signature: &[u8],
        algorithms: impl Iterator<Item = &'a Algorithm>,
    ) -> Result<(), Error> {
        let key = &self.fields().subject_public_key_info;
        let mut fitting = algorithms.filter(|it| is_same(&key.algorithm, &it.public_key_alg_id()));
        let is_valid =
            fitting.any(|it| it.verify_signature(key.subject_public_key.raw_bytes(), message, signature).is_ok());
        if is_valid { Ok(()) } else { Err(CertificateError::BadSignature.into()) }
    }

    fn has_issued(&self, other: &Self, algorithms: &[Algorithm]) -> bool {
        let fitting = algorithms.iter().filter(|it| is_same(&other.0.signature_algorithm, &it.signature_alg_id()));
        let is_signed = |signed: Vec<u8>| self.check_signature(&signed, other.0.signature.raw_bytes(), fitting).is_ok();
        self.fields().subject == other.fields().issuer && other.fields().to_der().is_ok_and(is_signed)
    }

    /// Whether it is an authority for any server, with so many intermediates below it.
    fn may_issue(&self, below: usize) -> bool {
        let fields = self.fields();
        let (Ok(Some((_, basic))), Ok(usage), Ok(purposes)) =
            (fields.get::<BasicConstraints>(), fields.get::<KeyUsage>(), fields.get::<ExtendedKeyUsage>())
        else {
            return false;
        };
        let understood = [ID_CE_BASIC_CONSTRAINTS, ID_CE_KEY_USAGE, ID_CE_EXT_KEY_USAGE];
        let restricts = |it: &Extension| it.critical || it.extn_id == ID_CE_NAME_CONSTRAINTS;
        basic.ca
            && basic.path_len_constraint.is_none_or(|most| below <= most.into())
            && usage.is_none_or(|(_, usage)| usage.key_cert_sign())
            && purposes.is_none_or(|(_, purposes)| purposes.0.contains(&ID_KP_SERVER_AUTH))
            && self.extensions().all(|it| understood.contains(&it.extn_id) || !restricts(it))
    }

    /// Follows its issuers up to a trusted certificate.
    pub fn check_chain(
        &self,
        intermediates: &[CertificateDer<'_>],
        trusted: &[CertificateDer<'_>],
        now: UnixTime,
        algorithms: &[Algorithm],
    ) -> Result<(), Error> {
        self.check_dates(now)?;
        let intermediates = Vec::from_iter(intermediates.iter().take(MAX_INTERMEDIATES).filter_map(Self::read));
        let (trusted, mut current) = (Vec::from_iter(trusted.iter().filter_map(Self::read)), self);
        for below in 0..=intermediates.len() {
            let is_issuer = |it: &Self| it.check_dates(now).is_ok() && it.has_issued(current, algorithms);
            if trusted.iter().any(|it| it.is_authority() && (it.is_version_1() || it.may_issue(below)) && is_issuer(it))
            {
                return Ok(());
            }
            let issuer = intermediates.iter().find(|it| it.may_issue(below) && is_issuer(it));
            current = issuer.ok_or(CertificateError::UnknownIssuer)?;
        }
        Err(CertificateError::UnknownIssuer.into())
    }
}

//! Each `sslmode`, against a server that takes both TLS and plain connections.

use penstock_testing::{Postgres, needs};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use super::options;
use crate::support::*;

fn authority(name: &str) -> CertifiedIssuer<'static, KeyPair> {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, name);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

fn issue(authority: &CertifiedIssuer<'_, KeyPair>, name: &str) -> (String, String) {
    let (mut params, key) = (CertificateParams::new([name.to_owned()]).unwrap(), KeyPair::generate().unwrap());
    params.distinguished_name.push(DnType::CommonName, name);
    (params.signed_by(&key, authority).unwrap().pem(), key.serialize_pem())
}

#[needs(postgres)]
#[tokio::test]
async fn each_sslmode_means_what_it_does_to_libpq() {
    let (ours, directory) = (authority("ours"), tempfile::tempdir().unwrap());
    let ((server_cert, server_key), (cert, key)) = (issue(&ours, "db.test"), issue(&ours, "certified"));
    let rules = "hostssl all certified all cert\nhostssl all secure all trust\nhostnossl all plain all trust\n\
                 host all postgres,penstock all trust";
    let server = Postgres::start(&[
        ("postgresql.conf", "ssl = on\nssl_ca_file = 'root.crt'"),
        ("pg_hba.conf", rules),
        ("server.crt", &server_cert),
        ("server.key", &server_key),
        ("root.crt", &ours.pem()),
    ]);
    let database = server.database();
    for role in ["certified", "secure", "plain"] {
        server.sql(&format!("CREATE ROLE {role} LOGIN SUPERUSER"));
    }
    for (name, content) in [("ours", ours.pem()), ("theirs", authority("theirs").pem()), ("cert", cert), ("key", key)] {
        std::fs::write(directory.path().join(name), content).unwrap();
    }

    for (user, host, query, refusal) in [
        ("plain", "db.test", "sslmode=disable", ""),
        ("secure", "db.test", "sslmode=disable", "no encryption"),
        ("plain", "db.test", "sslmode=allow", ""),
        ("secure", "db.test", "sslmode=allow", ""),
        ("secure", "db.test", "", ""),
        ("plain", "db.test", "sslmode=Prefer", ""),
        ("secure", "other.test", "sslmode=require", ""),
        ("plain", "db.test", "sslmode=require", "SSL encryption"),
        ("secure", "db.test", "sslmode=require&sslrootcert=~/theirs", "UnknownIssuer"),
        ("secure", "other.test", "sslmode=verify-ca&sslrootcert=~/ours", ""),
        ("secure", "db.test", "sslmode=verify-ca&sslrootcert=~/theirs", "UnknownIssuer"),
        ("secure", "db.test", "sslmode=verify-full&sslrootcert=~/ours", ""),
        ("secure", "other.test", "sslmode=verify-full&sslrootcert=~/ours", "not valid for name"),
        ("secure", "db.test", "sslmode=verify-full&sslrootcert=~/missing", "cannot read"),
        ("secure", "db.test", "sslrootcert=system", "UnknownIssuer"),
        ("secure", "db.test", "sslmode=require&sslrootcert=system", "needs `sslmode=verify-full`"),
        ("certified", "db.test", "sslmode=require", "client certificate"),
        ("certified", "db.test", "sslmode=require&sslcert=~/cert&sslkey=~/key", ""),
    ] {
        let files = query.replace('~', directory.path().to_str().unwrap());
        let url = format!("postgres://{user}@{host}:{}/{}?hostaddr=127.0.0.1&{files}", server.port, database.name);
        let outcome = PostgresStore::open(&url, &options()).await.err().map(|error| error.to_string());
        assert!(
            outcome.as_ref().map_or(refusal.is_empty(), |it| !refusal.is_empty() && it.contains(refusal)),
            "{user} {query}: {outcome:?}"
        );
    }
}

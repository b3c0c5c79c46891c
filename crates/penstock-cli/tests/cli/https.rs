//! `serve` over TLS, with certificates from `openssl`, and curl as the outside client.

use std::process::Command;

use crate::support::*;

/// Makes an authority `NAME-ca.crt`, and `NAME.crt` and `NAME.key` for this machine.
fn issue(sandbox: &Sandbox, name: &str, key: &str) {
    let recipe = r#"set -e
        openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout ca.key -out $1-ca.crt -subj "/CN=$1"
        openssl req -newkey $2 -nodes -keyout $1.key -out request -subj /CN=server
        echo subjectAltName=IP:127.0.0.1,DNS:localhost > names
        openssl x509 -req -in request -CA $1-ca.crt -CAkey ca.key -extfile names -out $1.crt"#;
    Ran::of(Command::new("sh").current_dir(sandbox.path("")).args(["-c", recipe, "sh", name, key])).ok();
}

fn curl(sandbox: &Sandbox, arguments: &str) -> Ran {
    let mut command = Command::new("curl");
    Ran::of(command.current_dir(sandbox.path("")).args(["-sS", "--noproxy", "*"]).args(arguments.split(' ')))
}

fn copy(sandbox: &Sandbox, from: &str, to: &str) {
    std::fs::copy(sandbox.path(from), sandbox.path(to)).unwrap();
}

#[tokio::test]
async fn commands_and_curl_reach_it_only_if_they_trust_its_authority() {
    let sandbox = Sandbox::new();
    issue(&sandbox, "own", "rsa:2048");
    issue(&sandbox, "other", "ed25519");
    for file in ["own.crt", "own.key"] {
        sandbox.write(file, format!("\u{feff}{}\r\n\r\n", sandbox.lines(file).join("\r\n")));
    }
    let server = sandbox.serve("--tls-cert own.crt --tls-key own.key").await;
    let (url, token) = (&server.url, server.token.as_ref().unwrap());
    assert!(url.starts_with("https://"), "{url}");
    for version in ["--tls-max 1.2", "--tlsv1.3"] {
        let caller = curl(&sandbox, &format!("{version} --cacert own-ca.crt --oauth2-bearer {token} {url}/v1/caller"));
        assert_eq!(caller.json()["role"], "admin");
    }

    sandbox.flow("echo", ECHO);
    sandbox.run(&format!("deploy echo.yaml --server {url} --ca-file own-ca.crt")).ok();
    let start = format!("start test/echo --input 7 --wait --server {}", url.replace("127.0.0.1", "localhost"));
    assert_eq!(Ran::of(sandbox.command(&start).env("PENSTOCK_CA_FILE", "own-ca.crt")).ok(), "7");
    assert!(sandbox.run("token show --link").ok().starts_with(url));
    for trust in ["", "--ca-file other-ca.crt"] {
        sandbox.run(&format!("list --server {url} {trust}")).fails(1, &["cannot reach", "--ca-file"]);
    }
    sandbox.run(&format!("list --server {url} --ca-file own.key")).fails(2, &["own.key has no certificate"]);
    sandbox.run(&format!("list --server {}", url.replace("https", "http"))).fails(2, &["speaks HTTPS"]);
}

#[tokio::test]
async fn a_renewed_certificate_is_taken_up_and_half_a_renewal_or_an_expired_one_is_not() {
    let sandbox = Sandbox::new();
    issue(&sandbox, "old", "ed25519");
    issue(&sandbox, "new", "ed25519");
    copy(&sandbox, "old.crt", "tls.crt");
    copy(&sandbox, "old.key", "tls.key");
    sandbox.write("penstock.toml", "tls = { cert = 'tls.crt', key = 'tls.key' }");
    let _server = Process::spawn_logged(&mut sandbox.command("serve --listen 127.0.0.1:0"), &sandbox.path("log"));
    let logged = |text: &str| sandbox.lines("log").iter().find_map(|line| Some(line.split_once(text)?.1.to_owned()));
    eventually(|| logged("listening on ").is_some());
    let url = logged("listening on ").unwrap();
    let is_from =
        |authority: &str| curl(&sandbox, &format!("--fail --cacert {authority}-ca.crt {url}/healthz")).code == 0;
    assert!(is_from("old") && !is_from("new"));

    copy(&sandbox, "new.crt", "tls.crt");
    eventually(|| logged("is not the key of").is_some());
    assert!(is_from("old"));
    copy(&sandbox, "new.key", "tls.key");
    eventually(|| is_from("new"));
    assert!(!is_from("old"));

    let (mut expired, key) = (rcgen::CertificateParams::default(), rcgen::KeyPair::generate().unwrap());
    expired.not_after = rcgen::date_time_ymd(2020, 1, 1);
    sandbox.write("tls.key", key.serialize_pem());
    sandbox.write("tls.crt", expired.self_signed(&key).unwrap().pem());
    eventually(|| logged("has expired").is_some());
    assert!(is_from("new"));
}

#[test]
fn files_that_do_not_fit_are_refused_at_the_start() {
    let sandbox = Sandbox::new();
    issue(&sandbox, "one", "ed25519");
    issue(&sandbox, "two", "ed25519");
    for (flags, cause) in [
        ("--tls-cert one.crt", "--tls-key"),
        ("--tls-key one.key", "--tls-cert"),
        ("--tls-cert one.crt --tls-key two.key", "two.key is not the key of"),
        ("--tls-cert one.key --tls-key one.crt", "cannot read one.crt as a PEM key"),
        ("--tls-cert none.crt --tls-key one.key", "cannot read none.crt"),
    ] {
        sandbox.run(&format!("serve --listen 127.0.0.1:0 {flags}")).fails(2, &[cause]);
    }
}

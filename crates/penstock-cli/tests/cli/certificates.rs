//! Certificates as `openssl` makes them, compared with what psql and curl make of them.

use std::net::{TcpListener, TcpStream};
use std::process::Command;

use penstock_testing::{Postgres, needs};

use crate::connecting::reached;
use crate::support::*;

/// Each line makes `NAME.crt`. Before OpenSSL 3.2, `x509 -req` with no extensions makes version 1.
const RECIPES: &str = r#"
    set -e
    key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
    own() { n=$1; openssl req -x509 $key -keyout $n.key -out $n.crt -subj "/CN=$2" ${3:+-addext "$3"}; }
    sign() {
        openssl req -new $key -keyout $1.key -out $1.csr -subj "/CN=$2"
        [ -z "$4" ] || printf "$4" > $1.ext
        openssl x509 -req -in $1.csr -CA $3.crt -CAkey $3.key -out $1.crt -days ${5:-30} ${4:+-extfile $1.ext}
    }
    chain() { cat $2.crt >> $1.crt; }
    own root root
    own impostor root
    own fenced fenced 'nameConstraints=critical,permitted;DNS:example.test'
    own self db.test
    own self-named other 'subjectAltName=DNS:db.test,DNS:localhost'
    own self-misnamed localhost 'subjectAltName=DNS:other.test'
    own self-local localhost
    sign client certified root
    sign middle middle root 'basicConstraints=critical,CA:true'
    sign leaf leaf root 'basicConstraints=CA:false'
    for host in db.test localhost; do
        sign plain-$host $host root
        sign expired-$host $host root '' -1
        sign forged-$host $host impostor
        sign unnamed-$host $host root 'basicConstraints=CA:false'
        sign fenced-$host $host fenced 'basicConstraints=CA:false'
        sign chained-$host $host middle; chain chained-$host middle
        sign by-leaf-$host $host leaf; chain by-leaf-$host leaf
        sign by-plain-$host $host client; chain by-plain-$host client
    done
    sign named-by-leaf localhost leaf 'subjectAltName=DNS:localhost'
    sign named-by-plain localhost client 'subjectAltName=DNS:localhost'
    sign wild '*.db.test' root
    key='-newkey rsa:2048 -nodes'
    sign rsa db.test root
    chmod 600 *.key
"#;

fn with_certificates() -> Sandbox {
    let sandbox = Sandbox::new();
    Ran::of(Command::new("sh").args(["-c", RECIPES]).current_dir(sandbox.path(""))).ok();
    sandbox
}

fn server_with(sandbox: &Sandbox, name: &str, settings: &str) -> Postgres {
    let read = |file: &str| std::fs::read_to_string(sandbox.path(file)).unwrap();
    let server = Postgres::start(&[
        ("postgresql.conf", &format!("ssl = on\nssl_ca_file = 'root.crt'\n{settings}")),
        ("pg_hba.conf", "hostssl all certified all cert\nhost all all all trust"),
        ("server.crt", &read(&format!("{name}.crt"))),
        ("server.key", &read(&format!("{name}.key"))),
        ("root.crt", &read("root.crt")),
    ]);
    server.sql("CREATE ROLE certified LOGIN SUPERUSER");
    server
}

#[needs(postgres, openssl)]
#[test]
fn a_database_s_certificate_is_trusted_where_psql_trusts_it() {
    let sandbox = with_certificates();
    let by_root = "db.test sslmode=verify-full&sslrootcert=root.crt";
    let only_tls_1_2 = "ssl_max_protocol_version = 'TLSv1.2'";
    let cases: [(_, _, &[_]); 11] = [
        (
            "self",
            "",
            &[
                (true, "db.test "),
                (true, "db.test sslmode=verify-full&sslrootcert=self.crt"),
                (false, "other.test sslmode=verify-full&sslrootcert=self.crt"),
                (false, by_root),
            ],
        ),
        (
            "plain-db.test",
            "",
            &[
                (true, "db.test "),
                (true, "db.test sslmode=require&user=certified&sslcert=client.crt&sslkey=client.key"),
                (true, by_root),
                (true, "other.test sslmode=verify-ca&sslrootcert=root.crt"),
                (false, "other.test sslmode=verify-full&sslrootcert=root.crt"),
                (false, "db.test sslmode=require&sslrootcert=impostor.crt"),
            ],
        ),
        ("rsa", only_tls_1_2, &[(true, by_root), (false, "db.test sslmode=require&ssl_min_protocol_version=TLSv1.3")]),
        ("chained-db.test", only_tls_1_2, &[(true, by_root)]),
        ("unnamed-db.test", "", &[(true, by_root)]),
        ("wild", "", &[(true, &format!("a.{by_root}")), (false, &format!("a.b.{by_root}")), (false, by_root)]),
        ("expired-db.test", "", &[(true, "db.test sslmode=require"), (false, by_root)]),
        ("forged-db.test", "", &[(false, by_root)]),
        ("by-leaf-db.test", "", &[(false, by_root)]),
        ("by-plain-db.test", "", &[(false, by_root)]),
        ("fenced-db.test", "", &[(false, "db.test sslmode=verify-full&sslrootcert=fenced.crt")]),
    ];
    for (name, settings, tries) in cases {
        let server = server_with(&sandbox, name, settings);
        for (connects, case) in tries {
            let (host, query) = case.split_once(' ').unwrap();
            let url = format!("postgres://postgres@{host}:{}/postgres?hostaddr=127.0.0.1&{query}", server.port);
            let [psql, ours] = reached(&sandbox, "", url.trim_end_matches('&'));
            assert_eq!(psql.as_ref().is_ok_and(|it| it.ends_with(" t")), *connects, "psql, {name} {case}: {psql:?}");
            assert_eq!(ours.as_ref().ok(), psql.as_ref().ok(), "{name} {case}: {ours:?}");
        }
    }
}

#[needs(postgres, openssl)]
#[test]
fn a_failed_handshake_never_leads_to_plain_text() {
    let sandbox = with_certificates();
    let server = server_with(&sandbox, "self", "");
    let url = format!("postgres://postgres@127.0.0.1:{}/postgres?sslrootcert=root.crt", server.port);
    let [_, ours] = reached(&sandbox, "", &url);
    assert!(ours.as_ref().is_err_and(|it| it.contains("certificate")), "{ours:?}");
}

#[needs(openssl)]
#[test]
fn a_service_s_certificate_is_trusted_where_curl_trusts_it() {
    let sandbox = with_certificates();
    for (is_trusted, name, root) in [
        (true, "self-local", "self-local"),
        (true, "self-named", "self-named"),
        (true, "plain-localhost", "root"),
        (true, "unnamed-localhost", "root"),
        (false, "self-local", "root"),
        (false, "self", "self"),
        (false, "self-misnamed", "self-misnamed"),
        (false, "expired-localhost", "root"),
        (false, "forged-localhost", "root"),
        (false, "named-by-leaf", "leaf"),
        (false, "named-by-plain", "client"),
        (false, "by-plain-localhost", "client"),
    ] {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let arguments = format!("s_server -www -accept {address} -cert {name}.crt -key {name}.key");
        let _server = Process::spawn(Command::new("openssl").args(arguments.split(' ')).current_dir(sandbox.path("")));
        eventually(|| TcpStream::connect(address).is_ok());
        let (url, root) = (format!("https://localhost:{}/", address.port()), sandbox.path(&format!("{root}.crt")));
        sandbox.flow("get", &format!("- it: {{ call: http, with: {{ method: get, endpoint: '{url}' }} }}"));

        let curl = Ran::of(Command::new("curl").args(["-sS", "--noproxy", "*", &url, "--cacert"]).arg(&root));
        let ours = Ran::of(sandbox.command("run get.yaml").env("SSL_CERT_FILE", &root));

        assert_eq!((curl.code == 0, ours.code == 0), (is_trusted, is_trusted), "{name}: {curl:?} {ours:?}");
        assert!(is_trusted || ours.err.contains("certificate"), "{name}: {ours:?}");
    }
}

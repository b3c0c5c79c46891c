//! The admin token that `serve` makes and saves, and how commands find it.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use futures_util::future::join_all;
use penstock_testing::{Postgres, needs};
use rustix::process::Signal;
use wiremock::MockServer;

use crate::support::*;

const SERVE: &str = "serve --json --listen 127.0.0.1:0";

/// Lists the tokens, which only an admin may do, in one sandbox's directory and with another's home.
fn list_tokens(directory: &Sandbox, home: &Sandbox, url: &str) -> Ran {
    Ran::of(directory.command(&format!("token list --server {url}")).env("HOME", home.home()))
}

fn port(server: &Server) -> &str {
    server.url.rsplit(':').next().unwrap()
}

fn files_containing(directory: &Path, text: &str) -> Vec<PathBuf> {
    let search = |path: PathBuf| match std::fs::read(&path) {
        Ok(bytes) => Vec::from_iter(String::from_utf8_lossy(&bytes).contains(text).then_some(path)),
        Err(_) => files_containing(&path, text),
    };
    directory.read_dir().unwrap().flat_map(|entry| search(entry.unwrap().path())).collect()
}

async fn authorizations(mock: &MockServer) -> Vec<bool> {
    let requests = mock.received_requests().await.unwrap();
    requests.iter().map(|request| request.headers.contains_key("authorization")).collect()
}

#[test]
fn the_token_is_in_files_that_only_their_user_can_read_and_not_in_what_the_server_prints() {
    let sandbox = Sandbox::new();
    let mut serve = sandbox.command("serve --listen 127.0.0.1:0 --set log.level=debug");
    let server = Process::spawn_logged(&mut serve, &sandbox.path("log"));
    eventually(|| sandbox.lines("log").iter().any(|line| line.contains("listening on")));
    let token = sandbox.run("token show").ok().to_owned();

    for directory in [&sandbox.path(""), sandbox.home()] {
        let files = files_containing(directory, &token);
        assert!(!files.is_empty());
        for file in files {
            let modes = [&file, file.parent().unwrap()].map(|it| it.metadata().unwrap().permissions().mode() & 0o777);
            assert_eq!(modes, [0o600, 0o700], "{file:?}");
        }
    }
    server.signal(Signal::TERM);
    let printed = server.wait().ok().to_owned();
    assert!(printed.contains("penstock token show --link") && printed.contains("curl") && !printed.contains(&token));
    assert_eq!(sandbox.lines(".penstock/.gitignore"), ["*"]);
}

async fn commands_find_the_token_after_each_restart(store: &str) {
    let (sandbox, elsewhere, mut tokens) = (Sandbox::new(), Sandbox::new(), Vec::new());
    for listen in ["127.0.0.1:0", "0.0.0.0:0", "localhost:0"] {
        let server = Server::of(&mut sandbox.command(&format!("serve --json --store {store} --listen {listen}"))).await;
        for url in [server.url.clone(), format!("localhost:{}", port(&server))] {
            assert!(list_tokens(&sandbox, &elsewhere, &url).ok().contains("local-admin"));
            assert!(list_tokens(&elsewhere, &sandbox, &url).ok().contains("local-admin"));
            list_tokens(&elsewhere, &elsewhere, &url).fails(1, &["none saved", "penstock token create --role admin"]);
        }
        for source in [format!("--store {store}"), format!("--server {}", server.url)] {
            tokens.push(sandbox.run(&format!("token show {source}")).ok().to_owned());
        }
        tokens.extend(server.token.clone());
    }
    assert_eq!(tokens, [tokens[0].as_str(); 9]);
}

#[tokio::test]
async fn on_sqlite_commands_find_the_token_from_the_server_s_directory_or_as_its_user() {
    commands_find_the_token_after_each_restart("penstock.db").await;
}

#[needs(postgres)]
#[tokio::test]
async fn on_postgresql_commands_find_the_token_from_the_server_s_directory_or_as_its_user() {
    commands_find_the_token_after_each_restart(&Postgres::shared().database().url()).await;
}

async fn hosts_that_start_together_share_one_token(store: &str) {
    let user = Sandbox::new();
    let sandboxes = [(); 4].map(|()| Sandbox::new());
    let starts = sandboxes.each_ref().map(|sandbox| {
        let mut command = sandbox.command(&format!("{SERVE} --store {store}"));
        command.env("HOME", user.home());
        tokio::task::spawn_blocking(move || tokio::runtime::Handle::current().block_on(Server::of(&mut command)))
    });
    let servers = Vec::from_iter(join_all(starts).await.into_iter().map(Result::unwrap));

    for server in &servers {
        assert_eq!(server.token, servers[0].token);
        assert_eq!(server.get("/v1/tokens").await["tokens"].as_array().unwrap().len(), 1);
    }
    assert_eq!(files_containing(&user.home().join(".local/state/penstock/tokens"), "pst_").len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn on_sqlite_hosts_that_start_together_share_one_token() {
    hosts_that_start_together_share_one_token(Sandbox::new().path("shared.db").to_str().unwrap()).await;
}

#[needs(postgres)]
#[tokio::test(flavor = "multi_thread")]
async fn on_postgresql_hosts_that_start_together_share_one_token() {
    hosts_that_start_together_share_one_token(&Postgres::shared().database().url()).await;
}

#[tokio::test]
async fn two_servers_of_one_user_on_different_stores_each_get_their_own_token() {
    let sandbox = Sandbox::new();
    let servers = [sandbox.serve("--store one.db").await, sandbox.serve("--store two.db").await];
    assert_ne!(servers[0].token, servers[1].token);
    for server in &servers {
        let shown = sandbox.run(&format!("token show --server {}", server.url));
        assert_eq!(Some(shown.ok()), server.token.as_deref());
    }
}

#[tokio::test]
async fn a_token_that_is_given_wins_over_the_saved_one() {
    let sandbox = Sandbox::new();
    let server = sandbox.serve("").await;
    let reader = sandbox.run("token create --role read").ok().to_owned();
    let list = format!("token list --server {}", server.url);
    sandbox.run(&format!("{list} --token {reader}")).fails(1, &["the token has `read`"]);
    Ran::of(sandbox.command(&list).env("PENSTOCK_TOKEN", "pst_wrong")).fails(1, &["unknown or revoked"]);
}

#[tokio::test]
async fn the_saved_token_goes_to_no_proxy_no_other_port_and_no_program_that_took_over_its_port() {
    let (sandbox, other) = (Sandbox::new(), MockServer::start().await);
    let server = sandbox.serve("").await;
    let list = format!("list --server {}", server.url);

    let proxies = ["HTTP_PROXY", "http_proxy", "ALL_PROXY"].map(|name| (name, other.uri()));
    Ran::of(sandbox.command(&list).envs(proxies)).ok();
    assert!(authorizations(&other).await.is_empty());

    sandbox.run(&format!("list --server {}", other.uri())).fails(1, &["not as Penstock does"]);
    assert_eq!(authorizations(&other).await, [false]);

    // It is killed, so its files stay.
    let address = server.url.replace("http://", "");
    drop(server);
    let successor = MockServer::builder().listener(std::net::TcpListener::bind(address).unwrap()).start().await;
    sandbox.run(&list).fails(1, &["not as Penstock does"]);
    assert_eq!(authorizations(&successor).await, [false]);
}

#[tokio::test]
async fn a_revoked_token_and_a_store_with_none_saved_each_say_what_to_do() {
    let (sandbox, remedy) = (Sandbox::new(), "penstock token create --role admin");
    let server = sandbox.serve("").await;
    sandbox.run("token create kept --role read").ok();
    sandbox.run(&format!("token revoke local-admin --server {}", server.url)).ok();
    for command in ["list", "token show"] {
        sandbox.run(&format!("{command} --server {}", server.url)).fails(1, &["has been revoked", remedy]);
    }
    drop(server);

    let server = Server::of(&mut sandbox.command(SERVE)).await;
    assert_eq!((&server.token, sandbox.count("ps_tokens")), (&None, 1));
    sandbox.run(&format!("list --server {}", server.url)).fails(1, &["none saved", remedy]);
    sandbox.run("token show").fails(1, &["no saved token", remedy]);
    assert!(server.call("GET /v1/queue", "").await.1["detail"].to_string().contains("penstock token create"));
    let made = sandbox.run(remedy.trim_start_matches("penstock ")).ok().to_owned();
    sandbox.run(&format!("list --server {} --token {made}", server.url)).ok();
}

#[tokio::test]
async fn a_secret_that_was_saved_but_never_reached_the_store_is_not_used() {
    let sandbox = Sandbox::new();
    sandbox.write(".penstock/tokens/0123456789abcdef", "pst_orphan\n");
    let server = sandbox.serve("").await;
    assert_ne!(server.token.as_deref(), Some("pst_orphan"));
    sandbox.run(&format!("token list --server {}", server.url)).ok();
    sandbox.run(&format!("token list --server {} --token pst_orphan", server.url)).fails(1, &["unknown"]);
}

#[tokio::test]
async fn the_store_gets_a_token_only_if_some_directory_can_hold_its_secret() {
    let sandbox = Sandbox::new();
    // A file in a directory's place cannot be written into, even by root.
    sandbox.write(".penstock", "");
    let start = async |store: &str| {
        Server::of(sandbox.command(&format!("{SERVE} --store {store}")).env("HOME", sandbox.path(".penstock"))).await
    };

    let server = start("penstock.db").await;
    assert_eq!((server.call("GET /v1/queue", "").await.0, sandbox.count("ps_tokens")), (401, 0));
    server.process.signal(Signal::TERM);
    server.process.wait().fails(0, &["no admin token was made", ".penstock/tokens"]);

    std::fs::create_dir(sandbox.path("volume")).unwrap();
    let server = start("volume/it.db").await;
    assert_eq!(server.get("/v1/caller").await["role"], "admin");
}

#[tokio::test]
async fn the_demo_demands_a_token_which_commands_find_and_which_it_does_not_leave_behind() {
    let sandbox = Sandbox::new();
    let demo = Server::of(&mut sandbox.command("demo --json --listen 127.0.0.1:0")).await;
    assert_eq!(demo.call("GET /v1/queue", "").await.0, 401);
    assert!(list_tokens(&Sandbox::new(), &sandbox, &demo.url).ok().contains("demo"));
    demo.process.signal(Signal::INT);
    demo.process.wait().ok();
    assert_eq!(files_containing(sandbox.home(), "pst_"), [""; 0].map(PathBuf::from));
}

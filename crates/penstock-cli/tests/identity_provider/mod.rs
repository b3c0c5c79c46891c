//! Runs `provider.js`, an OpenID provider on loopback, and asks it for tokens and codes.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use reqwest::Url;
use serde_json::Value;

use crate::support::{Sandbox, Server, root};

pub const AUDIENCE: &str = "https://penstock.example.com";
/// The example of `docs/sign-in.md`.
pub const RIGHTS: &str = r#"
role = '${ if .groups | index("platform") then "admin" else "deploy" end }'
namespaces = '${ if .groups | index("platform") then "*" else [.groups[] | select(startswith("team-")) | ltrimstr("team-")] end }'
"#;

pub struct IdentityProvider {
    process: Child,
    pub url: String,
    http: reqwest::Client,
}

impl IdentityProvider {
    pub async fn start() -> Self {
        let mut command = Command::new("node");
        command.arg(root().join("crates/penstock-cli/tests/identity_provider/provider.js"));
        let mut process = command.stdout(Stdio::piped()).spawn().unwrap();
        let Some(Ok(url)) = BufReader::new(process.stdout.as_mut().unwrap()).lines().next() else {
            panic!("the identity provider did not start: {:?}", process.wait_with_output());
        };
        Self { process, url, http: penstock::net::http_client().await.unwrap() }
    }

    /// A server that has this issuer, and the other `settings` under `[oidc]`. Its requests carry an admin token.
    pub async fn serve(&self, sandbox: &Sandbox, settings: &str) -> Server {
        sandbox.write("penstock.toml", format!("secrets_dir = 'secrets'\n[oidc]\nissuer = '{}'\n{settings}", self.url));
        std::fs::create_dir_all(sandbox.path("secrets")).unwrap();
        sandbox.serve("").await
    }

    /// Changes some of the `options` of `provider.js`.
    pub async fn set(&self, options: Value) {
        let request = self.http.patch(format!("{}/options", self.url)).body(options.to_string());
        assert_eq!(request.send().await.unwrap().status(), 200);
    }

    /// An access token for `AUDIENCE`. The claims replace its own, and a null removes one.
    pub async fn token(&self, algorithm: &str, claims: Value) -> String {
        let claims = claims.to_string();
        let form =
            [("grant_type", "client_credentials"), ("resource", AUDIENCE), ("alg", algorithm), ("claims", &claims)];
        let request = self.http.post(format!("{}/token", self.url)).basic_auth("service", Some("service")).form(&form);
        let reply = request.send().await.unwrap().text().await.unwrap();
        serde_json::from_str::<Value>(&reply).unwrap()["access_token"].as_str().expect(&reply).to_owned()
    }

    /// Follows an authorization request as a browser does, and gives the code that the provider sends back.
    pub async fn code(&self, mut url: Url, login: &str) -> String {
        let mut cookies = BTreeMap::new();
        while url.as_str().starts_with(&self.url) {
            if url.path().starts_with("/interaction/") {
                url.query_pairs_mut().append_pair("login", login);
            }
            let jar = Vec::from_iter(cookies.iter().map(|(name, value)| format!("{name}={value}"))).join("; ");
            let reply = self.http.get(url.clone()).header("cookie", jar).send().await.unwrap();
            for cookie in reply.headers().get_all("set-cookie") {
                let (name, value) = cookie.to_str().unwrap().split(';').next().unwrap().split_once('=').unwrap();
                cookies.insert(name.to_owned(), value.to_owned());
            }
            let Some(next) = reply.headers().get("location") else { panic!("{url}: {:?}", reply.text().await) };
            url = url.join(next.to_str().unwrap()).unwrap();
        }
        url.query_pairs().find(|(name, _)| name == "code").unwrap_or_else(|| panic!("{url}")).1.into_owned()
    }
}

impl Drop for IdentityProvider {
    fn drop(&mut self) {
        _ = (self.process.kill(), self.process.wait());
    }
}

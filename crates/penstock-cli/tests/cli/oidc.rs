//! Signing in with the tokens and codes of a real OpenID provider on loopback.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use penstock_testing::needs;
use reqwest::Url;
use serde_json::{Value, json};

use crate::identity_provider::{AUDIENCE, IdentityProvider, RIGHTS};
use crate::support::*;

/// The example of RFC 7636, appendix B.
const VERIFIER: &str = "dBjftJeZ4CVP-mB92K27uhbUJU1p1r_wW1gFWFOEjXk";
const CHALLENGE: &str = "E9Melhoa2OwvFrEMTJguCHaoeK1t8URWbuGJSstw-cM";
const REDIRECT_URI: &str = "https://penstock.example.com/";
/// `{"alg":"none"}`
const UNSIGNED_HEADER: &str = "eyJhbGciOiJub25lIn0";

type Reply = (u16, Value);

fn for_api(settings: &str) -> String {
    format!("audience = '{AUDIENCE}'\n{settings}")
}

/// It takes the server's own token away, to send this one.
async fn call_with(server: &mut Server, token: &str, route: &str, body: impl ToString) -> Reply {
    server.token = None;
    answer(server.request(route, body).bearer_auth(token)).await
}

async fn caller(server: &mut Server, token: &str) -> Reply {
    call_with(server, token, "GET /v1/caller", "").await
}

#[track_caller]
fn assert_refused((status, problem): Reply, expected: u16, cause: &str) {
    assert!(status == expected && problem["detail"].as_str().unwrap().contains(cause), "{cause}: {status} {problem}");
}

/// Asks the provider for a code as the console does, with what `GET /v1/sign-in` says.
async fn code_for(provider: &IdentityProvider, server: &Server, login: &str) -> String {
    let oidc = server.get("/v1/sign-in").await["oidc"].take();
    let text = |name: &str| oidc[name].as_str().unwrap();
    let own = [
        ("response_type", "code"),
        ("client_id", text("client_id")),
        ("scope", text("scope")),
        ("redirect_uri", REDIRECT_URI),
        ("code_challenge", CHALLENGE),
        ("code_challenge_method", "S256"),
    ];
    let more = oidc["parameters"].as_object().unwrap().iter().map(|(name, it)| (name.as_str(), it.as_str().unwrap()));
    provider.code(Url::parse_with_params(text("authorization_endpoint"), more.chain(own)).unwrap(), login).await
}

async fn redeem(server: &Server, code: &str, verifier: &str) -> Reply {
    server
        .call("POST /v1/sign-in", json!({ "code": code, "code_verifier": verifier, "redirect_uri": REDIRECT_URI }))
        .await
}

async fn sign_in(provider: &IdentityProvider, server: &Server, login: &str) -> Reply {
    redeem(server, &code_for(provider, server, login).await, VERIFIER).await
}

#[needs(oidc_provider)]
#[tokio::test]
async fn each_algorithm_is_accepted_unless_the_claims_or_the_signature_are_altered() {
    let (provider, sandbox) = (IdentityProvider::start().await, Sandbox::new());
    let mut server = provider.serve(&sandbox, &for_api("role = 'run'")).await;

    for algorithm in ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "EdDSA"] {
        let token = provider.token(algorithm, json!({})).await;
        let expected = json!({ "name": "oidc:service", "role": "run" });
        assert_eq!(caller(&mut server, &token).await, (200, expected), "{algorithm}");

        let other = provider.token(algorithm, json!({ "sub": "other" })).await;
        let (signed, signature) = token.rsplit_once('.').unwrap();
        let first = if signature.starts_with('A') { 'B' } else { 'A' };
        for altered in [
            format!("{}.{signature}", other.rsplit_once('.').unwrap().0),
            format!("{signed}.{first}{}", &signature[1..]),
            format!("{signed}."),
        ] {
            assert_refused(caller(&mut server, &altered).await, 401, "signature");
        }
    }
}

#[needs(oidc_provider)]
#[tokio::test]
async fn a_token_is_refused_unless_the_provider_signed_it_for_this_service_and_this_time() {
    let (provider, sandbox) = (IdentityProvider::start().await, Sandbox::new());
    let mut server = provider.serve(&sandbox, &for_api("role = 'admin'")).await;
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();

    for (claims, cause) in [
        (json!({ "exp": now - 5 }), "expired"),
        (json!({ "exp": now }), "expired"),
        (json!({ "exp": null }), "lacks the claim `exp`"),
        (json!({ "exp": "never" }), "`exp`"),
        (json!({ "nbf": now + 3600 }), "not valid yet"),
        (json!({ "aud": "https://other.example.com" }), "`oidc.audience`"),
        (json!({ "aud": [format!("{AUDIENCE}/other")] }), "`oidc.audience`"),
        (json!({ "aud": [] }), "aud"),
        (json!({ "aud": 1 }), "aud"),
        (json!({ "iss": "https://other.example.com" }), "`oidc.issuer`"),
        (json!({ "iss": null }), "lacks the claim `iss`"),
    ] {
        assert_refused(caller(&mut server, &provider.token("RS256", claims).await).await, 401, cause);
    }
    // The provider's clock may be a little ahead, and a token may be for several services.
    let valid = provider.token("RS256", json!({ "nbf": now + 30, "aud": ["other", AUDIENCE] })).await;
    assert_eq!(caller(&mut server, &valid).await.0, 200);

    let unsigned = format!("{UNSIGNED_HEADER}.{}.", valid.split('.').nth(1).unwrap());
    for token in [unsigned, provider.token("HS256", json!({})).await] {
        assert_eq!(caller(&mut server, &token).await.0, 401, "{token}");
    }
}

#[needs(oidc_provider)]
#[tokio::test]
async fn claims_give_a_role_and_namespaces_and_name_the_actor_in_the_audit_log() {
    let (provider, sandbox) = (IdentityProvider::start().await, Sandbox::new());
    let mut server = provider.serve(&sandbox, &for_api(RIGHTS)).await;
    let own_token = server.token.clone().unwrap();
    let member = async |groups: Value, is_verified: bool| {
        let claims = json!({ "sub": "u1", "email": "u1@example.com", "email_verified": is_verified, "groups": groups });
        provider.token("ES256", claims).await
    };
    let platform = member(json!(["team-shop", "platform"]), false).await;
    let team = member(json!(["staff", "team-test", "team-no such name"]), true).await;
    let other_team = member(json!(["team-shop"]), true).await;

    assert_eq!(caller(&mut server, &platform).await, (200, json!({ "name": "oidc:u1", "role": "admin" })));
    let expected = json!({ "name": "oidc:u1@example.com", "role": "deploy", "namespaces": ["test"] });
    assert_eq!(caller(&mut server, &team).await, (200, expected));
    for groups in [json!(["staff"]), json!(["team-*"]), json!(null)] {
        assert_refused(caller(&mut server, &member(groups, true).await).await, 403, "`oidc.namespaces`");
    }

    assert_eq!(call_with(&mut server, &other_team, "POST /v1/flows", flow("echo", ECHO)).await.0, 403);
    assert_eq!(call_with(&mut server, &team, "POST /v1/flows", flow("echo", ECHO)).await.0, 201);
    assert_eq!(call_with(&mut server, &other_team, "GET /v1/flows/test/echo", "").await.0, 404);
    assert_refused(call_with(&mut server, &team, "GET /v1/audit", "").await, 403, "`admin`");
    let mut start = sandbox.command(&format!("start test/echo --server {}", server.url));
    Ran::of(start.env("PENSTOCK_TOKEN", &platform)).ok();

    for (action, actor) in [("deploy", "oidc:u1@example.com"), ("start", "oidc:u1")] {
        let (_, log) = call_with(&mut server, &own_token, &format!("GET /v1/audit?action={action}"), "").await;
        assert_eq!(log["entries"][0]["actor"], actor, "{log}");
    }
}

#[needs(oidc_provider)]
#[tokio::test]
async fn the_highest_role_counts_and_claims_that_give_no_role_or_no_name_get_403() {
    let (provider, sandbox) = (IdentityProvider::start().await, Sandbox::new());
    let settings = "role = '${ .roles }'\nname = '${ .login }'\nnamespaces = ['billing', 'shop']";
    let mut server = provider.serve(&sandbox, &for_api(settings)).await;

    let token = provider.token("ES256", json!({ "login": "u1", "roles": ["read", "Deploy", "owner", "run"] })).await;
    let expected = json!({ "name": "oidc:u1", "role": "deploy", "namespaces": ["billing", "shop"] });
    assert_eq!(caller(&mut server, &token).await, (200, expected));
    for (claims, cause) in [
        (json!({ "login": "u1" }), "`oidc.role`"),
        (json!({ "login": "u1", "roles": ["owner", "runner"] }), "`oidc.role`"),
        (json!({ "login": "u1", "roles": "owner,admin" }), "`oidc.role`"),
        (json!({ "roles": "read" }), "`oidc.name`"),
        (json!({ "login": "two\nlines", "roles": "read" }), "`oidc.name`"),
    ] {
        assert_refused(caller(&mut server, &provider.token("ES256", claims).await).await, 403, cause);
    }

    // With no `oidc.client_id`, only the API takes the provider's tokens.
    assert_eq!(server.get("/v1/sign-in").await, json!({ "oidc": null }));
    assert_refused(redeem(&server, "code", VERIFIER).await, 404, "`oidc.client_id`");
}

#[needs(oidc_provider)]
#[tokio::test]
async fn a_new_key_is_accepted_with_no_restart_and_a_withdrawn_one_is_refused() {
    let (provider, sandbox) = (IdentityProvider::start().await, Sandbox::new());
    let mut server = provider.serve(&sandbox, &for_api("role = 'read'")).await;
    let first = provider.token("RS256", json!({})).await;
    assert_eq!(caller(&mut server, &first).await.0, 200);

    provider.set(json!({ "keys": ["second", "first"] })).await;
    let second = provider.token("RS256", json!({})).await;
    assert_eq!([caller(&mut server, &second).await.0, caller(&mut server, &first).await.0], [200, 200]);

    provider.set(json!({ "keys": ["third", "second"] })).await;
    let third = provider.token("RS256", json!({})).await;
    assert_eq!([caller(&mut server, &third).await.0, caller(&mut server, &second).await.0], [200, 200]);
    assert_refused(caller(&mut server, &first).await, 401, "does not publish");
}

#[needs(oidc_provider)]
#[tokio::test]
async fn callers_who_leave_while_the_keys_are_read_do_not_keep_a_withdrawn_one_in_use() {
    let (provider, sandbox) = (IdentityProvider::start().await, Sandbox::new());
    let mut server = provider.serve(&sandbox, &for_api("role = 'read'")).await;
    let withdrawn = provider.token("ES256", json!({})).await;
    assert_eq!(caller(&mut server, &withdrawn).await.0, 200);
    provider.set(json!({ "keys": ["second"] })).await;
    let of_unknown_key = provider.token("ES256", json!({})).await;
    provider.set(json!({ "delayMs": 500 })).await;

    // These tries end well before the keys are old enough to be read again for their age.
    for _ in 0..100 {
        let request = server.request("GET /v1/caller", "").bearer_auth(&of_unknown_key);
        _ = request.timeout(Duration::from_millis(200)).send().await;
        if caller(&mut server, &withdrawn).await.0 != 200 {
            break;
        }
    }
    assert_refused(caller(&mut server, &withdrawn).await, 401, "does not publish");
}

#[needs(oidc_provider)]
#[tokio::test]
async fn while_the_provider_is_down_only_what_needs_it_gets_503() {
    let (provider, sandbox) = (IdentityProvider::start().await, Sandbox::new());
    let token = provider.token("ES256", json!({})).await;
    provider.set(json!({ "isDown": true })).await;
    let mut server = provider.serve(&sandbox, &for_api("role = 'read'\nclient_id = 'public'")).await;

    assert_eq!(server.get("/v1/caller").await["role"], "admin");
    assert_refused(caller(&mut server, &token).await, 503, "`oidc.issuer`");
    assert_refused(server.call("GET /v1/sign-in", "").await, 503, "`oidc.issuer`");
    provider.set(json!({ "isDown": false })).await;
    assert_eq!(caller(&mut server, &token).await.0, 200);

    provider.set(json!({ "keys": ["second"] })).await;
    let of_unknown_key = provider.token("ES256", json!({})).await;
    provider.set(json!({ "isDown": true })).await;
    assert_refused(caller(&mut server, &of_unknown_key).await, 503, "`oidc.issuer`");
    assert_refused(redeem(&server, "code", VERIFIER).await, 503, "`oidc.issuer`");
    assert_eq!(caller(&mut server, &token).await.0, 200, "the keys that were last read still serve");

    server.process.signal(rustix::process::Signal::TERM);
    let log = server.process.wait().err;
    assert!(log.contains("the identity provider cannot be read") && log.contains(&provider.url), "{log}");
}

#[needs(oidc_provider)]
#[tokio::test]
async fn a_code_is_redeemed_once_and_only_with_its_verifier_by_a_public_or_a_confidential_client() {
    let provider = IdentityProvider::start().await;
    for client in ["client_id = 'public'", "client_id = 'confidential'\nclient_secret = 'console'"] {
        let sandbox = Sandbox::new();
        sandbox.write("secrets/console", "a secret: 100% +&=");
        let settings = for_api(&format!("{client}\nparameters = ['resource={AUDIENCE}']{RIGHTS}"));
        let mut server = provider.serve(&sandbox, &settings).await;
        let listing = server.get("/v1/config").await.to_string();
        assert!(listing.contains("oidc.client_secret") && !listing.contains("a secret"), "{listing}");
        server.token = None;

        let code = code_for(&provider, &server, "team-shop").await;
        assert_refused(redeem(&server, &code, CHALLENGE).await, 401, "invalid_grant");
        let (status, signed_in) = redeem(&server, &code, VERIFIER).await;
        assert!(status == 200 && signed_in["expires_at"].is_string(), "{client}: {signed_in}");
        let expected = json!({ "name": "oidc:team-shop@example.com", "role": "deploy", "namespaces": ["shop"] });
        assert_eq!(caller(&mut server, signed_in["token"].as_str().unwrap()).await, (200, expected));
        assert_refused(redeem(&server, &code, VERIFIER).await, 401, "invalid_grant");
        assert_refused(sign_in(&provider, &server, "staff").await, 403, "`oidc.namespaces`");
    }
}

#[needs(oidc_provider)]
#[tokio::test]
async fn the_id_token_serves_if_the_access_token_is_no_jwt_and_has_the_claims_of_the_scopes() {
    let (provider, sandbox) = (IdentityProvider::start().await, Sandbox::new());
    let settings = format!("audience = 'public'\nclient_id = 'public'\nscopes = ['openid', 'groups']{RIGHTS}");
    let mut server = provider.serve(&sandbox, &settings).await;

    let (_, signed_in) = sign_in(&provider, &server, "platform").await;
    // The scope `email` was not asked for, so the name is the `sub`.
    let expected = json!({ "name": "oidc:platform", "role": "admin" });
    assert_eq!(caller(&mut server, signed_in["token"].as_str().unwrap()).await, (200, expected));
}

#[needs(oidc_provider)]
#[tokio::test]
async fn a_sign_in_that_fails_for_a_wrong_setting_says_which() {
    let provider = IdentityProvider::start().await;
    for (client, cause) in [
        ("client_id = 'public'", "`oidc.audience`"),
        ("client_id = 'confidential'\nclient_secret = 'wrong'", "invalid_client"),
    ] {
        let sandbox = Sandbox::new();
        sandbox.write("secrets/wrong", "another secret");
        let server = provider.serve(&sandbox, &for_api(&format!("role = 'read'\n{client}"))).await;
        assert_refused(sign_in(&provider, &server, "staff").await, 401, cause);
    }
}

#[test]
fn a_setting_that_is_unsafe_or_has_no_effect_is_refused_by_name() {
    let sandbox = Sandbox::new();
    let valid = "--set oidc.issuer=https://127.0.0.1:1 --set oidc.audience=api --set oidc.role=read";
    sandbox.run(&format!("config {valid}")).ok();
    let unset_secret = "--set oidc.client_id=console --set oidc.client_secret=unset";
    let refused = sandbox.run(&format!("serve --listen 127.0.0.1:0 {valid} {unset_secret}"));
    refused.fails(2, &["oidc.client_secret", "must name a secret"]);

    for (changes, causes) in [
        (&["issuer=http://login.example.com"][..], ["oidc.issuer", "https://"]),
        (&["issuer=login.example.com"], ["oidc.issuer", "not a URL"]),
        (&["issuer="], ["oidc.audience", "no effect without `oidc.issuer`"]),
        (&["audience="], ["oidc.audience", "must be set"]),
        (&["role="], ["oidc.role", "must be set"]),
        (&["role=runner"], ["oidc.role", "read, run, deploy, admin"]),
        (&["role=${ .roles[ }"], ["oidc.role", "invalid jq"]),
        (&["namespaces=no such name"], ["oidc.namespaces", "no such name"]),
        (&["name=email"], ["oidc.name", "unknown jq function"]),
        (&["client_secret=console"], ["oidc.client_secret", "no effect without `oidc.client_id`"]),
        (&["scopes=openid"], ["oidc.scopes", "no effect without `oidc.client_id`"]),
        (&["parameters=prompt=login"], ["oidc.parameters", "no effect without `oidc.client_id`"]),
        (&["client_id=console", "parameters=prompt"], ["oidc.parameters", "NAME=VALUE"]),
        (&["client_id=console", "parameters=redirect_uri=/"], ["oidc.parameters", "redirect_uri"]),
    ] {
        let changes = String::from_iter(changes.iter().map(|change| format!(" --set 'oidc.{change}'")));
        sandbox.run(&format!("config {valid}{changes}")).fails(2, &causes);
    }
}

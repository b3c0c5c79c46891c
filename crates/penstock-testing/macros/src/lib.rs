//! Attributes that mark a test as ignored on a machine that lacks what it needs.
//!
//! Rust's test harness cannot ignore a test that has begun, and one that returns early is reported as passed. So these
//! look at the machine while the test is compiled.

#[path = "../../src/places.rs"]
mod places;

use std::path::Path;
use std::process::Command;

use proc_macro::{TokenStream, TokenTree};

/// Cargo cannot know that a missing program has been installed since a test was compiled. It does compile again what
/// has read a variable that changed, and `scripts/test` gives this one a new value each time.
const RECHECK: &str = r#"const _: Option<&str> = option_env!("PENSTOCK_TEST_RUN");"#;

/// Where `scripts/test` installs it.
const OIDC_PROVIDER: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../../penstock-cli/tests/identity_provider/node_modules/oidc-provider");

/// Goes before `#[test]`, as in `#[needs(postgres, pgbouncer)]`.
///
/// The needs are those that `if_missing` lists.
#[proc_macro_attribute]
pub fn needs(needs: TokenStream, test: TokenStream) -> TokenStream {
    match reason_to_ignore(needs) {
        Some(reason) => code(&format!("{RECHECK} #[ignore = {reason:?}]")).into_iter().chain(test).collect(),
        None => test,
    }
}

/// As [`macro@needs`], for an item that holds a whole suite. One ignored test stands in for all of its tests.
#[proc_macro_attribute]
pub fn suite_needs(needs: TokenStream, suite: TokenStream) -> TokenStream {
    match reason_to_ignore(needs) {
        Some(why) => code(&format!("{RECHECK} #[test] #[ignore = {why:?}] fn whole_suite() {{ panic!({why:?}) }}")),
        None => suite,
    }
}

fn code(text: &str) -> TokenStream {
    text.parse().expect("the generated code is valid")
}

fn reason_to_ignore(needs: TokenStream) -> Option<String> {
    let names = needs.into_iter().filter(|token| !matches!(token, TokenTree::Punct(_)));
    let missing = Vec::from_iter(names.filter_map(|name| if_missing(&name.to_string())));
    (!missing.is_empty()).then(|| format!("needs {}", missing.join(" and ")))
}

/// Describes the need, unless this machine meets it.
fn if_missing(need: &str) -> Option<&'static str> {
    let (is_met, description) = match need {
        "postgres" => (places::postgres_programs().is_some(), "PostgreSQL's server programs"),
        "pgbouncer" => (places::program("pgbouncer").is_some(), "PgBouncer"),
        "chromedriver" => (places::program("chromedriver").is_some(), "Chromium and chromedriver"),
        "openssl" => (places::program("openssl").is_some(), "the openssl command"),
        "cloudevents" => (places::cloudevents_sdks().is_some(), "the CloudEvents SDKs"),
        "oidc_provider" => (Path::new(OIDC_PROVIDER).exists(), "npm's oidc-provider"),
        "jq" => (places::jq().is_some(), "jq 1.8"),
        "shared" => (places::shared().join("spec").exists(), "the public test files in ../shared"),
        "user_namespaces" => (can_mount_in_a_namespace(), "the right to mount in a user namespace"),
        "network_namespaces" => (can_route_in_a_namespace(), "the right to make network namespaces, and `ip`"),
        other => panic!("`{other}` is not a need that tests can name"),
    };
    (!is_met).then_some(description)
}

/// The rule is private to the new namespace, and ends with the command.
fn can_route_in_a_namespace() -> bool {
    let script = "ip link add name near type veth peer name far && ip rule add blackhole";
    Command::new("unshare").args(["--net", "sh", "-c", script]).output().is_ok_and(|output| output.status.success())
}

/// The mount is private to the new namespace, and ends with the command.
fn can_mount_in_a_namespace() -> bool {
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--mount", "mount", "-t", "tmpfs", "none"]).arg(std::env::temp_dir());
    command.output().is_ok_and(|output| output.status.success())
}

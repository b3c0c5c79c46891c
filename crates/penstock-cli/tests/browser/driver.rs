//! Chromium, driven as a person would: by what a page says, with clicks and keys. It speaks WebDriver.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, geteuid, kill_process_group};
use serde_json::{Value, json};

use crate::support::Server;

pub const ENTER: &str = "\u{e007}";
const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
    --disable-component-update --disable-sync --disable-dev-shm-usage --window-size=1400,1000";

pub struct Browser {
    driver: Child,
    session: String,
    http: reqwest::Client,
    _profile: tempfile::TempDir,
}

/// The last control with this text or label, so one in a dialog goes before those behind it.
fn control(name: &str) -> Value {
    let controls = "//*[self::a or self::button or self::input or self::option or self::summary]";
    let xpath = format!("({controls}[normalize-space() = '{name}' or @aria-label = '{name}'])[last()]");
    json!({ "using": "xpath", "value": xpath })
}

impl Browser {
    pub async fn start() -> Self {
        let profile = tempfile::tempdir().unwrap();
        let mut command = Command::new("chromedriver");
        command.arg("--port=0").env("TMPDIR", profile.path()).process_group(0);
        let mut driver = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().expect("chromedriver starts");
        let mut lines = BufReader::new(driver.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
        let mut printed = Vec::new();
        let port = lines.find_map(|line| {
            printed.push(line.clone());
            Some(line.split_once("successfully on port ")?.1.replace('.', ""))
        });
        let port = port.unwrap_or_else(|| panic!("chromedriver did not start: {printed:#?}"));
        let mut flags = Vec::from_iter(FLAGS.split_whitespace());
        // Chromium refuses to start as root with its sandbox on.
        flags.extend(geteuid().is_root().then_some("--no-sandbox"));
        let wanted = json!({ "goog:chromeOptions": { "args": flags }, "goog:loggingPrefs": { "browser": "SEVERE" } });
        let (session, http) = (format!("http://127.0.0.1:{port}/session"), penstock::net::http_client().await.unwrap());
        let mut browser = Self { driver, session, http, _profile: profile };
        let made = browser.post("", json!({ "capabilities": { "alwaysMatch": wanted } })).await.unwrap();
        browser.session += &format!("/{}", made["sessionId"].as_str().unwrap());
        browser
    }

    async fn post(&self, path: &str, body: Value) -> Result<Value, String> {
        let reply = self.http.post(format!("{}{path}", self.session)).body(body.to_string()).send().await.unwrap();
        let is_done = reply.status().is_success();
        let value = serde_json::from_slice::<Value>(&reply.bytes().await.unwrap()).unwrap()["value"].take();
        if is_done { Ok(value) } else { Err(value["message"].to_string()) }
    }

    /// The limit only keeps a broken test from hanging.
    async fn until(&self, what: &str, attempt: impl AsyncFn() -> Result<Value, String>) {
        let began = Instant::now();
        while let Err(problem) = attempt().await {
            if began.elapsed() > Duration::from_secs(60) {
                let (page, errors) = (self.run("document.body.innerText").await, self.errors().await);
                panic!("{what}: {problem}\n{errors:?}\n{}", page.as_str().unwrap());
            }
            tokio::time::sleep(Duration::from_millis(40)).await;
        }
    }

    /// `locator` is WebDriver's, as from `control`.
    async fn act(&self, locator: &Value, verb: &str, body: &Value) -> Result<Value, String> {
        let found = self.post("/element", locator.clone()).await?;
        let id = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        self.post(&format!("/element/{id}/{verb}"), body.clone()).await
    }

    pub async fn open(&self, url: &str) {
        self.post("/url", json!({ "url": url })).await.unwrap();
    }

    /// Opens the console by the server's sign-in link.
    pub async fn sign_in(&self, server: &Server) {
        self.open(&format!("{}/#token={}", server.url, server.token.as_ref().unwrap())).await;
        self.see("h1", "Overview").await;
    }

    /// Goes to a page of the open console, as in `instances?status=faulted`.
    pub async fn go(&self, page: &str) {
        self.run(&format!("location.hash = {}", json!(format!("#/{page}")))).await;
    }

    /// Gives its handle, and does not switch to it.
    pub async fn new_tab(&self) -> Value {
        self.post("/window/new", json!({ "type": "tab" })).await.unwrap()["handle"].take()
    }

    pub async fn switch_to(&self, tab: &Value) {
        self.post("/window", json!({ "handle": tab })).await.unwrap();
    }

    /// Sets the size of the page, since a window cannot be as narrow as a phone.
    pub async fn resize(&self, width: u32, height: u32) {
        let params = json!({ "width": width, "height": height, "deviceScaleFactor": 1, "mobile": false });
        self.post("/goog/cdp/execute", json!({ "cmd": "Emulation.setDeviceMetricsOverride", "params": params }))
            .await
            .unwrap();
    }

    pub async fn reload(&self) {
        self.post("/refresh", json!({})).await.unwrap();
    }

    /// The value of a JavaScript expression.
    pub async fn run(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({ "script": format!("return {expression}"), "args": [] })).await.unwrap()
    }

    pub async fn count(&self, selector: &str) -> u64 {
        self.run(&format!("document.querySelectorAll({}).length", json!(selector))).await.as_u64().unwrap()
    }

    /// Waits until an element that matches the selector has this text in it.
    pub async fn see(&self, selector: &str, text: &str) {
        let (all, wanted) = (format!("[...document.querySelectorAll({})]", json!(selector)), json!(text));
        self.wait_for(&format!("{all}.some(it => it.textContent.includes({wanted}))")).await;
    }

    /// Waits until a JavaScript expression is true.
    pub async fn wait_for(&self, test: &str) {
        let look = async || Some(self.run(test).await).filter(|it| it == true).ok_or("it is not so".to_owned());
        self.until(test, look).await;
    }

    pub async fn click(&self, name: &str) {
        self.until(name, async || self.act(&control(name), "click", &json!({})).await).await;
    }

    /// For what has no name.
    pub async fn click_on(&self, selector: &str) {
        let locator = json!({ "using": "css selector", "value": selector });
        self.until(selector, async || self.act(&locator, "click", &json!({})).await).await;
    }

    /// The pause lets the first click's effect replace the control, as it does under a person's hand.
    pub async fn double_click(&self, name: &str) {
        let origin = self.post("/element", control(name)).await.unwrap();
        let point = json!({ "type": "pointerMove", "origin": origin, "x": 0, "y": 0 });
        let [down, up] = ["pointerDown", "pointerUp"].map(|it| json!({ "type": it, "button": 0 }));
        let steps = json!([point, down, up, { "type": "pause", "duration": 100 }, down, up]);
        self.post("/actions", json!({ "actions": [{ "type": "pointer", "id": "mouse", "actions": steps }] }))
            .await
            .unwrap();
    }

    pub async fn fill(&self, name: &str, text: &str) {
        let locator = json!({ "using": "xpath", "value": format!("//*[@name = '{name}']") });
        self.until(name, async || self.act(&locator, "clear", &json!({})).await).await;
        self.act(&locator, "value", &json!({ "text": text })).await.unwrap();
    }

    /// Types into whatever has the focus.
    pub async fn press(&self, keys: &str) {
        let strokes = keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|it| json!({ "type": it, "value": key })));
        let keyboard = json!({ "type": "key", "id": "keyboard", "actions": Vec::from_iter(strokes) });
        self.post("/actions", json!({ "actions": [keyboard] })).await.unwrap();
    }

    /// Since the last call: exceptions, failed requests, and whatever the content security policy has blocked.
    pub async fn errors(&self) -> Vec<String> {
        let entries = self.post("/se/log", json!({ "type": "browser" })).await.unwrap();
        entries.as_array().unwrap().iter().map(|entry| entry["message"].to_string()).collect()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        _ = (kill_process_group(Pid::from_child(&self.driver), Signal::KILL), self.driver.wait());
    }
}

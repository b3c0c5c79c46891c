//! A directory to run the binary in, and a server in it.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

pub fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

pub fn flow(name: &str, tasks: &str) -> String {
    format!("document: {{ dsl: '1.0.3', namespace: test, name: {name}, version: '1.0.0' }}\ndo:\n{tasks}")
}

pub const ECHO: &str = "- echo: { set: '${ . }' }";

/// The limit only keeps a broken test from hanging.
#[track_caller]
pub fn eventually(mut is_so: impl FnMut() -> bool) {
    let began = Instant::now();
    while !is_so() {
        assert!(began.elapsed() < Duration::from_secs(120), "it never came about");
        std::thread::sleep(Duration::from_millis(2));
    }
}

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        command.output().unwrap().into()
    }

    #[track_caller]
    pub fn ok(&self) -> &str {
        assert_eq!(self.code, 0, "{self:#?}");
        self.out.trim_end()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(self.ok()).unwrap()
    }

    #[track_caller]
    pub fn fails(&self, code: i32, causes: &[&str]) -> &Self {
        assert!(self.code == code && causes.iter().all(|cause| self.err.contains(cause)), "{causes:?} {self:#?}");
        self
    }

    #[track_caller]
    pub fn error(&self) -> Value {
        serde_json::from_str::<Value>(&self.out).expect(&self.err)["error"].take()
    }
}

impl From<std::process::Output> for Ran {
    fn from(output: std::process::Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code().unwrap_or(-1), out: text(output.stdout), err: text(output.stderr) }
    }
}

/// Killed when it is dropped.
pub struct Process(Option<Child>);

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        Self(Some(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()))
    }

    /// Its stderr goes to a file, where it can be read while it runs.
    pub fn spawn_logged(command: &mut Command, log: &Path) -> Self {
        Self(Some(command.stdout(Stdio::piped()).stderr(std::fs::File::create(log).unwrap()).spawn().unwrap()))
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(self.0.as_ref().unwrap())
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    pub fn wait(mut self) -> Ran {
        self.0.take().unwrap().wait_with_output().unwrap().into()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let Some(mut child) = self.0.take() else { return };
        match child.try_wait() {
            Ok(Some(status)) if std::thread::panicking() => {
                let log = child.stderr.and_then(|it| std::io::read_to_string(it).ok()).unwrap_or_default();
                eprintln!("a process had already ended, with {status}:\n{log}");
            }
            _ => _ = (child.kill(), child.wait()),
        }
    }
}

pub struct Sandbox {
    directory: tempfile::TempDir,
    home: tempfile::TempDir,
    /// Given to every command, once a server here has had no token to save.
    token: OnceLock<String>,
}

impl Sandbox {
    pub fn new() -> Self {
        Self { directory: tempfile::tempdir().unwrap(), home: tempfile::tempdir().unwrap(), token: OnceLock::new() }
    }

    /// The `HOME` of its commands, which is outside its directory.
    pub fn home(&self) -> &Path {
        self.home.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
    }

    /// As `NAME.yaml`.
    pub fn flow(&self, name: &str, tasks: &str) {
        self.write(&format!("{name}.yaml"), flow(name, tasks));
    }

    pub fn lines(&self, name: &str) -> Vec<String> {
        std::fs::read_to_string(self.path(name)).unwrap_or_default().lines().map(str::to_owned).collect()
    }

    /// The arguments are split as a shell would.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_penstock"));
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("TMPDIR", self.directory.path());
        command.env("HOME", self.home()).envs(self.token.get().map(|token| ("PENSTOCK_TOKEN", token)));
        command.current_dir(self.directory.path()).stdin(Stdio::null()).args(shlex::split(arguments).unwrap());
        command
    }

    pub fn run(&self, arguments: &str) -> Ran {
        Ran::of(&mut self.command(arguments))
    }

    pub fn spawn(&self, arguments: &str) -> Process {
        Process::spawn(&mut self.command(arguments))
    }

    pub fn show(&self, id: &str) -> Value {
        self.run(&format!("show {id} --json")).json()
    }

    pub fn count(&self, query: &str) -> usize {
        let store = rusqlite::Connection::open(self.path("penstock.db")).unwrap();
        store.query_row(&format!("SELECT count(*) FROM {query}"), [], |row| row.get(0)).unwrap()
    }

    /// The server's requests carry an admin token. With `--require-tokens` or `--no-auth` among the arguments they
    /// carry none, because such a test is about access and chooses its own.
    pub async fn serve(&self, arguments: &str) -> Server {
        self.serve_with(arguments, &[]).await
    }

    pub async fn serve_with(&self, arguments: &str, variables: &[(&str, &str)]) -> Server {
        let listen = if arguments.contains("--listen") { "" } else { "--listen 127.0.0.1:0" };
        let mut command = self.command(&format!("serve --json {listen} {arguments}"));
        let mut server = Server::of(command.envs(variables.to_vec())).await;
        if arguments.contains("--require-tokens") || arguments.contains("--no-auth") {
            server.token = None;
        } else if server.token.is_none() {
            server.token = Some(self.token.get_or_init(|| self.create_admin_token(arguments)).clone());
        }
        server
    }

    /// What the operator of a store that came with tokens does, such as a backup that was restored.
    fn create_admin_token(&self, serve_arguments: &str) -> String {
        let store = serve_arguments.split_whitespace().skip_while(|word| *word != "--store").take(2);
        self.run(&format!("token create --role admin {}", Vec::from_iter(store).join(" "))).ok().to_owned()
    }
}

pub struct Server {
    pub process: Process,
    pub url: String,
    /// What its requests carry. At first, the one that it saved.
    pub token: Option<String>,
    http: reqwest::Client,
}

impl Server {
    /// The command is a `serve --json`.
    pub async fn of(command: &mut Command) -> Self {
        let (mut process, mut line) = (Process::spawn(command), String::new());
        BufReader::new(process.0.as_mut().unwrap().stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        let Ok(announced) = serde_json::from_str::<Value>(&line) else { panic!("{:#?}", process.wait()) };
        let url = announced["url"].as_str().expect(&line).replace("0.0.0.0", "127.0.0.1");
        let token =
            announced["token_file"].as_str().map(|file| std::fs::read_to_string(file).unwrap().trim().to_owned());
        Self { process, url, token, http: penstock::net::http_client().await.unwrap() }
    }

    /// `route` is a method and a path, as in `GET /healthz`.
    pub fn request(&self, route: &str, body: impl ToString) -> reqwest::RequestBuilder {
        let (method, path) = route.split_once(' ').unwrap();
        let request = self.http.request(method.parse().unwrap(), format!("{}{path}", self.url)).body(body.to_string());
        match &self.token {
            Some(token) => request.bearer_auth(token),
            None => request,
        }
    }

    pub async fn call(&self, route: &str, body: impl ToString) -> (u16, Value) {
        answer(self.request(route, body)).await
    }

    pub async fn get(&self, path: &str) -> Value {
        let (status, body) = self.call(&format!("GET {path}"), "").await;
        assert_eq!(status, 200, "{body}");
        body
    }

    pub async fn deploy(&self, name: &str, tasks: &str) {
        let (status, body) = self.call("POST /v1/flows", flow(name, tasks)).await;
        assert_eq!(status, 201, "{body}");
    }

    /// Gives the instance's path.
    pub async fn start(&self, start: Value) -> String {
        let (status, instance) = self.call("POST /v1/instances", start).await;
        assert_eq!(status, 201, "{instance}");
        format!("/v1/instances/{}", instance["id"].as_str().unwrap())
    }
}

/// Also checks that every failure is a problem.
pub async fn answer(request: reqwest::RequestBuilder) -> (u16, Value) {
    let response = request.send().await.unwrap();
    let (status, kind) = (response.status().as_u16(), response.headers().get("content-type").cloned());
    let text = response.text().await.unwrap();
    let body: Value = serde_json::from_str(&text).unwrap_or(text.into());
    if status >= 400 {
        assert_eq!((kind.unwrap().to_str().unwrap(), &body["status"]), ("application/problem+json", &status.into()));
        assert!(body["detail"].is_string() && body["title"].is_string() && body["type"].is_string(), "{body}");
    }
    (status, body)
}

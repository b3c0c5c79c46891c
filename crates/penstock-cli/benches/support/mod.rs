//! A real server in a scratch directory, and the figures that the benchmarks print.

#![allow(dead_code, reason = "each benchmark uses a part of it")]

pub mod copies;

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use penstock::BoxError;
use penstock_store::{Batch, Checkpoint, Claim, Commits, Line, NewHost, Next, Priority, SqliteStore};
use serde_json::Value;

pub type Result<T> = std::result::Result<T, BoxError>;

/// The large size: a million, or the first argument that is a number.
pub fn many() -> usize {
    std::env::args().find_map(|argument| argument.parse().ok()).unwrap_or(1_000_000)
}

/// The names of the cases to run, among `all`: those that are given as arguments, or else every one.
pub fn chosen<const N: usize>(all: [&str; N]) -> Vec<&str> {
    let named = Vec::from_iter(all.into_iter().filter(|name| std::env::args().any(|argument| argument == *name)));
    if named.is_empty() { all.into() } else { named }
}

pub fn flow(name: &str, tasks: &str) -> String {
    format!("document: {{ dsl: '1.0.3', namespace: bench, name: {name}, version: '1.0.0' }}\ndo:\n{tasks}")
}

pub struct Server {
    process: Child,
    directory: PathBuf,
    url: String,
    token: String,
    http: reqwest::Client,
}

pub fn penstock(directory: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_penstock"));
    command.current_dir(directory).env("XDG_STATE_HOME", directory).stderr(Stdio::null());
    command
}

impl Server {
    pub async fn start(directory: &Path, settings: &[&str]) -> Result<Self> {
        let http = penstock::net::http_client().await?;
        let mut command = penstock(directory);
        command.args(["serve", "--json", "--listen", "127.0.0.1:0"]).args(settings.iter().flat_map(|it| ["--set", it]));
        let (mut process, mut line) = (command.stdout(Stdio::piped()).spawn()?, String::new());
        BufReader::new(process.stdout.as_mut().ok_or("no stdout")?).read_line(&mut line)?;
        let announced = serde_json::from_str::<Value>(&line)?;
        let url = announced["url"].as_str().ok_or("no address")?.to_owned();
        let token = std::fs::read_to_string(announced["token_file"].as_str().ok_or("no token")?)?.trim().to_owned();
        Ok(Self { process, directory: directory.to_owned(), url, token, http })
    }

    pub async fn post(&self, path: &str, body: impl ToString) -> Result<Value> {
        self.send(self.http.post(format!("{}{path}", self.url)).body(body.to_string())).await
    }

    pub async fn get(&self, path: &str) -> Result<Value> {
        self.send(self.http.get(format!("{}{path}", self.url))).await
    }

    async fn send(&self, request: reqwest::RequestBuilder) -> Result<Value> {
        Ok(serde_json::from_slice(&request.bearer_auth(&self.token).send().await?.error_for_status()?.bytes().await?)?)
    }

    /// Starts low instances with `penstock start --inputs`, each with about 100 bytes of input.
    pub fn start_many(&self, flow: &str, numbers: std::ops::Range<usize>) -> Result<Child> {
        let line = |number| format!("{{\"number\": {number}, \"pad\": \"{:080}\"}}\n", number);
        std::fs::write(self.directory.join("inputs.jsonl"), numbers.map(line).collect::<String>())?;
        let arguments = ["start", flow, "--inputs", "inputs.jsonl", "--priority", "low", "--server", &self.url];
        Ok(penstock(&self.directory).args(arguments).stdout(Stdio::null()).spawn()?)
    }

    /// What it has passed to `write`, in all.
    pub fn bytes_written(&self) -> Result<u64> {
        self.figure("io", "wchar")
    }

    /// `VmRSS` now, or its peak `VmHWM`. Linux only.
    pub fn mebibytes(&self, field: &str) -> Result<u64> {
        Ok(self.figure("status", field)? / 1024)
    }

    fn figure(&self, file: &str, field: &str) -> Result<u64> {
        let text = std::fs::read_to_string(format!("/proc/{}/{file}", self.process.id()))?;
        let line = text.lines().find(|line| line.starts_with(field)).ok_or("no such field")?;
        Ok(line.split_whitespace().nth(1).unwrap_or_default().parse()?)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = (self.process.kill(), self.process.wait());
    }
}

pub fn finished(mut child: Child) -> Result<()> {
    if child.wait()?.success() { Ok(()) } else { Err("the bulk start failed".into()) }
}

pub fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

pub fn percentiles(mut samples: Vec<Duration>) -> String {
    samples.sort();
    let at = |percent: usize| samples[(samples.len() * percent).div_ceil(100) - 1].as_secs_f64() * 1000.0;
    format!("p50 {:.2} ms, p99 {:.2} ms ({} samples)", at(50), at(99), samples.len())
}

/// What a busy host commits for each instance: one completion, one claim and a poll of the queue.
pub async fn claims(path: &Path, line: Line) -> Result<String> {
    let store = SqliteStore::open(path).await?;
    let (lease, delegation) = (Duration::from_secs(3600), Default::default());
    let host = store
        .join(NewHost { name: "bench".to_owned(), offers: Vec::new(), background_workers: 1, lease, delegation })
        .await?;
    let (mut samples, mut checkpoints) = (Vec::new(), Vec::new());
    for _ in 0..500 {
        let claims = vec![Claim { priority: Priority::Low, line, count: 1 }];
        let group = Batch { host: Some(host), checkpoints, claims, queue_poll: Some(129), ..Batch::default() };
        let began = Instant::now();
        let claimed = store.commit(Arc::new(group)).await?.claims.concat().pop().ok_or("nothing was claimed")?;
        samples.push(began.elapsed());
        let next = Next::Complete { output: "null".to_owned() };
        checkpoints = vec![Checkpoint::new(claimed.id, claimed.revision, next)];
    }
    Ok(percentiles(samples))
}

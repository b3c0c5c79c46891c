//! `run.shell` and `run.script`: code under `/bin/sh` or an interpreter, in a process group of its own.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use penstock_flow::action::{Language, ShellCommand, ShellOutput};
use penstock_flow::redact::{excerpt, hide};
use penstock_flow::{Fault, Standard, Value};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, ChildStdin, Command};
use uuid::Uuid;

use super::MAX_OUTPUT;

/// How much of the end of stderr an error quotes, in characters.
const QUOTED: usize = 4000;

const SPAWN_TRIES: usize = 600;
const SPAWN_GAP: std::time::Duration = std::time::Duration::from_millis(100);

/// Kills the whole group, unless its leader has been waited for: until then its id cannot pass to another process.
struct Group(Child);

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(leader) = self.0.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            _ = kill_process_group(leader, Signal::KILL);
        }
    }
}

/// The program, and the arguments that come before the task's own.
fn invocation(language: Option<Language>, code: &str) -> (&'static str, Vec<String>) {
    match language {
        None => ("/bin/sh", vec!["-c".into(), code.into(), "sh".into()]),
        Some(Language::Python) => ("python3", vec!["-c".into(), code.into()]),
        // The name stands where a file's would, so that `process.argv` is as usual.
        Some(Language::JavaScript) => ("node", vec![format!("--eval={code}\n"), "--".into(), "script".into()]),
    }
}

/// With a language, the command is code in that language.
pub(super) async fn run(shell: ShellCommand, language: Option<Language>, key: Uuid) -> Result<Value, Fault> {
    let (program, lead) = invocation(language, &shell.command);
    let what = if language.is_some() { "script" } else { "command" };
    let failed = |error: io::Error| Standard::Runtime.fault(format!("cannot run the {what} with {program}: {error}"));
    let mut child = spawn_when_able(|| spawn(program, &lead, &shell, key)).await.map_err(failed)?;
    let feeding = feed(child.stdin.take(), shell.stdin);
    let Some(wanted) = shell.output else {
        tokio::spawn(async move { tokio::join!(feeding, child.wait()) });
        return Ok(Value::Null);
    };
    let (stdout, stderr) = (read(child.stdout.take()), read(child.stderr.take()));
    let mut group = Group(child);
    let ((), stdout, stderr) = tokio::try_join!(feeding, stdout, stderr).map_err(failed)?;
    let status = group.0.wait().await.map_err(failed)?;
    // As a shell reports a death by signal.
    let code = i64::from(status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)));
    Ok(match wanted {
        ShellOutput::Code => code.into(),
        ShellOutput::All => {
            let [stdout, stderr] = [stdout, stderr].map(|text| if code == 0 { text } else { hide(&text) });
            Value::object([("code", code.into()), ("stdout", stdout.into()), ("stderr", stderr.into())])
        }
        _ if code != 0 => {
            let tail = excerpt(&stderr, stderr.char_indices().nth_back(QUOTED).map_or(0, |(at, _)| at)..stderr.len());
            let detail = format!("the {what} exited with code {code}{}{tail}", if tail.is_empty() { "" } else { ": " });
            return Err(Standard::Runtime.fault(detail).with_title("Command failed"));
        }
        ShellOutput::Stdout => stdout.into(),
        ShellOutput::Stderr => stderr.into(),
        ShellOutput::None => Value::Null,
    })
}

/// A host that is out of files or processes is only busy, and that is no fault of the task's.
async fn spawn_when_able(spawn: impl Fn() -> io::Result<Child>) -> io::Result<Child> {
    for _ in 0..SPAWN_TRIES {
        match spawn() {
            Err(error) if matches!(Errno::from_io_error(&error), Some(Errno::MFILE | Errno::NFILE | Errno::AGAIN)) => {
                tokio::time::sleep(SPAWN_GAP).await;
            }
            spawned => return spawned,
        }
    }
    spawn()
}

fn spawn(program: &str, lead: &[String], shell: &ShellCommand, key: Uuid) -> io::Result<Child> {
    if let Some((name, _)) = shell.environment.iter().find(|(name, _)| name.is_empty() || name.contains('=')) {
        return Err(io::Error::other(format!("`{name}` cannot be the name of an environment variable")));
    }
    let mut command = Command::new(program);
    // The host's own settings may hold credentials.
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"PENSTOCK_")) {
        command.env_remove(name);
    }
    command.env_remove("PGPASSWORD");
    let output = || if shell.output.is_some() { Stdio::piped() } else { Stdio::null() };
    command.args(lead).args(&shell.arguments);
    command.env("PENSTOCK_IDEMPOTENCY_KEY", key.to_string()).envs(shell.environment.iter().cloned());
    command.stdin(Stdio::piped()).stdout(output()).stderr(output()).process_group(0).spawn()
}

async fn feed(stdin: Option<ChildStdin>, text: String) -> io::Result<()> {
    let Some(mut stdin) = stdin else { return Ok(()) };
    // A command is free not to read its input.
    let written = stdin.write_all(text.as_bytes()).await;
    written.or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
}

async fn read(stream: Option<impl AsyncRead + Unpin>) -> io::Result<String> {
    let mut bytes = Vec::new();
    if let Some(stream) = stream {
        stream.take(MAX_OUTPUT as u64 + 1).read_to_end(&mut bytes).await?;
    }
    if bytes.len() > MAX_OUTPUT {
        return Err(io::Error::other(format!("its output is larger than the limit of {} MiB", MAX_OUTPUT >> 20)));
    }
    Ok(String::from_utf8_lossy(&bytes).trim_end_matches('\n').to_owned())
}

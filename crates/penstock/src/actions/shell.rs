//! `run.shell` and `run.script`: code under `/bin/sh` or an interpreter, in a process group of its own.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use penstock_flow::action::{Language, ShellCommand, ShellOutput};
use penstock_flow::bounds::too_large;
use penstock_flow::redact::{excerpt, hide, hide_in_data};
use penstock_flow::{Fault, Standard, Value};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};

use crate::buffers::Buffers;

/// How much of the end of stderr an error quotes, in characters.
const QUOTED: usize = 4000;

const SPAWN_TRIES: usize = 600;
const SPAWN_GAP: std::time::Duration = std::time::Duration::from_millis(100);

pub(super) struct Runner {
    /// The most that is read of one stream.
    pub max_output: usize,
    pub buffers: Buffers,
}

/// Kills the whole group, unless its leader has been waited for: until then its id cannot pass to another process.
struct Group(Child);

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(leader) = self.0.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            _ = kill_process_group(leader, Signal::KILL);
        }
    }
}

/// A process in a command's group that kills the group once its stdin closes, as that does however the host ends.
fn watchdog(leader: &Child) -> Option<(Child, Option<ChildStdin>)> {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", "read line; kill -s KILL 0"]).env_clear().process_group(leader.id()?.try_into().ok()?);
    let mut dog = command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().ok()?;
    // Waiting for a child would close it.
    let leash = dog.stdin.take();
    Some((dog, leash))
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
pub(super) async fn run(
    runner: &Runner,
    shell: ShellCommand,
    language: Option<Language>,
    key: &str,
) -> Result<Value, Fault> {
    let (program, lead) = invocation(language, &shell.command);
    let what = if language.is_some() { "script" } else { "command" };
    let failed = |error: io::Error| {
        let is_long = error.kind() == io::ErrorKind::ArgumentListTooLong;
        let help = if is_long { "; the code and each argument may have 128 KiB, so use a file or `stdin`" } else { "" };
        Standard::Runtime.fault(format!("cannot run the {what} with {program}: {error}{help}"))
    };
    let mut child = spawn_when_able(|| spawn(program, &lead, &shell, key)).await.map_err(failed)?;
    let Some(wanted) = shell.output else {
        let stdin = child.stdin.take();
        let feeding = async move { feed(stdin, &shell.stdin).await };
        tokio::spawn(async move { tokio::join!(feeding, child.wait()) });
        return Ok(Value::Null);
    };
    let feeding = feed(child.stdin.take(), &shell.stdin);
    let reading = read(runner, child.stdout.take().zip(child.stderr.take()));
    let (watchdog, mut group) = (watchdog(&child), Group(child));
    let ((), [stdout, stderr]) = tokio::try_join!(feeding, reading).map_err(failed)?;
    let status = group.0.wait().await.map_err(failed)?;
    // What the command left in the background on purpose lives on.
    if let Some((mut dog, _leash)) = watchdog {
        _ = dog.kill().await;
    }
    // As a shell reports a death by signal.
    let code = i64::from(status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)));
    Ok(match wanted {
        ShellOutput::Code => code.into(),
        ShellOutput::All => {
            // What a failed command writes to stderr is an error's message. Its stdout is still data, as `diff`'s is.
            let stderr = if code == 0 { stderr } else { hide(&stderr) };
            let stdout = if code != 0 && is_given_secret(&shell) { hide_in_data(&stdout) } else { stdout };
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

fn is_given_secret(shell: &ShellCommand) -> bool {
    let variables = shell.environment.iter().map(|(_, text)| text);
    let mut given = [&shell.command, &shell.stdin].into_iter().chain(&shell.arguments).chain(variables);
    given.any(|text| hide_in_data(text) != *text)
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

fn spawn(program: &str, lead: &[String], shell: &ShellCommand, key: &str) -> io::Result<Child> {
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
    command.env("PENSTOCK_IDEMPOTENCY_KEY", key).envs(shell.environment.iter().cloned());
    command.stdin(Stdio::piped()).stdout(output()).stderr(output()).process_group(0).spawn()
}

async fn feed(stdin: Option<ChildStdin>, text: &str) -> io::Result<()> {
    let Some(mut stdin) = stdin else { return Ok(()) };
    // A command is free not to read its input.
    let written = stdin.write_all(text.as_bytes()).await;
    written.or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
}

/// Both streams share their room, or each could wait for the other's.
async fn read(runner: &Runner, streams: Option<(ChildStdout, ChildStderr)>) -> io::Result<[String; 2]> {
    let Some((mut stdout, mut stderr)) = streams else { return Ok(Default::default()) };
    let (mut read, mut is_open, mut room) = ([Vec::new(), Vec::new()], [true; 2], runner.buffers.room());
    loop {
        let [out, err] = &mut read;
        tokio::select! {
            count = stdout.read_buf(out), if is_open[0] => is_open[0] = count? > 0,
            count = stderr.read_buf(err), if is_open[1] => is_open[1] = count? > 0,
            else => break,
        }
        if out.len().max(err.len()) > runner.max_output {
            return Err(io::Error::other(format!("its output is {}", too_large("process_output", runner.max_output))));
        }
        room.grow_to(out.len() + err.len()).await;
    }
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim_end_matches('\n').to_owned();
    Ok(read.map(|bytes| penstock_flow::pace::heavy(bytes.len(), || text(&bytes))))
}

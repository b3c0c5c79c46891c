//! `run.shell` and `run.script`: code under `/bin/sh` or an interpreter, in a process group of its own.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use penstock_flow::action::{Language, ShellCommand, ShellOutput, unreadable};
use penstock_flow::redact::{excerpt, hide, hide_in_data};
use penstock_flow::{Fault, Standard, Value};
use rustix::io::Errno;
use tokio::process::{Child, Command};

use super::process_group::{Exit, Supervisor, feed};

/// How much of the end of stderr an error quotes, in characters.
const QUOTED: usize = 4000;

const SPAWN_TRIES: usize = 600;
const SPAWN_GAP: std::time::Duration = std::time::Duration::from_millis(100);

/// The program, and the arguments that come before the task's own.
fn invocation(language: Option<Language>, shell: &ShellCommand) -> (&'static str, Vec<String>) {
    let code = shell.command.as_str();
    match language {
        None => ("/bin/sh", vec!["-c".into(), shell.shell_code(), "sh".into()]),
        Some(Language::Python) => ("python3", vec!["-c".into(), code.into()]),
        // The name stands where a file's would, so that `process.argv` is as usual.
        Some(Language::JavaScript) => ("node", vec![format!("--eval={code}\n"), "--".into(), "script".into()]),
    }
}

/// With a language, the command is code in that language.
pub(super) async fn run(
    supervisor: &Supervisor,
    shell: ShellCommand,
    language: Option<Language>,
    key: &str,
) -> Result<Value, Fault> {
    let (program, lead) = invocation(language, &shell);
    let what = if language.is_some() { "script" } else { "command" };
    let failed = |error: io::Error| {
        let is_long = error.kind() == io::ErrorKind::ArgumentListTooLong;
        let help = if is_long { "; the code and each argument may have 128 KiB, so use a file or `stdin`" } else { "" };
        Standard::Runtime.fault(format!("cannot run the {what} with {program}: {error}{help}"))
    };
    supervisor.earlier_attempt_exited(key).await;
    let mut child = spawn_when_able(|| spawn(program, &lead, &shell, key)).await.map_err(failed)?;
    let Some(wanted) = shell.output else {
        let stdin = child.stdin.take();
        let feeding = async move { feed(stdin, &shell.stdin).await };
        tokio::spawn(async move { tokio::join!(feeding, child.wait()) });
        return Ok(Value::Null);
    };
    let Exit { status, output } = supervisor.supervise(child, shell.stdin.clone(), key).await.map_err(failed)?;
    // As a shell reports a death by signal.
    let code = i64::from(status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)));
    // Only a stream that is the task's data must be exact. A message may lose a stray byte.
    let data = match wanted {
        ShellOutput::Stdout | ShellOutput::All if code == 0 => &output[0][..],
        ShellOutput::Stderr if code == 0 => &output[1][..],
        _ => &[],
    };
    if str::from_utf8(data).is_err() {
        let help = "pipe it through `iconv -t utf-8` or `base64`, or set `return: none`";
        let detail = format!("the {what} succeeded, but its output is not UTF-8; {help}");
        return Err(unreadable(detail).with_title("Unreadable output"));
    }
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim_end_matches('\n').to_owned();
    let [stdout, stderr] = output.map(|bytes| penstock_flow::expr::pace::heavy(bytes.len(), || text(&bytes)));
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
    let is_setting =
        |name: &[u8]| name.starts_with(b"PENSTOCK_") || name.starts_with(b"OTEL_") && name.ends_with(b"_HEADERS");
    for (name, _) in std::env::vars_os().filter(|(name, _)| is_setting(name.as_encoded_bytes())) {
        command.env_remove(name);
    }
    command.env_remove("PGPASSWORD");
    let output = || if shell.output.is_some() { Stdio::piped() } else { Stdio::null() };
    command.args(lead).args(&shell.arguments);
    command.env("PENSTOCK_IDEMPOTENCY_KEY", key).envs(shell.environment.iter().cloned());
    command.stdin(Stdio::piped()).stdout(output()).stderr(output()).process_group(0).spawn()
}

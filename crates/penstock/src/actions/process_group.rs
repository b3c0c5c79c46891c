//! Sees a command's process to its end, and stops its whole process group if the action is dropped first.

use std::collections::HashSet;
use std::io;
use std::os::fd::AsFd;
use std::process::{ExitStatus, Stdio};

use penstock_flow::expr::bounds::too_large;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::sync::{oneshot, watch};

use crate::net::buffers::{Buffers, Room};

/// How long a process has between SIGTERM and SIGKILL.
const GRACE_SECONDS: u32 = 5;

#[derive(Clone)]
pub(super) struct Supervisor {
    /// The most that is read of one stream.
    max_output: usize,
    buffers: Buffers,
    /// The idempotency keys of the commands that have had SIGTERM, and have yet to exit.
    stopping: watch::Sender<HashSet<String>>,
}

pub(super) struct Exit {
    pub status: ExitStatus,
    /// Its stdout and its stderr.
    pub output: [Vec<u8>; 2],
}

impl Supervisor {
    pub fn new(max_output: usize, buffers: Buffers) -> Self {
        Self { max_output, buffers, stopping: watch::Sender::default() }
    }

    /// Waits for an earlier attempt of an action to exit, since that may hold a lock which the next one needs.
    pub async fn earlier_attempt_exited(&self, key: &str) {
        _ = self.stopping.subscribe().wait_for(|keys| !keys.contains(key)).await;
    }

    /// The process must lead a group, and have pipes for its three streams.
    pub async fn supervise(&self, mut leader: Child, stdin: String, key: &str) -> io::Result<Exit> {
        let (Some(mut stdout), Some(mut stderr)) = (leader.stdout.take(), leader.stderr.take()) else {
            return Err(io::Error::other("its output has no pipe"));
        };
        let (supervisor, key, (mut reply, exit)) = (self.clone(), key.to_owned(), oneshot::channel());
        let mut watchdog = Watchdog::join(&leader);
        // A task of its own outlives the action, so that a process can still write while it cleans up.
        tokio::spawn(async move {
            let result = tokio::select! {
                result = supervisor.read_until_exit(&mut leader, &stdin, &mut stdout, &mut stderr) => result,
                () = reply.closed() => Err(io::ErrorKind::Interrupted.into()),
            };
            let is_stopped = result.is_err();
            if is_stopped {
                supervisor.stopping.send_modify(|keys| _ = keys.insert(key.clone()));
                terminate(&leader, watchdog.as_mut()).await;
            } else if let Some(watchdog) = &mut watchdog {
                // What the command left in the background on purpose lives on.
                _ = watchdog.process.kill().await;
            }
            _ = reply.send(result);
            let exited = async {
                _ = leader.wait().await;
                supervisor.stopping.send_if_modified(|keys| is_stopped && keys.remove(&key));
            };
            // A closed pipe would end a process in the background with SIGPIPE.
            tokio::join!(exited, discard(stdout), discard(stderr));
        });
        exit.await.map_err(io::Error::other)?
    }

    /// Ends with the leader, though a process in the background may keep the pipes open.
    async fn read_until_exit(
        &self,
        leader: &mut Child,
        stdin: &str,
        stdout: &mut ChildStdout,
        stderr: &mut ChildStderr,
    ) -> io::Result<Exit> {
        let mut feeding = std::pin::pin!(feed(leader.stdin.take(), stdin));
        // Both streams share their room, or each could wait for the other's.
        let (mut output, mut room) = ([Vec::new(), Vec::new()], self.buffers.room());
        let (mut is_open, mut is_fed) = ([true; 2], false);
        let status = loop {
            let [out, err] = &mut output;
            tokio::select! {
                fed = &mut feeding, if !is_fed => is_fed = fed.map(|()| true)?,
                count = stdout.read_buf(out), if is_open[0] => is_open[0] = count? > 0,
                count = stderr.read_buf(err), if is_open[1] => is_open[1] = count? > 0,
                status = leader.wait() => break status?,
            }
            self.make_room(&output, &mut room).await?;
        };
        read_buffered(stdout, &mut output[0]).await?;
        read_buffered(stderr, &mut output[1]).await?;
        self.make_room(&output, &mut room).await?;
        Ok(Exit { status, output })
    }

    async fn make_room(&self, [out, err]: &[Vec<u8>; 2], room: &mut Room) -> io::Result<()> {
        if out.len().max(err.len()) > self.max_output {
            return Err(io::Error::other(format!("its output is {}", too_large("process_output", self.max_output))));
        }
        room.grow_to(out.len() + err.len()).await;
        Ok(())
    }
}

/// A shell within a command's group. Given a line, it sends the group SIGTERM, and SIGKILL after the grace, even if the
/// host has exited by then. If its stdin closes first, as it does however the host ends, it sends SIGKILL at once.
struct Watchdog {
    process: Child,
    /// Kept apart, because waiting for a child closes its stdin.
    stdin: ChildStdin,
}

impl Watchdog {
    fn join(leader: &Child) -> Option<Self> {
        let code =
            format!("trap '' TERM TTIN TTOU; read line && kill -s TERM 0 && sleep {GRACE_SECONDS}; kill -s KILL 0");
        let mut command = Command::new("/bin/sh");
        command.args(["-c", &code]).env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command.process_group(leader.id()?.try_into().ok()?);
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().ok()?;
        Some(Self { stdin: process.stdin.take()?, process })
    }
}

async fn terminate(leader: &Child, watchdog: Option<&mut Watchdog>) {
    let is_asked = match watchdog {
        Some(watchdog) => watchdog.stdin.write_all(b"\n").await.is_ok(),
        None => false,
    };
    // The group may be stopped, its watchdog too, and a stopped process heeds no SIGTERM.
    let signal = if is_asked { Signal::CONT } else { Signal::KILL };
    // A leader has an id until it is waited for, and until then that id cannot pass to another group.
    if let Some(group) = leader.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
        _ = kill_process_group(group, signal);
    }
}

pub(super) async fn feed(stdin: Option<ChildStdin>, text: &str) -> io::Result<()> {
    let Some(mut stdin) = stdin else { return Ok(()) };
    // A command is free not to read its input.
    let written = stdin.write_all(text.as_bytes()).await;
    written.or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
}

/// Reads what a pipe holds now, and waits for no more.
async fn read_buffered(pipe: &mut (impl AsyncRead + AsFd + Unpin), output: &mut Vec<u8>) -> io::Result<usize> {
    let held = rustix::io::ioctl_fionread(&*pipe)?;
    pipe.take(held).read_to_end(output).await
}

async fn discard(mut pipe: impl AsyncRead + Unpin) {
    _ = tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await;
}

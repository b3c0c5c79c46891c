//! Ctrl-C, SIGTERM, and a terminal that is closed.

use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::failure::{Failure, Result};

/// From the time that it is made, these signals no longer end the process by themselves.
pub struct Signals {
    interrupt: Signal,
    terminate: Signal,
    hang_up: Option<Signal>,
}

impl Signals {
    pub fn catch() -> Result<Self> {
        let catch = |kind| signal(kind).map_err(Failure::failed);
        // Only on a terminal, because catching it would undo `nohup`.
        let hang_up = crate::terminal::is_watched().then(|| catch(SignalKind::hangup())).transpose()?;
        Ok(Self { hang_up, interrupt: catch(SignalKind::interrupt())?, terminate: catch(SignalKind::terminate())? })
    }

    /// Gives the exit code by which a shell tells that signal.
    pub async fn next(&mut self) -> u8 {
        tokio::select! {
            _ = self.interrupt.recv() => 130,
            _ = self.terminate.recv() => 143,
            Some(()) = async { self.hang_up.as_mut()?.recv().await } => 129,
        }
    }
}

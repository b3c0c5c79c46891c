//! Turns the children that the machine asks for into starts, which go with the parent's next snapshot.

use std::collections::HashSet;

use penstock_flow::machine::{Awaited, Child, Effects};
use penstock_flow::{Fault, Standard};
use penstock_store::{ChildCommand, Lineage, Start};
use uuid::Uuid;

use super::{Driver, Halt, STORE_RETRY};
use crate::error::Error;
use crate::host::starts::{level, queued};
use crate::host::{HostMode, StartOptions};

/// A flow that starts itself would otherwise fill the store.
const MAX_DEPTH: u16 = 32;

impl Driver<'_> {
    /// Tells whether it refused any.
    pub(super) async fn prepare_children(&mut self) -> Result<bool, Halt> {
        let mut has_refused = false;
        for child in std::mem::take(&mut self.effects.children) {
            match self.prepare(&child).await? {
                Ok(start) => {
                    self.handle.own([start.id].into_iter());
                    self.children.push(start);
                }
                Err(fault) => {
                    self.machine.refuse_child(child.id, &fault);
                    has_refused = true;
                }
            }
        }
        Ok(has_refused)
    }

    async fn prepare(&mut self, child: &Child) -> Result<Result<Start, Fault>, Halt> {
        let (host, own) = (&self.handle.host, &self.handle.lineage);
        let refuse = |kind: Standard, detail: String| Ok(Err(kind.fault(detail).with_title("Child not started")));
        if own.depth >= MAX_DEPTH {
            let detail = format!("children are nested deeper than the limit of {MAX_DEPTH}; does a flow start itself?");
            return refuse(Standard::Runtime, detail);
        }
        let reference =
            child.version.as_ref().map_or(child.flow.clone(), |version| format!("{}@{version}", child.flow));
        let chosen = loop {
            match host.flows.by_name(&reference).await {
                Ok(chosen) => break chosen,
                Err(Error::Store(error)) => tracing::warn!("{error}"),
                Err(error) => return refuse(Standard::Configuration, error.to_string()),
            }
            tokio::time::sleep(STORE_RETRY).await;
            self.handle.verdict()?;
        };
        let options = StartOptions { fairness_key: own.fairness_key.clone(), ..StartOptions::default() };
        let start = match host.tags(&chosen.flow, &child.input, &options) {
            Ok(tags) => queued(child.id, &chosen, &child.input, tags, host.clock.now()),
            Err(error) => return refuse(Standard::Expression, error.to_string()),
        };
        let (inherited, declared) = (self.handle.priority()?, chosen.flow.priority.map(level));
        let declared = declared.filter(|level| !child.is_awaited || (*level as u8) < inherited as u8);
        let (parent, depth, is_quiet) = (Some(self.handle.id), own.depth + 1, own.is_quiet);
        let lineage = Lineage {
            parent,
            depth,
            is_awaited: child.is_awaited,
            is_quiet,
            trace: own.trace.clone(),
            origin: Some(child.origin.to_json()),
            ..start.lineage
        };
        Ok(Ok(Start {
            id: child.id,
            priority: declared.unwrap_or(inherited),
            lineage,
            key_seed: child.origin.key_seed(),
            ..start
        }))
    }

    /// Takes what the machine has asked of its children, for its next snapshot.
    pub(super) fn child_commands(&mut self) -> Vec<(Uuid, ChildCommand)> {
        let Effects { continued, abandoned, hurried, .. } = &mut self.effects;
        let hurried = HashSet::<Uuid>::from_iter(hurried.drain(..));
        let cancel = |id| (id, if hurried.contains(&id) { ChildCommand::CancelPromptly } else { ChildCommand::Cancel });
        let commands = continued.drain(..).map(|id| (id, ChildCommand::Continue));
        commands.chain(abandoned.drain(..).map(cancel)).collect()
    }

    /// What it has undone, which its parent needs for the keys of a child that takes its place.
    pub(super) fn origin_for_parent(&self) -> Option<String> {
        let origin = self.machine.origin();
        (self.handle.lineage.parent.is_some() && origin.has_cleanups()).then(|| origin.to_json())
    }

    /// After a load.
    pub(super) fn own_children(&self) {
        if self.handle.host.mode == HostMode::Own {
            let child = |awaited| if let Awaited::Child(id) = awaited { Some(id) } else { None };
            self.handle.own(self.machine.activities().into_iter().filter_map(|it| child(it.awaited)));
        }
    }
}

//! What the settings and an instance's start decide for it.

use std::time::Duration;

use penstock_flow::Flow;

use crate::encoding::Encoding;
use crate::settings::{Policy, Settings};

#[derive(Debug, Clone, Copy)]
pub(crate) struct Rules {
    pub policy: Policy,
    pub encoding: Encoding,
    /// That of the store, which every one of its hosts reads.
    pub format: u32,
    pub max_bytes: usize,
    pub max_inbox: usize,
    pub transaction_timeout: Duration,
    pub is_quick: bool,
    pub has_parent: bool,
    /// Its host lets idle instances go.
    pub may_unload: bool,
    /// Its flow reads a secret of the host that its team may not.
    pub has_ungranted_secret: bool,
}

impl Rules {
    /// For a stored instance with no parent, on a host that serves.
    pub fn new(settings: &Settings, flow: &Flow, format: u32, has_ungranted_secret: bool) -> Self {
        Self {
            policy: settings.persistence.policy_for(flow.residency),
            encoding: settings.persistence.encoding,
            format,
            max_bytes: settings.max.instance,
            max_inbox: settings.max.inbox,
            transaction_timeout: settings.persistence.transaction_timeout,
            is_quick: false,
            has_parent: false,
            may_unload: true,
            has_ungranted_secret,
        }
    }
}

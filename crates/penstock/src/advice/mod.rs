//! Advice from a host's settings, the deployed flows, and a sample of recent instances.
//!
//! The load is read from the store and not counted as it passes. So it covers every host, and costs a step nothing.

mod load;
mod persistence;
mod priorities;
mod runners;
mod upgrades;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use penstock_flow::Flow;
use penstock_flow::lint::advice::Code;

use self::load::Load;
use crate::Engine;
use crate::api::runners::{Pool, pools};
use crate::error::Error;
use crate::insight::COUNT_CAP;
use crate::insight::throttled::Throttled;
use crate::runtime::Host;
use crate::settings::Settings;

const STALEST: Duration = Duration::from_secs(60);

#[derive(Debug, Clone)]
pub struct Advice {
    pub code: Code,
    pub title: String,
    pub evidence: String,
    pub remedy: String,
    pub flow: Option<String>,
}

#[derive(Debug, Clone, Default)]
pub struct Report {
    pub advice: Vec<Advice>,
    /// Those that would have been given.
    pub silenced: BTreeSet<Code>,
}

/// All that advice goes by.
struct Case<'a> {
    settings: &'a Settings,
    /// The promoted version of each, or the highest if none is promoted.
    flows: BTreeMap<String, Arc<Flow>>,
    /// Those that take from the queue.
    hosts: usize,
    load: Load,
    pools: Vec<Pool>,
}

impl Advice {
    fn new(code: Code, title: &str, evidence: String, remedy: &str) -> Self {
        Self { code, title: title.to_owned(), evidence, remedy: remedy.to_owned(), flow: None }
    }

    fn about(self, flow: &str) -> Self {
        Self { flow: Some(flow.to_owned()), ..self }
    }
}

/// What `check` says of the deployed files.
fn of_files(case: &Case<'_>) -> Vec<Advice> {
    let all = case.flows.iter().flat_map(|(name, flow)| flow.advice.iter().map(move |it| (name, flow, it)));
    let piece = |(name, flow, it): (&String, &Arc<Flow>, &penstock_flow::Diagnostic)| {
        let (code, evidence) =
            (Code::parse(it.code.as_ref()?).ok()?, format!("version {}, line {}", flow.version, it.line));
        Some(Advice::new(code, &it.message, evidence, it.help.as_deref().unwrap_or("remove it")).about(name))
    };
    all.filter_map(piece).collect()
}

async fn examine(host: &Host) -> Result<Report, Error> {
    let mut versions = host.flows.list(None).await?.0;
    // The map keeps each flow's last version, and the sort is stable.
    versions.sort_by_key(|it| it.is_promoted);
    let in_use = BTreeMap::from_iter(versions.into_iter().map(|it| (it.flow, it.digest)));
    let mut flows = BTreeMap::new();
    for (name, digest) in in_use {
        flows.extend(host.flows.by_digest(digest).await.ok().map(|flow| (name, flow)));
    }
    let hosts = host.store.hosts().await?;
    let case = Case {
        settings: &host.settings,
        flows,
        hosts: hosts.iter().filter(|it| it.background_workers > 0).count(),
        load: Load::sample(host).await?,
        pools: pools(host, COUNT_CAP).await?,
    };
    let mut all = [
        runners::advise(&case),
        upgrades::advise(&hosts),
        priorities::advise(&case),
        persistence::advise(&case),
        of_files(&case),
    ]
    .concat();
    all.sort_by(|a, b| (a.code, &a.flow).cmp(&(b.code, &b.flow)));
    all.dedup_by(|a, b| (a.code, &a.flow) == (b.code, &b.flow));
    let (silenced, advice): (Vec<_>, _) = all.into_iter().partition(|it| {
        let flow = it.flow.as_ref().and_then(|name| case.flows.get(name));
        case.settings.silenced.contains(&it.code) || flow.is_some_and(|flow| flow.silenced.contains(&it.code))
    });
    Ok(Report { advice, silenced: silenced.into_iter().map(|it| it.code).collect() })
}

/// Spends little time on advice, however often it is asked.
/// It keeps its last report, so each set of namespaces needs an adviser of its own.
#[derive(Default)]
pub struct Adviser(tokio::sync::Mutex<Throttled<Report>>);

impl Adviser {
    pub async fn report(&self, engine: &Engine) -> Result<Report, Error> {
        self.0.lock().await.get(STALEST, examine(engine.host())).await
    }
}

//! What shows only on the store's own connection: its settings, and the work that its statements do.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use tempfile::TempDir;
use uuid::Uuid;

use super::sql::{Sql, only};
use crate::*;

const NOW: Micros = 1_000_000;

#[tokio::test]
async fn every_commit_is_synced_to_the_log() {
    let directory = TempDir::new().unwrap();
    // `synchronous` is not kept in the file, so it must be set at every opening.
    for _ in 0..2 {
        let store = SqliteStore::open(&directory.path().join("a.db")).await.unwrap();
        let db = store.shared.writer.lock();

        assert_eq!(db.one("PRAGMA journal_mode", [], only::<String>).unwrap(), "wal");
        assert_eq!(db.one("PRAGMA synchronous", [], only::<i64>).unwrap(), 2, "2 is FULL");
        assert_eq!(db.one("PRAGMA fullfsync", [], only::<i64>).unwrap(), 1);
    }
}

fn start(priority: Priority, claimed: bool) -> Start {
    let (id, input, (catalog, lineage, labels)) = (Uuid::now_v7(), "{}".into(), Default::default());
    let key = Some(id.into());
    Start {
        id,
        definition: [1; 32],
        catalog,
        key,
        input,
        priority,
        created_at: NOW,
        claimed,
        lineage,
        looks_back: false,
        key_seed: None,
        labels,
        admission: None,
        event: None,
    }
}

/// Its topic is its type.
fn event(id: Uuid, topic: Uuid) -> Event {
    Event {
        audience: Default::default(),
        source: "shop".into(),
        id: id.into(),
        kind: topic.into(),
        json: "{}".into(),
        raw: None,
        has_unique_id: false,
    }
}

#[derive(Debug)]
struct ByType;

impl Router for ByType {
    fn without_patterns(&self) -> Box<dyn Router> {
        Box::new(Self)
    }

    fn last_pattern(&self) -> i64 {
        0
    }

    fn learn(&self, _: Pattern) {}

    fn topics(&self, event: &Event, _: Micros) -> Vec<(Topic, bool)> {
        vec![(event.kind.parse::<Uuid>().unwrap().into_bytes(), true)]
    }
}

fn checkpoint(id: Uuid, wake_at: Option<Micros>, next: Next) -> Checkpoint {
    let event = event(id, Uuid::nil());
    let state = Some(State { wake_at, ..State::default() });
    let (topics, history) = (Some(vec![(*id.as_bytes(), true)]), Some(vec![0]));
    Checkpoint { state, history, events: vec![event], topics, ..Checkpoint::new(id, 0, next) }
}

/// Adds `count` instances to each line of each level, to the timers, to the host and to those that have ended.
fn load(batch: &mut Batch, count: usize) {
    for priority in Priority::ALL.into_iter().cycle().take(count * 3) {
        batch.starts.push(start(priority, false));
        for (wake_at, next) in [
            (None, Next::Preempt),
            (Some(NEVER - 1), Next::Release),
            (None, Next::Hold(Status::Running)),
            (None, Next::Complete { output: "1".into() }),
        ] {
            let start = start(priority, true);
            batch.checkpoints.push(checkpoint(start.id, wake_at, next));
            batch.starts.push(start);
        }
    }
}

/// The paths that must cost the same behind any backlog.
fn hot_batches(empty: &Batch) -> Vec<(&'static str, Batch)> {
    let starts = vec![start(Priority::Low, true), start(Priority::Low, true), start(Priority::Low, false)];
    let [sleeper, finisher, queued] = [0, 1, 2].map(|index| starts[index].id);
    let checkpoints = vec![
        checkpoint(sleeper, Some(NOW + 1), Next::Release),
        checkpoint(finisher, None, Next::Complete { output: "1".into() }),
    ];
    let claims = Line::ALL.map(|line| Claim { priority: Priority::Medium, line, count: 2 }).into();
    let commands = vec![Command::SetPriority(Priority::High).to(queued), Command::Delete.to(finisher)];
    let submissions = [None, Some(sleeper)].map(|to| Submission { event: event(Uuid::now_v7(), sleeper), to }).into();
    let purge = Some(Purge { audit: None, ended: Some(0), faulted: Some(0), events: Some(0), piece: 8 });
    vec![
        ("start", Batch { starts: starts.clone(), ..empty.clone() }),
        ("known key", Batch { starts: vec![Start { id: Uuid::nil(), ..starts[0].clone() }], ..empty.clone() }),
        ("checkpoint", Batch { checkpoints, renew_lease: true, ..empty.clone() }),
        ("fire timers", Batch { maintenance: true, now: NOW + 1, ..empty.clone() }),
        ("submission", Batch { submissions, ..empty.clone() }),
        ("purge", Batch { purge, ..empty.clone() }),
        ("claim", Batch { claims, ..empty.clone() }),
        ("adopt", Batch { adoptions: vec![queued], ..empty.clone() }),
        ("command", Batch { commands, ..empty.clone() }),
        ("queue_poll", Batch { queue_poll: Some(3), ..empty.clone() }),
    ]
}

struct Cost {
    name: &'static str,
    /// Of SQLite's virtual machine.
    steps: u64,
    /// The columns read by statements that had to be compiled.
    compiled: u64,
}

async fn costs_behind(backlog: usize) -> Vec<Cost> {
    let directory = TempDir::new().unwrap();
    let store = SqliteStore::open(&directory.path().join("a.db")).await.unwrap();
    let (flow, version) = ("shop/order".into(), "1.0.0".into());
    let definition = Definition {
        confined_to: None,
        format: format(),
        digest: [1; 32],
        flow,
        version,
        source: String::new(),
        needs: vec![],
    };
    store.deploy(definition, Listing::Add, Plan::default(), NOW).await.unwrap();
    let delegation = Delegation::default();
    let host = NewHost { name: "a".into(), offers: vec![], background_workers: 1, lease: Duration::MAX, delegation };
    let empty = Batch {
        host: Some(store.join(host).await.unwrap()),
        now: NOW,
        router: Some(Arc::new(ByType)),
        ..Batch::default()
    };
    let mut loading = empty.clone();
    load(&mut loading, backlog);
    store.commit(Arc::new(loading)).await.unwrap();

    // The lock is held to the end, so that the watcher's statements are not counted.
    let mut db = store.shared.writer.lock();
    let (steps, compiled) = (Arc::new(AtomicU64::new(0)), Arc::new(AtomicU64::new(0)));
    let (stepped, read) = (steps.clone(), compiled.clone());
    let on_step = move || {
        stepped.fetch_add(1, Relaxed);
        false
    };
    let on_compile = move |context: AuthContext<'_>| {
        read.fetch_add(matches!(context.action, AuthAction::Read { .. }).into(), Relaxed);
        Authorization::Allow
    };
    db.progress_handler(1, Some(on_step)).unwrap();
    db.authorizer(Some(on_compile)).unwrap();
    let measure = |(name, batch): (_, Batch)| {
        store.shared.apply(&db, rules::Work::Batch(&batch)).unwrap();
        Cost { name, steps: steps.swap(0, Relaxed), compiled: compiled.swap(0, Relaxed) }
    };
    let first_round: Vec<_> = hot_batches(&empty).into_iter().map(measure).collect();
    assert!(first_round[0].compiled > 0);
    let mut costs: Vec<_> = hot_batches(&empty).into_iter().map(measure).collect();
    let page = Filter { limit: 3, ..Filter::default() };
    let by_key = Filter { key: Some("unknown".into()), ..page.clone() };
    for (name, filter) in [
        ("list", page.clone()),
        ("list by status", Filter { status: Some(Status::Faulted), ..page }),
        ("list by key", by_key.clone()),
        ("list by key and flow", Filter { flow: Some("shop/order".into()), ..by_key.clone() }),
        ("list by key and status", Filter { status: Some(Status::Pending), ..by_key }),
    ] {
        super::read::instances(&db, &filter).unwrap();
        compiled.store(0, Relaxed);
        steps.store(0, Relaxed);
        super::read::instances(&db, &filter).unwrap();
        costs.push(Cost { name, steps: steps.load(Relaxed), compiled: compiled.load(Relaxed) });
    }
    costs
}

#[tokio::test]
async fn hot_paths_take_no_more_steps_behind_a_backlog() {
    for (few, many) in costs_behind(10).await.into_iter().zip(costs_behind(300).await) {
        assert!(few.steps > 0);
        // A row at the edge of an index costs a few steps more or fewer. A scan costs one or more for every row.
        assert!(many.steps <= few.steps + 10, "{}: {} steps, up from {}", few.name, many.steps, few.steps);
    }
}

#[tokio::test]
async fn hot_statements_are_compiled_once() {
    let again: Vec<_> = costs_behind(10).await.iter().filter(|it| it.compiled > 0).map(|it| it.name).collect();

    assert_eq!(again, [""; 0]);
}

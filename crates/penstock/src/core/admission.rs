//! What a start must wait for in the store, given its flow's `singleton`, `debounce` and schedule.

use penstock_flow::definition::admission as declared;
use penstock_flow::definition::schedule::{Overlap, Trigger};
use penstock_flow::{Flow, Timestamp, Value};
use penstock_store::{Admission, Alias, Debounce, Digest, Event, OnConflict};
use sha2::{Digest as _, Sha256};

/// For so many of its periods a schedule knows that a time has had its run, however soon retention deletes the run. A
/// backfill would otherwise run that time again.
const REMEMBERED_PERIODS: i64 = 100_000;

/// Why an instance is started.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) enum Occasion {
    /// A caller, an event or a parent asks for it.
    #[default]
    Request,
    /// A caller asks for it to begin at this time.
    Later(Timestamp),
    /// Its schedule is due for this time.
    Due(Timestamp),
    /// An operator asks for a run of its schedule, at this time.
    Triggered(Timestamp),
    Backfill(Timestamp),
    Rerun,
    /// Its original was a run of the flow's schedule.
    RerunOfScheduled,
}

impl Occasion {
    pub fn scheduled_at(self) -> Option<Timestamp> {
        match self {
            Self::Due(at) | Self::Triggered(at) | Self::Backfill(at) => Some(at),
            Self::Request | Self::Later(_) | Self::Rerun | Self::RerunOfScheduled => None,
        }
    }

    /// An operator who asks for one particular run must get it, and must not lose another by it.
    fn only_queues(self) -> bool {
        matches!(self, Self::Backfill(_) | Self::Rerun | Self::RerunOfScheduled)
    }
}

/// A key as the store has it. A flow's name has no space.
pub(crate) fn stored_key(flow: &str, key: &str) -> String {
    format!("{flow} {key}")
}

/// `None` for the line that a schedule's runs share.
pub(crate) fn own_key(stored: &str) -> Option<String> {
    stored.split_once(' ').map(|(_, key)| key.to_owned())
}

pub(crate) fn input_digest(input: &Value) -> Digest {
    Sha256::digest(input.to_canonical_json()).into()
}

/// What tells a caller's repeat of a start from a new one.
#[derive(Clone, Copy)]
pub(crate) enum Repeat<'a> {
    /// With the input that a repeat must have.
    ByKey(&'a str, &'a Value),
    /// It has no key, and its event has a source and an id.
    ByEvent(&'a Event),
}

/// `None` if the start is simply queued.
pub(crate) fn admission(
    flow: &Flow,
    declared::Admission { singleton, debounce }: declared::Admission,
    occasion: Occasion,
    repeat: Option<Repeat<'_>>,
    now: Timestamp,
) -> Option<Box<Admission>> {
    let is_plain = singleton.is_none() && debounce.is_none() && !matches!(repeat, Some(Repeat::ByEvent(_)));
    if is_plain && matches!(occasion, Occasion::Request | Occasion::Rerun) {
        return None;
    }
    let (name, mut admission) = (format!("{}/{}", flow.namespace, flow.name), Admission::default());
    if let Occasion::Later(at) = occasion {
        admission.start_at = Some(at.as_micros());
    }
    if let Some(debounce) = debounce.filter(|_| !occasion.only_queues()) {
        let latest_at = debounce.at_most.map(|span| (now + span).as_micros());
        admission.start_at = Some((now + debounce.quiet).as_micros());
        admission.debounce = Some(Debounce { key: stored_key(&name, &debounce.key), latest_at });
    }
    admission.singleton = match singleton {
        Some(singleton) => Some((stored_key(&name, &singleton.key), on_conflict(singleton.on_conflict, occasion))),
        None => line_of_schedule(flow, occasion).map(|on_conflict| (format!("{name}@schedule"), on_conflict)),
    };
    let may_join = admission.debounce.is_some() || matches!(admission.singleton, Some((_, OnConflict::Skip)));
    let with_set_times = flow.schedule.as_ref().filter(|it| !matches!(it.trigger, Trigger::After(_)));
    admission.alias = match (occasion, repeat, with_set_times) {
        (Occasion::Due(at), _, Some(schedule)) | (Occasion::Backfill(at), None, Some(schedule)) => {
            let period = schedule.next_after(at, at).map_or(0, |next| next.as_micros() - at.as_micros());
            let extra_life = period.saturating_mul(REMEMBERED_PERIODS);
            Some(Alias { name: format!("{name}@{}", at.as_micros()), input: None, extra_life })
        }
        (_, Some(Repeat::ByEvent(event)), _) => {
            let digest = input_digest(&Value::array([&*event.source, &*event.id].map(Value::from)));
            Some(Alias { name: format!("{name}@event-{}", hex::encode(digest)), input: Some(digest), extra_life: 0 })
        }
        (_, Some(Repeat::ByKey(key, input)), _) if may_join => {
            Some(Alias { name: stored_key(&name, key), input: Some(input_digest(input)), extra_life: 0 })
        }
        _ => None,
    };
    Some(admission.into())
}

fn on_conflict(declared: declared::OnConflict, occasion: Occasion) -> OnConflict {
    match declared {
        _ if matches!(occasion, Occasion::Backfill(_)) => OnConflict::GiveWay,
        _ if occasion.only_queues() => OnConflict::Queue,
        declared::OnConflict::Queue => OnConflict::Queue,
        declared::OnConflict::Skip => OnConflict::Skip,
        declared::OnConflict::Cancel => OnConflict::Cancel,
    }
}

/// The runs of a schedule that allows no overlap share one line, in which a backfill gives way to the others.
fn line_of_schedule(flow: &Flow, occasion: Occasion) -> Option<OnConflict> {
    let overlap = flow.schedule.as_ref().map(|schedule| schedule.overlap).filter(|it| *it != Overlap::Allow)?;
    match occasion {
        // Such a run begins on time, even while the one that it has cancelled cleans up.
        Occasion::Due(_) if overlap == Overlap::Cancel => None,
        Occasion::Due(_) | Occasion::Triggered(_) => Some(OnConflict::Queue),
        Occasion::Backfill(_) | Occasion::RerunOfScheduled => Some(OnConflict::GiveWay),
        Occasion::Request | Occasion::Later(_) | Occasion::Rerun => None,
    }
}

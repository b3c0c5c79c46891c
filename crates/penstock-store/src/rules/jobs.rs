//! Applies hosts' answers to due schedules and pending triggers. Each takes effect only while its cause stands.

use super::broadcasts::Allowances;
use super::unit::Unit;
use super::{events, messages, schedules, starts};
use crate::rows::statements;
use crate::rows::statements::events::mark_start;
use crate::rows::{Backend, Outcome};
use crate::{Cause, Command, Overlap, Started, Stop, SystemJob};

pub(super) async fn apply<'a, B: Backend>(
    unit: &mut Unit<'a, B>,
    jobs: &'a [SystemJob],
    allowances: &mut Allowances,
) -> Outcome<()> {
    if jobs.is_empty() {
        return Ok(());
    }
    unit.write().await?;
    schedules::load(unit, jobs.iter().map(|job| job.flow.as_str()).collect()).await?;
    let take = |job: &SystemJob| match job.cause {
        Cause::PendingTrigger(number) => Some(unit.db.send(statements::schedules::take_trigger(number))),
        Cause::Due { .. } => None,
    };
    let triggers = Vec::from_iter(jobs.iter().map(take));
    let asked = starts::ask(unit, jobs.iter().filter_map(|job| job.start.as_ref()).collect());
    let (mut prepared, mut announced) = (asked.prepare(unit).await?, Vec::new());
    for (job, trigger) in jobs.iter().zip(triggers) {
        let running = schedules::update(unit, &job.flow, |schedule, _| schedule.running).flatten();
        let is_put_off = running.is_some() && job.overlap == Overlap::Wait;
        let (stands, started_by) = match trigger {
            Some(answer) => unit.db.first(answer).await?.map_or((false, None), |event| (true, event)),
            None => (advance_schedule(unit, job, is_put_off), None),
        };
        let goes_on = stands && !is_put_off;
        announced.extend(job.event.as_ref().filter(|_| goes_on).map(|event| (event, None)));
        let Some(start) = &job.start else { continue };
        match (running, job.overlap) {
            _ if !goes_on => {
                prepared.skip_next();
                continue;
            }
            (Some(_), Overlap::Skip) => {
                schedules::update(unit, &job.flow, |schedule, _| schedule.skipped += 1);
                prepared.skip_next();
                continue;
            }
            (Some(last), Overlap::Cancel) => _ = messages::command(unit, last, Command::Stop(Stop::Cancel)).await?,
            _ => {}
        }
        let now = unit.now;
        match prepared.create_next(unit, None) {
            Some(Started::Created) => {}
            Some(Started::Joined(id)) => {
                let is_merged = start.admission.as_ref().is_some_and(|admission| admission.debounce.is_some());
                let merged_into = unit.record(id).filter(|_| is_merged).map(|record| record.identity.seq);
                unit.db.send_all(merged_into.zip(started_by).map(|(seq, event)| mark_start(seq, event, now)));
                schedules::update(unit, &job.flow, |schedule, _| {
                    // No run of its own will end, so a schedule that rests between runs counts from now.
                    schedule.due_at = schedule.rest.map(|rest| now + rest).or(schedule.due_at);
                    schedule.skipped += i64::from(!is_merged);
                });
                continue;
            }
            _ => continue,
        }
        if let Some(record) = unit.entry(start.id).map(|entry| &mut entry.record) {
            // The events that followed the one that started it count as if it had existed since.
            record.identity.after_event = started_by.unwrap_or(record.identity.after_event);
            (record.identity.is_exclusive, record.is_last_run) = (job.overlap != Overlap::Allow, true);
            let seq = record.identity.seq;
            unit.db.send_all(started_by.map(|event| mark_start(seq, event, now)));
        }
        schedules::update(unit, &job.flow, |schedule, digest| {
            (schedule.running, schedule.last_run, schedule.last_at) = (Some(start.id), Some(start.id), Some(now));
            // A schedule of format 1 does not know its level until then.
            if digest == start.definition {
                schedule.priority = start.priority;
            }
        });
    }
    events::submit(unit, announced, allowances).await.map(drop)
}

/// False unless the schedule is still due as the job says.
fn advance_schedule<B: Backend>(unit: &mut Unit<'_, B>, job: &SystemJob, is_put_off: bool) -> bool {
    let Cause::Due { definition, at, next_at } = job.cause else { return false };
    let advanced = schedules::update(unit, &job.flow, |schedule, digest| {
        let stands = digest == definition && schedule.due_at == Some(at) && !schedule.is_paused;
        if stands {
            (schedule.due_at, schedule.is_put_off) = (if is_put_off { Some(at) } else { next_at }, is_put_off);
        }
        stands
    });
    advanced == Some(true)
}

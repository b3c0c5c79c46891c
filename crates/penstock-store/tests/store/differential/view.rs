//! What a store answers and shows, as lines of text. Row numbers and the database's own clock are left out.

use crate::support::*;

pub fn of_receipt(mut receipt: Receipt) -> Vec<String> {
    for submitted in &mut receipt.submissions {
        if let Submitted::Sent { position, .. } = submitted {
            *position = position.signum();
        }
    }
    if let Some(queue_poll) = &mut receipt.queue_poll {
        queue_poll.next_lapse = None;
        // Each of these concerns one instance, so their order means nothing.
        queue_poll.commands.sort_by_key(|order| order.id);
        queue_poll.notifications.sort_by_key(|notification| (notification.id, notification.kind as u8));
    }
    let claimed = receipt.claims.iter_mut().flatten().chain(receipt.adoptions.iter_mut().flatten());
    claimed.filter_map(|it| it.messages.as_deref_mut()).for_each(rank_events);
    let (claims, queue_poll) = (std::mem::take(&mut receipt.claims), receipt.queue_poll.take());
    let claims = claims.iter().flatten().map(|claimed| format!("{claimed:?}"));
    claims.chain([format!("{receipt:?}"), format!("{queue_poll:?}")]).map(|line| without_event_numbers(&line)).collect()
}

pub async fn of_store(store: &impl Store) -> Vec<String> {
    let mut lines = Vec::new();
    for mut event in store.events(EventFilter { limit: 12, deliveries: 100, ..EventFilter::default() }).await.unwrap() {
        event.deliveries.sort_by_key(|delivery| delivery.instance);
        lines.push(format!("{:?}", EventRecord { position: 0, ..event }));
    }
    for record in store.instances(any()).await.unwrap() {
        if !matches!(record.status, Completed | Cancelled) {
            let mut messages = store.messages(record.id, 0, 100).await.unwrap();
            rank_events(&mut messages);
            lines.extend(messages.iter().map(|message| format!("for {}: {message:?}", record.id)));
        }
        lines.push(format!("{:?}", Record { position: 0, inbox_seen: record.inbox_seen.signum(), ..record }));
    }
    for level in Priority::ALL {
        lines.extend(
            store
                .pending_triggers(penstock_store::TriggerFilter { level, namespace: None, after: 0, limit: 100 })
                .await
                .unwrap()
                .iter()
                .map(|pending_trigger| format!("{level}: {pending_trigger:?}")),
        );
    }
    lines.extend(store.schedules().await.unwrap().iter().map(|schedule| format!("{schedule:?}")));
    lines.extend(store.limits(true).await.unwrap().iter().map(|limit| format!("{limit:?}")));
    lines.push(format!("{:?}", store.overview(None).await.unwrap()));
    lines.iter().map(|line| without_event_numbers(line)).collect()
}

/// Each store numbers its rows in its own way, but their order must be the same.
fn rank_events(messages: &mut [Message]) {
    let numbers = Vec::from_iter(messages.iter().map(|message| message.number));
    for message in messages {
        message.position = 0;
        message.number = numbers.iter().filter(|other| **other < message.number).count() as i64;
    }
}

/// The id of the event that tells of a child's end has the event's row number in it.
fn without_event_numbers(line: &str) -> String {
    let mut pieces = line.split("-end-");
    pieces.next().into_iter().chain(pieces.map(|it| it.trim_start_matches(char::is_numeric))).collect()
}

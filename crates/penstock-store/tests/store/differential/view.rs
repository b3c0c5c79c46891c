//! What a store answers and shows, as lines of text. Row numbers and the database's own clock are left out.

use crate::support::*;

pub fn of_receipt(mut receipt: Receipt) -> Vec<String> {
    for posted in &mut receipt.posts {
        if let Posted::Sent { position, .. } = posted {
            *position = position.signum();
        }
    }
    if let Some(survey) = &mut receipt.survey {
        survey.next_lapse = None;
        // Each of these concerns one instance, so their order means nothing.
        survey.orders.sort_by_key(|order| order.id);
        survey.notices.sort_by_key(|notice| (notice.id, notice.news as u8));
    }
    let (claims, survey) = (std::mem::take(&mut receipt.claims), receipt.survey.take());
    let claims = claims.iter().flatten().map(|claimed| format!("{claimed:?}"));
    claims.chain([format!("{receipt:?}"), format!("{survey:?}")]).collect()
}

pub async fn of_store(store: &impl Store) -> Vec<String> {
    let mut lines = Vec::new();
    for mut event in store.events(EventFilter { limit: 12, deliveries: 100, ..EventFilter::default() }).await.unwrap() {
        event.deliveries.sort_by_key(|delivery| delivery.instance);
        lines.push(format!("{:?}", EventRecord { position: 0, ..event }));
    }
    for record in store.instances(any()).await.unwrap() {
        if !matches!(record.status, Completed | Cancelled) {
            let letters = store.letters(record.id, 0, 100).await.unwrap().into_iter();
            lines.extend(letters.map(|it| format!("for {}: {:?}", record.id, Letter { position: 0, ..it })));
        }
        lines.push(format!("{:?}", Record { position: 0, mail_seen: record.mail_seen.signum(), ..record }));
    }
    for level in Priority::ALL {
        lines.extend(store.errands(level, 0, 100).await.unwrap().iter().map(|errand| format!("{level}: {errand:?}")));
    }
    lines.extend(store.schedules().await.unwrap().iter().map(|schedule| format!("{schedule:?}")));
    lines.extend(store.limits(true).await.unwrap().iter().map(|limit| format!("{limit:?}")));
    lines.push(format!("{:?}", store.overview().await.unwrap()));
    lines
}

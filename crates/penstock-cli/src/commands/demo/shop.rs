//! The demo's shop: its flows, the services that they call, and its customers.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use penstock::{BoxError, Builder, Context, Engine, Error, Event, Fault, Query, Status};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::Mutex;
use tokio::time::{MissedTickBehavior, interval, sleep};

const FLOWS: [&str; 4] = [
    include_str!("flows/shipment.yaml"),
    include_str!("flows/order.yaml"),
    include_str!("flows/reindex.yaml"),
    include_str!("flows/report.yaml"),
];
const TICK: Duration = Duration::from_millis(250);
const TICKS_PER_WAVE: u64 = 160;
/// How many orders later a parcel arrives.
const TRANSIT: u64 = 40;

#[derive(Deserialize)]
struct Call {
    ms: u64,
    /// The first time that this call is made, it fails with this text.
    outage: Option<String>,
}

/// Registers `service`, which stands for every remote call.
pub fn with_services(builder: Builder) -> Builder {
    let failed = Arc::new(Mutex::new(HashSet::new()));
    builder.function("service", move |call: Call, context: Context| {
        let failed = failed.clone();
        async move {
            let key = context.idempotency_key();
            // From a half to one and a half of the time that is asked for.
            let ms = call.ms / 2 + key.bytes().map(u64::from).sum::<u64>() * 7919 % call.ms.max(1);
            sleep(Duration::from_millis(ms)).await;
            let mut failed = failed.lock().await;
            match call.outage.filter(|_| !failed.remove(&key)) {
                None => Ok(json!({ "ok": true, "tookMs": ms })),
                Some(outage) => {
                    failed.insert(key);
                    let fault = Fault::new("https://example.com/errors/unavailable", 503);
                    Err(BoxError::from(fault.with_title("Service unavailable").with_detail(outage)))
                }
            }
        }
    })
}

pub async fn deploy(engine: &Engine) -> Result<(), Error> {
    for flow in FLOWS {
        engine.deploy(flow).await?;
    }
    Ok(())
}

/// Goes on until the engine fails it.
pub async fn trade(engine: &Engine) -> Result<(), Error> {
    let mut ticks = interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    for number in 0.. {
        ticks.tick().await;
        if number % TICKS_PER_WAVE == 0 {
            wave(engine).await?;
        }
        let id = |number: u64| format!("order-{}", 1000 + number);
        let order = json!({ "id": id(number), "customer": format!("c-{}", number * 7 % 50), "cents": 900 + number * 613 % 9000 });
        engine.start("shop/order", order).key(id(number)).await?;
        // Now and then a parcel is lost, so that some instance is stuck.
        if let Some(sent) = number.checked_sub(TRANSIT).filter(|sent| sent % 97 != 5) {
            engine.publish(Event::new("com.example.parcel.delivered", json!({})).with("subject", id(sent))).await?;
        }
    }
    Ok(())
}

/// More low work than the workers can take at once, unless the last wave still waits.
async fn wave(engine: &Engine) -> Result<(), Error> {
    let mut queued = Query::default();
    (queued.flow, queued.status, queued.limit) = (Some("catalog/reindex".to_owned()), Some(Status::Pending), Some(200));
    let missing = 200 - engine.instances(queued).await?.items.len();
    let start = |shelf: usize| {
        let store = ["lisbon", "lisbon", "lisbon", "oslo", "quito"][shelf % 5];
        engine.start("catalog/reindex", json!({ "store": store, "shelf": shelf })).into_future()
    };
    try_join_all((0..missing).map(start)).await.map(drop)
}

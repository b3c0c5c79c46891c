//! A limit that three hosts share, as the service behind it sees it.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use penstock_testing::{Postgres, needs};

use crate::rig::*;

#[derive(Default)]
struct Vendor {
    running: AtomicUsize,
    /// When each call came, and how many were then running.
    calls: Mutex<Vec<(Instant, usize)>>,
}

/// Runs instances that each make one call, and kills two of the hosts on the way.
async fn calls_under(settings: &str, count: u64) -> Vec<(Instant, usize)> {
    let (database, vendor) = (Postgres::shared().database(), Arc::new(Vendor::default()));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, seen) = (listener.local_addr().unwrap(), vendor.clone());
    // A call goes on even if its caller dies.
    let serve = async move || {
        let work = async move {
            seen.calls.lock().unwrap().push((Instant::now(), seen.running.fetch_add(1, SeqCst) + 1));
            tokio::time::sleep(Duration::from_millis(60)).await;
            seen.running.fetch_sub(1, SeqCst);
        };
        tokio::spawn(work).await.unwrap();
    };
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(serve)).into_future());
    let mut cluster = Cluster::start(database.clone(), &database.url(), &[settings; 3]).await;
    let call = format!("call: http, with: {{ method: get, endpoint: 'http://{address}' }}");
    cluster.hosts[0].deploy("call", &format!("- it: {{ metadata: {{ penstock: {{ limit: api }} }}, {call} }}")).await;
    cluster.hosts[0].call("POST /v1/limits/api/pause", "").await;
    cluster.load("test/call", 0..count).await;
    cluster.hosts[1].call("POST /v1/limits/api/resume", "").await;
    for share in [4, 2] {
        until(async || vendor.calls.lock().unwrap().len() as u64 >= count / share).await;
        drop(cluster.hosts.remove(0));
    }
    cluster.until_completed(count).await;
    assert_eq!(database.count("ps_permits"), 0);
    vendor.calls.lock().unwrap().clone()
}

#[needs(postgres)]
#[tokio::test(flavor = "multi_thread")]
async fn a_service_sees_no_more_than_the_concurrency_through_kills_and_no_permit_leaks() {
    for notifications in NOTIFICATIONS {
        let calls = calls_under(&format!("{notifications} --set limits.api.concurrency=5"), 150).await;
        assert_eq!(calls.iter().map(|call| call.1).max(), Some(5));
        assert!(calls.len() <= 160, "{}", calls.len());
    }
}

#[needs(postgres)]
#[tokio::test(flavor = "multi_thread")]
async fn a_service_sees_no_more_than_the_rate_and_its_burst_through_kills() {
    let began = Instant::now();
    let calls = calls_under("--set limits.api.rate=20/s", 120).await;
    // A busy machine can make calls late, and so bunch them, but never early.
    for (before, (at, _)) in calls.iter().enumerate() {
        assert!(before as f64 <= 3.0 + 20.0 * (*at - began).as_secs_f64());
    }
    let span = calls[calls.len() - 1].0 - calls[0].0;
    assert!(span >= Duration::from_secs(5), "{span:?}");
}

//! Serves HTTP on a listener, and ends the connections that are idle, stalled or too many.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use penstock::internal::Max;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, watch};
use tokio_io_timeout::TimeoutWriter;

/// How many connections past the limit are told so at once, and how long each has to ask. Others are just closed.
const REFUSALS: usize = 256;
const REFUSAL_TIME: Duration = Duration::from_secs(2);
/// A host that is out of descriptors can accept again once some are closed.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// Returns once `stop` has come, and the requests under way are answered.
pub async fn serve(listener: TcpListener, router: Router, max: Max, stop: impl Future) {
    let [places, refusals] = [max.connections, REFUSALS].map(|count| Arc::new(Semaphore::new(count)));
    let (stopping, refuser) = (watch::Sender::new(()), penstock_server::overloaded(max.connections));
    let accept = async {
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(ACCEPT_RETRY).await;
                continue;
            };
            let (place, router, idle, keeps) = match places.clone().try_acquire_owned() {
                Ok(place) => (Ok(place), &router, max.connection_idle, true),
                Err(_) => (refusals.clone().try_acquire_owned(), &refuser, REFUSAL_TIME, false),
            };
            let Ok(place) = place else { continue };
            let connection = converse(stream, router.clone(), idle, keeps, stopping.subscribe());
            tokio::spawn(async move { (connection.await, place) });
        }
    };
    tokio::select! {
        _ = stop => {}
        () = accept => {}
    }
    drop(listener);
    stopping.send_replace(());
    stopping.closed().await;
}

/// `idle` is the time for a request's head, from the end of the last reply, and for the peer to read any more of one.
async fn converse(stream: TcpStream, router: Router, idle: Duration, keeps: bool, mut stopping: watch::Receiver<()>) {
    _ = stream.set_nodelay(true);
    let mut stream = TimeoutWriter::new(stream);
    stream.set_timeout(Some(idle));
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(idle).keep_alive(keeps);
    let connection = http.serve_connection(TokioIo::new(Box::pin(stream)), TowerToHyperService::new(router));
    let mut connection = std::pin::pin!(connection);
    tokio::select! {
        _ = connection.as_mut() => return,
        _ = stopping.changed() => connection.as_mut().graceful_shutdown(),
    }
    _ = connection.await;
}

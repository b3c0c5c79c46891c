//! Serves HTTP or HTTPS on a listener, and ends the connections that are idle, stalled or too many.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use penstock::settings::Max;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, watch};
use tokio_io_timeout::TimeoutWriter;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use crate::endpoint::Endpoint;

/// How many connections past the limit are told so at once, and how long each has to ask. Others are just closed.
const REFUSALS: usize = 256;
const REFUSAL_TIME: Duration = Duration::from_secs(2);
/// A host that is out of descriptors can accept again once some are closed.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
/// How long a connection that has been answered takes in the rest of a request that was not read.
const LINGER: Duration = Duration::from_secs(2);
/// The first byte of a TLS handshake.
const HANDSHAKE_RECORD: u8 = 22;
const HTTPS_ONLY: &str = "HTTP/1.1 400 Bad Request\r\nContent-Type: application/problem+json\r\nConnection: close\r\n\r\n\
    {\"type\":\"about:blank\",\"title\":\"Bad Request\",\"status\":400,\
    \"detail\":\"this server speaks HTTPS, so its URL begins with https://\"}";

pub struct Listener {
    pub socket: TcpListener,
    pub tls: Option<TlsAcceptor>,
}

impl Listener {
    pub fn endpoint(&self) -> std::io::Result<Endpoint> {
        Ok(Endpoint { address: self.socket.local_addr()?, has_tls: self.tls.is_some() })
    }
}

/// Returns once `stop` has come, and the requests under way are answered.
pub async fn serve(listener: Listener, router: Router, max: Max, stop: impl Future) {
    let [places, refusals] = [max.connections, REFUSALS].map(|count| Arc::new(Semaphore::new(count)));
    let (stopping, refuser) = (watch::Sender::new(()), penstock_server::overloaded(max.connections));
    let accept = async {
        loop {
            let Ok((stream, _)) = listener.socket.accept().await else {
                tokio::time::sleep(ACCEPT_RETRY).await;
                continue;
            };
            let (place, router, idle, keeps) = match places.clone().try_acquire_owned() {
                Ok(place) => (Ok(place), &router, max.connection_idle, true),
                Err(_) => (refusals.clone().try_acquire_owned(), &refuser, REFUSAL_TIME, false),
            };
            let Ok(place) = place else { continue };
            let connection = Connection { router: router.clone(), idle, keeps, stopping: stopping.subscribe() };
            let connection = connection.serve(stream, listener.tls.clone());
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

struct Connection {
    router: Router,
    /// The time for a handshake, for a request's head from the end of the last reply, and for the peer to read more of one.
    idle: Duration,
    keeps: bool,
    stopping: watch::Receiver<()>,
}

impl Connection {
    async fn serve(mut self, stream: TcpStream, tls: Option<TlsAcceptor>) {
        _ = stream.set_nodelay(true);
        let Some(tls) = tls else { return self.answer_requests(stream).await };
        // Boxed, so that a plain connection takes no memory for it.
        let encrypted = Box::pin(async move {
            let stream = tokio::select! {
                stream = tokio::time::timeout(self.idle, handshake(stream, tls)) => stream,
                _ = self.stopping.changed() => return,
            };
            if let Ok(Ok(stream)) = stream {
                self.answer_requests(stream).await;
            }
        });
        encrypted.await;
    }

    async fn answer_requests(mut self, stream: impl AsyncRead + AsyncWrite) {
        let mut stream = TimeoutWriter::new(stream);
        stream.set_timeout(Some(self.idle));
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(self.idle).keep_alive(self.keeps);
        let mut stream = Box::pin(stream);
        let is_answered = {
            let connection = http.serve_connection(TokioIo::new(&mut stream), TowerToHyperService::new(self.router));
            let mut connection = std::pin::pin!(connection);
            tokio::select! {
                ended = connection.as_mut() => ended.is_ok(),
                _ = self.stopping.changed() => {
                    connection.as_mut().graceful_shutdown();
                    return drop(connection.await);
                }
            }
        };
        // Closing with a request unread would reset the connection, and the reply could be lost.
        if is_answered {
            let mut sink = tokio::io::sink();
            tokio::select! {
                _ = tokio::time::timeout(LINGER, tokio::io::copy(&mut stream, &mut sink)) => {}
                _ = self.stopping.changed() => {}
            }
        }
    }
}

/// A client that sends plain HTTP is told what is wrong, in plain HTTP.
async fn handshake(mut stream: TcpStream, tls: TlsAcceptor) -> std::io::Result<TlsStream<TcpStream>> {
    let mut first = [0];
    stream.peek(&mut first).await?;
    if first == [HANDSHAKE_RECORD] {
        return tls.accept(stream).await;
    }
    stream.write_all(HTTPS_ONLY.as_bytes()).await?;
    stream.shutdown().await?;
    // Closing with the request unread would reset the connection, and the reply could be lost.
    tokio::io::copy(&mut stream, &mut tokio::io::sink()).await?;
    Err(std::io::ErrorKind::InvalidData.into())
}

//! Bounds the memory of the replies that clients have yet to read.
//!
//! A large reply takes room until its last byte has gone to the connection. One whose client has stopped reading is cut
//! off as soon as another reply needs that room.

use axum::body::{Body, Bytes, HttpBody, to_bytes};
use axum::extract::{Request, State};
use axum::http::{Method, header};
use axum::middleware::Next;
use axum::response::Response;
use futures_util::{FutureExt, stream};
use penstock::net::{Buffers, Room};
use tokio::sync::mpsc;

/// A reply up to this size goes to the connection whole, and a larger one in copies of this size.
const CHUNK: usize = 64 << 10;

/// Its size, if it is in memory and large.
fn large_size(response: &Response) -> Option<usize> {
    usize::try_from(response.body().size_hint().exact()?).ok().filter(|size| *size > CHUNK)
}

pub(crate) async fn within_buffers(State(buffers): State<Buffers>, request: Request, next: Next) -> Response {
    let (head, body) = request.into_parts();
    let again = (head.method == Method::GET).then(|| (head.clone(), next.clone()));
    let (mut response, mut room) = (next.run(Request::from_parts(head, body)).await, buffers.room());
    let Some(size) = large_size(&response) else { return response };
    if room.grow_to(size).now_or_never().is_none()
        && let Some((head, next)) = again
    {
        // A read can be repeated, so its reply need not take memory while it waits for room.
        drop(response);
        room.grow_to(size).await;
        response = next.run(Request::from_parts(head, Body::empty())).await;
    }
    let Some(size) = large_size(&response) else { return response };
    room.grow_to(size).await;
    response.headers_mut().insert(header::CONTENT_LENGTH, size.into());
    response.map(|body| in_chunks(body, room))
}

/// A body that ends short of its `Content-Length` closes the connection.
fn in_chunks(body: Body, room: Room) -> Body {
    let (sender, mut receiver) = mpsc::channel(1);
    tokio::spawn(async move {
        for chunk in to_bytes(body, usize::MAX).await.unwrap_or_default().chunks(CHUNK) {
            let sent = room.unless_stalled(sender.send(Ok::<_, axum::Error>(Bytes::copy_from_slice(chunk)))).await;
            if !matches!(sent, Some(Ok(()))) {
                break;
            }
        }
    });
    Body::from_stream(stream::poll_fn(move |context| receiver.poll_recv(context)))
}

//! Forwards one request to the API server, and applies the fault that the rules select.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::{Body, Bytes, to_bytes};
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt, future, stream};
use http::request::Parts;
use http::{StatusCode, header};
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::{Fault, ProxyState, RETRY_AFTER_SECONDS, RecordedRequest};
use crate::support::cluster::CLIENT;

type ChunkStream = BoxStream<'static, io::Result<Bytes>>;

pub(super) async fn handle_request(
    State(state): State<Arc<ProxyState>>,
    request: Request,
) -> Response {
    let (mut parts, body) = request.into_parts();
    let disconnect_receiver = state.disconnect_sender.subscribe();
    let Ok(body) = to_bytes(body, usize::MAX).await else {
        return build_error_response(400);
    };
    let RecordedRequest { path, fault, .. } = apply_rules(&state, &parts);
    parts.uri = path.parse().unwrap();
    parts.headers.remove(header::HOST);

    let delay = match fault {
        Some(Fault::Reject(code)) => return build_error_response(code),
        Some(Fault::Expire) => {
            let event = json!({"type": "ERROR", "object": build_error_status(410)});
            return format!("{event}\n").into_response();
        }
        Some(Fault::Hang) => future::pending().await,
        Some(Fault::Delay(delay)) => delay,
        _ => Duration::ZERO,
    };
    // A separate task, because a request in flight reaches the API server even if its client exits.
    let forward_task = tokio::spawn(async move {
        tokio::time::sleep(delay).await;
        let request = http::Request::from_parts(parts, body.into());
        CLIENT.send(request).await
    });
    let Ok(response) = forward_task.await.unwrap() else {
        return build_error_response(502);
    };
    if let Some(Fault::FailAfterCommit(code)) = fault {
        return build_error_response(code);
    }

    let (mut parts, body) = response.into_parts();
    parts.headers.remove(header::CONTENT_LENGTH);
    let chunks = body
        .into_data_stream()
        .map_err(io::Error::other)
        .inspect_ok(move |chunk| {
            if is_expiry_event(chunk) {
                state.record_expiry(&path);
            }
        })
        .boxed();
    let chunks = match fault {
        Some(Fault::CorruptBody { from, to }) => replace_text(chunks, from, to),
        Some(Fault::Throttle(delay)) => throttle_lines(chunks, delay),
        _ => chunks,
    };
    let chunks = abort_on_disconnect(chunks, disconnect_receiver);
    Response::from_parts(parts, Body::from_stream(chunks))
}

/// Runs the rules on a request, and records it with the resulting path and fault.
fn apply_rules(state: &ProxyState, parts: &Parts) -> RecordedRequest {
    let mut request = RecordedRequest {
        method: parts.method.clone(),
        path: parts.uri.to_string(),
        received_at: Instant::now(),
        fault: None,
    };
    request.fault = state
        .rules
        .lock()
        .unwrap()
        .iter_mut()
        .find_map(|rule| rule(&mut request));
    if request.is_watch() && matches!(request.fault, Some(Fault::Expire | Fault::Reject(410))) {
        state.record_expiry(&request.path);
    }
    state.requests.lock().unwrap().push(request.clone());
    request
}

fn is_expiry_event(chunk: &[u8]) -> bool {
    chunk.starts_with(br#"{"type":"ERROR""#)
        && String::from_utf8_lossy(chunk).contains(r#""code":410"#)
}

/// Buffers complete lines, because `from` may span chunks. A list response and a watch event are
/// each one line.
fn replace_text(chunks: ChunkStream, from: &'static str, to: &'static str) -> ChunkStream {
    let mut buffer = Vec::new();
    chunks
        .map_ok(move |chunk| {
            buffer.extend(chunk);
            let complete_length = buffer
                .iter()
                .rposition(|byte| *byte == b'\n')
                .map_or(0, |index| index + 1);
            let lines = String::from_utf8(buffer.drain(..complete_length).collect()).unwrap();
            Bytes::from(lines.replace(from, to))
        })
        .boxed()
}

fn throttle_lines(chunks: ChunkStream, delay: Duration) -> ChunkStream {
    chunks
        .map_ok(move |chunk| {
            let lines: Vec<_> = chunk
                .split_inclusive(|byte| *byte == b'\n')
                .map(|line| chunk.slice_ref(line))
                .collect();
            stream::iter(lines).then(move |line| tokio::time::sleep(delay).map(|()| Ok(line)))
        })
        .try_flatten()
        .boxed()
}

/// Yields an error when `receiver` is notified, which makes the server abort the connection.
fn abort_on_disconnect(chunks: ChunkStream, mut receiver: watch::Receiver<()>) -> ChunkStream {
    let disconnect_error = stream::once(async move {
        _ = receiver.changed().await;
        Some(Err(io::Error::other("disconnected by the proxy")))
    });
    // `select` ends only after both streams have ended, so `None` marks the end of the body.
    let terminated_chunks = chunks.map(Some).chain(stream::iter([None]));
    stream::select(terminated_chunks, disconnect_error)
        .take_while(|chunk| future::ready(chunk.is_some()))
        .filter_map(future::ready)
        .boxed()
}

fn build_error_status(code: u16) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Status",
        "status": "Failure",
        "code": code,
        "message": "fault injected by the proxy",
    })
}

fn build_error_response(code: u16) -> Response {
    let status_code = StatusCode::from_u16(code).unwrap();
    let mut response = (status_code, build_error_status(code).to_string()).into_response();
    if status_code == StatusCode::TOO_MANY_REQUESTS {
        response
            .headers_mut()
            .insert(header::RETRY_AFTER, RETRY_AFTER_SECONDS.into());
    }
    response
}

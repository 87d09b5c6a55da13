//! The tower layer that adds timeouts, the request counter and clock updates to a `kube::Client`.

use std::{
    sync::Arc,
    task::{Context, Poll},
};

use futures::future::BoxFuture;
use http::{Request, Response, Uri, header::RETRY_AFTER, response::Parts};
use http_body_util::{BodyExt, Full};
use jiff::Timestamp;
use kube::{
    client::{Body, DynBody},
    core::{Status, response::StatusDetails},
};
use prometheus_client::metrics::{counter::Counter, family::Family};
use tokio::time::timeout;
use tower::{BoxError, Layer, Service};

use super::{
    REQUEST_TIMEOUT,
    clock::ServerClock,
    error::{build_timeout_error, format_root_cause},
};
use crate::api::error::ApiError;

/// Counts requests by the labels `method` and `code`. `code` is `none` if no response arrived.
pub type RequestCounter = Family<[(&'static str, String); 2], Counter>;

type ResponseResult = Result<Response<Box<DynBody>>, BoxError>;

/// A request extension that turns off the buffering of a successful response's body.
#[derive(Clone)]
pub(super) struct StreamResponse;

pub(super) struct MiddlewareState {
    server_url: String,
    pub clock: ServerClock,
    pub request_counter: RequestCounter,
}

pub(super) struct MiddlewareLayer(pub Arc<MiddlewareState>);

pub(super) struct Middleware<S> {
    inner: S,
    state: Arc<MiddlewareState>,
}

/// What the middleware keeps of a request until its response arrives.
struct SentRequest {
    method: String,
    /// The method and the path, for error messages.
    description: String,
    is_streaming: bool,
    sent_at: Timestamp,
}

impl<S> Layer<S> for MiddlewareLayer {
    type Service = Middleware<S>;

    fn layer(&self, inner: S) -> Middleware<S> {
        Middleware {
            inner,
            state: self.0.clone(),
        }
    }
}

impl<S> Service<Request<Body>> for Middleware<S>
where
    S: Service<Request<Body>, Response = Response<Box<DynBody>>, Error = BoxError>,
    S::Future: Send + 'static,
{
    type Response = S::Response;
    type Error = BoxError;
    type Future = BoxFuture<'static, ResponseResult>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let sent_request = SentRequest::new(&request);
        let response = self.inner.call(request);
        let state = self.state.clone();
        Box::pin(async move {
            let response = state.wait_for_headers(&sent_request, response).await?;
            read_response(sent_request, response).await
        })
    }
}

impl SentRequest {
    fn new(request: &Request<Body>) -> Self {
        let query = request.uri().query().unwrap_or_default();
        let is_watch = query.split('&').any(|parameter| parameter == "watch=true");
        Self {
            method: request.method().to_string(),
            description: format!("{} {}", request.method(), request.uri().path()),
            is_streaming: is_watch || request.extensions().get::<StreamResponse>().is_some(),
            sent_at: Timestamp::now(),
        }
    }
}

impl MiddlewareState {
    pub fn new(server_url: &Uri) -> Self {
        Self {
            server_url: server_url.to_string(),
            clock: ServerClock::default(),
            request_counter: RequestCounter::default(),
        }
    }

    /// Awaits `response` for up to [`REQUEST_TIMEOUT`], counts `request`, and updates the clock.
    async fn wait_for_headers(
        &self,
        request: &SentRequest,
        response: impl Future<Output = ResponseResult>,
    ) -> Result<Response<Box<DynBody>>, ApiError> {
        let cause = match timeout(REQUEST_TIMEOUT, response).await {
            Ok(Ok(response)) => {
                self.count_request(request, response.status().as_str());
                // An error response may come from a load balancer, which has its own clock.
                if response.status().is_success() {
                    self.clock
                        .update_offset(response.headers(), request.sent_at);
                }
                return Ok(response);
            }
            Ok(Err(error)) => format_root_cause(&*error),
            // Without the path, the failures of all watches are equal and are logged once.
            Err(_) => build_timeout_error("a request", REQUEST_TIMEOUT).message,
        };
        self.count_request(request, "none");
        Err(ApiError::transport(format!(
            "cannot reach the API server at {} ({cause}): check the kubeconfig and the network",
            self.server_url
        )))
    }

    fn count_request(&self, request: &SentRequest, code: &str) {
        let labels = [("method", request.method.clone()), ("code", code.into())];
        self.request_counter.get_or_create(&labels).inc();
    }
}

/// Buffers the body within [`REQUEST_TIMEOUT`], unless `request` is streaming. Returns an
/// unsuccessful response as `kube::Error::Api`: kube's own conversion drops `Retry-After`, and
/// quotes a body that is not a `Status`.
async fn read_response(request: SentRequest, response: Response<Box<DynBody>>) -> ResponseResult {
    let (head, body) = response.into_parts();
    let body = convert_body_errors(body, request.description.clone());
    if request.is_streaming && head.status.is_success() {
        return Ok(Response::from_parts(head, body));
    }

    let Ok(collected) = timeout(REQUEST_TIMEOUT, body.collect()).await else {
        return Err(build_timeout_error(&request.description, REQUEST_TIMEOUT).into());
    };
    let bytes = collected?.to_bytes();
    if !head.status.is_success() {
        return Err(kube::Error::Api(parse_status(&head, &bytes).boxed()).into());
    }
    let body = Full::new(bytes).map_err(|never| match never {});
    Ok(Response::from_parts(head, Box::new(body)))
}

fn convert_body_errors(body: Box<DynBody>, request_description: String) -> Box<DynBody> {
    Box::new(body.map_err(move |error| {
        let cause = format_root_cause(&*error);
        let message = format!("cannot read the response to {request_description}: {cause}");
        BoxError::from(ApiError::transport(message))
    }))
}

/// Parses an unsuccessful response. The status code and `Retry-After` in `head` override `body`.
fn parse_status(head: &Parts, body: &[u8]) -> Status {
    let mut status = serde_json::from_slice(body)
        .unwrap_or_else(|_| Status::failure(&head.status.to_string(), ""))
        .with_code(head.status.as_u16());
    let details = status.details.get_or_insert(StatusDetails {
        name: String::new(),
        group: String::new(),
        kind: String::new(),
        uid: String::new(),
        causes: Vec::new(),
        retry_after_seconds: 0,
    });
    details.retry_after_seconds = parse_retry_after_seconds(head).unwrap_or(0);
    status
}

fn parse_retry_after_seconds(head: &Parts) -> Option<u32> {
    head.headers.get(RETRY_AFTER)?.to_str().ok()?.parse().ok()
}

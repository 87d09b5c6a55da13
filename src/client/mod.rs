//! The connection to the API server.
//!
//! [`ApiClient`] wraps a [`kube::Client`] whose every request is timed out, counted, and used to
//! estimate the API server's clock. That includes the requests of a typed [`kube::Api`].

mod clock;
pub mod digest_key;
mod error;
pub mod kubeconfig;
mod middleware;
mod retry;
pub mod watch;

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::Request;
use kube::{
    Client, Config,
    client::{Body, ClientBuilder},
};

use self::middleware::{MiddlewareLayer, MiddlewareState, StreamResponse};
pub use self::{middleware::RequestCounter, retry::Backoff};
use crate::{api::error::ApiError, time::Time};

/// The timeout for a response's headers, and again for its body or for each chunk of a list. The
/// API server allows a chain of admission webhooks up to 34 s.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(35);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct ApiClient {
    client: Client,
    state: Arc<MiddlewareState>,
}

impl ApiClient {
    pub fn new(mut config: Config) -> Result<Self, kube::Error> {
        // kube would retry a 429 for minutes, and an eviction that a PodDisruptionBudget refuses
        // is a 429.
        config.default_retry = false;
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        let state = Arc::new(MiddlewareState::new(&config.cluster_url));
        let client = ClientBuilder::try_from(config)?
            .with_layer(&MiddlewareLayer(state.clone()))
            .build();
        Ok(Self { client, state })
    }

    /// The client for a typed [`kube::Api`].
    ///
    /// Convert its errors to [`ApiError`] before displaying them, because a `kube::Error` can quote
    /// a value. kube also logs a body that it cannot decode, so its log targets must stay disabled.
    pub fn to_kube_client(&self) -> Client {
        self.client.clone()
    }

    pub fn get_default_namespace(&self) -> &str {
        self.client.default_namespace()
    }

    pub fn get_request_counter(&self) -> &RequestCounter {
        &self.state.request_counter
    }

    /// The time on the API server's clock, which is the clock of Pods' and sources' timestamps.
    pub fn now(&self) -> Time {
        self.state.clock.now()
    }

    /// Sends `request`, and returns the body of a successful response.
    pub async fn send(&self, request: Request<Vec<u8>>) -> Result<Bytes, ApiError> {
        let response = self.client.send(request.map(Body::from)).await?;
        Ok(response.into_body().collect_bytes().await?)
    }

    /// Like [`Self::send`], but does not buffer the body. The caller must time out its reads.
    async fn send_streaming(&self, mut request: Request<Vec<u8>>) -> Result<Body, ApiError> {
        request.extensions_mut().insert(StreamResponse);
        let response = self.client.send(request.map(Body::from)).await?;
        Ok(response.into_body())
    }
}

#[cfg(test)]
mod tests;

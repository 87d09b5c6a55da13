//! The HTTP server for probes and metrics.

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    http::{StatusCode, header},
    response::IntoResponse,
    routing::get,
};
use prometheus_client::{encoding::text::encode, registry::Registry};
use tokio::{net::TcpListener, sync::watch, time::Instant};

/// The event loop updates [`Health`] at least this often, even if the API server is unreachable.
pub const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);
/// `/healthz` fails once the last heartbeat is older than this.
const LIVENESS_TIMEOUT: Duration = Duration::from_secs(60);
const OPENMETRICS_CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub struct Health {
    last_heartbeat: Instant,
    /// The error says why the watches are not up to date.
    pub readiness: Result<(), String>,
}

impl Health {
    /// Records a heartbeat at the current time.
    pub fn new(readiness: Result<(), String>) -> Self {
        Self {
            last_heartbeat: Instant::now(),
            readiness,
        }
    }

    fn check_liveness(&self) -> Result<(), String> {
        if self.last_heartbeat.elapsed() > LIVENESS_TIMEOUT {
            let seconds = LIVENESS_TIMEOUT.as_secs();
            return Err(format!("the event loop has not run for over {seconds}s"));
        }
        Ok(())
    }
}

/// Serves `/healthz`, `/readyz` and `/metrics`.
pub async fn serve_http(
    listener: TcpListener,
    health: watch::Receiver<Health>,
    registry: Registry,
) -> std::io::Result<()> {
    let handle_liveness = {
        let health = health.clone();
        async move || build_probe_response(health.borrow().check_liveness())
    };
    let handle_readiness = async move || build_probe_response(health.borrow().readiness.clone());
    let registry = Arc::new(registry);
    let handle_metrics = async move || build_metrics_response(&registry);
    let router = Router::new()
        .route("/healthz", get(handle_liveness))
        .route("/readyz", get(handle_readiness))
        .route("/metrics", get(handle_metrics));
    axum::serve(listener, router).await
}

fn build_probe_response(result: Result<(), String>) -> (StatusCode, String) {
    match result {
        Ok(()) => (StatusCode::OK, "ok".into()),
        Err(message) => (StatusCode::SERVICE_UNAVAILABLE, message),
    }
}

fn build_metrics_response(registry: &Registry) -> impl IntoResponse + use<> {
    let mut body = String::new();
    encode(&mut body, registry).expect("writing to a String cannot fail");
    ([(header::CONTENT_TYPE, OPENMETRICS_CONTENT_TYPE)], body)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::client::ApiClient;

    #[tokio::test]
    async fn heartbeat_timeout_fails_only_liveness_and_watch_error_fails_only_readiness() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let client = ApiClient::new(kube::Config::new(url.parse().unwrap())).unwrap();
        let health = watch::Sender::new(Health::new(Ok(())));
        tokio::spawn(serve_http(
            listener,
            health.subscribe(),
            Registry::default(),
        ));
        let is_passing = async |path| {
            let request = http::Request::get(path).body(Vec::new()).unwrap();
            client.send(request).await.is_ok()
        };

        for (heartbeat_age, readiness, expected) in [
            (HEARTBEAT_INTERVAL, Ok(()), [true, true]),
            (HEARTBEAT_INTERVAL, Err("unreachable".into()), [true, false]),
            (LIVENESS_TIMEOUT + HEARTBEAT_INTERVAL, Ok(()), [false, true]),
        ] {
            health.send_replace(Health {
                last_heartbeat: Instant::now() - heartbeat_age,
                readiness,
            });
            assert_eq!(
                [is_passing("/healthz").await, is_passing("/readyz").await],
                expected
            );
        }
    }
}

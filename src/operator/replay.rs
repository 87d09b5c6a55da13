//! Runs the replays that the controller requests during a takeover.

use std::time::Duration;

use futures::{StreamExt, stream};
use tokio::{
    sync::mpsc,
    time::{Instant, timeout_at},
};

use crate::{
    api::error::ApiError,
    client::{ApiClient, watch::replay_source},
    controller::ReplayRequest,
    ledger::SourceVersion,
    model::watch::WatchSpec,
};

/// The timeout for all replays of a takeover together.
const REPLAY_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_CONCURRENT_REPLAYS: usize = 8;

pub struct ReplayResult {
    pub request: ReplayRequest,
    /// `None` if the replay failed.
    pub versions: Option<Vec<Option<SourceVersion>>>,
}

pub struct ReplayRunner {
    client: ApiClient,
    result_sender: mpsc::Sender<ReplayResult>,
    results: mpsc::Receiver<ReplayResult>,
}

impl ReplayRunner {
    pub fn new(client: ApiClient) -> Self {
        let (result_sender, results) = mpsc::channel(1);
        Self {
            client,
            result_sender,
            results,
        }
    }

    /// Each of `requests` yields one result from [`Self::wait_for_result`].
    pub fn start_replays(&self, requests: Vec<ReplayRequest>) {
        if requests.is_empty() {
            return;
        }
        let client = self.client.clone();
        let result_sender = self.result_sender.clone();
        let deadline = Instant::now() + REPLAY_TIMEOUT;
        let replay =
            move |request| run_replay(client.clone(), request, deadline, result_sender.clone());
        tokio::spawn(stream::iter(requests).for_each_concurrent(MAX_CONCURRENT_REPLAYS, replay));
    }

    /// Stays pending while no replay is running.
    pub async fn wait_for_result(&mut self) -> ReplayResult {
        let result = self.results.recv().await;
        result.expect("result_sender keeps the channel open")
    }
}

async fn run_replay(
    client: ApiClient,
    request: ReplayRequest,
    deadline: Instant,
    result_sender: mpsc::Sender<ReplayResult>,
) {
    let spec = WatchSpec {
        resource: request.resource.clone(),
        namespace: Some(request.namespace.clone()),
    };
    let result = timeout_at(deadline, replay_source(&client, &spec, &request.range))
        .await
        .unwrap_or_else(|_| Err(ApiError::transport("the replay timed out")));
    if let Err(error) = &result {
        tracing::info!(
            namespace = %request.namespace,
            source = %request.range.source,
            "cannot replay the versions after {}, so containers that started since may be \
             Unverified: {error}",
            request.range.after_version
        );
    }
    let versions = result.ok();
    // The send fails only during shutdown.
    let _ = result_sender.send(ReplayResult { request, versions }).await;
}

//! The list-and-watch loop of one [`WatchSpec`]. It resumes interrupted watches, and reports when
//! its events are behind the API server.

use std::{collections::HashSet, mem, time::Duration};

use tokio::{
    sync::{mpsc::Sender, watch},
    time::{Instant, sleep, sleep_until, timeout},
};

use super::{
    event_stream::{EventContent, EventStream, GONE, StreamEvent},
    list::{fetch_current_version, list_in_batches},
};
use crate::{
    api::error::ApiError,
    client::{ApiClient, REQUEST_TIMEOUT, retry::compute_retry_delay},
    decode::decode_object_identity,
    ledger::EventOrigin,
    model::{
        object::NamespacedObject,
        watch::{ResourceKind, WatchEvent, WatchSpec, hash_object_key},
    },
    time::{SECOND, Time},
};

/// The server ends each watch after this timeout.
const WATCH_TIMEOUT_SECONDS: u32 = 60;
const WATCH_TIMEOUT: Duration = Duration::from_secs(WATCH_TIMEOUT_SECONDS as u64);
/// A watch that is idle for this long has outlived [`WATCH_TIMEOUT`], so its connection is dead.
const IDLE_TIMEOUT: Duration = Duration::from_secs(WATCH_TIMEOUT.as_secs() + 10);
/// A watch that is catching up counts as synced once it is idle for this long.
const CATCH_UP_IDLE_TIMEOUT: Duration = SECOND;
/// An event at most this long before a watch's timeout is taken to be its final bookmark.
const FINAL_BOOKMARK_WINDOW: Duration = Duration::from_secs(5);
/// A watch that has lasted this long resets the [`FailureHistory`].
const STABLE_WATCH_DURATION: Duration = Duration::from_secs(10);
/// Prevents a busy loop if the server ends every watch immediately.
const MIN_WATCH_INTERVAL: Duration = Duration::from_millis(250);
/// How often to check whether an optional CRD has been installed.
const CRD_POLL_INTERVAL: Duration = Duration::from_secs(10);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(10);
/// The number of consecutive transient failures from which their cause is reported.
const FAILURE_REPORT_THRESHOLD: u32 = 3;

/// Sends the events of `spec`, each with `watch_id`, until the receiver of `events` is dropped.
/// `sent_version` publishes the resourceVersion that the sent events have reached.
pub async fn run_watcher(
    client: ApiClient,
    spec: WatchSpec,
    watch_id: usize,
    events: Sender<(usize, WatchEvent)>,
    sent_version: watch::Sender<u64>,
) {
    let is_optional =
        matches!(spec.resource, ResourceKind::Workloads(kind) if kind.is_custom_resource);
    let mut watcher = Watcher {
        client,
        spec: &spec,
        watch_id,
        events,
        sent_version,
        resource_version: None,
        is_version_current: false,
        has_started_list: false,
        watched_until: None,
        is_synced: false,
        failures: FailureHistory::default(),
    };
    while !watcher.events.is_closed() {
        let started_at = Instant::now();
        match watcher.list_and_watch().await {
            Ok(()) => sleep_until(started_at + MIN_WATCH_INTERVAL).await,
            Err(error) if is_optional && error.get_status_code() == Some(404) => {
                watcher.handle_missing_crd().await;
                sleep(CRD_POLL_INTERVAL).await;
            }
            Err(error) => {
                watcher.handle_error(&error, started_at.elapsed()).await;
                let delay = compute_retry_delay(watcher.failures.count, MAX_RETRY_DELAY);
                sleep(delay.max(error.retry_after.unwrap_or_default())).await;
            }
        }
    }
}

struct Watcher<'a> {
    client: ApiClient,
    spec: &'a WatchSpec,
    watch_id: usize,
    events: Sender<(usize, WatchEvent)>,
    sent_version: watch::Sender<u64>,
    /// The version from which the next watch starts. `None` if a list must precede it.
    resource_version: Option<u64>,
    /// The server has just confirmed `resource_version`, by a list or by a watch's final bookmark.
    is_version_current: bool,
    /// Even an incomplete list leaves objects in the index, which the next list must prune.
    has_started_list: bool,
    /// The latest time at which the sent events are known to have been up to date.
    watched_until: Option<Time>,
    is_synced: bool,
    failures: FailureHistory,
}

/// The failures since the last watch that ended normally or was stable.
#[derive(Default)]
struct FailureHistory {
    /// Determines the retry delay, and whether a transient error is reported.
    count: u32,
    gone_count: u32,
    last_reported_message: Option<String>,
}

impl FailureHistory {
    fn record_error(&mut self, error: &ApiError) {
        if error.get_status_code() == Some(GONE) {
            // A restarted API server responds with 410. The failures during its downtime must not
            // delay the relist.
            self.gone_count += 1;
            self.count = self.gone_count;
        } else {
            self.count += 1;
        }
    }
}

impl Watcher<'_> {
    /// Lists if necessary, and then runs one watch request to its end.
    async fn list_and_watch(&mut self) -> Result<(), ApiError> {
        let start_version = match self.resource_version {
            Some(version) => version,
            None => self.run_list().await?,
        };
        let target_version = if mem::take(&mut self.is_version_current) {
            start_version
        } else {
            fetch_current_version(&self.client, self.spec).await?
        };
        // Versions decrease when etcd is restored, and a watch from a future version delivers
        // neither events nor an error.
        if target_version < start_version {
            let message = format!(
                "resourceVersion {start_version} is ahead of the API server's {target_version}"
            );
            return Err(ApiError::from_status_code(GONE, message));
        }
        self.run_watch(start_version, target_version).await
    }

    /// Sends every listed object, and returns the list's resourceVersion.
    async fn run_list(&mut self) -> Result<u64, ApiError> {
        let origin = self.get_list_origin();
        let is_relist = mem::replace(&mut self.has_started_list, true);
        let watch_id = self.watch_id;
        let events = self.events.clone();
        let on_batch = async move |objects: Vec<NamespacedObject>| {
            for object in objects {
                let event = WatchEvent::Apply { object, origin };
                let _ = events.send((watch_id, event)).await;
            }
        };
        let spec = self.spec;
        let mut present = HashSet::new();
        let on_item = |json: &[u8]| {
            if is_relist && let Ok(identity) = decode_object_identity(json) {
                let key = spec.resource.build_key(identity.name.to_name());
                present.insert(hash_object_key(&identity.namespace, &key));
            }
        };
        // All pages are a snapshot at the time of the first.
        let started_at = self.client.now();
        let version = list_in_batches(&self.client, spec, on_batch, on_item).await?;
        if is_relist && !self.is_synced {
            self.send_event(WatchEvent::Relisted { present, origin })
                .await;
        }
        self.watched_until = Some(started_at);
        self.is_version_current = self.client.now() < started_at + CATCH_UP_IDLE_TIMEOUT;
        self.set_resource_version(version);
        Ok(version)
    }

    /// Sends the events after `start_version`. Those up to `target_version` are a replay.
    async fn run_watch(&mut self, start_version: u64, target_version: u64) -> Result<(), ApiError> {
        let spec = self.spec;
        let mut stream = EventStream::open(
            &self.client,
            spec,
            None,
            start_version,
            WATCH_TIMEOUT_SECONDS,
        )
        .await?;
        let opened_at = Instant::now();
        let mut last_event_at = None;
        let result = loop {
            if self.resource_version >= Some(target_version) {
                self.mark_synced().await;
            }
            let read_timeout = if self.is_synced {
                IDLE_TIMEOUT
            } else {
                CATCH_UP_IDLE_TIMEOUT
            };
            match timeout(read_timeout, stream.read_events()).await {
                Ok(Ok(Some(events))) => {
                    last_event_at = Some(Instant::now());
                    if let Err(error) = self.handle_events(events, target_version).await {
                        break Err(error);
                    }
                }
                Ok(Ok(None)) => break Ok(()),
                Ok(Err(error)) => break Err(error),
                Err(_) if self.is_synced => break Err(spec.build_timeout_error(read_timeout)),
                Err(_) => self.mark_synced().await,
            }
        };
        if result.is_ok() || opened_at.elapsed() > STABLE_WATCH_DURATION {
            self.failures = FailureHistory::default();
        }
        // The server sends a bookmark just before a watch's timeout. A watch that ends at any other
        // time may have been ended by the server's shutdown.
        let has_reached_timeout = opened_at.elapsed() + SECOND >= WATCH_TIMEOUT;
        let has_final_bookmark =
            last_event_at.is_some_and(|instant| instant.elapsed() < FINAL_BOOKMARK_WINDOW);
        self.is_version_current = result.is_ok() && has_reached_timeout && has_final_bookmark;
        result
    }

    async fn handle_events(
        &mut self,
        events: Vec<Result<StreamEvent, ApiError>>,
        target_version: u64,
    ) -> Result<(), ApiError> {
        for event in events {
            let event = event?;
            let is_live = event.resource_version > target_version;
            if is_live || matches!(event.content, EventContent::Bookmark) {
                self.mark_synced().await;
                self.watched_until = Some(self.client.now());
            }
            let origin = if is_live {
                EventOrigin::Watch
            } else {
                EventOrigin::Replay {
                    since: self.watched_until.unwrap_or_default(),
                }
            };
            match event.content {
                EventContent::Applied(object) => {
                    self.send_event(WatchEvent::Apply { object, origin }).await;
                }
                EventContent::Deleted { namespace, key } => {
                    let deletion = WatchEvent::Delete {
                        namespace,
                        key,
                        origin,
                    };
                    self.send_event(deletion).await;
                }
                EventContent::Bookmark | EventContent::Undecodable => {}
            }
            self.set_resource_version(event.resource_version);
        }
        Ok(())
    }

    /// Treats a kind whose CRD is not installed as an empty, synced collection.
    async fn handle_missing_crd(&mut self) {
        if self.resource_version.take().is_some() || !self.is_synced {
            let empty_list = WatchEvent::Relisted {
                present: HashSet::new(),
                origin: self.get_list_origin(),
            };
            self.send_event(empty_list).await;
        }
        self.mark_synced().await;
    }

    /// Sends `Interrupted` for the `error` that ended [`Self::list_and_watch`] after `elapsed`.
    async fn handle_error(&mut self, error: &ApiError, elapsed: Duration) {
        self.failures.record_error(error);
        if matches!(error.get_status_code(), Some(404 | GONE))
            || error.message.contains("Too large resource version")
        {
            self.resource_version = None;
        }
        // A request that timed out is reported immediately, unlike an established watch that was
        // disconnected.
        let has_timed_out =
            elapsed >= REQUEST_TIMEOUT && (!self.is_synced || self.failures.count > 1);
        let is_transient = error.is_transient()
            && self.failures.count < FAILURE_REPORT_THRESHOLD
            && !has_timed_out
            && self.watched_until.is_some();
        self.is_synced = false;
        let message = if is_transient {
            None
        } else {
            Some(self.spec.describe_error(error))
        };
        if message.is_none() || message != self.failures.last_reported_message {
            self.failures.last_reported_message.clone_from(&message);
            self.send_event(WatchEvent::Interrupted(message)).await;
        }
    }

    async fn mark_synced(&mut self) {
        if !self.is_synced {
            self.is_synced = true;
            self.send_event(WatchEvent::Synced).await;
        }
    }

    async fn send_event(&self, event: WatchEvent) {
        // `run_watcher` checks for a closed channel.
        let _ = self.events.send((self.watch_id, event)).await;
    }

    fn set_resource_version(&mut self, version: u64) {
        self.resource_version = Some(version);
        self.sent_version.send_replace(version);
    }

    fn get_list_origin(&self) -> EventOrigin {
        match self.watched_until {
            Some(since) => EventOrigin::Relist { since },
            None => EventOrigin::InitialList,
        }
    }
}

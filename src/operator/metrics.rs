//! Prometheus metrics. No label names an object, so the number of series does not grow with the
//! cluster.

use std::{
    collections::HashMap,
    fmt,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric},
    metrics::{
        counter::Counter,
        family::Family,
        gauge::{ConstGauge, Gauge},
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};
use strum::IntoEnumIterator;

use crate::{
    api::id::SourceId,
    client::ApiClient,
    intern::Name,
    planner::Reason,
    status::{RestartOutcome, SourceSummary, Transition},
    time::Time,
};

type Labels = [(&'static str, &'static str); 1];

pub struct Metrics {
    pub leader: Gauge,
    pub synced: Gauge,
    restarts: Family<Labels, Counter>,
    time_to_ready: Histogram,
    unready_sources: UnreadySources,
}

/// The sources that are not Ready, shared between [`Metrics`] and [`SourceCollector`].
#[derive(Clone, Default)]
struct UnreadySources(Arc<Mutex<HashMap<SourceKey, SourceMetrics>>>);

#[derive(PartialEq, Eq, Hash)]
struct SourceKey {
    namespace: Name,
    source: SourceId,
}

struct SourceMetrics {
    stale_pod_count: u32,
    unverified_pod_count: u32,
    holds: Vec<Reason>,
    stale_since: Option<Time>,
    /// The time of the change that is being delivered. `None` if the source is only Unverified.
    changed_at: Option<Time>,
}

/// Computes the gauges that aggregate over `unready_sources`, on each scrape.
struct SourceCollector {
    unready_sources: UnreadySources,
    /// Provides the API server's clock.
    client: ApiClient,
}

impl Default for Metrics {
    fn default() -> Self {
        let restarts = Family::<Labels, Counter>::default();
        // Each series starts at 0, or `rate()` would miss its first increment.
        for outcome in RestartOutcome::iter() {
            drop(restarts.get_or_create(&[("outcome", outcome.into())]));
        }
        Self {
            leader: Gauge::default(),
            synced: Gauge::default(),
            restarts,
            time_to_ready: Histogram::new(exponential_buckets(1.0, 2.0, 13)),
            unready_sources: UnreadySources::default(),
        }
    }
}

impl Metrics {
    /// The registry shares its values with `self` and `client`, so it reflects later updates.
    pub fn build_registry(&self, client: &ApiClient) -> Registry {
        let mut registry = Registry::with_prefix("configrollout");
        registry.register(
            "restarts",
            "Restarts of workloads, by outcome",
            self.restarts.clone(),
        );
        registry.register(
            "time_to_ready_seconds",
            "The time from a change until its ConfigRollout is Ready",
            self.time_to_ready.clone(),
        );
        registry.register(
            "api_requests",
            "Requests to the API server",
            client.get_request_counter().clone(),
        );
        registry.register(
            "leader",
            "1 while this replica is the leader",
            self.leader.clone(),
        );
        registry.register(
            "synced",
            "1 while this replica's watches are up to date",
            self.synced.clone(),
        );
        registry.register_collector(Box::new(SourceCollector {
            unready_sources: self.unready_sources.clone(),
            client: client.clone(),
        }));
        registry
    }

    pub fn record_transition(&self, transition: Transition) {
        match transition {
            Transition::Restart(outcome) => {
                self.restarts
                    .get_or_create(&[("outcome", outcome.into())])
                    .inc();
            }
            Transition::SourceEvaluated {
                namespace,
                source,
                summary,
            } => self.update_source(SourceKey { namespace, source }, summary),
            Transition::SourceUnfollowed { namespace, source } => {
                self.unready_sources
                    .lock()
                    .remove(&SourceKey { namespace, source });
            }
        }
    }

    fn update_source(&self, key: SourceKey, summary: SourceSummary) {
        let now = summary.evaluated_at;
        let mut sources = self.unready_sources.lock();
        let previous_changed_at = sources.remove(&key).and_then(|source| source.changed_at);
        let changed_at = match summary.reason.get_ready_status() {
            Some(true) => {
                if let Some(changed_at) = previous_changed_at {
                    let elapsed = now.duration_since(changed_at);
                    self.time_to_ready.observe(elapsed.as_secs_f64());
                }
                return;
            }
            Some(false) => Some(previous_changed_at.or(summary.stale_since).unwrap_or(now)),
            None => None,
        };
        // A source can be stalled while none of its workloads is held.
        let mut holds = summary.holds;
        if !holds.contains(&summary.reason) {
            holds.push(summary.reason);
        }
        let source = SourceMetrics {
            stale_pod_count: summary.stale_pod_count,
            unverified_pod_count: summary.unverified_pod_count,
            holds,
            stale_since: summary.stale_since,
            changed_at,
        };
        sources.insert(key, source);
    }
}

impl UnreadySources {
    fn lock(&self) -> MutexGuard<'_, HashMap<SourceKey, SourceMetrics>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Collector for SourceCollector {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let holds = Family::<Labels, Gauge>::default();
        for reason in Reason::iter() {
            if reason.get_ready_status() != Some(true) {
                drop(holds.get_or_create(&[("reason", reason.as_str())]));
            }
        }
        let now = self.client.now();
        let mut stale_pod_count = 0;
        let mut unverified_pod_count = 0;
        let mut oldest_stale_since = now;
        for source in self.unready_sources.lock().values() {
            stale_pod_count += i64::from(source.stale_pod_count);
            unverified_pod_count += i64::from(source.unverified_pod_count);
            oldest_stale_since = oldest_stale_since.min(source.stale_since.unwrap_or(now));
            for reason in &source.holds {
                holds.get_or_create(&[("reason", reason.as_str())]).inc();
            }
        }

        let mut encode_metric = |name: &str, help: &str, metric: &dyn EncodeMetric| {
            metric.encode(encoder.encode_descriptor(name, help, None, metric.metric_type())?)
        };
        encode_metric(
            "stale_pods",
            "Pods that run stale values, counted for each source.",
            &ConstGauge::new(stale_pod_count),
        )?;
        encode_metric(
            "unverified_pods",
            "Pods whose values cannot be verified, counted for each source.",
            &ConstGauge::new(unverified_pod_count),
        )?;
        encode_metric(
            "oldest_stale_seconds",
            "The age of the oldest change that a Pod lacks.",
            &ConstGauge::new(now.duration_since(oldest_stale_since).as_secs() as i64),
        )?;
        encode_metric(
            "holds",
            "Workloads that are not current, by reason, counted for each source.",
            &holds,
        )
    }
}

/// [`Collector`] requires `Debug`, which [`ApiClient`] does not implement.
impl fmt::Debug for SourceCollector {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("SourceCollector")
    }
}

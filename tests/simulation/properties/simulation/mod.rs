//! Runs the [`Model`] and the operator on a [`FakeCluster`], and reports to the [`Oracle`].

mod readiness;
mod requests;
mod sync;

use std::time::Duration;

use clap::Parser;
use configrollout::{digest::SecretKey, settings::Settings, time::Time};
use serde_json::Value;

pub use self::requests::Faults;
use self::{
    requests::DelayedRequest,
    sync::{ObjectState, SourceWrite},
};
use super::{
    model::{Model, SOURCES},
    oracle::{Interval, Oracle},
};
use crate::fake_cluster::{DeliveryOrder, FakeCluster, WatchRecovery, Write};

const START_TIME: Time = Time::from_millis(1_800_000_000_000);
/// The interval at which the model's kubelet and Deployment controller run.
const TICK_INTERVAL: Duration = Duration::from_millis(300);

pub struct Simulation {
    pub cluster: FakeCluster,
    pub model: Model,
    pub oracle: Oracle,
    pub faults: Faults,
    /// The `--max-concurrent` of the next operator process.
    pub max_concurrent: usize,
    /// Whether the ConfigMap is written between the request and the result of each replay.
    pub is_source_written_during_replays: bool,
    /// The operator's writes, except those that a fault has rejected.
    pub writes: Vec<Write>,
    /// The latest time at which the operator could not watch the cluster or write to it.
    last_impaired_at: Time,
    /// The model's objects as they were last stored in `cluster`.
    synced_states: Vec<ObjectState>,
    source_writes: Vec<SourceWrite>,
    delayed_requests: Vec<DelayedRequest>,
}

impl Simulation {
    /// The Pods and the operator are running, and both sources are Ready.
    pub fn new(settle_seconds: u8) -> Self {
        let mut simulation = Self::without_operator(settle_seconds);
        simulation.start_leader();
        simulation.advance_millis(3000);
        simulation
    }

    /// The Pods are running, and the operator has never run.
    pub fn without_operator(settle_seconds: u8) -> Self {
        let mut simulation = Self {
            cluster: FakeCluster::new(START_TIME),
            model: Model::new(settle_seconds, START_TIME),
            oracle: Oracle::default(),
            faults: Faults::default(),
            max_concurrent: 20,
            is_source_written_during_replays: false,
            writes: Vec::new(),
            last_impaired_at: Time::default(),
            synced_states: Vec::new(),
            source_writes: Vec::new(),
            delayed_requests: Vec::new(),
        };
        simulation.advance_millis(3000);
        simulation
    }

    /// Elects the standby if there is one, and a new process otherwise.
    pub fn start_leader(&mut self) {
        if !self.cluster.has_standby() {
            self.start_standby();
        }
        let has_config_rollout = self
            .cluster
            .list_objects()
            .any(|(id, _)| id.is_config_rollout());
        for source in 0..SOURCES.len() {
            // Without a stored resourceVersion to replay from, the leader cannot know what has
            // happened to the source.
            if has_config_rollout && self.get_status(source)["sourceResourceVersion"].is_null() {
                self.record_ledger_gap(source);
            }
        }
        self.cluster.elect_leader(Time::default());
    }

    /// Replaces the operator's process with a synced standby.
    pub fn start_standby(&mut self) {
        self.cluster.stop_controller();
        self.deliver_delayed_requests(Time::from_millis(i64::MAX));
        self.sync_model();
        let max_concurrent = format!("--max-concurrent={}", self.max_concurrent);
        let settings = Settings::parse_from(["configrollout", "--secrets", &max_concurrent]);
        let digest_key = SecretKey::new(b"model");
        self.cluster.start_controller(settings, Some(&digest_key));
        self.cluster.send_initial_lists();
        self.cluster.mark_all_watches_synced();
    }

    pub fn reconnect_watches(&mut self, order: DeliveryOrder, recovery: WatchRecovery) {
        let Some(start) = self.cluster.find_outage_start() else {
            return;
        };
        let is_relist = recovery == WatchRecovery::Relist;
        let has_undated_write = self
            .source_writes
            .iter()
            .any(|write| write.written_at >= start && (is_relist || !write.is_dated));
        if has_undated_write || (is_relist && self.model.has_deleted_source()) {
            let end = self.cluster.now;
            self.oracle.undated_intervals.push(Interval { start, end });
        }
        self.cluster.reconnect_watches(order, recovery);
    }

    pub fn advance_millis(&mut self, millis: u64) {
        let end_time = self.cluster.now + Duration::from_millis(millis);
        self.run_until_idle();
        while self.cluster.now < end_time {
            self.cluster.now = end_time.min(self.cluster.now + TICK_INTERVAL);
            self.model.run_controllers(self.cluster.now);
            self.run_until_idle();
        }
    }

    /// The status of the ConfigRollout of `source`, or null if there is none.
    pub fn get_status(&self, source: usize) -> &Value {
        let id = SOURCES[source].get_config_rollout_id();
        let config_rollout = self.cluster.find_object(&id);
        config_rollout.map_or(&Value::Null, |object| &object["status"])
    }

    pub fn get_ready_condition(&self, source: usize) -> &Value {
        &self.get_status(source)["conditions"][0]
    }

    /// Runs the operator until it has nothing to do at the current time.
    fn run_until_idle(&mut self) {
        self.sync_model();
        self.deliver_delayed_requests(self.cluster.now);
        while let Some(replay) = self.cluster.take_replay() {
            self.handle_replay(&replay);
        }
        while let Some(requests) = self.cluster.process_next() {
            for request in requests {
                self.submit_request(request);
            }
        }
        if self.is_operator_impaired() {
            self.last_impaired_at = self.cluster.now;
        }
        if self.oracle.violations.is_empty() {
            self.check_ready_condition();
        }
    }

    fn is_operator_impaired(&self) -> bool {
        !self.cluster.has_leader()
            || self.cluster.is_retrying_write()
            || self.cluster.find_outage_start().is_some()
            || !self.delayed_requests.is_empty()
    }

    /// Tells the oracle that nothing dates the writes to `source` since its ledger was stored.
    fn record_ledger_gap(&mut self, source: usize) {
        let stored_at = self.get_status(source)["ledger"]["asOf"].as_str();
        self.oracle.undated_intervals.push(Interval {
            start: stored_at.map_or(Time::default(), |text| text.parse().unwrap()),
            end: self.cluster.now,
        });
    }
}

//! An in-memory API server and a clock, connected to the operator's [`Controller`] through the same
//! JSON that a real API server sends. Nothing happens in it unless a test does it: it has no
//! built-in controllers, no scheduler and no kubelet.
//!
//! | module | contents |
//! | --- | --- |
//! | `store` | objects, resourceVersions and the history of the sources |
//! | `watch` | lists, watch events, interruptions and replays |
//! | `write` | the controller's commands as API writes, and their effect on the store |
//! | `process` | every call into the controller |
//!
//! [`Controller`]: configrollout::controller::Controller

#![allow(
    dead_code,
    unused_imports,
    reason = "each test crate that includes this module uses a part of it"
)]

mod process;
mod store;
mod watch;
mod write;

use configrollout::{digest::SecretKey, settings::Settings, time::Time};
use serde_json::Value;

use self::{process::ControllerProcess, store::ObjectStore};
pub use self::{
    process::{Replay, Request},
    store::{ObjectId, merge},
    watch::{DeliveryOrder, WatchRecovery},
    write::{PatchKind, Write},
};

pub struct FakeCluster {
    pub now: Time,
    store: ObjectStore,
    /// `None` while the operator is down.
    process: Option<ControllerProcess>,
}

impl FakeCluster {
    /// An empty cluster without an operator.
    pub fn new(now: Time) -> Self {
        Self {
            now,
            store: ObjectStore::default(),
            process: None,
        }
    }

    pub fn find_object(&self, id: &ObjectId) -> Option<&Value> {
        self.store.objects.get(id)
    }

    /// All objects, ordered by ID.
    pub fn list_objects(&self) -> impl ExactSizeIterator<Item = (&ObjectId, &Value)> {
        self.store.objects.iter()
    }

    /// The resourceVersion of the latest write to any object.
    pub fn get_resource_version(&self) -> u64 {
        self.store.resource_version
    }

    /// Adds an object of a real cluster with its own resourceVersion. Sends no watch event.
    pub fn load_object(&mut self, id: &ObjectId, object: Value) {
        self.store.load(id, object);
    }

    /// Creates or replaces an object. Only its resourceVersion is set.
    pub fn put_object(&mut self, id: &ObjectId, object: Value) {
        self.store.put(id, object);
        self.send_change(id);
    }

    /// Applies a JSON merge patch and updates `metadata.generation`. A missing object is created
    /// with a UID and a creation timestamp.
    pub fn patch_object(&mut self, id: &ObjectId, patch: &Value) {
        self.store.patch(id, patch, self.now);
        self.send_change(id);
    }

    pub fn delete_object(&mut self, id: &ObjectId) {
        self.store.delete(id);
        self.send_change(id);
    }

    /// Replaces the operator's process with a standby that has not listed anything yet.
    pub fn start_controller(&mut self, settings: Settings, digest_key: Option<&SecretKey>) {
        self.process = Some(ControllerProcess::new(settings, digest_key));
    }

    /// Kills the operator's process, without a graceful shutdown.
    pub fn stop_controller(&mut self) {
        self.process = None;
    }

    /// `recorded_until` is the time up to which the previous leader has recorded every change.
    pub fn elect_leader(&mut self, recorded_until: Time) {
        let process = self.process.as_mut().expect("no controller is running");
        process.become_leader(recorded_until, self.now);
    }

    pub fn has_leader(&self) -> bool {
        self.process
            .as_ref()
            .is_some_and(|process| process.is_leader)
    }

    pub fn has_standby(&self) -> bool {
        self.process.is_some() && !self.has_leader()
    }

    /// Advances the clock to the controller's next due time, unless that is after `deadline`.
    /// Returns whether work is due.
    pub fn advance_to_due_time(&mut self, deadline: Time) -> bool {
        match self.get_process().get_next_due_time() {
            Some(due_time) if due_time <= deadline => {
                self.now = self.now.max(due_time);
                true
            }
            _ => false,
        }
    }

    /// Lets the controller process one work item, and returns its requests, which are not applied
    /// yet. Returns `None` if nothing is due or the operator is down.
    pub fn process_next(&mut self) -> Option<Vec<Request>> {
        self.process.as_mut()?.process_next(self.now)
    }

    /// Calls [`Self::process_next`] until nothing is due. All requests stay in flight meanwhile.
    pub fn process_all_due(&mut self) -> Vec<Request> {
        let mut requests = Vec::new();
        while let Some(new_requests) = self.process_next() {
            requests.extend(new_requests);
        }
        requests
    }

    /// Whether a failed write is in its backoff, or its retry is in flight.
    pub fn is_retrying_write(&self) -> bool {
        self.get_process().is_retrying_write(self.now)
    }

    /// The number of revisions in the longest in-memory ledger of `namespace`.
    pub fn find_max_revision_count(&self, namespace: &str) -> Option<usize> {
        self.get_process().find_max_revision_count(namespace)
    }

    fn get_process(&self) -> &ControllerProcess {
        self.process.as_ref().expect("no controller is running")
    }
}

//! A queue of reconcile requests by due time, without duplicates and without a clock.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use crate::{
    api::id::{SourceId, WorkloadId},
    index::ReconcileTarget,
    intern::Name,
    time::Time,
};

/// An empty queue keeps this capacity, and releases the memory of a resync.
const IDLE_CAPACITY: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ReconcileRequest {
    pub namespace: Name,
    pub target: ReconcileTarget,
}

#[derive(Default)]
pub struct DelayQueue {
    entries: BTreeSet<QueueEntry>,
    due_times: HashMap<ReconcileRequest, Time>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct QueueEntry {
    due_at: Time,
    request: ReconcileRequest,
}

impl ReconcileRequest {
    pub fn new(namespace: &Name, target: ReconcileTarget) -> Self {
        Self {
            namespace: namespace.clone(),
            target,
        }
    }

    pub fn for_source(namespace: &Name, id: &SourceId) -> Self {
        Self::new(namespace, ReconcileTarget::Source(id.clone()))
    }

    pub fn for_workload(namespace: &Name, id: &Arc<WorkloadId>) -> Self {
        Self::new(namespace, ReconcileTarget::Workload(id.clone()))
    }
}

impl DelayQueue {
    /// A `request` that is already due before `due_at` keeps its time.
    pub fn schedule(&mut self, request: ReconcileRequest, due_at: Time) {
        if self
            .get_due_time(&request)
            .is_none_or(|previous| due_at < previous)
        {
            self.reschedule(request, due_at);
        }
    }

    /// Sets the time of `request`, even to a later one.
    pub fn reschedule(&mut self, request: ReconcileRequest, due_at: Time) {
        self.remove(&request);
        self.due_times.insert(request.clone(), due_at);
        self.entries.insert(QueueEntry { due_at, request });
    }

    pub fn remove(&mut self, request: &ReconcileRequest) {
        let Some((request, due_at)) = self.due_times.remove_entry(request) else {
            return;
        };
        self.entries.remove(&QueueEntry { due_at, request });
        if self.due_times.is_empty() {
            self.due_times.shrink_to(IDLE_CAPACITY);
        }
    }

    pub fn get_due_time(&self, request: &ReconcileRequest) -> Option<Time> {
        self.due_times.get(request).copied()
    }

    pub fn get_next_due_time(&self) -> Option<Time> {
        Some(self.entries.first()?.due_at)
    }

    pub fn peek(&self) -> Option<&ReconcileRequest> {
        Some(&self.entries.first()?.request)
    }

    pub fn peek_due(&self, now: Time) -> Option<&ReconcileRequest> {
        let entry = self.entries.first()?;
        (entry.due_at <= now).then_some(&entry.request)
    }

    pub fn pop_due(&mut self, now: Time) -> Option<ReconcileRequest> {
        let request = self.peek_due(now)?.clone();
        self.remove(&request);
        Some(request)
    }
}

//! Shares the `--max-concurrent` slots between the namespaces that wait for one.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::{delay_queue::ReconcileRequest, sync_state::SyncState};
use crate::{index::ReconcileTarget, intern::Name, state::AttemptStore};

#[derive(Default)]
pub struct SlotQueue {
    waiting: HashMap<Name, WaitingNamespace>,
    /// The keys of `waiting`, by sequence number.
    order: BTreeMap<u64, Name>,
    next_sequence: u64,
}

struct WaitingNamespace {
    sequence: u64,
    /// One target for each component that has a workload in `WaitingForSlot`.
    targets: BTreeSet<ReconcileTarget>,
}

/// What decides whose turn it is.
pub struct SlotUsage<'a> {
    pub attempts: &'a AttemptStore,
    pub sync: &'a SyncState,
    /// 0 is no limit.
    pub max_concurrent: usize,
}

/// The lowest goes first: the namespace with the fewest slots, then the one that has waited
/// longest.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Priority {
    occupied_slot_count: usize,
    sequence: u64,
}

impl SlotUsage<'_> {
    fn count_free_slots(&self) -> usize {
        match self.max_concurrent {
            0 => usize::MAX,
            limit => limit.saturating_sub(self.attempts.count_occupied_slots()),
        }
    }
}

impl SlotQueue {
    /// A namespace that already waits keeps its position.
    pub fn add(&mut self, request: ReconcileRequest) {
        let waiting = self
            .waiting
            .entry(request.namespace.clone())
            .or_insert_with(|| {
                let sequence = self.next_sequence;
                self.next_sequence += 1;
                self.order.insert(sequence, request.namespace);
                WaitingNamespace {
                    sequence,
                    targets: BTreeSet::new(),
                }
            });
        waiting.targets.insert(request.target);
    }

    pub fn remove(&mut self, request: &ReconcileRequest) {
        let Some(waiting) = self.waiting.get_mut(&request.namespace) else {
            return;
        };
        waiting.targets.remove(&request.target);
        if waiting.targets.is_empty() {
            self.order.remove(&waiting.sequence);
            self.waiting.remove(&request.namespace);
        }
    }

    pub fn move_to_back(&mut self, namespace: &Name) {
        let Some(waiting) = self.waiting.get_mut(namespace) else {
            return;
        };
        self.order.remove(&waiting.sequence);
        waiting.sequence = self.next_sequence;
        self.next_sequence += 1;
        self.order.insert(waiting.sequence, namespace.clone());
    }

    /// How many restarts `namespace` may start now. While others wait, that is at most one, and
    /// only if it has the highest priority.
    pub fn count_available_slots(&self, namespace: &Name, usage: &SlotUsage) -> usize {
        let free_slot_count = usage.count_free_slots();
        let others = self.order.values().filter(|other| *other != namespace);
        match self.find_first(others, usage) {
            None => free_slot_count,
            Some(other)
                if self.get_priority(namespace, usage) < self.get_priority(other, usage) =>
            {
                free_slot_count.min(1)
            }
            Some(_) => 0,
        }
    }

    /// The request that should get the next slot, if one is free.
    pub fn find_next_request(&self, usage: &SlotUsage) -> Option<ReconcileRequest> {
        if usage.count_free_slots() == 0 {
            return None;
        }
        let namespace = self.find_first(self.order.values(), usage)?;
        Some(ReconcileRequest::new(
            namespace,
            self.waiting[namespace].targets.first()?.clone(),
        ))
    }

    /// The active namespace with the highest priority, of `namespaces` in queue order. Few occupy a
    /// slot, so the search ends near the head of the queue.
    fn find_first<'a>(
        &self,
        namespaces: impl Iterator<Item = &'a Name>,
        usage: &SlotUsage,
    ) -> Option<&'a Name> {
        let mut busy_namespaces = Vec::new();
        for namespace in namespaces.filter(|namespace| usage.sync.is_active(namespace)) {
            if self.get_priority(namespace, usage).occupied_slot_count == 0 {
                return Some(namespace);
            }
            busy_namespaces.push(namespace);
        }
        busy_namespaces
            .into_iter()
            .min_by_key(|namespace| self.get_priority(namespace, usage))
    }

    fn get_priority(&self, namespace: &Name, usage: &SlotUsage) -> Priority {
        Priority {
            occupied_slot_count: usage
                .attempts
                .get_namespace(namespace)
                .count_occupied_slots(),
            sequence: self
                .waiting
                .get(namespace)
                .map_or(self.next_sequence, |waiting| waiting.sequence),
        }
    }
}

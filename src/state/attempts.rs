//! The one store of attempts, from which the occupied slots and the halts are derived.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use crate::{api::id::WorkloadId, intern::Name, ledger::Attempt};

#[derive(Debug, Default)]
pub struct AttemptStore {
    namespaces: HashMap<Name, NamespaceAttempts>,
    /// This and `halting_workloads` are derived from `namespaces`, in [`Self::update`] alone.
    occupied_slot_count: usize,
    halting_workloads: BTreeSet<WorkloadRef>,
}

#[derive(Debug, Default)]
pub struct NamespaceAttempts {
    entries: BTreeMap<Arc<WorkloadId>, Box<AttemptEntry>>,
    occupied_slot_count: usize,
}

/// The attempts of one workload.
#[derive(Debug, Default)]
pub struct AttemptEntry {
    /// The attempt whose write the API server has accepted. Only this one is stored in the ledger.
    pub current: Option<Attempt>,
    /// The attempt that a write begins or continues, until that write is accepted or refused.
    pub pending: Option<Attempt>,
}

/// A workload in any namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WorkloadRef {
    pub namespace: Name,
    pub id: Arc<WorkloadId>,
}

impl WorkloadRef {
    pub fn new(namespace: &Name, id: &Arc<WorkloadId>) -> Self {
        Self {
            namespace: namespace.clone(),
            id: id.clone(),
        }
    }
}

impl AttemptStore {
    pub fn get_namespace(&self, namespace: &str) -> &NamespaceAttempts {
        static EMPTY: NamespaceAttempts = NamespaceAttempts {
            entries: BTreeMap::new(),
            occupied_slot_count: 0,
        };
        self.namespaces.get(namespace).unwrap_or(&EMPTY)
    }

    pub fn count_occupied_slots(&self) -> usize {
        self.occupied_slot_count
    }

    /// The attempts that halt other workloads.
    pub fn list_halting(&self) -> impl Iterator<Item = (&WorkloadRef, &Attempt)> {
        self.halting_workloads.iter().filter_map(|workload| {
            let entry = self.get_namespace(&workload.namespace).get(&workload.id);
            Some((workload, entry.get_latest()?))
        })
    }

    /// Applies `change` to the attempts of one workload, and returns its result.
    pub fn update<T>(
        &mut self,
        namespace: &Name,
        id: &Arc<WorkloadId>,
        change: impl FnOnce(&mut AttemptEntry) -> T,
    ) -> T {
        let attempts = self.namespaces.entry(namespace.clone()).or_default();
        let entry = attempts.entries.entry(id.clone()).or_default();
        let previous_slot_count = entry.count_occupied_slots();
        let result = change(entry);

        let slot_count = entry.count_occupied_slots();
        attempts.occupied_slot_count =
            attempts.occupied_slot_count + slot_count - previous_slot_count;
        self.occupied_slot_count = self.occupied_slot_count + slot_count - previous_slot_count;

        let workload = WorkloadRef::new(namespace, id);
        if entry.get_latest().is_some_and(Attempt::is_halting) {
            self.halting_workloads.insert(workload);
        } else {
            self.halting_workloads.remove(&workload);
        }

        if entry.is_empty() {
            attempts.entries.remove(id);
        }
        if attempts.entries.is_empty() {
            self.namespaces.remove(namespace);
        }
        result
    }

    pub fn remove(&mut self, namespace: &Name, id: &Arc<WorkloadId>) {
        self.update(namespace, id, std::mem::take);
    }
}

impl NamespaceAttempts {
    pub fn get(&self, id: &WorkloadId) -> &AttemptEntry {
        static EMPTY: AttemptEntry = AttemptEntry {
            current: None,
            pending: None,
        };
        self.entries.get(id).map_or(&EMPTY, |entry| entry)
    }

    /// The workloads that have an attempt.
    pub fn list_workloads(&self) -> impl Iterator<Item = &Arc<WorkloadId>> {
        self.entries.keys()
    }

    pub fn count_occupied_slots(&self) -> usize {
        self.occupied_slot_count
    }
}

impl AttemptEntry {
    pub fn is_empty(&self) -> bool {
        self.get_latest().is_none()
    }

    pub fn get_latest(&self) -> Option<&Attempt> {
        self.pending.as_ref().or(self.current.as_ref())
    }

    pub fn iter(&self) -> impl Iterator<Item = &Attempt> {
        self.current.iter().chain(&self.pending)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Attempt> {
        self.current.iter_mut().chain(&mut self.pending)
    }

    fn count_occupied_slots(&self) -> usize {
        self.get_latest().is_some_and(Attempt::occupies_slot).into()
    }
}

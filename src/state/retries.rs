//! The backoff of each object whose last write failed.

use std::collections::HashMap;

use crate::{intern::Name, model::object::ObjectKey, time::Time};

#[derive(Debug, Default)]
pub struct WriteRetries {
    namespaces: HashMap<Name, HashMap<ObjectKey, RetryState>>,
}

#[derive(Clone, Debug)]
pub struct RetryState {
    pub schedule: RetrySchedule,
    /// The number of consecutive failures.
    pub failure_count: u32,
    /// What the status reports. `None` while the error counts as transient.
    pub refusal: Option<WriteRefusal>,
}

#[derive(Clone, Copy, Debug)]
pub enum RetrySchedule {
    NotBefore(Time),
    /// The retry has been sent. The previous refusal is reported until its result arrives.
    InFlight,
}

/// The API server's message for a write that it refused.
#[derive(Clone, Debug, PartialEq)]
pub enum WriteRefusal {
    DisruptionBudget(String),
    Other(String),
}

impl WriteRetries {
    pub fn get(&self, namespace: &str, key: &ObjectKey) -> Option<&RetryState> {
        self.namespaces.get(namespace)?.get(key)
    }

    pub fn iter(&self) -> impl Iterator<Item = &RetryState> {
        self.namespaces.values().flat_map(HashMap::values)
    }

    pub fn insert(&mut self, namespace: &Name, key: ObjectKey, retry: RetryState) {
        self.namespaces
            .entry(namespace.clone())
            .or_default()
            .insert(key, retry);
    }

    pub fn mark_in_flight(&mut self, namespace: &str, key: &ObjectKey) {
        if let Some(retries) = self.namespaces.get_mut(namespace)
            && let Some(retry) = retries.get_mut(key)
        {
            retry.schedule = RetrySchedule::InFlight;
        }
    }

    pub fn remove(&mut self, namespace: &str, key: &ObjectKey) {
        let Some(retries) = self.namespaces.get_mut(namespace) else {
            return;
        };
        retries.remove(key);
        if retries.is_empty() {
            self.remove_namespace(namespace);
        }
    }

    pub fn remove_namespace(&mut self, namespace: &str) {
        self.namespaces.remove(namespace);
    }
}

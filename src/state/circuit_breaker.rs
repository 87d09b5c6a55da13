//! The circuit breaker, which holds new restarts once the rollouts of several sources have failed.
//!
//! It has no state apart from [`Attempt::has_opened_breaker`], which is stored with the ledgers.
//! Failures before `resumed_at`, from the control ConfigMap, do not count.

use std::{collections::BTreeSet, time::Duration};

use super::{AttemptStore, WorkloadRef};
use crate::{ledger::Attempt, time::Time};

/// This many sources, failing on as many workloads within `FAILURE_WINDOW`, open the breaker.
const FAILURE_THRESHOLD: usize = 3;
const FAILURE_WINDOW: Duration = Duration::from_mins(10);

/// It stays open until every failure that opened it has ended, or a person resumes.
pub fn is_open(attempts: &AttemptStore, resumed_at: Option<Time>) -> bool {
    let mut failures = attempts.list_halting();
    failures.any(|(_, attempt)| attempt.has_opened_breaker && attempt.failed_at > resumed_at)
}

/// Opens the breaker if the threshold is reached, and returns the workloads whose attempts changed.
pub fn evaluate_failures(
    attempts: &mut AttemptStore,
    resumed_at: Option<Time>,
) -> Vec<WorkloadRef> {
    let failures = list_recent_failures(attempts, resumed_at);
    let mut failed_sources = BTreeSet::new();
    let mut unmarked_workloads = Vec::new();
    for (workload, attempt) in &failures {
        for delivered in &attempt.revisions {
            if delivered.is_failure_cause {
                failed_sources.insert((&workload.namespace, &delivered.source));
            }
        }
        if !attempt.has_opened_breaker {
            unmarked_workloads.push((*workload).clone());
        }
    }
    if failures.len() < FAILURE_THRESHOLD || failed_sources.len() < FAILURE_THRESHOLD {
        return Vec::new();
    }
    for workload in &unmarked_workloads {
        attempts.update(&workload.namespace, &workload.id, |entry| {
            for attempt in entry.iter_mut() {
                attempt.has_opened_breaker = true;
            }
        });
    }
    unmarked_workloads
}

/// The failures within `FAILURE_WINDOW` of the last one.
fn list_recent_failures(
    attempts: &AttemptStore,
    resumed_at: Option<Time>,
) -> Vec<(&WorkloadRef, &Attempt)> {
    let failure_times = attempts
        .list_halting()
        .filter_map(|(_, attempt)| attempt.failed_at);
    let window_start = failure_times.max().map(|last| last - FAILURE_WINDOW);
    attempts
        .list_halting()
        .filter(|(_, attempt)| attempt.failed_at > resumed_at && attempt.failed_at >= window_start)
        .collect()
}

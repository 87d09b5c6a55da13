//! The inputs of a plan.

use std::{cell::RefCell, collections::HashMap};

use super::{capacity::CapacityCache, state::WorkloadState};
use crate::{
    api::id::SourceId,
    index::{Index, NamespaceIndex, NodeIndex, Source, WorkloadEntry},
    model::object::{ControlConfig, ObjectKey},
    policy::{Policy, ReloaderPolicy, find_next_opening},
    settings::Settings,
    staleness::StalenessEvaluator,
    state::{ControllerState, NamespaceAttempts, RetryState, WriteRetries, circuit_breaker},
    time::Time,
};

/// Everything that a plan in one namespace may read. Its caches only memoize pure functions.
pub struct PlanContext<'a> {
    pub namespace_name: &'a str,
    pub namespace: &'a NamespaceIndex,
    pub attempts: &'a NamespaceAttempts,
    pub settings: &'a Settings,
    pub now: Time,
    /// The value of the latency annotation, such as `60s-90s`.
    pub sync_range: String,
    pub(super) is_breaker_open: bool,
    pub evaluator: StalenessEvaluator<'a>,
    pub(super) nodes: &'a NodeIndex,
    pub(super) control: &'a ControlConfig,
    pub(super) capacity: CapacityCache<'a>,
    retries: &'a WriteRetries,
    window_openings: RefCell<HashMap<Vec<&'a Policy>, Option<Time>>>,
}

impl<'a> PlanContext<'a> {
    /// `None` if the namespace has no indexed object.
    pub fn new(
        index: &'a Index,
        state: &'a ControllerState,
        namespace_name: &'a str,
        settings: &'a Settings,
        now: Time,
    ) -> Option<Self> {
        let namespace = index.get_namespace(namespace_name)?;
        let control = index.get_control_config();
        Some(Self {
            namespace_name,
            namespace,
            attempts: state.attempts.get_namespace(namespace_name),
            settings,
            now,
            sync_range: settings.format_sync_range(),
            is_breaker_open: circuit_breaker::is_open(&state.attempts, control.resumed_at),
            evaluator: StalenessEvaluator::new(namespace, settings, now),
            nodes: index.get_nodes(),
            control,
            capacity: CapacityCache::new(index.get_nodes()),
            retries: &state.retries,
            window_openings: RefCell::default(),
        })
    }

    pub fn get_retry_state(&self, key: &ObjectKey) -> Option<&'a RetryState> {
        self.retries.get(self.namespace_name, key)
    }

    /// The Reloader annotations of `policy`, unless the operator ignores those.
    pub(super) fn get_reloader_policy<'p>(&self, policy: &'p Policy) -> Option<&'p ReloaderPolicy> {
        self.settings
            .reloader_annotations
            .then_some(&policy.reloader)
    }

    pub(super) fn get_workload_reloader_policy<'p>(
        &self,
        entry: &'p WorkloadEntry,
    ) -> Option<&'p ReloaderPolicy> {
        self.get_reloader_policy(entry.get_policy()?)
    }

    /// The next time at which the maintenance windows of all `policies` are open, which may be now.
    /// `None` if they never are.
    pub(super) fn find_window_opening(&self, policies: Vec<&'a Policy>) -> Option<Time> {
        let mut openings = self.window_openings.borrow_mut();
        *openings.entry(policies).or_insert_with_key(|policies| {
            let windows: Vec<_> = policies
                .iter()
                .filter_map(|policy| policy.window.as_deref())
                .collect();
            find_next_opening(&windows, self.now)
        })
    }

    /// The first invalid annotation in the `policy` of `object`.
    pub(super) fn check_annotations(
        &self,
        object: &impl ToString,
        policy: &Policy,
    ) -> Option<WorkloadState> {
        let error = policy
            .errors
            .first()
            .or_else(|| self.get_reloader_policy(policy)?.errors.first())?;
        Some(WorkloadState::InvalidAnnotation {
            object: object.to_string(),
            error: error.clone(),
        })
    }

    pub fn check_source_annotations(
        &self,
        id: &SourceId,
        source: &Source,
    ) -> Option<WorkloadState> {
        self.check_annotations(id, &source.policy)
    }

    pub fn check_ledger_version(&self, id: &SourceId) -> Option<WorkloadState> {
        let version = self
            .namespace
            .get_config_rollout(id)?
            .get_unsupported_ledger_version()?;
        Some(WorkloadState::LedgerUnreadable {
            source: id.clone(),
            version,
        })
    }
}

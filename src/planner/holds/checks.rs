//! One small check for each reason to hold a delivery.

use std::time::Duration;

use super::{Delivery, Hold};
use crate::{
    api::kind::KindRole,
    ledger::{DeliveryMethod, FLAP_WINDOW},
    model::workload::UpdateStrategy,
    planner::{
        node_checks,
        requeue::Requeue,
        state::WorkloadState,
        view::{PodView, SourceUsage},
    },
    policy::Mode,
    staleness::Evidence,
    time::{SECOND, Time},
};

/// The longest that continuous edits postpone a delivery, unless five settle times are longer.
const MAX_SETTLE_DELAY: Duration = Duration::from_secs(30);
/// The wait before a source's third round of restarts within `FLAP_WINDOW`. It doubles for each
/// further round.
const INITIAL_BACKOFF: Duration = Duration::from_secs(10);
/// After this time without progress, a rollout whose new Pods are stale and unready is not awaited.
const SUPERSEDE_TIMEOUT: Duration = Duration::from_secs(30);

impl<'a> Delivery<'_, 'a> {
    pub(super) fn check_hold(&self, hold: Hold, requeue: &mut Requeue) -> Option<WorkloadState> {
        match hold {
            Hold::Annotations => self.check_annotations(),
            Hold::Preconditions => self
                .check_decode_error()
                .or_else(|| self.check_missing_references()),
            Hold::Effectiveness => self
                .check_owner()
                .or_else(|| self.check_node_cache())
                .or_else(|| self.check_strategy()),
            Hold::Generation => self.check_observed_generation(),
            Hold::Stop => self
                .check_ledger_version()
                .or_else(|| self.check_observe_mode())
                .or_else(|| self.check_emergency_stop())
                .or_else(|| self.check_suspension()),
            Hold::Halt => self.check_halt(),
            Hold::Settle => self.check_settle_time(requeue),
            Hold::Approval => self.check_approval().or_else(|| self.check_window(requeue)),
            Hold::RateLimit => self
                .check_breaker()
                .or_else(|| self.check_rollout_in_flight(requeue))
                .or_else(|| self.check_backoff(requeue)),
            Hold::Nodes => self.check_node_pressure(requeue),
            // These depend on the other restarts of the plan, so `plan::start_restarts` checks
            // them.
            Hold::Pace | Hold::Slot => None,
        }
    }

    fn check_annotations(&self) -> Option<WorkloadState> {
        self.context
            .check_annotations(self.view.id, self.view.policy)
            .or_else(|| {
                self.usages.iter().find_map(|usage| {
                    self.context
                        .check_source_annotations(usage.get_source_id(), usage.get_source())
                })
            })
    }

    fn check_decode_error(&self) -> Option<WorkloadState> {
        let error = self.view.get_decode_error()?;
        Some(WorkloadState::WorkloadUnreadable { error })
    }

    fn check_missing_references(&self) -> Option<WorkloadState> {
        Some(self.view.missing_references.first()?.clone().into())
    }

    fn check_owner(&self) -> Option<WorkloadState> {
        let view = self.view;
        if view.id.has_role(KindRole::BarePod) {
            return Some(WorkloadState::BarePod);
        }
        if view.entry.workload.is_some() {
            return None;
        }
        let is_evictable = !view.is_orphaned(self.context)
            && view
                .template
                .is_some_and(|template| !template.runs_to_completion);
        if is_evictable && view.uses_eviction() {
            return None;
        }
        Some(WorkloadState::UnknownOwner { is_evictable })
    }

    /// A kubelet caches an immutable source while any of its Pods refers to it. So a restart helps
    /// only if it removes all those Pods at once.
    fn check_node_cache(&self) -> Option<WorkloadState> {
        let view = self.view;
        for pod in view.list_pods_needing_restart() {
            let mut findings = pod.findings.iter().map(|entry| &entry.finding);
            let Some(finding) = findings.find(|finding| finding.evidence == Evidence::NodeCache)
            else {
                continue;
            };
            let Some(node) = &pod.pod.node else { continue };
            let was_tried = view.is_patched()
                || self
                    .attempt
                    .is_some_and(|attempt| !view.supersedes_attempt(attempt));
            let consumers = self.context.namespace.list_consuming_pods(finding.source);
            let mut node_consumers = consumers.filter(|other| other.node == pod.pod.node);
            if was_tried
                || node_consumers
                    .nth(self.count_pods_removed_with(pod))
                    .is_some()
            {
                return Some(WorkloadState::ImmutableCached { node: node.clone() });
            }
        }
        None
    }

    /// How many Pods on the node of `pod` are gone before its replacement is created.
    fn count_pods_removed_with(&self, pod: &PodView) -> usize {
        match self.view.get_strategy() {
            Some(UpdateStrategy::Recreate) if !self.view.uses_eviction() => self
                .view
                .list_active_pods()
                .filter(|other| other.pod.node == pod.pod.node)
                .count(),
            Some(UpdateStrategy::Ordered { .. } | UpdateStrategy::OnDelete) => 1,
            Some(UpdateStrategy::Rolling) if pod.pod.template.placement.is_node_bound => 1,
            _ => 0,
        }
    }

    fn check_strategy(&self) -> Option<WorkloadState> {
        let view = self.view;
        let strategy = view.get_strategy()?;
        if view.uses_eviction() || !view.needs_restart() {
            return None;
        }
        if !view.can_patch_restart() {
            return Some(match strategy {
                UpdateStrategy::Ordered { partition } => WorkloadState::Partition { partition },
                UpdateStrategy::OnDelete => WorkloadState::OnDelete,
                _ => WorkloadState::Paused,
            });
        }
        // Writing a reverted token again could loop with whatever reverted it.
        if self
            .attempt
            .is_some_and(|attempt| view.is_write_reverted(attempt))
        {
            return Some(WorkloadState::PatchReverted);
        }
        view.is_patched().then_some(WorkloadState::RESTARTING)
    }

    /// The template has just changed, and its controller is about to say which Pods that replaces.
    fn check_observed_generation(&self) -> Option<WorkloadState> {
        let workload = self.view.entry.workload.as_ref()?;
        let is_own_write_unseen = self
            .attempt
            .is_some_and(|attempt| attempt.generation > workload.generation);
        let is_edit_unobserved =
            workload.external_edit_generation > workload.rollout.observed_generation;
        (is_own_write_unseen || is_edit_unobserved).then_some(WorkloadState::RESTARTING)
    }

    fn check_ledger_version(&self) -> Option<WorkloadState> {
        self.usages
            .iter()
            .find_map(|usage| self.context.check_ledger_version(usage.get_source_id()))
    }

    /// The stricter of the operator's and the workload's mode.
    fn get_workload_mode(&self) -> Mode {
        self.context.settings.mode.max(self.view.policy.mode)
    }

    fn get_mode(&self, usage: &SourceUsage) -> Mode {
        self.get_workload_mode().max(usage.get_source().policy.mode)
    }

    fn check_observe_mode(&self) -> Option<WorkloadState> {
        let is_observed = self.get_workload_mode() == Mode::Observe
            || self
                .usages
                .iter()
                .any(|usage| self.get_mode(usage) == Mode::Observe);
        is_observed.then_some(WorkloadState::Observing)
    }

    fn check_emergency_stop(&self) -> Option<WorkloadState> {
        self.context
            .control
            .is_suspended
            .then_some(WorkloadState::EmergencyStop)
    }

    fn check_suspension(&self) -> Option<WorkloadState> {
        for usage in &self.usages {
            let source = usage.get_source_id();
            if self
                .context
                .namespace
                .get_config_rollout(source)
                .is_some_and(|config_rollout| config_rollout.is_suspended)
            {
                return Some(WorkloadState::Suspended {
                    source: source.clone(),
                });
            }
        }
        None
    }

    fn check_halt(&self) -> Option<WorkloadState> {
        // Two failed workloads would otherwise wait for each other.
        if self.attempt.is_some_and(|attempt| attempt.is_halting()) {
            return None;
        }
        self.usages
            .iter()
            .filter(|usage| !self.view.is_forced(self.context, usage))
            .filter_map(|usage| {
                self.active_attempts
                    .check_halt(self.view.id, usage.get_source_id())
            })
            .reduce(WorkloadState::max_severity)
    }

    fn check_settle_time(&self, requeue: &mut Requeue) -> Option<WorkloadState> {
        let usage = self
            .usages
            .iter()
            .find(|usage| requeue.schedule_if_future(self.get_settled_time(usage)))?;
        Some(WorkloadState::Settling {
            source: usage.get_source_id().clone(),
        })
    }

    fn get_settled_time(&self, usage: &SourceUsage<'a>) -> Time {
        let settle_time = usage.get_source().get_settle_time(self.context.settings);
        let stale_since = usage.stale_since.unwrap_or_default();
        let change = self.view.find_last_change(self.context, usage);
        let burst_started_at = usage.get_ledger().burst_started_at.max(stale_since);
        let burst_deadline = burst_started_at + MAX_SETTLE_DELAY.max(settle_time * 5);
        let mut settled_at = (change.observed_at + settle_time).min(burst_deadline);
        // An evicted Pod's replacement has no token, so only a creation in a later second shows
        // that it followed the change.
        if usage.has_stale_pods()
            && self.view.uses_eviction()
            && change.written_at <= stale_since + MAX_SETTLE_DELAY
        {
            settled_at = settled_at.max(change.written_at + SECOND);
        }
        let reloader = self.context.get_reloader_policy(self.view.policy);
        let pause_period = reloader
            .and_then(|reloader| reloader.pause_period)
            .unwrap_or_default();
        settled_at.max(stale_since + pause_period)
    }

    fn check_approval(&self) -> Option<WorkloadState> {
        let usage = self.usages.iter().find(|usage| {
            self.get_mode(usage) == Mode::Manual && !self.view.is_approved(self.context, usage)
        })?;
        Some(WorkloadState::AwaitingApproval {
            source: usage.get_source_id().clone(),
            revision: usage.get_ledger().get_latest().number,
        })
    }

    fn check_window(&self, requeue: &mut Requeue) -> Option<WorkloadState> {
        if self.is_forced() {
            return None;
        }
        let mut policies: Vec<_> = self
            .usages
            .iter()
            .map(|usage| &*usage.get_source().policy)
            .collect();
        policies.push(self.view.policy);
        policies.retain(|policy| policy.window.is_some());
        let Some(opens_at) = self.context.find_window_opening(policies) else {
            return Some(WorkloadState::WindowsNeverOverlap);
        };
        requeue
            .schedule_if_future(opens_at)
            .then_some(WorkloadState::OutsideWindow { opens_at })
    }

    fn is_forced(&self) -> bool {
        self.usages
            .iter()
            .all(|usage| self.view.is_forced(self.context, usage))
    }

    /// Whether another workload has got this change as the fix for its failure.
    fn is_remediation(&self, usage: &SourceUsage<'a>) -> bool {
        self.view
            .list_current_rounds(self.context, usage)
            .iter()
            .any(|round| round.is_remediation)
    }

    fn check_breaker(&self) -> Option<WorkloadState> {
        if !self.context.is_breaker_open
            || self.is_forced()
            || self.usages.iter().any(|usage| self.is_remediation(usage))
        {
            return None;
        }
        Some(WorkloadState::BreakerOpen)
    }

    fn check_rollout_in_flight(&self, requeue: &mut Requeue) -> Option<WorkloadState> {
        let attempt = self.attempt?;
        if !attempt.occupies_slot()
            || !attempt.was_healthy
            || attempt.method == DeliveryMethod::Evict
        {
            return None;
        }
        let has_unready_stale_pod = self
            .view
            .list_pods_needing_restart()
            .any(|pod| !pod.pod.is_ready());
        if has_unready_stale_pod
            && requeue.check_expired(attempt.progress.updated_at + SUPERSEDE_TIMEOUT)
        {
            return None;
        }
        Some(WorkloadState::RolloutInFlight)
    }

    fn check_backoff(&self, requeue: &mut Requeue) -> Option<WorkloadState> {
        for usage in &self.usages {
            if let Some(until) = self.find_backoff_end(usage)
                && requeue.schedule_if_future(until)
            {
                return Some(WorkloadState::Backoff {
                    source: usage.get_source_id().clone(),
                    until,
                });
            }
        }
        None
    }

    fn find_backoff_end(&self, usage: &SourceUsage<'a>) -> Option<Time> {
        if self.is_remediation(usage) {
            return None;
        }
        let rounds = self.view.list_previous_rounds(self.context, usage);
        let last_started_at = rounds.last()?.started_at;
        let recent_count = rounds
            .iter()
            .filter(|round| last_started_at < round.started_at + FLAP_WINDOW)
            .count();
        let doubling_count = recent_count.checked_sub(2)? as u32;
        let backoff = INITIAL_BACKOFF.saturating_mul(2_u32.saturating_pow(doubling_count));
        Some(last_started_at + backoff.min(FLAP_WINDOW))
    }

    /// A patch replaces every Pod, so one Pod's node can hold it. An eviction checks only its Pod.
    fn check_node_pressure(&self, requeue: &mut Requeue) -> Option<WorkloadState> {
        if self.view.uses_eviction() {
            return None;
        }
        let replaced_pods = self
            .view
            .list_active_pods()
            .filter(|pod| self.view.rollout_replaces_pod(pod.name));
        node_checks::check_node_pressure(self.context, self.view, replaced_pods, requeue)
    }
}

//! The message for each [`WorkloadState`].
//!
//! A message leads with the cause, names the object, and states no guess as a fact. If it has a
//! command, that comes last and works when pasted. A command that overrides a safety rule is
//! introduced by the condition under which it is appropriate.

mod commands;
mod failure;
mod held;
mod message;
mod progressing;
mod scheduling;
mod stall_cause;
mod stalled;

use self::commands::Kubectl;
pub use self::{message::Message, stall_cause::StalledWorkload};
use super::list_changed_keys;
use crate::{
    api::id::{SourceId, WorkloadId},
    index::Source,
    ledger::DeliveredRevision,
    planner::{Decision, Reason, WorkloadState},
    settings::Settings,
    text::format_truncated_list,
};

/// What the messages about one workload and one of its sources are made from.
struct MessageBuilder<'a> {
    decision: &'a Decision<'a>,
    workload: &'a WorkloadId,
    source: &'a SourceId,
    settings: &'a Settings,
    kubectl: Kubectl<'a>,
}

/// What `state` means for the workload of `decision` and for `source`. Empty for `Current`.
pub fn format_message(
    state: &WorkloadState,
    decision: &Decision,
    source: &SourceId,
    settings: &Settings,
) -> String {
    let builder = MessageBuilder {
        decision,
        workload: decision.view.id,
        source,
        settings,
        kubectl: Kubectl::new(decision.view.namespace),
    };
    let mut message = builder.describe_state(state);
    if builder.is_refresh_held_by(state) {
        // The operator can hold only its own sync trigger.
        message = message.with_sentence(format!(
            "The kubelet's timer still delivers mounted files within {}",
            settings.format_sync_range()
        ));
    }
    message.to_string()
}

/// The message for a state that a source can have without any workload. Empty for other states.
pub fn format_source_error(state: &WorkloadState) -> String {
    describe_source_error(state).to_string()
}

/// The message of the Ready condition when no workload has anything to report.
pub fn format_ready_message(id: &SourceId, source: &Source, pod_count: u32) -> String {
    if source.is_deleted() {
        return format!("{id} is deleted, and no Pod requires it");
    }
    let revision = source.ledger.get_latest().number;
    match pod_count {
        0 => format!("No Pod uses revision {revision}"),
        1 => format!("The only Pod runs revision {revision}"),
        _ => format!("All {pod_count} Pods run revision {revision}"),
    }
}

fn describe_source_error(state: &WorkloadState) -> Message {
    match state {
        WorkloadState::InvalidAnnotation { object, error } => {
            Message::new(format!("On {object}, {error}"))
        }
        WorkloadState::LedgerUnreadable { source, version } => Message::new(format!(
            "The ledger of {source} has format {version}, from a newer release"
        ))
        .with_advice(format!(
            "upgrade the operator, or delete ConfigRollout/{} to reset the history",
            source.get_config_rollout_name()
        )),
        _ => Message::default(),
    }
}

impl MessageBuilder<'_> {
    /// It has no wildcard arm, so that a state without a message does not compile.
    fn describe_state(&self, state: &WorkloadState) -> Message {
        use WorkloadState as State;
        match state {
            State::Current => Message::default(),
            State::NotFollowed => self.describe_not_followed(),
            State::RunsToCompletion => self.describe_run_to_completion(),
            State::Soaking => self.describe_soak(),
            State::Unverified => self.describe_unverified(),
            State::WaitingForKubelet { deadline } => self.describe_kubelet_wait(*deadline),
            State::RefreshingFiles { deadline } => self.describe_file_refresh(*deadline),
            State::Starting => self.describe_starting_container(),
            State::WaitingForTurn { after } => self.describe_turn_wait(after),
            State::WaitingForCanary { canary } => self.describe_canary_wait(canary),
            State::WaitingForSlot => self.describe_slot_wait(),
            State::Settling { source } => self.describe_settling(source),
            State::RolloutInFlight => self.describe_rollout_in_flight(),
            State::Restarting { stall_cause } => self.describe_restart(stall_cause.as_ref()),

            State::Backoff { source, until } => self.describe_backoff(source, *until),
            State::OutsideWindow { opens_at } => self.describe_closed_window(*opens_at),
            State::Observing => self.describe_observe_mode(),
            State::AwaitingApproval { source, revision } => self.describe_manual(source, *revision),
            State::Suspended { source } => self.describe_suspension(source),
            State::EmergencyStop => self.describe_emergency_stop(),
            State::WaitingForPods { cause } => self.describe_pod_wait(cause),
            State::DisruptionBudget { refusal } => self.describe_disruption_budget(refusal),
            State::NodePressure { node, pressure } => self.describe_node_pressure(node, *pressure),
            State::NotScheduled { cause } => self.describe_not_scheduled(cause),

            State::BarePod => self.describe_bare_pod(),
            State::NoReplacement { pod, node } => self.describe_no_replacement(pod, node),
            State::UnknownOwner { is_evictable: true } => self.describe_evictable_owner(),
            State::UnknownOwner { .. } => self.describe_unknown_owner(),
            State::OnDelete => self.describe_on_delete(),
            State::Partition { partition } => self.describe_partition(*partition),
            State::Paused => self.describe_pause(),
            State::PatchReverted => self.describe_reverted_patch(),
            State::ImmutableCached { node } => self.describe_node_cache(node),
            State::WindowsNeverOverlap => self.describe_disjoint_windows(),
            State::WriteRefused { refusal } => self.describe_refused_write(refusal),
            State::KeyMissing { source, key } => self.describe_missing_key(source, key),
            State::SourceMissing { source } => self.describe_missing_source(source),
            State::WorkloadUnreadable { error } => self.describe_decode_error(error),
            State::InvalidAnnotation { .. } => describe_source_error(state),
            State::LedgerUnreadable { .. } => describe_source_error(state),

            State::BreakerOpen => self.describe_open_breaker(),
            State::Halted {
                source,
                failed_workload,
            } => self.describe_halt(source, failed_workload),
            State::RolloutFailed { cause, .. } => self.describe_failure(cause, state),
        }
    }

    /// Whether `state` is a hold, and applies to a refresh of the workload's mounted files.
    fn is_refresh_held_by(&self, state: &WorkloadState) -> bool {
        let is_hold = match state.get_reason() {
            Reason::WaitingForCanary => true,
            // These messages are about the source, and are the same for all its workloads.
            Reason::InvalidAnnotation | Reason::LedgerUnreadable => false,
            reason => reason.is_blocking(),
        };
        let mut refresh_states = self.decision.refresh.states.iter().flatten();
        is_hold && refresh_states.any(|refresh_state| refresh_state == state)
    }

    /// For example `DB_HOST changed`.
    fn describe_change(&self) -> String {
        let Some(usage) = self.decision.view.find_usage(self.source) else {
            return format!("{} changed", self.source);
        };
        if usage.has_stale_pods() {
            return usage.describe_change();
        }
        if let Some(delivered) = self.find_delivered_revision() {
            return delivered.description.to_string();
        }
        // Only mounted files remain to be updated.
        let keys = list_changed_keys(usage.get_source());
        if keys.is_empty() {
            format!("{} changed", self.source)
        } else {
            format!("{} changed", format_truncated_list(keys))
        }
    }

    /// What the workload's attempt delivers of the source.
    fn find_delivered_revision(&self) -> Option<&DeliveredRevision> {
        let attempt = self.decision.progress.attempt.as_ref()?;
        attempt.find_revision(self.source)
    }

    /// 0 if the workload does not use `source`.
    fn get_latest_revision(&self, source: &SourceId) -> u32 {
        let usage = self.decision.view.find_usage(source);
        usage.map_or(0, |usage| usage.get_ledger().get_latest().number)
    }

    /// False for a deleted source, which no command can annotate.
    fn is_source_present(&self, source: &SourceId) -> bool {
        let usage = self.decision.view.find_usage(source);
        usage.is_some_and(|usage| !usage.get_source().is_deleted())
    }
}

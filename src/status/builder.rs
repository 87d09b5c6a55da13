//! Assembles the status of one source.

use std::{cmp::Reverse, sync::Arc};

use jiff::Timestamp;

use super::{conditions, downward, list_changed_keys, messages, notes, uses};
use crate::{
    api::{
        crd::{EffectivePolicy, OperatorStatus, PackedLedger, Status, WorkloadStatus},
        id::{SourceId, WorkloadId},
    },
    digest::Digest,
    index::Source,
    model::config_rollout::ConfigRolloutEntry,
    planner::{Decision, Plan, PlanContext, Reason, SourceUsage, WorkloadState},
    policy::DEFAULT_SOAK,
    time::{Time, format_duration},
};

const MAX_LISTED_WORKLOADS: usize = 50;
const MAX_LISTED_KEYS: usize = 20;

/// A status, and what the Events and the metrics need to know about it.
pub struct StatusReport {
    pub status: Status,
    /// The reason of the Ready condition.
    pub reason: Reason,
    /// The message of the Ready condition.
    pub message: String,
    /// The workload with the most severe state, unless all are ready.
    pub worst_workload: Option<Arc<WorkloadId>>,
    /// The reason of each workload that is not ready.
    pub holds: Vec<Reason>,
    pub stale_since: Option<Time>,
}

/// One workload that uses the source.
struct Consumer<'a> {
    decision: &'a Decision<'a>,
    usage: &'a SourceUsage<'a>,
    state: WorkloadState,
}

struct StatusBuilder<'a, 'index> {
    context: &'a PlanContext<'index>,
    id: &'a SourceId,
    source: &'a Source,
    config_rollout: &'a ConfigRolloutEntry,
    /// Sorted by descending severity.
    consumers: Vec<Consumer<'a>>,
    digest_key_id: Option<Digest>,
}

/// `digest_key_id` identifies the key of the digests of Secrets.
pub fn build_report(
    context: &PlanContext,
    plan: &Plan,
    id: &SourceId,
    source: &Source,
    digest_key_id: Option<Digest>,
) -> StatusReport {
    let new_entry = ConfigRolloutEntry::new(id.clone());
    let builder = StatusBuilder {
        context,
        id,
        source,
        config_rollout: context
            .namespace
            .get_config_rollout(id)
            .unwrap_or(&new_entry),
        consumers: list_consumers(context, plan, id),
        digest_key_id,
    };
    builder.build_report()
}

fn list_consumers<'a>(context: &PlanContext, plan: &'a Plan, id: &SourceId) -> Vec<Consumer<'a>> {
    let mut consumers = Vec::new();
    for (workload_id, _) in context.namespace.list_consumers(id) {
        if let Some(decision) = plan.find_decision(workload_id)
            && let Some(usage) = decision.view.find_usage(id)
        {
            consumers.push(Consumer {
                decision,
                usage,
                state: decision.get_state(id),
            });
        }
    }
    // Of two failures, the one that halts the other workloads must be fixed first.
    consumers.sort_by_key(|consumer| {
        Reverse((consumer.state.get_reason(), consumer.state.is_halting()))
    });
    consumers
}

impl StatusBuilder<'_, '_> {
    fn build_report(&self) -> StatusReport {
        let (reason, message) = self.describe_readiness();
        let managed_consumers = self.get_managed_consumers();
        StatusReport {
            status: self.build_status(reason, &message),
            reason,
            message,
            worst_workload: self
                .list_unready_consumers()
                .next()
                .map(|consumer| consumer.decision.view.id.clone()),
            holds: self
                .list_unready_consumers()
                .map(|consumer| consumer.state.get_reason())
                .collect(),
            stale_since: managed_consumers
                .iter()
                .filter_map(|consumer| consumer.usage.stale_since)
                .min(),
        }
    }

    /// The consumers that count for Ready. The others have the least severe states.
    fn get_managed_consumers(&self) -> &[Consumer<'_>] {
        let managed_count = self
            .consumers
            .partition_point(|consumer| consumer.state.get_reason().affects_readiness());
        &self.consumers[..managed_count]
    }

    fn list_unready_consumers(&self) -> impl Iterator<Item = &Consumer<'_>> {
        self.consumers
            .iter()
            .filter(|consumer| consumer.state.get_reason().get_ready_status() != Some(true))
    }

    fn sum_pods(&self, get_count: fn(&SourceUsage) -> u32) -> u32 {
        let consumers = self.get_managed_consumers().iter();
        consumers.map(|consumer| get_count(consumer.usage)).sum()
    }

    /// The reason and the message of the Ready condition.
    fn describe_readiness(&self) -> (Reason, String) {
        let source_state = self
            .context
            .check_ledger_version(self.id)
            .or_else(|| self.context.check_source_annotations(self.id, self.source));
        if let Some(state) = source_state {
            return (state.get_reason(), messages::format_source_error(&state));
        }
        if let Some(consumer) = self.list_unready_consumers().next() {
            let message = consumer.format_message(self.context);
            return (consumer.state.get_reason(), message);
        }
        let pod_count = self.sum_pods(|usage| usage.pod_count);
        let message = messages::format_ready_message(self.id, self.source, pod_count);
        (Reason::Current, message)
    }

    fn build_status(&self, reason: Reason, message: &str) -> Status {
        let context = self.context;
        let managed_consumers = self.get_managed_consumers();
        let ready_count = managed_consumers.len() - self.list_unready_consumers().count();
        let volume_pod_count = self.sum_pods(|usage| usage.volume_pod_count);
        let decisions = managed_consumers.iter().map(|consumer| consumer.decision);
        let changed_keys = list_changed_keys(self.source).into_iter();
        let listed_consumers = self.consumers.iter().take(MAX_LISTED_WORKLOADS);
        let mut notes = notes::list_history_notes(&self.source.ledger);
        let ledger = self.encode_ledger(&mut notes);
        if !context.settings.list_namespaces().is_empty() {
            notes.push(notes::NODES_NOT_WATCHED_NOTE);
        }
        Status {
            observed_generation: Some(self.config_rollout.generation),
            revision: self.source.ledger.get_latest().number,
            source_resource_version: match &self.source.ledger.current {
                Some(current) => current.resource_version.to_string(),
                None => String::new(),
            },
            changed_keys: changed_keys.take(MAX_LISTED_KEYS).cloned().collect(),
            policy: Some(self.build_policy()),
            operator: Some(OperatorStatus {
                namespace: context.settings.own_namespace.clone(),
                flags: context.settings.format_flags(context.namespace_name),
                instance: context.settings.instance.clone(),
            }),
            pods: self.sum_pods(|usage| usage.pod_count),
            stale_pods: self.sum_pods(|usage| usage.stale_pod_count),
            unverified_pods: self.sum_pods(|usage| usage.unverified_pod_count),
            volume_pods: volume_pod_count,
            workloads_ready: format!("{ready_count}/{}", managed_consumers.len()),
            volume_sync: (volume_pod_count > 0).then(|| context.sync_range.clone()),
            next_window: self.find_next_window(),
            workloads: listed_consumers
                .map(|consumer| consumer.build_status(context))
                .collect(),
            downward_api: downward::list_findings(decisions),
            notes: notes.into_iter().map(String::from).collect(),
            conditions: conditions::build_conditions(
                self.config_rollout,
                reason,
                message,
                context.now,
            ),
            ledger,
        }
    }

    /// Adds to `notes` if the keys of the source do not fit in the ledger.
    fn encode_ledger(&self, notes: &mut Vec<&'static str>) -> Option<PackedLedger> {
        // A ledger that is still in the entry has the format of a later release, and must stay.
        if let Some(ledger) = self.config_rollout.ledger.as_deref() {
            return Some(ledger.clone());
        }
        let context = self.context;
        let encoded = context.namespace.encode_ledger(
            self.id,
            context.attempts,
            self.digest_key_id,
            context.now,
        )?;
        if !encoded.has_content {
            notes.push(notes::KEYS_OMITTED_NOTE);
        }
        Some(encoded.packed)
    }

    fn find_next_window(&self) -> Option<Timestamp> {
        self.consumers
            .iter()
            .filter_map(|consumer| match consumer.state {
                WorkloadState::OutsideWindow { opens_at } => Some(opens_at.to_timestamp()),
                _ => None,
            })
            .min()
    }

    fn build_policy(&self) -> EffectivePolicy {
        let settings = self.context.settings;
        let policy = &self.source.policy;
        let ignore_keys = policy.ignore_keys.iter().take(MAX_LISTED_KEYS);
        EffectivePolicy {
            mode: settings.mode.max(policy.mode).as_str().into(),
            volumes: policy.volumes.unwrap_or_default().as_str().into(),
            restart_method: policy.restart_method.unwrap_or_default().as_str().into(),
            pace: policy.pace.as_str().into(),
            settle: format_duration(self.source.get_settle_time(settings)),
            soak: format_duration(policy.soak.unwrap_or(DEFAULT_SOAK)),
            ignore_keys: ignore_keys.cloned().collect(),
            window: policy.window.as_ref().map(ToString::to_string),
        }
    }
}

impl Consumer<'_> {
    fn format_message(&self, context: &PlanContext) -> String {
        let source = self.usage.get_source_id();
        messages::format_message(&self.state, self.decision, source, context.settings)
    }

    fn build_status(&self, context: &PlanContext) -> WorkloadStatus {
        let view = &self.decision.view;
        let uses = uses::list_uses(view, self.usage);
        WorkloadStatus {
            kind: view.id.kind.clone(),
            name: view.id.name.clone(),
            uses: uses.into_iter().map(String::from).collect(),
            pods: self.usage.pod_count,
            stale_pods: self.usage.stale_pod_count,
            unverified_pods: self.usage.unverified_pod_count,
            state: self.state.get_reason().as_str().into(),
            message: self.format_message(context),
        }
    }
}

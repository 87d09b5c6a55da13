//! The predicted outcome for one workload, and how it accumulates during a simulation.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::Serialize;

use super::{ProposedWrites, WorkloadChange};
use crate::{
    api::id::{SourceId, WorkloadId},
    index::{NamespaceIndex, ReconcileTarget},
    intern::Name,
    ledger::{Attempt, DeliveredRevision, DeliveryMethod},
    model::object::IndexedObject,
    planner::{Decision, Reason, WorkloadState},
    plugin::cluster_state::{UsageInspection, WorkloadInspection},
    settings::Settings,
    staleness::MissingReference,
    status::{format_message, list_uses},
};

/// In descending order of precedence. A workload gets the first that applies to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Effect {
    Breaks,
    /// The deploy creates the workload, or replaces its Pods by changing the Pod template.
    Deploy,
    Restart,
    Held,
    Stale,
    Files,
    Untouched,
}

#[derive(Serialize)]
pub struct Outcome {
    namespace: Name,
    pub workload: WorkloadId,
    pub effect: Effect,
    /// Restarts with the same number run concurrently.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub order: Option<usize>,
    #[serde(rename = "canary")]
    pub is_canary: bool,
    #[serde(rename = "pods")]
    pub pod_count: u32,
    pub uses: BTreeSet<&'static str>,
    pub keys: BTreeSet<String>,
    /// The reason of its hold, as the status would show it.
    #[serde(skip_serializing_if = "Option::is_none")]
    state: Option<&'static str>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// It cannot become current without a person.
    #[serde(skip)]
    pub is_stalled: bool,
}

/// Collects an [`Outcome`] for each workload that the proposed writes affect.
pub(super) struct OutcomeRecorder {
    namespace: Name,
    written_sources: BTreeSet<SourceId>,
    written_workloads: BTreeSet<WorkloadId>,
    workload_changes: BTreeMap<WorkloadId, WorkloadChange>,
    outcomes: BTreeMap<Arc<WorkloadId>, Outcome>,
    /// The highest [`Outcome::order`] so far.
    last_order: usize,
}

impl OutcomeRecorder {
    pub fn new(namespace: Name, writes: &ProposedWrites) -> Self {
        let mut recorder = Self {
            namespace,
            written_sources: BTreeSet::new(),
            written_workloads: BTreeSet::new(),
            workload_changes: writes.workload_changes.clone(),
            outcomes: BTreeMap::new(),
            last_order: 0,
        };
        for object in &writes.objects {
            if let IndexedObject::Source(id, ..) = object {
                recorder.written_sources.insert(id.clone());
            } else if let IndexedObject::Workload(id, _) = object {
                recorder.written_workloads.insert(id.clone());
            }
        }
        recorder
    }

    pub fn list_written_targets(&self) -> Vec<ReconcileTarget> {
        let sources = self.written_sources.iter().cloned();
        let mut targets: Vec<_> = sources.map(ReconcileTarget::Source).collect();
        for id in &self.written_workloads {
            targets.push(ReconcileTarget::Workload(Arc::new(id.clone())));
        }
        targets
    }

    pub fn has_outcome(&self, workload: &WorkloadId) -> bool {
        self.outcomes.contains_key(workload)
    }

    pub fn get_last_order(&self) -> usize {
        self.last_order
    }

    /// Returns the outcomes sorted by effect, and then by order.
    pub fn into_outcomes(self) -> Vec<Outcome> {
        let mut outcomes: Vec<_> = self.outcomes.into_values().collect();
        for outcome in &mut outcomes {
            // A rollout that was already in progress replaces its Pods, or has to finish first.
            if outcome.effect == Effect::Restart {
                outcome.order.get_or_insert(self.last_order + 1);
            }
        }
        outcomes.sort_by_key(|outcome| (outcome.effect, outcome.order));
        outcomes
    }

    fn is_written(&self, workload: &WorkloadId, source: &SourceId) -> bool {
        self.written_sources.contains(source) || self.written_workloads.contains(workload)
    }

    fn get_or_insert_outcome(&mut self, id: &Arc<WorkloadId>) -> &mut Outcome {
        self.outcomes
            .entry(id.clone())
            .or_insert_with(|| Outcome::new(&self.namespace, id))
    }

    /// Records what is true from the moment of the writes, whatever the operator then does.
    pub fn record_immediate_effects(&mut self, workload: &WorkloadInspection) {
        let view = &workload.decision.view;
        let mut sources = view.entry.list_sources();
        if !sources.any(|source| self.is_written(view.id, source)) {
            return;
        }
        self.get_or_insert_outcome(view.id);
        for inspection in workload.list_usages() {
            if self.is_written(view.id, inspection.usage.get_source_id()) {
                self.get_or_insert_outcome(view.id).add_usage(&inspection);
            }
        }

        let is_deployed = self.workload_changes.contains_key(view.id);
        // For a deployed workload, `record_deploy` reports a source that is missing altogether.
        let is_breaking = |missing: &MissingReference| {
            self.is_written(view.id, &missing.source) && (missing.key.is_some() || !is_deployed)
        };
        let mut missing_references = workload.list_missing_references().into_iter();
        let Some(missing) = missing_references.find(is_breaking) else {
            return;
        };
        let reference = match missing.key {
            Some(key) => format!("the key {key} of {}", missing.source),
            None => missing.source.to_string(),
        };
        let message = if is_deployed {
            format!("the Pods that the deploy creates need {reference} to start")
        } else {
            format!("its running Pods keep their values, and new ones need {reference} to start")
        };
        let outcome = self.get_or_insert_outcome(view.id);
        outcome.raise_effect(Effect::Breaks, message);
        outcome.is_stalled = true;
    }

    /// Records what the deploy itself does to `workload`, and returns the names of the Pods that
    /// the workload's controller replaces.
    pub fn record_deploy(&mut self, workload: &WorkloadInspection) -> BTreeSet<Name> {
        let view = &workload.decision.view;
        let mut replaced_pods = BTreeSet::new();
        let Some(rollout) = view.get_rollout() else {
            return replaced_pods;
        };
        // An Argo Rollout may use the template of another workload.
        let own_change = self.workload_changes.get(view.id);
        let Some(&change) =
            own_change.or_else(|| self.workload_changes.get(rollout.workload_ref.as_ref()?))
        else {
            return replaced_pods;
        };
        let mut pod_count = 0;
        for pod in view.list_active_pods() {
            pod_count += 1;
            if !rollout.is_paused && view.rollout_replaces_pod(pod.name) {
                replaced_pods.insert(pod.name.clone());
            }
        }

        let outcome = self.get_or_insert_outcome(view.id);
        let mut message = String::from(match change {
            WorkloadChange::Created => "it is new",
            _ if replaced_pods.is_empty() => return replaced_pods,
            _ if replaced_pods.len() == pod_count => "its Pod template changes",
            // The Pods below the partition remain stale.
            _ if outcome.effect == Effect::Stale => return replaced_pods,
            _ => "its Pod template changes, for the Pods from its partition on",
        });
        // Another controller may create the source, for an ExternalSecret or a Certificate in the
        // same deploy.
        if let Some(missing) = workload.list_missing_references().first() {
            let source = &missing.source;
            message += &format!("; its new Pods cannot start until {source} exists");
        }
        outcome.raise_effect(Effect::Deploy, message);
        outcome.pod_count = match change {
            WorkloadChange::Created => rollout.desired_replicas,
            WorkloadChange::TemplateChanged => pod_count as u32,
        };
        replaced_pods
    }

    /// Records a restart of `workload` for `sources` as number `order`. Returns `None`, and records
    /// nothing, if the restart is unrelated to the writes or is not the workload's first.
    pub fn record_restart<'s>(
        &mut self,
        workload: &WorkloadId,
        mut sources: impl Iterator<Item = &'s SourceId>,
        order: usize,
    ) -> Option<&mut Outcome> {
        if !sources.any(|source| self.is_written(workload, source)) {
            return None;
        }
        let outcome = self.outcomes.get_mut(workload)?;
        if outcome.order.is_some() {
            return None;
        }
        outcome.raise_effect(Effect::Restart, String::new());
        // The message of a hold is obsolete now. That of a delay, which has no `state`, is not.
        if outcome.state.take().is_some() {
            outcome.message.clear();
            outcome.is_stalled = false;
        }
        outcome.order = Some(order);
        self.last_order = self.last_order.max(order);
        Some(outcome)
    }

    pub fn get_order(&self, workload: &WorkloadId) -> Option<usize> {
        self.outcomes.get(workload)?.order
    }

    /// Records why the workload of `decision` is not restarting, and returns that reason. Returns
    /// `None` if the writes do not affect the workload.
    pub fn record_wait(&mut self, decision: &Decision, settings: &Settings) -> Option<Reason> {
        let view = &decision.view;
        let (state, usage) = view
            .usages
            .iter()
            .filter(|usage| usage.is_managed && self.is_written(view.id, usage.get_source_id()))
            .map(|usage| (decision.get_state(usage.get_source_id()), usage))
            .max_by_key(|(state, _)| state.get_reason())?;
        let outcome = self.outcomes.get_mut(view.id)?;
        let reason = state.get_reason();
        let format_state = || format_message(&state, decision, usage.get_source_id(), settings);
        let has_old_pods = usage.stale_pod_count + usage.unverified_pod_count > 0;
        let is_restarted = outcome.order.is_some();

        if outcome.effect == Effect::Breaks || (outcome.effect == Effect::Deploy && !has_old_pods) {
            return Some(reason);
        }
        if is_hold(reason) {
            if !is_restarted && (has_old_pods || outcome.effect != Effect::Files) {
                outcome.effect = Effect::Held;
            }
            outcome.state = Some(reason.as_str());
            outcome.message = format_state();
            outcome.is_stalled = reason.is_stalled();
        } else if reason == Reason::WaitingForKubelet && outcome.effect == Effect::Files {
            outcome.message = format_state();
        } else if usage.has_stale_pods() && !is_restarted {
            outcome.raise_effect(Effect::Restart, String::new());
            if matches!(
                state,
                WorkloadState::RolloutInFlight
                    | WorkloadState::Restarting { .. }
                    | WorkloadState::Backoff { .. }
            ) {
                outcome.message = format_state();
            }
        }
        Some(reason)
    }
}

/// Whether `reason` outlasts the rollouts in progress and the controller's own delays.
fn is_hold(reason: Reason) -> bool {
    (reason.is_blocking() && reason != Reason::Backoff) || reason == Reason::Unverified
}

/// Whether other workloads would wait for `delivered`. The plan in which one canary passes gives
/// the same keys to the next restart, although nothing then waits for it.
fn is_awaited_canary(delivered: &DeliveredRevision, index: &NamespaceIndex) -> bool {
    let Some(source) = index.get_source(&delivered.source) else {
        return false;
    };
    let mut rounds = source.ledger.rounds.iter();
    let has_canary_passed =
        rounds.any(|round| round.revision == delivered.revision && round.has_canary_passed);
    let mut keys = delivered.canary_keys.iter();
    keys.any(|key| !has_canary_passed || !source.ledger.verified_keys.contains(key))
}

impl Outcome {
    fn new(namespace: &Name, workload: &WorkloadId) -> Self {
        Self {
            namespace: namespace.clone(),
            workload: workload.clone(),
            effect: Effect::Untouched,
            order: None,
            is_canary: false,
            pod_count: 0,
            uses: BTreeSet::new(),
            keys: BTreeSet::new(),
            state: None,
            message: String::new(),
            is_stalled: false,
        }
    }

    pub fn is_unverified(&self) -> bool {
        self.state == Some(Reason::Unverified.as_str())
    }

    /// Records the role and the method of the restart that begins `attempt`.
    pub(super) fn add_attempt(&mut self, attempt: &Attempt, index: &NamespaceIndex) {
        let mut revisions = attempt.revisions.iter();
        self.is_canary = revisions.any(|delivered| is_awaited_canary(delivered, index));
        match attempt.method {
            DeliveryMethod::Undo => {
                self.message = "undoes the restart in progress, so its old Pods stay".into();
            }
            DeliveryMethod::Evict => self.message = "by evicting one Pod at a time".into(),
            _ => {}
        }
    }

    /// Does nothing unless `effect` takes precedence over the current one.
    fn raise_effect(&mut self, effect: Effect, message: String) {
        if effect < self.effect {
            self.effect = effect;
            self.message = message;
        }
    }

    fn add_usage(&mut self, inspection: &UsageInspection) {
        let UsageInspection {
            context,
            view,
            usage,
            decision,
        } = *inspection;
        let source = usage.get_source_id();
        self.pod_count = self.pod_count.max(usage.pod_count);
        self.uses.extend(list_uses(view, usage));
        self.keys
            .extend(usage.changed_keys.iter().map(|key| key.to_string()));

        let has_new_files = view.list_active_pods().any(|pod| {
            let evaluator = &context.evaluator;
            usage.is_mounted_live(&pod.pod.template)
                && evaluator.find_pending_file_change(pod.pod, &usage.followed) >= Some(context.now)
        });
        if has_new_files {
            let message = if inspection.is_managed() {
                String::new()
            } else {
                format!("from the kubelet's timer, within {}", context.sync_range)
            };
            self.raise_effect(Effect::Files, message);
        }
        if usage.has_stale_pods() && !inspection.is_managed() {
            let message = match decision {
                Some(decision) => {
                    let state = decision.get_state(source);
                    format_message(&state, decision, source, context.settings)
                }
                None => format!("{source} is not followed"),
            };
            self.raise_effect(Effect::Stale, message);
        }
    }
}

//! The write that would replace a workload's stale Pods, and whether a hold prevents it.

use super::{
    RestartAction, WorkloadPatch,
    eviction::{self, EvictionChoice},
    repair::{self, Repair},
};
use crate::{
    ledger::{Attempt, DeliveryMethod},
    model::{object::ObjectKey, template::RestartAnnotations, workload::UpdateStrategy},
    planner::{
        context::PlanContext,
        holds::{self, Delivery, DeliveryKind},
        ordering::ActiveAttempts,
        progress::Progress,
        requeue::Requeue,
        state::WorkloadState,
        view::{PodView, SourceUsage, WorkloadView},
    },
    time::SECOND,
};

pub enum RestartProposal {
    /// No write is needed, or the attempt's own state says what it waits for.
    None,
    Held(WorkloadState),
    /// Only the pace and the slots can still hold it.
    Ready {
        kind: DeliveryKind,
        action: RestartAction,
        /// The state to report while a failed write is retried.
        retry_state: Option<WorkloadState>,
    },
}

pub fn propose_restart<'a>(
    context: &PlanContext<'a>,
    view: &WorkloadView<'a>,
    progress: &Progress,
    active_attempts: &ActiveAttempts<'a>,
    requeue: &mut Requeue,
) -> RestartProposal {
    let attempt = progress.attempt.as_ref();
    let repair = attempt.and_then(|attempt| repair::find_repair(context, view, attempt, requeue));
    if repair.is_none() && !view.needs_restart() {
        return RestartProposal::None;
    }
    let retry = holds::check_retry(context, &ObjectKey::Workload((**view.id).clone()), requeue);
    let write_state = retry.refusal.unwrap_or(WorkloadState::RESTARTING);
    if view.pending_attempt.is_some() {
        return RestartProposal::Held(write_state);
    }

    let mut usages = Vec::new();
    for usage in view.list_managed_usages() {
        let is_undone = matches!(repair, Some(Repair::Undo(_)))
            && attempt
                .is_some_and(|attempt| attempt.find_revision(usage.get_source_id()).is_some());
        if usage.has_stale_pods() || is_undone {
            usages.push(usage);
        }
    }
    let kind = classify_delivery(context, view, &usages, attempt, repair.as_ref());
    let delivery = Delivery {
        kind,
        context,
        view,
        usages,
        attempt,
        active_attempts,
    };
    if let Some(hold) = delivery.find_hold(requeue) {
        return RestartProposal::Held(hold);
    }
    if retry.must_wait {
        return RestartProposal::Held(write_state);
    }

    let action = match repair {
        Some(Repair::Undo(annotations)) => build_patch(view, WorkloadPatch::Undo(annotations)),
        Some(Repair::Unblock(pod)) => Some(build_eviction(pod)),
        None if view.uses_eviction() => {
            match eviction::choose_pod(context, view, progress, requeue) {
                EvictionChoice::Evict(pod) => Some(build_eviction(pod)),
                EvictionChoice::Held(hold) => return RestartProposal::Held(hold),
                EvictionChoice::WaitForAttempt => None,
            }
        }
        None => build_patch(view, choose_patch(context, view)),
    };
    let Some(action) = action else {
        return RestartProposal::None;
    };
    RestartProposal::Ready {
        kind,
        action,
        retry_state: retry.is_retry.then_some(write_state),
    }
}

fn classify_delivery<'a>(
    context: &PlanContext<'a>,
    view: &WorkloadView<'a>,
    usages: &[&SourceUsage<'a>],
    attempt: Option<&Attempt>,
    repair: Option<&Repair>,
) -> DeliveryKind {
    if let Some(attempt) = attempt {
        let is_superseded = view.supersedes_attempt(attempt);
        let has_next_write = if view.uses_eviction() {
            attempt.method == DeliveryMethod::Evict
        } else {
            view.is_restart_cancelled(attempt)
        };
        let is_continuation = has_next_write && !is_superseded;
        match repair {
            Some(Repair::Undo(_)) => return DeliveryKind::Undo,
            Some(Repair::Unblock(_)) if is_superseded => return DeliveryKind::UnblockWithChange,
            Some(Repair::Unblock(_)) => return DeliveryKind::Unblock,
            None if is_superseded && attempt.is_halting() => return DeliveryKind::Remediation,
            None if is_continuation && attempt.is_halting() => return DeliveryKind::Recovery,
            None if is_continuation => return DeliveryKind::Continuation,
            None => {}
        }
    }
    if usages.iter().all(|usage| view.is_revert(context, usage)) {
        DeliveryKind::Revert
    } else {
        DeliveryKind::Restart
    }
}

fn choose_patch(context: &PlanContext, view: &WorkloadView) -> WorkloadPatch {
    if let Some(UpdateStrategy::RestartAt(_)) = view.get_strategy() {
        // Argo evicts only the Pods that were created in an earlier second.
        let mut restart_at = context.now.truncate_to_second();
        for pod in view.list_pods_needing_restart() {
            restart_at = restart_at.max(pod.pod.created_at + SECOND);
        }
        return WorkloadPatch::RestartAt(restart_at);
    }
    WorkloadPatch::Restart(RestartAnnotations {
        token: Some(view.target_digest.to_string().into()),
        reason: Some(view.describe_restart_reason().into()),
    })
}

/// `None` for a workload whose spec is not watched, which the holds have already reported.
fn build_patch(view: &WorkloadView, patch: WorkloadPatch) -> Option<RestartAction> {
    let resource_version = view.entry.workload.as_ref()?.resource_version;
    Some(RestartAction::PatchWorkload {
        patch,
        resource_version,
    })
}

fn build_eviction(pod: &PodView) -> RestartAction {
    RestartAction::EvictPod {
        name: pod.name.clone(),
        uid: pod.pod.uid,
    }
}

/// The method of the attempt that `action` begins.
pub fn get_delivery_method(view: &WorkloadView, action: &RestartAction) -> DeliveryMethod {
    let RestartAction::PatchWorkload { patch, .. } = action else {
        return DeliveryMethod::Evict;
    };
    match patch {
        WorkloadPatch::Restart(_) => DeliveryMethod::Patch,
        WorkloadPatch::RestartAt(_) => DeliveryMethod::RestartAt,
        WorkloadPatch::Undo(annotations) => {
            // An undo that keeps stale Pods is the first step of their eviction.
            let keeps_stale_pods = view.list_active_pods().any(|pod| {
                pod.is_stale
                    && pod.will_be_replaced
                    && pod.pod.template.restart_annotations == *annotations
            });
            if keeps_stale_pods {
                DeliveryMethod::Evict
            } else {
                DeliveryMethod::Undo
            }
        }
    }
}

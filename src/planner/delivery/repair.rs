//! The writes that repair an attempt in progress.

use crate::{
    ledger::{Attempt, DeliveryMethod},
    model::{template::RestartAnnotations, workload::UpdateStrategy},
    planner::{
        context::PlanContext,
        requeue::Requeue,
        view::{PodView, WorkloadView},
    },
};

pub enum Repair<'v, 'a> {
    /// Restore these annotations, so that the Pods that have them stay.
    Undo(RestartAnnotations),
    /// Evict this Pod, which blocks the rollout.
    Unblock(&'v PodView<'a>),
}

pub fn find_repair<'v, 'a>(
    context: &PlanContext<'a>,
    view: &'v WorkloadView<'a>,
    attempt: &Attempt,
    requeue: &mut Requeue,
) -> Option<Repair<'v, 'a>> {
    let is_patch_in_effect =
        attempt.method == DeliveryMethod::Patch && attempt.token.as_ref() == view.get_token();
    if is_patch_in_effect {
        let annotations = find_undo_after_revert(context, view, attempt)
            .or_else(|| find_undo_for_eviction(view, attempt));
        if let Some(annotations) = annotations {
            return Some(Repair::Undo(annotations.clone()));
        }
    }
    let blocking_pod = find_blocking_pod(view, attempt, requeue)?;
    // A new patch comes first, so that the blocking Pod's replacement is of the final template.
    if view.can_patch_restart() {
        return None;
    }
    Some(Repair::Unblock(blocking_pod))
}

/// The Pods from before the last patch, which its rollout has yet to replace.
fn list_old_pods<'v, 'a>(view: &'v WorkloadView<'a>) -> impl Iterator<Item = &'v PodView<'a>> {
    view.list_active_pods()
        .filter(|pod| pod.will_be_replaced && !view.has_current_token(pod))
}

/// The annotations of the old Pods, if a revert has made those Pods current again.
fn find_undo_after_revert<'a>(
    context: &PlanContext<'a>,
    view: &WorkloadView<'a>,
    attempt: &Attempt,
) -> Option<&'a RestartAnnotations> {
    if !view.supersedes_attempt(attempt) {
        return None;
    }
    let kept_template = &*list_old_pods(view)
        .find(|pod| pod.pod.is_ready())?
        .pod
        .template;
    let annotations = &kept_template.restart_annotations;
    if list_old_pods(view)
        .any(|pod| pod.is_stale && pod.pod.template.restart_annotations == *annotations)
    {
        return None;
    }
    // Only the Pod's template has the references of injected containers.
    let templates = [view.template?, kept_template];
    let has_delivered_value_changed = attempt.revisions.iter().any(|delivered| {
        view.find_usage(&delivered.source).is_some_and(|usage| {
            templates.iter().any(|template| {
                context
                    .evaluator
                    .has_changed_since(template, &usage.followed, delivered.revision)
            })
        })
    });
    has_delivered_value_changed.then_some(annotations)
}

/// The annotations of the stale Pods that a blocked patch cannot replace, once the restart method
/// has changed to eviction. Without the undo, the new ReplicaSet's Pod would compete with the
/// replacement of each evicted Pod.
fn find_undo_for_eviction<'a>(
    view: &WorkloadView<'a>,
    attempt: &Attempt,
) -> Option<&'a RestartAnnotations> {
    let is_rolling = matches!(
        view.get_strategy(),
        Some(UpdateStrategy::Surge | UpdateStrategy::Rolling)
    );
    if !attempt.phase.is_blocked_or_failed() || !is_rolling || !view.uses_eviction() {
        return None;
    }
    let old_pod = list_old_pods(view).find(|pod| pod.is_stale && pod.pod.is_ready())?;
    Some(&old_pod.pod.template.restart_annotations)
}

/// A StatefulSet replaces no Pod while one is unready, even if that Pod's old config is the cause.
/// Nor does Argo evict any Pod, that one included, once unready Pods have used up `maxUnavailable`.
fn find_blocking_pod<'v, 'a>(
    view: &'v WorkloadView<'a>,
    attempt: &Attempt,
    requeue: &mut Requeue,
) -> Option<&'v PodView<'a>> {
    let pod = view
        .list_active_pods()
        .find(|pod| pod.is_stale && pod.will_be_replaced && !pod.pod.is_ready())?;
    let blocks_controller = match (attempt.method, view.get_strategy()?) {
        (DeliveryMethod::Patch | DeliveryMethod::Undo, UpdateStrategy::Ordered { .. }) => true,
        // Argo would evict a replacement that is created before `restart_at`.
        (DeliveryMethod::RestartAt, UpdateStrategy::RestartAt(Some(restart_at))) => {
            pod.pod.created_at < restart_at && requeue.check_expired(restart_at)
        }
        _ => false,
    };
    let is_replacing_another_pod = view.find_terminating_pod().is_some()
        || view
            .list_active_pods()
            .any(|pod| !pod.will_be_replaced && !pod.pod.is_ready());
    (blocks_controller && view.is_observed() && !is_replacing_another_pod).then_some(pod)
}

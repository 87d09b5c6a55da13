//! The watch events that a healthy cluster emits for a rollout: every new Pod becomes ready.

use std::{collections::BTreeSet, sync::Arc};

use uuid::Uuid;

use crate::{
    api::id::WorkloadId,
    index::WorkloadEntry,
    intern::Name,
    model::{
        object::IndexedObject,
        pod::{Pod, PodPhase},
        template::{RestartAnnotations, Template},
        workload::{UpdateStrategy, Workload},
    },
    planner::{RestartAction, WorkloadPatch, WorkloadView},
    policy::RestartMethod,
    time::{SECOND, Time},
};

/// A rollout that has yet to be completed.
pub(super) struct PendingRollout {
    pub workload: Arc<WorkloadId>,
    pub replaced_pods: BTreeSet<Name>,
    /// The controller's write that starts it, if there is one.
    pub action: Option<RestartAction>,
}

impl PendingRollout {
    pub fn new(workload: &Arc<WorkloadId>, replaced_pods: BTreeSet<Name>) -> Self {
        Self {
            workload: workload.clone(),
            replaced_pods,
            action: None,
        }
    }

    /// A restart of the workload of `view` by `method`.
    ///
    /// An eviction replaces all Pods at once. Each further eviction would cost another reconcile,
    /// and has no effect on the order of workloads.
    pub fn for_restart(view: &WorkloadView, method: RestartMethod) -> Self {
        let pod_names = view.pods.iter().map(|pod| pod.name);
        let replaced_pods = pod_names
            .filter(|name| method == RestartMethod::Evict || view.rollout_replaces_pod(name));
        Self::new(view.id, replaced_pods.cloned().collect())
    }

    /// The remainder of a rollout that is in progress.
    pub fn for_remaining_pods(view: &WorkloadView) -> Self {
        let replaced_pods = view.pods.iter().filter(|pod| pod.will_be_replaced);
        Self::new(view.id, replaced_pods.map(|pod| pod.name.clone()).collect())
    }

    /// Returns the events that take `entry` to the end of this rollout, in order.
    /// `min_pod_count` is the replica count of an owner that is not watched.
    pub fn build_events(
        &self,
        entry: &WorkloadEntry,
        min_pod_count: u32,
        now: Time,
    ) -> Vec<IndexedObject> {
        let workload = entry
            .workload
            .as_ref()
            .map(|workload| self.build_completed_workload(workload));
        let mut events = Vec::new();
        let mut ready_pods = Vec::new();
        // The deletions come first, so that a kubelet drops its cached copy of an immutable source.
        for (name, pod) in entry.list_pods() {
            if self.replaced_pods.contains(name) || !pod.is_active() {
                events.push(IndexedObject::Pod(name.clone(), None));
            }
            if !pod.is_active() {
                continue;
            }
            let ready_pod = if self.replaced_pods.contains(name) {
                build_new_pod(pod, workload.as_ref(), 0, now)
            } else {
                build_ready_pod(pod, now)
            };
            ready_pods.push((name.clone(), ready_pod));
        }
        let desired_count = workload
            .as_ref()
            .map_or(min_pod_count, |workload| workload.rollout.desired_replicas);
        if let Some((name, pod)) = entry.list_pods().next() {
            // No real Pod has a `+` in its name.
            for serial in 1..=(desired_count as usize).saturating_sub(ready_pods.len()) {
                let new_pod = build_new_pod(pod, workload.as_ref(), serial, now);
                ready_pods.push((format!("{serial}+{name}").into(), new_pod));
            }
        }
        for (name, pod) in ready_pods {
            events.push(IndexedObject::Pod(name, Some(Box::new(pod))));
        }
        if let Some(workload) = workload {
            let id = (*self.workload).clone();
            events.push(IndexedObject::Workload(id, Box::new(workload)));
        }
        events
    }

    fn build_completed_workload(&self, current: &Workload) -> Workload {
        let mut workload = current.clone();
        if let Some(RestartAction::PatchWorkload { patch, .. }) = &self.action {
            workload.generation += 1;
            match patch {
                WorkloadPatch::Restart(annotations) | WorkloadPatch::Undo(annotations) => {
                    if let Some(template) = &mut workload.template {
                        *template = build_annotated_template(template, annotations);
                    }
                }
                WorkloadPatch::RestartAt(restart_at) => {
                    workload.rollout.strategy = UpdateStrategy::RestartAt(Some(*restart_at));
                }
            }
        }
        let status = &mut workload.rollout;
        status.observed_generation = workload.generation;
        status.total_replicas = status.desired_replicas;
        status.updated_replicas = status.desired_replicas;
        status.available_replicas = status.desired_replicas;
        status.replica_failure = None;
        workload
    }
}

/// Returns a Pod like `model` that `workload` creates at `now`. `serial` distinguishes the Pods
/// that are built from one model.
///
/// It keeps the containers of `model`, because the workload's template lacks injected ones.
fn build_new_pod(model: &Pod, workload: Option<&Workload>, serial: usize, now: Time) -> Pod {
    let mut pod = Pod {
        uid: Uuid::from_u128(model.uid.as_u128().wrapping_add(1 + serial as u128)),
        created_at: now,
        start_times: model
            .start_times
            .iter()
            .map(|_| Some(now + SECOND))
            .collect(),
        phase: PodPhase::Ready,
        is_terminating: false,
        sync_annotations: None,
        diagnostics: None,
        ..model.clone()
    };
    if let Some(workload) = workload {
        pod.template_hash = workload.rollout.template_hash.or(model.template_hash);
        if let Some(template) = &workload.template {
            pod.template = build_annotated_template(&model.template, &template.restart_annotations);
        }
    }
    pod
}

/// Returns `pod` once all of its containers have started and are ready.
fn build_ready_pod(pod: &Pod, now: Time) -> Pod {
    let start_times = pod.start_times.iter();
    Pod {
        start_times: start_times.map(|time| time.or(Some(now))).collect(),
        phase: PodPhase::Ready,
        diagnostics: None,
        ..pod.clone()
    }
}

fn build_annotated_template(
    template: &Template,
    annotations: &RestartAnnotations,
) -> Arc<Template> {
    Arc::new(Template {
        restart_annotations: annotations.clone(),
        ..template.clone()
    })
}

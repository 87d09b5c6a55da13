//! Delivery to mounted files. Any write to a Pod makes its kubelet sync the Pod's volumes.
//!
//! That write can reach the kubelet before the source's change does, so a second one follows. The
//! `sync-deadline` annotation is the only record: it is the time of the write plus the latency,
//! with milliseconds the first time and without them the second.

use std::time::Duration;

use crate::{
    intern::Name,
    model::{object::ObjectKey, pod::Pod},
    planner::{
        context::PlanContext,
        holds::{self, Delivery, DeliveryKind},
        ordering::ActiveAttempts,
        requeue::Requeue,
        state::WorkloadState,
        view::{PodView, SourceUsage, WorkloadView},
    },
    policy::VolumePolicy,
    time::Time,
};

const SECOND_SYNC_DELAY: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PodAnnotation {
    /// Sets the latency.
    Latency,
    /// Sets the latency and this deadline, to trigger a sync.
    TriggerSync(Time),
    /// Removes both, since the Pod no longer mounts a followed source.
    Remove,
}

#[derive(Default)]
pub struct VolumeRefresh<'a> {
    /// One element for each of the view's usages.
    pub states: Vec<Option<WorkloadState>>,
    pub writes: Vec<PodWrite<'a>>,
}

pub struct PodWrite<'a> {
    pub name: &'a Name,
    pub pod: &'a Pod,
    pub annotation: PodAnnotation,
}

/// A recent change to files that a Pod mounts.
struct FileChange {
    usage_index: usize,
    changed_at: Time,
    last_request: SyncRequest,
}

/// The last sync that was triggered since a change.
#[derive(Clone, Copy, PartialEq)]
enum SyncRequest {
    None,
    First { requested_at: Time },
    Second,
}

struct RefreshPlanner<'r, 'a> {
    context: &'r PlanContext<'a>,
    view: &'r WorkloadView<'a>,
    active_attempts: &'r ActiveAttempts<'a>,
    /// The longest that a kubelet takes without a trigger.
    latency: Duration,
    /// What holds the refresh of all the workload's Pods.
    hold: Option<WorkloadState>,
    refresh: VolumeRefresh<'a>,
}

pub fn plan_volume_refresh<'a>(
    context: &PlanContext<'a>,
    view: &WorkloadView<'a>,
    active_attempts: &ActiveAttempts<'a>,
    requeue: &mut Requeue,
) -> VolumeRefresh<'a> {
    let mut planner = RefreshPlanner {
        context,
        view,
        active_attempts,
        latency: context.settings.get_max_sync_latency(),
        hold: None,
        refresh: VolumeRefresh {
            states: vec![None; view.usages.len()],
            writes: Vec::new(),
        },
    };
    let changes_by_pod: Vec<_> = view
        .list_active_pods()
        .map(|pod| planner.list_file_changes(pod))
        .collect();
    let mut changed_usages = Vec::new();
    for (usage_index, usage) in view.usages.iter().enumerate() {
        if changes_by_pod
            .iter()
            .flatten()
            .any(|change| change.usage_index == usage_index && change.is_pending())
        {
            changed_usages.push(usage);
        }
    }
    if !changed_usages.is_empty() {
        planner.hold = planner.find_hold(DeliveryKind::VolumeRefresh, changed_usages, requeue);
    }
    for (pod, changes) in view.list_active_pods().zip(&changes_by_pod) {
        planner.plan_pod(pod, changes, requeue);
    }
    planner.refresh
}

impl FileChange {
    fn is_pending(&self) -> bool {
        self.last_request != SyncRequest::Second
    }
}

impl<'r, 'a> RefreshPlanner<'r, 'a> {
    fn find_hold(
        &self,
        kind: DeliveryKind,
        usages: Vec<&'r SourceUsage<'a>>,
        requeue: &mut Requeue,
    ) -> Option<WorkloadState> {
        let delivery = Delivery {
            kind,
            context: self.context,
            view: self.view,
            usages,
            attempt: None,
            active_attempts: self.active_attempts,
        };
        delivery.find_hold(requeue)
    }

    fn list_file_changes(&self, pod: &PodView<'a>) -> Vec<FileChange> {
        let template = &pod.pod.template;
        // A Pod that stays after a revert needs the files too, although it reads them only once:
        // the reverted value may be on its disk, where the next start of its container finds it.
        let is_kept = !pod.is_stale && !pod.will_be_replaced;
        let mut changes = Vec::new();
        for (usage_index, usage) in self.view.usages.iter().enumerate() {
            let source = usage.get_source_id();
            let needs_files = usage.is_managed
                && template
                    .containers
                    .iter()
                    .any(|container| container.has_updated_files(source))
                && self
                    .view
                    .missing_references
                    .iter()
                    .all(|missing| missing.source != *source)
                && (is_kept || usage.is_mounted_live(template));
            if needs_files
                && let Some(changed_at) = self
                    .context
                    .evaluator
                    .find_pending_file_change(pod.pod, &usage.followed)
            {
                let last_request = self.parse_sync_request(pod.pod, changed_at);
                changes.push(FileChange {
                    usage_index,
                    changed_at,
                    last_request,
                });
            }
        }
        changes
    }

    fn parse_sync_request(&self, pod: &Pod, changed_at: Time) -> SyncRequest {
        let Some(deadline) = pod.get_sync_deadline() else {
            return SyncRequest::None;
        };
        let requested_at = deadline - self.latency;
        if requested_at < changed_at {
            SyncRequest::None
        } else if deadline == deadline.truncate_to_second() {
            SyncRequest::Second
        } else {
            SyncRequest::First { requested_at }
        }
    }

    fn plan_pod(&mut self, pod: &PodView<'a>, changes: &[FileChange], requeue: &mut Requeue) {
        let retry = holds::check_retry(self.context, &ObjectKey::Pod(pod.name.clone()), requeue);
        let annotation = if changes.iter().any(FileChange::is_pending) {
            // Any other write would trigger a sync too, so none is made while a change is held.
            self.plan_sync(changes, retry.refusal.as_ref(), requeue)
                .map(PodAnnotation::TriggerSync)
        } else {
            self.plan_latency_annotation(pod.pod, changes, requeue)
        };
        if let Some(annotation) = annotation
            && !retry.must_wait
        {
            self.refresh.writes.push(PodWrite {
                name: pod.name,
                pod: pod.pod,
                annotation,
            });
        }
    }

    /// Records the state of each pending change, and returns the deadline to write now, if any.
    fn plan_sync(
        &mut self,
        changes: &[FileChange],
        refusal: Option<&WorkloadState>,
        requeue: &mut Requeue,
    ) -> Option<Time> {
        let mut new_deadline = None;
        for change in changes.iter().filter(|change| change.is_pending()) {
            let deadline = change.changed_at + self.latency;
            requeue.schedule_if_future(deadline);
            let volumes = self.view.usages[change.usage_index].followed.volumes;
            let state = if volumes == Some(VolumePolicy::Wait) {
                WorkloadState::WaitingForKubelet { deadline }
            } else if let Some(hold) = &self.hold {
                hold.clone()
            } else {
                let request_deadline = self.context.now.max(change.changed_at) + self.latency;
                match change.last_request {
                    SyncRequest::None => {
                        new_deadline = Some(encode_first_request(request_deadline))
                    }
                    SyncRequest::First { requested_at }
                        if requeue.check_expired(requested_at + SECOND_SYNC_DELAY) =>
                    {
                        new_deadline.get_or_insert(request_deadline.truncate_to_second());
                    }
                    _ => {}
                }
                refusal
                    .cloned()
                    .unwrap_or(WorkloadState::RefreshingFiles { deadline })
            };
            let usage_state = &mut self.refresh.states[change.usage_index];
            *usage_state = Some(match usage_state.take() {
                Some(previous) => previous.max_severity(state),
                None => state,
            });
        }
        new_deadline
    }

    fn plan_latency_annotation(
        &self,
        pod: &Pod,
        changes: &[FileChange],
        requeue: &mut Requeue,
    ) -> Option<PodAnnotation> {
        let mounted_usages: Vec<_> = self
            .view
            .list_managed_usages()
            .filter(|usage| usage.is_mounted_live(&pod.template))
            .collect();
        let annotation = match pod.get_sync_latency() {
            None if mounted_usages.is_empty() => return None,
            Some(_) if mounted_usages.is_empty() => {
                // The deadline is the only record of a sync, so it stays while its change is
                // recent.
                if self.view.policy.enabled == Some(false)
                    || changes
                        .iter()
                        .any(|change| requeue.schedule_if_future(change.changed_at + self.latency))
                {
                    return None;
                }
                PodAnnotation::Remove
            }
            Some(latency) if *latency == self.context.sync_range => return None,
            _ => PodAnnotation::Latency,
        };
        let hold = self.find_hold(DeliveryKind::PodAnnotation, mounted_usages, requeue);
        hold.is_none().then_some(annotation)
    }
}

/// The deadline of a first request must have milliseconds.
fn encode_first_request(deadline: Time) -> Time {
    if deadline == deadline.truncate_to_second() {
        deadline + Duration::from_millis(1)
    } else {
        deadline
    }
}

//! What to reconcile when.

use std::{collections::HashSet, time::Duration};

use super::{
    StatusWrites,
    component_cache::ComponentCache,
    delay_queue::{DelayQueue, ReconcileRequest},
    slot_queue::{SlotQueue, SlotUsage},
};
use crate::{
    api::id::SourceId,
    index::Index,
    intern::Name,
    planner::{Decision, Plan, PlanContext},
    time::Time,
};

/// The delay for Pod and workload events, which come in bursts. A large component adds to it.
const DEBOUNCE: Duration = Duration::from_millis(20);
/// A status follows the patches that it reports by this much, so that it never competes with them.
const STATUS_DELAY: Duration = Duration::from_millis(30);

#[derive(Default)]
pub struct Scheduler {
    pub reconcile_queue: DelayQueue,
    pub status_queue: DelayQueue,
    /// The namespaces in which every object is to be reconciled.
    pub resync_queue: Vec<Name>,
    pub slot_queue: SlotQueue,
    pub components: ComponentCache,
    /// The breaker's state at the last reconcile. When it changes, everything is reconciled.
    pub was_breaker_open: bool,
    /// The requests whose plans a change of a node may alter.
    node_dependent_requests: HashSet<ReconcileRequest>,
}

impl Scheduler {
    pub fn get_next_due_time(&self, status_writes: StatusWrites) -> Option<Time> {
        if !self.resync_queue.is_empty() {
            // A resync is due at once.
            return Some(Time::default());
        }
        let status_time = match status_writes {
            StatusWrites::Allowed => self.status_queue.get_next_due_time(),
            StatusWrites::Deferred => None,
        };
        [self.reconcile_queue.get_next_due_time(), status_time]
            .into_iter()
            .flatten()
            .min()
    }

    pub fn enqueue_debounced(&mut self, index: &Index, request: ReconcileRequest, now: Time) {
        let due_at = now + DEBOUNCE + self.components.get_debounce_delay(index, &request);
        self.reconcile_queue.schedule(request, due_at);
    }

    pub fn enqueue_node_dependent(&mut self, now: Time) {
        for request in self.node_dependent_requests.drain() {
            self.reconcile_queue.schedule(request, now + DEBOUNCE);
        }
    }

    /// Reconciles the namespace whose turn it is, if a slot is free.
    pub fn enqueue_next_in_slot_queue(&mut self, index: &Index, usage: &SlotUsage, now: Time) {
        let Some(request) = self.slot_queue.find_next_request(usage) else {
            return;
        };
        let request = self
            .components
            .find_first_waiting(index, &request)
            .unwrap_or(request);
        let due_at = now + self.components.get_debounce_delay(index, &request);
        self.reconcile_queue.schedule(request, due_at);
    }

    pub fn resync_all_namespaces(&mut self, index: &Index) {
        self.resync_queue = index.list_namespace_names().cloned().collect();
    }

    /// Enqueues every object of one namespace of the resync queue. Returns whether there was one.
    pub fn resync_next_namespace(&mut self, index: &Index, now: Time) -> bool {
        let Some(name) = self.resync_queue.pop() else {
            return false;
        };
        if let Some(namespace) = index.get_namespace(&name) {
            for target in namespace.list_reconcile_targets() {
                self.reconcile_queue
                    .schedule(ReconcileRequest::new(&name, target), now);
            }
        }
        true
    }

    /// Schedules the status of each source in `plan`.
    pub fn schedule_statuses(&mut self, namespace: &Name, context: &PlanContext, plan: &Plan) {
        for id in plan.component.followed.keys() {
            let due_at = get_next_status_time(context, id).max(context.now + STATUS_DELAY);
            self.status_queue
                .schedule(ReconcileRequest::for_source(namespace, id), due_at);
        }
    }

    /// As [`Self::schedule_statuses`], after the debounce for the full plan that a status needs.
    pub fn schedule_debounced_statuses(
        &mut self,
        index: &Index,
        namespace: &Name,
        context: &PlanContext,
        plan: &Plan,
    ) {
        for id in plan.component.followed.keys() {
            let request = ReconcileRequest::for_source(namespace, id);
            let delay = STATUS_DELAY + self.components.get_debounce_delay(index, &request);
            self.status_queue.schedule(
                request,
                get_next_status_time(context, id).max(context.now + delay),
            );
        }
    }

    /// Drops the queued requests for the workloads that `plan` has just covered.
    pub fn dequeue_workloads(&mut self, namespace: &Name, plan: &Plan) {
        for id in plan.component.workloads.keys() {
            self.reconcile_queue
                .remove(&ReconcileRequest::for_workload(namespace, id));
        }
    }

    /// Drops the queued requests for the sources that a full `plan` has just covered.
    pub fn dequeue_sources(&mut self, namespace: &Name, plan: &Plan) {
        for id in plan.component.followed.keys() {
            self.reconcile_queue
                .remove(&ReconcileRequest::for_source(namespace, id));
        }
    }

    /// Schedules what a full `plan` for `request` waits for: a slot, a time or a node.
    pub fn record_full_plan(&mut self, request: &ReconcileRequest, plan: &Plan) {
        let namespace = &request.namespace;
        let source_requests = plan
            .component
            .followed
            .keys()
            .map(|id| ReconcileRequest::for_source(namespace, id));
        // The first source stands for the component, whichever target the plan started from.
        let component_request = source_requests
            .clone()
            .next()
            .unwrap_or_else(|| request.clone());
        let is_waiting = plan.decisions.iter().any(Decision::is_waiting_for_slot);
        if is_waiting {
            self.slot_queue.add(component_request.clone());
        }
        for planned_request in source_requests.chain([request.clone()]) {
            if !is_waiting || planned_request != component_request {
                self.slot_queue.remove(&planned_request);
            }
        }
        self.components.record_full_plan(namespace, plan);
        self.record_plan(component_request, plan);
    }

    pub fn record_partial_plan(
        &mut self,
        index: &Index,
        request: &ReconcileRequest,
        plan: &Plan,
        free_slot_count: usize,
    ) {
        self.slot_queue.remove(request);
        self.components
            .record_partial_plan(index, request, plan, free_slot_count);
        self.record_plan(request.clone(), plan);
    }

    fn record_plan(&mut self, request: ReconcileRequest, plan: &Plan) {
        if plan
            .decisions
            .iter()
            .any(|decision| decision.restart.is_some())
        {
            self.slot_queue.move_to_back(&request.namespace);
        }
        if let Some(requeue_at) = plan.requeue.at {
            self.reconcile_queue.schedule(request.clone(), requeue_at);
        }
        if plan.requeue.on_node_change {
            self.node_dependent_requests.insert(request);
        }
    }
}

/// The earliest time at which the rate limit allows a write to the ConfigRollout of `source`.
pub fn get_next_status_time(context: &PlanContext, source: &SourceId) -> Time {
    let config_rollout = context.namespace.get_config_rollout(source);
    config_rollout.map_or(context.now, |config_rollout| config_rollout.next_write_at)
}

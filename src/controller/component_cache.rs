//! What is kept of the last plan of each large component, so that not every event costs a full one.

use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use super::delay_queue::ReconcileRequest;
use crate::{
    api::id::{SourceId, WorkloadId},
    index::{Index, ReconcileTarget, WorkloadEntry},
    intern::Name,
    planner::{Decision, Plan},
};

/// The minimum cost of a cached component, in Pods. One with two or more workloads in
/// `WaitingForSlot` is always cached.
const MIN_CACHED_COST: usize = 100;
/// Evaluating this many sources costs about as much as one more Pod.
const SOURCES_PER_POD_COST: usize = 2;
/// A debounce that grows with the cost of a plan bounds the planner's share of the CPU.
const DEBOUNCE_PER_POD: Duration = Duration::from_micros(20);
const MAX_DEBOUNCE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct ComponentCache {
    namespaces: HashMap<Name, Vec<CachedComponent>>,
}

struct CachedComponent {
    sources: BTreeSet<SourceId>,
    /// The workloads that wait for nothing but a slot, in their restart order. While there are any,
    /// a workload's event is planned with only the first of them. Otherwise each freed slot would
    /// cost a plan of all that are left.
    waiting_workloads: VecDeque<Arc<WorkloadId>>,
    full_cost: usize,
    /// The cost of the last partial plan.
    partial_cost: usize,
}

impl ComponentCache {
    fn find_position(&self, index: &Index, request: &ReconcileRequest) -> Option<usize> {
        let mut components = self.namespaces.get(&request.namespace)?.iter();
        match &request.target {
            ReconcileTarget::Source(id) => {
                components.position(|component| component.sources.contains(id))
            }
            ReconcileTarget::Workload(_) => {
                let entry = find_target_workload(index, request)?;
                components.position(|component| {
                    entry
                        .list_sources()
                        .any(|id| component.sources.contains(id))
                })
            }
        }
    }

    fn find_component(
        &self,
        index: &Index,
        request: &ReconcileRequest,
    ) -> Option<&CachedComponent> {
        let position = self.find_position(index, request)?;
        Some(&self.namespaces[&request.namespace][position])
    }

    /// The workloads for a partial plan: the target, and as many of those that wait as there are
    /// free slots. `None` if `request` needs a full plan.
    pub fn select_partial_plan<'a>(
        &'a self,
        index: &Index,
        request: &'a ReconcileRequest,
        free_slot_count: usize,
    ) -> Option<Vec<&'a WorkloadId>> {
        let ReconcileTarget::Workload(id) = &request.target else {
            return None;
        };
        let waiting_workloads = &self.find_component(index, request)?.waiting_workloads;
        if waiting_workloads.is_empty() {
            return None;
        }
        let mut ids: Vec<_> = waiting_workloads
            .iter()
            .take(free_slot_count)
            .map(|id| &**id)
            .collect();
        ids.push(id);
        Some(ids)
    }

    /// A request for the first waiting workload in the component of `request`, unless that workload
    /// has left the component.
    pub fn find_first_waiting(
        &self,
        index: &Index,
        request: &ReconcileRequest,
    ) -> Option<ReconcileRequest> {
        let id = self
            .find_component(index, request)?
            .waiting_workloads
            .front()?;
        let first_waiting = ReconcileRequest::for_workload(&request.namespace, id);
        (self.find_position(index, &first_waiting) == self.find_position(index, request))
            .then_some(first_waiting)
    }

    /// How long `request` waits for further events, in proportion to the cost of its plan.
    pub fn get_debounce_delay(&self, index: &Index, request: &ReconcileRequest) -> Duration {
        let cost = match self.find_component(index, request) {
            Some(component) => {
                let is_partial = matches!(request.target, ReconcileTarget::Workload(_))
                    && !component.waiting_workloads.is_empty();
                if is_partial {
                    component.partial_cost
                } else {
                    component.full_cost
                }
            }
            None => find_target_workload(index, request).map_or(0, |entry| entry.list_pods().len()),
        };
        (DEBOUNCE_PER_POD * cost as u32).min(MAX_DEBOUNCE)
    }

    pub fn record_full_plan(&mut self, namespace: &Name, plan: &Plan) {
        let followed = &plan.component.followed;
        let mut components = self.namespaces.remove(namespace).unwrap_or_default();
        components.retain(|component| {
            let mut planned_sources = followed.keys().chain(&plan.component.unfollowed);
            !planned_sources.any(|id| component.sources.contains(id))
        });
        let full_cost = estimate_cost(plan);
        let mut waiting_workloads = VecDeque::new();
        for decision in plan.list_in_restart_order() {
            if decision.is_waiting_for_slot() {
                waiting_workloads.push_back(decision.view.id.clone());
            }
        }
        if !followed.is_empty() && (full_cost >= MIN_CACHED_COST || waiting_workloads.len() > 1) {
            components.push(CachedComponent {
                sources: followed.keys().copied().cloned().collect(),
                waiting_workloads,
                full_cost,
                partial_cost: 0,
            });
        }
        if !components.is_empty() {
            self.namespaces.insert(namespace.clone(), components);
        }
    }

    /// Of the workloads that [`Self::select_partial_plan`] chose, only those that still wait stay.
    pub fn record_partial_plan(
        &mut self,
        index: &Index,
        request: &ReconcileRequest,
        plan: &Plan,
        free_slot_count: usize,
    ) {
        let Some(position) = self.find_position(index, request) else {
            return;
        };
        let Some(components) = self.namespaces.get_mut(&request.namespace) else {
            return;
        };
        let component = &mut components[position];
        let selected_count = free_slot_count.min(component.waiting_workloads.len());
        let selected_ids: Vec<_> = component
            .waiting_workloads
            .drain(..selected_count)
            .collect();
        for id in selected_ids.into_iter().rev() {
            if plan
                .find_decision(&id)
                .is_some_and(Decision::is_waiting_for_slot)
            {
                component.waiting_workloads.push_front(id);
            }
        }
        component.partial_cost = estimate_cost(plan);
    }
}

fn find_target_workload<'a>(
    index: &'a Index,
    request: &ReconcileRequest,
) -> Option<&'a WorkloadEntry> {
    let ReconcileTarget::Workload(id) = &request.target else {
        return None;
    };
    index.get_namespace(&request.namespace)?.get_workload(id)
}

/// In Pods. A workload counts as one more.
fn estimate_cost(plan: &Plan) -> usize {
    let mut cost = 0;
    for Decision { view, .. } in &plan.decisions {
        cost += (view.pods.len() + 1) * (1 + view.usages.len() / SOURCES_PER_POD_COST);
    }
    cost
}

//! What the state of the nodes means for a restart.

use std::time::Duration;

use super::{
    capacity::FreeCapacity,
    context::PlanContext,
    requeue::Requeue,
    state::{StallCause, WorkloadState},
    view::{PodView, WorkloadView},
};
use crate::model::{pod::Pod, template::Template};

/// Capacity becomes free when any Pod ends, which reconciles only that Pod's own component.
const CAPACITY_RECHECK_INTERVAL: Duration = Duration::from_secs(30);

/// Holds the replacement of `pods` if their nodes would reject the successors of ready ones, and
/// those do not fit on other nodes.
pub fn check_node_pressure<'p, 'a: 'p>(
    context: &PlanContext<'a>,
    view: &WorkloadView,
    pods: impl IntoIterator<Item = &'p PodView<'a>>,
    requeue: &mut Requeue,
) -> Option<WorkloadState> {
    let mut displaced_pods = pods
        .into_iter()
        .filter_map(|PodView { pod, .. }| Some((*pod, find_pressure_hold(context, pod)?)));
    let (first_pod, hold) = displaced_pods.next()?;
    let displaced_count = 1 + displaced_pods.count();
    requeue.on_node_change = true;
    let is_node_bound = first_pod.template.placement.is_node_bound
        || view
            .template
            .is_some_and(|template| template.placement.is_node_bound);
    if !is_node_bound
        && get_free_capacity(context, &first_pod.template, requeue).pod_count >= displaced_count
    {
        return None;
    }
    Some(hold)
}

/// `Some` if `pod` is ready, and its node would reject a new Pod like it.
fn find_pressure_hold(context: &PlanContext, pod: &Pod) -> Option<WorkloadState> {
    if !pod.is_ready() {
        return None;
    }
    let node = pod.node.as_ref()?;
    let pressure = context
        .nodes
        .get(node)?
        .find_blocking_pressure(&pod.template.placement)?;
    Some(WorkloadState::NodePressure {
        node: node.clone(),
        pressure,
    })
}

/// A DaemonSet keeps its Pod on a node that was tainted later, but would not create another there.
pub fn check_replacement(
    context: &PlanContext,
    pod: &PodView,
    requeue: &mut Requeue,
) -> Option<WorkloadState> {
    let node = pod.pod.node.as_ref()?;
    let placement = &pod.pod.template.placement;
    if !placement.is_node_bound || context.nodes.get(node)?.matches_placement(placement) {
        return None;
    }
    requeue.on_node_change = true;
    Some(WorkloadState::NoReplacement {
        pod: pod.name.clone(),
        node: node.clone(),
    })
}

/// The node's pressure as the cause of an unready `pod`.
pub fn diagnose_node_pressure(
    context: &PlanContext,
    pod: &PodView,
    requeue: &mut Requeue,
) -> Option<StallCause> {
    let node_name = pod.pod.node.as_ref()?;
    let node = context.nodes.get(node_name)?;
    requeue.on_node_change = true;
    Some(StallCause::NodePressure {
        pod: pod.name.clone(),
        node: node_name.clone(),
        pressure: *node.pressure.first()?,
    })
}

pub fn get_free_capacity<'a>(
    context: &PlanContext<'a>,
    template: &'a Template,
    requeue: &mut Requeue,
) -> FreeCapacity {
    requeue.on_node_change = true;
    if !context.nodes.is_empty() {
        requeue.schedule_if_future(context.now + CAPACITY_RECHECK_INTERVAL);
    }
    context.capacity.get_free_capacity(template)
}

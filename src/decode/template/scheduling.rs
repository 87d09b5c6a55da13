//! Reduces the parts of a Pod spec that determine which nodes can run it.

use super::schema::{PodSpec, ResourceRequirements};
use crate::model::node::{Placement, Requirement, Resources, Toleration};

/// The lowest priority at which a kubelet under pressure still admits a Pod.
const CRITICAL_PRIORITY: i64 = 2_000_000_000;

/// Computes the Pod's effective requests as the scheduler does.
pub fn compute_requests(spec: &PodSpec) -> Resources {
    let mut sidecar_total = Resources::default();
    let mut init_peak = Resources::default();
    for container in &spec.init_containers {
        let running_total = sidecar_total + container.resources.requests.to_resources();
        init_peak = init_peak.max(running_total);
        if container.is_sidecar() {
            sidecar_total = running_total;
        }
    }
    let mut running_total = sidecar_total;
    for container in &spec.containers {
        running_total = running_total + container.resources.requests.to_resources();
    }

    let mut total = init_peak.max(running_total);
    let pod_level_requests = spec.resources.requests.to_resources();
    if pod_level_requests.millicores > 0 {
        total.millicores = pod_level_requests.millicores;
    }
    if pod_level_requests.memory > 0 {
        total.memory = pod_level_requests.memory;
    }
    Resources {
        pods: 1,
        ..total + spec.overhead.to_resources()
    }
}

pub fn build_placement(spec: &PodSpec) -> Placement {
    let affinity_terms = &spec.affinity.node_affinity.required.node_selector_terms;
    let mut terms = Vec::with_capacity(affinity_terms.len());
    for term in affinity_terms {
        let expressions = term.match_expressions.iter().cloned();
        terms.push(
            list_selector_requirements(spec)
                .chain(expressions)
                .collect(),
        );
    }
    if terms.is_empty() && spec.node_selector.iter().next().is_some() {
        terms.push(list_selector_requirements(spec).collect());
    }
    let tolerations = spec.tolerations.iter();
    let mut containers = spec.list_all_containers();
    Placement {
        terms: terms.into(),
        tolerations: tolerations
            .filter(|toleration| !is_default_toleration(toleration))
            .cloned()
            .collect(),
        is_node_bound: affinity_terms
            .iter()
            .any(|term| !term.match_fields.is_empty()),
        is_best_effort: containers.all(|container| is_best_effort(&container.resources))
            && is_best_effort(&spec.resources),
        is_critical: spec.priority >= CRITICAL_PRIORITY,
    }
}

/// Converts `nodeSelector` to requirements, which apply in addition to each affinity term.
fn list_selector_requirements(spec: &PodSpec) -> impl Iterator<Item = Requirement> {
    spec.node_selector.iter().map(|(key, value)| Requirement {
        key: key.into(),
        operator: "In".into(),
        values: [value.into()].into(),
    })
}

/// Admission adds two such tolerations to every Pod. They never make a node schedulable for it.
fn is_default_toleration(toleration: &Toleration) -> bool {
    &*toleration.effect == "NoExecute" && toleration.key.starts_with("node.kubernetes.io/")
}

/// Whether `requirements` has neither a request nor a limit for CPU or memory.
fn is_best_effort(requirements: &ResourceRequirements) -> bool {
    [&requirements.requests, &requirements.limits]
        .into_iter()
        .map(|list| list.to_resources())
        .all(|resources| resources.millicores == 0 && resources.memory == 0)
}

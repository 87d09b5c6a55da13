//! Findings about env vars from the Downward API: stale values, and limits that are not set.

use std::collections::BTreeMap;

use crate::{
    api::crd::DownwardStatus,
    intern::Name,
    model::template::DownwardField,
    planner::{Decision, WorkloadView},
};

const MAX_LISTED_FINDINGS: usize = 10;

/// The Pods of one workload in which the same variable is stale.
struct StaleVariable<'a> {
    first_pod: &'a Name,
    field: DownwardField,
    pod_count: usize,
}

/// Stale variables come first.
pub fn list_findings<'a>(
    decisions: impl Iterator<Item = &'a Decision<'a>> + Clone,
) -> Vec<DownwardStatus> {
    let views = decisions.map(|decision| &decision.view);
    let stale_variables = views.clone().flat_map(list_stale_variables);
    let missing_limits = views.flat_map(list_missing_limits);
    stale_variables
        .chain(missing_limits)
        .take(MAX_LISTED_FINDINGS)
        .collect()
}

/// One finding for each variable, so that many Pods with the same one do not displace the others.
fn list_stale_variables(view: &WorkloadView) -> Vec<DownwardStatus> {
    let mut stale_variables = BTreeMap::new();
    for pod in view.list_active_pods() {
        for drift in pod.pod.list_drifts() {
            let container = &pod.pod.template.containers[drift.container_index].name;
            let stale_variable = stale_variables
                .entry((container, &drift.variable))
                .or_insert(StaleVariable {
                    first_pod: pod.name,
                    field: drift.field,
                    pod_count: 0,
                });
            stale_variable.pod_count += 1;
        }
    }
    let mut findings = Vec::new();
    for ((container, variable), stale_variable) in stale_variables {
        let field = match stale_variable.field {
            DownwardField::Label => "label",
            DownwardField::Annotation => "annotation",
            _ => "resource",
        };
        let scope = match stale_variable.pod_count {
            1 => String::new(),
            pod_count => format!(" in {pod_count} Pods of {}", view.id),
        };
        findings.push(DownwardStatus {
            pod: stale_variable.first_pod.clone(),
            container: container.clone(),
            variable: variable.clone(),
            message: format!(
                "{variable} is stale{scope}: the Pod's {field} changed after the container \
                 started. A downwardAPI volume would follow in about a second. A rollout would \
                 lose the change, so nothing restarts"
            ),
        });
    }
    findings
}

/// The first active Pod represents the workload.
fn list_missing_limits(view: &WorkloadView) -> Vec<DownwardStatus> {
    let mut findings = Vec::new();
    let Some(pod) = view.list_active_pods().next() else {
        return findings;
    };
    for container in &pod.pod.template.containers {
        for variable in container.list_downward_variables() {
            if variable.field == DownwardField::MissingLimit {
                findings.push(DownwardStatus {
                    pod: pod.name.clone(),
                    container: container.name.clone(),
                    variable: variable.name.clone(),
                    message: format!(
                        "{} refers to a limit that is not set, so it reads the node's \
                         allocatable; set the limit",
                        variable.name
                    ),
                });
            }
        }
    }
    findings
}

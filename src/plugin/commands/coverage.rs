//! What a future change of a source does to each workload that uses it. `enable` reports this.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    api::{id::SourceKind, kind::KindRole},
    model::{
        template::{Container, Template},
        workload::UpdateStrategy,
    },
    planner::{SourceUsage, WorkloadView},
    plugin::{
        args::Target,
        cluster_state::{Inspector, UsageInspection},
    },
    policy::{Mode, RestartMethod, is_user_source},
    staleness::ReadMode,
    text::format_truncated_list,
};

const SECRETS_DISABLED: &str = "the operator runs without --secrets";
const OPTED_OUT: &str = "an annotation opts it out";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Consequence {
    Restart,
    RestartAfterApproval,
    FileUpdate,
    NextRun,
    /// With the reason.
    NoRestart(&'static str),
}

pub struct Coverage {
    /// False if another annotation, or a flag of the operator, overrides `enabled: "true"`.
    pub is_followed: bool,
    pub sentences: Vec<String>,
}

impl Coverage {
    pub fn for_disabled(target: &Target) -> Self {
        let sentence = match target {
            Target::Source(_) => "Its changes now restart nothing, and its history is dropped.",
            Target::Workload(_) => "The operator now ignores it, whatever changes.",
        };
        Self {
            is_followed: false,
            sentences: vec![sentence.into()],
        }
    }
}

/// Describes `target`, which the index of `inspector` already has with `enabled: "true"`.
pub fn describe_coverage(inspector: &Inspector, namespace: &str, target: &Target) -> Coverage {
    if let Some(reason) = find_override(inspector, namespace, target) {
        return Coverage {
            is_followed: false,
            sentences: vec![format!("It is still not followed: {reason}.")],
        };
    }
    // For each consequence, the sources of a target workload, or the workloads of a target source.
    let mut groups = BTreeMap::<Consequence, BTreeSet<String>>::new();
    inspector.visit_workloads(namespace, |workload| {
        for inspection in workload.list_usages() {
            let workload_id = &**inspection.view.id;
            let source_id = inspection.usage.get_source_id();
            let counterpart = match target {
                Target::Source(id) if id == source_id => workload_id.to_string(),
                Target::Workload(id) if id == workload_id => source_id.to_string(),
                _ => continue,
            };
            if inspection.decision.is_some() || is_user_source(source_id) {
                let consequence = predict_consequence(&inspection);
                groups.entry(consequence).or_default().insert(counterpart);
            }
        }
    });

    let mut sentences = Vec::new();
    for (consequence, counterparts) in groups {
        let names = format_truncated_list(counterparts);
        sentences.push(match target {
            Target::Source(_) => format_sentence(consequence, "it", &names),
            Target::Workload(_) => format_sentence(consequence, &names, "it"),
        });
    }
    if sentences.is_empty() {
        sentences.push(match target {
            Target::Source(_) => "No workload uses it yet.".into(),
            Target::Workload(_) => "It uses no ConfigMap or Secret that was found.".into(),
        });
    }
    Coverage {
        is_followed: true,
        sentences,
    }
}

/// Returns why `target` is not followed despite its annotation.
fn find_override(inspector: &Inspector, namespace: &str, target: &Target) -> Option<&'static str> {
    let index = inspector.get_namespace(namespace)?;
    let settings = inspector.settings;
    match target {
        Target::Workload(id) if index.get_workload(id)?.get_policy()?.enabled == Some(false) => {
            Some("its Pod template has configrollout.io/enabled: \"false\", which takes precedence")
        }
        Target::Source(id) if !settings.watches_source_kind(id.kind) => Some(SECRETS_DISABLED),
        Target::Source(id)
            if settings.reloader_annotations && index.get_source(id)?.policy.reloader.ignore =>
        {
            Some("it has reloader.stakater.com/ignore, which takes precedence")
        }
        _ => None,
    }
}

fn predict_consequence(inspection: &UsageInspection) -> Consequence {
    let UsageInspection { view, usage, .. } = *inspection;
    if view.runs_to_completion() {
        return Consequence::NextRun;
    }
    if !inspection.is_managed() {
        // A Secret that is opted in and still not followed lacks only the flag.
        let is_unwatched = usage.is_managed && usage.get_source_id().kind == SourceKind::Secret;
        return Consequence::NoRestart(if is_unwatched {
            SECRETS_DISABLED
        } else {
            OPTED_OUT
        });
    }
    if !needs_restart(view, usage) {
        return Consequence::FileUpdate;
    }
    if let Some(reason) = find_restart_obstacle(view, usage) {
        return Consequence::NoRestart(reason);
    }
    let source_mode = usage.followed.source.policy.mode;
    let operator_mode = inspection.context.settings.mode;
    match operator_mode.max(view.policy.mode).max(source_mode) {
        Mode::Auto => Consequence::Restart,
        Mode::Manual => Consequence::RestartAfterApproval,
        Mode::Observe => Consequence::NoRestart("the mode is observe"),
    }
}

/// Returns why the operator could not restart the workload of `view` for `usage`.
fn find_restart_obstacle(view: &WorkloadView, usage: &SourceUsage) -> Option<&'static str> {
    let source_policy = &usage.followed.source.policy;
    if !view.policy.errors.is_empty() || !source_policy.errors.is_empty() {
        return Some("an annotation is invalid");
    }
    if view.id.has_role(KindRole::BarePod) {
        return Some("no controller would recreate the Pod");
    }
    let configured_method = view.policy.restart_method.or(source_policy.restart_method);
    if view.get_restart_method() == RestartMethod::Evict
        || configured_method == Some(RestartMethod::Evict)
    {
        return None;
    }
    if matches!(view.get_strategy(), None | Some(UpdateStrategy::OnDelete)) {
        return Some("that requires configrollout.io/restart-method: evict");
    }
    let mut pods = view.list_active_pods();
    if pods.any(|pod| !view.rollout_replaces_pod(pod.name)) {
        return Some("the rollout is paused or partitioned");
    }
    None
}

/// Whether any container reads the source only when it starts. The Pods count as well as the
/// template, since a webhook may add containers.
fn needs_restart(view: &WorkloadView, usage: &SourceUsage) -> bool {
    let source = usage.get_source_id();
    let reads_at_start = |container: &Container| {
        let reads_env = container
            .list_env_references()
            .any(|(reference, _)| reference.source == *source);
        let reads_files = container.mounts.iter().any(|mount| {
            mount.uses_source(source)
                && ReadMode::from_mount(container, mount, usage.followed.volumes) == ReadMode::Once
        });
        reads_env || reads_files
    };
    let has_reader = |template: &Template| template.containers.iter().any(reads_at_start);
    usage.followed.uses_all_keys
        || view.template.is_some_and(has_reader)
        || view
            .list_active_pods()
            .any(|pod| has_reader(&pod.pod.template))
}

fn format_sentence(consequence: Consequence, sources: &str, workloads: &str) -> String {
    let predicate = match consequence {
        Consequence::Restart => format!("restarts {workloads}, if the changed key is used"),
        Consequence::RestartAfterApproval => {
            format!("restarts {workloads} after approval, if the changed key is used")
        }
        Consequence::FileUpdate => format!(
            "reaches {workloads} as new files, with no restart; for a restart, set \
             configrollout.io/volumes: restart"
        ),
        Consequence::NextRun => format!("reaches {workloads} at the next run, with no restart"),
        Consequence::NoRestart(reason) => format!("does not restart {workloads}: {reason}"),
    };
    format!("A change to {sources} {predicate}.")
}

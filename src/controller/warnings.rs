//! Faults of the configuration that a plan comes across. Each is reported once, as an Event.

use crate::{
    api::id::SourceId,
    index::ReconcileTarget,
    model::object::ObjectKey,
    planner::{Plan, PlanContext},
    policy::Policy,
};

pub struct Warning {
    pub object: ObjectKey,
    pub reason: &'static str,
    pub note: String,
}

pub fn list_warnings(context: &PlanContext, target: &ReconcileTarget, plan: &Plan) -> Vec<Warning> {
    let component = &plan.component;
    let mut warnings = Vec::new();
    for (id, source) in &component.followed {
        add_annotation_warnings(
            context,
            &ObjectKey::Source((*id).clone()),
            &source.policy,
            &mut warnings,
        );
    }
    // A mistyped `enabled` leaves the target unfollowed, and so outside the component.
    if let ReconcileTarget::Source(id) = target
        && !component.followed.contains_key(id)
        && let Some(source) = context.namespace.get_source(id)
    {
        add_annotation_warnings(
            context,
            &ObjectKey::Source(id.clone()),
            &source.policy,
            &mut warnings,
        );
    }
    for decision in &plan.decisions {
        let object = ObjectKey::Workload((**decision.view.id).clone());
        add_annotation_warnings(context, &object, decision.view.policy, &mut warnings);
    }
    for id in component.followed.keys().chain(&component.unfollowed) {
        warnings.extend(check_operator_conflict(context, plan, id));
    }
    for id in &component.name_conflicts {
        add_name_conflict_warnings(context, id, &mut warnings);
    }
    warnings
}

fn add_annotation_warnings(
    context: &PlanContext,
    object: &ObjectKey,
    policy: &Policy,
    warnings: &mut Vec<Warning>,
) {
    for diagnostic in policy.list_diagnostics(context.settings.get_reloader_support()) {
        warnings.push(Warning {
            object: object.clone(),
            reason: diagnostic.reason,
            note: diagnostic.message.to_owned(),
        });
    }
}

fn check_operator_conflict(
    context: &PlanContext,
    plan: &Plan,
    source: &SourceId,
) -> Option<Warning> {
    let write = context
        .namespace
        .get_config_rollout(source)?
        .foreign_write
        .as_ref()?;
    if !write.is_repeated && plan.component.followed.contains_key(source) {
        return None;
    }
    Some(Warning {
        object: ObjectKey::ConfigRollout(source.get_config_rollout_name()),
        reason: "OperatorConflict",
        note: format!(
            "Another operator, {}, also manages {source}, so workloads may restart twice; run one \
             operator for each namespace, or give them the same Lease with --leader-elect",
            write.writer
        ),
    })
}

fn add_name_conflict_warnings(
    context: &PlanContext,
    source: &SourceId,
    warnings: &mut Vec<Warning>,
) {
    let name = source.get_config_rollout_name();
    let Some(config_rollout) = context.namespace.get_config_rollout_by_name(&name) else {
        return;
    };
    let name_owner = &config_rollout.source;
    let note = format!(
        "{source} is not followed: ConfigRollout/{name} belongs to {name_owner}; rename one of them"
    );
    for object in [
        ObjectKey::Source(source.clone()),
        ObjectKey::ConfigRollout(name),
    ] {
        warnings.push(Warning {
            object,
            reason: "NameClash",
            note: note.clone(),
        });
    }
}

//! The parts that `plan` shares with the preview of `enable` and `disable`.

use serde_json::Value;

use crate::{
    api::{error::ApiError, id::SourceKind},
    decode::decode_object,
    model::{object::IndexedObject, watch::ResourceKind},
    plugin::{
        cluster_state::ClusterState,
        output::{Style, TextBuffer, join_items, pluralize},
        session::Session,
        simulation::{Effect, Outcome},
    },
    policy::Policy,
    text::format_truncated_list,
};

/// Decodes a proposed write of `object`, and adds a note for each problem with its annotations.
pub fn decode_write(
    session: &Session,
    cluster: &ClusterState,
    resource: &ResourceKind,
    object: &Value,
) -> Result<IndexedObject, ApiError> {
    let mut object = decode_object(resource, object.to_string().as_bytes())?.object;
    match &mut object {
        IndexedObject::Source(id, version, policy) => {
            cluster.translate_digests(version);
            add_policy_notes(session, cluster, &id.to_string(), policy);
            if id.kind == SourceKind::Secret
                && policy.enabled == Some(true)
                && !cluster.settings.follows_secrets()
            {
                session.add_note(format!(
                    "{id} is not followed until the operator runs with --secrets"
                ));
            }
        }
        IndexedObject::Workload(id, workload) => {
            add_policy_notes(session, cluster, &id.to_string(), &workload.policy);
        }
        _ => {}
    }
    Ok(object)
}

fn add_policy_notes(session: &Session, cluster: &ClusterState, object_name: &str, policy: &Policy) {
    for error in &policy.errors {
        session.add_note(format!("on {object_name}, {error}"));
    }
    for diagnostic in policy.list_diagnostics(cluster.settings.get_reloader_support()) {
        session.add_note(format!("on {object_name}, {}", diagnostic.message));
    }
}

pub fn add_missing_operator_note(session: &Session, namespace: &str) {
    session.add_note(format!(
        "found no operator for namespace {namespace}; this is what one with default flags would do"
    ));
}

/// Writes one section for each effect. `outcomes` are those of one namespace, sorted by effect.
pub fn render_outcomes(buffer: &mut TextBuffer, outcomes: &[Outcome]) {
    for group in outcomes.chunk_by(|left, right| left.effect == right.effect) {
        let effect = group[0].effect;
        buffer.write_blank_line();
        buffer.write_line(get_style(effect), get_heading(effect));
        if effect == Effect::Untouched {
            render_workload_names(buffer, group);
            continue;
        }
        for outcome in group {
            render_outcome(buffer, outcome, group.len());
        }
    }
}

fn get_heading(effect: Effect) -> &'static str {
    match effect {
        Effect::Breaks => "Breaks:",
        Effect::Deploy => "Rolled by the deploy itself, with no canary and no halt:",
        Effect::Restart => "Restarts, in this order:",
        Effect::Held => "Held:",
        Effect::Stale => "Left stale:",
        Effect::Files => "Gets new files, with no restart:",
        Effect::Untouched => "Untouched:",
    }
}

fn get_style(effect: Effect) -> Style {
    match effect {
        Effect::Breaks | Effect::Stale => Style::Error,
        Effect::Deploy | Effect::Restart | Effect::Held => Style::Warning,
        Effect::Files | Effect::Untouched => Style::Success,
    }
}

fn render_workload_names(buffer: &mut TextBuffer, outcomes: &[Outcome]) {
    let workloads = outcomes.iter().map(|outcome| &outcome.workload);
    if buffer.is_wide {
        for workload in workloads {
            buffer.write_wrapped("  ", "  ", Style::Plain, &workload.to_string());
        }
    } else {
        buffer.write_wrapped("  ", "  ", Style::Plain, &format_truncated_list(workloads));
    }
}

/// Writes `1. Deployment/api (2 Pods; env), the canary: DB_HOST`, and the message below it.
fn render_outcome(buffer: &mut TextBuffer, outcome: &Outcome, group_size: usize) {
    let pods = pluralize(outcome.pod_count as usize, "Pod");
    let mut line = if outcome.uses.is_empty() {
        format!("{} ({pods})", outcome.workload)
    } else {
        let uses = join_items(&outcome.uses, ", ");
        format!("{} ({pods}; {uses})", outcome.workload)
    };
    if outcome.is_canary && group_size > 1 {
        line += ", the canary";
    }
    if !outcome.keys.is_empty() {
        let keys = if buffer.is_wide {
            join_items(&outcome.keys, ", ")
        } else {
            format_truncated_list(&outcome.keys)
        };
        line += &format!(": {keys}");
    }

    let prefix = match outcome.order {
        Some(order) => format!("  {order}. "),
        None => "  ".into(),
    };
    let indent = " ".repeat(prefix.len() + 2);
    buffer.write_wrapped(&prefix, &indent, Style::Plain, &line);
    if !outcome.message.is_empty() {
        buffer.write_wrapped(&indent, &indent, Style::Dim, &outcome.message);
    }
}

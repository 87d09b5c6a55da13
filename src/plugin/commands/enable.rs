//! `enable` and `disable`: set `configrollout.io/enabled`, and predict the effects.

use kube::api::Patch;
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    coverage::{Coverage, describe_coverage},
    preview::{add_missing_operator_note, decode_write, render_outcomes},
};
use crate::{
    api::{
        id::SourceKind,
        kind::{KindRole, list_kinds},
        names::PREFIX,
    },
    intern::Name,
    model::{object::IndexedObject, watch::ResourceKind},
    plugin::{
        ExitStatus, Result,
        args::{DryRun, EnableArgs, Target, parse_target},
        cluster_state::{ClusterState, ListDepth},
        manifest::apply_merge_patch,
        output::{Render, Style, TextBuffer, join_items},
        session::{ObjectRef, Session, build_patch_params},
        simulation::{Outcome, ProposedWrites, Simulation},
    },
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OptInChange {
    Enable,
    Disable,
}

#[derive(Serialize)]
struct EnableReport {
    object: String,
    #[serde(rename = "enabled")]
    is_enabled: bool,
    #[serde(rename = "dryRun")]
    is_dry_run: bool,
    /// False after `enable` if something overrides the annotation.
    #[serde(rename = "followed")]
    is_followed: bool,
    /// What a future change of a source does.
    #[serde(skip)]
    sentences: Vec<String>,
    workloads: Vec<Outcome>,
}

pub async fn set_opt_in(
    session: &Session,
    args: &EnableArgs,
    change: OptInChange,
) -> Result<ExitStatus> {
    let target = parse_target(&args.resource.words)?;
    let namespace = Name::from(session.get_namespace());
    let dry_run = args.write.dry_run;
    // The list precedes the write, so that it has none of the operator's reactions to the write.
    let cluster = ClusterState::load(session, Some(&namespace), ListDepth::WithHolds).await?;
    let writes = ProposedWrites {
        objects: vec![patch_annotation(session, &cluster, &target, change, dry_run).await?],
        ..ProposedWrites::default()
    };

    let has_operator = cluster.has_operator;
    let mut simulation = Simulation::new(cluster, namespace.clone());
    let outcomes = simulation.predict_outcomes(writes);
    let coverage = match change {
        OptInChange::Enable => describe_coverage(&simulation.to_inspector(), &namespace, &target),
        OptInChange::Disable => Coverage::for_disabled(&target),
    };
    if !has_operator && change == OptInChange::Enable {
        add_missing_operator_note(session, &namespace);
    }
    if has_operator && outcomes.iter().any(Outcome::is_unverified) {
        session.add_note(
            "the operator may have observed more of the history, and then evaluates the \
             unverified Pods itself",
        );
    }
    session.print_report(&EnableReport {
        object: target.to_string(),
        is_enabled: change == OptInChange::Enable,
        is_dry_run: dry_run != DryRun::None,
        is_followed: coverage.is_followed,
        sentences: coverage.sentences,
        workloads: outcomes,
    })?;
    Ok(ExitStatus::Success)
}

/// Returns `target` as it is after the patch, or would be without `dry_run`.
async fn patch_annotation(
    session: &Session,
    cluster: &ClusterState,
    target: &Target,
    change: OptInChange,
    dry_run: DryRun,
) -> Result<IndexedObject> {
    let namespace = session.get_namespace();
    let resource = get_resource_kind(cluster, target)?;
    let name = match target {
        Target::Source(id) => &id.name,
        Target::Workload(id) => &id.name,
    };
    let object_ref = ObjectRef::new(resource.to_api_resource(), namespace, name);
    let value = (change == OptInChange::Enable).to_string();
    let patch = json!({"metadata": {"annotations": {format!("{PREFIX}enabled"): value}}});
    let patched: Value = if let Some(params) = build_patch_params(dry_run) {
        let patch = Patch::Merge(&patch);
        session.patch_object(&object_ref, &params, &patch).await?
    } else {
        let Some(live) = session.fetch_object(&object_ref).await? else {
            return Err(format!("{target} is not found in namespace {namespace}").into());
        };
        apply_merge_patch(&live, &patch)
    };
    Ok(decode_write(session, cluster, &resource, &patched)?)
}

fn get_resource_kind(cluster: &ClusterState, target: &Target) -> Result<ResourceKind> {
    let id = match target {
        Target::Source(id) => return Ok(cluster.get_resource_kind(id.kind)),
        Target::Workload(id) => id,
    };
    match id.find_kind() {
        Some(kind) if kind.role == KindRole::Workload => Ok(ResourceKind::Workloads(kind)),
        _ => Err(format!(
            "{id} cannot be opted in or out; name a {}, {}",
            join_items(SourceKind::ALL, ", "),
            join_items(list_kinds(KindRole::Workload).map(|kind| kind.name), ", ")
        )
        .into()),
    }
}

impl Render for EnableReport {
    fn render(&self, buffer: &mut TextBuffer) {
        let verb = match (self.is_enabled, self.is_followed) {
            (true, true) => "enabled",
            (true, false) => "annotated",
            (false, _) => "disabled",
        };
        let suffix = if self.is_dry_run { " (dry run)" } else { "" };
        buffer.write_line(Style::Plain, &format!("{} {verb}{suffix}.", self.object));
        for sentence in &self.sentences {
            buffer.write_line(Style::Plain, sentence);
        }
        render_outcomes(buffer, &self.workloads);
    }
}

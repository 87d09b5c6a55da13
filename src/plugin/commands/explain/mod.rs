//! `explain`: shows each verdict for a workload, a Pod or a source, with its evidence.

mod evidence;
mod keys;
mod report;
mod restart_history;

use std::collections::{BTreeMap, HashMap};

use self::{
    keys::build_usage_report,
    report::{ExplainReport, SubjectKind, UsageReport},
    restart_history::describe_restart_history,
};
use super::{has_reason, verdict::Verdict};
use crate::{
    api::{
        crd::Status,
        id::{SourceId, SourceKind, WorkloadId},
        kind::POD,
        names::ROOT_CA_CONFIG_MAP,
    },
    index::NamespaceIndex,
    intern::Name,
    planner::Reason,
    plugin::{
        ExitStatus, Result,
        args::{ResourceArgs, Target, parse_target},
        cluster_state::{ClusterState, ListDepth, UsageInspection, WorkloadInspection},
        session::Session,
    },
    status::format_message,
};

/// The holds that the listed objects may not show: slots and failed writes are only in the
/// operator's memory, and the user may not be allowed to read the emergency stop.
const STATUS_ONLY_REASONS: [Reason; 4] = [
    Reason::WaitingForSlot,
    Reason::DisruptionBudget,
    Reason::WriteRefused,
    Reason::EmergencyStop,
];

/// The usages to explain.
enum Subject<'a> {
    Source(&'a SourceId),
    Workload {
        /// The top-level owner of the argument.
        id: WorkloadId,
        /// Set if the argument is one Pod of the workload.
        pod_name: Option<&'a Name>,
    },
}

pub async fn run_explain(session: &Session, args: &ResourceArgs) -> Result<ExitStatus> {
    let target = parse_target(&args.words)?;
    let namespace = session.get_namespace();
    let cluster = ClusterState::load(session, Some(namespace), ListDepth::WithHolds).await?;
    let subject = resolve_subject(&cluster, namespace, &target)?;

    let mut usages = Vec::new();
    cluster
        .to_inspector()
        .visit_workloads(namespace, |workload| {
            if subject.includes_workload(workload.decision.view.id) {
                usages.extend(explain_workload(&cluster, &subject, workload).into_values());
            }
        });
    // The sort is stable, so the sources of a workload stay sorted.
    usages.sort_by(|left, right| left.workload.cmp(&right.workload));
    apply_operator_statuses(session, &cluster, &mut usages).await;

    let report = ExplainReport {
        subject: subject.format_heading(&target),
        subject_kind: match subject {
            Subject::Source(_) => SubjectKind::Source,
            Subject::Workload { .. } => SubjectKind::Workload,
        },
        uses: usages,
    };
    session.print_report(&report)?;
    if report
        .uses
        .iter()
        .all(|usage| usage.verdict == Verdict::Fresh)
    {
        return Ok(ExitStatus::Success);
    }
    Ok(ExitStatus::Findings)
}

fn resolve_subject<'a>(
    cluster: &ClusterState,
    namespace: &str,
    target: &'a Target,
) -> Result<Subject<'a>> {
    let empty_index = NamespaceIndex::default();
    let index = cluster.index.get_namespace(namespace);
    let index = index.unwrap_or(&empty_index);
    match target {
        Target::Source(id) if index.get_source(id).is_some() => Ok(Subject::Source(id)),
        Target::Source(id) if id.kind == SourceKind::Secret && !cluster.can_read_secrets => {
            Err(format!("you may not list secrets in namespace {namespace}").into())
        }
        Target::Source(id) if index.list_consumers(id).next().is_some() => Ok(Subject::Source(id)),
        Target::Source(id) => Err(format!("{id} is not found in namespace {namespace}").into()),
        Target::Workload(id) => {
            let Some(owner) = find_top_level_owner(index, id) else {
                let message =
                    format!("{id} is not found in namespace {namespace}, or has finished");
                return Err(message.into());
            };
            Ok(Subject::Workload {
                id: owner.clone(),
                pod_name: id.has_kind(&POD).then_some(&id.name),
            })
        }
    }
}

/// Returns the workload that `id` belongs to if it is a Pod, a ReplicaSet or a Job, or else `id`.
fn find_top_level_owner<'a>(index: &'a NamespaceIndex, id: &WorkloadId) -> Option<&'a WorkloadId> {
    if id.has_kind(&POD) {
        return Some(index.get_pod_owner(&id.name)?);
    }
    if let Some(intermediate) = index.get_intermediate_owner(id)
        && let Some(owner) = &intermediate.owner
    {
        return Some(owner);
    }
    // A kind that is not in the registry is spelled as the user typed it.
    let mut workloads = index.list_workloads().map(|(id, _)| &**id);
    workloads.find(|other| other.name == id.name && other.kind.eq_ignore_ascii_case(&id.kind))
}

impl Subject<'_> {
    fn includes_workload(&self, workload: &WorkloadId) -> bool {
        match self {
            Self::Source(_) => true,
            Self::Workload { id, .. } => id == workload,
        }
    }

    fn includes_source(&self, source: &SourceId) -> bool {
        match self {
            Self::Source(id) => *id == source,
            Self::Workload { .. } => &*source.name != ROOT_CA_CONFIG_MAP,
        }
    }

    fn get_pod_name(&self) -> Option<&Name> {
        match self {
            Self::Source(_) => None,
            Self::Workload { pod_name, .. } => *pod_name,
        }
    }

    fn format_heading(&self, target: &Target) -> String {
        match (self, target) {
            (Self::Workload { id, .. }, Target::Workload(argument)) if id.name != argument.name => {
                format!("{argument} of {id}")
            }
            (Self::Workload { id, .. }, _) => id.to_string(),
            (Self::Source(id), _) => id.to_string(),
        }
    }
}

fn explain_workload(
    cluster: &ClusterState,
    subject: &Subject,
    workload: &WorkloadInspection,
) -> BTreeMap<SourceId, UsageReport> {
    let mut reports = BTreeMap::new();
    for mut inspection in workload.list_usages() {
        let source = inspection.usage.get_source_id();
        if !subject.includes_source(source) {
            continue;
        }
        if !cluster.has_operator {
            inspection.decision = None;
        }
        let mut report = build_usage_report(&inspection, subject.get_pod_name());
        add_explanations(&mut report, &inspection);
        reports.insert(source.clone(), report);
    }
    for missing in workload.list_missing_references() {
        if !subject.includes_source(&missing.source) {
            continue;
        }
        let workload_id = &**workload.decision.view.id;
        let report = reports
            .entry(missing.source.clone())
            .or_insert_with(|| UsageReport::new(workload_id.clone(), missing.source));
        report.verdict = Verdict::Missing;
        if report.state.is_none() {
            let reference = match missing.key {
                Some(key) => format!("the key {key}"),
                None => report.source.to_string(),
            };
            report.explanations = vec![format!("Its next Pod will not start without {reference}")];
        }
    }
    reports
}

fn add_explanations(report: &mut UsageReport, inspection: &UsageInspection) {
    let Some(decision) = inspection.decision else {
        let explanation = "Not followed, so nothing restarts it when this source changes";
        report.explanations.push(explanation.into());
        return;
    };
    let state = decision.get_state(&report.source);
    let reason = state.get_reason();
    report.state = Some(reason.as_str().into());
    let message = format_message(
        &state,
        decision,
        &report.source,
        inspection.context.settings,
    );
    if !message.is_empty() {
        report.explanations.push(message);
    }
    if reason.affects_readiness() {
        let history = describe_restart_history(inspection, &report.keys);
        report.explanations.extend(history);
    }
}

/// Takes [`STATUS_ONLY_REASONS`] from the statuses, and adds a note for an outdated status.
async fn apply_operator_statuses(
    session: &Session,
    cluster: &ClusterState,
    reports: &mut [UsageReport],
) {
    let mut statuses = HashMap::new();
    for report in reports {
        let state = report.state.as_deref();
        if state.is_none_or(|state| state == Reason::Current.as_str()) {
            continue;
        }
        if !statuses.contains_key(&report.source) {
            let status = fetch_status(session, cluster, &report.source).await;
            statuses.insert(report.source.clone(), status);
        }
        let WorkloadId { kind, name } = &report.workload;
        let mut workloads = statuses[&report.source].workloads.iter();
        if let Some(status) = workloads.find(|status| status.kind == *kind && status.name == *name)
            && has_reason(status, &STATUS_ONLY_REASONS)
        {
            report.state = Some(status.state.clone());
            report.explanations[0].clone_from(&status.message);
        }
    }
}

/// Returns an empty status if the ConfigRollout of `source` cannot be read.
async fn fetch_status(session: &Session, cluster: &ClusterState, source: &SourceId) -> Status {
    let status = match session.find_config_rollout(source).await {
        Ok(Some(config_rollout)) => config_rollout.status.unwrap_or_default(),
        _ => Status::default(),
    };
    if let Some(index) = cluster.index.get_namespace(session.get_namespace())
        && let Some(listed_version) = index.get_source_version(source)
        && listed_version.to_string() != status.source_resource_version
    {
        session.add_note(format!(
            "the operator has not observed the current {source} yet; is it running?"
        ));
    }
    status
}

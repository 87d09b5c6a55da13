//! `scan`: evaluates every workload against every source, whether or not that is followed.

mod report;

use std::collections::{BTreeMap, BTreeSet};

use self::report::{BlockedReference, ScanFinding, ScanReport};
use super::verdict::Verdict;
use crate::{
    api::names::ROOT_CA_CONFIG_MAP,
    intern::Name,
    planner::PodView,
    plugin::{
        ExitStatus, Result,
        args::ScanArgs,
        cluster_state::{ClusterState, ListDepth, UsageInspection, WorkloadInspection},
        discovery::{build_default_settings, find_operator_in_status, list_deployed_operators},
        session::Session,
    },
    settings::Settings,
    staleness::Finding,
    status::list_uses,
};

pub async fn run_scan(session: &Session, args: &ScanArgs) -> Result<ExitStatus> {
    let scope = if args.all_namespaces {
        None
    } else {
        Some(session.get_namespace())
    };
    let cluster = ClusterState::load(session, scope, ListDepth::StalenessOnly).await?;
    let mut report = ScanReport {
        namespace: scope.map(String::from),
        ..ScanReport::default()
    };
    // An operator that watches only some namespaces may share the cluster with other operators.
    let has_cluster_wide_operator =
        cluster.has_operator && cluster.settings.list_namespaces().is_empty();
    if args.all_namespaces && !has_cluster_wide_operator {
        scan_per_operator(session, cluster, &mut report).await?;
    } else {
        for namespace in cluster.index.list_namespace_names() {
            scan_namespace(&cluster, namespace, &mut report);
        }
    }
    report.findings.sort_by(|left, right| {
        let left_key = (&left.namespace, &left.workload, &left.source);
        left_key.cmp(&(&right.namespace, &right.workload, &right.source))
    });
    report.missing.sort();
    session.print_report(&report)?;
    if report.findings.is_empty() && report.missing.is_empty() {
        return Ok(ExitStatus::Success);
    }
    Ok(ExitStatus::Findings)
}

/// The flags that affect how objects are indexed, and so cannot change once a cluster is loaded.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct IndexFlags {
    follows_secrets: bool,
    uses_reloader_annotations: bool,
}

impl From<&Settings> for IndexFlags {
    fn from(settings: &Settings) -> Self {
        Self {
            follows_secrets: settings.follows_secrets(),
            uses_reloader_annotations: settings.reloader_annotations,
        }
    }
}

/// Evaluates each namespace with the flags of its own operator. It lists the cluster again for each
/// further value of [`IndexFlags`].
async fn scan_per_operator(
    session: &Session,
    mut cluster: ClusterState,
    report: &mut ScanReport,
) -> Result<()> {
    let deployed_operators = list_deployed_operators(session).await;
    let mut groups = BTreeMap::<IndexFlags, BTreeMap<Name, Settings>>::new();
    for namespace in cluster.index.list_namespace_names() {
        let mut settings = None;
        let index = cluster.index.get_namespace(namespace);
        if index.is_some_and(|index| index.list_config_rollouts().next().is_some()) {
            settings = find_operator_in_status(session, Some(namespace)).await;
        }
        let watches_namespace =
            |settings: &&Settings| settings.list_namespaces().contains(&**namespace);
        let settings = settings
            .or_else(|| deployed_operators.iter().find(watches_namespace).cloned())
            .unwrap_or_else(build_default_settings);
        let group = groups.entry(IndexFlags::from(&settings)).or_default();
        group.insert(namespace.clone(), settings);
    }

    let loaded_group = groups.remove(&IndexFlags::from(&cluster.settings));
    let other_groups = groups.into_values().flatten();
    for (namespace, settings) in loaded_group
        .unwrap_or_default()
        .into_iter()
        .chain(other_groups)
    {
        if IndexFlags::from(&settings) == IndexFlags::from(&cluster.settings) {
            cluster.settings = settings;
        } else {
            let depth = ListDepth::StalenessOnly;
            cluster =
                ClusterState::load_with_settings(session, None, depth, Some(settings)).await?;
        }
        scan_namespace(&cluster, &namespace, report);
    }
    Ok(())
}

fn scan_namespace(cluster: &ClusterState, namespace: &Name, report: &mut ScanReport) {
    cluster
        .to_inspector()
        .visit_workloads(namespace, |workload| {
            scan_workload(namespace, workload, report);
        });
}

fn scan_workload(namespace: &Name, workload: &WorkloadInspection, report: &mut ScanReport) {
    let view = &workload.decision.view;
    let mut worst_verdict = Verdict::Fresh;
    for inspection in workload.list_usages() {
        let verdict = Verdict::from_usage(inspection.usage);
        if verdict != Verdict::Fresh {
            worst_verdict = worst_verdict.max(verdict);
            report.findings.push(build_finding(namespace, &inspection));
        }
    }
    let missing_references = workload.list_missing_references();
    let is_blocked = !missing_references.is_empty();
    for missing in missing_references {
        report.missing.push(BlockedReference {
            namespace: namespace.clone(),
            workload: (**view.id).clone(),
            source: missing.source,
            key: missing.key,
        });
    }

    let uses_config = view
        .entry
        .list_sources()
        .any(|id| &*id.name != ROOT_CA_CONFIG_MAP);
    match worst_verdict {
        Verdict::Stale => report.totals.stale += 1,
        Verdict::Unverified => report.totals.unverified += 1,
        _ if uses_config && !is_blocked => report.totals.fresh += 1,
        _ => {}
    }
    if is_blocked {
        report.totals.blocked += 1;
    }
}

fn build_finding(namespace: &Name, inspection: &UsageInspection) -> ScanFinding {
    let UsageInspection { view, usage, .. } = *inspection;
    let source = usage.get_source_id();
    let changed_at = view
        .pods
        .iter()
        .flat_map(|pod| list_pod_findings(pod, inspection))
        .map(|finding| finding.changed_at)
        .min();
    let namespace_index = inspection.context.namespace;
    ScanFinding {
        namespace: namespace.clone(),
        workload: (**view.id).clone(),
        source: source.clone(),
        verdict: Verdict::from_usage(usage),
        pod_count: usage.pod_count,
        stale_pod_count: usage.stale_pod_count,
        unverified_pod_count: usage.unverified_pod_count,
        uses: list_uses(view, usage),
        keys: list_affected_keys(inspection),
        since: changed_at.map(|time| time.truncate_to_second().to_timestamp()),
        is_followed: namespace_index.get_config_rollout(source).is_some()
            && (usage.is_managed || inspection.decision.is_none()),
    }
}

/// Returns the stale keys, or the unverified keys if no Pod is stale.
fn list_affected_keys(inspection: &UsageInspection) -> BTreeSet<Name> {
    let UsageInspection { view, usage, .. } = *inspection;
    let mut keys = BTreeSet::new();
    let mut add_keys = |finding: &Finding| {
        if usage.stale_pod_count == 0 || finding.evidence.is_stale() {
            for key in finding.keys.iter() {
                if !keys.contains(*key) {
                    keys.insert(Name::from(*key));
                }
            }
        }
    };
    let mut first_affected_pod = None;
    for pod in &view.pods {
        for finding in list_pod_findings(pod, inspection) {
            first_affected_pod.get_or_insert(pod.pod);
            add_keys(finding);
        }
    }
    // The Pods of a workload are alike, so one shows which other keys an unobserved write affects.
    if let Some(pod) = first_affected_pod {
        let evaluator = &inspection.context.evaluator;
        for container_index in 0..pod.template.containers.len() {
            for finding in evaluator.list_gap_findings(pod, container_index, &usage.followed) {
                add_keys(&finding);
            }
        }
    }
    keys
}

/// Lists the findings of `pod` for the source of `inspection`.
fn list_pod_findings<'p, 'a>(
    pod: &'p PodView<'a>,
    inspection: &UsageInspection<'_, 'a>,
) -> impl Iterator<Item = &'p Finding<'a>> + use<'p, 'a> {
    let source = inspection.usage.get_source_id();
    pod.findings
        .iter()
        .map(|entry| &entry.finding)
        .filter(move |finding| finding.source == source)
}

//! Traces each key of a source to the variables, files and containers that get its value.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::{
    evidence::KeyObservation,
    report::{ContainerReport, KeyReport, SiteReport, UsageReport},
};
use crate::{
    intern::Name,
    planner::PodView,
    plugin::{cluster_state::UsageInspection, commands::verdict::Verdict},
    staleness::{Evidence, Finding, KeyUsage, UsageSite},
};

/// The containers of one usage site, by name and verdict.
type ContainerReports<'a> = BTreeMap<(&'a Name, Verdict), ContainerReport>;
/// The usage sites of one key. `None` is a site that a container has, and would no longer get.
type SiteReports<'a> = BTreeMap<Option<UsageSite>, ContainerReports<'a>>;

/// Returns a report without a state or explanations. With `pod_name`, it covers only that Pod.
pub fn build_usage_report(inspection: &UsageInspection, pod_name: Option<&Name>) -> UsageReport {
    let mut tracer = KeyTracer {
        inspection,
        keys: BTreeMap::new(),
        traces: HashMap::new(),
        verdict: Verdict::Fresh,
    };
    let mut has_pod = false;
    for pod in inspection.view.list_active_pods() {
        if pod_name.is_none_or(|name| name == pod.name) {
            has_pod = true;
            for container_index in 0..pod.pod.template.containers.len() {
                tracer.add_container(pod, container_index);
            }
        }
    }
    if !has_pod {
        tracer.add_template();
    }
    tracer.into_report()
}

struct KeyTracer<'i, 'a> {
    inspection: &'i UsageInspection<'i, 'a>,
    keys: BTreeMap<&'a str, SiteReports<'a>>,
    /// Caches `trace_keys` by the fingerprint of the container.
    traces: HashMap<u64, Vec<KeyUsage<'a>>>,
    /// The most severe verdict of any container.
    verdict: Verdict,
}

impl<'a> KeyTracer<'_, 'a> {
    fn add_container(&mut self, pod_view: &PodView<'a>, container_index: usize) {
        let UsageInspection { context, usage, .. } = *self.inspection;
        let evaluator = &context.evaluator;
        let pod = pod_view.pod;
        let container = &pod.template.containers[container_index];
        let finding = pod_view
            .findings
            .iter()
            .filter(|entry| entry.container.name == container.name)
            .map(|entry| &entry.finding)
            .find(|finding| finding.source == usage.get_source_id());
        self.verdict = self.verdict.max(Verdict::from_finding(finding));
        let mut findings = Vec::new();
        if let Some(finding) = finding {
            findings.push(finding.clone());
            findings.extend(evaluator.list_gap_findings(pod, container_index, &usage.followed));
        }
        let file_deadline = evaluator
            .find_pending_file_change(pod, &usage.followed)
            .map(|changed_at| changed_at + context.settings.get_max_sync_latency());

        let trace = self
            .traces
            .entry(container.fingerprint)
            .or_insert_with(|| evaluator.trace_keys(container, &usage.followed));
        for (key, site) in list_sites(trace, finding) {
            let observation = KeyObservation {
                ledger: &usage.followed.source.ledger,
                key,
                pod,
                started_at: pod.start_times.get(container_index),
            };
            let is_live = is_live_file(site.as_ref());
            let key_finding = find_strongest_finding(&findings, key, site.as_ref());
            let verdict = Verdict::from_finding(key_finding);
            let containers = self.keys.entry(key).or_default().entry(site).or_default();
            let report = containers
                .entry((&container.name, verdict))
                .or_insert_with(|| ContainerReport {
                    container: container.name.clone(),
                    verdict,
                    pods: Vec::new(),
                    evidence: match key_finding {
                        Some(finding) => observation.describe_evidence(finding.evidence),
                        None if is_live => observation.describe_live_file(file_deadline),
                        None => observation.describe_fresh_value(),
                    },
                });
            if report.pods.last() != Some(pod_view.name) {
                report.pods.push(pod_view.name.clone());
            }
        }
    }

    /// Without a Pod, the template still shows the sites that the next one will have.
    fn add_template(&mut self) {
        let UsageInspection { view, usage, .. } = *self.inspection;
        let Some(template) = view.template else {
            return;
        };
        let evaluator = &self.inspection.context.evaluator;
        for container in &template.containers {
            for KeyUsage { key, site } in evaluator.trace_keys(container, &usage.followed) {
                let sites = self.keys.entry(key).or_default();
                sites.entry(Some(site)).or_default();
            }
        }
    }

    fn into_report(self) -> UsageReport {
        let UsageInspection { view, usage, .. } = *self.inspection;
        let mut report = UsageReport::new((**view.id).clone(), usage.get_source_id().clone());
        report.verdict = self.verdict;
        if let Some(content) = usage.followed.source.ledger.get_content() {
            for (key, _) in content.iter() {
                if !self.keys.contains_key(key) {
                    report.unused_keys.push(key.into());
                }
            }
        }
        for (key, sites) in self.keys {
            report.keys.push(build_key_report(key, sites));
        }
        report
    }
}

/// Returns `trace`, and an entry without a site for each key of `finding` that `trace` lacks.
fn list_sites<'a>(
    trace: &[KeyUsage<'a>],
    finding: Option<&Finding<'a>>,
) -> Vec<(&'a str, Option<UsageSite>)> {
    let mut sites: Vec<_> = trace
        .iter()
        .map(|usage| (usage.key, Some(usage.site.clone())))
        .collect();
    if let Some(finding) = finding {
        let traced_keys: BTreeSet<_> = trace.iter().map(|usage| usage.key).collect();
        for key in finding.keys.iter() {
            if !traced_keys.contains(key) {
                sites.push((key, None));
            }
        }
    }
    sites
}

/// Returns the one of `findings` with the strongest evidence about `key` at `site`.
fn find_strongest_finding<'f, 'a>(
    findings: &'f [Finding<'a>],
    key: &str,
    site: Option<&UsageSite>,
) -> Option<&'f Finding<'a>> {
    let is_relevant = |finding: &&Finding| {
        let covers_key = finding.keys.is_empty() || finding.keys.binary_search(&key).is_ok();
        // Only a kubelet's cache can keep a live file stale.
        covers_key && (!is_live_file(site) || finding.evidence == Evidence::NodeCache)
    };
    let relevant_findings = findings.iter().filter(is_relevant);
    relevant_findings.max_by_key(|finding| finding.evidence)
}

fn is_live_file(site: Option<&UsageSite>) -> bool {
    matches!(site, Some(UsageSite::File { is_live: true, .. }))
}

fn build_key_report(key: &str, sites: SiteReports) -> KeyReport {
    let mut report = KeyReport {
        key: key.into(),
        verdict: Verdict::Fresh,
        sites: Vec::new(),
    };
    for (site, containers) in sites {
        for container in containers.values() {
            report.verdict = report.verdict.max(container.verdict);
        }
        report.sites.push(SiteReport {
            description: describe_site(site.as_ref()),
            is_live: is_live_file(site.as_ref()),
            containers: containers.into_values().collect(),
        });
    }
    report
}

fn describe_site(site: Option<&UsageSite>) -> String {
    match site {
        Some(UsageSite::Variable(name)) => format!("env {name}"),
        Some(UsageSite::File { path, .. }) if is_live_file(site) => format!("file {path} (live)"),
        Some(UsageSite::File { path, .. }) => format!("file {path} (read once)"),
        Some(UsageSite::Named) => "named by an annotation".into(),
        None => "no longer set".into(),
    }
}

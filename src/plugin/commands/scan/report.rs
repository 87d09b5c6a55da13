//! The output of `scan`.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::Serialize;

use crate::{
    api::id::{SourceId, WorkloadId},
    intern::Name,
    plugin::{
        commands::verdict::Verdict,
        output::{Cell, Render, Style, Table, TextBuffer, format_scope, join_items, pluralize},
    },
    text::format_truncated_list,
};

#[derive(Default, Serialize)]
pub struct ScanReport {
    /// `None` for all namespaces.
    #[serde(skip)]
    pub namespace: Option<String>,
    pub findings: Vec<ScanFinding>,
    pub missing: Vec<BlockedReference>,
    pub totals: WorkloadTotals,
}

/// A workload that is stale or unverified for one source.
#[derive(Serialize)]
pub struct ScanFinding {
    pub namespace: Name,
    pub workload: WorkloadId,
    pub source: SourceId,
    pub verdict: Verdict,
    #[serde(rename = "pods")]
    pub pod_count: u32,
    #[serde(rename = "stalePods")]
    pub stale_pod_count: u32,
    #[serde(rename = "unverifiedPods")]
    pub unverified_pod_count: u32,
    pub uses: BTreeSet<&'static str>,
    pub keys: BTreeSet<Name>,
    pub since: Option<Timestamp>,
    #[serde(rename = "followed")]
    pub is_followed: bool,
}

/// A missing source or key that would keep the next Pod of a workload from starting.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct BlockedReference {
    pub namespace: Name,
    pub workload: WorkloadId,
    pub source: SourceId,
    pub key: Option<Name>,
}

/// Counts the workloads that use a source. Each counts as at most one of `stale`, `unverified` and
/// `fresh`. A blocked workload never counts as fresh.
#[derive(Default, Serialize)]
pub struct WorkloadTotals {
    pub stale: usize,
    pub unverified: usize,
    pub fresh: usize,
    pub blocked: usize,
}

impl Render for ScanReport {
    fn render(&self, buffer: &mut TextBuffer) {
        if !self.findings.is_empty() {
            self.render_findings(buffer);
            buffer.write_blank_line();
        }
        if !self.missing.is_empty() {
            self.render_missing_references(buffer);
            buffer.write_blank_line();
        }
        self.render_totals(buffer);
        if self.totals.unverified > 0 {
            buffer.write_line(
                Style::Dim,
                "Unverified Pods predate a write that may have changed nothing they use.",
            );
        }
        if let Some(finding) = self.findings.first() {
            let mut arguments = finding.workload.to_string().to_lowercase();
            if self.namespace.is_none() {
                arguments += &format!(" -n {}", finding.namespace);
            }
            let hint = format!("For the evidence: kubectl configrollout explain {arguments}");
            buffer.write_line(Style::Dim, &hint);
        }
    }
}

impl ScanReport {
    fn render_findings(&self, buffer: &mut TextBuffer) {
        let mut titles = vec!["NAMESPACE", "WORKLOAD", "VERDICT", "PODS", "SOURCE", "USES"];
        if buffer.is_wide {
            titles.extend(["FOLLOWED", "SINCE", "KEYS"]);
        }
        let mut table = Table::new(&titles);
        for finding in &self.findings {
            let affected_pod_count = match finding.verdict {
                Verdict::Stale => finding.stale_pod_count,
                _ => finding.unverified_pod_count,
            };
            let mut cells = vec![
                Cell::new(&finding.namespace),
                Cell::new(&finding.workload),
                Cell::new(finding.verdict).with_style(finding.verdict.to_style()),
                Cell::new(format!("{affected_pod_count}/{}", finding.pod_count)),
                Cell::new(&finding.source),
                Cell::new(join_items(&finding.uses, ",")),
            ];
            if buffer.is_wide {
                let since = finding.since.map(|since| since.to_string());
                cells.extend([
                    Cell::new(finding.is_followed),
                    Cell::new(since.unwrap_or_default()),
                    Cell::new(format_truncated_list(&finding.keys)),
                ]);
            }
            table.add_row(cells);
        }
        self.render_table(buffer, table);
    }

    fn render_missing_references(&self, buffer: &mut TextBuffer) {
        let mut table = Table::new(&["NAMESPACE", "WORKLOAD", "NEXT POD WOULD LACK"]);
        for reference in &self.missing {
            let missing = match &reference.key {
                Some(key) => format!("key {key} of {}", reference.source),
                None => reference.source.to_string(),
            };
            table.add_row(vec![
                Cell::new(&reference.namespace),
                Cell::new(&reference.workload),
                Cell::new(missing).with_style(Style::Error),
            ]);
        }
        self.render_table(buffer, table);
    }

    /// Omits the first column of `table`, the namespace, if the scan covers only one.
    fn render_table(&self, buffer: &mut TextBuffer, mut table: Table) {
        if self.namespace.is_some() {
            table.remove_first_column();
        }
        table.render(buffer);
    }

    fn render_totals(&self, buffer: &mut TextBuffer) {
        let totals = &self.totals;
        let mut problems = String::new();
        for (count, label) in [
            (totals.stale, "stale"),
            (totals.unverified, "unverified"),
            (totals.blocked, "would not restart"),
        ] {
            if count > 0 {
                problems += &format!("{count} {label}, ");
            }
        }
        let scope = format_scope(self.namespace.as_deref());
        if !problems.is_empty() {
            let line = format!("Workloads: {problems}{} fresh.", totals.fresh);
            buffer.write_line(Style::Plain, &line);
        } else if totals.fresh > 0 {
            let fresh = pluralize(totals.fresh, "fresh workload");
            let line = format!("Nothing is stale in {scope}: {fresh}.");
            buffer.write_line(Style::Success, &line);
        } else {
            let line = format!("No workload in {scope} uses a ConfigMap or a Secret.");
            buffer.write_line(Style::Plain, &line);
        }
    }
}

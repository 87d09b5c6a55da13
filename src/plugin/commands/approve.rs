//! `approve`: sets `spec.approvedRevision` to the revision that the status shows.

use serde::Serialize;
use serde_json::json;
use tokio::time::Instant;

use super::{
    has_reason,
    status_snapshot::{RECONCILE_TIMEOUT, StatusSnapshot, StatusWatch},
};
use crate::{
    api::{
        crd::{ConfigRollout, Status, WorkloadStatus},
        id::SourceId,
        names::FORCE_REVISION,
    },
    intern::Name,
    planner::Reason,
    plugin::{
        ExitStatus, Result,
        args::{ApproveArgs, DryRun, parse_source},
        output::{Render, Style, TextBuffer, pluralize},
        session::{Session, is_forbidden},
    },
    text::format_truncated_list,
};

/// A workload in one of these states does not depend on an approval.
const UNAFFECTED_REASONS: [Reason; 4] = [
    Reason::NotFollowed,
    Reason::RunsToCompletion,
    Reason::Current,
    Reason::Soaking,
];
/// The holds that only `--force` overrides.
const FORCEABLE_REASONS: [Reason; 4] = [
    Reason::OutsideWindow,
    Reason::WindowsNeverOverlap,
    Reason::Halted,
    Reason::BreakerOpen,
];

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ApprovalReport {
    source: SourceId,
    revision: u32,
    changed_keys: Vec<Name>,
    /// Without those in [`UNAFFECTED_REASONS`].
    workloads: Vec<WorkloadStatus>,
    #[serde(rename = "forced")]
    is_forced: bool,
    #[serde(rename = "dryRun")]
    is_dry_run: bool,
}

pub async fn run_approve(session: &Session, args: &ApproveArgs) -> Result<ExitStatus> {
    let id = parse_source(&args.resource.words)?;
    let config_rollout = wait_for_current_status(session, &id).await?;
    let mut status = config_rollout.status.unwrap_or_default();
    let revision = status.revision;
    if let Some(expected) = args.revision
        && expected != revision
    {
        return Err(format!(
            "{id} is at revision {revision}, not {expected}; nothing was approved"
        )
        .into());
    }

    let mut patch = json!({
        "metadata": {"uid": config_rollout.metadata.uid},
        "spec": {"approvedRevision": revision},
    });
    if args.force {
        patch["metadata"]["annotations"] = json!({FORCE_REVISION: revision.to_string()});
    }
    let dry_run = args.write.dry_run;
    session.patch_config_rollout(&id, &patch, dry_run).await?;

    if !args.force && has_forceable_hold(&status) {
        session.add_note("maintenance windows and halts still apply; only --force overrides them");
    }
    if config_rollout.spec.suspend {
        session.add_note(format!(
            "{id} is suspended, and stays so until you resume it"
        ));
    }
    status
        .workloads
        .retain(|workload| !has_reason(workload, &UNAFFECTED_REASONS));
    session.print_report(&ApprovalReport {
        source: id,
        revision,
        changed_keys: status.changed_keys,
        workloads: status.workloads,
        is_forced: args.force,
        is_dry_run: dry_run != DryRun::None,
    })?;
    Ok(ExitStatus::Success)
}

/// Immediately after an edit of the source, the status still shows the previous revision.
async fn wait_for_current_status(session: &Session, id: &SourceId) -> Result<ConfigRollout> {
    let started_at = Instant::now();
    let mut watch = StatusWatch::new(session, id);
    loop {
        let snapshot = match StatusSnapshot::fetch(session, id).await {
            Ok(snapshot) => snapshot,
            Err(error) if is_forbidden(&error) => {
                let config_rollout = session.fetch_config_rollout(id).await?;
                session.add_note(format!(
                    "you may not read {id}, so it may have a newer revision than this"
                ));
                return Ok(config_rollout);
            }
            Err(error) => return Err(error.into()),
        };
        let Some(mut config_rollout) = snapshot.config_rollout else {
            return Err(session.explain_missing_config_rollout(id).await?.into());
        };
        if snapshot.is_current {
            config_rollout.status = Some(snapshot.status);
            return Ok(config_rollout);
        }
        if started_at.elapsed() >= RECONCILE_TIMEOUT {
            return Err(
                format!("the operator has not observed the current {id}; is it running?").into(),
            );
        }
        watch.wait_for_update().await;
    }
}

fn has_forceable_hold(status: &Status) -> bool {
    let has_window = status
        .policy
        .as_ref()
        .is_some_and(|policy| policy.window.is_some());
    let is_held = |workload: &WorkloadStatus| has_reason(workload, &FORCEABLE_REASONS);
    has_window || status.workloads.iter().any(is_held)
}

impl Render for ApprovalReport {
    fn render(&self, buffer: &mut TextBuffer) {
        let mut heading = format!("{} is at revision {}", self.source, self.revision);
        if !self.changed_keys.is_empty() {
            heading += &format!(": {} changed", format_truncated_list(&self.changed_keys));
        }
        buffer.write_line(Style::Plain, &heading);
        for workload in &self.workloads {
            buffer.write_wrapped("  ", "    ", Style::Plain, &format_workload(workload));
        }

        let verb = if self.is_dry_run {
            "Would approve"
        } else {
            "Approved"
        };
        let mut summary = format!("{verb} revision {}", self.revision);
        if self.is_forced {
            summary += ", overriding windows and halts";
        }
        summary += ".";
        if self.workloads.is_empty() {
            summary += " Nothing waits for it.";
        }
        buffer.write_line(Style::Success, &summary);
    }
}

/// Formats `Deployment/api: 2 stale Pods, AwaitingApproval`.
fn format_workload(workload: &WorkloadStatus) -> String {
    let mut parts = Vec::new();
    if workload.stale_pods > 0 {
        parts.push(pluralize(workload.stale_pods as usize, "stale Pod"));
    }
    if workload.unverified_pods > 0 {
        parts.push(pluralize(
            workload.unverified_pods as usize,
            "unverified Pod",
        ));
    }
    parts.push(workload.state.clone());
    format!("{}/{}: {}", workload.kind, workload.name, parts.join(", "))
}

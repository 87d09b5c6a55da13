//! Describes a workload's last restart for a source, and why a later revision caused none.

use super::report::KeyReport;
use crate::{
    index::Source,
    intern::Name,
    plugin::{cluster_state::UsageInspection, commands::verdict::Verdict},
    status::list_changed_keys,
    text::format_truncated_list,
};

/// `used_keys` are the keys of the source that the workload uses.
pub fn describe_restart_history(
    inspection: &UsageInspection,
    used_keys: &[KeyReport],
) -> Vec<String> {
    let UsageInspection { view, usage, .. } = *inspection;
    let source = usage.followed.source;
    let latest = source.ledger.get_latest();
    let mut revisions = source.ledger.revisions.iter();
    let restarted_revision = revisions
        .rfind(|revision| revision.restarted_workloads.contains(view.id))
        .map(|revision| revision.number);
    let restart_reason = find_restart_reason(inspection);

    let mut sentences = Vec::new();
    if let Some(reason) = restart_reason {
        sentences.push(format!("Last restarted for {reason}"));
    } else if let Some(number) = restarted_revision {
        sentences.push(format!("Last restarted for revision {number}"));
    }

    let changed_keys = list_changed_keys(source);
    let is_restarted_for_latest = restarted_revision == Some(latest.number) || view.is_patched();
    if changed_keys.is_empty()
        || is_restarted_for_latest
        || Verdict::from_usage(usage) != Verdict::Fresh
    {
        return sentences;
    }
    // The ledger lists only the first few restarted workloads, and this one may be among the rest.
    let may_be_unlisted = restart_reason.is_some()
        && latest.restarted_workloads.len() < latest.restart_count as usize;
    let cause = match find_irrelevance(source, used_keys) {
        Some(cause) => cause,
        None if may_be_unlisted => return sentences,
        None => "and its containers had that already, or started after",
    };
    sentences.push(format!(
        "No restart for revision {}: it changed {}, {cause}",
        latest.number,
        format_truncated_list(changed_keys)
    ));
    sentences
}

/// Returns the Pod template's restart reason, if that names the source of `inspection`.
fn find_restart_reason<'a>(inspection: &UsageInspection<'_, 'a>) -> Option<&'a Name> {
    let template = inspection.view.template?;
    let reason = template.restart_annotations.reason.as_ref()?;
    let prefix = format!("{}: ", inspection.usage.get_source_id());
    reason.contains(&prefix).then_some(reason)
}

/// Returns why the latest change of `source` requires no restart of a workload with `used_keys`.
fn find_irrelevance(source: &Source, used_keys: &[KeyReport]) -> Option<&'static str> {
    let latest = source.ledger.get_latest();
    let changed_keys: Vec<_> = used_keys
        .iter()
        .filter(|report| latest.may_change_key(&report.key))
        .collect();
    let is_ignored = |report: &&KeyReport| source.policy.ignore_keys.contains(&*report.key);
    let is_live = |report: &&KeyReport| report.sites.iter().all(|site| site.is_live);
    if changed_keys.is_empty() {
        Some("which it does not use")
    } else if changed_keys.iter().all(is_ignored) {
        Some("which is ignored")
    } else if changed_keys.iter().all(is_live) {
        Some("which it gets as files")
    } else {
        None
    }
}

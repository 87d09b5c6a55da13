//! Which sources are followed, and for which workloads.

use super::{context::PlanContext, requeue::Requeue};
use crate::{
    api::id::SourceId,
    index::{Source, WorkloadEntry},
    policy::is_user_source,
};

/// The annotations or flags by which a workload follows a source.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OptIn {
    Native,
    Reloader,
}

fn is_opted_out(context: &PlanContext, source: &Source) -> bool {
    source.policy.enabled == Some(false)
        || context
            .get_reloader_policy(&source.policy)
            .is_some_and(|reloader| reloader.ignore)
}

/// Why the changes of `source` are delivered to the workload of `entry`, if they are.
pub fn find_opt_in(
    context: &PlanContext,
    entry: &WorkloadEntry,
    id: &SourceId,
    source: &Source,
) -> Option<OptIn> {
    let workload_enabled = entry.get_policy().and_then(|policy| policy.enabled);
    if workload_enabled == Some(false) || is_opted_out(context, source) {
        return None;
    }
    let mut follows_all = context.settings.follows_all_in(context.namespace_name);
    if let Some(reloader) = context.get_workload_reloader_policy(entry) {
        if reloader.excludes_source(id) {
            return None;
        }
        follows_all &= !reloader.disables_auto(id);
        // The two flags together stand for Reloader's `--auto-reload-all`.
        let is_selected = follows_all || reloader.selects_source(id, &source.policy.reloader);
        if is_selected && is_user_source(id) && is_in_template(context, entry, id) {
            return Some(OptIn::Reloader);
        }
    }
    if entry.lists_source(id) {
        return Some(OptIn::Reloader);
    }
    let is_implied = is_user_source(id) && (follows_all || workload_enabled == Some(true));
    (source.policy.enabled == Some(true) || is_implied).then_some(OptIn::Native)
}

/// Reloader reads templates only, so it does not follow a source that admission adds to the Pods.
fn is_in_template(context: &PlanContext, entry: &WorkloadEntry, id: &SourceId) -> bool {
    context
        .namespace
        .get_workload_template(entry)
        .is_none_or(|template| template.uses_source(id))
}

/// Whether `source` should have a ConfigRollout.
pub fn is_followed(
    context: &PlanContext,
    id: &SourceId,
    source: &Source,
    requeue: &mut Requeue,
) -> bool {
    if !context.settings.watches_source_kind(id.kind) {
        return false;
    }
    let is_enabled = source.policy.enabled == Some(true) && !is_opted_out(context, source);
    let mut consumers = context.namespace.list_consumers(id);
    if !is_enabled && !consumers.any(|(_, entry)| find_opt_in(context, entry, id, source).is_some())
    {
        return false;
    }
    if !source.is_deleted() || context.namespace.list_consuming_pods(id).next().is_some() {
        return true;
    }
    // A deleted source that no Pod refers to stays for its settle time, in case it is recreated.
    let deleted_at = source.ledger.get_latest().observed_at;
    requeue.schedule_if_future(deleted_at + source.get_settle_time(context.settings))
}

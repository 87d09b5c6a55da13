//! A source's history as one workload sees it.
//!
//! A revision that changes only ignored or unused keys must change no decision. So halts,
//! approvals, settle times and backoffs all count from the last revision that changed something
//! that the workload reads.

use std::collections::HashSet;

use super::{SourceUsage, WorkloadView};
use crate::{
    ledger::{Attempt, FLAP_WINDOW, RestartRound, Revision},
    model::template::Template,
    planner::context::PlanContext,
    staleness::Finding,
};

impl<'a> WorkloadView<'a> {
    /// The distinct templates, of the workload and of its Pods, that use the source.
    fn list_templates(&self, usage: &SourceUsage) -> Vec<&'a Template> {
        let mut templates = Vec::from_iter(self.template);
        if let Some(injection) = &self.entry.injection {
            templates.push(&injection.pod_template);
        }
        templates.extend(self.entry.list_pods().map(|(_, pod)| &*pod.template));
        // Templates are interned, so equal ones have the same address.
        let mut visited = HashSet::new();
        templates.retain(|template| {
            visited.insert(std::ptr::from_ref(*template))
                && (usage.followed.uses_all_keys || template.uses_source(usage.get_source_id()))
        });
        templates
    }

    /// The index of the last revision, up to `last_index`, that changed what the workload reads.
    /// Without one it is 0, since the first revision stands for all earlier time.
    fn find_change_index(
        &self,
        context: &PlanContext<'a>,
        usage: &SourceUsage<'a>,
        last_index: usize,
    ) -> usize {
        let templates = self.list_templates(usage);
        if templates.is_empty() {
            // Only its attempt shows that its Pods use the source, so every key counts that is not
            // ignored.
            let ignored_keys = &usage.get_source().policy.ignore_keys;
            let is_relevant = |revision: &Revision| {
                revision.is_partial
                    || revision
                        .reverse_diff
                        .iter()
                        .any(|change| !ignored_keys.contains(&change.key))
            };
            return usage.get_ledger().revisions[..=last_index]
                .iter()
                .rposition(is_relevant)
                .unwrap_or(0);
        }
        templates
            .iter()
            .filter_map(|template| {
                context
                    .evaluator
                    .find_last_change(template, &usage.followed, last_index)
            })
            .max()
            .unwrap_or(0)
    }

    fn find_last_change_index(&self, context: &PlanContext<'a>, usage: &SourceUsage<'a>) -> usize {
        let latest_index = usage.get_ledger().get_latest_index();
        *usage
            .last_change_index
            .get_or_init(|| self.find_change_index(context, usage, latest_index))
    }

    /// The last revision that changed what the workload reads, or else the ledger's first.
    pub fn find_last_change(
        &self,
        context: &PlanContext<'a>,
        usage: &SourceUsage<'a>,
    ) -> &'a Revision {
        &usage.get_ledger().revisions[self.find_last_change_index(context, usage)]
    }

    /// Whether anything that the workload reads has changed, or may have, since `attempt` began.
    pub(super) fn has_change_since(&self, context: &PlanContext<'a>, attempt: &Attempt) -> bool {
        // A watch gap may hide a revert for which the attempt was undone without a record. That is
        // no reason to repeat a failed attempt.
        let start_second = attempt.started_at.truncate_to_second();
        let has_gap = |usage: &SourceUsage| {
            usage
                .get_ledger()
                .gaps
                .last()
                .is_some_and(|gap| gap.until >= start_second)
        };
        if attempt.failed_at.is_none() && self.usages.iter().any(has_gap) {
            return true;
        }
        self.usages
            .iter()
            .any(|usage| match attempt.find_revision(usage.get_source_id()) {
                Some(delivered) => {
                    self.find_last_change(context, usage).number > delivered.revision
                }
                None => {
                    usage.get_ledger().get_latest().observed_at >= attempt.started_at
                        && self.find_last_change_index(context, usage) > 0
                        && self.find_last_change(context, usage).observed_at >= attempt.started_at
                }
            })
    }

    /// Whether the revision `number` gives the workload the same values as the latest.
    fn is_current_revision(
        &self,
        context: &PlanContext<'a>,
        usage: &SourceUsage<'a>,
        number: u32,
    ) -> bool {
        number >= self.find_last_change(context, usage).number
            && number <= usage.get_ledger().get_latest().number
    }

    pub fn is_approved(&self, context: &PlanContext<'a>, usage: &SourceUsage<'a>) -> bool {
        get_approved_revision(context, usage)
            .is_some_and(|number| self.is_current_revision(context, usage, number))
    }

    /// Whether the change is exempt from windows and halts.
    pub fn is_forced(&self, context: &PlanContext<'a>, usage: &SourceUsage<'a>) -> bool {
        let config_rollout = context.namespace.get_config_rollout(usage.get_source_id());
        config_rollout
            .and_then(|config_rollout| config_rollout.forced_revision)
            .is_some_and(|number| self.is_current_revision(context, usage, number))
    }

    /// An approval covers an `Unverified` finding only if that arose before the approved revision
    /// was superseded.
    pub(super) fn is_unverified_finding_approved(
        &self,
        context: &PlanContext<'a>,
        finding: &Finding,
    ) -> bool {
        let Some(usage) = self.find_usage(finding.source) else {
            return false;
        };
        if !self.is_approved(context, usage) {
            return false;
        }
        let approved_number = get_approved_revision(context, usage);
        let mut revisions = usage.get_ledger().revisions.iter();
        let next_revision = revisions.find(|revision| Some(revision.number) > approved_number);
        next_revision
            .is_none_or(|next| finding.changed_at.truncate_to_second() <= next.earliest_written_at)
    }

    /// The rounds of restarts that deliver the values that the workload would read now.
    pub fn list_current_rounds(
        &self,
        context: &PlanContext<'a>,
        usage: &SourceUsage<'a>,
    ) -> &'a [RestartRound] {
        let rounds = &usage.get_ledger().rounds;
        if rounds.is_empty() {
            return rounds;
        }
        let changed_number = self.find_last_change(context, usage).number;
        &rounds[rounds.partition_point(|round| round.revision < changed_number)..]
    }

    /// The rounds before the current ones that each began for a change of what the workload reads.
    pub fn list_previous_rounds(
        &self,
        context: &PlanContext<'a>,
        usage: &SourceUsage<'a>,
    ) -> Vec<&'a RestartRound> {
        let ledger = usage.get_ledger();
        let previous_count = ledger.rounds.len() - self.list_current_rounds(context, usage).len();
        let mut rounds = Vec::new();
        let mut previous_number = None;
        for round in &ledger.rounds[..previous_count] {
            // A pruned revision is merged into the next one that is retained.
            let index = ledger
                .revisions
                .partition_point(|revision| revision.number < round.revision);
            let change_index =
                self.find_change_index(context, usage, index.min(ledger.get_latest_index()));
            let change = &ledger.revisions[change_index];
            let is_relevant = match previous_number {
                _ if change_index == 0 => round.revision <= change.number && change.number > 1,
                Some(previous_number) => change.number > previous_number,
                None => round.started_at < change.observed_at + FLAP_WINDOW,
            };
            if is_relevant {
                rounds.push(round);
            }
            previous_number = Some(round.revision);
        }
        rounds
    }

    /// Whether the last change reverts the one before. The revert of a revert does not count: that
    /// is flapping, which the backoff is for.
    pub fn is_revert(&self, context: &PlanContext<'a>, usage: &SourceUsage<'a>) -> bool {
        let revisions = &usage.get_ledger().revisions;
        let latest_index = usage.get_ledger().get_latest_index();
        let find_index_before_change =
            |index| self.find_change_index(context, usage, index).checked_sub(1);
        let Some(reverted_index) = self.find_last_change_index(context, usage).checked_sub(1)
        else {
            return false;
        };
        let Some(original_index) = find_index_before_change(reverted_index) else {
            return false;
        };
        if revisions[latest_index].digest.is_none() || revisions[reverted_index].digest.is_none() {
            return false;
        }
        let templates = self.list_templates(usage);
        let differs = |old_index, new_index| {
            templates.iter().any(|template| {
                context
                    .evaluator
                    .differs_between(template, &usage.followed, old_index, new_index)
            })
        };
        !differs(original_index, latest_index)
            && find_index_before_change(original_index)
                .is_none_or(|index| differs(index, reverted_index))
    }
}

fn get_approved_revision(context: &PlanContext, usage: &SourceUsage) -> Option<u32> {
    context
        .namespace
        .get_config_rollout(usage.get_source_id())?
        .approved_revision
}

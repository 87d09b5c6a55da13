//! Evaluates the recorded revisions that a container may have read.

use std::collections::BTreeSet;

use super::{Comparison, ContainerState, get_likely_candidate};
use crate::{
    ledger::{PrunedVersions, Revision},
    staleness::{
        content::RevisionContent,
        finding::{Evidence, Finding},
        usage::Channel,
    },
};

/// How the candidates of one read and channel differ from the latest revision.
#[derive(Default)]
struct CandidateDifferences<'a> {
    /// The indices of the candidates that certainly differ, oldest first.
    revision_indices: Vec<usize>,
    /// The keys in which those candidates differ.
    changed_keys: BTreeSet<&'a str>,
    /// The keys whose value in some candidate is unknown.
    unverified_keys: BTreeSet<&'a str>,
}

impl<'a> Comparison<'_, 'a> {
    pub(super) fn evaluate_revisions(
        &self,
        read_index: usize,
        channel: Channel,
    ) -> Option<Finding<'a>> {
        let read = &self.reads[read_index];
        let Some(&first_candidate) = self.candidates[read_index][channel].first() else {
            if self.state == ContainerState::NotStarted || read.uses_all_keys {
                return None;
            }
            // The container is running, although it cannot have started under any known revision.
            return Some(self.build_finding(read_index, Evidence::Unverified, BTreeSet::new(), 0));
        };

        let differences = self.compare_candidates(read_index, channel);
        if let Some(&oldest_index) = differences.revision_indices.first() {
            let evidence = self.rate_evidence(read_index, channel, &differences.revision_indices);
            let keys = differences.changed_keys;
            return Some(self.build_finding(read_index, evidence, keys, oldest_index));
        }

        let source = self.evaluator.get_source(read.id);
        let mut unverified_keys = differences.unverified_keys;
        for &revision_index in &read.windows[channel].pruned {
            let content = RevisionContent::Pruned(source, revision_index);
            let keys = self.list_differences(&self.likely_selection, read_index, channel, content);
            unverified_keys.extend(keys);
        }
        if unverified_keys.is_empty() {
            return None;
        }
        let evidence = match self.state {
            ContainerState::Started => Evidence::Unverified,
            ContainerState::NotStarted => Evidence::Starting,
        };
        Some(self.build_finding(read_index, evidence, unverified_keys, first_candidate))
    }

    fn compare_candidates(&self, read_index: usize, channel: Channel) -> CandidateDifferences<'a> {
        let source = self.evaluator.get_source(self.reads[read_index].id);
        let candidates = &self.candidates[read_index][channel];
        let mut differences = CandidateDifferences::default();
        for &revision_index in candidates {
            let content = RevisionContent::Revision(source, revision_index);
            let mut keys =
                self.list_differences(&self.likely_selection, read_index, channel, content);
            if keys.is_empty() && revision_index == candidates[0] && self.reads.len() > 1 {
                keys = self.list_differences(&self.oldest_selection, read_index, channel, content);
            }
            let mut has_changed_key = false;
            for key in keys {
                if content.is_difference_certain(key) {
                    has_changed_key = true;
                    differences.changed_keys.insert(key);
                } else {
                    differences.unverified_keys.insert(key);
                }
            }
            if has_changed_key {
                differences.revision_indices.push(revision_index);
            }
        }
        differences
    }

    /// `differing_indices` are the candidates that differ from the latest revision, oldest first.
    /// It must not be empty.
    fn rate_evidence(
        &self,
        read_index: usize,
        channel: Channel,
        differing_indices: &[usize],
    ) -> Evidence {
        let read = &self.reads[read_index];
        let ledger = &self.evaluator.get_source(read.id).ledger;
        let window = &read.windows[channel];
        let candidates = &self.candidates[read_index][channel];
        let first_candidate = candidates[0];
        let is_differing = |index: &usize| differing_indices.contains(index);

        // A start close to a change that is still in effect counts as stale, since one restart
        // resolves it. A start close to a reverted value is only unverified: the replacement could
        // be as close to the next such value, which would cause a restart loop.
        let is_change_dated = ledger
            .revisions
            .get(first_candidate + 1)
            .is_some_and(Revision::is_dated);
        let may_precede_change = is_change_dated
            || (first_candidate == window.first && window.may_precede_next_revision);
        let is_conclusive = differing_indices.len() == candidates.len()
            || (differing_indices[0] == first_candidate && may_precede_change)
            || window.current_at_start.as_ref().is_some_and(is_differing);

        if read.is_cached_on_node {
            Evidence::NodeCache
        } else if self.state == ContainerState::NotStarted
            && (channel == Channel::Env || !is_conclusive)
        {
            Evidence::Starting
        } else if !is_conclusive {
            Evidence::Unverified
        } else if get_likely_candidate(candidates, channel).is_some_and(is_differing) {
            Evidence::Differs
        } else {
            Evidence::StartedDuringChange
        }
    }

    /// `oldest_index` is the index of the oldest revision that the container may have read.
    fn build_finding(
        &self,
        read_index: usize,
        evidence: Evidence,
        keys: BTreeSet<&'a str>,
        oldest_index: usize,
    ) -> Finding<'a> {
        let id = self.reads[read_index].id;
        let ledger = &self.evaluator.get_source(id).ledger;
        let may_change_keys = |revision: &&Revision| {
            revision.is_partial
                || revision
                    .reverse_diff
                    .iter()
                    .any(|change| keys.contains(&*change.key))
        };
        let first_change = ledger.revisions[oldest_index + 1..]
            .iter()
            .find(may_change_keys)
            .unwrap_or(ledger.get_latest());
        let changed_at = if first_change.pruned == PrunedVersions::None {
            first_change.observed_at
        } else {
            first_change.earliest_written_at
        };
        Finding {
            source: id,
            evidence,
            keys: keys.into_iter().collect(),
            changed_at,
        }
    }
}

//! Evaluates the writes in watch gaps, for which the ledger has no previous values.

use std::collections::BTreeSet;

use super::Comparison;
use crate::{
    ledger::DataWrite,
    staleness::{
        candidates::ReadCandidates,
        content::{RevisionContent, list_current_keys},
        finding::{Evidence, Finding},
        gaps::UnobservedWrite,
        resolve::{UseLimit, ValueLocation},
        usage::{Channel, ReadMode},
    },
};

impl<'a> Comparison<'_, 'a> {
    /// One finding for each unobserved write of the read that affects the container.
    pub fn evaluate_unobserved_writes(
        &self,
        read_index: usize,
    ) -> impl Iterator<Item = Finding<'a>> {
        self.reads[read_index]
            .unobserved_writes
            .iter()
            .filter_map(move |unobserved| self.evaluate_unobserved_write(read_index, unobserved))
    }

    fn evaluate_unobserved_write(
        &self,
        read_index: usize,
        unobserved: &UnobservedWrite,
    ) -> Option<Finding<'a>> {
        let read = &self.reads[read_index];
        let channel = unobserved.channel;
        let source = self.evaluator.get_source(read.id);
        let gap = &source.ledger.gaps[unobserved.gap_index];
        let write = &gap.writes[unobserved.write_index];
        let build_finding = |evidence, keys: BTreeSet<&'a str>| Finding {
            source: read.id,
            evidence,
            keys: keys.into_iter().collect(),
            changed_at: write.written_at.unwrap_or(gap.until),
        };
        if *write == DataWrite::undated() {
            let content = RevisionContent::Unknown(source);
            let keys = self.list_differences(&self.likely_selection, read_index, channel, content);
            if keys.is_empty() {
                return None;
            }
            return Some(build_finding(Evidence::Unverified, keys));
        }

        let written_keys = list_current_keys(&source.ledger).filter(|key| write.covers_key(key));
        let (ignored_keys, mut unused_keys): (BTreeSet<_>, BTreeSet<_>) =
            written_keys.partition(|key| source.policy.ignore_keys.contains(*key));
        let used_keys = self.take_read_once_keys(read, unobserved, &mut unused_keys);
        if used_keys.is_empty() {
            // The write may also have removed a key that the container would have used.
            if channel == Channel::Env && self.has_missing_optional_variable(read) {
                return Some(build_finding(Evidence::Unverified, used_keys));
            }
            return None;
        }
        // The write changed one of its keys, so a container that uses all of them is stale.
        let is_conclusive = unobserved.is_after_start
            && write.proves_change
            && unused_keys.is_empty()
            && ignored_keys.is_empty();
        let evidence = if is_conclusive {
            Evidence::EarlierWrite
        } else {
            Evidence::Unverified
        };
        Some(build_finding(evidence, used_keys))
    }

    /// Removes from `keys`, and returns, those that the container reads only at its start, in a
    /// channel that `unobserved` affects.
    fn take_read_once_keys(
        &self,
        read: &ReadCandidates<'a>,
        unobserved: &UnobservedWrite,
        keys: &mut BTreeSet<&'a str>,
    ) -> BTreeSet<&'a str> {
        let is_read_once = |location: &ValueLocation, _| match location {
            ValueLocation::File { mount_index, .. } => {
                let mount = &self.container.mounts[*mount_index];
                ReadMode::from_mount(self.container, mount, read.volumes) == ReadMode::Once
            }
            ValueLocation::Variable(_) | ValueLocation::SourceKey { .. } => true,
        };
        let mut used_keys = BTreeSet::new();
        for channel in Channel::ALL {
            if unobserved.is_after_start || channel == unobserved.channel {
                let uses =
                    self.latest
                        .list_uses(read.id, channel, keys, UseLimit::First, is_read_once);
                used_keys.extend(uses.into_iter().map(|key_use| key_use.key));
            }
        }
        used_keys
    }

    /// Whether an env var has an optional reference to a key that the latest revision lacks.
    fn has_missing_optional_variable(&self, read: &ReadCandidates) -> bool {
        let latest_content = RevisionContent::from_latest(self.evaluator.get_source(read.id));
        self.container
            .list_env_references()
            .any(|(reference, key)| {
                reference.source == *read.id
                    && reference.is_optional
                    && key.is_some_and(|key| latest_content.get(key).is_none())
            })
    }
}

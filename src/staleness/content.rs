//! A source's content at one revision. It is looked up key by key, so no content is ever copied.

use std::collections::BTreeSet;

use crate::{
    digest::Digest,
    index::Source,
    ledger::{KeyState, Ledger, PrunedVersions, Revision, ValueDigest},
};

/// Represents the keys that a partial diff does not list. It is not a valid key name.
pub const OTHER_KEYS: &str = "*";
/// The placeholder for an unknown value in a content that has no digest of its own.
const UNKNOWN_DIGEST: Digest = Digest([u8::MAX; 8]);

#[derive(Clone, Copy, Debug)]
pub enum RevisionContent<'a> {
    /// The source does not exist.
    Absent,
    /// The operator does not read the source. It is assumed to exist, and to shadow no value.
    Unwatched,
    /// The revision at this index.
    Revision(&'a Source, usize),
    /// Any of the versions that were merged into the revision at this index.
    Pruned(&'a Source, usize),
    /// An arbitrary content.
    Unknown(&'a Source),
}

impl<'a> RevisionContent<'a> {
    pub fn from_latest(source: &'a Source) -> Self {
        Self::Revision(source, source.ledger.get_latest_index())
    }

    pub fn exists(self) -> bool {
        match self {
            Self::Absent => false,
            Self::Revision(source, index) => source.ledger.revisions[index].digest.is_some(),
            Self::Unwatched | Self::Pruned(..) | Self::Unknown(_) => true,
        }
    }

    /// For an unknown value, returns a placeholder that differs from that of any other revision.
    pub fn get(self, key: &str) -> Option<ValueDigest> {
        match self.get_key_state(key) {
            KeyState::Present(value) => Some(value),
            KeyState::Absent => None,
            KeyState::Unknown => Some(self.build_placeholder()),
        }
    }

    fn build_placeholder(self) -> ValueDigest {
        let digest = match self {
            Self::Revision(source, index) => {
                source.ledger.revisions[index].digest.unwrap_or_default()
            }
            _ => UNKNOWN_DIGEST,
        };
        ValueDigest {
            digest,
            is_binary: false,
        }
    }

    /// Whether a difference in `key` is a real change, and not only an effect of a placeholder.
    pub fn is_difference_certain(self, key: &str) -> bool {
        matches!(self, Self::Revision(..))
            && (key == OTHER_KEYS || self.get_key_state(key) != KeyState::Unknown)
    }

    /// An ignored key always has its latest value.
    fn get_key_state(self, key: &str) -> KeyState {
        let Some(source) = self.get_source() else {
            return KeyState::Absent;
        };
        let ledger = &source.ledger;
        if source.policy.ignore_keys.contains(key) {
            return ledger.get_key_state(ledger.get_latest_index(), key);
        }
        match self {
            Self::Revision(_, index) => ledger.get_key_state(index, key),
            Self::Pruned(_, index) => {
                let revision = &ledger.revisions[index];
                if revision.pruned == PrunedVersions::AnyKeys || revision.may_change_key(key) {
                    return KeyState::Unknown;
                }
                ledger.get_key_state(index, key)
            }
            _ => KeyState::Unknown,
        }
    }

    fn get_source(self) -> Option<&'a Source> {
        match self {
            Self::Absent | Self::Unwatched => None,
            Self::Revision(source, _) | Self::Pruned(source, _) | Self::Unknown(source) => {
                Some(source)
            }
        }
    }

    /// Whether the content has a key that satisfies `predicate`, among the keys that the ledger
    /// records.
    pub fn has_matching_key(self, predicate: impl Fn(&'a str) -> bool) -> bool {
        let Some(source) = self.get_source() else {
            return false;
        };
        list_current_keys(&source.ledger)
            .chain(list_diff_keys(&source.ledger.revisions))
            .any(|key| predicate(key) && self.get(key).is_some())
    }

    /// The keys whose values differ in the later revision at `newer_index`. If the diffs do not
    /// list them all, this checks `named_keys` and every current key.
    pub fn list_changed_keys(
        self,
        newer_index: usize,
        named_keys: impl Iterator<Item = &'a str>,
    ) -> BTreeSet<&'a str> {
        let Some(source) = self.get_source() else {
            return BTreeSet::new();
        };
        let revisions = &source.ledger.revisions;
        let later_revisions = match self {
            Self::Revision(_, index)
                if revisions[index].digest != revisions[newer_index].digest =>
            {
                &revisions[index + 1..=newer_index]
            }
            Self::Pruned(_, index) => &revisions[index..=newer_index],
            _ => &[],
        };
        let may_differ_in_any_key = match self {
            Self::Revision(..) => false,
            Self::Pruned(_, index) => revisions[index].pruned == PrunedVersions::AnyKeys,
            _ => true,
        };
        let mut keys: BTreeSet<&str> = list_diff_keys(later_revisions).collect();
        if may_differ_in_any_key || later_revisions.iter().any(|revision| revision.is_partial) {
            keys.extend(list_current_keys(&source.ledger));
            keys.extend(named_keys);
            keys.insert(OTHER_KEYS);
        }
        let newer = Self::Revision(source, newer_index);
        keys.retain(|key| self.get(key) != newer.get(key));
        keys
    }
}

pub fn list_current_keys(ledger: &Ledger) -> impl Iterator<Item = &str> {
    ledger
        .get_content()
        .into_iter()
        .flat_map(|content| content.iter())
        .map(|(key, _)| key)
}

/// The keys in the diffs of `revisions`, with duplicates.
fn list_diff_keys(revisions: &[Revision]) -> impl Iterator<Item = &str> {
    revisions
        .iter()
        .flat_map(|revision| &revision.reverse_diff)
        .map(|change| &*change.key)
}

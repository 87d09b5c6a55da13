//! The keys of a source with the digests of their values, and the diff between two such contents.

use std::{cmp::Ordering, collections::BTreeSet};

use crate::{digest::Digest, intern::Name};

/// The estimated stored size of a [`KeyChange`], without its key.
const KEY_CHANGE_OVERHEAD_BYTES: usize = 12;

/// The digest of one key's value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ValueDigest {
    pub digest: Digest,
    /// The value is in `binaryData`, so it is available to files but not to env vars.
    pub is_binary: bool,
}

/// What a ledger knows about one key in one revision.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyState {
    Present(ValueDigest),
    Absent,
    Unknown,
}

impl From<Option<ValueDigest>> for KeyState {
    fn from(value: Option<ValueDigest>) -> Self {
        value.map_or(Self::Absent, Self::Present)
    }
}

/// One key that a revision changed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyChange {
    pub key: Name,
    /// `None` if the revision added the key.
    pub previous_value: Option<ValueDigest>,
}

pub(super) fn estimate_diff_bytes(diff: &[KeyChange]) -> usize {
    diff.iter()
        .map(|change| change.key.len() + KEY_CHANGE_OVERHEAD_BYTES)
        .sum()
}

/// Keys and their values, sorted by key. Every source in the cluster has one, so it is compact.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Content {
    /// All keys, concatenated, so that they share one allocation.
    keys: Box<str>,
    entries: Box<[Entry]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(Rust, packed)]
struct Entry {
    /// The offset in [`Content::keys`] at which this key ends and the next begins.
    key_end: u32,
    value: ValueDigest,
}

impl Content {
    pub fn new(mut values: Vec<(&str, ValueDigest)>) -> Self {
        values.sort_unstable_by_key(|(key, _)| *key);
        values.dedup_by_key(|(key, _)| *key);
        let mut keys = String::with_capacity(values.iter().map(|(key, _)| key.len()).sum());
        let mut entries = Vec::with_capacity(values.len());
        for (key, value) in values {
            keys.push_str(key);
            entries.push(Entry {
                key_end: keys.len() as u32,
                value,
            });
        }
        Self {
            keys: keys.into(),
            entries: entries.into(),
        }
    }

    fn get_entry(&self, index: usize) -> (&str, ValueDigest) {
        let key_start = index
            .checked_sub(1)
            .map_or(0, |previous_index| self.entries[previous_index].key_end);
        let Entry { key_end, value } = self.entries[index];
        (&self.keys[key_start as usize..key_end as usize], value)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, ValueDigest)> {
        (0..self.entries.len()).map(|index| self.get_entry(index))
    }

    pub fn get(&self, key: &str) -> Option<ValueDigest> {
        // `slice::binary_search_by` does not pass the index, which `get_entry` needs.
        let mut low = 0;
        let mut high = self.entries.len();
        while low < high {
            let middle = low.midpoint(high);
            let (middle_key, value) = self.get_entry(middle);
            match middle_key.cmp(key) {
                Ordering::Less => low = middle + 1,
                Ordering::Equal => return Some(value),
                Ordering::Greater => high = middle,
            }
        }
        None
    }

    /// The result is stored, so the encoding here must never change.
    pub fn compute_digest(&self) -> Digest {
        let mut bytes = Vec::with_capacity(self.keys.len() + self.entries.len() * 10);
        for (key, value) in self.iter() {
            bytes.extend_from_slice(key.as_bytes());
            bytes.push(0);
            bytes.extend_from_slice(&value.digest.0);
            bytes.push(value.is_binary.into());
        }
        Digest::from_bytes(bytes)
    }

    /// Each of `keys` with its value in `self`, in the form of a partial diff.
    pub fn select_values(&self, keys: &BTreeSet<Name>) -> Vec<KeyChange> {
        keys.iter()
            .map(|key| KeyChange {
                key: key.clone(),
                previous_value: self.get(key),
            })
            .collect()
    }

    /// The keys that differ in `newer`, sorted, each with its value in `self`.
    pub fn diff_from(&self, newer: &Self) -> Vec<KeyChange> {
        let mut changes = Vec::new();
        for (key, value) in self.iter() {
            if newer.get(key) != Some(value) {
                changes.push(KeyChange {
                    key: key.into(),
                    previous_value: Some(value),
                });
            }
        }
        for (key, _) in newer.iter() {
            if self.get(key).is_none() {
                changes.push(KeyChange {
                    key: key.into(),
                    previous_value: None,
                });
            }
        }
        changes.sort_unstable_by(|left, right| left.key.cmp(&right.key));
        changes
    }
}

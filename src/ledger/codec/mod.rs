//! The ledger as it is stored in a ConfigRollout's status: postcard bytes and a checksum.
//!
//! Each format has types of its own, so the live types are free to change. A change to a released
//! format needs a new one, a migration, and a fixture in `tests/compatibility`.

mod from_stored;
mod to_stored;
mod truncation;
mod v1;
mod v2;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use k8s_openapi::ByteString;

use self::truncation::TRUNCATION_STEPS;
use super::{KeyChange, Ledger, MAX_REVISION, WorkloadAttempt};
use crate::{
    api::crd::PackedLedger,
    digest::Digest,
    intern::Name,
    policy::{AnnotationTarget, Policy},
    time::Time,
};

pub const FORMAT_VERSION: u32 = 2;
/// With the checksum and in base64, this is just under 256 KiB.
const MAX_ENCODED_BYTES: usize = (192 << 10) - 16;

/// Everything that is stored for one source.
#[derive(Clone, Debug, PartialEq)]
pub struct PersistedState {
    pub ledger: Ledger,
    /// The source's annotations, since its policy still applies once it is deleted.
    pub annotations: BTreeMap<String, String>,
    /// The attempts that deliver this source and are not complete, the most important first.
    pub attempts: Vec<WorkloadAttempt>,
    /// Identifies the key of a Secret's digests.
    pub digest_key_id: Option<Digest>,
    /// The current values of the keys that consumers name, if the ledger had to be truncated.
    pub named_values: Vec<KeyChange>,
}

pub struct EncodedLedger {
    pub packed: PackedLedger,
    /// False if the source's keys had to be omitted.
    pub has_content: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum DecodeError {
    Corrupt,
    /// A later release wrote it in this format.
    UnsupportedVersion(u32),
}

impl PersistedState {
    pub fn parse_policy(&self) -> Arc<Policy> {
        let annotations = self
            .annotations
            .iter()
            .map(|(key, value)| (key.as_str(), value.as_str()));
        Policy::from_annotations(annotations, AnnotationTarget::Source)
    }

    /// `list_named_keys` returns the keys that consumers refer to by name, which are omitted last.
    pub fn encode(
        &self,
        now: Time,
        list_named_keys: impl FnOnce() -> BTreeSet<Name>,
    ) -> EncodedLedger {
        let mut stored = v2::Ledger::from(self);
        let mut bytes = serialize(&stored);
        if bytes.len() > MAX_ENCODED_BYTES
            && let Some(content) = self.ledger.get_content()
        {
            let named_values = content.select_values(&list_named_keys());
            stored.named_values = named_values.iter().map(Into::into).collect();
        }
        for truncate in TRUNCATION_STEPS {
            if bytes.len() > MAX_ENCODED_BYTES {
                truncate(&mut stored);
                bytes = serialize(&stored);
            }
        }
        let checksum = Digest::from_bytes(&bytes);
        bytes.extend(checksum.0);
        EncodedLedger {
            packed: PackedLedger {
                version: FORMAT_VERSION,
                data: ByteString(bytes),
                as_of: Some(now.truncate_to_second().to_timestamp()),
            },
            has_content: stored
                .current
                .is_none_or(|current| current.content.is_some()),
        }
    }

    pub fn decode(packed: &PackedLedger) -> Result<Self, DecodeError> {
        if packed.version > FORMAT_VERSION {
            return Err(DecodeError::UnsupportedVersion(packed.version));
        }
        match deserialize(packed) {
            Some(stored) if has_valid_revisions(&stored) => Ok(stored.into()),
            _ => Err(DecodeError::Corrupt),
        }
    }
}

fn serialize(stored: &v2::Ledger) -> Vec<u8> {
    postcard::to_stdvec(stored).expect("postcard serializes every sequence of known length")
}

fn deserialize(packed: &PackedLedger) -> Option<v2::Ledger> {
    let (body, checksum) = packed.data.0.split_last_chunk()?;
    if Digest::from_bytes(body).0 != *checksum {
        return None;
    }
    if packed.version == 1 {
        let stored_at = packed.as_of.map(Time::from).unwrap_or_default();
        return Some(v2::Ledger::from_v1(
            postcard::from_bytes(body).ok()?,
            stored_at.as_millis(),
        ));
    }
    postcard::from_bytes(body).ok()
}

fn has_valid_revisions(stored: &v2::Ledger) -> bool {
    let revisions = &stored.revisions;
    revisions.is_sorted_by(|earlier, later| earlier.number < later.number)
        && revisions
            .last()
            .is_some_and(|last| last.number <= MAX_REVISION)
}

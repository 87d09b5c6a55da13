//! One version of a ConfigMap or Secret, with the writes that its `managedFields` show.

use std::sync::Arc;

use super::{content::Content, revision::Revision};
use crate::{digest::Digest, intern::Name, time::Time};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceVersion {
    pub uid: uuid::Uuid,
    pub resource_version: u64,
    pub created_at: Time,
    pub is_immutable: bool,
    /// `None` if it was restored from a stored ledger that omitted the keys to limit its size.
    pub content: Option<Content>,
    /// The latest time in `writes`.
    pub data_written_at: Time,
    /// The latest time in `managedFields`, whichever fields that manager owns.
    pub modified_at: Time,
    pub writes: Arc<[DataWrite]>,
}

impl SourceVersion {
    pub(super) fn compute_digest(&self) -> Option<Digest> {
        self.content.as_ref().map(Content::compute_digest)
    }

    /// The last manager that wrote one of the keys of `revision`, at or after its earliest write
    /// time.
    pub(super) fn find_manager(&self, revision: &Revision) -> Option<Name> {
        let may_have_created_revision = |write: &&DataWrite| {
            let covers_change = revision
                .get_changes()
                .is_none_or(|changes| changes.iter().any(|change| write.covers_key(&change.key)));
            covers_change && write.written_at >= Some(revision.earliest_written_at)
        };
        self.writes
            .iter()
            .rfind(may_have_created_revision)
            .map(|write| write.manager.clone())
    }
}

/// The last write by one field manager that owns data.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct DataWrite {
    pub manager: Name,
    /// `None` for the keys that have no timestamp in `managedFields`.
    pub written_at: Option<Time>,
    /// The keys that may have changed as late as `written_at`, sorted. `None` for all keys.
    pub keys: Option<Box<[Name]>>,
    /// The write must have changed one of `keys`: the manager owns no other field, and shares none
    /// of them.
    pub proves_change: bool,
}

impl DataWrite {
    /// Represents any number of writes, to any keys, at unknown times.
    pub fn undated() -> Self {
        Self {
            manager: Name::default(),
            written_at: None,
            keys: None,
            proves_change: false,
        }
    }

    pub fn covers_key(&self, key: &str) -> bool {
        self.keys
            .as_ref()
            .is_none_or(|keys| keys.binary_search_by(|other| (**other).cmp(key)).is_ok())
    }
}

//! The intervals in which a source was not watched.

use std::sync::Arc;

use super::version::{DataWrite, SourceVersion};
use crate::time::Time;

/// An interval in which the source may have been written while no operator watched it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WatchGap {
    pub from: Time,
    pub until: Time,
    /// When the source was created, as of the gap's end.
    pub source_created_at: Time,
    pub writes: Arc<[DataWrite]>,
}

impl WatchGap {
    /// The gap before the first observed `version`. Only `managedFields` shows the writes in it.
    pub(super) fn from_initial_version(version: &SourceVersion, now: Time) -> Self {
        let has_undated_keys = version
            .writes
            .iter()
            .any(|write| write.written_at.is_none());
        let until = if has_undated_keys {
            now
        } else {
            version.data_written_at
        };
        Self {
            from: Time::default(),
            until,
            source_created_at: version.created_at,
            writes: version.writes.clone(),
        }
    }

    /// Whether the gap has no lower bound, like the one before the first observed version.
    pub fn is_initial(&self) -> bool {
        self.from == Time::default()
    }
}

//! The reduced form of a ConfigRollout.

use std::time::Duration;

use uuid::Uuid;

use crate::{
    api::{crd::PackedLedger, id::SourceId},
    intern::Name,
    ledger::{
        MAX_REVISION,
        codec::{FORMAT_VERSION, PersistedState},
    },
    time::Time,
};

/// Two status writes by another operator within this time show that it is running.
const CONFLICT_WINDOW: Duration = Duration::from_mins(10);
const CONFLICT_REWRITE_DELAY: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq)]
pub struct ConfigRolloutEntry {
    /// `None` while the object does not exist: before its creation, or after someone deleted it.
    pub uid: Option<Uuid>,
    pub resource_version: u64,
    pub generation: i64,
    pub created_at: Time,
    pub source: SourceId,
    pub is_suspended: bool,
    pub approved_revision: Option<u32>,
    /// The revision that is exempt from windows and halts.
    pub forced_revision: Option<u32>,
    pub status: Option<ObservedStatus>,
    /// The earliest time for its next write.
    pub next_write_at: Time,
    /// The stored ledger, until it is restored. One in a format of a later release stays here.
    pub ledger: Option<Box<PackedLedger>>,
    pub replay_state: ReplayState,
    pub foreign_write: Option<Box<ForeignWrite>>,
}

/// Whether a watch has added the versions that the stored ledger lacked.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ReplayState {
    NotTried,
    Replayed,
    Failed,
}

/// The last status that another operator wrote after this one had restored the ledger.
#[derive(Clone, Debug, PartialEq)]
pub struct ForeignWrite {
    pub writer: Name,
    pub written_at: Time,
    /// It followed another within `CONFLICT_WINDOW`. A single one may be the previous leader's
    /// last.
    pub is_repeated: bool,
}

/// Enough of the status to tell what the next one changes.
#[derive(Clone, Debug, PartialEq)]
pub struct ObservedStatus {
    /// `None` if the status must be written again, even if it would be the same.
    pub fingerprint: Option<u64>,
    pub revision: u32,
    /// The reason of the Ready condition.
    pub reason: Name,
    /// See [`crate::api::crd::describe_operator`].
    pub writer: Option<Name>,
    pub ready: Option<ObservedCondition>,
    pub reconciling: Option<ObservedCondition>,
    pub stalled: Option<ObservedCondition>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ObservedCondition {
    /// `None` is `Unknown`.
    pub status: Option<bool>,
    pub transitioned_at: Time,
}

impl ConfigRolloutEntry {
    /// An entry for a ConfigRollout that has yet to be created.
    pub fn new(source: SourceId) -> Self {
        Self {
            uid: None,
            resource_version: 0,
            generation: 0,
            created_at: Time::default(),
            source,
            is_suspended: false,
            approved_revision: None,
            forced_revision: None,
            status: None,
            next_write_at: Time::default(),
            ledger: None,
            replay_state: ReplayState::NotTried,
            foreign_write: None,
        }
    }

    /// Copies from the `previous` version what only this process knows.
    ///
    /// If another operator keeps writing the status, this one continues from its own last status.
    /// Otherwise each would overwrite the other's without end.
    pub fn merge_previous(&mut self, previous: &Self, own_writer: &str, now: Time) {
        self.next_write_at = previous.next_write_at;
        self.foreign_write.clone_from(&previous.foreign_write);
        if self.status == previous.status {
            return;
        }
        let Some(status) = &self.status else { return };
        let Some(writer) = status.writer.clone().filter(|writer| writer != own_writer) else {
            return;
        };
        let is_repeated = previous
            .foreign_write
            .as_ref()
            .is_some_and(|write| now < write.written_at + CONFLICT_WINDOW);
        self.foreign_write = Some(Box::new(ForeignWrite {
            writer,
            written_at: now,
            is_repeated,
        }));
        if is_repeated && let Some(mut own_status) = previous.status.clone() {
            // A Ready condition that this operator disagrees with must not stay, since the other
            // operator may have stopped.
            if own_status.get_ready_status() != status.get_ready_status() {
                own_status.fingerprint = None;
                self.next_write_at = self.next_write_at.max(now + CONFLICT_REWRITE_DELAY);
            }
            self.status = Some(own_status);
        }
    }

    /// The highest revision number in its spec and status, of those that a ledger can reach.
    pub fn get_highest_revision(&self) -> u32 {
        let status_revision = self.status.as_ref().map(|status| status.revision);
        [
            self.approved_revision,
            self.forced_revision,
            status_revision,
        ]
        .into_iter()
        .flatten()
        .filter(|number| *number < MAX_REVISION / 2)
        .max()
        .unwrap_or(0)
    }

    /// `None` if it has no stored ledger, or that cannot be decoded.
    pub fn decode_ledger(&self) -> Option<PersistedState> {
        PersistedState::decode(self.ledger.as_deref()?).ok()
    }

    /// The format of a stored ledger that this release cannot read, and must not replace.
    pub fn get_unsupported_ledger_version(&self) -> Option<u32> {
        let version = self.ledger.as_ref()?.version;
        (version > FORMAT_VERSION).then_some(version)
    }
}

impl ObservedStatus {
    fn get_ready_status(&self) -> Option<bool> {
        self.ready?.status
    }
}

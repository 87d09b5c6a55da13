//! The circumstances in which the operator observes a version of a source.

use std::{collections::BTreeSet, time::Duration};

use super::revision::Revision;
use crate::{digest::Digest, intern::Name, time::Time};

/// How the operator received a version of an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventOrigin {
    /// From a watch, when it was written.
    Watch,
    /// From a watch that resumed at an earlier version. No version is skipped, and this one was
    /// written after `since`.
    Replay { since: Time },
    /// From the first list of this process.
    InitialList,
    /// From a list that ends a watch gap. Versions written after `since` may have been skipped.
    Relist { since: Time },
}

impl EventOrigin {
    pub fn is_list(self) -> bool {
        matches!(self, Self::InitialList | Self::Relist { .. })
    }

    /// The earliest second in which a new version with this origin can have been written.
    pub(super) fn get_lower_bound(self) -> Time {
        match self {
            Self::Replay { since } | Self::Relist { since } => since.truncate_to_second(),
            Self::Watch | Self::InitialList => Time::default(),
        }
    }
}

/// What a ledger needs to record a version. The queries are callbacks, since they iterate over the
/// source's consumers and most versions do not need them.
pub struct ObservationContext<'a> {
    pub now: Time,
    pub origin: EventOrigin,
    /// The revision that this process recorded for the same version as a standby. Its times apply.
    pub standby_revision: Option<&'a Revision>,
    /// The source's settle time.
    pub settle: Duration,
    /// The digests of the consuming Pods and container starts observed so far whose timestamps are
    /// at or after the argument.
    pub list_instances_since: &'a dyn Fn(Time) -> Vec<Digest>,
    /// The nodes that run a consuming Pod.
    pub list_nodes: &'a dyn Fn() -> BTreeSet<Name>,
    /// The keys that consumers refer to by name.
    pub list_named_keys: &'a dyn Fn() -> BTreeSet<Name>,
}

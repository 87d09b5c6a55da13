//! Builds the status of a ConfigRollout from the decisions about its source's workloads.
//!
//! A status must not contain anything that changes only because time passes. Otherwise every
//! reconcile would write it again.

mod builder;
mod conditions;
mod downward;
mod messages;
mod notes;
mod transition;
mod uses;

pub use self::{
    builder::{StatusReport, build_report},
    messages::{Message, StalledWorkload, format_message},
    notes::{NODES_NOT_WATCHED_NOTE, describe_reset},
    transition::{RestartOutcome, SourceSummary, Transition},
    uses::list_uses,
};
use crate::{index::Source, intern::Name};

/// The keys that the latest revision of `source` changed, added or removed.
pub fn list_changed_keys(source: &Source) -> Vec<&Name> {
    let changes = source.ledger.get_latest().get_changes().unwrap_or_default();
    changes.iter().map(|change| &change.key).collect()
}

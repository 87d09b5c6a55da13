//! The texts of `status.notes`: limits on what the operator can know or check.

use crate::ledger::{Ledger, ResetReason};

pub const NODES_NOT_WATCHED_NOTE: &str = "With --namespaces, nodes are not read: node pressure \
    holds no restart, and free resources are not computed";
pub const KEYS_OMITTED_NOTE: &str = "The keys do not fit in the ledger, so a change while the \
    operator is down is compared by the digest of the whole object";
const PARTIAL_REVISION_NOTE: &str = "A change had too many keys for the ledger, so older Pods that \
    use all keys are compared by the digest of the whole object";

/// The notes about what `ledger` has lost or could not record.
pub fn list_history_notes(ledger: &Ledger) -> Vec<&'static str> {
    let mut notes = Vec::new();
    if let Some(reset_reason) = ledger.reset_reason {
        notes.push(describe_reset(reset_reason));
    }
    let mut revision_pairs = ledger.revisions.windows(2);
    if revision_pairs.any(|pair| pair[0].digest.is_some() && pair[1].is_partial) {
        notes.push(PARTIAL_REVISION_NOTE);
    }
    notes
}

pub fn describe_reset(reason: ResetReason) -> &'static str {
    match reason {
        ResetReason::Deleted => {
            "The ledger was deleted, so the history was reset; that restarts nothing"
        }
        ResetReason::Corrupt => {
            "The ledger was corrupt, so the history was reset; that restarts nothing"
        }
        ResetReason::KeyRotated => {
            "The key for Secrets' digests was replaced, so the history was reset; that restarts \
             nothing"
        }
    }
}

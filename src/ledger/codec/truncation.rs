//! What is omitted from a ledger that is too large to store.

use super::v2::{DataWrite, Ledger, WatchGap};

const MAX_ANNOTATION_BYTES: usize = 4096;
const MAX_CANARY_KEYS: usize = 20;
const MAX_ATTEMPTS: usize = 200;

/// The least costly step first. Each makes some verdicts less certain, and none makes one wrong.
pub const TRUNCATION_STEPS: [fn(&mut Ledger); 7] = [
    drop_long_annotations,
    truncate_canary_state,
    drop_content,
    merge_gaps,
    drop_preceding_instances,
    drop_unnamed_keys,
    drop_diffs,
];

/// The source supplies a long list of ignored keys again, unless it is deleted.
fn drop_long_annotations(ledger: &mut Ledger) {
    ledger
        .annotations
        .retain(|_, value| value.len() < MAX_ANNOTATION_BYTES);
}

/// Another canary runs.
fn truncate_canary_state(ledger: &mut Ledger) {
    ledger.verified_keys.clear();
    ledger.attempts.truncate(MAX_ATTEMPTS);
    for attempt in &mut ledger.attempts {
        for delivered in &mut attempt.revisions {
            delivered.canary_keys.truncate(MAX_CANARY_KEYS);
        }
    }
}

/// The source supplies the keys again, unless it changes while the operator is down.
fn drop_content(ledger: &mut Ledger) {
    if let Some(current) = &mut ledger.current {
        current.content = None;
    }
}

/// More Pods are `Unverified`.
fn merge_gaps(ledger: &mut Ledger) {
    let merged_gap = ledger.gaps.drain(..).reduce(|earlier, later| WatchGap {
        from: earlier.from.min(later.from),
        until: earlier.until.max(later.until),
        ..later
    });
    if let Some(mut gap) = merged_gap {
        gap.writes = vec![DataWrite::from(&crate::ledger::DataWrite::undated())];
        ledger.gaps.push(gap);
    }
}

/// More containers count as having started during a change.
fn drop_preceding_instances(ledger: &mut Ledger) {
    for revision in &mut ledger.revisions {
        revision.preceding_instances = None;
        revision.restarted_workloads.clear();
    }
}

/// Containers that use all keys are compared by the digest of the whole content.
fn drop_unnamed_keys(ledger: &mut Ledger) {
    for revision in &mut ledger.revisions {
        revision.reverse_diff.retain(|change| {
            ledger
                .named_values
                .binary_search_by_key(&&change.key, |named| &named.key)
                .is_ok()
        });
        revision.is_partial = true;
        revision.manager = None;
    }
}

/// Containers that name their keys are `Unverified`.
fn drop_diffs(ledger: &mut Ledger) {
    ledger.named_values.clear();
    for revision in &mut ledger.revisions {
        revision.reverse_diff.clear();
    }
}

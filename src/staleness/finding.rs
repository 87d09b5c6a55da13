//! The result of evaluating a container against a source.

use std::{collections::BTreeSet, rc::Rc};

use crate::{api::id::SourceId, model::template::Container, time::Time};

/// Why a container is not fresh, ordered from the weakest evidence to the strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Evidence {
    /// It has not started, but the kubelet may already have read the old value for it.
    Starting,
    /// It may have read either the current values or others, and nothing shows which.
    Unverified,
    /// It started before an unobserved write that must have changed a key that it uses.
    EarlierWrite,
    /// It started so close to a change that the order of the two is unknown.
    StartedDuringChange,
    /// The revision that it read resolves to other values than the latest one.
    Differs,
    /// Its kubelet still serves an immutable version that has been deleted.
    NodeCache,
}

impl Evidence {
    /// Whether the evidence is strong enough for a restart.
    pub fn is_stale(self) -> bool {
        self > Self::Unverified
    }
}

/// A container is, or may be, running outdated values of `source`.
#[derive(Clone, Debug)]
pub struct Finding<'a> {
    pub source: &'a SourceId,
    pub evidence: Evidence,
    /// The affected keys, sorted.
    pub keys: Rc<[&'a str]>,
    /// When the first of `keys` changed.
    pub changed_at: Time,
}

/// A finding for one container of a Pod.
pub struct ContainerFinding<'a> {
    pub container: &'a Container,
    pub finding: Finding<'a>,
}

/// Returns the strongest of `findings`, extended with the keys of every stale one.
pub(super) fn merge_findings(mut findings: Vec<Finding<'_>>) -> Option<Finding<'_>> {
    findings.sort_by_key(|finding| finding.evidence);
    let mut strongest = findings.pop()?;
    for other in findings.iter().filter(|other| other.evidence.is_stale()) {
        let keys: BTreeSet<_> = strongest.keys.iter().chain(&*other.keys).copied().collect();
        strongest.keys = keys.into_iter().collect();
        strongest.changed_at = strongest.changed_at.min(other.changed_at);
    }
    Some(strongest)
}

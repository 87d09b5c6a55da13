//! Describes the evidence for the verdict on one key in one container.

use crate::{
    ledger::{Ledger, Revision, WatchGap},
    model::pod::Pod,
    staleness::Evidence,
    time::Time,
};

/// One key of a source, and one container instance that uses it.
pub struct KeyObservation<'a> {
    pub ledger: &'a Ledger,
    pub key: &'a str,
    pub pod: &'a Pod,
    /// `None` if the container has not started.
    pub started_at: Option<Time>,
}

impl KeyObservation<'_> {
    /// `deadline` is when the kubelet will have delivered a pending change of the source.
    pub fn describe_live_file(&self, deadline: Option<Time>) -> String {
        match deadline {
            Some(deadline) if self.ledger.get_latest().may_change_key(self.key) => format!(
                "the file follows the source, and is new by {}",
                deadline.truncate_to_second()
            ),
            _ => "the file follows the source".into(),
        }
    }

    pub fn describe_fresh_value(&self) -> String {
        let start = self.describe_start();
        let Some(started_at) = self.started_at else {
            return start;
        };
        match self.find_last_change() {
            Some(revision) if revision.written_at > started_at => format!(
                "{start}; {}, but back to what it has, or the key is ignored",
                self.describe_last_change()
            ),
            _ => format!("{start}, with the current value"),
        }
    }

    pub fn describe_evidence(&self, evidence: Evidence) -> String {
        let start = self.describe_start();
        let change = self.describe_last_change();
        let is_changed_before_start = self
            .find_last_change()
            .is_some_and(|revision| Some(revision.written_at) < self.started_at);
        match evidence {
            Evidence::Starting => format!("is starting, and may have read the old value; {change}"),
            Evidence::Unverified if self.find_gap().is_none() => {
                format!("{start}, and may have read another value; {change}")
            }
            Evidence::Unverified => format!(
                "{start}; {}, and may have changed the key",
                self.describe_unobserved_write()
            ),
            Evidence::EarlierWrite => format!(
                "{start}; {}, which must have changed a key that it uses",
                self.describe_unobserved_write()
            ),
            Evidence::StartedDuringChange => {
                format!("{start}; {change}, too close in time to order them")
            }
            Evidence::Differs if is_changed_before_start => {
                format!(
                    "its Pod's files date from {}; {change}",
                    self.pod.created_at
                )
            }
            Evidence::Differs => format!("{start}; {change}"),
            Evidence::NodeCache => format!(
                "Node/{} still serves a deleted immutable version",
                self.pod.node.as_deref().unwrap_or_default()
            ),
        }
    }

    fn describe_start(&self) -> String {
        match self.started_at {
            Some(started_at) => format!("started {started_at}"),
            None => "has not started".into(),
        }
    }

    fn find_last_change(&self) -> Option<&Revision> {
        let mut revisions = self.ledger.revisions[1..].iter();
        revisions.rfind(|revision| revision.may_change_key(self.key))
    }

    fn describe_last_change(&self) -> String {
        match self.find_last_change() {
            Some(revision) if revision.is_dated() => format!(
                "revision {} changed the key at {}",
                revision.number, revision.written_at
            ),
            Some(revision) => format!(
                "revision {} changed the key between {} and {}",
                revision.number, revision.earliest_written_at, revision.written_at
            ),
            None => "the key has not changed since".into(),
        }
    }

    /// Returns the last gap in which the container may have read the source.
    fn find_gap(&self) -> Option<&WatchGap> {
        let mut gaps = self.ledger.gaps.iter();
        gaps.rfind(|gap| self.started_at >= Some(gap.from) && self.pod.created_at <= gap.until)
    }

    fn describe_unobserved_write(&self) -> String {
        if let Some(gap) = self.find_gap()
            && let Some(write) = gap.writes.iter().rfind(|write| write.covers_key(self.key))
            && let Some(written_at) = write.written_at
        {
            return format!("{} wrote the source at {written_at}", write.manager);
        }
        "a write has no timestamp".into()
    }
}

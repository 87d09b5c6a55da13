//! What the controller reports to observers such as the metrics.

use super::StatusReport;
use crate::{
    api::id::SourceId,
    intern::Name,
    ledger::{Attempt, DeliveryMethod},
    planner::Reason,
    time::Time,
};

pub enum Transition {
    Restart(RestartOutcome),
    /// The status of a source was computed, whether or not it has changed.
    SourceEvaluated {
        namespace: Name,
        source: SourceId,
        summary: SourceSummary,
    },
    SourceUnfollowed {
        namespace: Name,
        source: SourceId,
    },
}

/// The variants are the values of the `outcome` label.
#[derive(Clone, Copy, strum::IntoStaticStr, strum::EnumIter)]
#[strum(serialize_all = "lowercase")]
pub enum RestartOutcome {
    Started,
    Undone,
    Succeeded,
    Failed,
}

pub struct SourceSummary {
    pub evaluated_at: Time,
    pub reason: Reason,
    pub stale_pod_count: u32,
    pub unverified_pod_count: u32,
    /// The reason of each workload that is not current.
    pub holds: Vec<Reason>,
    pub stale_since: Option<Time>,
}

impl Transition {
    /// `None` for a rollout that someone else started.
    pub fn from_attempt(outcome: RestartOutcome, attempt: &Attempt) -> Option<Self> {
        (attempt.method != DeliveryMethod::External).then_some(Self::Restart(outcome))
    }

    pub fn from_report(
        namespace: &Name,
        source: &SourceId,
        report: &StatusReport,
        now: Time,
    ) -> Self {
        Self::SourceEvaluated {
            namespace: namespace.clone(),
            source: source.clone(),
            summary: SourceSummary {
                evaluated_at: now,
                reason: report.reason,
                stale_pod_count: report.status.stale_pods,
                unverified_pod_count: report.status.unverified_pods,
                holds: report.holds.clone(),
                stale_since: report.stale_since,
            },
        }
    }
}

//! The state of a workload. The status, Events, metrics and the plugin all read this one enum.

use std::sync::Arc;

use strum::{EnumDiscriminants, IntoStaticStr};

use crate::{
    api::id::{SourceId, WorkloadId},
    intern::Name,
    model::node::{Pressure, Resources},
    staleness::MissingReference,
    time::Time,
};

/// In the order of increasing severity. The variants' names are the documented reasons.
///
/// To add a hold: add its variant here, return it from a check in `holds/checks.rs`, give it a
/// message in `status/messages`, and describe it in `docs/troubleshooting.md`.
#[derive(Clone, Debug, PartialEq, EnumDiscriminants)]
#[strum_discriminants(
    name(Reason),
    derive(
        PartialOrd,
        Ord,
        Hash,
        IntoStaticStr,
        strum::EnumIter,
        strum::EnumString
    )
)]
pub enum WorkloadState {
    NotFollowed,
    RunsToCompletion,

    Current,
    Soaking,

    Unverified,

    WaitingForKubelet {
        deadline: Time,
    },
    RefreshingFiles {
        deadline: Time,
    },
    Starting,
    WaitingForTurn {
        after: Arc<WorkloadId>,
    },
    WaitingForCanary {
        canary: Arc<WorkloadId>,
    },
    WaitingForSlot,
    Settling {
        source: SourceId,
    },
    RolloutInFlight,
    Restarting {
        stall_cause: Option<StallCause>,
    },

    Backoff {
        source: SourceId,
        until: Time,
    },
    OutsideWindow {
        opens_at: Time,
    },
    Observing,
    AwaitingApproval {
        source: SourceId,
        revision: u32,
    },
    Suspended {
        source: SourceId,
    },
    EmergencyStop,
    WaitingForPods {
        cause: StallCause,
    },

    DisruptionBudget {
        refusal: String,
    },
    NodePressure {
        node: Name,
        pressure: Pressure,
    },
    NotScheduled {
        cause: StallCause,
    },

    BarePod,
    NoReplacement {
        pod: Name,
        node: Name,
    },
    UnknownOwner {
        is_evictable: bool,
    },
    OnDelete,
    Partition {
        partition: u32,
    },
    Paused,
    PatchReverted,
    ImmutableCached {
        node: Name,
    },
    WindowsNeverOverlap,
    BreakerOpen,
    Halted {
        source: SourceId,
        failed_workload: Arc<WorkloadId>,
    },
    WriteRefused {
        refusal: String,
    },
    RolloutFailed {
        cause: StallCause,
        has_timed_out: bool,
        is_halting: bool,
    },
    KeyMissing {
        source: SourceId,
        key: Name,
    },
    SourceMissing {
        source: SourceId,
    },
    WorkloadUnreadable {
        error: Name,
    },
    InvalidAnnotation {
        object: String,
        error: String,
    },
    LedgerUnreadable {
        source: SourceId,
        version: u32,
    },
}

/// What a [`Reason`] means for the conditions of a ConfigRollout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum ReasonCategory {
    /// The workload does not count for Ready.
    Unmanaged,
    Ready,
    /// Ready is `Unknown`.
    Unverified,
    /// The delivery proceeds, or waits briefly as part of its normal course.
    Progressing,
    /// The delivery waits, because a person or a safety rule says so.
    Held,
    /// The delivery waits for the cluster, and resumes by itself.
    Obstructed,
    /// The delivery needs a person.
    Stalled,
}

/// Why the Pods of a rollout do not become ready. Each cause has another fix.
#[derive(Clone, Debug, PartialEq, EnumDiscriminants)]
#[strum_discriminants(name(StallCauseKind), derive(strum::EnumIter))]
pub enum StallCause {
    NotCreated {
        refusal: Option<Name>,
    },
    Unschedulable {
        pod: Name,
        /// Empty if no scheduler has responded.
        message: Name,
        requests: Resources,
        /// The most that any suitable node has free, if nodes are watched.
        max_free: Option<Resources>,
    },
    Evicted {
        pod: Name,
        message: Name,
        is_over_own_limit: bool,
    },
    /// The Pod is not ready, on a node that is under pressure.
    NodePressure {
        pod: Name,
        node: Name,
        pressure: Pressure,
    },
    Crashed {
        pod: Name,
        container: Name,
        exit_code: i32,
        reason: Name,
    },
    Waiting {
        pod: Name,
        container: Name,
        reason: Name,
    },
    NotStarted {
        pod: Name,
    },
    ReadinessFailed {
        pod: Name,
    },
    Terminating {
        pod: Name,
    },
    /// The rollout failed, and the workload has no Pod left that could show a recovery.
    ScaledToZero,
    /// The Pods show no fault, and their controller does not replace them.
    ControllerStalled,
}

impl WorkloadState {
    /// A restart that proceeds normally.
    pub const RESTARTING: Self = Self::Restarting { stall_cause: None };

    pub fn get_reason(&self) -> Reason {
        self.into()
    }

    /// Whether it is a failure that halts the other workloads of its sources.
    pub fn is_halting(&self) -> bool {
        matches!(self, Self::RolloutFailed { is_halting, .. } if *is_halting)
    }

    /// The more severe of the two, or `self` if their reasons are equal.
    pub fn max_severity(self, other: Self) -> Self {
        if other.get_reason() > self.get_reason() {
            other
        } else {
            self
        }
    }
}

impl From<MissingReference> for WorkloadState {
    fn from(MissingReference { source, key }: MissingReference) -> Self {
        match key {
            Some(key) => Self::KeyMissing { source, key },
            None => Self::SourceMissing { source },
        }
    }
}

impl Reason {
    fn get_category(self) -> ReasonCategory {
        match self {
            Self::NotFollowed | Self::RunsToCompletion => ReasonCategory::Unmanaged,
            Self::Current | Self::Soaking => ReasonCategory::Ready,
            Self::Unverified => ReasonCategory::Unverified,
            Self::WaitingForKubelet
            | Self::RefreshingFiles
            | Self::Starting
            | Self::WaitingForTurn
            | Self::WaitingForCanary
            | Self::WaitingForSlot
            | Self::Settling
            | Self::RolloutInFlight
            | Self::Restarting => ReasonCategory::Progressing,
            Self::Backoff
            | Self::OutsideWindow
            | Self::Observing
            | Self::AwaitingApproval
            | Self::Suspended
            | Self::EmergencyStop
            | Self::WaitingForPods => ReasonCategory::Held,
            Self::DisruptionBudget | Self::NodePressure | Self::NotScheduled => {
                ReasonCategory::Obstructed
            }
            Self::BarePod
            | Self::NoReplacement
            | Self::UnknownOwner
            | Self::OnDelete
            | Self::Partition
            | Self::Paused
            | Self::PatchReverted
            | Self::ImmutableCached
            | Self::WindowsNeverOverlap
            | Self::BreakerOpen
            | Self::Halted
            | Self::WriteRefused
            | Self::RolloutFailed
            | Self::KeyMissing
            | Self::SourceMissing
            | Self::WorkloadUnreadable
            | Self::InvalidAnnotation
            | Self::LedgerUnreadable => ReasonCategory::Stalled,
        }
    }

    pub fn affects_readiness(self) -> bool {
        self.get_category() != ReasonCategory::Unmanaged
    }

    /// The status of the Ready condition. `None` is `Unknown`.
    pub fn get_ready_status(self) -> Option<bool> {
        match self.get_category() {
            ReasonCategory::Unmanaged | ReasonCategory::Ready => Some(true),
            ReasonCategory::Unverified => None,
            _ => Some(false),
        }
    }

    /// Whether the delivery has stopped, for a while or until a person acts.
    pub fn is_blocking(self) -> bool {
        matches!(
            self.get_category(),
            ReasonCategory::Held | ReasonCategory::Obstructed | ReasonCategory::Stalled
        )
    }

    pub fn is_stalled(self) -> bool {
        self.get_category() == ReasonCategory::Stalled
    }

    /// Whether its Event has the type `Warning`.
    pub fn is_warning(self) -> bool {
        matches!(
            self.get_category(),
            ReasonCategory::Unverified | ReasonCategory::Obstructed | ReasonCategory::Stalled
        )
    }

    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

impl StallCause {
    pub(super) fn get_pod(&self) -> Option<&Name> {
        match self {
            Self::NotCreated { .. } | Self::ScaledToZero | Self::ControllerStalled => None,
            Self::Unschedulable { pod, .. }
            | Self::Evicted { pod, .. }
            | Self::NodePressure { pod, .. }
            | Self::Crashed { pod, .. }
            | Self::Waiting { pod, .. }
            | Self::NotStarted { pod }
            | Self::ReadinessFailed { pod }
            | Self::Terminating { pod } => Some(pod),
        }
    }

    /// Whether it fails the attempt at once, before the progress deadline.
    pub(super) fn is_failure(&self) -> bool {
        matches!(
            self,
            Self::Crashed { .. }
                | Self::NotCreated { .. }
                | Self::Evicted {
                    is_over_own_limit: true,
                    ..
                }
        )
    }

    /// Whether the nodes cause it. Such a cause fails no attempt, however long it lasts.
    pub(super) fn is_infrastructure_fault(&self) -> bool {
        matches!(
            self,
            Self::Unschedulable { .. }
                | Self::NodePressure { .. }
                | Self::Evicted {
                    is_over_own_limit: false,
                    ..
                }
        )
    }

    /// Of several causes, the most severe is reported.
    pub(super) fn get_severity(&self) -> u8 {
        match self {
            Self::ControllerStalled | Self::ScaledToZero | Self::Terminating { .. } => 0,
            Self::NotStarted { .. } => 1,
            Self::ReadinessFailed { .. } => 2,
            Self::Waiting { .. } => 3,
            Self::Unschedulable { .. } | Self::NodePressure { .. } => 4,
            Self::Evicted {
                is_over_own_limit: false,
                ..
            } => 5,
            Self::NotCreated { .. } | Self::Evicted { .. } => 6,
            Self::Crashed { .. } => 7,
        }
    }
}

#[cfg(test)]
mod tests {
    use strum::IntoEnumIterator;

    use super::*;

    /// The most severe workload decides a ConfigRollout's conditions, so it must have the most
    /// severe category too.
    #[test]
    fn severity_order_agrees_with_the_categories() {
        assert!(Reason::iter().map(Reason::get_category).is_sorted());
    }
}

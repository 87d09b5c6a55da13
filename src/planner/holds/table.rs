//! Which holds apply to which kind of delivery.

/// A group of checks, each of which can hold a delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hold {
    /// An annotation of the workload or of a source is invalid.
    Annotations,
    /// The workload cannot be decoded, or a new Pod would lack a required source or key.
    Preconditions,
    /// A restart would not replace the stale Pods, or would not give them the new values.
    Effectiveness,
    /// The workload's controller has yet to observe the last change of its template.
    Generation,
    /// No write is allowed: `mode: observe`, the emergency stop, a suspension, an unknown ledger.
    Stop,
    /// Another workload has failed with this change.
    Halt,
    /// The source is still being edited.
    Settle,
    /// The change needs an approval, or a maintenance window.
    Approval,
    /// The circuit breaker, a rollout in flight, and the backoff for a flapping source.
    RateLimit,
    /// Nodes under pressure would reject the new Pods.
    Nodes,
    /// It waits for the canary, or for its turn.
    Pace,
    /// `--max-concurrent` restarts are in progress.
    Slot,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(test, derive(strum::EnumIter))]
pub enum DeliveryKind {
    /// A restart for a change.
    Restart,
    /// A restart for a change that reverts the one before.
    Revert,
    /// The next eviction of an attempt, or the repetition of a restart that Argo has cancelled.
    Continuation,
    /// A `Continuation` of an attempt that has failed before, and for which others wait.
    Recovery,
    /// A restart of a failed workload for a later change, which may be the fix.
    Remediation,
    /// A patch that restores the previous annotations, so that the old Pods stay.
    Undo,
    /// The eviction of an unready stale Pod, which blocks its controller's rollout.
    Unblock,
    /// An `Unblock` whose replacement Pod would get a later change than the attempt delivers.
    UnblockWithChange,
    /// A write to a Pod that makes its kubelet update the mounted files.
    VolumeRefresh,
    /// A write of the latency annotation alone, or the removal of the sync annotations.
    PodAnnotation,
}

impl DeliveryKind {
    /// The holds that apply, in the order in which they are checked and reported.
    ///
    /// An undo and an unblock remove no ready Pod, and each moment of delay may cost one.
    #[rustfmt::skip]
    pub fn list_holds(self) -> &'static [Hold] {
        use Hold::*;
        match self {
            Self::Restart           => &[Annotations, Preconditions, Effectiveness, Generation, Stop, Halt, Settle, Approval, RateLimit, Nodes, Pace, Slot],
            Self::Revert            => &[Annotations, Preconditions, Effectiveness, Generation, Stop, Halt, Settle, Approval,            Nodes, Pace, Slot],
            Self::Continuation      => &[Annotations, Preconditions, Effectiveness, Generation, Stop, Halt, Settle, Approval,            Nodes,       Slot],
            Self::Recovery          => &[Annotations, Preconditions, Effectiveness, Generation, Stop,       Settle, Approval,            Nodes],
            Self::Remediation       => &[Annotations, Preconditions, Effectiveness, Generation, Stop,       Settle, Approval,            Nodes],
            Self::Undo              => &[Annotations, Preconditions,                Generation, Stop,               Approval],
            Self::Unblock           => &[Annotations, Preconditions,                Generation, Stop],
            Self::UnblockWithChange => &[Annotations, Preconditions,                Generation, Stop,               Approval],
            Self::VolumeRefresh     => &[Annotations,                                           Stop, Halt, Settle, Approval],
            Self::PodAnnotation     => &[Annotations,                                           Stop],
        }
    }

    pub fn is_subject_to(self, hold: Hold) -> bool {
        self.list_holds().contains(&hold)
    }

    /// Whether its write is part of the attempt in progress, and begins no new one.
    pub fn continues_attempt(self) -> bool {
        matches!(
            self,
            Self::Continuation | Self::Recovery | Self::Unblock | Self::UnblockWithChange
        )
    }
}

#[cfg(test)]
mod tests {
    use strum::IntoEnumIterator;

    use super::*;

    #[test]
    fn every_kind_obeys_the_stops_and_reports_holds_in_the_same_order() {
        for kind in DeliveryKind::iter() {
            assert!(kind.is_subject_to(Hold::Annotations), "{kind:?}");
            assert!(kind.is_subject_to(Hold::Stop), "{kind:?}");
            assert!(kind.list_holds().is_sorted(), "{kind:?}");
        }
    }
}

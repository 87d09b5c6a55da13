//! Why a delivery must wait. `table` says which holds apply to it, and `checks` implements them.

mod checks;
mod table;

pub use self::table::{DeliveryKind, Hold};
use super::{
    context::PlanContext,
    ordering::ActiveAttempts,
    requeue::Requeue,
    state::WorkloadState,
    view::{SourceUsage, WorkloadView},
};
use crate::{
    ledger::Attempt,
    model::object::ObjectKey,
    state::{RetrySchedule, WriteRefusal},
};

/// A delivery of the changes of some sources to one workload.
pub struct Delivery<'d, 'a> {
    pub kind: DeliveryKind,
    pub context: &'d PlanContext<'a>,
    pub view: &'d WorkloadView<'a>,
    /// The sources whose changes it delivers.
    pub usages: Vec<&'d SourceUsage<'a>>,
    /// The workload's attempt in progress, if this is a restart.
    pub attempt: Option<&'d Attempt>,
    pub active_attempts: &'d ActiveAttempts<'a>,
}

/// What the last failed write to an object means for the next one.
#[derive(Default)]
pub struct RetryCheck {
    /// The previous write failed.
    pub is_retry: bool,
    /// The backoff has not ended, or the retry is in flight.
    pub must_wait: bool,
    /// The state to report, unless the error counts as transient.
    pub refusal: Option<WorkloadState>,
}

impl Delivery<'_, '_> {
    /// The first hold that applies.
    pub fn find_hold(&self, requeue: &mut Requeue) -> Option<WorkloadState> {
        self.kind
            .list_holds()
            .iter()
            .find_map(|hold| self.check_hold(*hold, requeue))
    }
}

pub fn check_retry(context: &PlanContext, key: &ObjectKey, requeue: &mut Requeue) -> RetryCheck {
    let Some(retry) = context.get_retry_state(key) else {
        return RetryCheck::default();
    };
    RetryCheck {
        is_retry: true,
        must_wait: match retry.schedule {
            RetrySchedule::NotBefore(retry_at) => requeue.schedule_if_future(retry_at),
            RetrySchedule::InFlight => true,
        },
        refusal: retry.refusal.clone().map(|refusal| match refusal {
            WriteRefusal::DisruptionBudget(refusal) => WorkloadState::DisruptionBudget { refusal },
            WriteRefusal::Other(refusal) => WorkloadState::WriteRefused { refusal },
        }),
    }
}

//! The controller's own state: what it has done, as opposed to what it has observed.
//!
//! Only the controller changes it. The planner reads it, and so does the index, to know what to
//! retain.

mod attempts;
pub mod circuit_breaker;
mod retries;

pub use self::{
    attempts::{AttemptEntry, AttemptStore, NamespaceAttempts, WorkloadRef},
    retries::{RetrySchedule, RetryState, WriteRefusal, WriteRetries},
};

#[derive(Debug, Default)]
pub struct ControllerState {
    pub attempts: AttemptStore,
    pub retries: WriteRetries,
}

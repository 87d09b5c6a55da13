//! When a plan must be made again, although no object of its own has changed.

use crate::time::Time;

/// Every check that depends on the time or on a node takes one by `&mut`, and the plan returns it.
pub struct Requeue {
    now: Time,
    /// The earliest time at which a check has another result.
    pub at: Option<Time>,
    /// A change of any node may give a check another result.
    pub on_node_change: bool,
}

impl Requeue {
    pub fn new(now: Time) -> Self {
        Self {
            now,
            at: None,
            on_node_change: false,
        }
    }

    /// Requests a plan at `time`, unless that has passed. Returns whether it is in the future.
    pub(super) fn schedule_if_future(&mut self, time: Time) -> bool {
        if time <= self.now {
            return false;
        }
        self.at = Some(self.at.map_or(time, |earliest| earliest.min(time)));
        true
    }

    /// Whether `deadline` has passed. If not, this requests a plan for when it does.
    pub(super) fn check_expired(&mut self, deadline: Time) -> bool {
        !self.schedule_if_future(deadline)
    }
}

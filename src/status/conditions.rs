//! The Ready, Reconciling and Stalled conditions, which all follow from one reason.

use crate::{
    api::crd::Condition,
    model::config_rollout::{ConfigRolloutEntry, ObservedCondition},
    planner::Reason,
    time::Time,
};

/// Ready always has `message`. The other conditions have it while they are true.
pub fn build_conditions(
    config_rollout: &ConfigRolloutEntry,
    reason: Reason,
    message: &str,
    now: Time,
) -> Vec<Condition> {
    let build_condition = |kind: &str, status: Option<bool>, previous| Condition {
        kind: kind.into(),
        status: format_status(status).into(),
        reason: reason.as_str().into(),
        message: if kind == "Ready" || status == Some(true) {
            message.into()
        } else {
            String::new()
        },
        last_transition_time: get_transition_time(previous, status, now).to_timestamp(),
        observed_generation: Some(config_rollout.generation),
    };
    let previous = config_rollout.status.as_ref();
    let ready_status = reason.get_ready_status();
    let is_reconciling = ready_status == Some(false) && !reason.is_stalled();
    vec![
        build_condition(
            "Ready",
            ready_status,
            previous.and_then(|status| status.ready),
        ),
        build_condition(
            "Reconciling",
            Some(is_reconciling),
            previous.and_then(|status| status.reconciling),
        ),
        build_condition(
            "Stalled",
            Some(reason.is_stalled()),
            previous.and_then(|status| status.stalled),
        ),
    ]
}

fn format_status(status: Option<bool>) -> &'static str {
    match status {
        Some(true) => "True",
        Some(false) => "False",
        None => "Unknown",
    }
}

/// The time of `previous` is kept if it is set and `status` is unchanged.
fn get_transition_time(
    previous: Option<ObservedCondition>,
    status: Option<bool>,
    now: Time,
) -> Time {
    match previous {
        Some(previous)
            if previous.status == status && previous.transitioned_at != Time::default() =>
        {
            previous.transitioned_at
        }
        _ => now.truncate_to_second(),
    }
}

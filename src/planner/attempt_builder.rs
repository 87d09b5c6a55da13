//! Creates the attempt that a write begins or continues.

use std::collections::BTreeSet;

use super::{
    context::PlanContext,
    ordering::{self, PriorHealth},
    view::{SourceUsage, WorkloadView},
};
use crate::{
    intern::Name,
    ledger::{Attempt, AttemptPhase, DeliveredRevision, DeliveryMethod, ProgressMark},
    policy::Pace,
    text::sanitize_and_truncate,
    time::Time,
};

const MAX_DESCRIPTION_BYTES: usize = 120;

/// A new attempt. It inherits the failure of the `previous` one, so the other workloads wait until
/// it has soaked.
pub fn start_attempt<'a>(
    context: &PlanContext<'a>,
    view: &WorkloadView<'a>,
    previous: Option<&Attempt>,
    method: DeliveryMethod,
    health: PriorHealth,
) -> Attempt {
    let previous = previous.filter(|previous| previous.method != DeliveryMethod::External);
    let mut revisions = Vec::new();
    for usage in view.list_managed_usages() {
        revisions.extend(build_delivered_revision(
            context, view, usage, previous, health,
        ));
    }
    Attempt {
        phase: AttemptPhase::Delivering,
        method,
        target_digest: view.target_digest,
        token: None,
        started_at: context.now,
        generation: view.get_generation(),
        revisions,
        was_healthy: health == PriorHealth::Healthy,
        pod_count: view
            .count_active_pods()
            .max(previous.map_or(0, |previous| previous.pod_count)),
        progress: ProgressMark::new(context.now),
        failed_at: previous.and_then(Attempt::get_halt_time),
        has_opened_breaker: previous.is_some_and(|previous| previous.has_opened_breaker),
    }
}

/// `attempt` after a further write, such as its next eviction.
pub fn continue_attempt(attempt: &Attempt, now: Time) -> Attempt {
    let mut attempt = attempt.clone();
    attempt.progress.updated_at = now;
    attempt.phase = attempt
        .phase
        .get_soak()
        .map_or(AttemptPhase::Delivering, AttemptPhase::Soaking);
    attempt
}

/// `None` if the workload is not stale for the source, and `previous` did not deliver it either.
fn build_delivered_revision<'a>(
    context: &PlanContext<'a>,
    view: &WorkloadView<'a>,
    usage: &SourceUsage<'a>,
    previous: Option<&Attempt>,
    health: PriorHealth,
) -> Option<DeliveredRevision> {
    let inherited = previous.and_then(|previous| previous.find_revision(usage.get_source_id()));
    let description = if usage.has_stale_pods() {
        sanitize_and_truncate(&usage.describe_change(), MAX_DESCRIPTION_BYTES).into()
    } else {
        inherited?.description.clone()
    };
    let had_failed = previous.is_some_and(Attempt::is_halting);
    let is_failure_cause =
        !had_failed || inherited.is_some_and(|inherited| inherited.is_failure_cause);

    let mut canary_keys = BTreeSet::new();
    if let Some(inherited) = inherited {
        canary_keys.extend(inherited.canary_keys.iter().cloned());
    }
    let can_be_canary =
        health == PriorHealth::Healthy && is_failure_cause && usage.has_stale_pods();
    if can_be_canary && usage.get_source().policy.pace == Pace::Canary {
        canary_keys.extend(ordering::list_unverified_keys(context, view, usage).map(Name::from));
    }

    // It joins a round that delivers the same values, so that irrelevant writes add no rounds.
    let revision = match view.list_current_rounds(context, usage).last() {
        Some(round) => round.revision,
        None => usage.get_ledger().get_latest().number,
    };
    Some(DeliveredRevision {
        source: usage.get_source_id().clone(),
        revision,
        description,
        canary_keys: canary_keys.into_iter().collect(),
        is_failure_cause,
    })
}

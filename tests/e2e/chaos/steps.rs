//! The steps that make up a chaos round.

use super::sources::WriteMethod;
use crate::support::Random;

#[derive(Clone, Copy, Debug)]
pub enum Step {
    Action(Action),
    ProcessFault(ProcessFault),
    ProxyFault(ProxyFault),
}

/// A change to a source, a workload or a Pod.
#[derive(Clone, Copy, Debug)]
pub enum Action {
    Edit(WriteMethod),
    ToggleOptionalKey,
    WriteBurst,
    WriteExtraSource,
    DeleteSourceUnwatched,
    RemovePods,
    Scale,
    KillContainer,
}

/// The termination of the operator or the API server.
#[derive(Clone, Copy, Debug)]
pub enum ProcessFault {
    KillOperator,
    /// Kills the operator, and edits a source around a Pod's start before the next operator starts.
    EditWithoutOperator,
    StopOperator,
    RestartApiServer,
}

/// A fault that the proxy injects between the operator and the API server.
#[derive(Clone, Copy, Debug)]
pub enum ProxyFault {
    DisconnectWatches,
    ExpireWatches,
    Delay,
    /// Some writes fail for a few seconds, so that an operator is killed with unrecorded work.
    WriteOutage,
    Reject(u16),
    FailAfterCommit(u16),
}

/// Each step, and how often it occurs in a round. Reordering changes what a `SEED` generates.
const STEP_COUNTS: [(Step, usize); 21] = [
    (Step::Action(Action::Edit(WriteMethod::Patch)), 2),
    (Step::Action(Action::Edit(WriteMethod::ClientSideApply)), 2),
    (Step::Action(Action::Edit(WriteMethod::ServerSideApply)), 1),
    (
        Step::Action(Action::Edit(WriteMethod::ServerSideApplyStringData)),
        2,
    ),
    (Step::Action(Action::Edit(WriteMethod::Replace)), 1),
    (
        Step::Action(Action::Edit(WriteMethod::ResetManagedFields)),
        1,
    ),
    (Step::Action(Action::ToggleOptionalKey), 2),
    (Step::Action(Action::WriteBurst), 1),
    (Step::Action(Action::WriteExtraSource), 1),
    (Step::Action(Action::DeleteSourceUnwatched), 1),
    (Step::Action(Action::RemovePods), 2),
    (Step::Action(Action::Scale), 2),
    (Step::Action(Action::KillContainer), 2),
    (Step::ProcessFault(ProcessFault::KillOperator), 2),
    (Step::ProcessFault(ProcessFault::EditWithoutOperator), 1),
    (Step::ProcessFault(ProcessFault::StopOperator), 1),
    (Step::ProxyFault(ProxyFault::WriteOutage), 1),
    (Step::ProcessFault(ProcessFault::RestartApiServer), 1),
    (Step::ProxyFault(ProxyFault::DisconnectWatches), 2),
    (Step::ProxyFault(ProxyFault::ExpireWatches), 2),
    (Step::ProxyFault(ProxyFault::Delay), 3),
];

/// Returns the steps of one round in random order. Every round has the same steps.
pub fn shuffle_steps(random: &mut Random) -> Vec<Step> {
    let mut steps = Vec::new();
    for (step, count) in STEP_COUNTS {
        steps.extend(vec![step; count]);
    }
    for status_code in [409, 410, 429, 500] {
        steps.push(Step::ProxyFault(ProxyFault::Reject(status_code)));
        steps.push(Step::ProxyFault(ProxyFault::FailAfterCommit(status_code)));
    }
    let mut shuffled = Vec::new();
    while !steps.is_empty() {
        let index = random.generate_below(steps.len());
        shuffled.push(steps.swap_remove(index));
    }
    shuffled
}

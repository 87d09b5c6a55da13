//! The subcommands, and the parts that several of them share.

mod approve;
mod coverage;
mod enable;
mod explain;
mod history;
mod plan;
mod preview;
mod scan;
mod status;
mod status_snapshot;
mod suspend;
mod verdict;

use self::{enable::OptInChange, suspend::SuspensionChange};
use super::{ExitStatus, Result, args::Command, session::Session};
use crate::{api::crd::WorkloadStatus, planner::Reason};

pub async fn run_command(session: &Session, command: Command) -> Result<ExitStatus> {
    match &command {
        Command::Scan(args) => scan::run_scan(session, args).await,
        Command::Plan(args) => plan::run_plan(session, args).await,
        Command::Status(args) => status::run_status(session, args).await,
        Command::Explain(args) => explain::run_explain(session, args).await,
        Command::History(args) => history::run_history(session, args).await,
        Command::Enable(args) => enable::set_opt_in(session, args, OptInChange::Enable).await,
        Command::Disable(args) => enable::set_opt_in(session, args, OptInChange::Disable).await,
        Command::Approve(args) => approve::run_approve(session, args).await,
        Command::Suspend(args) => {
            suspend::set_suspension(session, args, SuspensionChange::Suspend).await
        }
        Command::Resume(args) => {
            suspend::set_suspension(session, args, SuspensionChange::Resume).await
        }
    }
}

/// Whether the state that a status shows for `workload` is one of `reasons`.
fn has_reason(workload: &WorkloadStatus, reasons: &[Reason]) -> bool {
    let reason = workload.state.parse();
    reason.is_ok_and(|reason| reasons.contains(&reason))
}

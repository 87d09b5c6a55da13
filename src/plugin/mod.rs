//! `kubectl configrollout`.
//!
//! The plugin has no staleness or restart rules of its own. `cluster_state` lists the cluster into
//! the operator's index and runs its planner, and `simulation` runs its controller over proposed
//! writes. Each of the `commands` builds one report, which `output` prints as text, JSON or YAML.

mod args;
mod cluster_state;
mod commands;
mod completion;
mod discovery;
mod manifest;
mod output;
mod session;
mod simulation;

use std::process::ExitCode;

use clap::Parser;
use tracing_subscriber::{
    filter::{LevelFilter, Targets},
    prelude::*,
};

use self::{args::Cli, session::Session};

type Result<T, E = Box<dyn std::error::Error>> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum ExitStatus {
    Success = 0,
    Findings = 1,
    /// clap also exits with 2, on a usage error.
    Error = 2,
    Timeout = 3,
}

/// Runs the command line of this process.
pub async fn main() -> ExitCode {
    if let Some(arguments) = completion::get_requested_arguments() {
        completion::print_candidates(arguments).await;
        return ExitCode::SUCCESS;
    }
    init_logging();
    let status = run_cli(Cli::parse()).await.unwrap_or_else(|error| {
        output::print_stderr("error", &error.to_string());
        ExitStatus::Error
    });
    ExitCode::from(status as u8)
}

async fn run_cli(cli: Cli) -> Result<ExitStatus> {
    let session = Session::new(cli.options)?;
    commands::run_command(&session, cli.command).await
}

/// Logs this crate's warnings, such as the one for an object that cannot be decoded. Log lines of
/// libraries are dropped, because they may quote a response body. So are those of the controller,
/// which describe a simulation.
fn init_logging() {
    let stderr_layer = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false)
        .with_ansi(false)
        .without_time();
    let targets = Targets::new()
        .with_target("configrollout", LevelFilter::WARN)
        .with_target("configrollout::controller", LevelFilter::OFF);
    tracing_subscriber::registry()
        .with(stderr_layer)
        .with(targets)
        .init();
}

//! The operator's process, which connects the controller to the API server, the clock, the Lease
//! and signals.
//!
//! `run` starts the process, and `event_loop` then drives the controller until shutdown. The
//! watchers, the writes, the leader election and the HTTP server are tasks on the same thread.

mod args;
mod event_loop;
mod leader_election;
mod logging;
mod metrics;
mod replay;
mod run;
mod server;
mod signal;

use std::{error::Error, io::Write, process::ExitCode};

use clap::Parser;

use self::args::{Args, Command};
use crate::api::crd;

/// The entry point of the `configrollout` binary.
#[tokio::main(flavor = "current_thread")]
pub async fn main() -> ExitCode {
    let Args { settings, command } = Args::parse();
    logging::init_logging(settings.log_format, settings.log_level);
    let result = match command {
        Some(Command::Crd) => print_crd(),
        None => run::run_operator(settings).await.map_err(Into::into),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error}");
            ExitCode::FAILURE
        }
    }
}

fn print_crd() -> Result<(), Box<dyn Error>> {
    let yaml = crd::render_manifest()?;
    Ok(std::io::stdout().write_all(yaml.as_bytes())?)
}

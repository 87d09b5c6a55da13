//! The operator's command line. Its flags are the fields of [`Settings`].

use clap::{Parser, Subcommand};

use crate::settings::Settings;

/// Restarts exactly the containers that run stale ConfigMap or Secret values.
#[derive(Parser)]
#[command(version)]
pub struct Args {
    #[command(flatten)]
    pub settings: Settings,
    #[command(subcommand)]
    pub command: Option<Command>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Print the ConfigRollout CRD
    Crd,
}

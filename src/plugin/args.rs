//! The command line. clap derives flags from the field names, and help text from the doc comments.

use std::{fmt, path::PathBuf, time::Duration};

use clap::{ArgAction, Args, Parser, Subcommand, ValueEnum, ValueHint};
use kube::{CustomResourceExt, Resource};

use super::Result;
use crate::{
    api::{
        crd::ConfigRollout,
        id::{SourceId, SourceKind, WorkloadId},
        kind::{KINDS, WorkloadKind},
    },
    policy::parse_bool,
    settings::parse_namespace,
    time::parse_duration,
};

const MAX_NAME_LENGTH: usize = 253;

/// See what runs stale config, what a change would restart, and why.
#[derive(Parser)]
#[command(
    name = "kubectl-configrollout",
    bin_name = "kubectl configrollout",
    version,
    after_help = "Exit codes: 0 success, 1 findings (stale, halted), 2 error, 3 timeout."
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub options: GlobalOptions,
}

#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub struct GlobalOptions {
    /// The namespace [default: the context's]
    #[arg(short, long, global = true, value_parser = parse_namespace)]
    pub namespace: Option<String>,
    /// json, yaml or wide
    #[arg(
        short,
        long,
        global = true,
        ignore_case = true,
        hide_possible_values = true,
        value_name = "FORMAT"
    )]
    pub output: Option<OutputFormat>,
    /// The kubeconfig file to use
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use
    #[arg(long, global = true)]
    pub context: Option<String>,
    /// The kubeconfig cluster to use
    #[arg(long, global = true)]
    pub cluster: Option<String>,
    /// The kubeconfig user to use
    #[arg(long, global = true)]
    pub user: Option<String>,
    /// A user to impersonate
    #[arg(long = "as", global = true, value_name = "USER")]
    pub as_user: Option<String>,
    /// A group to impersonate; may be repeated
    #[arg(long, global = true, requires = "as_user", value_name = "GROUP")]
    pub as_group: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum OutputFormat {
    Json,
    Yaml,
    Wide,
}

#[derive(Subcommand)]
pub enum Command {
    /// List workloads that are stale or could not restart; needs no operator
    Scan(ScanArgs),
    /// Show what applying ConfigMaps, Secrets and workloads would restart
    Plan(PlanArgs),
    /// Wait until the source's current content has reached every Pod
    Status(StatusArgs),
    /// Show the verdicts and the evidence for a workload, Pod or source
    Explain(ResourceArgs),
    /// List a source's revisions, and what they restarted
    History(ResourceArgs),
    /// Opt a source or workload in, and show the effects
    Enable(EnableArgs),
    /// Opt a source or workload out, and show the effects
    Disable(EnableArgs),
    /// Approve the current revision, for manual mode and unverified Pods
    Approve(ApproveArgs),
    /// Hold the restarts for one source, or for all
    Suspend(SuspendArgs),
    /// Clear a suspension, or the emergency stop and the breaker
    Resume(SuspendArgs),
}

#[derive(Args)]
pub struct ScanArgs {
    /// Scan every namespace
    #[arg(short = 'A', long)]
    pub all_namespaces: bool,
}

#[derive(Args)]
pub struct PlanArgs {
    /// A file, a directory, or - for stdin; may be repeated
    #[arg(short, long, required = true, value_delimiter = ',', value_hint = ValueHint::AnyPath)]
    pub filename: Vec<PathBuf>,
    /// Read subdirectories too
    #[arg(short = 'R', long)]
    pub recursive: bool,
    /// Predict a server-side apply, by a dry run
    #[arg(long)]
    pub server_side: bool,
    /// The field manager of the server-side apply
    #[arg(
        long,
        default_value = "kubectl",
        requires = "server_side",
        value_name = "NAME"
    )]
    pub field_manager: String,
    /// Let the server-side apply take ownership of keys from other managers
    #[arg(long, requires = "server_side")]
    pub force_conflicts: bool,
}

#[derive(Args)]
pub struct StatusArgs {
    #[command(flatten)]
    pub resource: ResourceArgs,
    /// The maximum time to wait; 0 for no timeout
    #[arg(long, default_value = "0", value_parser = parse_duration)]
    pub timeout: Duration,
    /// With false, show the status and return
    #[arg(
        short,
        long,
        num_args = 0..=1,
        require_equals = true,
        default_missing_value = "true",
        default_value = "true",
        action = ArgAction::Set,
        value_parser = parse_bool,
        value_name = "BOOL"
    )]
    pub watch: bool,
}

#[derive(Args)]
pub struct EnableArgs {
    #[command(flatten)]
    pub resource: ResourceArgs,
    #[command(flatten)]
    pub write: DryRunArgs,
}

#[derive(Args)]
pub struct ApproveArgs {
    #[command(flatten)]
    pub resource: ResourceArgs,
    /// Fail unless this is the current revision
    #[arg(long)]
    pub revision: Option<u32>,
    /// Also override maintenance windows and halts
    #[arg(long)]
    pub force: bool,
    #[command(flatten)]
    pub write: DryRunArgs,
}

#[derive(Args)]
pub struct SuspendArgs {
    /// NAME of a ConfigMap, or secret/NAME
    #[arg(num_args = 1..=2, value_name = "NAME", required_unless_present = "all")]
    pub words: Vec<String>,
    /// The emergency stop: every source in every namespace
    #[arg(long, conflicts_with = "words")]
    pub all: bool,
    /// The operator's namespace, if it is not discovered
    #[arg(long, conflicts_with = "words", value_parser = parse_namespace, value_name = "NAMESPACE")]
    pub operator_namespace: Option<String>,
}

#[derive(Args)]
pub struct DryRunArgs {
    /// Only show the effects: client sends no write, and server has the API server validate it
    #[arg(
        long,
        num_args = 0..=1,
        require_equals = true,
        default_missing_value = "client",
        default_value = "none",
        action = ArgAction::Set,
        hide_default_value = true,
        hide_possible_values = true,
        value_name = "STRATEGY"
    )]
    pub dry_run: DryRun,
}

/// kubectl's `--dry-run`, with its deprecated boolean values.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum DryRun {
    #[value(alias = "false")]
    None,
    #[value(alias = "true")]
    Client,
    Server,
}

#[derive(Args)]
pub struct ResourceArgs {
    /// NAME of a ConfigMap, KIND/NAME, or KIND NAME
    #[arg(num_args = 1..=2, value_name = "NAME", required = true)]
    pub words: Vec<String>,
}

/// The object that a command's positional arguments name.
#[derive(Debug, PartialEq, Eq)]
pub enum Target {
    Source(SourceId),
    /// Also a Pod. A kind that is not in the registry keeps the spelling of the argument.
    Workload(WorkloadId),
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Source(id) => id.fmt(formatter),
            Self::Workload(id) => id.fmt(formatter),
        }
    }
}

/// The `KIND` of a `KIND/NAME` argument.
pub enum TargetKind {
    ConfigRollout,
    Source(SourceKind),
    Workload(&'static WorkloadKind),
}

impl TargetKind {
    /// Accepts a singular, plural or short name in any case, with an optional `.group` suffix.
    pub fn parse(argument: &str) -> Option<Self> {
        let without_group = argument.split('.').next()?.to_lowercase();
        let singular = without_group.strip_suffix('s').unwrap_or(&without_group);
        let is_match = |name: &str, short_name: Option<&str>| {
            name.eq_ignore_ascii_case(singular) || short_name == Some(&without_group)
        };
        let short_name = ConfigRollout::shortnames().first().copied();
        if is_match(&ConfigRollout::kind(&()), short_name) {
            return Some(Self::ConfigRollout);
        }
        for kind in SourceKind::ALL {
            if is_match(&kind.to_string(), kind.get_short_name()) {
                return Some(Self::Source(kind));
            }
        }
        KINDS
            .iter()
            .find(|kind| is_match(kind.name, kind.short_name))
            .map(Self::Workload)
    }
}

/// Parses `NAME`, `KIND/NAME` or `KIND NAME`. A bare `NAME` is that of a ConfigRollout.
pub fn parse_target(words: &[String]) -> Result<Target> {
    let trimmed_words: Vec<_> = words.iter().map(|word| word.trim()).collect();
    let argument = trimmed_words.join("/");
    let default_kind = ConfigRollout::kind(&());
    let (kind, name) = argument
        .split_once('/')
        .unwrap_or((&default_kind, &argument));
    let name = name.to_lowercase();
    if !is_valid_name(&name) {
        return Err(format!(
            "\"{name}\" is not a name: use letters, digits, - and ., as in deployment/api"
        )
        .into());
    }
    Ok(match TargetKind::parse(kind) {
        Some(TargetKind::ConfigRollout) => {
            Target::Source(SourceId::list_for_config_rollout(&name).remove(0))
        }
        Some(TargetKind::Source(kind)) => Target::Source(SourceId::new(kind, name)),
        Some(TargetKind::Workload(kind)) => Target::Workload(WorkloadId::new(kind.name, name)),
        None => Target::Workload(WorkloadId::new(kind, name)),
    })
}

/// As [`parse_target`], for commands that accept no workload.
pub fn parse_source(words: &[String]) -> Result<SourceId> {
    match parse_target(words)? {
        Target::Source(id) => Ok(id),
        Target::Workload(id) => Err(format!(
            "{id} is not a ConfigMap or a Secret; `explain` shows the sources of a workload"
        )
        .into()),
    }
}

/// Whether `name` is a DNS subdomain, as Kubernetes requires for most objects.
pub fn is_valid_name(name: &str) -> bool {
    let is_valid_label = |label: &str| {
        let has_valid_characters = label
            .bytes()
            .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
        has_valid_characters
            && !label.is_empty()
            && !label.starts_with('-')
            && !label.ends_with('-')
    };
    name.len() <= MAX_NAME_LENGTH && name.split('.').all(is_valid_label)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parse_target_accepts_the_resource_syntax_of_kubectl() {
        for (arguments, expected) in [
            ("app", Some("ConfigMap/app")),
            ("cm/secret.db", Some("ConfigMap/secret.db")),
            ("ConfigMaps App", Some("ConfigMap/app")),
            ("secret.db", Some("Secret/db")),
            ("cro/secret.db", Some("Secret/db")),
            ("secrets/db", Some("Secret/db")),
            ("deployment.apps/api", Some("Deployment/api")),
            ("sts db", Some("StatefulSet/db")),
            ("DS/agent", Some("DaemonSet/agent")),
            ("po/api-1", Some("Pod/api-1")),
            ("CloneSet/api", Some("CloneSet/api")),
            ("cm/", None),
            ("cm/../secrets", None),
            ("app?watch=1", None),
        ] {
            let words: Vec<_> = arguments.split(' ').map(String::from).collect();
            let target = parse_target(&words).ok().map(|target| target.to_string());
            assert_eq!(target.as_deref(), expected, "{arguments}");
        }
    }
}

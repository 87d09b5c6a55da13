//! The operator's flags.

use std::{collections::BTreeSet, net::SocketAddr, time::Duration};

use clap::{ArgAction, Parser, ValueEnum};
use tracing::Level;

use crate::{
    api::id::SourceKind,
    policy::{Mode, ReloaderSupport, parse_bool, parse_choice},
    time::{format_duration, parse_duration},
};

#[derive(Clone, Debug, Parser)]
pub struct Settings {
    /// The least strict mode that any source or workload may have
    #[arg(
        long,
        env = "CONFIGROLLOUT_MODE",
        default_value = "auto",
        value_parser = parse_choice::<Mode>,
        value_name = "auto|manual|observe"
    )]
    pub mode: Mode,

    /// How long a source must be unchanged before restarts begin, unless its annotation is set
    #[arg(long, env = "CONFIGROLLOUT_SETTLE", default_value = "2s", value_parser = parse_duration)]
    pub settle: Duration,

    /// The kubelets' syncFrequency
    #[arg(
        long,
        env = "CONFIGROLLOUT_KUBELET_SYNC_PERIOD",
        default_value = "60s",
        value_parser = parse_duration
    )]
    pub kubelet_sync_period: Duration,

    /// How long a restart may make no progress, for workloads without a progressDeadlineSeconds
    #[arg(
        long,
        env = "CONFIGROLLOUT_PROGRESS_DEADLINE",
        default_value = "10m",
        value_parser = parse_duration
    )]
    pub progress_deadline: Duration,

    /// The maximum number of workloads restarting at once, cluster-wide; 0 for no limit
    #[arg(long, env = "CONFIGROLLOUT_MAX_CONCURRENT", default_value_t = 20)]
    pub max_concurrent: usize,

    /// Watch only these namespaces, comma-separated
    #[arg(
        long,
        env = "CONFIGROLLOUT_NAMESPACES",
        value_delimiter = ',',
        value_parser = parse_namespace
    )]
    namespaces: Vec<String>,

    /// Follow Secrets too [default: as --reloader-annotations]
    #[arg(
        long,
        env = "CONFIGROLLOUT_SECRETS",
        num_args = 0..=1,
        default_missing_value = "true",
        value_parser = parse_bool,
        value_name = "BOOL"
    )]
    pub secrets: Option<bool>,

    /// Follow every source that a workload uses, without annotations
    #[arg(
        long,
        env = "CONFIGROLLOUT_FOLLOW_ALL",
        num_args = 0..=1,
        default_missing_value = "true",
        default_value = "false",
        action = ArgAction::Set,
        value_parser = parse_bool,
        value_name = "BOOL"
    )]
    pub follow_all: bool,

    /// Honour Reloader's annotations
    #[arg(
        long,
        env = "CONFIGROLLOUT_RELOADER_ANNOTATIONS",
        num_args = 0..=1,
        default_missing_value = "true",
        default_value = "false",
        action = ArgAction::Set,
        value_parser = parse_bool,
        value_name = "BOOL"
    )]
    pub reloader_annotations: bool,

    /// Act only while holding a Lease, so that several replicas can run
    #[arg(
        long,
        env = "CONFIGROLLOUT_LEADER_ELECT",
        num_args = 0..=1,
        default_missing_value = "true",
        default_value = "false",
        action = ArgAction::Set,
        value_parser = parse_bool,
        value_name = "BOOL"
    )]
    pub leader_elect: bool,

    /// The Lease's name, in the operator's namespace
    #[arg(
        long,
        env = "CONFIGROLLOUT_LEASE_NAME",
        default_value = "configrollout"
    )]
    pub lease_name: String,

    /// Serve /healthz, /readyz and /metrics on this address, for example 0.0.0.0:8080
    #[arg(long, env = "CONFIGROLLOUT_LISTEN", value_parser = parse_address)]
    pub listen: Option<SocketAddr>,

    /// The format of log lines
    #[arg(
        long,
        env = "CONFIGROLLOUT_LOG_FORMAT",
        default_value = "text",
        ignore_case = true
    )]
    pub log_format: LogFormat,

    /// The minimum severity of logged lines
    #[arg(
        long,
        env = "CONFIGROLLOUT_LOG_LEVEL",
        default_value = "info",
        value_parser = parse_level,
        value_name = "error|warn|info|debug|trace"
    )]
    pub log_level: Level,

    /// The namespace of the operator's own objects: the kubeconfig context's, or the service
    /// account's.
    #[arg(skip)]
    pub own_namespace: String,

    /// Identifies this process, in the Lease and in statuses.
    #[arg(skip)]
    pub instance: String,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

impl Settings {
    pub fn follows_secrets(&self) -> bool {
        self.secrets.unwrap_or(self.reloader_annotations)
    }

    pub fn get_reloader_support(&self) -> ReloaderSupport {
        if self.reloader_annotations {
            ReloaderSupport::Enabled
        } else {
            ReloaderSupport::Disabled
        }
    }

    /// The plugin's index has Secrets even if the operator does not watch them, so every stage that
    /// reads a source checks this.
    pub fn watches_source_kind(&self, kind: SourceKind) -> bool {
        kind == SourceKind::ConfigMap || self.follows_secrets()
    }

    /// The watched namespaces. Empty if the whole cluster is watched.
    pub fn list_namespaces(&self) -> BTreeSet<&str> {
        self.namespaces
            .iter()
            .map(String::as_str)
            .filter(|name| !name.is_empty())
            .collect()
    }

    /// Whether `--follow-all` applies to `namespace`. It skips `kube-system` and the operator's
    /// namespace unless `--namespaces` lists them.
    pub fn follows_all_in(&self, namespace: &str) -> bool {
        let is_exempt = namespace == "kube-system" || namespace == self.own_namespace;
        self.follow_all && (!is_exempt || self.namespaces.iter().any(|name| name == namespace))
    }

    /// Formats the flags that affect decisions in `namespace`, as a command line.
    pub fn format_flags(&self, namespace: &str) -> String {
        let flags = format!(
            "--mode={} --settle={} --kubelet-sync-period={} --progress-deadline={} \
             --max-concurrent={} --secrets={} --follow-all={} --reloader-annotations={}",
            self.mode.as_str(),
            format_duration(self.settle),
            format_duration(self.kubelet_sync_period),
            format_duration(self.progress_deadline),
            self.max_concurrent,
            self.follows_secrets(),
            self.follow_all,
            self.reloader_annotations
        );
        if self.list_namespaces().is_empty() {
            flags
        } else {
            format!("{flags} --namespaces={namespace}")
        }
    }

    /// The maximum time until a kubelet updates a mounted file: its sync period, plus up to 50%
    /// jitter.
    pub fn get_max_sync_latency(&self) -> Duration {
        self.kubelet_sync_period * 3 / 2
    }

    /// Formats the sync period and the maximum sync latency, as in `60s-90s`.
    pub fn format_sync_range(&self) -> String {
        format!(
            "{}s-{}s",
            self.kubelet_sync_period.as_secs(),
            self.get_max_sync_latency().as_secs_f64().ceil()
        )
    }
}

pub fn parse_namespace(text: &str) -> Result<String, &'static str> {
    let name = text.trim().to_lowercase();
    let is_valid = name.len() <= 63
        && name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    if !is_valid {
        return Err("a namespace's name has up to 63 letters, digits and dashes");
    }
    Ok(name)
}

fn parse_level(text: &str) -> Result<Level, &'static str> {
    text.trim()
        .to_lowercase()
        .replace("warning", "warn")
        .parse()
        .or(Err("use one of error, warn, info, debug, trace"))
}

/// `:8080` listens on every interface, as in other operators.
fn parse_address(text: &str) -> Result<SocketAddr, std::net::AddrParseError> {
    let text = text.trim();
    if text.starts_with(':') {
        format!("0.0.0.0{text}").parse()
    } else {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn log_level_is_normalized_and_invalid_values_are_rejected() {
        let parse_flag = |text| {
            Settings::try_parse_from(["configrollout", "--log-level", text])
                .map(|settings| settings.log_level)
        };
        assert_eq!(
            [" DEBUG\n", "Warning"].map(|text| parse_flag(text).ok()),
            [Some(Level::DEBUG), Some(Level::WARN)]
        );
        for text in ["inof", "", "info,kube=debug"] {
            assert!(
                parse_flag(text)
                    .unwrap_err()
                    .to_string()
                    .contains("use one of error, warn"),
                "{text}"
            );
        }
    }
}

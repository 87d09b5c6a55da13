//! The benchmark that `make bench` runs; docs/performance.md describes the method. The arguments
//! are the directory of the release build and the names of the groups to run (default: all). Each
//! group runs in a new cluster.

#[allow(dead_code, unused_imports)]
#[path = "../../tests/support/mod.rs"]
mod support;

mod cluster_spec;
mod files;
mod latency;
mod manifests;
mod memory;
mod mock_server;
mod populate;
mod process;
mod scale;
mod table;
mod template;
mod watch;
mod writes;

use std::env;
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::sync::LazyLock;

/// Each group's name in `ROWS`, and the function that prints its rows.
const GROUPS: [(&str, fn()); 16] = [
    ("latency", latency::measure_patch_latency),
    ("files", files::measure_file_latency),
    ("empty", memory::measure_empty_cluster),
    ("config", memory::measure_unfollowed_sources),
    ("pods", memory::measure_pods),
    ("writes", writes::measure_writes),
    ("limit", scale::measure_kubernetes_limit),
    ("consumers", scale::measure_consumers),
    ("sources", scale::measure_sources),
    ("large", scale::measure_large_sources),
    ("keys", scale::measure_keys),
    ("prefixes", scale::measure_prefixes),
    ("mounts", scale::measure_mounts),
    ("replicas", scale::measure_replicas),
    ("namespaces", scale::measure_namespaces),
    ("nodes", scale::measure_nodes),
];

/// Set to a group's name when this program runs itself inside that group's cluster.
const GROUP_VARIABLE: &str = "BENCH_GROUP";

fn main() -> ExitCode {
    if let Ok(group) = env::var(GROUP_VARIABLE) {
        run_group(&group);
        return ExitCode::SUCCESS;
    }
    let all_groups = GROUPS.map(|(name, _)| name);
    let selected_groups = parse_group_arguments();
    for group in &selected_groups {
        if !all_groups.contains(&group.as_str()) {
            let choices = all_groups.join(" ");
            eprintln!("unknown group {group:?} in ROWS; expected one of: {choices}");
            return ExitCode::from(2);
        }
    }
    table::print_header();
    let mut exit_code = ExitCode::SUCCESS;
    for group in all_groups {
        if !selected_groups.is_empty() && !selected_groups.iter().any(|name| name == group) {
            continue;
        }
        if !build_cluster_command(group).status().unwrap().success() {
            eprintln!("group {group} failed");
            exit_code = ExitCode::FAILURE;
        }
    }
    exit_code
}

fn get_release_path(program: &str) -> PathBuf {
    let release_directory = env::args().nth(1).expect("run this with `make bench`");
    PathBuf::from(release_directory).join(program)
}

/// Group names are case-insensitive, and separated by spaces or commas.
fn parse_group_arguments() -> Vec<String> {
    let mut groups = Vec::new();
    // Cargo appends `--bench`.
    for argument in env::args().skip(2).filter(|argument| argument != "--bench") {
        let names = argument.split([' ', ',']).filter(|name| !name.is_empty());
        groups.extend(names.map(str::to_lowercase));
    }
    groups
}

/// Returns a command that starts a cluster, and runs this program in it for `group`.
fn build_cluster_command(group: &str) -> Command {
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/cluster.sh"));
    command.arg("run");
    // Only `files` needs a kubelet and controllers.
    if group != "files" {
        command.arg("api");
    }
    command.args(env::args()).env(GROUP_VARIABLE, group);
    command
}

fn run_group(group: &str) {
    support::install_crds();
    // The client's initializer calls `block_on`, which panics inside a future.
    LazyLock::force(&support::cluster::CLIENT);
    for (name, measure) in GROUPS {
        if name == group {
            measure();
        }
    }
}

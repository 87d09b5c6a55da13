//! The operator against a real API server and kubelet. `make test` runs these; for a few at a time:
//!
//! ```text
//! scripts/cluster.sh up
//! scripts/cluster.sh exec cargo test --test e2e volumes:: -- --test-threads 10
//! ```

#![expect(
    clippy::too_many_lines,
    reason = "a scenario reads best as one sequence"
)]

#[allow(dead_code)]
#[path = "../support/mod.rs"]
mod support;

mod annotations;
mod api_faults;
mod argo;
mod canary;
mod change_time;
mod chaos;
mod consumers;
mod control;
mod controllers;
mod delayed_volume_sync;
mod downward_api;
mod eviction;
mod failover;
mod gitops;
mod halts;
mod http_endpoint;
mod initial_list;
mod injection;
mod install;
mod irrelevant_writes;
mod large_sources;
mod lost_ledger;
mod missing_references;
mod monitoring;
mod namespace_scope;
mod no_restarts;
mod nodes;
mod opt_in;
mod plugin;
mod redaction;
mod reloader;
mod reporting;
mod resolver;
mod restart_evidence;
mod restarts;
mod secrets;
mod stalled;
mod startup;
mod stored;
mod volumes;

//! Seeded chaos rounds: edits, scaling and container kills, while the operator and the API server
//! fail.
//!
//! `make test` runs one round. `make chaos` runs rounds until `FAULTS` faults have been injected.
//! `SEED` determines the steps and the pauses between them, but not how they interleave with the
//! cluster's own controllers.

mod actions;
mod counters;
mod fixture;
mod invariants;
mod replicas;
mod round;
mod sources;
mod steps;
mod unverified;
mod workloads;

use std::fs::File;
use std::io::Write;

use crate::support::*;

/// The cluster has one etcd, so resourceVersions order the writes to objects of all kinds.
fn get_resource_version(object: &Value) -> u64 {
    get_text(&object["metadata"]["resourceVersion"])
        .parse()
        .unwrap()
}

/// Returns the `name` of `kind/name`.
fn get_name(id: &str) -> &str {
    api::split_id(id).1
}

/// Appends `message` to `chaos.log`, which a failed test prints together with the operator's log.
fn write_log(context: &TestContext, message: &str) {
    let mut log = File::options()
        .create(true)
        .append(true)
        .open(context.work_directory.join("chaos.log"))
        .unwrap();
    writeln!(log, "{:.6} {message}", jiff::Timestamp::now()).unwrap();
}

mod exclusive {
    use super::counters::Counters;
    use super::round::run_chaos_round;
    use super::*;

    #[test]
    fn every_container_converges_with_no_extra_rollout_and_no_false_ready() {
        let min_fault_count = std::env::var("FAULTS")
            .map_or(1, |count| count.parse().expect("FAULTS must be an integer"));
        let mut random = Random::from_env();
        let mut counters = Counters::default();
        // Every second round has a standby replica. The first has none, because each kill of a
        // leader adds the Lease duration of 15 s.
        for replica_count in [1, 2].into_iter().cycle() {
            run_chaos_round(
                &TestContext::new_exclusive(),
                replica_count,
                &mut random,
                &mut counters,
            );
            counters.add("rounds", 1);
            println!("{} faults so far", counters.count_faults());
            if counters.count_faults() >= min_fault_count {
                break;
            }
        }
        counters.print();
    }
}

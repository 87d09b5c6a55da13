//! The assertions that several properties share.

use proptest::prelude::*;

use super::{
    model::{CONFIG_MAP, SECRET},
    simulation::{Faults, Simulation},
};
use crate::fake_cluster::{DeliveryOrder, PatchKind, WatchRecovery, Write};

pub const EMPTY: [&str; 0] = [];

/// Ends every fault except `rejects_replays`, and asserts that all containers become current and
/// that the oracle has found no violation.
pub fn assert_converges(simulation: &mut Simulation) -> Result<(), TestCaseError> {
    simulation.faults = Faults {
        rejects_replays: simulation.faults.rejects_replays,
        ..Faults::default()
    };
    simulation.reconnect_watches(DeliveryOrder::SourcesFirst, WatchRecovery::Resume);
    if !simulation.cluster.has_leader() {
        simulation.start_leader();
    }
    let has_converged = simulation.run_until_ready();
    let messages = [CONFIG_MAP, SECRET]
        .map(|source| simulation.get_ready_condition(source)["message"].to_string());
    prop_assert_eq!(&simulation.oracle.violations, &EMPTY);
    prop_assert!(has_converged, "{messages:?}");
    prop_assert_eq!(simulation.model.list_stale_deployments(), EMPTY);
    Ok(())
}

/// Asserts that no Deployment has more rollouts than changes of its values plus approvals.
pub fn assert_restart_counts(simulation: &Simulation) -> Result<(), TestCaseError> {
    for deployment in &simulation.model.deployments {
        let name = deployment.get_name();
        // An undo keeps the old Pods, so it does not deliver the revert to a Pod whose container
        // has restarted meanwhile. Each undo may therefore need one more rollout.
        let undo_count = count_undos(&simulation.writes, name);
        let limit = deployment.change_times.len() as u32 + simulation.oracle.approval_count;
        prop_assert!(
            undo_count <= limit && deployment.patch_count <= limit + undo_count,
            "{name} has {} rollouts and {undo_count} undos, with a limit of {limit}",
            deployment.patch_count
        );
    }
    Ok(())
}

fn count_undos(writes: &[Write], name: &str) -> u32 {
    let is_undo = |write: &&Write| match write {
        Write::PatchWorkload { workload, kind, .. } => {
            *kind == PatchKind::Undo && workload.name == name
        }
        _ => false,
    };
    writes.iter().filter(is_undo).count() as u32
}

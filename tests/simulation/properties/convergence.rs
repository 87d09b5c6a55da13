//! Histories with an API server that works.

use proptest::{prelude::*, sample::select};

use super::{
    assertions::{assert_converges, assert_restart_counts},
    build_proptest_config,
    model::{CONFIG_MAP, CRASH_VALUE, ConsumerKind, KEYS},
    simulation::Simulation,
    steps::Step,
    strategies::{
        generate_history, generate_irrelevant_write, generate_non_edit_step,
        generate_operator_event, generate_pod_event, generate_source_write,
    },
};
use crate::fake_cluster::Write;

/// The number of rollouts of all Deployments.
fn count_patches(simulation: &Simulation) -> u32 {
    let deployments = simulation.model.deployments.iter();
    deployments.map(|deployment| deployment.patch_count).sum()
}

/// Asserts that a new operator process writes nothing to a cluster that has converged.
fn assert_operator_restart_is_idempotent(simulation: &mut Simulation) -> Result<(), TestCaseError> {
    simulation.advance_millis(12_000);
    simulation.writes.clear();
    simulation.start_leader();
    simulation.advance_millis(5000);

    let model = &simulation.model;
    // A deleted source has no resourceVersion that proves the absence of writes during the
    // restart, so its status records a gap.
    let has_deleted_source = model.has_deleted_source();
    // A new process learns of an injected reference only from a Pod, so it removes a workload
    // without Pods from the status.
    let has_hidden_consumer = model
        .deployments
        .iter()
        .any(|deployment| deployment.kind == ConsumerKind::Injected && deployment.pods.is_empty());
    if has_deleted_source || has_hidden_consumer {
        simulation.writes.retain(Write::is_restart);
    }
    prop_assert!(simulation.writes.is_empty(), "{:?}", simulation.writes);
    Ok(())
}

proptest! {
    #![proptest_config(build_proptest_config())]

    #[test]
    fn converges_without_stale_pods_and_an_operator_restart_writes_nothing(
        settle_seconds in 0..3u8,
        history in generate_history(prop_oneof![generate_source_write(), generate_non_edit_step()]),
        max_concurrent in 0..3usize,
    ) {
        let mut simulation = Simulation::new(settle_seconds);
        simulation.max_concurrent = max_concurrent;
        simulation.start_leader();
        simulation.run_history(&history);
        assert_converges(&mut simulation)?;
        assert_restart_counts(&simulation)?;
        assert_operator_restart_is_idempotent(&mut simulation)?;
    }

    #[test]
    fn running_operator_reports_ready_correctly_and_restarts_at_most_once_per_change(
        settle_seconds in 0..3u8,
        history in generate_history(prop_oneof![
            3 => generate_source_write(),
            1 => generate_pod_event(),
        ]),
    ) {
        let mut simulation = Simulation::new(settle_seconds);
        simulation.run_history(&history);
        assert_converges(&mut simulation)?;
        assert_restart_counts(&simulation)?;
    }

    #[test]
    fn nothing_restarts_without_an_edit(history in generate_history(generate_non_edit_step())) {
        let mut simulation = Simulation::new(0);
        simulation.run_history(&history);
        simulation.start_leader();
        simulation.advance_millis(30_000);
        prop_assert_eq!(count_patches(&simulation), 0);
        assert_converges(&mut simulation)?;
    }

    #[test]
    fn installing_after_irrelevant_writes_restarts_nothing(
        history in generate_history(prop_oneof![generate_irrelevant_write(), generate_pod_event()]),
    ) {
        let mut simulation = Simulation::without_operator(0);
        simulation.run_history(&history);
        simulation.start_leader();
        simulation.advance_millis(30_000);
        prop_assert_eq!(count_patches(&simulation), 0);
    }

    #[test]
    fn crashing_value_reaches_only_one_workload_until_it_is_fixed(
        key in select(&KEYS[..]),
        fixed_value in 0..2u8,
        history in generate_history(prop_oneof![
            generate_operator_event(),
            generate_irrelevant_write(),
        ]),
    ) {
        let mut simulation = Simulation::new(1);
        simulation.run_step(&Step::set_key(key, CRASH_VALUE), 0);
        simulation.run_history(&history);
        simulation.start_leader();
        simulation.advance_millis(20_000);
        prop_assert_eq!(count_patches(&simulation), 1);
        prop_assert_eq!(&simulation.get_ready_condition(CONFIG_MAP)["reason"], "RolloutFailed");

        simulation.run_step(&Step::set_key(key, fixed_value), 0);
        assert_converges(&mut simulation)?;
    }
}

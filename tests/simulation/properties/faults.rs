//! Histories with failed writes, disconnected watches and operator crashes.

use proptest::{prelude::*, sample::select};

use super::{
    assertions::{EMPTY, assert_converges, assert_restart_counts},
    build_proptest_config,
    model::{CONFIG_MAP, CONSUMER_KINDS, ConsumerKind, IGNORED_KEY, KEYS, NAMESPACE, SECRET},
    simulation::{Faults, Simulation},
    steps::{Step, TimedStep},
    strategies::{
        generate_fault, generate_flapping_edit, generate_history, generate_non_edit_step,
        generate_source_write,
    },
};
use crate::fake_cluster::{DeliveryOrder, WatchRecovery};

// Indexes of the model's Deployments.
const KEY: usize = ConsumerKind::Key as usize;
const BOTH: usize = ConsumerKind::Both as usize;
const SUB_PATH: usize = ConsumerKind::SubPath as usize;
const READ_AT_START: usize = ConsumerKind::ReadAtStart as usize;

const RESUME_WATCHES: Step =
    Step::ReconnectWatches(DeliveryOrder::SourcesFirst, WatchRecovery::Resume);
const RELIST_WATCHES: Step =
    Step::ReconnectWatches(DeliveryOrder::SourcesFirst, WatchRecovery::Relist);

#[test]
fn pod_created_just_before_a_change_is_stale_in_either_delivery_order() {
    for order in [DeliveryOrder::SourcesFirst, DeliveryOrder::SourcesLast] {
        let mut simulation = Simulation::new(0);
        simulation.run_history(&[
            (Step::scale_deployment(SUB_PATH, 0), 3000),
            (Step::DisconnectWatches, 0),
            (Step::scale_deployment(SUB_PATH, 1), 400),
            (Step::set_key("B", 1), 400),
            (Step::ReconnectWatches(order, WatchRecovery::Resume), 3000),
        ]);
        assert!(simulation.run_until_ready());
        assert_eq!(
            simulation.model.list_stale_deployments(),
            EMPTY,
            "{order:?}"
        );
    }
}

#[test]
fn late_event_for_a_pod_of_the_operators_rollout_causes_no_second_restart() {
    let mut simulation = Simulation::new(0);
    simulation.run_history(&[
        (Step::scale_deployment(BOTH, 0), 3000),
        (Step::set_key("B", 1), 0),
        (Step::DisconnectWatches, 600),
        (Step::set_key("C", 1), 3000),
        (RESUME_WATCHES, 0),
    ]);
    assert!(simulation.run_until_ready());
    assert_eq!(simulation.model.deployments[SUB_PATH].patch_count, 1);
}

#[test]
fn value_of_an_unrecorded_restart_causes_another_restart_when_it_returns() {
    let mut simulation = Simulation::new(0);
    for step in [
        Step::reject_status_writes(),
        Step::set_key("A", 1),
        Step::KillOperator,
        Step::set_key("A", 0),
        Step::scale_deployment(KEY, 0),
        Step::scale_deployment(KEY, 2),
        Step::clear_faults(),
        Step::StartOperator,
        Step::set_key("A", 1),
    ] {
        // Long enough for the canary to soak, and for the other Deployments to restart.
        simulation.run_step(&step, 25_000);
    }
    assert!(
        simulation.run_until_ready(),
        "{}",
        simulation.get_status(CONFIG_MAP)
    );
    assert_eq!(simulation.model.list_stale_deployments(), EMPTY);
}

/// `history` must leave a container of the Deployment `key` with a value that was set and reverted
/// while the operator was not watching.
#[track_caller]
fn assert_transient_value_is_replaced(history: &[TimedStep]) {
    let mut simulation = Simulation::new(0);
    simulation.run_history(history);
    assert!(simulation.model.list_stale_deployments().contains(&"key"));
    assert!(simulation.run_until_ready());
    assert_eq!(simulation.model.list_stale_deployments(), EMPTY);
}

#[test]
fn transient_value_is_replaced_in_a_pod_created_during_an_expired_watch() {
    assert_transient_value_is_replaced(&[
        (Step::scale_deployment(KEY, 0), 8000),
        (Step::DisconnectWatches, 8000),
        (Step::set_key("A", 1), 8000),
        (Step::scale_deployment(KEY, 1), 8000),
        (Step::set_key("A", 0), 8000),
        (RELIST_WATCHES, 0),
    ]);
}

#[test]
fn transient_value_is_replaced_in_a_pod_of_the_operators_rollout_after_a_crash() {
    assert_transient_value_is_replaced(&[
        (Step::set_key("A", 1), 30_000),
        (Step::KillOperator, 0),
        (Step::set_key("A", 2), 8000),
        (Step::restart_container(KEY), 8000),
        (Step::set_key("A", 1), 8000),
        (Step::StartOperator, 0),
    ]);
}

#[test]
fn transient_value_is_replaced_in_a_pod_of_the_operators_rollout_after_an_expired_watch() {
    assert_transient_value_is_replaced(&[
        (Step::set_key("A", 1), 30_000),
        (Step::DisconnectWatches, 0),
        (Step::set_key("A", 2), 8000),
        (Step::restart_container(KEY), 8000),
        (Step::set_key("A", 1), 8000),
        (RELIST_WATCHES, 0),
    ]);
}

#[test]
fn transient_value_is_replaced_in_a_pod_of_an_unrecorded_rollout() {
    assert_transient_value_is_replaced(&[
        (Step::reject_status_writes(), 0),
        (Step::set_key("A", 1), 30_000),
        (Step::KillOperator, 0),
        (Step::clear_faults(), 0),
        (Step::set_key("A", 2), 8000),
        (Step::restart_container(KEY), 8000),
        (Step::set_key("A", 1), 8000),
        (Step::StartOperator, 0),
    ]);
}

#[test]
fn transient_value_is_replaced_in_a_container_started_while_the_last_status_was_in_flight() {
    assert_transient_value_is_replaced(&[
        (Step::delay_status_writes(), 0),
        (Step::patch_label(CONFIG_MAP), 600),
        (Step::KillOperator, 0),
        (Step::clear_faults(), 0),
        (Step::set_key("A", 1), 1000),
        (Step::restart_container(KEY), 8000),
        (Step::set_key("A", 0), 8000),
        (Step::StartOperator, 0),
    ]);
}

#[test]
fn unrecorded_undo_is_not_treated_as_an_external_revert() {
    let faults = Faults {
        rejects_status_writes: true,
        rejects_replays: true,
        ..Faults::default()
    };
    let mut simulation = Simulation::new(1);
    simulation.run_history(&[
        (Step::set_key("A", 1), 1300),
        (Step::set_key("A", 0), 1),
        (Step::SetFaults(faults), 1),
        (Step::KillOperator, 1),
        (Step::set_key("A", 1), 1),
    ]);
    assert_converges(&mut simulation).unwrap();
}

#[test]
fn irrelevant_write_does_not_repeat_an_unrecorded_rollout() {
    let write_ignored_key = |source| Step::patch_key(source, IGNORED_KEY, 1);
    let mut repeated_rollouts = Vec::new();
    for (canary, key) in [
        (KEY, "A"),
        (BOTH, "A"),
        (SUB_PATH, "B"),
        (READ_AT_START, "A"),
    ] {
        for steps_after_crash in [
            [write_ignored_key(CONFIG_MAP), Step::StartOperator],
            [write_ignored_key(SECRET), Step::StartOperator],
            [Step::StartOperator, write_ignored_key(CONFIG_MAP)],
        ] {
            let mut simulation = Simulation::new(0);
            for other in (0..CONSUMER_KINDS.len()).filter(|index| *index != canary) {
                simulation.run_step(&Step::scale_deployment(other, 0), 0);
            }
            // The canary's first Pod is created in the same second as the change.
            simulation.run_history(&[
                (Step::reject_status_writes(), 3000),
                (Step::set_key(key, 1), 6000),
                (Step::KillOperator, 0),
                (Step::clear_faults(), 0),
            ]);
            for step in &steps_after_crash {
                simulation.run_step(step, 30_000);
            }
            assert_converges(&mut simulation).unwrap();
            let canary = &simulation.model.deployments[canary];
            if canary.patch_count != 1 {
                repeated_rollouts.push(format!("{}: {steps_after_crash:?}", canary.get_name()));
            }
        }
    }
    assert_eq!(repeated_rollouts, EMPTY);
}

#[test]
fn source_written_during_every_replay_leaves_no_gap() {
    let mut simulation = Simulation::new(0);
    simulation.is_source_written_during_replays = true;
    simulation.run_history(&[
        (Step::KillOperator, 0),
        (Step::set_key(IGNORED_KEY, 1), 8000),
        (Step::restart_container(KEY), 0),
        (Step::StartOperator, 3000),
    ]);
    assert_eq!(
        simulation.get_ready_condition(CONFIG_MAP)["reason"],
        "Current"
    );
}

#[test]
fn standby_prunes_revisions_that_no_container_has_read() {
    let mut simulation = Simulation::new(0);
    simulation.start_standby();
    for value in 10..70 {
        simulation.run_step(&Step::set_key("A", value), 20_000);
    }
    assert_eq!(
        simulation.cluster.find_max_revision_count(NAMESPACE),
        Some(11)
    );
}

fn assert_recovers(settle_seconds: u8, history: &[TimedStep]) -> Result<(), TestCaseError> {
    let mut simulation = Simulation::new(settle_seconds);
    simulation.run_history(history);
    assert_converges(&mut simulation)?;
    assert_restart_counts(&simulation)
}

proptest! {
    #![proptest_config(build_proptest_config())]

    #[test]
    fn write_errors_and_crashes_cause_no_missing_or_extra_restart(
        settle_seconds in 0..3u8,
        history in generate_history(prop_oneof![
            generate_source_write(),
            generate_non_edit_step(),
            generate_fault(),
        ]),
    ) {
        assert_recovers(settle_seconds, &history)?;
    }

    #[test]
    fn flapping_value_with_write_errors_restarts_exactly_as_needed(
        settle_seconds in 0..2u8,
        history in select(&KEYS[..2]).prop_flat_map(|key| generate_history(prop_oneof![
            3 => generate_flapping_edit(key),
            3 => generate_non_edit_step(),
            2 => generate_fault(),
        ])),
    ) {
        assert_recovers(settle_seconds, &history)?;
    }
}

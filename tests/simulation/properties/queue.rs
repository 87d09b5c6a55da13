//! The controller merges reconcile requests and makes partial plans. No update may be lost by that.

use std::time::Duration;

use super::{
    assertions::EMPTY,
    model::{CONFIG_MAP, CONSUMER_KINDS, SECRET},
    simulation::Simulation,
    steps::Step,
};

#[test]
fn update_just_before_the_status_of_one_source_reaches_the_other_source() {
    let mut simulation = Simulation::new(0);
    // The Secret's status is reconciled again a second after its write. Just before that, a
    // consumer of the ConfigMap loses a Pod.
    simulation.run_step(&Step::patch_label(SECRET), 30);
    simulation.advance_millis(990);
    simulation.model.deployments[0].replicas = 1;
    for millis in [1, 9, 3000] {
        simulation.advance_millis(millis);
    }
    assert_eq!(
        simulation.get_status(CONFIG_MAP)["pods"],
        2 * CONSUMER_KINDS.len() - 1
    );
}

#[test]
fn slot_queue_drains_through_one_slot_even_if_a_queued_workload_is_deleted() {
    for deleted_position in [None, Some(0), Some(1)] {
        let mut simulation = Simulation::new(0);
        // The first four Deployments restart with a surge.
        simulation.model.deployments.truncate(4);
        simulation.max_concurrent = 1;
        simulation.start_leader();
        simulation.apply_step(&Step::patch_key(CONFIG_MAP, "A", 1));
        simulation.apply_step(&Step::patch_key(CONFIG_MAP, "B", 1));

        let mut max_surging_count = 0;
        for _ in 0..100 {
            simulation.advance_millis(300);
            let deployments = &mut simulation.model.deployments;
            let surging_count = deployments
                .iter()
                .filter(|deployment| deployment.pods.len() > deployment.replicas)
                .count();
            max_surging_count = max_surging_count.max(surging_count);
            let queued_indexes: Vec<_> = (0..deployments.len())
                .filter(|index| deployments[*index].patch_count == 0)
                .collect();
            // With two of four queued, the canary has passed and the next Deployment has the slot.
            if let Some(position) = deleted_position
                && deployments.len() == 4
                && queued_indexes.len() == 2
            {
                deployments.remove(queued_indexes[position]);
            }
        }

        assert!(
            simulation.run_until_ready(),
            "{}",
            simulation.get_status(CONFIG_MAP)
        );
        assert_eq!(max_surging_count, 1);
        assert_eq!(simulation.model.list_stale_deployments(), EMPTY);
        for deployment in &simulation.model.deployments {
            assert_eq!(deployment.patch_count, 1, "{}", deployment.get_name());
        }
    }
}

#[test]
fn update_during_a_status_write_is_reported_one_second_after_it() {
    let mut simulation = Simulation::new(0);
    simulation.run_step(&Step::patch_label(CONFIG_MAP), 0);
    simulation.cluster.now = simulation.cluster.now + Duration::from_millis(30);
    let requests_in_flight = simulation.cluster.process_all_due();
    simulation.writes.clear();
    simulation.run_step(&Step::patch_label(CONFIG_MAP), 0);
    for request in requests_in_flight {
        simulation.handle_request(request);
    }

    for (millis, expected_count) in [(990, 1), (100, 2)] {
        simulation.advance_millis(millis);
        let writes = simulation.writes.iter();
        let status_write_count = writes.filter(|write| write.is_status_update()).count();
        assert_eq!(status_write_count, expected_count);
    }
}

//! While two or more workloads of a component wait for a slot, the controller plans only the head
//! of the cached slot queue. These partial plans must agree with a full plan.

use std::time::Duration;

use proptest::{
    prelude::*,
    sample::{Index, select},
};

use crate::{properties::build_proptest_config, scenarios::prelude::*};

/// Longer than the debounce delay of a Pod event, and shorter than the delay until the following
/// status update, whose full plan would fill any slot that a partial plan has left idle.
const PARTIAL_PLAN_TIMEOUT: Duration = Duration::from_millis(40);

/// The attributes that determine a workload's position in the restart order.
#[derive(Clone, Debug)]
struct WorkloadSpec {
    kind: &'static str,
    is_canary: bool,
    replicas: usize,
}

/// Rollouts that complete at the same time.
#[derive(Clone, Debug)]
struct Completion {
    /// Each selects one of the rollouts in progress.
    rollouts: Vec<Index>,
    /// With 0, the next partial plan uses the queue that the previous one has left. Otherwise a
    /// full plan rebuilds the queue in between.
    pause_seconds: u64,
}

fn generate_workload() -> impl Strategy<Value = WorkloadSpec> {
    let kind = select(&["Deployment", "StatefulSet", "DaemonSet"][..]);
    (kind, prop::bool::weighted(0.2), 1..=2usize).prop_map(|(kind, is_canary, replicas)| {
        WorkloadSpec {
            kind,
            is_canary,
            replicas,
        }
    })
}

fn generate_completion() -> impl Strategy<Value = Completion> {
    let rollouts = prop::collection::vec(any::<Index>(), 1..=3);
    (rollouts, select(&[0, 0, 0, 2][..])).prop_map(|(rollouts, pause_seconds)| Completion {
        rollouts,
        pause_seconds,
    })
}

/// Deploys `workloads` as consumers of one source, and edits it.
fn start_rollouts(workloads: &[WorkloadSpec], max_concurrent: usize) -> Scenario {
    let mut scenario = Scenario::new(&[&format!("--max-concurrent={max_concurrent}")]);
    scenario.create_source("app", &[("pace", "all-at-once")]);
    for (index, spec) in workloads.iter().enumerate() {
        let manifest = if spec.is_canary {
            build_canary(spec.kind)
        } else {
            build_workload(spec.kind, &["app"])
        };
        // `deploy_workload` would advance the clock, at the cost of a status for each workload.
        let id = format!("workload{index}");
        scenario.apply_patch(
            &id,
            merge(manifest, json!({"spec": {"replicas": spec.replicas}})),
        );
        for _ in 0..spec.replicas {
            scenario.add_pod(&id, "node", json!({}));
        }
    }
    scenario.advance_seconds(10);
    scenario.edit_source("app", "A", "1");
    scenario
}

/// Unlike [`Scenario::complete_rollout`], this does not advance the clock.
fn replace_all_pods(scenario: &mut Scenario, workload: &str) {
    for pod in scenario.list_pods(workload) {
        scenario.delete_object(&pod);
        scenario.add_pod(workload, "node", json!({}));
    }
}

proptest! {
    #![proptest_config(build_proptest_config())]

    #[test]
    fn partial_plans_fill_every_free_slot_in_the_order_of_a_full_plan(
        workloads in prop::collection::vec(generate_workload(), 5..=12),
        max_concurrent in 1..=3usize,
        completions in prop::collection::vec(generate_completion(), 12),
    ) {
        // Without a limit, one full plan restarts all workloads in its order of preference.
        let expected_order = start_rollouts(&workloads, 0).take_restarts();
        prop_assert_eq!(expected_order.len(), workloads.len());

        let mut scenario = start_rollouts(&workloads, max_concurrent);
        let mut in_progress = scenario.take_restarts();
        prop_assert_eq!(&in_progress, &expected_order[..max_concurrent]);
        let mut queued = &expected_order[max_concurrent..];

        for completion in completions {
            for rollout in completion.rollouts.iter().take(in_progress.len()) {
                let workload = in_progress.remove(rollout.index(in_progress.len()));
                replace_all_pods(&mut scenario, &workload);
            }
            scenario.advance_to(scenario.get_time() + PARTIAL_PLAN_TIMEOUT);

            let free_slot_count = max_concurrent - in_progress.len();
            let (expected_restarts, remaining) = queued.split_at(free_slot_count.min(queued.len()));
            prop_assert_eq!(scenario.take_restarts(), expected_restarts);
            in_progress.extend_from_slice(expected_restarts);
            queued = remaining;

            scenario.advance_seconds(completion.pause_seconds);
            prop_assert_eq!(scenario.take_restarts(), NO_RESTARTS);
        }

        scenario.advance_seconds(60);
        prop_assert_eq!(scenario.take_restarts(), NO_RESTARTS);
        scenario.assert_reason("app", "Current", &[]);
    }
}

//! The restart order, the halt after a failure, and the backoff of a flapping source.

use crate::scenarios::prelude::*;

/// `api` has crashed on `A` of `app`, and `web` is halted.
fn create_halted_scenario() -> Scenario {
    let mut scenario = Scenario::new(&[]);
    scenario.create_source("app", &[]);
    scenario.create_source("shared", &[]);
    scenario.deploy_workload(
        "api",
        build_workload("Deployment", &["app", "shared"]),
        &["node"],
    );
    scenario.deploy_consumers("app", &["web"]);
    scenario.edit_source("app", "A", "bad");
    scenario.add_crashed_pod("api");
    assert_eq!(
        (scenario.take_restarts(), scenario.get_state("app", "web")),
        (vec!["api".into()], "Halted")
    );
    scenario
}

#[test]
fn canary_is_the_workload_with_the_lowest_failure_cost() {
    let build_with_strategy = |strategy| {
        merge(
            build_workload("Deployment", &["app"]),
            json!({"spec": {"strategy": strategy}}),
        )
    };
    // In ascending order of preference.
    let candidates = [
        ("a", build_with_strategy(json!({"type": "Recreate"}))),
        ("b", build_workload("StatefulSet", &["app"])),
        ("c", build_workload("DaemonSet", &["app"])),
        (
            "d",
            build_with_strategy(json!({"rollingUpdate": {"maxUnavailable": 1}})),
        ),
        (
            "e",
            build_with_strategy(json!({"rollingUpdate": {"maxUnavailable": "25%"}})),
        ),
        (
            "f",
            merge(
                build_workload("StatefulSet", &["app"]),
                build_policy_patch(&[("canary", "Yes")]),
            ),
        ),
    ];
    for count in 1..=candidates.len() {
        let mut scenario = Scenario::new(&[]);
        scenario.create_source("app", &[]);
        scenario.deploy_workload("idle", build_canary("Deployment"), &[]);
        for (name, manifest) in &candidates[..count] {
            scenario.deploy_workload(name, manifest.clone(), &["node"]);
        }
        scenario.edit_source("app", "A", "1");
        let (canary, _) = candidates[count - 1];
        assert_eq!(scenario.take_restarts(), [canary]);

        scenario.advance_seconds(100);
        scenario.complete_rollout(canary);
        scenario.advance_seconds(7);
        assert_eq!(
            scenario.take_restarts(),
            NO_RESTARTS,
            "only 9 s of the soak have passed"
        );
        scenario.advance_seconds(2);
        assert_eq!(scenario.take_restarts().len(), count - 1);
    }
}

#[test]
fn canary_verifies_only_the_keys_that_it_uses() {
    let mut scenario = Scenario::new(&[]);
    scenario.create_source("app", &[]);
    for (name, key) in [("a", "A"), ("b", "A"), ("c", "B"), ("d", "B")] {
        scenario.deploy_workload(name, build_key_consumer("X", key), &["node"]);
    }
    scenario.apply_patch("app", json!({"data": {"A": "good"}}));
    scenario.edit_source("app", "B", "bad");
    scenario.complete_rollout("a");
    scenario.advance_seconds(10);
    scenario.add_crashed_pod("c");
    scenario.advance_seconds(3600);
    assert_eq!(scenario.take_restarts(), ["a", "b", "c"]);
}

#[test]
fn fix_ends_the_stall_immediately_and_other_workloads_wait_for_the_soak() {
    let mut scenario = create_halted_scenario();
    scenario.advance_seconds(10);
    scenario.apply_patch("app", json!({"data": {"A": "good"}}));
    scenario.advance_seconds(1);
    assert_eq!(
        [
            scenario.get_state("app", "api"),
            scenario.get_state("app", "web")
        ],
        ["Settling", "WaitingForCanary"]
    );

    scenario.advance_seconds(2);
    scenario.restart_operator();
    scenario.advance_seconds(100);
    scenario.complete_rollout("api");
    scenario.advance_seconds(7);
    assert_eq!(scenario.take_restarts(), ["api"]);
    scenario.advance_seconds(2);
    assert_eq!(scenario.take_restarts(), ["web"]);
}

#[test]
fn failed_canary_receives_another_sources_change_without_halting_that_source() {
    let mut scenario = create_halted_scenario();
    scenario.deploy_consumers("shared", &["x", "y"]);
    scenario.edit_source("shared", "B", "1");
    assert_eq!(scenario.take_restarts(), ["api", "x"]);
    scenario.add_crashed_pod("api");
    scenario.restart_operator();
    scenario.complete_rollout("x");
    scenario.advance_seconds(3600);
    assert_eq!(
        (scenario.take_restarts(), scenario.get_state("app", "web")),
        (vec!["y".into()], "Halted")
    );
}

#[test]
fn undoing_or_scaling_down_the_failed_canary_keeps_the_halt() {
    let mut scenario = create_halted_scenario();
    scenario.apply_patch("api", json!({"spec": {"template": {"metadata": null}}}));
    scenario.delete_object(&scenario.list_pods("api")[1]);
    scenario.update_workload_status("api");
    scenario.advance_seconds(3600);
    assert_eq!(
        (
            scenario.take_restarts().len(),
            scenario.get_state("app", "web")
        ),
        (0, "Halted")
    );

    scenario.apply_patch("api", json!({"spec": {"replicas": 0}}));
    scenario.complete_rollout("api");
    scenario.advance_seconds(3600);
    assert_eq!(scenario.take_restarts(), NO_RESTARTS);
    scenario.assert_reason(
        "app",
        "RolloutFailed",
        &["Deployment/api", "A changed", "scaled to zero"],
    );

    scenario.edit_source("app", "A", "good");
    assert_eq!(scenario.take_restarts(), ["web"]);
}

#[test]
fn forced_revision_bypasses_its_halt() {
    let mut scenario = create_halted_scenario();
    scenario.force_revision("app");
    scenario.advance_seconds(1);
    assert_eq!(scenario.take_restarts(), ["web"]);
}

#[test]
fn unhealthy_workload_is_not_a_canary_and_does_not_block_one_by_one_pace() {
    let mut scenario = Scenario::new(&[]);
    scenario.create_source("app", &[("pace", "one-by-one")]);
    for name in ["a", "b"] {
        scenario.deploy_workload(
            name,
            build_workload("Deployment", &["app"]),
            &["node", "node"],
        );
    }
    scenario.deploy_consumers("app", &["c"]);
    scenario.delete_object(&scenario.list_pods("a")[0]);
    scenario.apply_patch(
        &scenario.list_pods("b")[0],
        scenario.build_running_unready_patch(),
    );

    scenario.edit_source("app", "A", "1");
    assert_eq!(scenario.take_restarts(), ["c"]);
    scenario.complete_rollout("c");
    scenario.advance_seconds(10);
    assert_eq!(scenario.take_restarts(), ["a"]);
    scenario.advance_seconds(15);
    scenario.assert_reason(
        "app",
        "RolloutFailed",
        &["Deployment/a", "was unhealthy before"],
    );
    assert_eq!(scenario.take_restarts(), ["b"]);

    // `b` makes no progress. It blocks the next change to `c` for a minute, not until its deadline.
    scenario.advance_seconds(60);
    scenario.edit_source("app", "A", "2");
    assert_eq!(scenario.take_restarts(), ["c"]);
    scenario.add_crashed_pod("c");
    scenario.assert_reason("app", "RolloutFailed", &["Deployment/c", "fix or revert"]);
}

#[test]
fn flapping_source_backs_off_from_the_third_rollout_and_converges_on_the_last_value() {
    for value_count in [2, 1000] {
        let mut scenario = Scenario::new(&[]);
        scenario.create_source("app", &[]);
        scenario.deploy_consumers("app", &["api"]);
        let mut restart_times = Vec::new();
        for edit_number in 1..=40 {
            scenario.edit_source("app", "A", &(edit_number % value_count).to_string());
            if !scenario.take_restarts().is_empty() {
                restart_times.push(scenario.get_time());
                scenario.complete_rollout("api");
            }
        }
        let intervals: Vec<_> = restart_times
            .windows(2)
            .map(|pair| pair[1].duration_since(pair[0]).as_secs())
            .collect();
        assert!(
            intervals[0] < 10
                && intervals[1..]
                    .iter()
                    .zip([10, 20, 40])
                    .all(|(interval, minimum)| *interval >= minimum),
            "{intervals:?}"
        );
        assert!((4..=5).contains(&intervals.len()), "{intervals:?}");

        scenario.edit_source("app", "A", "last");
        scenario.assert_reason("app", "Backoff", &["ConfigMap/app keeps changing"]);
        scenario.restart_operator();
        scenario.advance_seconds(1);
        assert_eq!(scenario.take_restarts(), NO_RESTARTS);
        scenario.advance_seconds(300);
        assert_eq!(scenario.take_restarts(), ["api"]);
        scenario.complete_rollout("api");
        scenario.assert_reason("app", "Current", &[]);
    }
}

#[test]
fn second_change_waits_for_the_rollout_in_flight_and_a_revert_is_immediate() {
    let mut scenario = Scenario::new(&[]);
    scenario.create_source("app", &[]);
    scenario.deploy_workload(
        "api",
        build_workload("Deployment", &["app"]),
        &["node", "node"],
    );
    scenario.edit_source("app", "A", "1");
    scenario.replace_pod("api", &scenario.list_pods("api")[0]);
    scenario.advance_seconds(10);
    scenario.edit_source("app", "A", "2");
    assert_eq!(scenario.take_restarts(), ["api"]);
    scenario.assert_reason("app", "RolloutInFlight", &["Deployment/api"]);

    scenario.replace_pod("api", &scenario.list_pods("api")[0]);
    assert_eq!(scenario.take_restarts(), ["api"]);
    scenario.complete_rollout("api");
    scenario.edit_source("app", "A", "1");
    assert_eq!(
        scenario.take_restarts(),
        ["api"],
        "a third rollout that is not a revert would back off"
    );
}

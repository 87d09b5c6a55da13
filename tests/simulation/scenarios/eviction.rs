//! The cases of `restart-method: evict` that take hours or several nodes to observe.

use crate::scenarios::prelude::*;

/// The workload `db` has a Pod on each of `nodes`, and its source `app` restarts by eviction.
fn create_scenario(kind: &str, nodes: &[&str], flags: &[&str]) -> Scenario {
    let mut scenario = Scenario::new(flags);
    scenario.create_source("app", &[("restart-method", "evict")]);
    scenario.deploy_workload("db", build_workload(kind, &["app"]), nodes);
    scenario
}

#[test]
fn first_replacement_of_a_canary_soaks_before_the_second_eviction() {
    let mut scenario = create_scenario("ReplicaSet", &["node"; 3], &[]);
    let pods = scenario.list_pods("db");
    scenario.edit_source("app", "A", "1");
    scenario.advance_seconds(100);
    scenario.replace_pod("db", &pods[0]);
    scenario.advance_seconds(7);
    assert_eq!(scenario.take_restarts(), pods[..1]);
    scenario.advance_seconds(2);
    assert_eq!(scenario.take_restarts(), pods[1..2]);
    scenario.replace_pod("db", &pods[1]);
    assert_eq!(scenario.take_restarts(), pods[2..]);
}

#[test]
fn suspended_eviction_writes_nothing_releases_its_slot_and_requeues_on_resume() {
    let mut scenario = create_scenario("StatefulSet", &["node"; 2], &["--max-concurrent=1"]);
    let pods = scenario.list_pods("db");
    scenario.create_source("other", &[]);
    scenario.deploy_consumers("other", &["web"]);
    scenario.edit_source("app", "A", "1");
    scenario.patch_config_rollout("app", json!({"spec": {"suspend": true}}));
    scenario.replace_pod("db", &pods[0]);
    scenario.advance_seconds(20);
    let status_count = scenario.status_write_count;
    scenario.advance_seconds(3600);
    assert_eq!(
        (scenario.take_restarts(), scenario.status_write_count),
        (pods[..1].to_vec(), status_count)
    );

    scenario.edit_source("other", "A", "1");
    scenario.patch_config_rollout("app", json!({"spec": {"suspend": false}}));
    scenario.advance_seconds(60);
    assert_eq!(
        (scenario.take_restarts(), scenario.get_state("app", "db")),
        (vec!["web".into()], "WaitingForSlot")
    );
    scenario.complete_rollout("web");
    assert_eq!(scenario.take_restarts(), pods[1..]);
}

#[test]
fn ready_pod_is_not_evicted_while_another_is_unavailable() {
    let mut scenario = create_scenario("StatefulSet", &["node"; 2], &[]);
    let pods = scenario.list_pods("db");
    scenario.apply_patch("app", json!({"data": {"A": "1"}}));
    scenario.advance_seconds(1);
    scenario.delete_object(&pods[0]);
    let pending_pod = scenario.add_pod("db", "", build_unschedulable_patch("no capacity"));
    scenario.advance_seconds(3600);
    assert_eq!(scenario.take_restarts(), NO_RESTARTS);
    scenario.assert_reason(
        "app",
        "WaitingForPods",
        &["StatefulSet/db", &pending_pod, "no capacity"],
    );

    scenario.replace_pod("db", &pending_pod);
    assert_eq!(scenario.take_restarts(), pods[1..]);
}

#[test]
fn all_unready_pods_are_evicted_even_if_the_first_replacement_fails() {
    let mut scenario = create_scenario("StatefulSet", &["node"; 3], &[]);
    let pods = scenario.list_pods("db");
    for pod in &pods[1..] {
        scenario.apply_patch(pod, scenario.build_running_unready_patch());
    }
    scenario.edit_source("app", "A", "1");
    for pod in &pods[1..] {
        assert_eq!(scenario.take_restarts(), [pod.as_str()]);
        scenario.delete_object(pod);
        scenario.add_crashed_pod("db");
    }
    scenario.advance_seconds(3600);
    assert_eq!(
        scenario.take_restarts(),
        NO_RESTARTS,
        "the ready Pod is not evicted"
    );
}

#[test]
fn daemon_set_pod_is_not_evicted_from_a_node_where_it_would_not_be_recreated() {
    let mut scenario = create_scenario("DaemonSet", &["retired"], &[]);
    let pods = scenario.list_pods("db");
    scenario.apply_node("retired", "4", None);
    scenario.apply_patch("retired", build_taint_patch("retired"));
    scenario.edit_source("app", "A", "1");
    assert_eq!(scenario.take_restarts(), NO_RESTARTS);
    scenario.assert_reason("app", "NoReplacement", &[&pods[0], "Node/retired"]);

    scenario.apply_patch("retired", json!({"spec": null}));
    scenario.advance_seconds(1);
    assert_eq!(scenario.take_restarts(), pods);
}

#[test]
fn owner_that_recreates_its_only_pod_after_deletion_is_still_a_canary() {
    let mut scenario = create_scenario("Database", &["node"], &[]);
    let pods = scenario.list_pods("db");
    scenario.deploy_workload("mirror", build_workload("Database", &["app"]), &["node"]);
    scenario.edit_source("app", "A", "bad");
    scenario.delete_object(&pods[0]);
    scenario.advance_seconds(5);
    scenario.add_crashed_pod("db");
    scenario.advance_seconds(3600);
    assert_eq!(
        (
            scenario.take_restarts(),
            scenario.get_state("app", "mirror")
        ),
        (pods, "Halted")
    );
}

#[test]
fn owner_that_never_recreates_its_pod_does_not_pass_the_canary_and_expires_at_the_deadline() {
    let mut scenario = create_scenario("Database", &["node"], &[]);
    let pods = scenario.list_pods("db");
    for name in ["x", "y"] {
        scenario.deploy_workload(name, build_workload("Database", &["app"]), &["node"]);
    }
    scenario.edit_source("app", "A", "1");
    scenario.delete_object(&pods[0]);
    scenario.advance_seconds(590);
    scenario.assert_reason("app", "RolloutFailed", &["Database/db", "not created"]);
    scenario.advance_seconds(30);
    assert_eq!(
        scenario.take_restarts(),
        [pods, scenario.list_pods("x")].concat()
    );
    assert_eq!(scenario.get_status("app")["workloadsReady"], "0/2");
}

#[test]
fn eviction_continues_after_a_bare_replica_set_is_scaled_down() {
    for is_replacement_deleted in [false, true] {
        let mut scenario = create_scenario("ReplicaSet", &["node"; 3], &[]);
        let pods = scenario.list_pods("db");
        scenario.edit_source("app", "A", "1");
        scenario.replace_pod("db", &pods[0]);
        assert_eq!(scenario.take_restarts(), pods[..1]);

        scenario.apply_patch("db", json!({"spec": {"replicas": 2}}));
        let deleted_index = if is_replacement_deleted { 2 } else { 1 };
        scenario.delete_object(&scenario.list_pods("db")[deleted_index]);
        let stale_pods = if is_replacement_deleted {
            &pods[1..3]
        } else {
            &pods[1..2]
        };
        for stale_pod in stale_pods {
            scenario.advance_seconds(30);
            assert_eq!(scenario.take_restarts(), [stale_pod.as_str()]);
            scenario.replace_pod("db", stale_pod);
        }
        scenario.advance_seconds(30);
        scenario.assert_reason("app", "Current", &[]);
    }
}

#[test]
fn bare_replica_set_that_cannot_create_pods_loses_only_one_pod_when_scaled_up() {
    let mut scenario = create_scenario("ReplicaSet", &["node"; 3], &[]);
    let pods = scenario.list_pods("db");
    scenario.edit_source("app", "A", "1");
    scenario.delete_object(&pods[0]);
    for replicas in [3, 4, 5] {
        scenario.apply_patch("db", json!({"spec": {"replicas": replicas}}));
        scenario.advance_seconds(60);
        scenario.assert_reason("app", "RolloutFailed", &["not created"]);
    }
    assert_eq!(scenario.take_restarts(), pods[..1]);
}

#[test]
fn eviction_blocked_by_a_budget_is_retried_within_ten_seconds_and_blocks_no_other_workload() {
    for evicted_count in [0, 1] {
        let mut scenario = create_scenario("StatefulSet", &["node"; 2], &["--max-concurrent=1"]);
        let pods = scenario.list_pods("db");
        scenario.apply_patch("db", build_policy_patch(&[("canary", "true")]));
        scenario.deploy_workload(
            "web",
            merge(
                build_workload("Deployment", &["app"]),
                build_policy_patch(&[("restart-method", "rollout")]),
            ),
            &["node"],
        );
        if evicted_count == 0 {
            scenario.rejected_evictions = Some(Vec::new());
        }
        scenario.edit_source("app", "A", "1");
        for pod in &pods[..evicted_count] {
            scenario.replace_pod("db", pod);
        }
        scenario.rejected_evictions = Some(Vec::new());
        scenario.advance_seconds(20);
        assert_eq!(scenario.take_restarts()[evicted_count..], ["web"]);
        scenario.complete_rollout("web");
        scenario.advance_seconds(20);

        scenario.rejected_evictions = Some(Vec::new());
        scenario.advance_seconds(3600);
        scenario.assert_reason(
            "app",
            "DisruptionBudget",
            &["StatefulSet/db", "no disruption allowed"],
        );
        let times = scenario.rejected_evictions.take().unwrap();
        assert!(times.len() > 360, "only {} eviction requests", times.len());
        assert!(
            times
                .windows(2)
                .all(|pair| (2..10).contains(&pair[1].duration_since(pair[0]).as_secs()))
        );
        scenario.advance_seconds(10);
        assert_eq!(scenario.take_restarts(), [pods[evicted_count].as_str()]);
    }
}

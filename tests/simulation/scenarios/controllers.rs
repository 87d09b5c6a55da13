//! The timing of built-in controllers: late replacements, slow termination, and a change of the
//! restart method.

use crate::scenarios::prelude::*;

#[test]
fn missing_pod_timeout_starts_when_the_pod_is_deleted() {
    let mut scenario = start_canary_rollout("StatefulSet");
    scenario.delete_object(&scenario.list_pods("db")[0]);
    let unready_pod = scenario.add_pod("db", "node", scenario.build_running_unready_patch());
    scenario.advance_seconds(100);

    scenario.delete_object(&unready_pod);
    scenario.update_workload_status("db");
    scenario.advance_seconds(14);
    scenario.assert_reason("app", "Restarting", &[]);
    scenario.advance_seconds(3);
    scenario.assert_reason("app", "RolloutFailed", &["not created"]);
}

#[test]
fn new_template_resets_the_progress_deadline() {
    let mut scenario = start_canary_rollout("Deployment");
    scenario.add_pod("db", "node", scenario.build_running_unready_patch());
    scenario.advance_seconds(700);
    scenario.assert_reason("app", "RolloutFailed", &["missed its deadline"]);

    scenario.apply_patch(
        "db",
        json!({"spec": {"template": {"metadata": {"annotations": {"version": "2"}}}}}),
    );
    scenario.update_workload_status("db");
    scenario.advance_seconds(590);
    scenario.assert_reason("app", "Restarting", &[]);
    scenario.advance_seconds(20);
    scenario.assert_reason("app", "RolloutFailed", &["missed its deadline"]);
    assert_eq!(scenario.take_restarts(), NO_RESTARTS);
}

#[test]
fn pod_stuck_in_termination_is_reported_without_further_status_writes() {
    let mut scenario = start_canary_rollout("Deployment");
    let old_pod = scenario.list_pods("db").remove(0);
    scenario.apply_patch(
        &old_pod,
        json!({"metadata": {"deletionTimestamp": "2027-01-04T09:00:00Z"}}),
    );
    scenario.add_pod("db", "node", json!({}));
    scenario.advance_seconds(12);
    assert_eq!(scenario.take_restarts(), ["web"]);
    scenario.complete_rollout("web");
    scenario.advance_seconds(20);

    let status_count = scenario.status_write_count;
    scenario.advance_seconds(3600);
    assert_eq!(scenario.status_write_count, status_count);
    scenario.assert_reason("app", "Restarting", &[&old_pod, "still terminating"]);
}

#[test]
fn eviction_replaces_a_failed_surge_and_halt_lasts_until_the_replacement_has_soaked() {
    for is_source_changed in [false, true] {
        let mut scenario = start_canary_rollout("Deployment");
        let old_pod = scenario.list_pods("db").remove(0);
        let surge_pod = scenario.add_crashed_pod("db");
        scenario.advance_seconds(10);
        if is_source_changed {
            scenario.apply_patch("app", json!({"data": {"A": "2"}}));
        }
        scenario.apply_patch("db", build_policy_patch(&[("restart-method", "evict")]));
        scenario.advance_seconds(1);
        assert_eq!(scenario.take_restarts(), ["db"]);
        assert_eq!(
            scenario.get_object("db")["spec"]["template"]["metadata"]["annotations"],
            json!({})
        );

        scenario.rejected_evictions = Some(Vec::new());
        scenario.delete_object(&surge_pod);
        scenario.update_workload_status("db");
        scenario.advance_seconds(60);
        assert_eq!(
            scenario.take_restarts(),
            NO_RESTARTS,
            "no Pod has run the new value"
        );
        scenario.rejected_evictions = None;
        scenario.advance_seconds(6);
        assert_eq!(scenario.take_restarts(), [old_pod.as_str()]);
        scenario.replace_pod("db", &old_pod);
        assert_eq!(scenario.take_restarts(), NO_RESTARTS);
        scenario.advance_seconds(10);
        assert_eq!(scenario.take_restarts(), ["web"]);
    }
}

#[test]
fn canary_of_an_earlier_revision_does_not_precede_the_nominated_canary() {
    let mut scenario = Scenario::new(&[]);
    scenario.create_source("app", &[]);
    scenario.deploy_consumers("app", &["api"]);
    let staging = merge(
        build_key_consumer("A", "A"),
        build_policy_patch(&[("canary", "true")]),
    );
    scenario.deploy_workload("staging", staging, &["node"]);
    scenario.edit_source("app", "B", "1");
    scenario.complete_rollout("api");

    scenario.edit_source("app", "A", "1");
    scenario.advance_seconds(60);
    assert_eq!(scenario.take_restarts(), ["api", "staging"]);
}

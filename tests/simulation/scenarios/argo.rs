//! Argo Rollouts whose controller does not complete a restart, and Rollouts with unusual JSON.

use std::time::Duration;

use crate::scenarios::prelude::*;

/// The Rollout `canary` has two Pods, and the Deployment `web` restarts after it.
fn create_scenario(rollout_patch: Value) -> Scenario {
    let mut scenario = Scenario::new(&[]);
    scenario.create_source("app", &[]);
    let rollout = build_canary("Rollout");
    scenario.deploy_workload("canary", rollout, &["node", "node"]);
    scenario.apply_patch("canary", rollout_patch);
    scenario.update_workload_status("canary");
    scenario.deploy_consumers("app", &["web"]);
    scenario
}

/// Sets `status.restartedAt` to `spec.restartAt`, as Argo does when it completes or cancels a
/// restart.
fn end_restart(scenario: &mut Scenario) {
    let restart_at = scenario.get_object("canary")["spec"]["restartAt"].clone();
    scenario.apply_patch("canary", json!({"status": {"restartedAt": restart_at}}));
}

#[test]
fn unready_stale_pod_that_exhausts_max_unavailable_is_evicted_after_a_fix() {
    let mut scenario = create_scenario(json!({}));
    scenario.edit_source("app", "A", "bad");
    scenario.delete_object(&scenario.list_pods("canary")[0]);
    let unready_pod = scenario.add_pod("canary", "node", scenario.build_running_unready_patch());
    scenario.advance_seconds(700);
    assert_eq!(scenario.take_restarts(), ["canary"]);

    scenario.edit_source("app", "A", "good");
    scenario.advance_seconds(60);
    assert_eq!(scenario.take_restarts(), ["canary", &unready_pod]);
    scenario.complete_rollout("canary");
    scenario.advance_seconds(10);
    assert_eq!(scenario.take_restarts(), ["web"]);
}

#[test]
fn cancelled_restart_is_requested_again_and_does_not_pass_the_canary() {
    let mut scenario = create_scenario(json!({}));
    scenario.edit_source("app", "A", "1");
    end_restart(&mut scenario);
    scenario.advance_seconds(60);
    assert_eq!(scenario.take_restarts(), ["canary", "canary"]);
    assert_eq!(scenario.get_state("app", "web"), "WaitingForCanary");

    scenario.complete_rollout("canary");
    end_restart(&mut scenario);
    scenario.advance_seconds(10);
    assert_eq!(scenario.take_restarts(), ["web"]);
}

#[test]
fn repeatedly_cancelled_restart_backs_off_and_fails() {
    let mut scenario = create_scenario(json!({}));
    scenario.edit_source("app", "A", "1");
    let deadline = scenario.get_time() + Duration::from_secs(3600);
    while scenario.get_time() < deadline && scenario.get_reason("app") != "RolloutFailed" {
        end_restart(&mut scenario);
        scenario.advance_seconds(2);
    }
    let restarts = scenario.take_restarts();
    assert!(
        (3..=10).contains(&restarts.len()) && !restarts.contains(&"web".into()),
        "{restarts:?}"
    );
    scenario.assert_reason(
        "app",
        "RolloutFailed",
        &["Rollout/canary", "has not replaced the Pods"],
    );
}

#[test]
fn status_update_before_the_last_eviction_is_not_a_cancellation() {
    let mut scenario = create_scenario(json!({}));
    scenario.edit_source("app", "A", "1");
    scenario.advance_seconds(60);
    let pods = scenario.list_pods("canary");
    scenario.replace_pod("canary", &pods[0]);
    end_restart(&mut scenario);
    scenario.advance_seconds(1);
    scenario.replace_pod("canary", &pods[1]);
    scenario.advance_seconds(60);
    assert_eq!(scenario.take_restarts(), ["canary", "web"]);
}

#[test]
fn null_lists_and_objects_decode_as_absent() {
    // A merge patch keeps the nulls inside a list.
    let container = json!({
        "name": "app", "envFrom": [{"prefix": "app", "configMapRef": {"name": "app"}}],
        "env": null, "volumeMounts": null, "resources": {"limits": null},
    });
    let volume = json!({"name": "files", "configMap": {"name": "app", "items": null}});
    let mut scenario = create_scenario(build_pod_spec_patch(
        json!({"containers": [container], "volumes": [volume]}),
    ));
    scenario.edit_source("app", "A", "1");
    assert_eq!(scenario.take_restarts(), ["canary"]);
}

#[test]
fn undecodable_workload_is_reported_with_the_field_name_and_without_its_value() {
    for is_restarting in [false, true] {
        let mut scenario = create_scenario(json!({}));
        if is_restarting {
            scenario.edit_source("app", "A", "1");
            assert_eq!(scenario.take_restarts(), ["canary"]);
        }
        scenario.apply_patch(
            "canary",
            build_pod_spec_patch(json!({"volumes": "hunter2\": , expected hunter2"})),
        );
        scenario.edit_source("app", "A", "1");
        scenario.restart_operator();
        scenario.advance_seconds(5);
        scenario.assert_reason(
            "app",
            "WorkloadUnreadable",
            &["Rollout/canary", "volumes", "expected a sequence"],
        );
        assert!(!scenario.get_status("app").to_string().contains("hunter2"));
        assert_eq!(scenario.take_restarts(), ["web"]);

        scenario.complete_rollout("web");
        scenario.apply_patch("canary", build_pod_spec_patch(json!({"volumes": []})));
        scenario.update_workload_status("canary");
        scenario.advance_seconds(15);
        scenario.complete_rollout("canary");
        scenario.assert_reason("app", "Current", &[]);
    }
}

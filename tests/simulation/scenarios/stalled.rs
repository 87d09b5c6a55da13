//! The cause of a stalled rollout, and what counts towards its progress deadline.

use crate::scenarios::prelude::*;

#[test]
fn every_kind_reports_its_stall_cause_and_halts_at_the_deadline() {
    let build_waiting_patch =
        |reason: &str| build_unready_patch("Pending", json!({"waiting": {"reason": reason}}));
    for kind in ["Deployment", "StatefulSet", "DaemonSet"] {
        for (pod_patch, cause) in [
            (
                build_waiting_patch("ImagePullBackOff"),
                "cannot get its image (ImagePullBackOff)",
            ),
            (
                build_waiting_patch("CreateContainerConfigError"),
                "cannot be set up from its config",
            ),
            (
                build_waiting_patch("CreateContainerError"),
                "cannot be started",
            ),
            (
                build_waiting_patch("ContainerCreating"),
                "its containers have not started",
            ),
            (build_unready_patch("Running", json!({})), "readiness probe"),
        ] {
            let mut scenario = start_canary_rollout(kind);
            let pod = scenario.add_pod("db", "node", pod_patch);
            let fragments = [
                &format!("Pod/{pod} is scheduled and not ready"),
                cause,
                "A changed",
                "-n default",
            ];
            scenario.advance_seconds(595);
            scenario.assert_reason("app", "Restarting", &fragments);
            scenario.advance_seconds(10);
            scenario.assert_reason("app", "RolloutFailed", &fragments);
            assert_eq!(
                (
                    scenario.take_restarts().len(),
                    scenario.get_state("app", "web")
                ),
                (0, "Halted")
            );
        }
    }
}

#[test]
fn slow_termination_is_not_reported_as_a_pod_creation_failure() {
    let mut scenario = start_canary_rollout("StatefulSet");
    let old_pod = scenario.list_pods("db").remove(0);
    scenario.apply_patch(
        &old_pod,
        json!({"metadata": {"deletionTimestamp": "2027-01-04T09:00:00Z"}}),
    );
    scenario.advance_seconds(120);
    scenario.assert_reason("app", "Restarting", &[&old_pod, "still terminating"]);

    scenario.delete_object(&old_pod);
    scenario.update_workload_status("db");
    scenario.advance_seconds(14);
    scenario.assert_reason("app", "Restarting", &[]);
    scenario.advance_seconds(3);
    scenario.assert_reason(
        "app",
        "RolloutFailed",
        &[
            "not created",
            "quotas and admission rules",
            "kubectl describe statefulset/db",
        ],
    );
}

#[test]
fn pod_without_a_scheduling_condition_is_reported_as_not_scheduled() {
    let mut scenario = start_canary_rollout("Deployment");
    scenario.add_pod("db", "", build_unready_patch("Pending", json!({})));
    scenario.advance_seconds(3600);
    assert_eq!(
        (scenario.take_restarts(), scenario.get_state("app", "db")),
        (vec!["web".into()], "NotScheduled")
    );
}

#[test]
fn paused_time_does_not_count_towards_the_deadline() {
    let mut scenario = start_canary_rollout("Deployment");
    scenario.add_pod("db", "node", build_unready_patch("Running", json!({})));
    scenario.advance_seconds(5);
    for (is_paused, seconds, expected_state) in [
        (true, 3600, "Paused"),
        (false, 590, "Restarting"),
        (false, 20, "RolloutFailed"),
    ] {
        scenario.apply_patch("db", json!({"spec": {"paused": is_paused}}));
        scenario.update_workload_status("db");
        scenario.advance_seconds(seconds);
        assert_eq!(scenario.get_state("app", "db"), expected_state);
    }
}

#[test]
fn crash_during_the_soak_halts_until_the_canary_stays_ready() {
    let mut scenario = start_canary_rollout("Deployment");
    scenario.complete_rollout("db");
    scenario.advance_seconds(6);
    let now = scenario.get_time().to_string();
    let exit = json!({"exitCode": 137, "reason": "OOMKilled", "finishedAt": now});
    let status = json!({
        "name": "app",
        "restartCount": 1,
        "state": scenario.build_running_state(),
        "lastState": {"terminated": exit},
    });
    scenario.apply_patch(
        &scenario.list_pods("db")[0],
        json!({"status": {"containerStatuses": [status]}}),
    );
    scenario.advance_seconds(9);
    scenario.assert_reason(
        "app",
        "RolloutFailed",
        &["exit code 137 (OOMKilled)", "A changed"],
    );
    assert_eq!(scenario.take_restarts(), NO_RESTARTS);

    scenario.advance_seconds(2);
    assert_eq!(scenario.take_restarts(), ["web"]);
}

//! Injected containers, in the intervals in which a workload has no Pod or only outdated Pods.

use crate::scenarios::prelude::*;

/// Adds a ready Pod of `id` with an injected container that requires the ConfigMap `mesh`.
fn add_injected_pod(scenario: &mut Scenario, id: &str, pod_patch: Value) -> String {
    let mut containers = scenario.get_object(id)["spec"]["template"]["spec"]["containers"]
        .as_array()
        .unwrap()
        .clone();
    containers.push(json!({"name": "proxy", "envFrom": [{"configMapRef": {"name": "mesh"}}]}));
    let state = scenario.build_running_state();
    let statuses = json!([{"name": "app", "state": state}, {"name": "proxy", "state": state}]);
    let injected =
        json!({"spec": {"containers": containers}, "status": {"containerStatuses": statuses}});
    let pod = scenario.add_pod(id, "node", merge(injected, pod_patch));
    scenario.advance_seconds(2);
    pod
}

fn add_crashed_sidecar_pod(scenario: &mut Scenario, id: &str) -> String {
    let now = scenario.format_timestamp();
    let exit = json!({"exitCode": 1, "reason": "Error", "startedAt": now, "finishedAt": now});
    let container_status = json!({"name": "proxy", "state": {"terminated": exit}});
    let status = json!({"conditions": [], "containerStatuses": [container_status]});
    add_injected_pod(scenario, id, json!({"status": status}))
}

/// Workloads `a` and `b`, of one Pod each. Their templates use the ConfigMap `app`, and their
/// sidecars `mesh`.
fn create_scenario(kind: &str, workload_patch: &Value) -> Scenario {
    let mut scenario = Scenario::new(&[]);
    scenario.create_source("app", &[]);
    scenario.create_source("mesh", &[]);
    for id in ["a", "b"] {
        let manifest = merge(build_workload(kind, &["app"]), workload_patch.clone());
        scenario.apply_patch(id, merge(manifest, json!({"spec": {"replicas": 1}})));
        add_injected_pod(&mut scenario, id, json!({}));
    }
    scenario.advance_seconds(10);
    scenario
}

fn delete_pods(scenario: &mut Scenario, id: &str) {
    for pod in scenario.list_pods(id) {
        scenario.delete_object(&pod);
    }
    scenario.update_workload_status(id);
    scenario.advance_seconds(2);
}

#[test]
fn attempt_persists_without_pods_and_across_an_operator_restart() {
    let evict_policy = build_policy_patch(&[("restart-method", "evict")]);
    let evict_on_template = json!({"spec": {"template": evict_policy}});
    for (kind, workload_patch) in [
        ("StatefulSet", json!({})),
        (
            "Deployment",
            json!({"spec": {"strategy": {"type": "Recreate"}}}),
        ),
        ("StatefulSet", evict_on_template.clone()),
        ("Database", evict_on_template),
    ] {
        for is_operator_restarted in [false, true] {
            let mut scenario = create_scenario(kind, &workload_patch);
            scenario.edit_source("mesh", "A", "bad");
            assert_eq!(scenario.take_restarts().len(), 1);

            delete_pods(&mut scenario, "a");
            if is_operator_restarted {
                scenario.restart_operator();
                scenario.advance_seconds(2);
            }
            add_crashed_sidecar_pod(&mut scenario, "a");
            scenario.advance_seconds(3600);
            assert_eq!(
                scenario.take_restarts(),
                NO_RESTARTS,
                "{kind} with {workload_patch}, is_operator_restarted={is_operator_restarted}"
            );
            assert_eq!(scenario.get_state("mesh", "b"), "Halted");
        }
    }
}

#[test]
fn scaling_a_failed_canary_to_zero_keeps_the_halt_of_an_injected_source() {
    let mut scenario = create_scenario("StatefulSet", &json!({}));
    scenario.edit_source("mesh", "A", "bad");
    delete_pods(&mut scenario, "a");
    add_crashed_sidecar_pod(&mut scenario, "a");
    scenario.apply_patch("a", json!({"spec": {"replicas": 0}}));
    delete_pods(&mut scenario, "a");
    scenario.restart_operator();
    scenario.advance_seconds(3600);
    assert_eq!(scenario.take_restarts(), ["a"]);
    scenario.assert_reason(
        "mesh",
        "RolloutFailed",
        &["StatefulSet/a", "scaled to zero"],
    );
}

#[test]
fn injected_reference_persists_without_pods_and_ends_when_a_newer_pod_lacks_it() {
    let mut scenario = create_scenario("StatefulSet", &json!({}));
    scenario.delete_object("mesh");
    scenario.edit_source("app", "A", "1");
    assert_eq!(scenario.take_restarts(), NO_RESTARTS);

    delete_pods(&mut scenario, "a");
    assert_eq!(scenario.get_state("mesh", "a"), "SourceMissing");

    // The webhook no longer injects. The older Pod of `b` does not predict its replacement.
    scenario.add_pod("a", "node", json!({}));
    scenario.add_pod("b", "node", json!({}));
    scenario.advance_seconds(5);
    assert_eq!(scenario.take_restarts(), ["b"]);
    assert_eq!(
        scenario.get_status("mesh")["workloads"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
}

#[test]
fn reference_removed_from_the_template_is_not_treated_as_injected() {
    let mut scenario = create_scenario(
        "Deployment",
        &json!({"spec": {"strategy": {"type": "Recreate"}}}),
    );
    let mut template = build_workload("Deployment", &[])["spec"]["template"].clone();
    template["metadata"] = json!({"annotations": {"version": "2"}});
    scenario.apply_patch("a", json!({"spec": {"template": template}}));
    scenario.update_workload_status("a");
    scenario.delete_object("app");
    scenario.advance_seconds(5);
    assert_eq!(
        [
            scenario.get_state("app", "a"),
            scenario.get_state("app", "b")
        ],
        ["Restarting", "SourceMissing"]
    );
}

#[test]
fn reverting_an_injected_source_undoes_the_patch_and_keeps_the_old_pod() {
    let mut scenario = create_scenario("Deployment", &json!({}));
    scenario.edit_source("mesh", "A", "bad");
    add_crashed_sidecar_pod(&mut scenario, "a");
    scenario.advance_seconds(10);
    scenario.edit_source("mesh", "A", "0");
    assert_eq!(scenario.take_restarts(), ["a", "a"]);
    assert_eq!(
        scenario.get_object("a")["spec"]["template"]["metadata"]["annotations"],
        json!({})
    );
}

//! Argo Rollouts, with the CRD in tests/fixtures. Argo's controller does not run: the tests create
//! its ReplicaSets, write its status, and delete the Pods that its `rollout/restart.go` would
//! evict.

use std::time::Duration;

use jiff::Timestamp;

use crate::support::*;

const WEB: &str = "rollout/web";
const HASH_LABEL: &str = "rollouts-pod-template-hash";

fn build_web_deployment() -> Value {
    build_deployment("web").with_env_from(APP)
}

fn build_rollout(spec: Value) -> Value {
    json!({
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "Rollout",
        "metadata": {"name": "web"},
        "spec": spec,
    })
}

fn set_status(context: &TestContext, status: Value) {
    let observed_generation =
        json!({"observedGeneration": context.get(WEB)["metadata"]["generation"].to_string()});
    context.patch(
        &format!("{WEB}/status"),
        json!({"status": status.with(observed_generation)}),
    );
}

/// Sets `status.currentPodHash` to `hash`, creates that ReplicaSet, and waits until the Rollout has
/// `pod_count` Pods.
fn add_replica_set(context: &TestContext, hash: &str, pod_count: u64) {
    create_replica_set(context, hash, build_web_deployment());
    context.wait_for_pods(WEB, pod_count);
}

/// Creates the Rollout's current ReplicaSet, with the spec of `manifest`.
fn create_replica_set(context: &TestContext, hash: &str, manifest: Value) {
    set_status(
        context,
        json!({"currentPodHash": hash, "availableReplicas": 1}),
    );
    end_restart(context);
    let uid = &context.get(WEB)["metadata"]["uid"];
    let owner = json!({
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "Rollout",
        "name": "web",
        "uid": uid,
        "controller": true,
    });
    let labels = json!({
        "selector": {"matchLabels": {HASH_LABEL: hash}},
        "template": {"metadata": {"labels": {HASH_LABEL: hash}}},
    });
    let metadata = json!({"name": format!("web-{hash}"), "ownerReferences": [owner]});
    context.create(
        manifest
            .with_spec(labels)
            .with(json!({"kind": "ReplicaSet", "metadata": metadata})),
    );
}

fn deploy_rollout(context: &TestContext, rollout: Value) {
    context.create(rollout);
    add_replica_set(context, "one", 1);
    set_status(context, json!({"stableRS": "one"}));
}

/// Starts an operator, deploys a Rollout that consumes `A`, and waits for Ready.
fn set_up_operator(context: &TestContext) -> Operator {
    let operator = context.start_operator(&["--settle=0s"]);
    context.create(
        build_config_map("app", &[("A", "old")])
            .enabled_all_at_once()
            .with_annotation("soak", "0s"),
    );
    deploy_rollout(
        context,
        build_rollout(build_web_deployment()["spec"].clone()),
    );
    context.wait_for_ready_pods(APP, 1);
    operator
}

/// Sets `status.restartedAt` to `spec.restartAt`. Argo does so after a restart's last eviction, and
/// also, without evicting, whenever `resetRolloutStatus` in `rollout/sync.go` runs: for a new
/// template or new steps, for example.
fn end_restart(context: &TestContext) {
    set_status(
        context,
        json!({"restartedAt": context.get(WEB)["spec"]["restartAt"]}),
    );
}

/// `spec.restartAt`, if it is due and Argo has not ended that restart.
fn get_pending_restart(context: &TestContext) -> Option<Timestamp> {
    let rollout = context.get(WEB);
    let restart_at = rollout["spec"].get("restartAt")?;
    // A Pod that starts in the same second as the change may have read either revision.
    let is_due = parse_timestamp(restart_at).as_second() < Timestamp::now().as_second();
    if !is_due || *restart_at == rollout["status"]["restartedAt"] {
        return None;
    }
    Some(parse_timestamp(restart_at))
}

/// The number of Pods that Argo may evict now. Unavailable Pods count against `maxUnavailable`,
/// which is at least 1 here.
fn compute_eviction_budget(context: &TestContext, pods: &[Pod]) -> u64 {
    let spec = &context.get(WEB)["spec"];
    let replicas = spec["replicas"].as_u64().unwrap_or(1);
    let max_unavailable = spec["strategy"]["canary"]["maxUnavailable"]
        .as_u64()
        .unwrap_or(replicas / 4);
    let mut total_replicas = 0;
    for replica_set in context.list("replicaset", "") {
        if replica_set["metadata"]["ownerReferences"][0]["kind"] == "Rollout" {
            total_replicas += replica_set["spec"]["replicas"].as_u64().unwrap();
        }
    }
    let available_count = pods
        .iter()
        .filter(|pod| pod.get_container_status("app")["ready"] == true)
        .count() as u64;
    (available_count + max_unavailable.max(1)).saturating_sub(total_replicas.max(replicas))
}

/// One reconciliation of Argo's restarter. Returns whether it ended the restart.
fn reconcile_restart(context: &TestContext) -> bool {
    let Some(restart_at) = get_pending_restart(context) else {
        return false;
    };
    let mut pods = context.list_pods(WEB);
    let eviction_budget = compute_eviction_budget(context, &pods) as usize;
    pods.retain(|pod| parse_timestamp(&pod.object["metadata"]["creationTimestamp"]) < restart_at);
    for pod in pods.iter().take(eviction_budget) {
        context.delete(&pod.get_id());
    }
    if pods.len() > eviction_budget {
        set_status(context, json!({}));
        return false;
    }
    end_restart(context);
    true
}

/// Waits until `spec.restartAt` is due, and replaces the older Pods within `maxUnavailable`.
#[track_caller]
fn simulate_restart(context: &TestContext) {
    wait_for("a restartAt that is due", || get_pending_restart(context));
    let status = context.wait_for_reason(APP, "Restarting");
    assert!(
        status.get_workload(WEB)["stalePods"].as_u64() > Some(0),
        "{status}"
    );
    wait_until("the restart to end", || reconcile_restart(context));
}

/// Waits for Ready, then asserts that `A` is `expected_value` in the Rollout's Pods and that its
/// spec was written `spec_write_count` times since its creation.
#[track_caller]
fn assert_delivered(context: &TestContext, spec_write_count: i64, expected_value: &str) {
    context.wait_for_ready(APP);
    assert_eq!(context.read_env(WEB, "A").unwrap(), expected_value);
    assert_eq!(
        context.get(WEB)["metadata"]["generation"],
        1 + spec_write_count
    );
}

#[test]
fn rollout_restarts_once_through_restart_at_only_even_if_a_later_restart_is_scheduled() {
    let context = TestContext::new();
    let operator = set_up_operator(&context);

    context.set_data(APP, &[("A", "new")]);
    context.wait_for_event(WEB, "Restarted");
    operator.kill();
    let _operator = context.start_operator(&["--settle=0s"]);
    simulate_restart(&context);
    assert_delivered(&context, 1, "new");
    let object = context.get(WEB);
    let operator_entry = get_items(&object["metadata"]["managedFields"])
        .iter()
        .find(|entry| entry["manager"] == "configrollout");
    assert_eq!(
        operator_entry.unwrap()["fieldsV1"],
        json!({"f:spec": {"f:restartAt": {}}})
    );

    let in_one_hour = format!("{:.0}", Timestamp::now() + Duration::from_secs(3600));
    context.patch(WEB, json!({"spec": {"restartAt": in_one_hour}}));
    set_status(&context, json!({}));
    context.set_data(APP, &[("A", "newer")]);
    simulate_restart(&context);
    assert_delivered(&context, 3, "newer");
}

#[test]
fn update_with_fresh_pods_is_not_restarted_unless_it_is_aborted() {
    let context = TestContext::new();
    let _operator = set_up_operator(&context);
    let pause_conditions =
        json!([{"reason": "CanaryPauseStep", "startTime": format!("{:.0}", Timestamp::now())}]);
    context.annotate(APP, "settle", "1h");

    // One deploy changes the ConfigMap and the template, and the canary pauses at a step.
    context.set_data(APP, &[("A", "new")]);
    context.wait_for_reason(APP, "Settling");
    sleep_until_seconds_after(1, Timestamp::now());
    add_replica_set(&context, "two", 2);
    set_status(&context, json!({"pauseConditions": pause_conditions}));
    context.wait_for_reason(APP, "Paused");
    context.annotate(APP, "settle", "0s");
    assert_contains_all(
        context.wait_for_reason(APP, "Paused").get_message(),
        &[
            "Rollout/web",
            &format!("kubectl argo rollouts promote web -n {}", context.namespace),
        ],
    );
    assert_eq!(context.get(WEB)["spec"]["restartAt"], Value::Null);

    // A further change makes the canary stale too, and Argo restarts a paused Rollout.
    context.set_data(APP, &[("A", "newer")]);
    simulate_restart(&context);
    context.wait_for_pods(WEB, 2);
    assert_delivered(&context, 1, "newer");

    // The canary reads the next change, and the stable Pod remains when the update is aborted.
    context.annotate(APP, "settle", "1h");
    context.set_data(APP, &[("A", "newest")]);
    context.wait_for_status(APP, "both Pods to be stale", |status| {
        status["stalePods"] == 2
    });
    sleep_until_seconds_after(1, Timestamp::now());
    context.delete("replicaset/web-two");
    add_replica_set(&context, "three", 2);
    context.wait_for_status(APP, "the canary to be fresh", |status| {
        status["stalePods"] == 1 && status["pods"] == 2
    });
    context.annotate(APP, "settle", "0s");
    context.wait_for_reason(APP, "Paused");
    set_status(&context, json!({"abort": true, "pauseConditions": null}));
    simulate_restart(&context);
    context.wait_for_pods(WEB, 2);
    assert_delivered(&context, 2, "newest");
}

#[test]
fn workload_ref_inherits_the_deployment_annotations_and_never_patches_its_template() {
    const REFERENCED_DEPLOYMENT: &str = "deployment/lender";
    let context = TestContext::new();
    let _operator = context.start_operator(&["--reloader-annotations", "--settle=0s"]);
    context.create(build_config_map("app", &[("A", "old")]).with_annotation("pace", "all-at-once"));
    // The Deployment still has a Pod, as during a migration to the Rollout.
    context.deploy([build_deployment("lender").with_env_from(APP)]);
    deploy_rollout(
        &context,
        build_rollout(json!({
            "workloadRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "lender"},
        })),
    );
    context.patch(
        REFERENCED_DEPLOYMENT,
        json!({"metadata": {"annotations": {"reloader.stakater.com/auto": "true"}}}),
    );
    context.wait_for_ready_pods(APP, 2);

    context.set_data(APP, &[("A", "new")]);
    simulate_restart(&context);

    assert_delivered(&context, 1, "new");
    assert_eq!(
        (
            context.read_env(REFERENCED_DEPLOYMENT, "A").unwrap(),
            context.count_rollouts(REFERENCED_DEPLOYMENT)
        ),
        ("new".into(), 0)
    );
}

#[test]
fn fix_is_delivered_when_an_unready_pod_exhausts_max_unavailable() {
    let context = TestContext::new();
    let _operator = context.start_operator(&[]);
    context.create(build_config_map("app", &[("A", "old")]).enabled_all_at_once());
    let spec = build_web_deployment()["spec"]
        .clone()
        .with(json!({"progressDeadlineSeconds": 5}));
    context.create(build_rollout(
        spec.with(json!({"strategy": {"canary": {"maxUnavailable": 1}}})),
    ));
    create_replica_set(
        &context,
        "one",
        build_web_deployment().with_app_container(json!({"readinessProbe": build_value_probe()})),
    );
    context.wait_for_pods(WEB, 1);
    context.wait_for_ready_pods(APP, 1);
    context.set_data(APP, &[("A", "bad")]);
    simulate_restart(&context);
    context.wait_for_status(APP, "the progress deadline", |status| {
        status.get_reason() == "RolloutFailed" && status.get_message().contains("readiness probe")
    });

    context.set_data(APP, &[("A", "good")]);
    wait_until("the restart to end", || reconcile_restart(&context));

    assert_delivered(&context, 2, "good");
    context.wait_for_event(WEB, "Evicted");
}

#[test]
fn restart_cancelled_by_argo_is_requested_again() {
    let context = TestContext::new();
    let _operator = set_up_operator(&context);
    context.set_data(APP, &[("A", "new")]);
    context.wait_for_event(WEB, "Restarted");

    end_restart(&context);
    simulate_restart(&context);

    assert_delivered(&context, 2, "new");
}

#[test]
fn rollout_with_null_volumes_restarts() {
    let context = TestContext::new();
    let _operator = context.start_operator(&["--settle=0s"]);
    context.create(build_config_map("app", &[("A", "old")]).enabled_all_at_once());
    deploy_rollout(
        &context,
        build_rollout(
            build_web_deployment().with_pod_spec(json!({"volumes": null}))["spec"].clone(),
        ),
    );
    assert_eq!(
        context.get(WEB).pointer("/spec/template/spec/volumes"),
        Some(&Value::Null)
    );
    context.wait_for_ready_pods(APP, 1);

    context.set_data(APP, &[("A", "new")]);
    simulate_restart(&context);

    assert_delivered(&context, 1, "new");
}

mod exclusive {
    use super::*;

    #[test]
    fn crd_installed_after_startup_is_discovered() {
        let context = TestContext::new_exclusive();
        context.run_shell("kubectl delete crd rollouts.argoproj.io");
        let operator = context.start_operator(&["--settle=0s"]);
        context.create(build_config_map("app", &[("A", "old")]).enabled_all_at_once());
        context.wait_for_ready(APP);
        assert!(
            !operator.read_log().contains("ERROR") && !operator.read_log().contains("WARN"),
            "{}",
            operator.read_log()
        );

        install_crds();
        deploy_rollout(
            &context,
            build_rollout(build_web_deployment()["spec"].clone()),
        );
        context.wait_for_ready_pods(APP, 1);
        context.set_data(APP, &[("A", "new")]);
        simulate_restart(&context);

        assert_delivered(&context, 1, "new");
    }
}

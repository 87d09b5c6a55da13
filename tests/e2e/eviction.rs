//! `restart-method: evict`.

use crate::support::*;

fn build_source() -> Value {
    build_config_map("app", &[("A", "old")])
        .enabled_all_at_once()
        .with_annotation("restart-method", "evict")
}

fn build_disruption_budget(name: &str, app_label: &str, spec: Value) -> Value {
    let budget = json!({
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": name},
    });
    budget
        .with_spec(json!({"selector": {"matchLabels": {"app": app_label}}}))
        .with_spec(spec)
}

/// The value of `A` in each Pod of `workload`, sorted.
fn read_sorted_values(context: &TestContext, workload: &str) -> Vec<String> {
    let mut values: Vec<_> = context
        .list_pods(workload)
        .iter()
        .map(|pod| pod.read_env("app")["A"].clone())
        .collect();
    values.sort();
    values
}

#[test]
fn eviction_waits_for_the_disruption_budget_and_replaces_only_stale_pods_one_at_a_time() {
    let context = TestContext::new();
    let _operator = context.start_operator(&["--settle=0s"]);
    context.create(build_source());
    context.create(
        build_deployment("api")
            .with_replicas(2)
            .with_env_from(APP)
            .with_readiness_gate(),
    );
    context.open_gates("deployment/api", 2);
    context.create(build_disruption_budget(
        "strict",
        "api",
        json!({"maxUnavailable": 0}),
    ));
    wait_until("the PodDisruptionBudget to count both Pods", || {
        context.get("poddisruptionbudget/strict")["status"]["currentHealthy"] == 2
    });
    context.wait_for_ready_pods(APP, 2);

    context.set_data(APP, &[("A", "new")]);
    let status = context.wait_for_reason(APP, "DisruptionBudget");
    assert_contains_all(
        status.get_message(),
        &["Deployment/api", "budget strict needs 2 healthy pods"],
    );
    assert_contains_all(
        &context.run_suggested_command(status.get_message()),
        &["strict"],
    );
    context.assert_not_restarted("deployment/api");

    // A third Pod starts with the new value, so it must not be evicted.
    context.patch("deployment/api", json!({}).with_replicas(3));
    context.open_gates("deployment/api", 3);
    let fresh_pod = context
        .list_pods("deployment/api")
        .into_iter()
        .find(|pod| pod.read_env("app")["A"] == "new")
        .unwrap();
    context.delete("poddisruptionbudget/strict");

    for (stale_count, expected_values) in [(1, ["new", "new", "old"]), (0, ["new", "new", "new"])] {
        context.wait_for_status(APP, "a replacement", |status| {
            status["stalePods"] == stale_count && status["pods"] == 3
        });
        context.wait_for_gated_pods("deployment/api", 3);
        context.wait_for_reconcile(APP);
        assert_eq!(
            read_sorted_values(&context, "deployment/api"),
            expected_values
        );
        context.open_gates("deployment/api", 3);
    }
    context.wait_for_ready(APP);
    assert!(
        context
            .list_pods("deployment/api")
            .iter()
            .any(|pod| pod.get_name() == fresh_pod.get_name())
    );
    assert_eq!(context.count_rollouts("deployment/api"), 0);
}

#[test]
fn eviction_applies_only_to_pods_that_a_controller_recreates() {
    let context = TestContext::new();
    let _operator = context.start_operator(&["--settle=0s"]);
    context.create(build_source());
    // The test acts as the controller of `pod/custom`. The owner must exist, or the garbage
    // collector deletes the Pod.
    let owner = context.create(json!({"kind": "ServiceAccount", "metadata": {"name": "custom"}}));
    let owner_reference = json!({
        "apiVersion": "v1",
        "kind": "ServiceAccount",
        "name": "custom",
        "controller": true,
        "uid": owner["metadata"]["uid"],
    });
    let custom_pod =
        build_pod("custom").with(json!({"metadata": {"ownerReferences": [owner_reference]}}));
    let on_delete =
        build_stateful_set("db").with_spec(json!({"updateStrategy": {"type": "OnDelete"}}));
    let workloads = [
        on_delete,
        build_replica_set("plain"),
        custom_pod.clone(),
        build_pod("bare"),
        build_deployment("twice"),
    ];
    context.deploy(workloads.map(|workload| workload.with_env_from(APP)));
    for name in ["one", "two"] {
        context.create(build_disruption_budget(
            name,
            "twice",
            json!({"maxUnavailable": 1}),
        ));
    }
    context.wait_for_ready_pods(APP, 5);

    context.set_data(APP, &[("A", "new")]);
    wait_until("the custom Pod to be evicted", || {
        context.find("pod/custom").is_none()
    });
    context.deploy([custom_pod.with_env_from(APP)]);
    let status = context.wait_for_status(
        APP,
        "three workloads to be current, and one blocked by its budgets",
        |status| {
            status["workloadsReady"] == "3/5"
                && status.get_workload_state("deployment/twice") == "DisruptionBudget"
        },
    );

    for workload in ["statefulset/db", "replicaset/plain", "pod/custom"] {
        assert_eq!(
            context.read_env(workload, "A").unwrap(),
            "new",
            "{workload}"
        );
    }
    assert_eq!(context.count_rollouts("statefulset/db"), 0);
    assert_contains_all(
        get_text(&status.get_workload("deployment/twice")["message"]),
        &["more than one PodDisruptionBudget"],
    );
    assert_contains_all(
        status.get_message(),
        &["Pod/bare", "nothing would recreate it"],
    );
    for workload in ["pod/bare", "deployment/twice"] {
        context.assert_not_restarted(workload);
    }
}

#[test]
fn eviction_continues_after_a_bare_replica_set_is_scaled_down() {
    let context = TestContext::new();
    let _operator = context.start_operator(&[]);
    context.create(build_source());
    context.create(
        build_replica_set("plain")
            .with_replicas(2)
            .with_env_from(APP)
            .with_readiness_gate(),
    );
    context.open_gates("replicaset/plain", 2);
    context.wait_for_ready_pods(APP, 2);
    context.set_data(APP, &[("A", "new")]);
    context.wait_for_status(APP, "the first replacement", |status| {
        status["stalePods"] == 1 && status["pods"] == 2
    });

    // The ReplicaSet deletes the replacement, which is not ready, and keeps the stale Pod.
    context.patch("replicaset/plain", json!({}).with_replicas(1));
    context.wait_for_status(APP, "the second replacement", |status| {
        status["stalePods"] == 0 && status["pods"] == 1
    });
    context.open_gates("replicaset/plain", 1);

    context.wait_for_ready_pods(APP, 1);
    assert_eq!(read_sorted_values(&context, "replicaset/plain"), ["new"]);
    assert!(
        context
            .list_statuses(APP)
            .iter()
            .all(|status| !status.is_condition_true("Stalled"))
    );
}

#[test]
fn crashing_value_evicts_one_pod_and_revert_evicts_no_healthy_pod() {
    let context = TestContext::new();
    let _operator = context.start_operator(&[]);
    context.create(build_source().with_annotation("pace", "canary"));
    context.deploy([build_stateful_set("db")
        .with_replicas(2)
        .with_env_from(APP)
        .crash_on_bad_value()]);
    context.wait_for_ready_pods(APP, 2);
    let get_pod_uid = || context.get("pod/db-1")["metadata"]["uid"].clone();
    let healthy_pod_uid = get_pod_uid();

    context.set_data(APP, &[("A", "bad")]);
    assert_contains_all(
        context.wait_for_reason(APP, "RolloutFailed").get_message(),
        &["Pod/db-0", "exit code 7"],
    );
    context.set_data(APP, &[("A", "old")]);

    context.wait_for_ready_pods(APP, 2);
    assert_eq!(context.read_env("statefulset/db", "A").unwrap(), "old");
    assert_eq!(get_pod_uid(), healthy_pod_uid);
}

//! Stale Pods that a template patch cannot replace: the status gives the reason, the operator does
//! not loop, and it detects the manual fix.

use crate::support::*;

/// Deploys `workloads` as consumers of `A`, waits for `pod_count` Pods, and changes `A` from `old`
/// to `new`.
fn deploy_and_change_value<const N: usize>(
    context: &TestContext,
    workloads: [Value; N],
    pod_count: u64,
) {
    context.create(build_config_map("app", &[("A", "old")]).enabled_all_at_once());
    context.deploy(workloads.map(|workload| workload.with_env_from(APP)));
    context.wait_for_ready_pods(APP, pod_count);
    context.set_data(APP, &[("A", "new")]);
}

/// `rollout_count` is the expected number of template changes of each workload.
#[track_caller]
fn assert_stalls_without_looping(
    context: &TestContext,
    reason: &str,
    workloads: &[&str],
    rollout_count: usize,
) -> Status {
    let status = context.wait_for_status(APP, reason, |status| {
        workloads
            .iter()
            .all(|workload| status.get_workload_state(workload) == reason)
    });
    assert_eq!(status.get_reason(), reason);
    assert!(status.is_condition_true("Stalled"), "{status}");
    assert_eq!(context.wait_for_reconcile(APP).get_reason(), reason);
    for workload in workloads {
        assert_eq!(
            context.count_rollouts(workload),
            rollout_count,
            "rollouts of {workload}"
        );
    }
    status
}

#[test]
fn paused_deployment_stays_paused_and_rolls_once_when_resumed() {
    let context = TestContext::new();
    let _operator = context.start_operator(&["--settle=0s"]);
    context.create(build_config_map("app", &[("A", "old")]).enabled_all_at_once());
    context.deploy([build_deployment("api").with_env_from(APP)]);
    context.patch("deployment/api", json!({"spec": {"paused": true}}));
    context.wait_for_status(APP, "the Pod to be counted", |status| status["pods"] == 1);
    context.set_data(APP, &[("A", "new")]);

    let status = assert_stalls_without_looping(&context, "Paused", &["deployment/api"], 0);
    assert_contains_all(status.get_message(), &["Deployment/api", "resume"]);
    assert_eq!(context.get("deployment/api")["spec"]["paused"], true);
    assert_eq!(context.read_env("deployment/api", "A").unwrap(), "old");

    context.run_suggested_command(status.get_message());
    context.wait_for_ready(APP);
    context.assert_restarted_once("deployment/api", "A", "new");
}

#[test]
fn on_delete_workloads_stall_until_their_pods_are_deleted() {
    let context = TestContext::new();
    let _operator = context.start_operator(&["--settle=0s"]);
    let on_delete = json!({"updateStrategy": {"type": "OnDelete"}});
    deploy_and_change_value(
        &context,
        [
            build_stateful_set("db").with_spec(on_delete.clone()),
            build_daemon_set("agent").with_spec(on_delete),
        ],
        2,
    );
    let workloads = ["statefulset/db", "daemonset/agent"];

    assert_contains_all(
        assert_stalls_without_looping(&context, "OnDelete", &workloads, 0).get_message(),
        &["OnDelete"],
    );

    for workload in workloads {
        assert_eq!(context.read_env(workload, "A").unwrap(), "old");
        context.delete(&context.list_pods(workload)[0].get_id());
    }
    context.wait_for_ready_pods(APP, 2);
    for workload in workloads {
        context.wait_for_pods(workload, 1);
        assert_eq!(context.read_env(workload, "A").unwrap(), "new");
    }
}

#[test]
fn suggested_commands_enable_eviction_for_on_delete_and_for_a_bare_replica_set() {
    let context = TestContext::new();
    let _operator = context.start_operator(&["--settle=0s"]);
    let on_delete = json!({"updateStrategy": {"type": "OnDelete"}});
    deploy_and_change_value(
        &context,
        [
            build_stateful_set("db").with_spec(on_delete),
            build_replica_set("plain"),
        ],
        2,
    );

    for (workload, reason) in [
        ("statefulset/db", "OnDelete"),
        ("replicaset/plain", "UnknownOwner"),
    ] {
        let status = context.wait_for_reason(APP, reason);
        assert_eq!(context.read_env(workload, "A").unwrap(), "old");
        context.run_suggested_command(status.get_message());
        context.wait_for_status(APP, "the workload to be current", |status| {
            status.get_workload_state(workload) == "Current"
        });
        assert_eq!(context.read_env(workload, "A").unwrap(), "new");
    }
}

#[test]
fn partition_leaves_lower_ordinals_stale_until_it_is_lowered() {
    let context = TestContext::new();
    let _operator = context.start_operator(&["--settle=0s"]);
    let strategy = json!({"updateStrategy": {"rollingUpdate": {"partition": 1}}});
    deploy_and_change_value(
        &context,
        [build_stateful_set("db")
            .with_replicas(2)
            .with_spec(strategy)],
        2,
    );

    context.wait_for_status(APP, "the upper ordinal to be replaced", |status| {
        status["stalePods"] == 1
    });
    let status = assert_stalls_without_looping(&context, "Partition", &["statefulset/db"], 1);
    assert_contains_all(status.get_message(), &["partition 1"]);
    context.wait_for_pods("statefulset/db", 2);
    let values: Vec<_> = context
        .list_pods("statefulset/db")
        .iter()
        .map(|pod| pod.read_env("app")["A"].clone())
        .collect();
    assert_eq!(values, ["old", "new"]);

    context.run_suggested_command(status.get_message());
    context.wait_for_ready(APP);
    context.assert_restarted_once("statefulset/db", "A", "new");
}

#[test]
fn patch_reverted_by_another_controller_is_not_retried_indefinitely() {
    let context = TestContext::new();
    let _operator = context.start_operator(&["--settle=0s"]);
    context.create(build_config_map("app", &[("A", "old")]).enabled_all_at_once());
    // The readiness gate keeps the old Pod running, however late `revert_patch` is called.
    context.create(
        build_deployment("api")
            .with_env_from(APP)
            .with_readiness_gate(),
    );
    context.open_gates("deployment/api", 1);
    context.wait_for_pods("deployment/api", 1);
    context.wait_for_ready_pods(APP, 1);
    let mut revert_count = 0;
    let mut revert_patch = || {
        if !context.get("deployment/api")["spec"]["template"]["metadata"]["annotations"].is_null() {
            context.patch_as(
                "owner",
                "deployment/api",
                json!({"spec": {"template": {"metadata": {"annotations": null}}}}),
            );
            revert_count += 1;
        }
    };

    context.set_data(APP, &[("A", "new")]);
    wait_until("the reason PatchReverted", || {
        revert_patch();
        context
            .wait_for_status(APP, "any status", |_| true)
            .get_reason()
            == "PatchReverted"
    });
    assert_holds_for(4, revert_patch);

    assert!(
        (1..=2).contains(&revert_count),
        "the owner had to revert {revert_count} patches"
    );
    let status = context.wait_for_reason(APP, "PatchReverted");
    assert!(status.is_condition_true("Stalled"), "{status}");
    assert_contains_all(status.get_message(), &["Deployment/api", "evict"]);
    context.wait_for_pods("deployment/api", 1);
    assert_eq!(context.read_env("deployment/api", "A").unwrap(), "old");

    let stale_pod = context.list_pods("deployment/api")[0].get_id();
    context.run_suggested_command(status.get_message());
    wait_until("the stale Pod to be evicted", || {
        context.find(&stale_pod).is_none()
    });
    context.open_gates("deployment/api", 1);
    context.wait_for_ready_pods(APP, 1);
    assert_eq!(context.read_env("deployment/api", "A").unwrap(), "new");
}

#[test]
fn immutable_config_map_cached_by_the_node_is_reported_until_all_its_pods_are_deleted() {
    let context = TestContext::new();
    let _operator = context.start_operator(&["--settle=0s"]);
    let build_immutable_source = |value| {
        build_config_map("app", &[("A", value)])
            .with(json!({"immutable": true}))
            .enabled_all_at_once()
    };
    context.create(build_immutable_source("old"));
    context.deploy([build_deployment("api").with_env_from(APP)]);
    context.wait_for_ready_pods(APP, 1);

    context.delete(APP);
    context.create(build_immutable_source("new"));

    let status = assert_stalls_without_looping(&context, "ImmutableCached", &["deployment/api"], 0);
    assert_contains_all(status.get_message(), &["node-1"]);
    assert_contains_all(
        &context.run_suggested_command(status.get_message()),
        &["api-"],
    );

    // A new Pod also reads the old data from the kubelet's cache, so it must count as stale.
    context.patch("deployment/api", json!({}).with_replicas(2));
    context.wait_for_pods("deployment/api", 2);
    assert_eq!(context.read_env("deployment/api", "A").unwrap(), "old");
    context.wait_for_status(APP, "both Pods to be stale", |status| {
        status["stalePods"] == 2
    });

    context.patch("deployment/api", json!({}).with_replicas(0));
    context.wait_for_pods("deployment/api", 0);
    context.patch("deployment/api", json!({}).with_replicas(1));
    context.wait_for_pods("deployment/api", 1);
    context.wait_for_ready_pods(APP, 1);
    assert_eq!(context.read_env("deployment/api", "A").unwrap(), "new");
    assert_eq!(context.count_rollouts("deployment/api"), 0);
}

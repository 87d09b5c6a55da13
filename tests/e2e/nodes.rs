//! Disk and CPU exhaustion, with a real kubelet and scheduler. `tests/simulation/scenarios` covers
//! clusters with many nodes.

use crate::support::*;

#[test]
fn eviction_for_the_pod_storage_limit_fails_the_rollout_and_is_not_node_pressure() {
    let context = TestContext::new();
    context.create(
        build_config_map("app", &[("MEGABYTES", "0")])
            .with_annotation("enabled", "true")
            .with_annotation("soak", "1h"),
    );
    // The command ignores SIGTERM, because the kubelet may not record the eviction reason of a Pod
    // that exits with 0.
    let command = [
        "sh",
        "-c",
        "yes $(seq 99) | head -c ${MEGABYTES}000000; sleep 99999999",
    ];
    let container =
        json!({"command": command, "resources": {"limits": {"ephemeral-storage": "1Mi"}}});
    context.deploy([build_deployment("api")
        .with_env_from(APP)
        .with_app_container(container)]);
    let _operator = context.start_operator(&["--settle=0s"]);
    context.wait_for_ready_pods(APP, 1);

    context.set_data(APP, &[("MEGABYTES", "2")]);

    let status = context.wait_for_status(APP, "the eviction", |status| {
        status.get_message().contains("evicted")
    });
    assert_eq!(status.get_reason(), "RolloutFailed");
    assert_contains_all(
        status.get_message(),
        &[
            "Pod/api-",
            "its own ephemeral-storage limit",
            "1Mi",
            "MEGABYTES changed",
        ],
    );
}

/// Only a cluster-wide operator reads Nodes.
mod exclusive {
    use super::*;

    const NODE: &str = "node/node-1";

    fn has_disk_pressure(context: &TestContext) -> bool {
        let node = context.get(NODE);
        get_items(&node["status"]["conditions"])
            .iter()
            .any(|condition| condition["type"] == "DiskPressure" && condition["status"] == "True")
    }

    #[test]
    fn disk_pressure_holds_a_daemon_set_restart_until_it_clears() {
        let context = TestContext::new_exclusive();
        let mut operator = context.spawn_operator(|command| command);
        operator.wait_for_log("synced");
        context.create(build_config_map("app", &[("A", "old")]).with_annotation("enabled", "true"));
        // The kubelet evicts Pods that stay within their requests last, so it evicts `pod/hog` and
        // not the Pod of `daemonset/agent`.
        let storage_request = json!({"resources": {"requests": {"ephemeral-storage": "10Mi"}}});
        context.run_shell(
            "kubectl get priorityclass agent || kubectl create priorityclass agent --value 1",
        );
        context.deploy([build_daemon_set("agent")
            .with_env_from(APP)
            .with_app_container(storage_request)
            .with_pod_spec(json!({"priorityClassName": "agent"}))]);
        context.wait_for_ready_pods(APP, 1);

        let disk_filler =
            build_pod("hog").with_volume_mount(json!({"name": "disk", "emptyDir": {}}));
        context.create(disk_filler.with_script("dd if=/dev/zero of=/disk/full bs=1M count=950"));
        wait_until("DiskPressure", || has_disk_pressure(&context));
        context.set_data(APP, &[("A", "new")]);

        let status = context.wait_for_reason(APP, "NodePressure");
        assert_contains_all(
            status.get_message(),
            &["DaemonSet/agent", "Node/node-1", "DiskPressure"],
        );
        assert_contains_all(
            &context.run_suggested_command(status.get_message()),
            &["DiskPressure"],
        );
        context.assert_not_restarted("daemonset/agent");
        assert_eq!(context.read_env("daemonset/agent", "A").unwrap(), "old");

        context.wait_for_ready(APP);
        context.assert_restarted_once("daemonset/agent", "A", "new");
        assert!(!has_disk_pressure(&context));
        // The operator matches this text to distinguish node pressure from a Pod's own limit.
        let evicted_pod = context.get("pod/hog");
        let disruption = get_items(&evicted_pod["status"]["conditions"])
            .iter()
            .find(|condition| condition["type"] == "DisruptionTarget");
        assert_contains_all(
            get_text(&disruption.unwrap()["message"]),
            &["The node was low on resource: ephemeral-storage"],
        );
    }

    #[test]
    fn unschedulable_surge_pod_is_reported_with_requested_and_free_cpu() {
        let context = TestContext::new_exclusive();
        let mut operator = context.spawn_operator(|command| command.arg("--settle=0s"));
        operator.wait_for_log("synced");
        let core_count: u32 = get_text(&context.get(NODE)["status"]["allocatable"]["cpu"])
            .parse()
            .unwrap();
        let cpu_request = format!("{}m", core_count * 1000 - 300);
        context.create(build_config_map("app", &[("A", "old")]).with_annotation("enabled", "true"));
        context.deploy([build_deployment("api")
            .with_env_from(APP)
            .with_app_container(json!({"resources": {"requests": {"cpu": cpu_request}}}))]);
        context.wait_for_ready_pods(APP, 1);

        context.set_data(APP, &[("A", "new")]);
        let status = context.wait_for_reason(APP, "NotScheduled");
        let expected_text =
            format!("it requests {cpu_request} CPU, and the most that any node has free is 300m");
        assert_contains_all(
            status.get_message(),
            &["Pod/api-", &expected_text, "maxUnavailable", "autoscaler"],
        );
        assert!(!status.is_condition_true("Stalled"), "{status}");

        context.patch(
            "deployment/api",
            json!({"spec": {"strategy": {"rollingUpdate": {"maxUnavailable": 1}}}}),
        );
        context.wait_for_ready(APP);
        context.assert_restarted_once("deployment/api", "A", "new");
    }
}

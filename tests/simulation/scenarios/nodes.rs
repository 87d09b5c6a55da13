//! Node pressure, and the capacity calculation for a Pod that fits on no node.

use crate::scenarios::prelude::*;

fn build_cpu_consumer(kind: &str, sources: &[&str], cpu: &str) -> Value {
    build_workload_with_requests(kind, sources, json!({"cpu": cpu}))
}

#[test]
fn node_pressure_holds_a_restart_only_if_no_node_would_accept_the_replacement() {
    let empty = json!({});
    let toleration = json!({
        "key": "node.kubernetes.io/memory-pressure", "operator": "Exists", "effect": "NoSchedule",
    });
    let tolerates_memory = json!({"tolerations": [toleration]});
    let tolerates_all = json!({"tolerations": [{"operator": "Exists"}]});
    let critical = json!({"priority": 2_000_001_000});
    let selects_ssd = json!({"nodeSelector": {"disk": "ssd"}});
    let pinned = json!({"nodeName": "pressured"});
    let tainted = build_taint_patch("gpu");
    let one_pod_limit = json!({"status": {"allocatable": {"pods": "1"}}});
    // The workload has two Pods on the node under pressure. The other node has 1 CPU.
    #[rustfmt::skip]
    let cases = [
        ("DaemonSet",   "100m", &empty,            "DiskPressure",   &empty,         true),
        ("DaemonSet",   "100m", &empty,            "PIDPressure",    &empty,         true),
        ("DaemonSet",   "100m", &empty,            "MemoryPressure", &empty,         false),
        ("DaemonSet",   "0",    &empty,            "MemoryPressure", &empty,         true),
        ("DaemonSet",   "0",    &tolerates_memory, "MemoryPressure", &empty,         false),
        ("DaemonSet",   "100m", &critical,         "DiskPressure",   &empty,         false),
        ("Deployment",  "500m", &empty,            "DiskPressure",   &empty,         false),
        ("Deployment",  "501m", &empty,            "DiskPressure",   &empty,         true),
        ("Deployment",  "100m", &selects_ssd,      "DiskPressure",   &empty,         true),
        ("Deployment",  "100m", &pinned,           "DiskPressure",   &empty,         true),
        ("Deployment",  "100m", &empty,            "DiskPressure",   &tainted,       true),
        ("Deployment",  "100m", &tolerates_all,    "DiskPressure",   &tainted,       false),
        ("StatefulSet", "100m", &empty,            "DiskPressure",   &one_pod_limit, true),
    ];
    for (kind, cpu, pod_spec, pressure, other_node, is_held) in cases {
        let case = format!("{kind}, cpu={cpu}, spec={pod_spec}, {pressure}, other={other_node}");
        let mut scenario = Scenario::new(&[]);
        scenario.apply_node("pressured", "8", Some(pressure));
        scenario.apply_patch(
            "pressured",
            json!({"metadata": {"labels": {"disk": "ssd"}}}),
        );
        scenario.apply_node("other", "1", None);
        scenario.apply_patch("other", other_node.clone());
        scenario.create_source("app", &[]);
        let manifest = merge(
            build_cpu_consumer(kind, &["app"], cpu),
            build_pod_spec_patch(pod_spec.clone()),
        );
        scenario.deploy_workload("api", manifest, &["pressured", "pressured"]);

        scenario.edit_source("app", "A", "1");
        if is_held {
            scenario.advance_seconds(3600);
            assert_eq!(scenario.take_restarts(), NO_RESTARTS, "{case}");
            scenario.assert_reason(
                "app",
                "NodePressure",
                &[&format!("{kind}/api"), "Node/pressured", pressure],
            );
            scenario.apply_node("pressured", "8", None);
            scenario.advance_seconds(1);
        }
        assert_eq!(scenario.take_restarts(), ["api"], "{case}");
    }
}

#[test]
fn pressure_on_one_of_100_nodes_holds_only_the_daemon_set_and_eviction_skips_that_node() {
    let mut scenario = Scenario::new(&[]);
    let names: Vec<_> = (0..100).map(|number| format!("node{number}")).collect();
    let nodes: Vec<_> = names.iter().map(String::as_str).collect();
    scenario.apply_node("node0", "4", Some("DiskPressure"));
    for node in &nodes[1..] {
        scenario.apply_node(node, "4", None);
    }
    scenario.create_source("app", &[("pace", "all-at-once")]);
    scenario.deploy_workload(
        "agent",
        build_cpu_consumer("DaemonSet", &["app"], "1"),
        &nodes[..4],
    );
    scenario.deploy_workload(
        "api",
        build_cpu_consumer("Deployment", &["app"], "1"),
        &nodes[..4],
    );

    scenario.edit_source("app", "A", "1");
    assert_eq!(scenario.take_restarts(), ["api"]);
    scenario.assert_reason("app", "NodePressure", &["DaemonSet/agent", "Node/node0"]);

    let pods = scenario.list_pods("agent");
    scenario.apply_patch("agent", build_policy_patch(&[("restart-method", "evict")]));
    scenario.advance_seconds(1);
    for pod in &pods[1..] {
        assert_eq!(scenario.take_restarts(), [pod.as_str()]);
        scenario.replace_pod("agent", pod);
    }
    assert_eq!(
        (
            scenario.take_restarts().len(),
            scenario.get_state("app", "agent")
        ),
        (0, "NodePressure")
    );
    scenario.apply_node("node0", "4", None);
    scenario.advance_seconds(1);
    assert_eq!(scenario.take_restarts(), pods[..1]);
}

#[test]
fn node_pressure_hold_ends_when_another_namespace_frees_capacity() {
    let mut scenario = Scenario::new(&[]);
    scenario.apply_node("pressured", "4", Some("DiskPressure"));
    scenario.apply_node("full", "4", None);
    scenario.create_source("app", &[]);
    scenario.deploy_workload(
        "api",
        build_cpu_consumer("Deployment", &["app"], "2"),
        &["pressured"],
    );
    scenario.deploy_workload(
        "batch/job",
        build_cpu_consumer("Deployment", &[], "3"),
        &["full"],
    );
    scenario.edit_source("app", "A", "1");
    scenario.advance_seconds(100);
    assert_eq!(scenario.take_restarts(), NO_RESTARTS);

    scenario.delete_object(&scenario.list_pods("batch/job")[0]);
    scenario.advance_seconds(30);
    assert_eq!(scenario.take_restarts(), ["api"]);
}

#[test]
#[expect(
    clippy::too_many_lines,
    reason = "a scenario reads best as one sequence"
)]
fn unschedulable_pod_reports_free_capacity_of_eligible_nodes_and_never_halts() {
    let mut scenario = Scenario::new(&[]);
    for (name, cpu, pressure) in [
        ("small", "2", None),
        ("large", "4", None),
        ("pressured", "64", Some("PIDPressure")),
        ("gpu", "64", None),
    ] {
        scenario.apply_node(name, cpu, pressure);
    }
    scenario.apply_patch("gpu", build_taint_patch("gpu"));
    scenario.create_source("app", &[]);
    scenario.deploy_workload(
        "api",
        build_workload_with_requests(
            "Deployment",
            &["app"],
            json!({"cpu": "2500m", "memory": "9Gi"}),
        ),
        &["large"],
    );
    scenario.deploy_workload(
        "other/job",
        build_workload_with_requests("Deployment", &[], json!({"cpu": "750m", "memory": "8Gi"})),
        &["small"],
    );
    scenario.deploy_consumers("app", &["web"]);
    scenario.edit_source("app", "A", "1");
    assert_eq!(scenario.take_restarts(), ["api"]);

    let pod = scenario.add_pod(
        "api",
        "",
        build_unschedulable_patch("0/4 nodes are available: 2 Insufficient cpu."),
    );
    scenario.advance_seconds(2);
    let cpu_message = "it requests 2500m CPU, and the most that any node has free is 1500m";
    let memory_message = "it requests 9Gi of memory, and the most that any node has free is 8Gi";
    scenario.assert_reason(
        "app",
        "NotScheduled",
        &[
            &pod,
            cpu_message,
            memory_message,
            "autoscaler",
            "maxUnavailable",
        ],
    );

    scenario.advance_seconds(15);
    assert_eq!(scenario.take_restarts(), ["web"], "web becomes the canary");
    scenario.complete_rollout("web");
    scenario.advance_seconds(3600);
    scenario.assert_reason("app", "NotScheduled", &[cpu_message]);

    // The autoscaler adds a node. The progress deadline starts only now.
    scenario.apply_patch(
        &pod,
        merge(
            build_unready_patch("Pending", json!({})),
            json!({"spec": {"nodeName": "new"}}),
        ),
    );
    scenario.advance_seconds(590);
    scenario.assert_reason("app", "Restarting", &["is scheduled and not ready"]);
}

#[test]
fn only_an_eviction_for_the_pods_own_limit_is_attributed_to_the_change() {
    let own_limit = ("RolloutFailed", "its own ephemeral-storage limit");
    let node_disk = ("NotScheduled", "its node is low on disk space or inodes");
    for (message, (reason, fragment)) in [
        (
            "Pod ephemeral local storage usage exceeds the total limit of containers 1Mi. ",
            own_limit,
        ),
        (
            "Container app exceeded its local ephemeral storage limit \"1Mi\". ",
            own_limit,
        ),
        (
            "Usage of EmptyDir volume \"cache\" exceeds the limit \"1Mi\". ",
            own_limit,
        ),
        (
            "The node was low on resource: ephemeral-storage. \
             Threshold quantity: 100Mi, available: 4Ki. ",
            node_disk,
        ),
        ("The node was low on resource: inodes. ", node_disk),
        (
            "Pod was rejected: The node had condition: [DiskPressure]. ",
            node_disk,
        ),
        (
            "The node was low on resource: memory. ",
            ("NotScheduled", "its node is under pressure"),
        ),
    ] {
        let mut scenario = Scenario::new(&[]);
        scenario.create_source("app", &[]);
        scenario.deploy_workload("agent", build_canary("DaemonSet"), &["node"]);
        scenario.deploy_consumers("app", &["web"]);
        scenario.edit_source("app", "A", "1");
        assert_eq!(scenario.take_restarts(), ["agent"]);

        scenario.delete_object(&scenario.list_pods("agent")[0]);
        // A Failed Pod may have the kubelet's message only in this condition.
        let disruption = json!({"type": "DisruptionTarget", "status": "True", "message": message});
        let status = if message.contains("inodes") {
            json!({"phase": "Failed", "conditions": [disruption]})
        } else {
            json!({"phase": "Failed", "reason": "Evicted", "message": message, "conditions": []})
        };
        let pod = scenario.add_pod("agent", "node", json!({"status": status}));
        scenario.advance_seconds(700);
        assert_eq!(scenario.get_state("app", "agent"), reason, "{message}");
        assert_eq!(
            scenario.take_restarts() == ["web"],
            reason == "NotScheduled",
            "{message}"
        );
        if reason == "NotScheduled" {
            scenario.complete_rollout("web");
        }
        scenario.assert_reason(
            "app",
            reason,
            &[&pod, fragment, message.trim_end_matches(['.', ' '])],
        );
    }
}

#[test]
fn start_failure_on_a_node_under_pressure_is_not_attributed_to_the_change() {
    let mut scenario = Scenario::new(&[]);
    scenario.apply_node("node", "4", None);
    scenario.create_source("app", &[]);
    scenario.deploy_consumers("app", &["api"]);
    scenario.edit_source("app", "A", "1");
    scenario.add_pod(
        "api",
        "node",
        build_unready_patch("Pending", json!({"waiting": {"reason": "ErrImagePull"}})),
    );
    scenario.advance_seconds(5);
    scenario.apply_node("node", "4", Some("DiskPressure"));
    scenario.advance_seconds(3600);
    scenario.assert_reason(
        "app",
        "NotScheduled",
        &["Node/node", "DiskPressure", "does not count as a failure"],
    );

    scenario.apply_node("node", "4", None);
    scenario.advance_seconds(590);
    scenario.assert_reason("app", "Restarting", &["cannot get its image"]);
    scenario.advance_seconds(20);
    scenario.assert_reason("app", "RolloutFailed", &["missed its deadline"]);
}

#[test]
fn pod_that_succeeds_on_eviction_counts_as_deleted_and_restarts_the_soak() {
    let mut scenario = Scenario::new(&[]);
    scenario.create_source("app", &[]);
    scenario.deploy_consumers("app", &["api", "web"]);
    scenario.edit_source("app", "A", "1");
    scenario.complete_rollout("api");
    scenario.advance_seconds(5);

    let message = "The node was low on resource: inodes. ";
    let disruption = json!({"type": "DisruptionTarget", "status": "True", "message": message});
    scenario.apply_patch(
        &scenario.list_pods("api")[0],
        json!({"status": {"phase": "Succeeded", "conditions": [disruption]}}),
    );
    scenario.advance_seconds(2);
    assert_eq!(scenario.get_state("app", "api"), "Restarting");

    scenario.add_pod("api", "node", json!({}));
    scenario.advance_seconds(9);
    assert_eq!(scenario.take_restarts(), ["api"]);
    scenario.advance_seconds(2);
    assert_eq!(scenario.take_restarts(), ["web"]);
}

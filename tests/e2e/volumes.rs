//! Consumers of mounted files.

use std::time::Duration;

use crate::support::*;

/// Asserts that `path` has `content` within 20 s. The kubelet's periodic sync would not run until
/// 60 s after the Pod started.
#[track_caller]
fn assert_file_refreshed(pod: &Pod, container: &str, path: &str, content: &str) {
    let read_refreshed_file = || {
        pod.read_file(container, path)
            .filter(|file| file == content)
    };
    wait_for_with_timeout(
        Duration::from_secs(20),
        &format!("{path} to change in {}", pod.get_name()),
        read_refreshed_file,
    );
}

#[track_caller]
fn wait_for_latency_annotation(context: &TestContext, workload: &str, latency: &str) {
    let has_latency = |pod: &Pod| pod.get_annotation("expected-sync-latency") == Some(latency);
    wait_until(
        &format!("every Pod of {workload} to have expected-sync-latency {latency}"),
        || context.list_pods(workload).iter().all(has_latency),
    );
}

/// A workload, and the file in one of its containers that must be refreshed.
struct VolumeConsumer {
    workload: Value,
    container: &'static str,
    path: &'static str,
    expected_content: &'static str,
}

#[test]
fn mounted_files_are_refreshed_within_seconds_without_a_restart() {
    let context = TestContext::new();
    let _operator = context.start_operator(&[]);
    context.create(
        build_config_map("app", &[("A", "old")])
            .with(json!({"binaryData": {"BLOB": "AG9sZA=="}}))
            .enabled_all_at_once(),
    );
    let sidecar_mounts = json!({"volumeMounts": [{"name": "app", "mountPath": "/app"}]});
    let consumers = [
        VolumeConsumer {
            workload: build_deployment("plain").with_mount(APP),
            container: "app",
            path: "/app/A",
            expected_content: "new",
        },
        VolumeConsumer {
            workload: build_stateful_set("projected")
                .with_volume_mount(build_projected_volume(APP)),
            container: "app",
            path: "/app/A",
            expected_content: "new",
        },
        VolumeConsumer {
            workload: build_daemon_set("item")
                .with_volume_mount(build_item_volume(APP, "A", "renamed")),
            container: "app",
            path: "/app/renamed",
            expected_content: "new",
        },
        VolumeConsumer {
            workload: build_pod("binary").with_volume_mount(build_item_volume(APP, "BLOB", "blob")),
            container: "app",
            path: "/app/blob",
            expected_content: "\0new",
        },
        VolumeConsumer {
            workload: build_deployment("sidecar")
                .with_sidecar(sidecar_mounts)
                .with_pod_spec(json!({"volumes": [build_volume(APP)]})),
            container: "sidecar",
            path: "/app/A",
            expected_content: "new",
        },
    ];
    context.deploy(consumers.iter().map(|consumer| consumer.workload.clone()));
    context.wait_for_ready_pods(APP, 5);
    // The kubelet syncs a starting Pod several times, which must not be mistaken for a refresh
    // that the operator triggered.
    sleep_until_seconds_after(3, jiff::Timestamp::now());

    context.patch(
        APP,
        json!({"data": {"A": "new"}, "binaryData": {"BLOB": "AG5ldw=="}}),
    );

    for consumer in &consumers {
        assert_file_refreshed(
            &context.list_pods(&consumer.workload.get_id())[0],
            consumer.container,
            consumer.path,
            consumer.expected_content,
        );
    }
    let status = context.wait_for_ready(APP);
    assert_eq!(status["volumePods"], 5);
    for VolumeConsumer { workload, .. } in &consumers {
        assert_eq!(
            status.get_workload(&workload.get_id())["uses"],
            json!(["volume"])
        );
        context.assert_not_restarted(&workload.get_id());
    }
}

#[test]
fn existing_and_new_volume_pods_get_the_latency_annotation_after_opt_in() {
    let context = TestContext::new();
    let _operator = context.start_operator(&[]);
    context.create(build_config_map("app", &[("A", "1")]));
    context.deploy([
        build_deployment("files").with_mount(APP),
        build_deployment("env").with_env_from(APP),
        build_deployment("sub-path").with_key_mount(APP, "A"),
        build_deployment("unmounted").with_pod_spec(json!({"volumes": [build_volume(APP)]})),
    ]);
    assert_eq!(
        context.list_pods("deployment/files")[0].get_annotation("expected-sync-latency"),
        None
    );

    context.annotate(APP, "enabled", "true");
    wait_for_latency_annotation(&context, "deployment/files", "60s-90s");
    context.patch("deployment/files", json!({}).with_replicas(2));
    context.wait_for_pods("deployment/files", 2);
    wait_for_latency_annotation(&context, "deployment/files", "60s-90s");

    let status =
        context.wait_for_status(APP, "two volume Pods", |status| status["volumePods"] == 2);
    assert_eq!(status["volumeSync"], "60s-90s");
    assert!(
        context
            .list_pods("deployment/files")
            .iter()
            .all(|pod| pod.get_annotation("sync-deadline").is_none())
    );
    context.assert_not_restarted("deployment/files");
    for workload in [
        "deployment/env",
        "deployment/sub-path",
        "deployment/unmounted",
    ] {
        assert_eq!(
            context.list_pods(workload)[0].get_annotation("expected-sync-latency"),
            None,
            "{workload}"
        );
    }
}

#[test]
fn only_pods_that_mount_a_changed_key_get_a_sync_deadline_and_it_is_written_twice() {
    let context = TestContext::new();
    let _operator = context.start_operator(&["--kubelet-sync-period=2m"]);
    context.create(build_config_map("app", &[("A", "old"), ("B", "same")]).enabled_all_at_once());
    context.deploy([
        build_deployment("files").with_mount(APP),
        build_deployment("other-key").with_volume_mount(build_item_volume(APP, "B", "B")),
    ]);
    wait_for_latency_annotation(&context, "deployment/files", "120s-180s");
    context.wait_for_ready_pods(APP, 2);

    let edit_second = jiff::Timestamp::now().as_second();
    context.set_data(APP, &[("A", "new")]);
    context.wait_for_ready(APP);

    let versions = context
        .get_history(&context.list_pods("deployment/files")[0].get_id())
        .into_iter()
        .map(Pod::new);
    let mut deadlines: Vec<_> = versions
        .filter_map(|pod| pod.get_annotation("sync-deadline").map(Value::from))
        .collect();
    deadlines.dedup();
    assert_eq!(deadlines.len(), 2, "{deadlines:?}");
    let expected_range = edit_second + 180..=jiff::Timestamp::now().as_second() + 181;
    assert!(
        deadlines
            .iter()
            .all(|deadline| expected_range.contains(&parse_timestamp(deadline).as_second())),
        "{deadlines:?}"
    );
    assert_eq!(
        context.list_pods("deployment/other-key")[0].get_annotation("sync-deadline"),
        None
    );
}

#[test]
fn volumes_restart_rolls_out_and_the_workload_annotation_overrides_the_source() {
    let context = TestContext::new();
    let _operator = context.start_operator(&[]);
    let restart_source = "configmap/strict";
    context.create(build_config_map("app", &[("A", "old")]).enabled_all_at_once());
    context.create(
        build_config_map("strict", &[("A", "old")])
            .enabled_all_at_once()
            .with_annotation("volumes", "restart"),
    );
    context.deploy([
        build_deployment("by-source")
            .with_mount(restart_source)
            .with_script("cp /strict/A /tmp/read"),
        build_deployment("by-workload")
            .with_mount(APP)
            .with_script("cp /app/A /tmp/read")
            .with_annotation("volumes", "restart"),
        build_deployment("reloads")
            .with_mount(restart_source)
            .with_annotation("volumes", "refresh"),
    ]);
    context.wait_for_ready_pods(APP, 1);
    context.wait_for_ready_pods(restart_source, 2);

    context.set_data(APP, &[("A", "new")]);
    context.set_data(restart_source, &[("A", "new")]);
    assert_file_refreshed(
        &context.list_pods("deployment/reloads")[0],
        "app",
        "/strict/A",
        "new",
    );
    context.wait_for_ready(APP);
    context.wait_for_ready(restart_source);

    for workload in ["deployment/by-source", "deployment/by-workload"] {
        assert_eq!(context.read_file(workload, "/tmp/read").unwrap(), "new");
        assert_eq!(context.count_rollouts(workload), 1);
    }
    context.assert_not_restarted("deployment/reloads");
}

#[test]
fn file_read_by_an_init_container_restarts_its_pod_unless_volumes_is_set() {
    let context = TestContext::new();
    let _operator = context.start_operator(&[]);
    context.create(build_config_map("app", &[("A", "old")]).enabled_all_at_once());
    let build_init_consumer = |name| {
        build_deployment(name)
            .with_init_container(
                "cp /app/A /out/A",
                json!({"volumeMounts": [{"name": "app", "mountPath": "/app"}]}),
            )
            .with_pod_spec(json!({"volumes": [build_volume(APP)]}))
    };
    context.deploy([
        build_init_consumer("renders"),
        build_init_consumer("annotated").with_annotation("volumes", "refresh"),
    ]);
    context.wait_for_ready_pods(APP, 2);

    context.set_data(APP, &[("A", "new")]);
    let status = context.wait_for_ready(APP);

    assert_eq!(
        context.read_file("deployment/renders", "/out/A").unwrap(),
        "new"
    );
    assert_eq!(context.count_rollouts("deployment/renders"), 1);
    assert_eq!(
        status.get_workload("deployment/renders")["uses"],
        json!(["initVolume"])
    );
    context.assert_not_restarted("deployment/annotated");
}

#[test]
fn deleting_a_mounted_source_keeps_files_in_running_pods_and_blocks_new_pods() {
    let context = TestContext::new();
    let _operator = context.start_operator(&[]);
    context.create(build_config_map("app", &[("A", "old")]).enabled_all_at_once());
    context.deploy([build_stateful_set("files").with_mount(APP)]);
    context.wait_for_ready_pods(APP, 1);
    let running_pod = &context.list_pods("statefulset/files")[0];

    context.delete(APP);
    assert_contains_all(
        context.wait_for_reason(APP, "SourceMissing").get_message(),
        &["ConfigMap/app", "keep", "start"],
    );
    context.patch("statefulset/files", json!({}).with_replicas(2));
    context.wait_for_event("pod/files-1", "FailedMount");
    assert_eq!(running_pod.read_file("app", "/app/A").unwrap(), "old");

    context.create(build_config_map("app", &[("A", "new")]).enabled_all_at_once());
    assert_file_refreshed(running_pod, "app", "/app/A", "new");
    context.wait_for_pods("statefulset/files", 2);
    context.wait_for_ready_pods(APP, 2);
    assert_eq!(
        context.read_file("statefulset/files", "/app/A").unwrap(),
        "new"
    );
    context.assert_not_restarted("statefulset/files");
}

#[test]
fn pods_kept_by_an_undo_are_refreshed_before_ready() {
    const API: &str = "deployment/api";
    let context = TestContext::new();
    let _operator = context.start_operator(&[]);
    context.create(
        build_config_map("app", &[("A", "good")])
            .with_annotation("enabled", "true")
            .with_annotation("volumes", "restart"),
    );
    let probe = json!({
        "exec": {"command": ["test", "-e", "/tmp/started"]},
        "periodSeconds": 1,
        "timeoutSeconds": 30,
    });
    let workload = build_deployment("api")
        .with_mount(APP)
        .with_app_container(json!({"readinessProbe": probe}));
    context.deploy([workload.with_script("grep -q good /app/A || exit 1; touch /tmp/started")]);
    context.wait_for_ready_pods(APP, 1);
    let kept_pod = context.list_pods(API).remove(0);
    context.set_data(APP, &[("A", "bad")]);
    context.wait_for_reason(APP, "RolloutFailed");
    // A write to the Pod triggers the sync that the kubelet's timer would run within 90 s.
    context.patch(
        &kept_pod.get_id(),
        json!({"metadata": {"annotations": {"local.test/sync": "1"}}}),
    );
    assert_file_refreshed(&kept_pod, "app", "/app/A", "bad");
    // That sync must have finished, or it would deliver the revert too.
    sleep_until_seconds_after(3, jiff::Timestamp::now());

    context.set_data(APP, &[("A", "good")]);

    context.wait_for_ready_pods(APP, 1);
    let is_refresh_requested = Pod::new(context.get(&kept_pod.get_id()))
        .get_annotation("sync-deadline")
        .is_some();
    let content = kept_pod.read_file("app", "/app/A").unwrap();
    assert!(
        is_refresh_requested,
        "Ready with no refresh request, and /app/A contains {content:?}"
    );
    assert_file_refreshed(&kept_pod, "app", "/app/A", "good");
    assert_eq!(
        context
            .list_pods(API)
            .iter()
            .map(Pod::get_id)
            .collect::<Vec<_>>(),
        [kept_pod.get_id()]
    );
}

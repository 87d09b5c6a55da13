//! A Pod with many references to a ConfigMap with many keys. `make bench` measures the memory use
//! for the same manifests.

use jiff::Timestamp;

use crate::support::*;

const API: &str = "deployment/api";
const KEY_COUNT: usize = 20_000;

fn build_large_config_map() -> Value {
    // Empty files take no pages of the kubelet's tmpfs.
    let data: Value = (1..KEY_COUNT)
        .map(|index| (format!("K{index}"), ""))
        .collect();
    build_config_map("app", &[("level", "v1")])
        .with(json!({"data": data}))
        .with_annotation("enabled", "true")
}

/// Waits for a Pod of `API` that has no status yet, and reports it as running and ready, as a
/// kubelet would.
fn report_new_pod_running(context: &TestContext) -> Pod {
    let pod = wait_for("a new Pod", || {
        context
            .list_pods(API)
            .into_iter()
            .find(|pod| pod.get_container_status("app").is_null())
    });
    let now = format!("{:.0}", Timestamp::now());
    let container = json!({
        "name": "app",
        "image": IMAGE,
        "imageID": "",
        "ready": true,
        "started": true,
        "restartCount": 0,
        "state": {"running": {"startedAt": now}},
    });
    let status = json!({"phase": "Running", "startTime": now, "containerStatuses": [container],
        "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": now}]});
    Pod::new(context.patch(
        &format!("{}/status", pod.get_id()),
        json!({"status": status}),
    ))
}

#[test]
fn change_is_delivered_to_a_pod_with_fifty_prefixes() {
    let context = TestContext::new();
    context.create(build_large_config_map());
    // No process can start with a million variables, so these Pods stay unscheduled and the test
    // writes their status.
    let mut workload = build_deployment("api").with_pod_spec(json!({"schedulerName": "none"}));
    for index in 0..50 {
        let source_ref = build_source_ref(APP).with(json!({"prefix": format!("P{index}_")}));
        workload = workload.with_app_container(json!({"envFrom": [source_ref]}));
    }
    context.create(workload);
    let old_pod = report_new_pod_running(&context);
    let _operator = context.start_operator(&[]);
    context.wait_for_ready_pods(APP, 1);
    sleep_until_seconds_after(1, old_pod.get_start_time());

    context.set_data(APP, &[("level", "v2")]);

    context.wait_for_status(APP, "a stale Pod", |status| status["stalePods"] == 1);
    let new_pod = report_new_pod_running(&context);
    assert_eq!(
        new_pod.get_annotation("restart-reason"),
        Some("ConfigMap/app: level changed")
    );
    context.wait_for_ready_pods(APP, 1);
    assert_eq!(context.find(&old_pod.get_id()), None);
    assert_eq!(context.count_rollouts(API), 1);
}

#[test]
fn change_is_delivered_to_a_pod_with_eighty_mounts() {
    let context = TestContext::new();
    context.create(build_large_config_map().with_annotation("volumes", "restart"));
    let mut workload =
        build_deployment("api").with_pod_spec(json!({"volumes": [build_volume(APP)]}));
    for index in 0..80 {
        workload = workload.with_app_container(
            json!({"volumeMounts": [{"name": "app", "mountPath": format!("/app-{index}")}]}),
        );
    }
    context.deploy([workload.with_script("cp /app-79/level /tmp/level")]);
    let _operator = context.start_operator(&[]);
    context.wait_for_ready_pods(APP, 1);

    context.set_data(APP, &[("level", "v2")]);

    context.wait_for_status(APP, "a stale Pod", |status| status["stalePods"] == 1);
    context.wait_for_ready_pods(APP, 1);
    assert_eq!(context.read_file(API, "/tmp/level").unwrap(), "v2");
    assert_eq!(context.count_rollouts(API), 1);
}

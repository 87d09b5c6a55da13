//! `volumes: wait`, with the kubelet's real sync period. This test takes 90 s, and tests start in
//! name order, so it has a module of its own that sorts before `volumes`.

use std::time::{Duration, Instant};

use crate::support::*;

#[test]
fn volumes_wait_does_not_modify_the_pod_and_is_ready_only_after_the_kubelet_sync_period() {
    let context = TestContext::new();
    let _operator = context.start_operator(&[]);
    context.create(
        build_config_map("app", &[("A", "old")])
            .enabled_all_at_once()
            .with_annotation("volumes", "wait"),
    );
    context.deploy([build_deployment("files").with_mount(APP)]);
    let has_latency_annotation =
        |pod: &Pod| pod.get_annotation("expected-sync-latency") == Some("60s-90s");
    let pod = wait_for("the latency annotation", || {
        context
            .list_pods("deployment/files")
            .pop()
            .filter(has_latency_annotation)
    });
    context.wait_for_ready_pods(APP, 1);

    let edit_time = Instant::now();
    context.set_data(APP, &[("A", "new")]);

    assert!(
        !context
            .wait_for_reason(APP, "WaitingForKubelet")
            .is_condition_true("Ready")
    );
    wait_for_with_timeout(
        Duration::from_secs(120),
        "the kubelet's periodic sync",
        || {
            pod.read_file("app", "/app/A")
                .filter(|content| content == "new")
        },
    );
    // A sync triggered by the Pod's start can update the file early, and `wait_for_ready` times out
    // after 90 s.
    wait_until("half of the sync period", || {
        edit_time.elapsed() > Duration::from_secs(45)
    });
    context.wait_for_ready(APP);
    // The sync deadline has a resolution of one second.
    assert!(
        edit_time.elapsed() >= Duration::from_secs(89),
        "Ready after only {:?}",
        edit_time.elapsed()
    );
    assert_eq!(
        context.get(&pod.get_id())["metadata"]["annotations"],
        pod.object["metadata"]["annotations"]
    );
    context.assert_not_restarted("deployment/files");
}

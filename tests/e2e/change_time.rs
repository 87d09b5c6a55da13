//! The time of a change comes from what the operator observed, regardless of `managedFields` and of
//! ledger pruning.

use std::fs;
use std::time::Duration;

use jiff::Timestamp;

use crate::support::*;

const API: &str = "deployment/api";
const LOGIN: &str = "secret/login";

/// Without a refresh request, the kubelet syncs a Pod no sooner than 60 s after its last sync.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(30);

fn create_config_map(context: &TestContext) {
    context.create(
        build_config_map("app", &[("level", "v1"), ("other", "x")])
            .with_annotation("enabled", "true"),
    );
}

fn apply_secret_server_side(context: &TestContext, level: &str) {
    context.apply_manifest(
        &build_secret("login", &[("level", level)]).with_annotation("enabled", "true"),
        "--server-side",
    );
}

/// Writes the key `other` `edit_count` times. The ledger is pruned above 10 revisions.
fn edit_other_key(context: &TestContext, edit_count: usize) {
    for index in 0..edit_count {
        context.set_data(APP, &[("other", &index.to_string())]);
    }
}

#[test]
fn server_side_apply_of_string_data_restarts_once() {
    let context = TestContext::new();
    let _operator = context.start_operator(&["--secrets"]);
    context.run_shell("kubectl create secret generic login --from-literal level=v1");
    context.annotate(LOGIN, "enabled", "true");
    sleep_until_seconds_after(1, Timestamp::now());
    context.deploy([build_deployment("api").with_env_from(LOGIN)]);
    context.wait_for_ready_pods(LOGIN, 1);
    sleep_until_seconds_after(2, context.list_pods(API)[0].get_start_time());

    // kubectl-create keeps ownership of `f:data`, and its `managedFields` time does not change.
    apply_secret_server_side(&context, "v2");

    context.wait_for_ready(LOGIN);
    context.assert_restarted_once(API, "level", "v2");
}

#[test]
fn pod_started_after_server_side_apply_of_string_data_is_fresh_on_initial_list() {
    let context = TestContext::new();
    apply_secret_server_side(&context, "v1");
    sleep_until_seconds_after(AMBIGUITY_WINDOW_SECONDS + 2, Timestamp::now());
    context.deploy([build_deployment("api").with_env_from(LOGIN)]);

    let _operator = context.start_operator(&["--secrets"]);

    let status = context.wait_for_status(LOGIN, "the Pods to be counted", |status| {
        status["pods"] == 1
    });
    assert_eq!(status.get_reason(), "Current");
    assert_eq!(context.read_env(API, "level").unwrap(), "v1");
    context.assert_not_restarted(API);
}

#[test]
fn mounted_file_is_refreshed_when_its_revision_is_pruned() {
    let context = TestContext::new();
    let _operator = context.start_operator(&[]);
    create_config_map(&context);
    context.deploy([
        build_deployment("api").with_volume_mount(build_item_volume(APP, "level", "level"))
    ]);
    context.wait_for_ready_pods(APP, 1);
    let pod = context.list_pods(API).remove(0);
    sleep_until_seconds_after(2, pod.get_start_time());
    context.set_data(APP, &[("level", "v2")]);
    let first_edit_time = Timestamp::now();
    context.wait_for_ready(APP);
    pod.wait_for_file("/app/level", "v2", REFRESH_TIMEOUT);
    sleep_until_seconds_after(8, first_edit_time);

    context.set_data(APP, &[("level", "v3")]);
    edit_other_key(&context, 12);

    context.wait_for_ready(APP);
    pod.wait_for_file("/app/level", "v3", REFRESH_TIMEOUT);
    context.assert_not_restarted(API);
}

#[test]
fn container_start_reported_after_pruning_restarts_once() {
    let context = TestContext::new();
    let _operator = context.start_operator(&[]);
    create_config_map(&context);
    // The kubelet reports a start only once the postStart hook has returned.
    let hook_script = "while test -e /host/block-hook; do sleep 0.2; done";
    let hook = json!({"exec": {"command": ["sh", "-c", hook_script]}});
    let workload = build_deployment("api")
        .with_env_key(APP, "level")
        .with_volume_mount(context.build_host_volume());
    context.deploy([workload
        .with_app_container(json!({"lifecycle": {"postStart": hook}}))
        .with_script("echo $level >>/host/starts")]);
    context.wait_for_ready_pods(APP, 1);
    let pod = context.list_pods(API).remove(0);
    sleep_until_seconds_after(2, pod.get_start_time());
    // No container is reported to have read this revision, so pruning merges it with the later
    // change of `level`.
    context.set_data(APP, &[("other", "y")]);
    sleep_until_seconds_after(AMBIGUITY_WINDOW_SECONDS + 2, Timestamp::now());

    let block_file = context.write_file("host/block-hook", "");
    context.run_shell(&format!(
        "kubectl exec {} -- kill 1 || test $? = 137",
        pod.get_name()
    ));
    wait_until("the second start", || {
        fs::read_to_string(context.work_directory.join("host/starts")).unwrap() == "v1\nv1\n"
    });
    sleep_until_seconds_after(2, Timestamp::now());
    context.set_data(APP, &[("level", "v2")]);
    edit_other_key(&context, 11);
    context.wait_for_status(APP, "the last edit", |_| true);
    fs::remove_file(block_file).unwrap();

    wait_until("a rollout of the container that read level=v1", || {
        context.count_rollouts(API) > 0
    });
    context.wait_for_ready_pods(APP, 1);
    context.assert_restarted_once(API, "level", "v2");
}

#[test]
fn app_container_restart_does_not_cancel_the_rollout_for_a_source_in_a_reload_list() {
    let context = TestContext::new();
    let _operator = context.start_operator(&["--reloader-annotations"]);
    context.create(build_config_map("app", &[("level", "v1")]));
    // The host file simulates the API request with which an init container reads a source that is
    // listed only in the `reload` annotation.
    context.write_file("host/level", "v1");
    let annotations = json!({
        "configmap.reloader.stakater.com/reload": "app",
        "deployment.reloader.stakater.com/pause-period": "20s",
    });
    context.deploy([build_deployment("api")
        .with_init_container(
            "cp /host/level /out/level",
            json!({"volumeMounts": [{"name": "host", "mountPath": "/host"}]}),
        )
        .with_pod_spec(json!({"volumes": [context.build_host_volume()]}))
        .with(json!({"metadata": {"annotations": annotations}}))]);
    context.wait_for_ready_pods(APP, 1);
    let pod = context.list_pods(API).remove(0);
    sleep_until_seconds_after(2, pod.get_start_time());

    context.write_file("host/level", "v2");
    context.set_data(APP, &[("level", "v2")]);
    sleep_until_seconds_after(AMBIGUITY_WINDOW_SECONDS + 1, Timestamp::now());
    context.restart_container(&pod, "app");

    context.wait_for_ready(APP);
    assert_eq!(context.read_file(API, "/out/level").unwrap(), "v2");
    assert_eq!(context.count_rollouts(API), 1);
}

#[test]
fn key_added_and_removed_during_an_outage_leaves_its_reader_unverified() {
    let context = TestContext::new();
    create_config_map(&context);
    context.deploy([build_deployment("older").with_env_from(APP)]);
    sleep_until_seconds_after(2, context.list_pods("deployment/older")[0].get_start_time());
    let operator = context.start_operator(&[]);
    context.wait_for_ready_pods(APP, 1);
    operator.stop();

    // The field manager owns no key afterwards, so `managedFields` records neither write.
    sleep_until_seconds_after(1, Timestamp::now());
    context.set_data(APP, &[("debug", "true")]);
    sleep_until_seconds_after(1, Timestamp::now());
    context.deploy([build_deployment("api").with_env_from(APP)]);
    context.patch(APP, json!({"data": {"debug": null}}));
    let _operator = context.start_operator(&[]);

    let status =
        context.wait_for_status(APP, "the Pods to be counted", |status| status["pods"] == 2);
    assert_eq!(context.read_env(API, "debug").unwrap(), "true");
    assert_eq!(status.get_workload_state(API), "Unverified");
    assert_eq!(status.get_workload_state("deployment/older"), "Current");
    assert_eq!(status["revision"], 3);

    context.patch(
        "configrollout/app",
        json!({"spec": {"approvedRevision": 3}}),
    );
    context.wait_for_ready(APP);
    assert_eq!(context.read_env(API, "debug"), None);
    assert_eq!(context.count_rollouts(API), 1);
    context.assert_not_restarted("deployment/older");
}

fn assert_reverted_value_is_replayed(flags: &[&str]) {
    let context = TestContext::new();
    create_config_map(&context);
    let operator = context.start_operator(flags);
    context.wait_for_ready(APP);
    operator.stop();

    // This field manager also owns an annotation, so its time does not prove a change of data.
    sleep_until_seconds_after(1, Timestamp::now());
    context.patch_as("kubectl-create", APP, json!({"data": {"level": "v2"}}));
    sleep_until_seconds_after(1, Timestamp::now());
    context.deploy([build_deployment("api").with_env_from(APP)]);
    assert_eq!(context.read_env(API, "level").unwrap(), "v2");
    sleep_until_seconds_after(
        AMBIGUITY_WINDOW_SECONDS + 1,
        context.list_pods(API)[0].get_start_time(),
    );
    context.patch_as("kubectl-create", APP, json!({"data": {"level": "v1"}}));
    let _operator = context.start_operator(flags);

    let status = context.wait_for_status(APP, "Ready or Unverified", |status| {
        status.is_condition_true("Ready") || status.get_reason() == "Unverified"
    });
    assert_eq!(status.get_reason(), "Current");
    assert_eq!(status["revision"], 3);
    context.assert_restarted_once(API, "level", "v1");
}

#[test]
fn value_changed_and_reverted_during_an_outage_restarts_its_reader_once() {
    assert_reverted_value_is_replayed(&[]);
}

#[test]
fn value_changed_and_reverted_between_two_leaders_restarts_its_reader_once() {
    assert_reverted_value_is_replayed(&["--leader-elect"]);
}

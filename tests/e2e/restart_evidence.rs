//! A restart needs evidence. Without it the verdict is `Unverified`, and no input causes
//! a restart loop.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;

use crate::support::*;

const API: &str = "deployment/api";
const LOGIN: &str = "secret/login";

/// Applies a ConfigMap with `metadata`, starts a Pod, applies it again without `metadata`, and
/// only then starts the operator.
fn assert_removed_metadata_restarts_nothing(metadata: Value) {
    let context = TestContext::new();
    let manifest = build_config_map("app", &[("level", "v1"), ("other", "x")]);
    context.apply_manifest(&manifest.clone().with(json!({"metadata": metadata})), "");
    context.deploy([build_deployment("api").with_env_from(APP)]);
    sleep_until_seconds_after(2, context.list_pods(API)[0].get_start_time());
    context.apply_manifest(&manifest, "");

    let _operator = context.start_operator(&[]);
    context.annotate(APP, "enabled", "true");

    let status = context.wait_for_status(APP, "a verdict", |status| status["pods"] == 1);
    assert_eq!(status.get_workload_state(API), "Unverified", "{status}");
    assert_eq!(
        context.wait_for_reconcile(APP).get_workload_state(API),
        "Unverified"
    );
    assert_eq!(context.read_env(API, "level").unwrap(), "v1");
    context.assert_not_restarted(API);
}

#[test]
fn client_side_apply_that_removed_a_label_restarts_nothing() {
    assert_removed_metadata_restarts_nothing(json!({"labels": {"team": "billing"}}));
}

#[test]
fn client_side_apply_that_removed_a_null_creation_timestamp_restarts_nothing() {
    assert_removed_metadata_restarts_nothing(json!({"creationTimestamp": null}));
}

/// With the operator down, one manager changes `level`, a user restarts the workload, and the
/// manager changes `other`. Returns the ConfigMap's last resourceVersion.
fn restart_manually_during_outage(context: &TestContext) -> u64 {
    context.create(
        build_config_map("app", &[("level", "v1"), ("other", "x")])
            .with_annotation("enabled", "true"),
    );
    context.deploy([build_deployment("api").with_env_key(APP, "level")]);
    let operator = context.start_operator(&[]);
    context.wait_for_ready_pods(APP, 1);
    operator.stop();

    sleep_until_seconds_after(1, Timestamp::now());
    context.set_data(APP, &[("level", "v2")]);
    sleep_until_seconds_after(1, Timestamp::now());
    context.run_shell(
        "kubectl rollout restart deployment/api && kubectl rollout status deployment/api",
    );
    context.wait_for_pods(API, 1);
    sleep_until_seconds_after(2, context.list_pods(API)[0].get_start_time());
    let source = context.set_data(APP, &[("other", "y")]);
    get_text(&source["metadata"]["resourceVersion"])
        .parse()
        .unwrap()
}

#[test]
fn manual_restart_during_a_short_outage_is_not_repeated() {
    let context = TestContext::new();
    restart_manually_during_outage(&context);

    let _operator = context.start_operator(&[]);

    let status = context.wait_for_status(APP, "a verdict", |_| true);
    assert_eq!(status.get_workload_state(API), "Current", "{status}");
    context.wait_for_reconcile(APP);
    context.assert_restarted_once(API, "level", "v2");
}

#[test]
fn manual_restart_during_an_outage_that_cannot_be_replayed_is_unverified() {
    let context = TestContext::new();
    let last_version = restart_manually_during_outage(&context);
    let proxy = Proxy::start();
    proxy.add_rule(move |request| {
        let is_replay = request
            .get_watch_version()
            .is_some_and(|version| version < last_version);
        if is_replay && request.path.contains("/configmaps") {
            Some(Fault::Expire)
        } else {
            None
        }
    });

    let _operator = context.start_proxied_operator(&proxy, &[]);

    let status = context.wait_for_status(APP, "a verdict", |_| true);
    assert_eq!(status.get_workload_state(API), "Unverified", "{status}");
    assert_eq!(
        context.wait_for_reconcile(APP).get_workload_state(API),
        "Unverified"
    );
    context.assert_restarted_once(API, "level", "v2");
}

#[test]
fn value_reverted_during_every_pod_initialization_causes_no_restart_loop() {
    let context = TestContext::new();
    let _operator = context.start_operator(&["--secrets"]);
    context.create(
        build_secret("login", &[("level", "v1")])
            .with_annotation("enabled", "true")
            .with_annotation("volumes", "restart"),
    );
    context.deploy([build_deployment("api")
        .with_mount(LOGIN)
        .with_init_container("sleep 4", json!({}))]);
    context.wait_for_ready_pods(LOGIN, 1);
    let flip_and_revert = || {
        context.set_data(LOGIN, &[("level", "flipped")]);
        context.set_data(LOGIN, &[("level", "v2")]);
    };

    // One real change causes one rollout. Each new Pod then gets one flip between its creation and
    // the start of its app container, as it would with a flip period shorter than the init
    // container's run time.
    context.set_data(LOGIN, &[("level", "v2")]);
    let mut flipped_pods = BTreeSet::from([context.list_pods(API)[0].get_id()]);
    wait_until("the rollout to end with an Unverified Pod", || {
        for pod in context.list_pods(API) {
            let is_initializing = pod.get_container_status("init")["state"]["running"].is_object();
            if is_initializing && flipped_pods.insert(pod.get_id()) {
                sleep_until_seconds_after(
                    1,
                    parse_timestamp(&pod.object["metadata"]["creationTimestamp"]),
                );
                flip_and_revert();
            }
        }
        let status = context.wait_for_status(LOGIN, "the last flip", |_| true);
        assert!(
            context.count_rollouts(API) <= 1,
            "a flip caused a second rollout: {status}"
        );
        status.get_reason() == "Unverified"
    });

    flip_and_revert();
    assert_eq!(context.wait_for_reconcile(LOGIN)["stalePods"], 0);
    context.wait_for_pods(API, 1);
    context.list_pods(API)[0].wait_for_file("/login/level", "v2", Duration::from_secs(100));
    assert_eq!(context.count_rollouts(API), 1);
}

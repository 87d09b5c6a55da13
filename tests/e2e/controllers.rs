//! Tests whose outcome depends on how the built-in Kubernetes controllers create and replace Pods.

use jiff::Timestamp;

use crate::http_endpoint::{fetch_response, find_free_address};
use crate::injection::Webhook;
use crate::support::*;

const API: &str = "deployment/api";

fn create_source(context: &TestContext) {
    context.create(build_config_map("app", &[("A", "old")]).with_annotation("enabled", "true"));
}

/// The value of `configrollout_restarts_total` for `outcome`, from the operator that listens on
/// `address`.
fn fetch_restart_count(address: &str, outcome: &str) -> u32 {
    let response = fetch_response(address, "/metrics");
    let prefix = format!("configrollout_restarts_total{{outcome=\"{outcome}\"}} ");
    response
        .get_body()
        .lines()
        .find_map(|line| line.strip_prefix(&prefix))
        .unwrap()
        .parse()
        .unwrap()
}

#[test]
fn second_edit_during_the_soak_of_another_workload_restarts_the_annotated_canary_first() {
    const STAGING: &str = "deployment/staging";
    let context = TestContext::new();
    let _operator = context.start_operator(&[]);
    create_source(&context);
    let staging = build_deployment("staging").with_annotation("canary", "true");
    context.deploy([
        build_deployment("api").with_replicas(2).with_env_from(APP),
        staging.with_env_from(APP),
    ]);
    context.wait_for_ready_pods(APP, 3);
    context.set_data(APP, &[("A", "first")]);
    assert_eq!(
        context.wait_for_ready(APP).get_workload_state(API),
        "Soaking"
    );

    context.set_data(APP, &[("A", "second")]);
    wait_until("a second rollout", || {
        context.count_rollouts(API) + context.count_rollouts(STAGING) > 2
    });
    assert_eq!(
        [context.count_rollouts(STAGING), context.count_rollouts(API)],
        [2, 1]
    );
    context.wait_for_status(APP, "the canary to soak", |status| {
        status.get_workload_state(STAGING) == "Soaking"
    });
    assert_eq!(context.read_env(STAGING, "A").unwrap(), "second");
    assert_eq!(context.read_env(API, "A").unwrap(), "first");
}

#[test]
fn deployment_that_surges_is_preferred_as_canary_to_one_with_max_surge_zero() {
    let context = TestContext::new();
    let _operator = context.start_operator(&[]);
    create_source(&context);
    let no_surge =
        build_deployment("api").with_spec(json!({"strategy": {"rollingUpdate": {"maxSurge": 0}}}));
    context.deploy([no_surge, build_deployment("web")].map(|workload| {
        workload
            .with_env_from(APP)
            .with_app_container(build_crashing_container())
    }));
    context.wait_for_ready_pods(APP, 2);

    context.set_data(APP, &[("A", "bad")]);

    assert_eq!(
        context
            .wait_for_reason(APP, "RolloutFailed")
            .get_workload_state(API),
        "Halted"
    );
    context.assert_not_restarted(API);
    assert_eq!(context.read_env(API, "A").unwrap(), "old");
}

#[test]
fn job_runs_to_completion_regardless_of_its_owner() {
    let context = TestContext::new();
    let _operator = context.start_operator(&[]);
    create_source(&context);
    // The owner must exist, or the garbage collector deletes the Job.
    let uid = &context.get("serviceaccount/default")["metadata"]["uid"];
    let owner = json!({
        "apiVersion": "v1",
        "kind": "ServiceAccount",
        "name": "default",
        "uid": uid,
        "controller": true,
    });
    context.deploy([build_job("scaled")
        .with_env_from(APP)
        .with(json!({"metadata": {"ownerReferences": [owner]}}))]);
    context.wait_for_status(APP, "the Job to be listed", |status| {
        !get_items(&status["workloads"]).is_empty()
    });

    context.set_data(APP, &[("A", "new")]);

    let status = context.wait_for_status(APP, "a final state", |status| {
        status.is_condition_true("Ready") || status.is_condition_true("Stalled")
    });
    assert!(status.is_condition_true("Ready"), "{status}");
    assert_eq!(status.get_workload_state("job/scaled"), "RunsToCompletion");
    assert_eq!(context.read_env("job/scaled", "A").unwrap(), "old");
}

#[test]
fn job_with_reloader_annotations_on_its_own_metadata_is_listed() {
    const LISTED_SOURCE: &str = "configmap/named";
    let context = TestContext::new();
    let _operator = context.start_operator(&["--reloader-annotations"]);
    context.create(build_config_map("app", &[("A", "old")]));
    context.create(build_config_map("named", &[("A", "old")]));
    let annotations = json!({
        "reloader.stakater.com/auto": "true",
        "configmap.reloader.stakater.com/reload": "named",
        "configrollout.io/mdoe": "auto",
    });
    context.deploy([build_job("migrate")
        .with_env_from(APP)
        .with(json!({"metadata": {"annotations": annotations}}))]);

    for source in [APP, LISTED_SOURCE] {
        context.wait_for_status(source, "the Job to be listed", |status| {
            status.get_workload_state("job/migrate") == "RunsToCompletion"
        });
    }
    context.wait_for_event("job/migrate", "UnknownAnnotation");
    context.set_data(APP, &[("A", "new")]);
    context.wait_for_ready(APP);
    assert_eq!(context.read_env("job/migrate", "A").unwrap(), "old");

    context.delete("job/migrate");
    wait_until("both ConfigRollouts to be deleted", || {
        context.list("configrollout", "").is_empty()
    });
}

#[test]
fn helm_rollback_of_a_stateful_set_succeeds_after_a_prolonged_failure() {
    let context = TestContext::new();
    // Admission latency makes the interval without a Pod observable.
    let _webhook = Webhook::start(&context, Vec::new());
    let _operator = context.start_operator(&[]);
    let checksum =
        json!({"metadata": {"annotations": {"checksum/config": "{{ sha256sum .Values.level }}"}}});
    let workload = build_stateful_set("db")
        .with_env_from(APP)
        .with_app_container(build_crashing_container());
    let workload =
        workload.with_spec(json!({"podManagementPolicy": "Parallel", "template": checksum}));
    let source =
        build_config_map("app", &[("A", "{{ .Values.level }}")]).with_annotation("enabled", "true");
    context.write_file(
        "chart/Chart.yaml",
        "apiVersion: v2\nname: db\nversion: 1.0.0\n",
    );
    context.write_file("chart/templates/source.yaml", &source.to_string());
    context.write_file("chart/templates/workload.yaml", &workload.to_string());
    context.run_shell("helm install db ./chart --set level=old");
    context.wait_for_pods("statefulset/db", 1);
    context.wait_for_ready_pods(APP, 1);

    context.run_shell("helm upgrade db ./chart --set level=bad");
    context.wait_for_reason(APP, "RolloutFailed");
    // A missing Pod is reported after 15 s without progress.
    sleep_until_seconds_after(16, Timestamp::now());
    context.run_shell("helm rollback db");

    context.run_shell(&format!(
        "{} status {APP} --timeout 90s",
        env!("CARGO_BIN_EXE_kubectl-configrollout")
    ));
    assert_eq!(context.read_env("statefulset/db", "A").unwrap(), "old");
    for status in context.list_statuses(APP) {
        assert!(!status.get_message().contains("not created"), "{status}");
    }
}

#[test]
fn switch_to_eviction_undoes_a_rollout_whose_surge_pod_crashes_on_a_held_lock() {
    let context = TestContext::new();
    let _operator = context.start_operator(&[]);
    create_source(&context);
    let lock_directory =
        json!({"path": format!("/run/{}", context.namespace), "type": "DirectoryOrCreate"});
    let script =
        "mkdir /lock/held || exit 9; trap 'rmdir /lock/held; exit 0' TERM; sleep 99999999 & wait";
    let readiness_probe = json!({
        "exec": {"command": ["true"]},
        "initialDelaySeconds": 1,
        "periodSeconds": 2,
        "timeoutSeconds": 30,
    });
    let workload = build_deployment("api")
        .with_env_from(APP)
        .with_volume_mount(json!({"name": "lock", "hostPath": lock_directory}))
        .with_app_container(json!({"command": ["sh", "-c", script]}))
        .with_app_container(json!({"readinessProbe": readiness_probe}))
        .with_pod_spec(json!({"terminationGracePeriodSeconds": 10}));
    context.deploy([workload]);
    context.wait_for_ready_pods(APP, 1);
    let original_template = context.get(API)["spec"]["template"].clone();
    context.set_data(APP, &[("A", "new")]);
    assert_contains_all(
        context.wait_for_reason(APP, "RolloutFailed").get_message(),
        &["exit code 9"],
    );

    context.annotate(API, "restart-method", "evict");

    context.wait_for_ready_pods(APP, 1);
    assert_eq!(context.read_env(API, "A").unwrap(), "new");
    assert_eq!(context.get(API)["spec"]["template"], original_template);
    assert_contains_all(
        get_text(&context.wait_for_event(API, "RolloutUndone")["note"]),
        &["restart-method"],
    );
}

#[test]
fn slowly_terminating_pod_is_reported_and_its_restart_succeeds_once() {
    let context = TestContext::new();
    let address = find_free_address("127.0.0.1");
    let _operator = context.start_operator(&["--listen", &address]);
    context.create(
        build_config_map("app", &[("A", "old")])
            .with_annotation("enabled", "true")
            .with_annotation("soak", "1s"),
    );
    let script = "trap 'until test -e /dev/shm/drained; do sleep 0.5; done; exit 0' TERM; \
                  sleep 99999999 & wait";
    let workload = build_deployment("api")
        .with_env_from(APP)
        .with_app_container(json!({"command": ["sh", "-c", script]}));
    context.deploy([workload.with_pod_spec(json!({"terminationGracePeriodSeconds": 100}))]);
    context.wait_for_ready_pods(APP, 1);
    let old_pod = context.list_pods(API).remove(0);

    context.set_data(APP, &[("A", "new")]);
    wait_until("the soak to end", || {
        fetch_restart_count(&address, "succeeded") > 0
    });
    assert_holds_for(3, || {
        assert_eq!(fetch_restart_count(&address, "succeeded"), 1)
    });
    let status = context.wait_for_status(APP, "the status message to name the old Pod", |status| {
        status.get_message().contains(old_pod.get_name())
    });
    assert_contains_all(
        status.get_message(),
        &["Restarting Deployment/api", "is still terminating"],
    );
    assert_eq!(old_pod.read_env("app")["A"], "old");

    // If the container exits before `touch` does, `kubectl exec` exits with 137.
    context.run_shell(&format!(
        "kubectl exec {} -- touch /dev/shm/drained || test $? = 137",
        old_pod.get_name()
    ));
    context.wait_for_ready_pods(APP, 1);
    context.assert_restarted_once(API, "A", "new");
    assert_eq!(
        ["started", "succeeded"].map(|outcome| fetch_restart_count(&address, outcome)),
        [1, 1]
    );
}

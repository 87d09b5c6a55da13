//! Changes that must restart nothing.

use crate::support::*;

#[test]
fn unused_or_shadowed_key_restarts_nothing() {
    let context = TestContext::new();
    let _operator = context.start_operator(&[]);
    context.create(build_config_map("app", &[("A", "old"), ("B", "same")]).enabled_all_at_once());
    context.create(build_config_map("not-followed", &[("A", "shadow")]));
    let unaffected = [
        build_deployment("other-key").with_env_key(APP, "B"),
        build_deployment("under-literal")
            .with_env_from(APP)
            .with_app_container(json!({"env": [{"name": "A", "value": "shadow"}]})),
        build_deployment("under-source")
            .with_env_from(APP)
            .with_env_from("configmap/not-followed"),
    ];
    let affected = build_deployment("over-source")
        .with_env_from("configmap/not-followed")
        .with_env_from(APP);
    context.deploy(unaffected.iter().cloned().chain([affected]));
    context.wait_for_ready_pods(APP, 4);

    context.set_data(APP, &[("A", "new")]);
    context.wait_for_ready(APP);

    context.assert_restarted_once("deployment/over-source", "A", "new");
    for workload in unaffected {
        context.assert_not_restarted(&workload.get_id());
    }
}

#[test]
fn ignored_key_restarts_nothing_and_other_keys_still_do() {
    let context = TestContext::new();
    let _operator = context.start_operator(&["--settle=0s"]);
    context.create(
        build_config_map("app", &[("A", "old"), ("BUILD", "1")])
            .enabled_all_at_once()
            .with_annotation("ignore-keys", "BUILD, DATE"),
    );
    context.deploy([build_deployment("api").with_env_from(APP)]);
    context.wait_for_ready_pods(APP, 1);

    context.set_data(APP, &[("BUILD", "2"), ("DATE", "today")]);
    context.wait_for_ready(APP);
    context.assert_not_restarted("deployment/api");

    context.set_data(APP, &[("A", "new")]);
    context.wait_for_ready(APP);
    context.assert_restarted_once("deployment/api", "A", "new");
}

#[test]
fn metadata_change_creates_no_revision() {
    let context = TestContext::new();
    let _operator = context.start_operator(&["--settle=0s"]);
    context.create(build_config_map("app", &[("A", "1")]).enabled_all_at_once());
    context.deploy([build_deployment("api").with_env_from(APP)]);
    let status_before = context.wait_for_ready_pods(APP, 1);
    sleep_until_seconds_after(2, context.list_pods("deployment/api")[0].get_start_time());

    // Patch as the manager that owns `data`, so that its `managedFields` timestamp advances.
    context.patch_as(
        "kubectl-create",
        APP,
        json!({"metadata": {"labels": {"a": "b"}, "annotations": {"c": "d"}}}),
    );

    assert_eq!(
        context.wait_for_ready(APP)["revision"].as_u64().unwrap(),
        status_before["revision"]
    );
    context.assert_not_restarted("deployment/api");
}

#[test]
fn revert_within_the_settle_time_restarts_nothing() {
    let context = TestContext::new();
    let _operator = context.start_operator(&[]);
    context.create(
        build_config_map("app", &[("A", "good")])
            .enabled_all_at_once()
            .with_annotation("settle", "1h"),
    );
    context.deploy([
        build_deployment("env").with_env_from(APP),
        build_deployment("file").with_key_mount(APP, "A"),
    ]);
    context.wait_for_ready_pods(APP, 2);

    context.set_data(APP, &[("A", "typo")]);
    assert_eq!(context.wait_for_reason(APP, "Settling")["stalePods"], 2);
    context.set_data(APP, &[("A", "good")]);
    context.wait_for_ready(APP);
    context.annotate(APP, "settle", "0s");
    context.wait_for_ready(APP);

    context.assert_not_restarted("deployment/env");
    context.assert_not_restarted("deployment/file");
}

#[test]
fn container_that_restarted_after_the_change_is_not_restarted_again() {
    let context = TestContext::new();
    let _operator = context.start_operator(&[]);
    context.create(
        build_config_map("app", &[("A", "old")])
            .enabled_all_at_once()
            .with_annotation("settle", "1h"),
    );
    context.deploy([
        build_deployment("restarted").with_env_from(APP),
        build_deployment("waiting").with_env_from(APP),
    ]);
    context.wait_for_ready_pods(APP, 2);

    context.set_data(APP, &[("A", "new")]);
    assert_eq!(context.wait_for_reason(APP, "Settling")["stalePods"], 2);
    sleep_until_seconds_after(AMBIGUITY_WINDOW_SECONDS + 2, jiff::Timestamp::now());
    context.restart_container(&context.list_pods("deployment/restarted")[0], "app");
    context.wait_for_status(APP, "one stale Pod", |status| status["stalePods"] == 1);
    context.annotate(APP, "settle", "0s");
    context.wait_for_ready(APP);

    assert_eq!(
        context.read_env("deployment/restarted", "A").unwrap(),
        "new"
    );
    context.assert_not_restarted("deployment/restarted");
    context.assert_restarted_once("deployment/waiting", "A", "new");
}

#[test]
fn workload_created_just_after_a_change_is_not_restarted() {
    let context = TestContext::new();
    let _operator = context.start_operator(&[]);
    context.create(build_config_map("app", &[("A", "old")]).enabled_all_at_once());
    context.wait_for_ready(APP);

    context.set_data(APP, &[("A", "new")]);
    context.deploy([
        build_deployment("env").with_env_from(APP),
        build_deployment("file").with_key_mount(APP, "A"),
    ]);
    context.wait_for_ready_pods(APP, 2);

    assert_eq!(context.read_env("deployment/env", "A").unwrap(), "new");
    assert_eq!(
        context.read_file("deployment/file", "/app/A").unwrap(),
        "new"
    );
    context.assert_not_restarted("deployment/env");
    context.assert_not_restarted("deployment/file");
}

#[test]
fn operator_restart_restarts_no_workload() {
    let context = TestContext::new();
    let mut operator = context.start_operator(&["--settle=0s"]);
    context.create(build_config_map("app", &[("A", "old"), ("B", "same")]).enabled_all_at_once());
    context.deploy([
        build_deployment("rolled").with_env_key(APP, "A"),
        build_deployment("older").with_env_key(APP, "B"),
    ]);
    context.wait_for_ready_pods(APP, 2);
    context.set_data(APP, &[("A", "new")]);
    let revision = context.wait_for_ready(APP)["revision"].as_u64().unwrap();

    for shutdown_mode in ["stopped", "killed"] {
        if shutdown_mode == "stopped" {
            operator.stop()
        } else {
            operator.kill()
        }
        // Only the next operator can observe this label, so the Ready status below is its own.
        context.patch_as(
            "kubectl-label",
            APP,
            json!({"metadata": {"labels": {"operator": shutdown_mode}}}),
        );
        operator = context.start_operator(&["--settle=0s"]);
        assert_eq!(context.wait_for_ready(APP)["revision"], revision);
    }

    context.assert_restarted_once("deployment/rolled", "A", "new");
    context.assert_not_restarted("deployment/older");
}

//! Pods that were running before the operator first listed or followed their ConfigMap.

use crate::support::*;

/// Deploys a consumer of `A`, and waits 2 s so that its start time precedes the test's next write.
fn deploy_older_consumer(context: &TestContext) {
    context.create(build_config_map("app", &[("A", "old"), ("B", "same")]));
    context.deploy([build_deployment("api").with_env_key(APP, "A")]);
    sleep_until_seconds_after(2, context.list_pods("deployment/api")[0].get_start_time());
}

/// Sets a label as the field manager that owns the data. In `managedFields`, this write is
/// indistinguishable from a change of data.
fn set_label_as_data_owner(context: &TestContext) {
    context.patch_as(
        "kubectl-create",
        APP,
        json!({"metadata": {"labels": {"team": "billing"}}}),
    );
}

#[test]
fn opting_in_restarts_nothing_when_the_pods_are_fresh() {
    let context = TestContext::new();
    let _operator = context.start_operator(&["--settle=0s"]);
    deploy_older_consumer(&context);

    context.patch_as("kubectl-create", APP, json!({}).enabled_all_at_once());

    context.wait_for_ready_pods(APP, 1);
    context.assert_not_restarted("deployment/api");
}

#[test]
fn installing_the_operator_restarts_nothing_when_the_pods_are_fresh() {
    let context = TestContext::new();
    context.create(build_config_map("app", &[("A", "1")]));
    context.deploy([build_deployment("api").with_env_from(APP)]);
    context.annotate(APP, "enabled", "true");

    let _operator = context.start_operator(&["--settle=0s"]);

    context.wait_for_ready_pods(APP, 1);
    context.assert_not_restarted("deployment/api");
}

#[test]
fn opting_in_restarts_pods_that_are_provably_stale() {
    let context = TestContext::new();
    deploy_older_consumer(&context);
    context.set_data(APP, &[("A", "new")]);
    let _operator = context.start_operator(&[]);

    context.patch_as("kubectl-annotate", APP, json!({}).enabled_all_at_once());

    context.wait_for_ready_pods(APP, 1);
    context.assert_restarted_once("deployment/api", "A", "new");
}

#[test]
fn opting_in_with_a_new_value_in_the_same_write_is_a_change() {
    let context = TestContext::new();
    let _operator = context.start_operator(&[]);
    context.create(build_config_map("app", &[("A", "old")]));
    context.deploy([build_deployment("api").with_env_from(APP)]);
    sleep_until_seconds_after(2, context.list_pods("deployment/api")[0].get_start_time());

    context.patch_as(
        "kubectl-create",
        APP,
        json!({"data": {"A": "new"}}).enabled_all_at_once(),
    );

    context.wait_for_ready_pods(APP, 1);
    context.assert_restarted_once("deployment/api", "A", "new");
}

#[test]
fn pods_with_unknown_revision_are_unverified_until_a_consumed_key_changes() {
    let context = TestContext::new();
    deploy_older_consumer(&context);
    set_label_as_data_owner(&context);
    context.patch_as("kubectl-annotate", APP, json!({}).enabled_all_at_once());

    let _operator = context.start_operator(&["--settle=0s"]);

    let status = context.wait_for_reason(APP, "Unverified");
    assert_eq!(status.get_condition("Ready")["status"], "Unknown");
    assert_eq!(status["unverifiedPods"], 1);
    assert_eq!(status.get_workload_state("deployment/api"), "Unverified");
    context.wait_for_reconcile(APP);
    context.assert_not_restarted("deployment/api");

    context.set_data(APP, &[("B", "unused")]);
    context.wait_for_reason(APP, "Unverified");
    assert_eq!(context.wait_for_reconcile(APP).get_reason(), "Unverified");
    context.assert_not_restarted("deployment/api");

    context.set_data(APP, &[("A", "new")]);
    context.wait_for_ready(APP);
    context.assert_restarted_once("deployment/api", "A", "new");
}

#[test]
fn earlier_edit_to_another_key_does_not_make_a_pod_stale() {
    let context = TestContext::new();
    deploy_older_consumer(&context);
    context.set_data(APP, &[("B", "unused")]);
    context.patch_as("kubectl-annotate", APP, json!({}).enabled_all_at_once());

    let _operator = context.start_operator(&["--settle=0s"]);

    let status =
        context.wait_for_status(APP, "the Pod to be counted", |status| status["pods"] == 1);
    // Another field manager wrote `B`, and the owner of `A` has not written since the Pod started.
    assert_eq!(status.get_workload_state("deployment/api"), "Current");
    context.wait_for_reconcile(APP);
    context.assert_not_restarted("deployment/api");
}

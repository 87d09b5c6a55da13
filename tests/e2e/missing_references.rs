//! No rollout starts while a source or key that the new Pods require is missing.

use crate::support::*;

#[test]
fn missing_required_key_is_reported_and_holds_the_rollout_until_restored() {
    let context = TestContext::new();
    let _operator = context.start_operator(&["--settle=0s"]);
    context.create(build_config_map("app", &[("A", "old"), ("NEEDED", "1")]).enabled_all_at_once());
    context.deploy([
        build_deployment("env")
            .with_env_key(APP, "A")
            .with_env_key(APP, "NEEDED"),
        build_deployment("item")
            .with_env_key(APP, "A")
            .with_volume_mount(build_item_volume(APP, "NEEDED", "needed")),
        build_deployment("free").with_env_key(APP, "A"),
    ]);
    context.wait_for_ready_pods(APP, 3);

    context.patch(APP, json!({"data": {"A": "new", "NEEDED": null}}));
    let status = context.wait_for_status(APP, "the unaffected workload to be Current", |status| {
        status.get_workload_state("deployment/free") == "Current"
    });

    assert_eq!(status.get_reason(), "KeyMissing");
    assert!(status.is_condition_true("Stalled"), "{status}");
    assert_contains_all(status.get_message(), &["NEEDED", "ConfigMap/app"]);
    context.assert_restarted_once("deployment/free", "A", "new");
    for workload in ["deployment/env", "deployment/item"] {
        assert_eq!(status.get_workload_state(workload), "KeyMissing");
        context.assert_not_restarted(workload);
    }

    context.set_data(APP, &[("NEEDED", "1")]);
    context.wait_for_ready(APP);
    context.assert_restarted_once("deployment/env", "A", "new");
    context.assert_restarted_once("deployment/item", "A", "new");
}

#[test]
fn missing_unfollowed_source_is_reported_and_holds_the_rollout_until_recreated() {
    let context = TestContext::new();
    let _operator = context.start_operator(&["--settle=0s"]);
    context.create(build_config_map("app", &[("A", "old")]).enabled_all_at_once());
    context.create(build_config_map("database", &[("B", "1")]));
    context.deploy([build_deployment("api")
        .with_env_from(APP)
        .with_env_from("configmap/database")]);
    context.wait_for_ready_pods(APP, 1);

    context.delete("configmap/database");
    context.set_data(APP, &[("A", "new")]);

    assert_contains_all(
        context.wait_for_reason(APP, "SourceMissing").get_message(),
        &["ConfigMap/database"],
    );
    assert_eq!(
        context.wait_for_reconcile(APP).get_reason(),
        "SourceMissing"
    );
    context.assert_not_restarted("deployment/api");

    context.create(build_config_map("database", &[("B", "1")]));
    context.wait_for_ready(APP);
    context.assert_restarted_once("deployment/api", "A", "new");
}

#[test]
fn deleted_source_is_reported_while_a_pod_references_it() {
    let context = TestContext::new();
    let _operator = context.start_operator(&["--settle=0s"]);
    context.create(build_config_map("app", &[("A", "1")]).enabled_all_at_once());
    context.deploy([build_deployment("api").with_env_from(APP)]);
    context.wait_for_ready_pods(APP, 1);

    context.delete(APP);

    let status = context.wait_for_reason(APP, "SourceMissing");
    assert!(status.is_condition_true("Stalled"), "{status}");
    assert_contains_all(status.get_message(), &["ConfigMap/app", "Deployment/api"]);
    assert_holds_for(2, || context.assert_not_restarted("deployment/api"));

    context.delete("deployment/api");
    wait_until("the ConfigRollout to be deleted", || {
        context.find("configrollout/app").is_none()
    });
}

#[test]
fn mounted_secret_deleted_before_the_operator_started_holds_the_rollout() {
    const API: &str = "deployment/api";
    let context = TestContext::new();
    context.create(build_config_map("app", &[("A", "old")]).with_annotation("enabled", "true"));
    context.create(build_secret("tls", &[("tls.key", "1")]));
    context.deploy([build_deployment("api")
        .with_env_from(APP)
        .with_mount("secret/tls")
        .with_spec(json!({"strategy": {"type": "Recreate"}}))]);
    context.delete("secret/tls");
    let _operator = context.start_operator(&["--secrets"]);
    context.wait_for_status(APP, "the Pod to be counted", |status| status["pods"] == 1);

    context.set_data(APP, &[("A", "new")]);

    let status = context.wait_for_status(APP, "the settle time to end", |status| {
        status.get_reason() != "Settling"
    });
    assert_eq!(status.get_reason(), "SourceMissing");
    assert_contains_all(status.get_message(), &["Secret/tls"]);
    context.wait_for_reconcile(APP);
    context.assert_not_restarted(API);
    assert_eq!(context.read_env(API, "A").unwrap(), "old");

    context.create(build_secret("tls", &[("tls.key", "1")]));
    context.wait_for_ready(APP);
    context.assert_restarted_once(API, "A", "new");
}

//! Changes that restart a workload, exactly once.

use crate::support::*;

#[test]
fn changing_adding_or_removing_a_used_key_restarts_once() {
    let context = TestContext::new();
    let _operator = context.start_operator(&[]);
    let edits = [
        ("changed", "A", Some("new")),
        ("added", "B", Some("new")),
        ("removed", "A", None),
    ];
    for (name, ..) in edits {
        context
            .create(build_config_map(name, &[("A", "old"), ("KEPT", "1")]).enabled_all_at_once());
    }
    context.deploy(
        edits.map(|(name, ..)| build_deployment(name).with_env_from(&format!("configmap/{name}"))),
    );

    for (name, key, value) in edits {
        context.wait_for_ready_pods(&format!("configmap/{name}"), 1);
        context.patch(&format!("configmap/{name}"), json!({"data": {key: value}}));
    }

    for (name, key, value) in edits {
        assert_eq!(
            context.wait_for_ready(&format!("configmap/{name}"))["changedKeys"],
            json!([key])
        );
        assert_eq!(
            context
                .read_env(&format!("deployment/{name}"), key)
                .as_deref(),
            value
        );
        assert_eq!(
            context.count_rollouts(&format!("deployment/{name}")),
            1,
            "{name}"
        );
    }
}

#[test]
fn enabled_annotation_alone_delivers_a_change_to_every_consumer() {
    let context = TestContext::new();
    let _operator = context.start_operator(&[]);
    context.create(build_config_map("app", &[("A", "old")]));
    context.deploy([
        build_deployment("api").with_env_from(APP),
        build_deployment("web").with_env_from(APP),
    ]);
    context.run_shell("kubectl annotate configmap app configrollout.io/enabled=true");
    context.wait_for_ready_pods(APP, 2);

    context.set_data(APP, &[("A", "new")]);
    context.wait_for_ready(APP);

    for workload in ["deployment/api", "deployment/web"] {
        assert_eq!(
            context.run_shell(&format!("kubectl exec {workload} -- sh -c 'echo $A'")),
            "new\n"
        );
        assert_eq!(context.count_rollouts(workload), 1);
    }
}

#[test]
fn change_during_operator_downtime_restarts_only_its_consumers() {
    let context = TestContext::new();
    let operator = context.start_operator(&[]);
    context.create(build_config_map("app", &[("A", "old"), ("B", "same")]).enabled_all_at_once());
    // Removing a key advances no `managedFields` timestamp, so the time of that change is unknown.
    context
        .create(build_config_map("shrinks", &[("A", "old"), ("B", "same")]).enabled_all_at_once());
    context.deploy([
        build_deployment("changed").with_env_key(APP, "A"),
        build_deployment("other-key").with_env_key(APP, "B"),
        build_deployment("removed").with_env_from("configmap/shrinks"),
    ]);
    context.wait_for_ready_pods(APP, 2);
    context.wait_for_ready_pods("configmap/shrinks", 1);
    operator.kill();

    let edit_time = jiff::Timestamp::now();
    context.set_data(APP, &[("A", "new")]);
    context.patch("configmap/shrinks", json!({"data": {"A": null}}));
    sleep_until_seconds_after(2, edit_time);
    context.deploy([build_deployment("later").with_env_key(APP, "A")]);
    let _operator = context.start_operator(&[]);
    context.wait_for_ready(APP);
    context.wait_for_ready("configmap/shrinks");

    context.assert_restarted_once("deployment/changed", "A", "new");
    assert_eq!(context.read_env("deployment/removed", "A"), None);
    assert_eq!(context.count_rollouts("deployment/removed"), 1);
    context.assert_not_restarted("deployment/other-key");
    context.assert_not_restarted("deployment/later");
}

#[test]
fn container_that_read_a_value_reverted_during_operator_downtime_is_restarted() {
    let context = TestContext::new();
    let api = "deployment/api";
    let operator = context.start_operator(&[]);
    context.create(
        build_config_map("app", &[("A", "old")])
            .enabled_all_at_once()
            .with_annotation("soak", "0s"),
    );
    context.deploy([build_deployment("api").with_env_key(APP, "A")]);
    context.wait_for_ready_pods(APP, 1);
    context.set_data(APP, &[("A", "new")]);
    context.wait_for_ready(APP);
    operator.kill();

    context.set_data(APP, &[("A", "passing")]);
    context.restart_container(&context.list_pods(api)[0], "app");
    assert_eq!(context.read_env(api, "A").as_deref(), Some("passing"));
    sleep_until_seconds_after(1, context.list_pods(api)[0].get_start_time());
    context.set_data(APP, &[("A", "new")]);
    let _operator = context.start_operator(&[]);

    assert_eq!(context.wait_for_ready(APP)["revision"], 4);
    assert_eq!(
        (
            context.read_env(api, "A").as_deref(),
            context.count_rollouts(api)
        ),
        (Some("new"), 2)
    );
}

#[test]
fn recreated_source_restarts_only_the_consumers_whose_data_differs() {
    let context = TestContext::new();
    let _operator = context.start_operator(&[]);
    context.create(build_config_map("app", &[("A", "old"), ("B", "same")]).enabled_all_at_once());
    context.deploy([
        build_deployment("changed").with_env_key(APP, "A"),
        build_deployment("other-key").with_env_key(APP, "B"),
    ]);
    context.wait_for_ready_pods(APP, 2);

    context.delete(APP);
    context.wait_for_reason(APP, "SourceMissing");
    context.create(build_config_map("app", &[("A", "new"), ("B", "same")]).enabled_all_at_once());
    context.wait_for_ready(APP);

    context.assert_restarted_once("deployment/changed", "A", "new");
    context.assert_not_restarted("deployment/other-key");
}

#[test]
fn helm_upgrade_of_a_config_map_and_its_deployment_rolls_out_once() {
    let context = TestContext::new();
    let _operator = context.start_operator(&[]);
    let value = "{{ .Values.value }}";
    // Helm writes the two objects separately. The settle time covers that gap on a slow machine.
    let source = build_config_map("app", &[("A", value)])
        .enabled_all_at_once()
        .with_annotation("settle", "10s");
    let workload = build_deployment("api")
        .with_env_from(APP)
        .with_app_container(json!({"env": [{"name": "VERSION", "value": value}]}));
    context.write_file(
        "shop/Chart.yaml",
        "{apiVersion: v2, name: shop, version: 1.0.0}",
    );
    context.write_file(
        "shop/templates/configmap.yaml",
        &serde_saphyr::to_string(&source).unwrap(),
    );
    context.write_file(
        "shop/templates/deployment.yaml",
        &serde_saphyr::to_string(&workload).unwrap(),
    );
    context.run_shell("helm install shop ./shop --set value=old");
    context.wait_for_pods("deployment/api", 1);
    context.wait_for_ready_pods(APP, 1);

    context.run_shell("helm upgrade shop ./shop --set value=new");
    context.annotate(APP, "settle", "0s");
    context.wait_for_ready(APP);

    context.assert_restarted_once("deployment/api", "A", "new");
    assert_eq!(
        context.read_env("deployment/api", "VERSION").unwrap(),
        "new"
    );
}

#[test]
fn two_sources_changed_together_restart_their_consumer_once() {
    let context = TestContext::new();
    let _operator = context.start_operator(&[]);
    context.create(build_config_map("app", &[("A", "old")]).enabled_all_at_once());
    context.create(build_config_map("db", &[("B", "old")]).enabled_all_at_once());
    context.deploy([build_deployment("api")
        .with_env_from(APP)
        .with_env_from("configmap/db")]);
    context.wait_for_ready_pods(APP, 1);
    context.wait_for_ready_pods("configmap/db", 1);

    context.set_data(APP, &[("A", "new")]);
    context.set_data("configmap/db", &[("B", "new")]);
    context.wait_for_ready(APP);
    context.wait_for_ready("configmap/db");

    context.assert_restarted_once("deployment/api", "A", "new");
    context.assert_restarted_once("deployment/api", "B", "new");
    let reason = context.list_pods("deployment/api")[0]
        .get_annotation("restart-reason")
        .unwrap()
        .to_owned();
    assert_contains_all(&reason, &["ConfigMap/app", "ConfigMap/db"]);
}

#[test]
fn operator_killed_during_a_rollout_does_not_repeat_it() {
    let context = TestContext::new();
    let operator = context.start_operator(&[]);
    context.create(build_config_map("app", &[("A", "old")]).enabled_all_at_once());
    context.create(
        build_deployment("api")
            .with_env_from(APP)
            .with_readiness_gate(),
    );
    context.open_gates("deployment/api", 1);
    context.wait_for_pods("deployment/api", 1);
    context.wait_for_ready_pods(APP, 1);

    context.set_data(APP, &[("A", "new")]);
    wait_until("the restart patch", || {
        context.count_rollouts("deployment/api") == 1
    });
    operator.kill();
    let _operator = context.start_operator(&["--settle=0s"]);
    context.open_gates("deployment/api", 2);
    context.wait_for_ready(APP);

    context.assert_restarted_once("deployment/api", "A", "new");
}

#[test]
fn init_container_output_stays_stale_when_only_the_app_container_restarts() {
    let context = TestContext::new();
    let _operator = context.start_operator(&[]);
    context.create(
        build_config_map("app", &[("A", "old")])
            .enabled_all_at_once()
            .with_annotation("settle", "1h"),
    );
    context.deploy([build_deployment("api")
        .with_env_from(APP)
        .with_init_container(
            "printf $A >/out/A",
            json!({"envFrom": [build_source_ref(APP)]}),
        )]);
    context.wait_for_ready_pods(APP, 1);

    context.set_data(APP, &[("A", "new")]);
    sleep_until_seconds_after(AMBIGUITY_WINDOW_SECONDS + 2, jiff::Timestamp::now());
    context.restart_container(&context.list_pods("deployment/api")[0], "app");
    assert_eq!(context.read_env("deployment/api", "A").unwrap(), "new");
    assert_eq!(
        context.read_file("deployment/api", "/out/A").unwrap(),
        "old"
    );
    context.annotate(APP, "settle", "0s");
    context.wait_for_ready(APP);

    assert_eq!(
        context.read_file("deployment/api", "/out/A").unwrap(),
        "new"
    );
    assert_eq!(context.count_rollouts("deployment/api"), 1);
}

//! Each way in which a container can consume a ConfigMap, and each kind of Pod owner.

use crate::support::*;

#[test]
fn env_var_is_followed_in_app_init_and_sidecar_containers() {
    let context = TestContext::new();
    let _operator = context.start_operator(&[]);
    context.create(build_config_map("app", &[("A", "old")]).enabled_all_at_once());
    let key_env = json!({"env": [build_key_ref("A", APP, "A")]});
    let expansion_env = [
        build_key_ref("A", APP, "A"),
        json!({"name": "URL", "value": "db://$(A)"}),
        json!({"name": "A", "value": "hidden"}),
    ];
    context.deploy([
        build_deployment("env").with_env_key(APP, "A"),
        build_deployment("env-from").with_app_container(
            json!({"envFrom": [build_source_ref(APP).with(json!({"prefix": "P_"}))]}),
        ),
        build_deployment("expanded").with_app_container(json!({"env": expansion_env})),
        build_deployment("init").with_init_container("printf $A >/out/A", key_env.clone()),
        build_deployment("sidecar").with_sidecar(key_env),
    ]);
    context.wait_for_ready_pods(APP, 5);

    context.set_data(APP, &[("A", "new")]);
    let status = context.wait_for_ready(APP);

    context.assert_restarted_once("deployment/env", "A", "new");
    context.assert_restarted_once("deployment/env-from", "P_A", "new");
    context.assert_restarted_once("deployment/expanded", "URL", "db://new");
    assert_eq!(
        context.read_file("deployment/init", "/out/A").unwrap(),
        "new"
    );
    assert_eq!(context.count_rollouts("deployment/init"), 1);
    assert_eq!(
        context.list_pods("deployment/sidecar")[0].read_env("sidecar")["A"],
        "new"
    );
    assert_eq!(context.count_rollouts("deployment/sidecar"), 1);
    assert_eq!(
        status.get_workload("deployment/env")["uses"],
        json!(["env"])
    );
    assert_eq!(
        status.get_workload("deployment/env-from")["uses"],
        json!(["envFrom"])
    );
}

#[test]
fn sub_path_mount_restarts_its_pod_only_when_the_mounted_key_changes() {
    let context = TestContext::new();
    let _operator = context.start_operator(&[]);
    context.create(build_config_map("app", &[("A", "old"), ("B", "same")]).enabled_all_at_once());
    let sub_path_expr_fields = json!({
        "env": [{"name": "FILE", "value": "A"}],
        "volumeMounts": [{"name": "app", "mountPath": "/app/A", "subPathExpr": "$(FILE)"}],
    });
    context.deploy([
        build_deployment("plain").with_key_mount(APP, "A"),
        build_deployment("expression")
            .with_app_container(sub_path_expr_fields)
            .with_pod_spec(json!({"volumes": [build_volume(APP)]})),
        build_deployment("projected").with_sub_path_mount(build_projected_volume(APP), "A"),
        build_deployment("item").with_sub_path_mount(build_item_volume(APP, "A", "B"), "B"),
        build_deployment("other-key").with_key_mount(APP, "B"),
        build_deployment("other-item").with_sub_path_mount(build_item_volume(APP, "B", "A"), "A"),
    ]);
    context.wait_for_ready_pods(APP, 6);

    context.set_data(APP, &[("A", "new")]);
    let status = context.wait_for_ready(APP);

    for (name, path) in [
        ("plain", "/app/A"),
        ("expression", "/app/A"),
        ("projected", "/app/A"),
        ("item", "/app/B"),
    ] {
        let workload = format!("deployment/{name}");
        assert_eq!(
            context.read_file(&workload, path).unwrap(),
            "new",
            "{workload}"
        );
        assert_eq!(context.count_rollouts(&workload), 1, "{workload}");
        assert_eq!(
            status.get_workload(&workload)["uses"],
            json!(["subPath"]),
            "{workload}"
        );
    }
    context.assert_not_restarted("deployment/other-key");
    context.assert_not_restarted("deployment/other-item");
}

#[test]
fn binary_data_affects_files_but_not_env_vars() {
    let context = TestContext::new();
    let _operator = context.start_operator(&[]);
    context.create(
        build_config_map("app", &[("A", "1")])
            .with(json!({"binaryData": {"BLOB": "AG9sZA=="}}))
            .enabled_all_at_once(),
    );
    context.deploy([
        build_deployment("file").with_key_mount(APP, "BLOB"),
        build_deployment("env").with_env_from(APP),
    ]);
    context.wait_for_ready_pods(APP, 2);

    context.patch(APP, json!({"binaryData": {"BLOB": "AG5ldw=="}}));
    context.wait_for_ready(APP);

    assert_eq!(
        context.read_file("deployment/file", "/app/BLOB").unwrap(),
        "\0new"
    );
    assert_eq!(context.count_rollouts("deployment/file"), 1);
    assert_eq!(context.read_env("deployment/env", "BLOB"), None);
    context.assert_not_restarted("deployment/env");
}

#[test]
fn optional_key_restarts_its_consumer_when_added_and_when_removed() {
    let context = TestContext::new();
    let _operator = context.start_operator(&[]);
    context.create(build_config_map("app", &[("OTHER", "1")]).enabled_all_at_once());
    context.create(build_config_map("defaults", &[("A", "default")]));
    context.deploy([build_deployment("api")
        .with_env_from("configmap/defaults")
        .with_app_container(json!({"env": [make_optional(build_key_ref("A", APP, "A"))]}))]);
    context.wait_for_ready_pods(APP, 1);

    context.set_data(APP, &[("A", "set")]);
    context.wait_for_ready(APP);
    context.assert_restarted_once("deployment/api", "A", "set");

    context.patch(APP, json!({"data": {"A": null}}));
    context.wait_for_ready(APP);
    assert_eq!(context.read_env("deployment/api", "A").unwrap(), "default");
    assert_eq!(context.count_rollouts("deployment/api"), 2);
}

#[test]
fn optional_source_restarts_its_consumer_when_created_and_when_deleted() {
    let context = TestContext::new();
    let _operator = context.start_operator(&[]);
    context.deploy([build_deployment("api")
        .with_app_container(json!({"envFrom": [make_optional(build_source_ref(APP))]}))]);
    sleep_until_seconds_after(2, context.list_pods("deployment/api")[0].get_start_time());

    context.create(build_config_map("app", &[("A", "set")]).enabled_all_at_once());
    context.wait_for_ready_pods(APP, 1);
    context.assert_restarted_once("deployment/api", "A", "set");

    context.delete(APP);
    wait_until("a second rollout", || {
        context.count_rollouts("deployment/api") == 2
    });
    context.run_shell("kubectl rollout status deployment/api --timeout 90s");
    context.wait_for_ready(APP);
    assert_eq!(context.read_env("deployment/api", "A"), None);
    assert_eq!(context.count_rollouts("deployment/api"), 2);
}

#[test]
fn restart_patches_only_two_template_annotations_of_each_built_in_workload_kind() {
    let context = TestContext::new();
    let _operator = context.start_operator(&[]);
    context.create(build_config_map("app", &[("A", "old")]).enabled_all_at_once());
    let user_annotations = json!({"template": {"metadata": {"annotations": {"team": "billing"}}}});
    let workloads = [
        build_deployment("web").with_replicas(2),
        build_stateful_set("db").with_replicas(2),
        build_daemon_set("agent"),
    ]
    .map(|workload| {
        workload
            .with_env_key(APP, "A")
            .with_spec(user_annotations.clone())
    });
    context.deploy(workloads.clone());
    context.wait_for_ready_pods(APP, 5);
    let originals = workloads.map(|workload| context.get(&workload.get_id()));

    context.set_data(APP, &[("A", "new")]);
    context.wait_for_ready(APP);

    for original in originals {
        context.assert_restarted_once(&original.get_id(), "A", "new");
        let mut updated = context.get(&original.get_id());
        let annotations = updated["spec"]["template"]["metadata"]["annotations"]
            .as_object_mut()
            .unwrap();
        let restart_token = annotations
            .remove("configrollout.io/restarted-for")
            .unwrap();
        assert_ne!(get_text(&restart_token), "");
        let restart_reason = annotations
            .remove("configrollout.io/restart-reason")
            .unwrap();
        assert_eq!(restart_reason, "ConfigMap/app: A changed");
        assert_eq!(updated["spec"], original["spec"]);
        let operator_entry = get_items(&updated["metadata"]["managedFields"])
            .iter()
            .find(|entry| entry["manager"] == "configrollout");
        let owned_fields = json!({
            "f:configrollout.io/restart-reason": {},
            "f:configrollout.io/restarted-for": {},
        });
        assert_eq!(
            operator_entry.unwrap()["fieldsV1"],
            json!({"f:spec": {"f:template": {"f:metadata": {"f:annotations": owned_fields}}}})
        );
    }
}

#[test]
fn bare_pods_jobs_cron_jobs_and_unknown_owners_are_listed_with_a_reason_and_not_restarted() {
    let context = TestContext::new();
    let _operator = context.start_operator(&[]);
    context.create(build_config_map("app", &[("A", "old")]).enabled_all_at_once());
    // The owner must exist, or the garbage collector deletes its Pod.
    let uid = &context.get("serviceaccount/default")["metadata"]["uid"];
    let owner = json!({
        "apiVersion": "v1",
        "kind": "ServiceAccount",
        "name": "default",
        "uid": uid,
        "controller": true,
    });
    let owned_pod = build_pod("owned").with(json!({"metadata": {"ownerReferences": [owner]}}));
    context.create(build_cron_job("nightly").with_env_from(APP));
    context.deploy(
        [
            build_pod("bare"),
            owned_pod,
            build_job("migrate"),
            build_deployment("api"),
        ]
        .map(|workload| workload.with_env_from(APP)),
    );
    context.wait_for_status(APP, "the Job to be listed", |status| {
        !status.get_workload("job/migrate").is_null()
    });

    context.set_data(APP, &[("A", "new")]);
    wait_until("the Deployment to restart", || {
        context.count_rollouts("deployment/api") == 1
    });
    let status = context.wait_for_status(APP, "only the Deployment to be current", |status| {
        status.get_workload_state("deployment/api") == "Current"
    });

    assert!(status.is_condition_true("Stalled"), "{status}");
    assert_eq!(status.get_workload_state("pod/bare"), "BarePod");
    assert_eq!(
        status.get_workload_state("serviceaccount/default"),
        "UnknownOwner"
    );
    assert_eq!(status.get_workload_state("job/migrate"), "RunsToCompletion");
    assert_eq!(
        status.get_workload_state("cronjob/nightly"),
        "RunsToCompletion"
    );
    context.assert_restarted_once("deployment/api", "A", "new");
    for workload in ["pod/bare", "pod/owned", "job/migrate"] {
        context.assert_not_restarted(workload);
        assert_eq!(context.read_env(workload, "A").unwrap(), "old");
    }

    context.delete("pod/bare");
    context.delete("pod/owned");
    context.wait_for_ready(APP);
    context.assert_not_restarted("job/migrate");
    assert_eq!(context.get("cronjob/nightly")["metadata"]["generation"], 1);
    assert_eq!(context.list("job", "").len(), 1, "the CronJob was run");
}

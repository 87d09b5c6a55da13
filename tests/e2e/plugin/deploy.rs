//! `plan` for input that contains workloads, compared with the result of applying that input.

use std::collections::BTreeMap;

use super::*;

fn get_effects(plan: &Value) -> BTreeMap<String, &str> {
    get_items(&plan["workloads"])
        .iter()
        .map(|outcome| {
            (
                format_id(&outcome["workload"]),
                get_text(&outcome["effect"]),
            )
        })
        .collect()
}

fn set_checksum(workload: Value, checksum: &str) -> Value {
    workload.with_spec(
        json!({"template": {"metadata": {"annotations": {"checksum/config": checksum}}}}),
    )
}

#[test]
fn workload_with_a_checksum_annotation_is_rolled_by_the_deploy_and_is_not_the_canary() {
    let context = TestContext::new();
    let _operator = context.start_operator(&["--settle=1s"]);
    let render_chart = |version: &str| {
        let source = build_config_map("app", &[("A", &format!("hush-{version}"))]);
        let on_delete = json!({"updateStrategy": {"type": "OnDelete"}});
        [
            source
                .with_annotation("enabled", "true")
                .with_annotation("soak", "0s"),
            set_checksum(build_deployment("api").with_env_from(APP), version),
            set_checksum(
                build_deployment("out")
                    .with_env_from(APP)
                    .with_annotation("enabled", "false"),
                version,
            ),
            set_checksum(
                build_stateful_set("db")
                    .with_env_from(APP)
                    .with_spec(on_delete),
                version,
            ),
            build_deployment("worker").with_env_from(APP),
        ]
    };
    write_manifests(&context, "chart.json", &render_chart("1"));
    context.run_shell("kubectl apply -f chart.json");
    for workload in &render_chart("1")[1..] {
        context.wait_for_pods(&workload.get_id(), 1);
    }
    wait_for_idle(&context, APP, 3);
    grant_reader_role(&context, &[]);

    write_manifests(&context, "chart.json", &render_chart("2"));
    for flags in ["--as reader", "--server-side --force-conflicts"] {
        let plan = run_plugin_json(&context, &format!("plan -f chart.json {flags}"));
        let expected = json!({
            "deployment/api": "deploy", "deployment/out": "deploy", "deployment/worker": "restart",
            "statefulset/db": "held",
        });
        assert_eq!(json!(get_effects(&plan)), expected, "{plan:#}");
    }
    insta::assert_snapshot!(record_transcript(&context, &["plan -f - <chart.json"]));

    context.run_shell("kubectl apply -f chart.json");
    context.wait_for_status(APP, "only db to be stale", |status| {
        let is_current = |workload| status.get_workload_state(workload) == "Current";
        status.get_workload_state("statefulset/db") == "OnDelete"
            && is_current("deployment/api")
            && is_current("deployment/worker")
    });
    // One template change each: the deploy's for `api`, and the operator's for `worker`.
    context.assert_restarted_once("deployment/api", "A", "hush-2");
    context.assert_restarted_once("deployment/worker", "A", "hush-2");
}

#[test]
fn generated_config_map_is_resolved_for_workloads_in_the_same_input() {
    let context = TestContext::new();
    context.create(build_config_map("app-1", &[("A", "hush-1")]));
    write_manifests(
        &context,
        "chart.json",
        &[build_deployment("api").with_env_from("configmap/app-1")],
    );
    context.run_shell("kubectl apply -f chart.json");
    context.wait_for_pods("deployment/api", 1);

    write_manifests(
        &context,
        "chart.json",
        &[
            build_config_map("app-2", &[("A", "hush-2")]),
            build_deployment("api").with_env_from("configmap/app-2"),
            build_deployment("new")
                .with_mount("configmap/app-2")
                .with_env_from("secret/external")
                .with_replicas(2),
            build_deployment("typo").with_env_key("configmap/app-2", "B"),
        ],
    );
    insta::assert_snapshot!(record_transcript(&context, &["plan -f chart.json"]));
}

#[test]
fn plan_predicts_a_rollout_exactly_when_kubectl_apply_changes_the_pod_template() {
    let context = TestContext::new();
    let probe =
        json!({"exec": {"command": ["true"]}, "initialDelaySeconds": 0, "periodSeconds": 1});
    let token_volume = json!({
        "name": "token",
        "projected": {"sources": [{"serviceAccountToken": {"path": "token"}}]},
    });
    let variables = [
        json!({"name": "A", "value": "1"}),
        json!({"name": "B", "value": ""}),
    ];
    let container = json!({
        "env": variables,
        "ports": [{"containerPort": 53}, {"containerPort": 53, "protocol": "UDP"}],
        "readinessProbe": probe,
        "imagePullPolicy": "IfNotPresent",
        "args": ["a"],
        "resources": {
            "limits": {"cpu": 0.5, "memory": "1024Mi"},
            "requests": {"cpu": 0, "memory": "0"},
        },
    });
    let base = build_deployment("api")
        .with_volume_mount(token_volume)
        .with_app_container(container);
    // The plan needs a Pod but not a running one, so a scheduling gate saves node resources.
    let base = base.with_pod_spec(json!({"schedulingGates": [{"name": "local.test/never"}]}));
    write_manifests(&context, "chart.json", std::slice::from_ref(&base));
    context.run_shell("kubectl apply -f chart.json && kubectl rollout restart deployment/api");
    wait_until("a Pod", || !context.list("pod", "").is_empty());
    let container_pointer = "/spec/template/spec/containers/0";
    let replace_field = |field: &str, value: Value| {
        let mut workload = base.clone();
        workload.pointer_mut(container_pointer).unwrap()[field] = value;
        workload
    };
    let remove_field = |field: &str| {
        let mut workload = base.clone();
        workload
            .pointer_mut(container_pointer)
            .unwrap()
            .as_object_mut()
            .unwrap()
            .remove(field);
        workload
    };

    let get_template = |workload: &Value| workload["spec"]["template"].clone();
    let live_template = get_template(&context.get("deployment/api"));
    let mut rollout_count = 0;
    for workload in [
        base.clone(),
        base.clone()
            .with_replicas(3)
            .with_annotation("mode", "manual"),
        base.clone().with_pod_spec(
            json!({"hostNetwork": false, "tolerations": [], "nodeSelector": {}, "affinity": null}),
        ),
        base.clone()
            .with_app_container(json!({"resources": {"limits": {"cpu": "500m", "memory": "1Gi"}}})),
        remove_field("imagePullPolicy"),
        remove_field("args"),
        base.clone()
            .with_app_container(json!({"resources": {"limits": {"cpu": "501m"}}})),
        base.clone()
            .with_app_container(json!({"securityContext": {}})),
        base.clone()
            .with_pod_spec(json!({"securityContext": {"runAsUser": 0}})),
        base.clone()
            .with_spec(json!({"template": {"metadata": {"annotations": null}}})),
        replace_field("image", json!("local.test/busybox:2")),
        replace_field("env", json!([variables[0]])),
        replace_field("env", json!([variables[1], variables[0]])),
    ] {
        write_manifests(&context, "chart.json", std::slice::from_ref(&workload));
        let plan = run_plugin_json(&context, "plan -f chart.json");
        let applied = context.run_shell("kubectl apply -f chart.json --dry-run=server -o json");
        let is_rollout_expected =
            get_template(&serde_json::from_str(&applied).unwrap()) != live_template;
        assert_eq!(
            get_effects(&plan).get("deployment/api") == Some(&"deploy"),
            is_rollout_expected,
            "{workload}"
        );
        rollout_count += usize::from(is_rollout_expected);
    }
    assert_eq!(rollout_count, 8);
}

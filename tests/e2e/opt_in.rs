//! Opt-in by an annotation on the workload, and `--follow-all`.

use crate::support::*;

const API: &str = "deployment/api";
const ROOT_CA: &str = "configmap/kube-root-ca.crt";
const OPTED_OUT_SOURCE: &str = "configmap/refuses";

/// Like most Pods, its Pods mount `kube-root-ca.crt` with their service account token.
fn build_consumer(name: &str) -> Value {
    build_deployment(name)
        .with_env_from(APP)
        .with_env_from(OPTED_OUT_SOURCE)
        .with_pod_spec(json!({"automountServiceAccountToken": true}))
}

fn create_sources(context: &TestContext) {
    context.create(build_config_map("app", &[("A", "old")]).with_annotation("pace", "all-at-once"));
    context
        .create(build_config_map("refuses", &[("B", "old")]).with_annotation("enabled", "false"));
}

/// Returns the names of the ConfigRollouts in `namespace`, separated by spaces.
fn get_config_rollout_names(context: &TestContext, namespace: &str) -> String {
    context.run_shell(&format!(
        "kubectl -n {namespace} get configrollouts -o jsonpath='{{.items[*].metadata.name}}'"
    ))
}

#[test]
fn workload_opt_in_covers_only_that_workload_and_excludes_the_root_ca() {
    let context = TestContext::new();
    let _operator = context.start_operator(&["--secrets", "--settle=0s"]);
    create_sources(&context);
    context.create(build_secret("login", &[("C", "old")]));
    context.deploy([
        build_consumer("api").with_env_from("secret/login"),
        build_consumer("silent"),
    ]);

    context.annotate(API, "enabled", "true");
    context.wait_for_ready_pods(APP, 1);
    context.wait_for_ready_pods("secret/login", 1);
    context.set_data(OPTED_OUT_SOURCE, &[("B", "new")]);
    assert_eq!(
        context.wait_for_reconcile(APP).get_workload_state(API),
        "Current"
    );
    context.assert_not_restarted(API);
    context.set_data(APP, &[("A", "new")]);

    assert_eq!(
        context
            .wait_for_ready(APP)
            .get_workload_state("deployment/silent"),
        "NotFollowed"
    );
    context.assert_restarted_once(API, "A", "new");
    context.assert_not_restarted("deployment/silent");
    assert_eq!(
        get_config_rollout_names(&context, &context.namespace),
        "app secret.login"
    );

    context.patch(
        API,
        json!({"metadata": {"annotations": {"configrollout.io/enabled": null}}}),
    );
    context.annotate(ROOT_CA, "enabled", "true");
    assert_eq!(context.wait_for_ready_pods(ROOT_CA, 2)["volumePods"], 2);
    wait_until("the other ConfigRollouts to be deleted", || {
        get_config_rollout_names(&context, &context.namespace) == "kube-root-ca.crt"
    });
    assert_eq!(context.count_rollouts(API), 1);
}

#[test]
fn follow_all_needs_no_annotation_and_enabled_false_overrides_it_on_any_object() {
    let context = TestContext::new();
    create_sources(&context);
    let opt_out_spec = json!({"template": json!({}).with_annotation("enabled", "false")});
    context.deploy([
        build_consumer("api"),
        build_consumer("out").with_annotation("enabled", "false"),
        build_consumer("template")
            .with_annotation("volumes", "restart")
            .with_spec(opt_out_spec),
        build_deployment("files").with_mount(APP),
    ]);
    let _operator = context.start_operator(&["--follow-all"]);
    context.wait_for_ready_pods(APP, 2);

    context.set_data(APP, &[("A", "new")]);
    context.wait_for_ready(APP);

    context.assert_restarted_once(API, "A", "new");
    for workload in ["deployment/out", "deployment/template", "deployment/files"] {
        context.assert_not_restarted(workload);
    }
    assert_eq!(
        get_config_rollout_names(&context, &context.namespace),
        "app"
    );
}

#[test]
fn follow_all_with_reloader_annotations_restarts_volume_consumers_unless_auto_is_false() {
    let context = TestContext::new();
    let _operator =
        context.start_operator(&["--follow-all", "--reloader-annotations", "--settle=0s"]);
    create_sources(&context);
    let auto_disabled =
        json!({"metadata": {"annotations": {"reloader.stakater.com/auto": "false"}}});
    context.deploy([
        build_deployment("files").with_mount(APP),
        build_consumer("out").with(auto_disabled),
    ]);
    context.wait_for_ready_pods(APP, 1);

    context.set_data(APP, &[("A", "new")]);
    context.wait_for_ready(APP);

    assert_eq!(
        context.read_file("deployment/files", "/app/A").unwrap(),
        "new"
    );
    assert_eq!(context.count_rollouts("deployment/files"), 1);
    context.assert_not_restarted("deployment/out");
}

mod exclusive {
    use super::*;

    #[test]
    fn follow_all_skips_kube_system_and_the_operator_namespace_unless_they_are_listed() {
        let operator_context = TestContext::new_exclusive();
        let team_context = operator_context.create_namespace();
        let objects = [
            build_config_map("app", &[("A", "1")]),
            build_deployment("api").with_replicas(0).with_env_from(APP),
        ];
        operator_context.write_file(
            "app.json",
            &json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string(),
        );
        let namespaces = [
            "kube-system",
            &operator_context.namespace,
            &team_context.namespace,
        ];
        for namespace in namespaces {
            operator_context.run_shell(&format!("kubectl -n {namespace} apply -f app.json"));
        }
        let get_names_per_namespace =
            || namespaces.map(|namespace| get_config_rollout_names(&operator_context, namespace));

        let operator = operator_context.spawn_operator(|command| command.arg("--follow-all"));
        team_context.wait_for_ready(APP);
        team_context.wait_for_reconcile(APP);
        assert_eq!(get_names_per_namespace(), ["", "", "app"]);
        operator.stop();

        let operator =
            operator_context.start_operator(&["--follow-all", "--namespaces", "kube-system"]);
        wait_until("a ConfigRollout in all three namespaces", || {
            get_names_per_namespace() == ["app"; 3]
        });
        operator.stop();
        operator_context.run_shell(
            "kubectl -n kube-system delete deployment/api configmap/app configrollout/app",
        );
    }
}

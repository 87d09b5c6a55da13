//! With Helm, kubectl and Kustomize, the operator's annotations cause no conflict, no drift and no
//! second rollout.

use crate::support::*;

const API: &str = "deployment/api";
const LOGIN: &str = "secret/login";

/// Writes the manifests to the directory `app`, which is both a chart and a kustomization.
fn write_manifests(context: &TestContext, config_value: &str, version: &str) {
    let source = build_config_map("app", &[("A", config_value)]).enabled_all_at_once();
    let login = build_secret("login", &[("B", config_value)]).enabled_all_at_once();
    let api = build_deployment("api")
        .with_env_from(APP)
        .with_env_from(LOGIN)
        .with_app_container(json!({"env": [{"name": "VERSION", "value": version}]}));
    let generator = json!({
        "name": "app",
        "literals": [format!("A={config_value}")],
        "options": {
            "disableNameSuffixHash": true,
            "annotations": source["metadata"]["annotations"],
        },
    });
    let kustomization = json!({
        "resources": ["templates/credentials.yaml", "templates/deployment.yaml"],
        "configMapGenerator": [generator],
    });
    context.write_file(
        "app/Chart.yaml",
        "{apiVersion: v2, name: app, version: 1.0.0}",
    );
    context.write_file("app/kustomization.yaml", &kustomization.to_string());
    context.write_file(
        "app/templates/configmap.yaml",
        &serde_saphyr::to_string(&source).unwrap(),
    );
    // kubectl applies the files of a directory in name order.
    context.write_file(
        "app/templates/credentials.yaml",
        &serde_saphyr::to_string(&login).unwrap(),
    );
    context.write_file(
        "app/templates/deployment.yaml",
        &serde_saphyr::to_string(&api).unwrap(),
    );
}

#[track_caller]
fn assert_deployed(context: &TestContext, config_value: &str, version: &str, rollout_count: usize) {
    context.wait_for_ready_pods(APP, 1);
    context.wait_for_ready_pods(LOGIN, 1);
    context.wait_for_pods(API, 1);
    assert_eq!(
        ["A", "B", "VERSION"].map(|name| context.read_env(API, name).unwrap()),
        [config_value, config_value, version]
    );
    assert_eq!(context.count_rollouts(API), rollout_count);
}

/// Deploys with `command` four times: an install, a change of the sources, no change, and a change
/// of the sources and the template. No `command` forces conflicts, so a conflict fails the test.
#[track_caller]
fn deploy_four_times(context: &TestContext, command: &str) -> Operator {
    // On a busy machine, a tool's two writes can be more than the default settle time apart.
    let operator = context.start_operator(&["--secrets", "--settle", "5s"]);
    for (config_value, version, rollout_count) in [
        ("one", "v1", 0),
        ("two", "v1", 1),
        ("two", "v1", 1),
        ("three", "v2", 2),
    ] {
        write_manifests(context, config_value, version);
        context.run_shell(command);
        assert_deployed(context, config_value, version, rollout_count);
    }
    operator
}

fn assert_helm_rolls_once_per_change(helm_binary: &str) {
    let context = TestContext::new();
    let _operator = deploy_four_times(
        &context,
        &format!("{helm_binary} upgrade --install app ./app"),
    );

    context.run_shell(&format!("{helm_binary} rollback app 2"));
    assert_deployed(&context, "two", "v1", 3);
    context.run_shell(&format!("{helm_binary} rollback app 1"));
    assert_deployed(&context, "one", "v1", 4);
}

/// `kubectl diff` exits with a non-zero code if it finds drift.
fn assert_apply_rolls_once_without_drift(command: &str) {
    let context = TestContext::new();
    let _operator = deploy_four_times(&context, command);

    assert!(
        context.list_pods(API)[0]
            .get_annotation("restarted-for")
            .is_some()
    );
    assert_eq!(context.run_shell(&command.replace("apply", "diff")), "");
}

#[test]
fn helm_3_upgrades_and_rollbacks_roll_once() {
    assert_helm_rolls_once_per_change("helm3");
}

#[test]
fn helm_4_upgrades_and_rollbacks_roll_once() {
    assert_helm_rolls_once_per_change("helm");
}

#[test]
fn client_side_apply_rolls_once() {
    assert_apply_rolls_once_without_drift("kubectl apply -f app/templates");
}

#[test]
fn server_side_apply_rolls_once() {
    assert_apply_rolls_once_without_drift("kubectl apply --server-side -f app/templates");
}

#[test]
fn kustomize_build_rolls_once() {
    assert_apply_rolls_once_without_drift("kustomize build app | kubectl apply -f -");
}

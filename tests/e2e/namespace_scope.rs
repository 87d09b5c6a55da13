//! `--namespaces`, with Roles and no ClusterRole. The `install` tests cover two concurrent
//! releases.

use crate::support::*;

const API: &str = "deployment/api";

fn grant_full_access(context: &TestContext, user: &str) {
    let rules = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]);
    context.create(json!({"kind": "Role", "metadata": {"name": "all"}, "rules": rules}));
    context.run_shell(&format!(
        "kubectl create rolebinding all --role all --user {user}"
    ));
    wait_until("the RoleBinding to take effect", || {
        context.run_shell(&format!("kubectl auth can-i list pods --as {user} || true")) == "yes\n"
    });
}

#[test]
fn forbidden_missing_or_terminating_namespace_does_not_block_the_others() {
    let allowed = TestContext::new();
    let forbidden = allowed.create_namespace();
    let terminating = allowed.create_namespace();
    let user = &allowed.namespace;
    for context in [&allowed, &forbidden] {
        context.create(build_config_map("app", &[("A", "old")]).enabled_all_at_once());
        context.deploy([build_deployment("api").with_env_from(APP)]);
    }
    // The finalizer keeps a followed source in a namespace where nothing can be created.
    terminating.create(
        build_config_map("app", &[])
            .enabled_all_at_once()
            .with(json!({"metadata": {"finalizers": ["local.test/hold"]}})),
    );
    grant_full_access(&allowed, user);
    grant_full_access(&terminating, user);
    let kubeconfig = allowed.write_kubeconfig("limited", |config| {
        config["users"][0]["user"]["as"] = json!(user)
    });
    let namespaces = [
        &allowed.namespace,
        &forbidden.namespace,
        &terminating.namespace,
        "missing",
    ]
    .join(",");
    let mut operator = allowed.spawn_operator(|command| {
        command.env("KUBECONFIG", kubeconfig).args([
            "--namespaces",
            &namespaces,
            "--secrets",
            "--leader-elect",
        ])
    });
    operator.wait_for_log("nodes are not read");
    terminating.wait_for_ready(APP);
    terminating.delete(&format!("namespace/{}", terminating.namespace));
    terminating.run_shell("kubectl delete configrollout app --ignore-not-found");
    for namespace in [&forbidden.namespace, "missing"] {
        assert_contains_all(
            &operator.wait_for_log(&format!("in namespace {namespace}:")),
            &["forbidden", "RBAC"],
        );
    }
    assert_contains_all(
        &allowed.wait_for_ready_pods(APP, 1)["notes"].to_string(),
        &["--namespaces", "node pressure"],
    );

    sleep_until_seconds_after(1, jiff::Timestamp::now());
    for context in [&allowed, &forbidden] {
        context.set_data(APP, &[("A", "new")]);
    }
    allowed.wait_for_ready(APP);
    allowed.assert_restarted_once(API, "A", "new");
    forbidden.assert_not_restarted(API);

    grant_full_access(&forbidden, user);
    forbidden.wait_for_ready(APP);
    forbidden.assert_restarted_once(API, "A", "new");
    terminating.patch(APP, json!({"metadata": {"finalizers": null}}));
}

#[test]
fn terminating_namespace_is_not_logged_as_an_rbac_error() {
    let context = TestContext::new();
    context.create(
        build_config_map("app", &[])
            .enabled_all_at_once()
            .with(json!({"metadata": {"finalizers": ["local.test/hold"]}})),
    );
    let mut operator = context.start_operator(&[]);
    context.wait_for_ready(APP);

    context.delete(&format!("namespace/{}", context.namespace));
    wait_until("create requests to be rejected", || {
        context
            .run_shell("kubectl create configmap probe --dry-run=server 2>&1 || true")
            .contains("being terminated")
    });
    context.annotate(APP, "misspelt", "and so worth an Event");
    context.run_shell("kubectl delete configrollout app --ignore-not-found");

    operator.wait_for_log("being terminated");
    assert!(
        !operator.read_log().contains("RBAC"),
        "{}",
        operator.read_log()
    );
    context.patch(APP, json!({"metadata": {"finalizers": null}}));
}

//! Operator startup. Each blocking error is logged once, and the operator recovers without a
//! restart when the cause is fixed.

use std::net::{TcpListener, TcpStream};
use std::{io, thread};

use crate::support::*;

#[track_caller]
fn assert_logs_one_error_and_recovers(
    context: &TestContext,
    mut operator: Operator,
    expected_substrings: &[&str],
    fix_cause: impl FnOnce(),
) {
    assert_contains_all(&operator.wait_for_log("ERROR"), expected_substrings);
    assert_holds_for(3, || {
        let log = operator.read_log();
        let error_count = log
            .lines()
            .filter(|line| line.contains("ERROR") || line.contains("WARN"))
            .count();
        assert_eq!(error_count, 1, "{log}");
    });

    fix_cause();

    context.create(build_config_map("app", &[("A", "1")]).enabled_all_at_once());
    context.wait_for_ready(APP);
}

fn spawn_with_kubeconfig(
    context: &TestContext,
    edit_kubeconfig: impl FnOnce(&mut Value),
) -> Operator {
    let kubeconfig = context.write_kubeconfig("operator-kubeconfig", edit_kubeconfig);
    context.spawn_operator(|command| {
        command
            .env("KUBECONFIG", kubeconfig)
            .env("CONFIGROLLOUT_NAMESPACES", &context.namespace)
    })
}

fn forward_to_api_server(listener: TcpListener) {
    for client in listener.incoming().flatten() {
        let server = TcpStream::connect("127.0.0.1:443").unwrap();
        for (mut reader, mut writer) in [
            (client.try_clone().unwrap(), server.try_clone().unwrap()),
            (server, client),
        ] {
            thread::spawn(move || io::copy(&mut reader, &mut writer));
        }
    }
}

#[test]
fn unreachable_api_server_logs_one_error_with_its_address() {
    let context = TestContext::new();
    // The cluster's network is private, so nothing else listens here.
    let address = "127.0.0.1:1443";
    let operator = spawn_with_kubeconfig(&context, |config| {
        config["clusters"][0]["cluster"]["server"] = json!(format!("https://{address}"))
    });

    assert_logs_one_error_and_recovers(&context, operator, &[address, "kubeconfig"], || {
        let listener = TcpListener::bind(address).unwrap();
        thread::spawn(|| forward_to_api_server(listener));
    });
}

#[test]
fn missing_permission_logs_one_error_that_names_it() {
    let context = TestContext::new();
    let grant_access = |name: &str, groups: &[&str], resources: &[&str]| {
        let rules = json!([{"apiGroups": groups, "resources": resources, "verbs": ["*"]}]);
        context.create(json!({"kind": "Role", "metadata": {"name": name}, "rules": rules}));
        context.create(json!({
            "kind": "RoleBinding",
            "metadata": {"name": name},
            "roleRef": {"kind": "Role", "name": name},
            "subjects": [{"kind": "User", "name": "limited"}],
        }));
    };
    grant_access(
        "groups",
        &[
            "apps",
            "batch",
            "argoproj.io",
            "configrollout.io",
            "events.k8s.io",
        ],
        &["*"],
    );
    grant_access("config", &[""], &["configmaps"]);
    wait_until("the RoleBinding to take effect", || {
        context.run_shell("kubectl auth can-i list configmaps --as limited || true") == "yes\n"
    });
    let operator = spawn_with_kubeconfig(&context, |config| {
        config["users"][0]["user"]["as"] = json!("limited")
    });

    assert_logs_one_error_and_recovers(&context, operator, &["pods", "list", "RBAC"], || {
        grant_access("pods", &[""], &["pods"])
    });
}

mod exclusive {
    use super::*;

    #[test]
    fn missing_crd_logs_one_error_with_the_install_command() {
        let context = TestContext::new_exclusive();
        context.run_shell("kubectl delete crd configrollouts.configrollout.io");
        let operator = context.spawn_operator(|command| command);

        assert_logs_one_error_and_recovers(
            &context,
            operator,
            &["CRD", "kubectl apply"],
            install_crds,
        );
    }

    #[test]
    fn operator_without_arguments_watches_all_namespaces_and_keeps_them_separate() {
        let context = TestContext::new_exclusive();
        let other_context = context.create_namespace();
        let _operator = context.spawn_operator(|command| command);
        for context in [&context, &other_context] {
            context.create(build_config_map("app", &[("A", "old")]).enabled_all_at_once());
            context.create(build_deployment("api").with_env_from(APP));
        }
        for context in [&context, &other_context] {
            context.wait_for_pods("deployment/api", 1);
            context.wait_for_ready_pods(APP, 1);
        }

        other_context.set_data(APP, &[("A", "new")]);
        other_context.wait_for_ready(APP);

        other_context.assert_restarted_once("deployment/api", "A", "new");
        context.assert_not_restarted("deployment/api");
    }
}

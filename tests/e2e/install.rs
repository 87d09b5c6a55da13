//! Install, upgrade and uninstall of the chart, with only the RBAC permissions that it grants.

use crate::support::*;

const CRD: &str = "customresourcedefinition/configrollouts.configrollout.io";
const API: &str = "deployment/api";

fn format_service_account_user(release_context: &TestContext) -> String {
    format!(
        "system:serviceaccount:{}:configrollout",
        release_context.namespace
    )
}

fn is_authorized(context: &TestContext, user: &str, action: &str) -> bool {
    let output = context.run_shell(&format!("kubectl auth can-i {action} --as {user} || true"));
    match output.split_whitespace().next() {
        Some("yes") => true,
        Some("no") => false,
        _ => panic!("`kubectl auth can-i {action} --as {user}` printed {output:?}"),
    }
}

fn deploy_api(context: &TestContext) {
    context.create(build_config_map("app", &[("A", "old")]).enabled_all_at_once());
    context.deploy([build_deployment("api").with_env_from(APP)]);
}

#[test]
fn two_releases_with_namespaced_roles_manage_only_their_own_namespaces() {
    let release_context = TestContext::new();
    let other_release_context = release_context.create_namespace();
    let first = release_context.create_namespace();
    let second = release_context.create_namespace();
    let third = release_context.create_namespace();
    let active_release = release_context.install_chart(
        "helm3",
        CHART_PATH,
        &format!("namespaces={{{},{}}}", first.namespace, second.namespace),
    );
    let observing_release = other_release_context.install_chart(
        "helm",
        CHART_PATH,
        &format!("namespaces={{{}}},mode=observe", third.namespace),
    );
    for release in [&active_release, &observing_release] {
        assert_contains_all(
            &release.notes,
            &["The CRD was installed by", "cannot read nodes"],
        );
    }
    let tenants = [&first, &second, &third];
    for tenant in tenants {
        deploy_api(tenant);
    }

    for tenant in tenants {
        tenant.wait_for_ready_pods(APP, 1);
        tenant.set_data(APP, &[("A", "new")]);
    }

    for tenant in [&first, &second] {
        tenant.wait_for_ready(APP);
        tenant.assert_restarted_once(API, "A", "new");
    }
    assert_eq!(third.wait_for_reason(APP, "Observing")["stalePods"], 1);
    third.assert_not_restarted(API);
    active_release.assert_never_forbidden();
    observing_release.assert_never_forbidden();
    assert!(is_authorized(
        &first,
        &format_service_account_user(&release_context),
        "patch deployments"
    ));
    assert!(!is_authorized(
        &first,
        &format_service_account_user(&release_context),
        "list secrets"
    ));
    assert!(!is_authorized(
        &third,
        &format_service_account_user(&release_context),
        "list configmaps"
    ));
    assert!(!is_authorized(
        &third,
        &format_service_account_user(&other_release_context),
        "patch deployments"
    ));
}

mod exclusive {
    use super::*;

    /// Copies the chart and changes the CRD's short name, to simulate an earlier version. Returns
    /// the path of the copy.
    fn create_earlier_chart(release_context: &TestContext) -> &'static str {
        release_context.run_shell(&format!(
            "cp -r \"{CHART_PATH}\" earlier && \
             sed -i 's/- cro$/- earlier/' earlier/files/configrollouts.yaml"
        ));
        "./earlier"
    }

    fn get_short_names(context: &TestContext) -> Value {
        context.get(CRD)["spec"]["names"]["shortNames"].clone()
    }

    /// Deletes the CRD first, so that the release creates and owns it.
    fn install_with_crd<'a>(
        release_context: &'a TestContext,
        helm_binary: &'a str,
        chart: &str,
        values: &str,
    ) -> Release<'a> {
        release_context.run_shell(&format!("kubectl delete {CRD}"));
        release_context.install_chart(helm_binary, chart, values)
    }

    #[test]
    fn chart_permissions_cover_every_delivery_method() {
        const TOKEN: &str = "secret/token";
        let release_context = TestContext::new_exclusive();
        let release = install_with_crd(&release_context, "helm", CHART_PATH, "secrets=true");
        let context = release_context.create_namespace();
        context.create(build_config_map("app", &[("A", "old")]).enabled_all_at_once());
        context.create(build_secret("token", &[("A", "old")]).enabled_all_at_once());
        context.deploy([
            build_deployment("api").with_env_from(APP),
            build_stateful_set("db").with_env_from(APP),
            build_daemon_set("agent").with_env_from(APP),
            build_deployment("evicted")
                .with_env_from(APP)
                .with_annotation("restart-method", "evict"),
            build_deployment("files").with_mount(APP),
            build_deployment("login").with_env_from(TOKEN),
        ]);
        context.wait_for_ready_pods(APP, 5);
        context.wait_for_ready_pods(TOKEN, 1);

        for source_id in [APP, TOKEN] {
            context.set_data(source_id, &[("A", "new")]);
        }
        context.wait_for_ready(APP);
        context.wait_for_ready(TOKEN);

        for workload_id in [API, "statefulset/db", "daemonset/agent", "deployment/login"] {
            context.assert_restarted_once(workload_id, "A", "new");
        }
        assert_eq!(context.read_env("deployment/evicted", "A").unwrap(), "new");
        assert_eq!(context.count_rollouts("deployment/evicted"), 0);
        wait_until("the new file", || {
            context.read_file("deployment/files", "/app/A").as_deref() == Some("new")
        });
        assert!(
            context.list_pods("deployment/files")[0]
                .get_annotation("sync-deadline")
                .is_some()
        );
        context.assert_not_restarted("deployment/files");
        context.wait_for_event(API, "Restarted");
        context.wait_for_event("deployment/evicted", "Evicted");
        context.annotate(TOKEN, "enabled", "false");
        wait_until("opting out to remove the ConfigRollout", || {
            context.find("configrollout/secret.token").is_none()
        });
        release.assert_never_forbidden();

        for role in ["view", "edit", "admin"] {
            context.run_shell(&format!(
                "kubectl create rolebinding {role} --clusterrole {role} --user {role}"
            ));
            wait_until(&format!("{role} to read ConfigRollouts"), || {
                is_authorized(&context, role, "list configrollouts")
            });
        }
        for role in ["edit", "admin"] {
            wait_until(&format!("{role} to change ConfigRollouts"), || {
                is_authorized(&context, role, "patch configrollouts")
            });
        }
        assert!(!is_authorized(&context, "view", "patch configrollouts"));
        assert!(!is_authorized(
            &context,
            "admin",
            "patch configrollouts --subresource status"
        ));
    }

    #[test]
    fn upgrade_and_uninstall_restart_nothing_and_preserve_state() {
        let release_context = TestContext::new_exclusive();
        let mut release = install_with_crd(
            &release_context,
            "helm",
            create_earlier_chart(&release_context),
            "settle=1s",
        );
        assert_eq!(get_short_names(&release_context), json!(["earlier"]));
        let context = release_context.create_namespace();
        let names = ["fresh", "stopped", "approved", "suspended"];
        let to_source_id = |name| format!("configmap/{name}");
        let to_workload_id = |name| format!("deployment/{name}");
        for name in names {
            context.create(build_config_map(name, &[("A", "old")]).enabled_all_at_once());
        }
        context.annotate(&to_source_id("approved"), "mode", "manual");
        context.deploy(names.map(|name| build_deployment(name).with_env_from(&to_source_id(name))));
        for name in names {
            context.wait_for_ready_pods(&to_source_id(name), 1);
        }
        context.patch(
            "configrollout/suspended",
            json!({"spec": {"suspend": true}}),
        );
        context.wait_for_status(
            &to_source_id("suspended"),
            "the suspension to be observed",
            |_| true,
        );
        for name in ["approved", "suspended"] {
            context.set_data(&to_source_id(name), &[("A", "new")]);
        }
        let revision =
            context.wait_for_reason(&to_source_id("approved"), "AwaitingApproval")["revision"]
                .clone();
        release_context.create(build_config_map(
            "configrollout-control",
            &[("suspend", "true")],
        ));
        context.set_data(&to_source_id("stopped"), &[("A", "new")]);
        context.wait_for_reason(&to_source_id("stopped"), "EmergencyStop");
        context.patch(
            "configrollout/approved",
            json!({"spec": {"approvedRevision": revision}}),
        );
        let old_pod_name = release.list_pods()[0].get_name().to_owned();

        release.upgrade("settle=0s");

        assert_eq!(get_short_names(&release_context), json!(["cro"]));
        assert_ne!(release.list_pods()[0].get_name(), old_pod_name);
        // Only the new operator can report the new settle time.
        for name in names {
            let status =
                context.wait_for_status(&to_source_id(name), "the new operator", |status| {
                    status["policy"]["settle"] == "0s"
                });
            assert_eq!(
                status.is_condition_true("Ready"),
                name == "fresh",
                "{status}"
            );
            context.assert_not_restarted(&to_workload_id(name));
        }
        context.wait_for_reason(&to_source_id("stopped"), "EmergencyStop");
        release_context.delete("configmap/configrollout-control");
        for name in ["stopped", "approved"] {
            context.wait_for_ready(&to_source_id(name));
        }
        context.wait_for_reason(&to_source_id("suspended"), "Suspended");

        release.uninstall();

        assert!(release_context.get(CRD)["metadata"]["deletionTimestamp"].is_null());
        assert_eq!(context.list("configrollout", "").len(), names.len());
        for name in ["stopped", "approved"] {
            context.assert_restarted_once(&to_workload_id(name), "A", "new");
        }
        for name in ["fresh", "suspended"] {
            context.assert_not_restarted(&to_workload_id(name));
        }
    }

    #[test]
    fn second_release_does_not_modify_the_crd_until_ownership_is_transferred() {
        let release_context = TestContext::new_exclusive();
        let _first = install_with_crd(
            &release_context,
            "helm",
            create_earlier_chart(&release_context),
            "replicas=0",
        );
        for helm_binary in ["helm3", "helm"] {
            let other_context = release_context.create_namespace();
            let crd = release_context.get(CRD);
            let owner_namespace =
                get_text(&crd["metadata"]["annotations"]["meta.helm.sh/release-namespace"]);
            release_context.patch(CRD, json!({"spec": {"names": {"shortNames": ["earlier"]}}}));

            let second = other_context.install_chart(helm_binary, CHART_PATH, "replicas=0");
            assert_contains_all(
                &second.notes,
                &[&format!(
                    "installed by the release {owner_namespace}/configrollout"
                )],
            );
            assert_eq!(get_short_names(&release_context), json!(["earlier"]));

            let namespace = &other_context.namespace;
            let force_flag = if helm_binary == "helm" {
                "--force-conflicts"
            } else {
                ""
            };
            other_context.run_shell(&format!(
                "kubectl annotate {CRD} --overwrite meta.helm.sh/release-namespace={namespace}
                 {helm_binary} upgrade configrollout \"{CHART_PATH}\" --reuse-values {force_flag}"
            ));
            assert_eq!(
                get_short_names(&release_context),
                json!(["cro"]),
                "{helm_binary}"
            );
        }
    }
}

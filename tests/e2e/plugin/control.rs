//! `enable`, `disable`, `approve`, `suspend`, `resume` and `history`.

use super::*;

#[test]
fn enable_approve_history_and_disable_report_their_effects() {
    let context = TestContext::new();
    context.create(
        build_config_map("app", &[("A", "hush-1"), ("B", "hush-1")])
            .with_annotation("mode", "manual")
            .with_annotation("soak", "0s"),
    );
    context.deploy([
        build_deployment("api").with_env_key(APP, "A"),
        build_deployment("web").with_env_key(APP, "B"),
    ]);
    wait_past_start_time(&context, &["deployment/api", "deployment/web"]);
    context.set_data(APP, &[("A", "hush-2")]);
    let _operator = context.start_operator(&["--settle=0s"]);
    // The operator has no Deployment here, so the plugin discovers it through a ConfigRollout.
    context.create(build_config_map("other", &[]).enabled_all_at_once());
    context.wait_for_ready("configmap/other");

    let mut transcript =
        record_transcript(&context, &["history app", "enable app --dry-run | sed 1q"]);
    assert!(context.get(APP)["metadata"]["annotations"]["configrollout.io/enabled"].is_null());
    transcript += &record_transcript(&context, &["enable app"]);
    context.wait_for_reason(APP, "AwaitingApproval");
    transcript += &record_transcript(
        &context,
        &[
            "approve app --revision 7",
            "approve app --dry-run=client | tail -1",
        ],
    );
    assert!(context.get("configrollout/app")["spec"]["approvedRevision"].is_null());
    transcript += &record_transcript(&context, &["approve app"]);
    wait_for_idle(&context, APP, 2);
    context.assert_restarted_once("deployment/api", "A", "hush-2");

    context.patch_as("helm", APP, json!({"data": {"C": "hush-1", "D": "hush-1"}}));
    wait_for_idle(&context, APP, 2);
    context.patch_as("helm", APP, json!({"data": {"C": "hush-2", "D": null}}));
    wait_for_idle(&context, APP, 2);
    transcript += &record_transcript(
        &context,
        &[
            "status app",
            "history app",
            "explain app",
            "disable deploy/web",
        ],
    );
    context.wait_for_status(APP, "deployment/web to be NotFollowed", |status| {
        status.get_workload_state("deployment/web") == "NotFollowed"
    });
    transcript += &record_transcript(
        &context,
        &[
            "disable app",
            "enable po/any",
            "status deploy/api",
            "status nothing",
        ],
    );
    wait_until("the ConfigRollout to be deleted", || {
        context.find("configrollout/app").is_none()
    });
    context.assert_not_restarted("deployment/web");
    insta::assert_snapshot!(transcript);
}

#[test]
fn suspend_and_emergency_stop_hold_restarts_and_only_force_overrides_a_window() {
    let context = TestContext::new();
    let _operator = context.start_operator(&["--settle=0s"]);
    let leap_day_source = build_config_map("app", &[("A", "hush-1")])
        .enabled_all_at_once()
        .with_annotation("window", "0 0 29 2 *");
    context.create(leap_day_source.with_annotation("window-duration", "1m"));
    context.deploy([build_deployment("api").with_env_from(APP)]);
    context.wait_for_ready_pods(APP, 1);
    // `-n` keeps the emergency stop from reaching the chart releases of concurrent tests.
    let all_flags = format!("--all -n {}", context.namespace);

    context.write_file(
        "app.json",
        &build_config_map("app", &[("A", "hush-3")]).to_string(),
    );
    let get_planned_state =
        || run_plugin_json(&context, "plan -f app.json")["workloads"][0]["state"].clone();
    assert_eq!(get_planned_state(), "OutsideWindow");

    let mut transcript = record_transcript(&context, &["suspend app"]);
    assert_eq!(get_planned_state(), "Suspended");
    context.wait_for_status(APP, "spec.suspend to be true", |status| {
        status.object["spec"]["suspend"] == true
    });
    context.set_data(APP, &[("A", "hush-2")]);
    context.wait_for_reason(APP, "Suspended");
    transcript += &record_transcript(
        &context,
        &[
            "suspend --all -n default",
            &format!("suspend {all_flags}"),
            "resume app",
        ],
    );
    assert_eq!(get_planned_state(), "EmergencyStop");
    context.wait_for_reason(APP, "EmergencyStop");
    assert_eq!(
        run_plugin_json(&context, "explain deploy/api")["uses"][0]["state"],
        "EmergencyStop"
    );
    context.set_data("configmap/configrollout-control", &[("Suspend", "yes")]);
    transcript += &record_transcript(&context, &[&format!("resume {all_flags}")]);
    context.wait_for_reason(APP, "OutsideWindow");
    transcript += &record_transcript(&context, &["approve app"]);
    context.wait_for_reason(APP, "OutsideWindow");
    context.assert_not_restarted("deployment/api");
    transcript += &record_transcript(&context, &["approve app --force"]);
    context.wait_for_ready(APP);
    context.assert_restarted_once("deployment/api", "A", "hush-2");
    insta::assert_snapshot!(transcript);
}

#[test]
fn enable_reports_the_effect_of_a_change_on_each_workload() {
    let context = TestContext::new();
    let _operator = context.start_operator(&[]);
    // The operator has no Deployment here, so the plugin discovers it through a ConfigRollout.
    context.create(build_config_map("other", &[]).enabled_all_at_once());
    context.create(build_config_map("app", &[("A", "hush-1")]));
    context
        .create(build_config_map("frozen", &[("A", "hush-1")]).with_annotation("enabled", "false"));
    context.create(build_secret("db", &[("A", "hush-1")]));
    let opt_out_spec =
        json!({"template": {"metadata": {"annotations": {"configrollout.io/enabled": "false"}}}});
    for workload in [
        build_deployment("api")
            .with_env_from(APP)
            .with_env_from("configmap/frozen")
            .with_env_from("secret/db"),
        build_deployment("files").with_mount(APP),
        build_deployment("out")
            .with_env_from(APP)
            .with_spec(opt_out_spec),
        build_deployment("restarts")
            .with_mount(APP)
            .with_annotation("volumes", "restart"),
        build_deployment("watched")
            .with_env_from(APP)
            .with_annotation("mode", "observe"),
        build_deployment("plain"),
    ] {
        context.create(workload.with_replicas(0));
    }
    context.create(build_cron_job("report").with_env_from(APP));
    context.wait_for_ready("configmap/other");

    assert_eq!(
        run_plugin_json(&context, "enable deploy/out --dry-run")["followed"],
        false
    );
    let targets = [
        "deploy/out",
        "deploy/files",
        "deploy/api",
        "deploy/plain",
        "cj/report",
        "secret/db",
        "app",
    ];
    let commands = targets.map(|target| format!("enable {target} | sed '/^$/,$d'"));
    insta::assert_snapshot!(record_transcript(
        &context,
        &commands.each_ref().map(String::as_str)
    ));
}

#[test]
fn client_dry_run_sends_no_write_and_server_dry_run_persists_nothing() {
    let context = TestContext::new();
    let proxy = Proxy::start();
    let _operator = context.start_operator(&[]);
    context.create(build_config_map("app", &[]).enabled_all_at_once());
    context.wait_for_ready(APP);
    let kubeconfig = context.write_proxy_kubeconfig(&proxy);

    let mut mismatches = Vec::new();
    for command in ["enable", "disable", "approve"] {
        for (flag, expected_write_count) in [
            ("--dry-run=client", 0),
            ("--dry-run", 0),
            ("--dry-run=server", 1),
        ] {
            let count_before = proxy.list_requests(RecordedRequest::is_write).len();
            let output = run_plugin_json(
                &context,
                &format!("{command} app {flag} --kubeconfig {}", kubeconfig.display()),
            );
            let write_count = proxy.list_requests(RecordedRequest::is_write).len() - count_before;
            if write_count != expected_write_count || output["dryRun"] != true {
                mismatches.push(format!("{command} {flag} sent {write_count} writes"));
            }
        }
    }
    assert!(mismatches.is_empty(), "{mismatches:#?}");
    assert_eq!(
        context.get(APP)["metadata"]["annotations"]["configrollout.io/enabled"],
        "true"
    );
    assert!(context.get("configrollout/app")["spec"]["approvedRevision"].is_null());
    assert_eq!(
        run_plugin(&context, "enable absent --dry-run=client").exit_code,
        2
    );
}

mod exclusive {
    use super::*;

    #[test]
    fn chart_operator_is_discovered_before_any_source_is_followed() {
        let context = TestContext::new_exclusive();
        let _release = context.install_chart("helm", CHART_PATH, "mode=observe");
        let user_context = context.create_namespace();
        user_context.create(build_config_map("app", &[("A", "hush-1")]));
        user_context.deploy([build_deployment("api").with_env_from(APP)]);
        user_context.write_file(
            "app.json",
            &build_config_map("app", &[("A", "hush-2")])
                .enabled_all_at_once()
                .to_string(),
        );

        let plan = run_plugin_json(&user_context, "plan -f app.json");
        assert_eq!(plan["workloads"][0]["state"], "Observing", "{plan:#}");
        assert_eq!(
            run_plugin_json(&user_context, "suspend --all")["operatorNamespaces"],
            json!([context.namespace])
        );
        assert_eq!(
            context.get("configmap/configrollout-control")["data"]["suspend"],
            "true"
        );
    }
}

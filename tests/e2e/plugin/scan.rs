//! `scan` and `explain`, which also work without an operator.

use super::*;

#[test]
fn scan_lists_stale_unverified_and_blocked_workloads_and_explain_gives_the_evidence() {
    let context = TestContext::new();
    context.create(build_config_map(
        "app",
        &[
            ("DB_HOST", "hush-1"),
            ("LEVEL", "hush-1"),
            ("app.conf", "hush-1"),
        ],
    ));
    context.create(build_config_map("flags", &[("BETA", "hush-1")]));
    context.create(build_secret("db", &[("PASSWORD", "hush-1")]));
    let url_env = json!({"env": [{"name": "URL", "value": "db://$(DB_HOST)"}]});
    context.deploy([
        build_deployment("api")
            .with_env_from(APP)
            .with_app_container(url_env)
            .with_env_key("secret/db", "PASSWORD"),
        build_deployment("proxy").with_key_mount(APP, "app.conf"),
        build_deployment("web").with_env_from("configmap/flags"),
        build_pod("calm").with_env_key(APP, "LEVEL"),
        build_pod("files").with_mount(APP),
    ]);
    context.create(
        build_cron_job("report")
            .with_env_key(APP, "GONE")
            .with_env_from("configmap/absent"),
    );
    context.create(
        build_deployment("idle")
            .with_env_from("configmap/absent")
            .with_replicas(0),
    );
    wait_past_start_time(
        &context,
        &[
            "deployment/api",
            "deployment/proxy",
            "deployment/web",
            "pod/calm",
            "pod/files",
        ],
    );
    context.patch_as("kubectl-edit", APP, json!({"data": {"app.conf": "hush-2"}}));
    // Only the last write proves a change, and `managedFields` orders writes by whole seconds.
    sleep_until_seconds_after(1, jiff::Timestamp::now());
    context.set_data(APP, &[("DB_HOST", "hush-2")]);
    context.set_data("secret/db", &[("PASSWORD", "hush-2")]);
    context.patch_as(
        "kubectl-create",
        "configmap/flags",
        json!({"metadata": {"labels": {"team": "web"}}}),
    );
    grant_reader_role(&context, &[]);

    assert_eq!(
        context.read_env("deployment/api", "DB_HOST").unwrap(),
        "hush-1"
    );
    assert_eq!(
        context
            .read_file("deployment/proxy", "/app/app.conf")
            .unwrap(),
        "hush-1"
    );
    insta::assert_snapshot!(record_transcript(
        &context,
        &[
            "scan",
            "scan -o wide",
            "scan --as reader",
            "explain deploy/api",
            "explain cm flags -o yaml | grep -v web-",
            "explain po/files",
            "explain cj/report",
            "explain deploy/nobody",
            "explain secret/db --as reader",
            "scan -A --as reader",
        ]
    ));

    let cluster_scan = run_plugin_json(&context, "scan -A");
    let namespace_findings = get_items(&cluster_scan["findings"])
        .iter()
        .filter(|finding| finding["namespace"] == context.namespace);
    assert_eq!(
        namespace_findings.collect::<Vec<_>>(),
        Vec::from_iter(get_items(&run_plugin_json(&context, "scan")["findings"]))
    );
}

mod exclusive {
    use super::*;

    #[test]
    fn scan_finds_a_stale_workload_without_the_crd_and_with_read_only_access() {
        let context = TestContext::new_exclusive();
        context.run_shell("kubectl delete crd configrollouts.configrollout.io");
        grant_reader_role(
            &context,
            &[json!({"apiGroups": [""], "resources": ["secrets"], "verbs": ["list"]})],
        );
        context.create(build_config_map("app", &[("A", "hush-1")]));
        context.deploy([build_deployment("api").with_env_from(APP)]);
        wait_past_start_time(&context, &["deployment/api"]);
        let before = record_transcript(&context, &["scan --as reader"]);
        context.set_data(APP, &[("A", "hush-2")]);
        assert_eq!(context.read_env("deployment/api", "A").unwrap(), "hush-1");
        context.write_file(
            "app.json",
            &build_config_map("app", &[("A", "hush-3")])
                .enabled_all_at_once()
                .to_string(),
        );
        let after = record_transcript(
            &context,
            &[
                "scan --as reader",
                "plan -f app.json --as reader",
                "status app",
                "suspend --all",
            ],
        );
        install_crds();
        insta::assert_snapshot!(before + &after);
    }
}

#[test]
fn scan_of_all_namespaces_uses_the_operator_flags_of_each_namespace() {
    let with_flag = TestContext::new();
    let without_flag = TestContext::new();
    let contexts = [&with_flag, &without_flag];
    let _operators = [
        with_flag.start_operator(&["--mode=observe", "--reloader-annotations"]),
        without_flag.start_operator(&["--mode=observe"]),
    ];
    // Under Reloader's annotation, a mounted file counts as read once, at container start.
    let annotations = json!({"metadata": {"annotations": {"reloader.stakater.com/auto": "true"}}});
    for context in contexts {
        context.create(build_config_map("app", &[("A", "hush-1")]).enabled_all_at_once());
        context.create(
            build_deployment("api")
                .with_mount(APP)
                .with(annotations.clone()),
        );
    }
    for context in contexts {
        context.wait_for_ready_pods(APP, 1);
        wait_past_start_time(context, &["deployment/api"]);
        context.set_data(APP, &[("A", "hush-2")]);
    }
    with_flag.wait_for_reason(APP, "Observing");

    let scan = run_plugin_json(&with_flag, "scan -A");
    let count_findings = |context: &TestContext| {
        get_items(&scan["findings"])
            .iter()
            .filter(|finding| finding["namespace"] == context.namespace)
            .count()
    };
    assert_eq!(contexts.map(count_findings), [1, 0], "{scan:#}");
}

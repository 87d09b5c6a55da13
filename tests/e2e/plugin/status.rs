//! `status`, run immediately after `kubectl apply`.

use super::*;

fn apply_and_run_status(context: &TestContext, source: &Value, flags: &str) -> CommandOutput {
    context.write_file("app.json", &source.to_string());
    run_script(
        context,
        &format!("kubectl apply -f app.json >&2 && kubectl configrollout status app {flags}"),
    )
}

#[test]
fn status_immediately_after_apply_never_succeeds_early() {
    let context = TestContext::new();
    let operator = context.start_operator(&["--settle=0s"]);
    context.create(build_config_map("app", &[("A", "hush-0")]));
    context.deploy([build_deployment("api").with_env_from(APP).with_replicas(2)]);
    let build_source = |value| build_config_map("app", &[("A", value)]).enabled_all_at_once();

    // The first apply also opts in, so no ConfigRollout exists yet. At the second apply, the
    // ConfigRollout is still Ready for the previous revision.
    let mut transcript = String::new();
    for value in ["hush-1", "hush-2"] {
        let output = apply_and_run_status(&context, &build_source(value), "--timeout 90s");
        assert_eq!(context.read_env("deployment/api", "A").unwrap(), value);
        assert_eq!(output.exit_code, 0, "{}", output.stderr);
        assert_contains_all(&output.stdout, &["ConfigMap/app is rolled out: All 2 Pods"]);
        transcript += &output.stdout;
    }
    assert_contains_all(
        &transcript,
        &["[0/1 workloads, ", "Restarting Deployment/api"],
    );

    // Worst-case lag: the status stays Ready for as long as the operator is down.
    operator.kill();
    let output = apply_and_run_status(&context, &build_source("hush-3"), "--timeout 1s");
    assert_eq!(
        context.get("configrollout/app")["status"]["conditions"][0]["status"],
        "True"
    );
    assert_eq!(output.exit_code, 3);
    assert_contains_all(&output.stderr, &["timed out waiting for ConfigMap/app"]);
    assert_eq!(
        run_plugin(&context, "status app --watch=false").exit_code,
        1
    );
    assert_eq!(
        run_plugin_json(&context, "status app --watch=false")["current"],
        false
    );
}

#[test]
fn status_exits_1_on_a_failed_rollout_and_plan_predicts_the_recovery() {
    let context = TestContext::new();
    let _operator = context.start_operator(&["--settle=0s"]);
    let build_source = |value| {
        build_config_map("app", &[("A", value)])
            .with_annotation("enabled", "true")
            .with_annotation("soak", "1h")
    };
    context.create(build_source("good"));
    let canary = build_deployment("api")
        .with_env_from(APP)
        .with_script("test $A = good || exit 7")
        .with_annotation("canary", "true")
        .with_readiness_gate();
    context.create(canary);
    context.open_gates("deployment/api", 1);
    context.wait_for_pods("deployment/api", 1);
    context.deploy([build_deployment("web").with_env_from(APP)]);
    context.wait_for_ready_pods(APP, 2);

    let output = apply_and_run_status(&context, &build_source("bad"), "--timeout 90s");
    assert_eq!(output.exit_code, 1);
    assert_contains_all(&output.stdout, &["Deployment/api failed", "exit code 7"]);
    context.wait_for_status(APP, "deployment/web to be Halted", |status| {
        status.get_workload_state("deployment/web") == "Halted"
    });
    assert_eq!(
        run_plugin_json(&context, "explain deploy/web")["uses"][0]["state"],
        "Halted"
    );

    let list_planned_effects = |value| {
        context.write_file("next.json", &build_source(value).to_string());
        let plan = run_plugin_json(&context, "plan -f next.json");
        let format_outcome = |outcome: &Value| {
            format!(
                "{} {} {}",
                format_id(&outcome["workload"]),
                get_text(&outcome["effect"]),
                outcome["order"]
            )
        };
        get_items(&plan["workloads"])
            .iter()
            .map(format_outcome)
            .collect::<Vec<_>>()
    };
    assert_eq!(
        list_planned_effects("good"),
        ["deployment/api restart 1", "deployment/web untouched null"]
    );
    assert_eq!(
        list_planned_effects("other"),
        ["deployment/api restart 1", "deployment/web restart 2"]
    );
}

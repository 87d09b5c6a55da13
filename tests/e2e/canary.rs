//! `pace`: the order in which workloads restart, and how many of them a bad value reaches.

use crate::support::*;

#[test]
fn default_pace_limits_a_crashing_value_to_one_workload_and_all_recover_after_the_fix() {
    let context = TestContext::new();
    let operator = context.start_operator(&[]);
    context.create(build_config_map("app", &[("A", "old")]).with_annotation("enabled", "true"));
    let recreate_deployment =
        build_deployment("cache").with_spec(json!({"strategy": {"type": "Recreate"}}));
    let workloads = [
        build_daemon_set("agent"),
        recreate_deployment,
        build_stateful_set("db"),
        build_deployment("web"),
        build_deployment("absent").with_replicas(0),
    ];
    context.deploy(workloads.map(|workload| workload.with_env_from(APP).crash_on_bad_value()));
    context.wait_for_ready_pods(APP, 4);
    let canary = "deployment/web";
    let other_workloads = ["daemonset/agent", "deployment/cache", "statefulset/db"];
    let are_others_halted = |status: &Status| {
        other_workloads
            .iter()
            .all(|workload| status.get_workload_state(workload) == "Halted")
    };

    context.set_data(APP, &[("A", "bad")]);
    let status = context.wait_for_status(APP, "a halt", are_others_halted);
    assert!(status.is_condition_true("Stalled"), "{status}");
    assert_contains_all(
        status.get_message(),
        &[
            "Deployment/web",
            "Pod/web-",
            "exit code 7",
            "A changed",
            "fix or revert",
        ],
    );
    assert_contains_all(
        get_text(&context.wait_for_event(canary, "RolloutFailed")["note"]),
        &["exit code 7"],
    );
    context.run_suggested_command(status.get_message());
    let table = context.run_shell("kubectl get configrollouts");
    assert_contains_all(&table, &["RolloutFailed"]);
    assert!(
        table.lines().all(|row| row.len() <= 120),
        "a row exceeds 120 columns:\n{table}"
    );

    // The halt persists across an operator crash and a second bad value.
    operator.kill();
    context.set_data(APP, &[("A", "bad-too")]);
    let _operator = context.start_operator(&[]);
    context.wait_for_status(APP, "a second halt", are_others_halted);
    for workload in other_workloads {
        context.assert_not_restarted(workload);
        assert_eq!(context.read_env(workload, "A").unwrap(), "old");
    }

    context.set_data(APP, &[("A", "good")]);
    context.wait_for_ready(APP);
    assert_eq!(context.read_env(canary, "A").unwrap(), "good");
    for workload in other_workloads {
        context.assert_restarted_once(workload, "A", "good");
    }
    let canary_start_time = context.list_pods(canary)[0].get_start_time();
    for workload in other_workloads {
        let delay_seconds = context.list_pods(workload)[0]
            .get_start_time()
            .duration_since(canary_start_time)
            .as_secs();
        assert!(
            delay_seconds >= 9,
            "{workload} started {delay_seconds}s after the canary, within its soak"
        );
    }
    assert_eq!(context.count_rollouts("deployment/absent"), 0);
}

#[test]
fn revert_during_a_rollout_keeps_the_healthy_pods() {
    let context = TestContext::new();
    let _operator = context.start_operator(&[]);
    context.create(build_config_map("app", &[("A", "old")]).with_annotation("enabled", "true"));
    context.create(
        build_deployment("api")
            .with_replicas(2)
            .with_env_from(APP)
            .with_readiness_gate(),
    );
    context.deploy([build_stateful_set("db").with_env_from(APP)]);
    context.open_gates("deployment/api", 2);
    context.wait_for_pods("deployment/api", 2);
    context.wait_for_ready_pods(APP, 3);
    let list_pod_ids = || {
        context
            .list_pods("deployment/api")
            .iter()
            .map(Pod::get_id)
            .collect::<Vec<_>>()
    };
    let healthy_pod_ids = list_pod_ids();

    context.set_data(APP, &[("A", "new")]);
    context.wait_for_gated_pods("deployment/api", 3);
    context.set_data(APP, &[("A", "old")]);

    context.wait_for_ready_pods(APP, 3);
    assert_eq!(list_pod_ids(), healthy_pod_ids);
    assert_eq!(context.read_env("deployment/api", "A").unwrap(), "old");
    context.assert_not_restarted("statefulset/db");
    context.wait_for_event("deployment/api", "RolloutUndone");
}

#[test]
fn one_by_one_starts_with_the_annotated_canary_and_restarts_sequentially() {
    let context = TestContext::new();
    let source = build_config_map("app", &[("A", "old")]).with_annotation("enabled", "true");
    context.create(
        source
            .with_annotation("pace", "one-by-one")
            .with_annotation("soak", "1s"),
    );
    context.deploy(
        [
            build_deployment("a"),
            build_deployment("b"),
            build_stateful_set("z").with_annotation("canary", "true"),
        ]
        .map(|workload| workload.with_env_from(APP)),
    );
    let _operator = context.start_operator(&["--settle=0s"]);
    context.wait_for_ready_pods(APP, 3);

    context.set_data(APP, &[("A", "new")]);
    context.wait_for_ready(APP);

    let expected_order = ["statefulset/z", "deployment/a", "deployment/b"];
    for workload in expected_order {
        context.assert_restarted_once(workload, "A", "new");
    }
    let pods = expected_order.map(|workload| context.list_pods(workload).remove(0));
    for pair in pods.windows(2) {
        let creation_time = parse_timestamp(&pair[1].object["metadata"]["creationTimestamp"]);
        assert!(
            creation_time > pair[0].get_start_time(),
            "{} did not wait for {}",
            pair[1].get_name(),
            pair[0].get_name()
        );
    }
}

#[test]
fn thirty_edits_in_twelve_seconds_cause_at_most_two_rollouts_and_deliver_the_last_value() {
    let context = TestContext::new();
    let _operator = context.start_operator(&[]);
    context.create(build_config_map("app", &[("A", "0")]).with_annotation("enabled", "true"));
    context.deploy([build_deployment("api").with_env_from(APP)]);
    context.wait_for_ready_pods(APP, 1);

    let start_time = std::time::Instant::now();
    for edit_number in 1..=30 {
        wait_until("the time of the next edit", || {
            start_time.elapsed().as_millis() >= 400 * edit_number
        });
        context.set_data(APP, &[("A", &edit_number.to_string())]);
    }

    context.wait_for_ready(APP);
    assert_eq!(context.read_env("deployment/api", "A").unwrap(), "30");
    assert!(
        context.count_rollouts("deployment/api") <= 2,
        "{} rollouts",
        context.count_rollouts("deployment/api")
    );
}

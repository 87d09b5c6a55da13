//! The failures that halt a rollout, and the limits that namespaces share: the circuit breaker and
//! `--max-concurrent`.
//!
//! With `--settle=0s`, the operator could process a change before the event that reports a Pod as
//! ready. These tests therefore start the operator after the Pods.

use crate::support::*;

fn build_source(name: &str) -> Value {
    build_config_map(name, &[("A", "old")])
        .with_annotation("enabled", "true")
        .with_annotation("soak", "1s")
}

/// While `A` is `bad`, the container neither becomes ready nor exits, so only a replacement Pod
/// recovers.
fn with_value_probe(workload: Value) -> Value {
    workload
        .with_env_from(APP)
        .with_app_container(json!({"readinessProbe": build_value_probe()}))
}

#[test]
fn unready_stateful_set_misses_its_progress_deadline_and_recovers_after_a_revert_or_a_fix() {
    let context = TestContext::new();
    context.create(build_source("app"));
    context.deploy([
        with_value_probe(
            build_stateful_set("db")
                .with_replicas(2)
                .with_annotation("canary", "true"),
        ),
        build_deployment("web").with_env_from(APP),
    ]);
    let _operator = context.start_operator(&["--settle=0s", "--progress-deadline=4s"]);
    context.wait_for_ready_pods(APP, 3);
    let get_pod_uid = || context.get("pod/db-0")["metadata"]["uid"].clone();
    let healthy_pod_uid = get_pod_uid();

    for recovery_value in ["old", "good"] {
        context.set_data(APP, &[("A", "bad")]);
        let has_readiness_failure = |status: &Status| {
            status.get_reason() == "RolloutFailed"
                && status.get_message().contains("readiness probe")
        };
        let status = context.wait_for_status(APP, "the progress deadline", has_readiness_failure);
        assert_contains_all(
            status.get_message(),
            &[
                "StatefulSet/db missed its deadline",
                "Pod/db-1",
                "A changed",
            ],
        );
        assert_contains_all(
            &context.run_suggested_command(status.get_message()),
            &["db-1", "Readiness"],
        );
        assert_eq!(status.get_workload_state("deployment/web"), "Halted");
        context.assert_not_restarted("deployment/web");

        context.set_data(APP, &[("A", recovery_value)]);
        context.wait_for_ready_pods(APP, 3);
        assert_eq!(
            context.read_env("statefulset/db", "A").unwrap(),
            recovery_value
        );
        assert_eq!(
            get_pod_uid() == healthy_pod_uid,
            recovery_value == "old",
            "db-0 must be replaced by the fix and not by the revert"
        );
    }
    context.assert_restarted_once("deployment/web", "A", "good");
}

#[test]
fn quota_that_rejects_the_canary_pod_halts_the_rollout_until_it_is_deleted() {
    let context = TestContext::new();
    context.create(build_source("app"));
    context.deploy([
        build_deployment("api").with_env_from(APP),
        build_stateful_set("db").with_env_from(APP),
    ]);
    context.create(json!({
        "kind": "ResourceQuota",
        "metadata": {"name": "tight"},
        "spec": {"hard": {"pods": "2"}},
    }));
    wait_until("the quota to count both Pods", || {
        context.get("resourcequota/tight")["status"]["used"]["pods"] == "2"
    });
    let _operator = context.start_operator(&["--settle=0s"]);
    context.wait_for_ready_pods(APP, 2);

    context.set_data(APP, &[("A", "new")]);
    let status = context.wait_for_reason(APP, "RolloutFailed");
    assert_contains_all(
        status.get_message(),
        &[
            "Deployment/api",
            "cannot be created",
            "exceeded quota: tight",
        ],
    );
    assert_eq!(status.get_workload_state("statefulset/db"), "Halted");
    context.assert_not_restarted("statefulset/db");

    context.delete("resourcequota/tight");
    context.wait_for_ready(APP);
    for workload in ["deployment/api", "statefulset/db"] {
        context.assert_restarted_once(workload, "A", "new");
    }
}

#[test]
fn command_in_the_halted_message_forces_the_revision() {
    let context = TestContext::new();
    context.create(build_source("app"));
    context.deploy([
        build_deployment("api")
            .with_env_from(APP)
            .with_app_container(build_crashing_container()),
        build_stateful_set("db").with_env_from(APP),
    ]);
    let _operator = context.start_operator(&["--settle=0s"]);
    context.wait_for_ready_pods(APP, 2);
    context.set_data(APP, &[("A", "bad")]);
    let status = context.wait_for_status(APP, "a halt", |status| {
        status.get_workload_state("statefulset/db") == "Halted"
    });
    let message = get_text(&status.get_workload("statefulset/db")["message"]);
    assert_contains_all(
        message,
        &["Deployment/api failed", "fix or revert", "only if"],
    );

    // The command must overwrite an earlier value.
    context.annotate("configrollout/app", "force-revision", "0");
    context.assert_not_restarted("statefulset/db");
    context.run_suggested_command(message);

    context.wait_for_status(APP, "statefulset/db to be current", |status| {
        status.get_workload_state("statefulset/db") == "Current"
    });
    context.assert_restarted_once("statefulset/db", "A", "bad");
}

#[test]
fn already_unhealthy_workloads_are_restarted_but_are_not_canaries_and_cause_no_halt() {
    let context = TestContext::new();
    context.create(build_source("app"));
    context.set_data(APP, &[("A", "bad")]);
    context.create(with_value_probe(build_deployment("curable")).with_annotation("canary", "true"));
    context.create(
        build_deployment("hopeless")
            .with_env_from(APP)
            .with_readiness_gate()
            .with_script("test $A = bad || exit 3"),
    );
    context.deploy([build_stateful_set("db").with_env_from(APP)]);
    let _operator = context.start_operator(&["--settle=0s"]);
    context.wait_for_ready_pods(APP, 3);

    context.set_data(APP, &[("A", "good")]);
    let status = context.wait_for_status(APP, "all but one to be current", |status| {
        status["workloadsReady"] == "2/3" && status.get_reason() == "RolloutFailed"
    });
    assert_contains_all(
        status.get_message(),
        &[
            "Deployment/hopeless",
            "exit code 3",
            "halts no other workload",
        ],
    );
    for workload in ["deployment/curable", "statefulset/db"] {
        context.assert_restarted_once(workload, "A", "good");
    }
    let creation_time = parse_timestamp(
        &context.list_pods("deployment/curable")[0].object["metadata"]["creationTimestamp"],
    );
    assert!(
        creation_time > context.list_pods("statefulset/db")[0].get_start_time(),
        "the healthy workload was not restarted first"
    );
}

#[test]
fn three_halted_sources_open_the_breaker_for_other_namespaces_until_resumed() {
    let context = TestContext::new();
    let names = ["x", "y", "z"];
    let other_context = context.create_namespace();
    let start_operator =
        || context.start_operator(&["--namespaces", &other_context.namespace, "--settle=0s"]);
    other_context.create(build_source("app"));
    other_context.deploy([build_deployment("web").with_env_from(APP)]);
    let sources = names.map(|name| context.create(build_source(name)).get_id());
    context.deploy(names.map(|name| {
        build_deployment(name)
            .with_env_from(&format!("configmap/{name}"))
            .crash_on_bad_value()
    }));
    let operator = start_operator();
    other_context.wait_for_ready_pods(APP, 1);
    for source in &sources {
        context.wait_for_ready_pods(source, 1);
        context.annotate(source, "soak", "5m");
        context.set_data(source, &[("A", "bad")]);
    }
    for source in &sources {
        context.wait_for_reason(source, "RolloutFailed");
    }

    operator.stop();
    other_context.set_data(APP, &[("A", "new")]);
    let _operator = start_operator();
    let status = other_context.wait_for_reason(APP, "BreakerOpen");
    assert!(status.is_condition_true("Stalled"), "{status}");
    assert_contains_all(
        status.get_message(),
        &[
            "Deployment/web",
            "resumed-at",
            "configrollout-control",
            &context.namespace,
        ],
    );
    other_context.assert_not_restarted("deployment/web");

    other_context.run_suggested_command(status.get_message());
    other_context.wait_for_ready(APP);
    other_context.assert_restarted_once("deployment/web", "A", "new");

    // If the control ConfigMap exists, the command keeps its emergency stop.
    let control = "configmap/configrollout-control";
    context.patch(
        control,
        json!({"data": {"suspend": "true", "resumed-at": null}}),
    );
    other_context.run_suggested_command(status.get_message());
    let data = &context.get(control)["data"];
    assert_eq!(data["suspend"], "true");
    assert!(data["resumed-at"].is_string(), "{data}");
}

#[test]
fn max_concurrent_gives_a_slot_to_a_second_namespace_before_the_first_completes() {
    let context = TestContext::new();
    let other_context = context.create_namespace();
    let workloads = ["deployment/a", "deployment/b", "deployment/c"];
    let other_workload = "deployment/web";
    for (context, names) in [(&context, &["a", "b", "c"][..]), (&other_context, &["web"])] {
        context.create(build_config_map("app", &[("A", "old")]).enabled_all_at_once());
        for name in names {
            context.create(
                build_deployment(name)
                    .with_env_from(APP)
                    .with_readiness_gate(),
            );
        }
    }
    for workload in workloads {
        context.open_gates(workload, 1);
    }
    other_context.open_gates(other_workload, 1);
    for workload in workloads {
        context.wait_for_pods(workload, 1);
    }
    let _operator = context.start_operator(&[
        "--namespaces",
        &other_context.namespace,
        "--settle=0s",
        "--max-concurrent=2",
    ]);
    context.wait_for_ready_pods(APP, 3);
    other_context.wait_for_ready_pods(APP, 1);

    context.set_data(APP, &[("A", "new")]);
    context.wait_for_status(APP, "the third workload to wait for a slot", |status| {
        status.get_workload_state(workloads[2]) == "WaitingForSlot"
    });
    other_context.set_data(APP, &[("A", "new")]);
    assert_contains_all(
        other_context
            .wait_for_reason(APP, "WaitingForSlot")
            .get_message(),
        &["Deployment/web", "--max-concurrent"],
    );

    context.open_gates(workloads[0], 2);
    other_context.wait_for_gated_pods(other_workload, 2);
    assert_eq!(
        workloads.map(|workload| context.count_rollouts(workload)),
        [1, 1, 0]
    );
    other_context.open_gates(other_workload, 2);
    context.wait_for_gated_pods(workloads[2], 2);
}

//! Manual controls, all set with plain kubectl: approvals, observe mode, suspension, windows and
//! the emergency stop.

use jiff::{SignedDuration, Timestamp};

use crate::support::*;

#[test]
fn approval_covers_one_revision_and_survives_an_operator_kill_after_the_canary() {
    let context = TestContext::new();
    let operator = context.start_operator(&[]);
    context.create(
        build_config_map("app", &[("A", "old")])
            .with_annotation("enabled", "true")
            .with_annotation("mode", "manual"),
    );
    context.deploy([
        build_deployment("api").with_env_from(APP),
        build_stateful_set("db").with_env_from(APP),
    ]);
    context.wait_for_ready_pods(APP, 2);
    let workloads = ["deployment/api", "statefulset/db"];

    // The source changes again before the approval, which is therefore for an outdated revision.
    context.set_data(APP, &[("A", "reviewed")]);
    let outdated_status = context.wait_for_reason(APP, "AwaitingApproval");
    assert_contains_all(
        outdated_status.get_message(),
        &["Deployment/api", "A changed"],
    );
    context.set_data(APP, &[("A", "new")]);
    context.wait_for_reason(APP, "AwaitingApproval");
    context.run_suggested_command(outdated_status.get_message());
    let status = context.wait_for_reason(APP, "AwaitingApproval");
    for workload in workloads {
        context.assert_not_restarted(workload);
    }

    // The soak must not end before the operator is killed, even on a slow machine.
    context.annotate(APP, "soak", "1h");
    context.run_suggested_command(status.get_message());
    context.wait_for_status(APP, "the soak", |status| {
        status.get_workload_state("deployment/api") == "Soaking"
    });
    operator.kill();
    context.assert_not_restarted("statefulset/db");
    context.annotate(APP, "soak", "1s");
    let _operator = context.start_operator(&[]);
    context.wait_for_ready(APP);
    for workload in workloads {
        context.assert_restarted_once(workload, "A", "new");
    }

    context.set_data(APP, &[("A", "later")]);
    context.wait_for_reason(APP, "AwaitingApproval");
    assert_eq!(
        workloads.map(|workload| context.count_rollouts(workload)),
        [1, 1]
    );
}

#[test]
fn observe_mode_reports_stale_pods_and_writes_to_no_pod_or_workload() {
    let context = TestContext::new();
    let operator = context.start_operator(&["--settle=0s", "--mode= Observe"]);
    context.create(
        build_config_map("app", &[("A", "old")])
            .enabled_all_at_once()
            .with_annotation("mode", "auto"),
    );
    let evicted_workload = build_stateful_set("db").with_annotation("restart-method", "evict");
    context.deploy([
        build_deployment("api").with_env_from(APP),
        build_deployment("files").with_mount(APP),
        evicted_workload.with_env_from(APP),
    ]);
    context.wait_for_ready_pods(APP, 3);
    let workloads = ["deployment/api", "deployment/files", "statefulset/db"];
    let assert_observing = |expected_hint: &str| {
        let status = context.wait_for_status(APP, "Observing", |status| {
            workloads
                .iter()
                .all(|workload| status.get_workload_state(workload) == "Observing")
        });
        assert_eq!(status["stalePods"], 2);
        assert_contains_all(status.get_message(), &["A changed", expected_hint]);
        assert_contains_all(
            get_text(&status.get_workload("deployment/files")["message"]),
            &["timer still delivers"],
        );
        for workload in workloads {
            context.assert_not_restarted(workload);
        }
        let managers = context.run_shell(
            "kubectl get pods,deploy,sts \
             -o jsonpath='{.items[*].metadata.managedFields[*].manager}'",
        );
        assert!(
            managers.contains("kubelet") && !managers.contains("configrollout"),
            "{managers}"
        );
        status
    };

    context.set_data(APP, &[("A", "new")]);
    assert_observing("--mode");

    operator.stop();
    context.annotate(APP, "mode", "observe");
    let _operator = context.start_operator(&["--settle=0s"]);
    context.set_data(APP, &[("A", "newer")]);
    let status = assert_observing("configrollout.io/mode");

    // The message names one object at a time, so the workload's annotation needs its own command.
    context.annotate("deployment/api", "mode", "observe");
    let workload_status = context.wait_for_status(APP, "the workload's mode", |status| {
        status
            .get_message()
            .starts_with("Deployment/api is in observe mode")
    });
    context.run_suggested_command(status.get_message());
    context.run_suggested_command(workload_status.get_message());
    context.wait_for_ready(APP);
    context.assert_restarted_once("deployment/api", "A", "newer");
    assert_eq!(context.read_env("statefulset/db", "A").unwrap(), "newer");
}

#[test]
fn emergency_stop_suspension_and_window_each_hold_a_change_across_an_operator_restart() {
    let context = TestContext::new();
    let start_operator = || context.start_operator(&["--settle=0s"]);
    let operator = start_operator();
    context.create(build_config_map("app", &[("A", "old")]).enabled_all_at_once());
    context.deploy([build_deployment("api").with_env_from(APP)]);
    context.wait_for_ready_pods(APP, 1);

    let window_start = Timestamp::now() + SignedDuration::from_hours(3);
    context.annotate(APP, "window-time-zone", "Asia/Kolkata");
    let local_start = window_start.in_tz("Asia/Kolkata").unwrap();
    let schedule = local_start.strftime("%-M %-H * * *").to_string();
    context.annotate(APP, "window", &schedule);
    context.run_shell(
        r#"kubectl patch configrollout app --type merge -p '{"spec": {"suspend": true}}'"#,
    );
    context.run_shell("kubectl create configmap configrollout-control --from-literal suspend=True");
    context.set_data(APP, &[("A", "new")]);
    context.wait_for_reason(APP, "EmergencyStop");

    operator.kill();
    context.set_data(APP, &[("A", "newer")]);
    let _operator = start_operator();
    let status = context.wait_for_reason(APP, "EmergencyStop");
    assert!(!status.is_condition_true("Stalled"), "{status}");
    context.run_suggested_command(status.get_message());
    context.run_suggested_command(context.wait_for_reason(APP, "Suspended").get_message());
    let status = context.wait_for_reason(APP, "OutsideWindow");
    assert_eq!(
        parse_timestamp(&status["nextWindow"]).as_second(),
        window_start.as_second() / 60 * 60
    );
    context.assert_not_restarted("deployment/api");

    context.annotate(APP, "window-duration", "23h");
    context.wait_for_ready(APP);
    context.assert_restarted_once("deployment/api", "A", "newer");
}

#[test]
fn approval_restarts_unverified_pods_and_gitops_sync_preserves_approval_and_suspension() {
    let context = TestContext::new();
    let source = build_config_map("app", &[("A", "same")]);
    let apply_server_side = |source: &Value| {
        context.write_file("app.json", &source.to_string());
        context.run_shell(
            "kubectl apply --server-side --force-conflicts \
             --field-manager kustomize-controller -f app.json",
        );
    };
    apply_server_side(&source);
    context.deploy([build_deployment("api").with_env_from(APP)]);
    // An operator that starts later cannot tell whether the opt-in write also changed a value.
    sleep_until_seconds_after(2, context.list_pods("deployment/api")[0].get_start_time());
    let source = source.enabled_all_at_once();
    apply_server_side(&source);
    let _operator = context.start_operator(&["--settle=0s"]);
    let status = context.wait_for_reason(APP, "Unverified");
    context.patch("configrollout/app", json!({"spec": {"suspend": true}}));
    context.run_suggested_command(status.get_message());

    apply_server_side(&source.with(json!({"metadata": {"labels": {"commit": "2"}}})));
    let status = context.wait_for_reason(APP, "Suspended");
    context.assert_not_restarted("deployment/api");
    context.run_suggested_command(status.get_message());
    context.wait_for_ready(APP);
    context.assert_restarted_once("deployment/api", "A", "same");
}

#[test]
fn disjoint_windows_stall_only_their_own_workload() {
    let context = TestContext::new();
    let _operator = context.start_operator(&[]);
    // A window of two hours that opens every hour is always open.
    let with_open_window = |object: Value| {
        object
            .with_annotation("window", "0 * * * *")
            .with_annotation("window-duration", "2h")
    };
    context.create(with_open_window(
        build_config_map("app", &[("A", "old")]).enabled_all_at_once(),
    ));
    context.create(
        build_config_map("nightly", &[("B", "old")])
            .enabled_all_at_once()
            .with_annotation("window", "0 2 * * *"),
    );
    let disjoint = build_deployment("disjoint")
        .with_env_from("configmap/nightly")
        .with_annotation("window", "0 4 * * *");
    context.deploy([
        with_open_window(build_deployment("api").with_env_from(APP)),
        disjoint,
    ]);
    context.wait_for_ready_pods("configmap/nightly", 1);

    context.set_data("configmap/nightly", &[("B", "new")]);
    context.set_data(APP, &[("A", "new")]);

    assert!(
        context
            .wait_for_reason("configmap/nightly", "WindowsNeverOverlap")
            .is_condition_true("Stalled")
    );
    context.wait_for_ready_pods(APP, 1);
    context.assert_restarted_once("deployment/api", "A", "new");
    context.assert_not_restarted("deployment/disjoint");
}

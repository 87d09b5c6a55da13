//! A write to a key that is irrelevant to a workload changes no decision about that workload.

use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::support::*;

const CANARY: &str = "deployment/canary";
const WEB: &str = "deployment/web";

/// Why the key `BUILD` is irrelevant.
#[derive(Clone, Copy)]
enum KeyKind {
    /// Workloads read it through `envFrom`, and it is in `ignore-keys`.
    Ignored,
    /// No workload reads it.
    Unused,
}

/// Creates the source and one Deployment per name in `names`, and starts the operator. The first
/// Deployment is the canary.
fn start_workloads(context: &TestContext, key_kind: KeyKind, names: &[&str]) -> Operator {
    let source =
        build_config_map("app", &[("A", "old"), ("BUILD", "0")]).with_annotation("enabled", "true");
    context.create(match key_kind {
        KeyKind::Ignored => source.with_annotation("ignore-keys", "BUILD"),
        KeyKind::Unused => source,
    });
    let mut workloads = Vec::new();
    for (index, name) in names.iter().enumerate() {
        let is_canary = index == 0;
        // Without a readiness probe, a Pod may count as available just before it crashes, and the
        // old Pod is deleted.
        let workload = build_deployment(name)
            .with_app_container(build_crashing_container())
            .with_annotation("canary", &is_canary.to_string());
        workloads.push(match key_kind {
            KeyKind::Ignored => workload.with_env_from(APP),
            KeyKind::Unused => workload.with_env_key(APP, "A"),
        });
    }
    context.deploy(workloads);
    let operator = context.start_operator(&[]);
    context.wait_for_ready_pods(APP, names.len() as u64);
    operator
}

fn fail_canary(context: &TestContext) {
    context.set_data(APP, &[("A", "bad")]);
    context.wait_for_status(APP, "a halt", |status| {
        status.get_workload_state(WEB) == "Halted"
    });
}

/// Writes `BUILD`, and compares the workloads' states with those in `before`.
#[track_caller]
fn assert_write_changes_no_state(context: &TestContext, before: &Status) {
    context.set_data(APP, &[("BUILD", "1")]);
    let first_status = context.wait_for_status(APP, "the irrelevant write", |_| true);
    assert_eq!(
        first_status["revision"],
        before["revision"].as_u64().unwrap() + 1
    );
    for after in [first_status, context.wait_for_reconcile(APP)] {
        for workload in [CANARY, WEB] {
            assert_eq!(
                after.get_workload_state(workload),
                before.get_workload_state(workload),
                "state of {workload} in {after}"
            );
        }
    }
}

/// Asserts that `WEB` never received the bad value, and that a write to `A` still clears the halt.
#[track_caller]
fn assert_only_a_fix_clears_the_halt(context: &TestContext) {
    context.assert_not_restarted(WEB);
    assert_eq!(context.read_env(WEB, "A").unwrap(), "old");
    context.patch(
        APP,
        json!({"data": {"A": "good"}}).with_annotation("soak", "0s"),
    );
    context.wait_for_ready(APP);
    context.assert_restarted_once(WEB, "A", "good");
}

fn assert_halt_survives_scale_to_zero(key_kind: KeyKind) {
    let context = TestContext::new();
    let _operator = start_workloads(&context, key_kind, &["canary", "web"]);
    fail_canary(&context);
    context.patch(CANARY, json!({}).with_replicas(0));
    context.wait_for_pods(CANARY, 0);
    let before = context.wait_for_status(APP, "the canary to have no Pods", |status| {
        status["pods"] == 1
    });
    assert_eq!(before.get_workload_state(WEB), "Halted");

    assert_write_changes_no_state(&context, &before);

    assert_only_a_fix_clears_the_halt(&context);
}

fn assert_halt_survives_rollout_undo(key_kind: KeyKind) {
    let context = TestContext::new();
    let _operator = start_workloads(&context, key_kind, &["canary", "web"]);
    fail_canary(&context);
    context.run_shell("kubectl rollout undo deployment/canary");
    context.wait_for_pods(CANARY, 1);
    let before = context.wait_for_status(APP, "the undo", |status| {
        status.get_workload_state(CANARY) == "PatchReverted"
    });
    assert_eq!(before.get_workload_state(WEB), "Halted");

    assert_write_changes_no_state(&context, &before);

    assert_eq!(
        context.count_rollouts(CANARY),
        2,
        "expected the operator's patch and the undo"
    );
    assert_eq!(context.read_env(CANARY, "A").unwrap(), "old");
    assert_only_a_fix_clears_the_halt(&context);
}

fn assert_approval_survives(key_kind: KeyKind) {
    let context = TestContext::new();
    let _operator = start_workloads(&context, key_kind, &["canary", "web"]);
    // The soak keeps `WEB` waiting until the test ends it.
    context.patch(
        APP,
        json!({"data": {"A": "new"}})
            .with_annotation("mode", "manual")
            .with_annotation("soak", "1h"),
    );
    let revision = context.wait_for_reason(APP, "AwaitingApproval")["revision"].clone();
    context.patch(
        "configrollout/app",
        json!({"spec": {"approvedRevision": revision}}),
    );
    let before = context.wait_for_status(APP, "the soak", |status| {
        status.get_workload_state(CANARY) == "Soaking"
    });

    assert_write_changes_no_state(&context, &before);

    context.annotate(APP, "soak", "0s");
    context.wait_for_ready(APP);
    context.assert_restarted_once(CANARY, "A", "new");
    context.assert_restarted_once(WEB, "A", "new");
}

fn assert_steady_writes_delay_nothing(key_kind: KeyKind) {
    // Writes that restarted the settle time would postpone the first rollout by 30 s.
    const FIRST_ROLLOUT_TIMEOUT: Duration = Duration::from_secs(20);
    const WRITE_INTERVAL: Duration = Duration::from_millis(300);
    const WORKER: &str = "deployment/worker";
    let context = TestContext::new();
    let _operator = start_workloads(&context, key_kind, &["canary", "web", "worker"]);

    // Three sequential rollouts, which would trigger backoff if each counted as a separate round.
    context.patch(
        APP,
        json!({"data": {"A": "new"}})
            .with_annotation("pace", "one-by-one")
            .with_annotation("soak", "0s"),
    );
    let edit_time = Instant::now();
    let mut write_count = 0;
    wait_until("every workload's rollout", || {
        write_count += 1;
        context.set_data(APP, &[("BUILD", &write_count.to_string())]);
        sleep(WRITE_INTERVAL);
        let is_on_time =
            edit_time.elapsed() < FIRST_ROLLOUT_TIMEOUT || context.count_rollouts(CANARY) > 0;
        assert!(
            is_on_time,
            "no rollout {FIRST_ROLLOUT_TIMEOUT:?} after the edit, with a settle time of 2s"
        );
        context.count_rollouts(WEB) > 0 && context.count_rollouts(WORKER) > 0
    });

    context.wait_for_ready(APP);
    let statuses = context.list_statuses(APP);
    let first_restart_index = statuses
        .iter()
        .position(|status| status.get_workload_state(CANARY) == "Restarting")
        .unwrap();
    for workload in [CANARY, WEB, WORKER] {
        context.assert_restarted_once(workload, "A", "new");
        for status in &statuses[first_restart_index..] {
            assert!(
                !matches!(status.get_workload_state(workload), "Settling" | "Backoff"),
                "{workload} was delayed: {status}"
            );
        }
    }
}

#[test]
fn ignored_key_does_not_clear_the_halt_of_a_canary_scaled_to_zero() {
    assert_halt_survives_scale_to_zero(KeyKind::Ignored);
}

#[test]
fn unused_key_does_not_clear_the_halt_of_a_canary_scaled_to_zero() {
    assert_halt_survives_scale_to_zero(KeyKind::Unused);
}

#[test]
fn ignored_key_does_not_repeat_an_undone_rollout() {
    assert_halt_survives_rollout_undo(KeyKind::Ignored);
}

#[test]
fn unused_key_does_not_repeat_an_undone_rollout() {
    assert_halt_survives_rollout_undo(KeyKind::Unused);
}

#[test]
fn ignored_key_does_not_invalidate_an_approval() {
    assert_approval_survives(KeyKind::Ignored);
}

#[test]
fn unused_key_does_not_invalidate_an_approval() {
    assert_approval_survives(KeyKind::Unused);
}

#[test]
fn steady_writes_to_an_ignored_key_start_no_settle_time_or_backoff() {
    assert_steady_writes_delay_nothing(KeyKind::Ignored);
}

#[test]
fn steady_writes_to_an_unused_key_start_no_settle_time_or_backoff() {
    assert_steady_writes_delay_nothing(KeyKind::Unused);
}

//! A ledger that is deleted, corrupt, from a newer release or restored from a backup causes no
//! restart.

use crate::support::*;

const API: &str = "deployment/api";
const CONFIG_ROLLOUT: &str = "configrollout/app";

/// Starts an operator, and creates a Pod that predates the source's last change. Only the ledger
/// records that the change was to an unused key.
fn start_operator_with_history(context: &TestContext) -> Operator {
    context.create(
        build_config_map("app", &[("A", "1"), ("UNUSED", "1")])
            .enabled_all_at_once()
            .with_annotation("soak", "0s"),
    );
    context.deploy([build_deployment("api").with_env_key(APP, "A")]);
    let operator = context.start_operator(&["--settle=0s"]);
    context.wait_for_ready_pods(APP, 1);
    context.set_data(APP, &[("UNUSED", "2")]);
    assert_eq!(context.wait_for_ready(APP)["revision"], 2);
    operator
}

fn set_ledger(context: &TestContext, ledger: Value) {
    context.patch(
        &format!("{CONFIG_ROLLOUT}/status"),
        json!({"status": {"ledger": ledger}}),
    );
}

/// The first `sh` code block in docs/operations.md that contains `command`, with `-A` removed to
/// restrict it to the test's namespace.
fn find_documented_script(command: &str) -> String {
    include_str!("../../docs/operations.md")
        .split("```")
        .filter_map(|block| block.strip_prefix("sh\n"))
        .find(|script| script.contains(command))
        .unwrap()
        .replace(" -A", "")
}

fn assert_next_change_restarts(context: &TestContext) {
    context.assert_not_restarted(API);
    context.set_data(APP, &[("A", "2")]);
    context.wait_for_ready(APP);
    context.assert_restarted_once(API, "A", "2");
}

#[test]
fn running_operator_restores_the_ledger_from_memory() {
    let context = TestContext::new();
    let _operator = start_operator_with_history(&context);
    let ledger = context.wait_for_ready(APP)["ledger"]["data"].clone();

    for invalid_ledger in [json!(null), json!({"data": "AAAA"})] {
        set_ledger(&context, invalid_ledger);
        context.wait_for_status(APP, "the ledger to be restored", |status| {
            status["ledger"]["data"] == ledger
        });
    }
    context.delete(CONFIG_ROLLOUT);
    context.wait_for_event(CONFIG_ROLLOUT, "Restored");
    assert_eq!(context.wait_for_ready(APP)["ledger"]["data"], ledger);

    assert_next_change_restarts(&context);
}

#[test]
fn ledger_lost_while_the_operator_was_stopped_is_reported() {
    let context = TestContext::new();
    let mut operator = start_operator_with_history(&context);

    for (invalid_ledger, expected_note, expected_revision) in [
        (json!({"data": "AAAA"}), "was corrupt", 3),
        (json!(null), "was deleted", 4),
    ] {
        operator.stop();
        set_ledger(&context, invalid_ledger);
        operator = context.start_operator(&["--settle=0s"]);

        let status = context.wait_for_status(APP, expected_note, |status| {
            status["notes"].to_string().contains(expected_note)
        });
        assert_eq!(
            status["revision"], expected_revision,
            "an old approval must not match a new revision"
        );
        assert_eq!(status["stalePods"], 0);
        assert_contains_all(&operator.wait_for_log(expected_note), &["WARN", "app"]);
        context.wait_for_event(CONFIG_ROLLOUT, "LedgerLost");
    }

    assert_next_change_restarts(&context);
}

#[test]
fn ledger_from_a_newer_release_is_preserved_and_blocks_restarts_until_deleted() {
    let context = TestContext::new();
    start_operator_with_history(&context).stop();
    let newer_ledger = json!({"version": 999, "data": "bmV3ZXI=", "asOf": "2030-01-01T00:00:00Z"});
    set_ledger(&context, newer_ledger.clone());
    context.patch(CONFIG_ROLLOUT, json!({"spec": {"approvedRevision": 2}}));
    let _operator = context.start_operator(&["--settle=0s"]);
    assert_contains_all(
        context
            .wait_for_reason(APP, "LedgerUnreadable")
            .get_message(),
        &["999", "upgrade"],
    );

    context.annotate(APP, "mode", "manual");
    context.set_data(APP, &[("A", "2")]);

    let status = context.wait_for_status(APP, "a stale Pod", |status| status["stalePods"] == 1);
    assert_eq!(
        (status.get_reason(), &status["ledger"]),
        ("LedgerUnreadable", &newer_ledger)
    );
    assert!(status.is_condition_true("Stalled"));

    // The approval was for a revision of the other ledger.
    context.delete(CONFIG_ROLLOUT);
    let status = context.wait_for_reason(APP, "AwaitingApproval");
    context.assert_not_restarted(API);
    context.patch(
        CONFIG_ROLLOUT,
        json!({"spec": {"approvedRevision": status["revision"]}}),
    );
    context.wait_for_ready(APP);
    context.assert_restarted_once(API, "A", "2");
}

#[test]
fn documented_restore_recovers_the_history_and_missing_backup_restarts_nothing() {
    let context = TestContext::new();
    let operator = start_operator_with_history(&context);
    context.run_shell(&find_documented_script("kubectl get configrollouts -A"));
    context.set_data(APP, &[("UNUSED", "3")]);
    context.wait_for_ready(APP);
    operator.stop();

    context.delete(CONFIG_ROLLOUT);
    let operator = context.start_operator(&["--settle=0s"]);
    let status = context.wait_for_status(APP, "a new ledger", |status| status["revision"] == 1);
    assert_eq!(status["stalePods"], 0);
    operator.stop();

    context.run_shell(&find_documented_script("kubectl create -f"));
    let _operator = context.start_operator(&["--settle=0s"]);

    let status = context.wait_for_ready(APP);
    assert_eq!(
        (&status["revision"], &status["changedKeys"]),
        (&json!(3), &json!(["UNUSED"]))
    );
    assert_next_change_restarts(&context);
}

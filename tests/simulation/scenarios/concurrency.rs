//! The limits that all namespaces share: `--max-concurrent` and the circuit breaker.

use crate::scenarios::prelude::*;

/// Creates a namespace for each item of `workload_ids`, with these consumers of a ConfigMap `app`.
fn create_tenants(flags: &[&str], workload_ids: &[&[&str]]) -> Scenario {
    let mut scenario = Scenario::new(flags);
    for ids in workload_ids {
        let (namespace, _) = ids[0].split_once('/').unwrap();
        scenario.create_source(&format!("{namespace}/app"), &[("pace", "all-at-once")]);
        scenario.deploy_consumers("app", ids);
    }
    scenario
}

#[test]
fn slots_are_assigned_round_robin_across_namespaces() {
    let mut scenario = create_tenants(
        &["--max-concurrent=1"],
        &[&["a/p", "a/q", "a/r"], &["b/p", "b/q"], &["c/p", "c/q"]],
    );
    for source in ["a/app", "b/app", "c/app"] {
        scenario.edit_source(source, "A", "1");
    }
    scenario.assert_reason(
        "c/app",
        "WaitingForSlot",
        &["Deployment/p", "--max-concurrent"],
    );

    let mut order = Vec::new();
    for round in 0..7 {
        let [running] = &scenario.take_restarts()[..] else {
            panic!("expected exactly one restart after {order:?}")
        };
        order.push(running.clone());
        // A reconcile must not change the position of a namespace in the slot queue.
        scenario.apply_patch(
            "b/app",
            json!({"metadata": {"labels": {"round": round.to_string()}}}),
        );
        scenario.advance_seconds(20);
        scenario.complete_rollout(running);
    }
    assert_eq!(order, ["a/p", "a/q", "b/p", "c/p", "a/r", "b/q", "c/q"]);
}

#[test]
fn rollout_keeps_its_slot_across_an_operator_restart_and_releases_it_when_stalled() {
    let mut scenario = create_tenants(
        &["--max-concurrent=2"],
        &[&["a/p"], &["b/p"], &["c/p"], &["d/p"]],
    );
    for source in ["a/app", "b/app", "c/app", "d/app"] {
        scenario.edit_source(source, "A", "1");
    }
    scenario.restart_operator();
    scenario.advance_seconds(60);
    assert_eq!(scenario.take_restarts(), ["a/p", "b/p"]);

    scenario.add_crashed_pod("a/p");
    assert_eq!(scenario.take_restarts().len(), 1);
    scenario.add_pod("b/p", "", build_unschedulable_patch("no capacity"));
    scenario.advance_seconds(16);
    assert_eq!(scenario.take_restarts().len(), 1);
    scenario.edit_source("a/app", "A", "fixed");
    assert_eq!(
        scenario.take_restarts(),
        ["a/p"],
        "a remediation needs no slot"
    );
}

/// Three sources fail, `interval_seconds` apart, and then a fourth changes.
fn fail_three_sources(interval_seconds: u64) -> Scenario {
    let mut scenario = create_tenants(&[], &[&["a/p"], &["b/p"], &["c/p"], &["d/p"], &["e/p"]]);
    scenario.edit_source("e/app", "A", "1");
    scenario.complete_rollout("e/p");
    for namespace in ["a", "b", "c"] {
        fail_rollout(&mut scenario, namespace, interval_seconds);
    }
    scenario.take_restarts();
    scenario.edit_source("d/app", "A", "1");
    scenario
}

fn fail_rollout(scenario: &mut Scenario, namespace: &str, seconds_after_failure: u64) {
    scenario.edit_source(&format!("{namespace}/app"), "A", "bad");
    scenario.add_crashed_pod(&format!("{namespace}/p"));
    scenario.advance_seconds(seconds_after_failure);
}

#[test]
fn failures_outside_the_breaker_window_leave_it_closed() {
    assert_eq!(fail_three_sources(300).take_restarts(), ["d/p"]);
}

#[test]
fn open_breaker_allows_only_remediations_until_every_failure_is_fixed() {
    let mut scenario = fail_three_sources(280);
    scenario.edit_source("e/app", "A", "0");
    assert_eq!(scenario.take_restarts(), ["e/p"], "a revert");

    for namespace in ["a", "b", "c"] {
        scenario.restart_operator();
        scenario.advance_seconds(3600);
        scenario.assert_reason(
            "d/app",
            "BreakerOpen",
            &["Deployment/p", "resumed-at", "configrollout-control"],
        );
        scenario.edit_source(&format!("{namespace}/app"), "A", "fixed");
        assert_eq!(scenario.take_restarts(), [format!("{namespace}/p")]);
        scenario.complete_rollout(&format!("{namespace}/p"));
    }
    scenario.advance_seconds(10);
    assert_eq!(scenario.take_restarts(), ["d/p"]);
}

#[test]
fn resume_discards_only_earlier_failures_even_with_a_future_timestamp() {
    let mut scenario = fail_three_sources(0);
    scenario.set_control_key("resumed-at", "2099-01-01T00:00:00Z");
    assert_eq!(scenario.take_restarts(), ["d/p"]);

    for namespace in ["f", "g", "h"] {
        scenario.create_source(&format!("{namespace}/app"), &[]);
        scenario.deploy_consumers("app", &[&format!("{namespace}/p")]);
        fail_rollout(&mut scenario, namespace, 0);
    }
    scenario.edit_source("e/app", "A", "2");
    scenario.assert_reason("e/app", "BreakerOpen", &[]);
}

#[test]
fn breaker_holds_the_namespace_that_syncs_first_after_an_operator_restart() {
    let mut scenario = create_tenants(
        &["--namespaces=a,x,y,z"],
        &[&["a/p"], &["x/p"], &["y/p"], &["z/p"]],
    );
    for namespace in ["x", "y", "z"] {
        fail_rollout(&mut scenario, namespace, 0);
    }
    scenario.edit_source("a/app", "A", "1");
    scenario.restart_operator();
    scenario.advance_seconds(60);
    assert_eq!(scenario.take_restarts(), ["x/p", "y/p", "z/p"]);
}

fn delete_during_interruption(scenario: &mut Scenario, workload: &str) {
    scenario.interrupt_watch();
    for pod in scenario.list_pods(workload) {
        scenario.delete_object(&pod);
    }
    scenario.delete_object(workload);
    scenario.resume_watch();
}

#[test]
fn workload_deleted_during_a_watch_interruption_releases_its_slot() {
    for flags in [
        &["--max-concurrent=1"][..],
        &["--max-concurrent=1", "--namespaces=a,z"],
    ] {
        let mut scenario = create_tenants(flags, &[&["z/p"], &["a/p"]]);
        for source in ["z/app", "a/app"] {
            scenario.edit_source(source, "A", "1");
        }
        assert_eq!(scenario.take_restarts(), ["z/p"]);

        delete_during_interruption(&mut scenario, "z/p");

        assert_eq!(scenario.take_restarts(), ["a/p"], "{flags:?}");
    }
}

#[test]
fn failed_workloads_deleted_during_a_watch_interruption_close_the_breaker() {
    let mut scenario = fail_three_sources(0);
    for workload in ["a/p", "b/p", "c/p"] {
        scenario.assert_reason("d/app", "BreakerOpen", &[]);
        delete_during_interruption(&mut scenario, workload);
    }
    assert_eq!(scenario.take_restarts(), ["d/p"]);
}

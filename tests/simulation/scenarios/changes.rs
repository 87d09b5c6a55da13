//! Which writes count as changes for a workload.

use crate::scenarios::prelude::*;

/// Creates a Deployment of one Pod that reads only `key` of the ConfigMap `app`.
fn deploy_key_consumer(scenario: &mut Scenario, id: &str, key: &str) {
    scenario.deploy_workload(id, build_key_consumer(key, key), &["node"]);
}

#[test]
fn recreated_source_matches_a_regex_added_while_it_was_deleted() {
    let mut scenario = Scenario::new(&["--reloader-annotations", "--secrets=false"]);
    scenario.create_source("flags-a", &[("pace", "all-at-once")]);
    scenario.deploy_consumers("flags-a", &["other"]);
    scenario.delete_object("flags-a");
    scenario.advance_seconds(10);
    let annotations = json!({"configmap.reloader.stakater.com/reload": "flags-.*"});
    let patch = json!({"metadata": {"annotations": annotations}});
    scenario.deploy_workload(
        "api",
        merge(build_workload("Deployment", &[]), patch),
        &["node"],
    );
    scenario.create_source("flags-a", &[("pace", "all-at-once")]);
    assert_eq!(scenario.take_restarts(), NO_RESTARTS);

    scenario.edit_source("flags-a", "A", "1");

    assert_eq!(scenario.take_restarts(), ["api", "other"]);
}

#[test]
fn flapping_key_causes_no_backoff_for_a_workload_that_uses_another_key() {
    let mut scenario = Scenario::new(&[]);
    scenario.create_source("app", &[("pace", "all-at-once")]);
    deploy_key_consumer(&mut scenario, "flapping", "A");
    deploy_key_consumer(&mut scenario, "steady", "B");
    for value in ["1", "2"] {
        scenario.edit_source("app", "A", value);
        scenario.complete_rollout("flapping");
    }
    scenario.take_restarts();

    scenario.apply_patch("app", json!({"data": {"A": "3", "B": "1"}}));
    scenario.advance_seconds(3);

    assert_eq!(scenario.take_restarts(), ["steady"]);
    assert_eq!(scenario.get_state("app", "flapping"), "Backoff");
}

#[test]
fn revert_is_detected_despite_writes_to_other_keys() {
    let mut scenario = Scenario::new(&[]);
    scenario.create_source("app", &[]);
    deploy_key_consumer(&mut scenario, "api", "A");
    for value in ["1", "2"] {
        scenario.edit_source("app", "A", value);
        scenario.complete_rollout("api");
    }
    scenario.apply_patch("app", json!({"data": {"B": "1"}}));
    scenario.take_restarts();

    scenario.edit_source("app", "A", "1");

    assert_eq!(
        scenario.take_restarts(),
        ["api"],
        "a revert bypasses the backoff"
    );
}

#[test]
fn undone_rollout_is_repeated_only_after_a_write_to_a_used_key() {
    for (key, expected) in [("B", &[][..]), ("A", &["api"])] {
        let mut scenario = Scenario::new(&[]);
        scenario.create_source("app", &[]);
        deploy_key_consumer(&mut scenario, "api", "A");
        scenario.edit_source("app", "A", "bad");
        let crashed_pod = scenario.add_crashed_pod("api");
        scenario.apply_patch("api", json!({"spec": {"template": {"metadata": null}}}));
        scenario.delete_object(&crashed_pod);
        scenario.update_workload_status("api");
        scenario.advance_seconds(10);
        assert_eq!(
            (scenario.take_restarts(), scenario.get_state("app", "api")),
            (vec!["api".into()], "PatchReverted")
        );

        scenario.edit_source("app", key, "1");
        scenario.advance_seconds(60);

        assert_eq!(scenario.take_restarts(), expected, "after a write to {key}");
    }
}

#[test]
fn approval_stays_valid_until_a_used_key_changes() {
    for (last_key, expected) in [("B", &["api"][..]), ("A", &[])] {
        let mut scenario = Scenario::new(&[]);
        scenario.create_source("app", &[("mode", "manual")]);
        deploy_key_consumer(&mut scenario, "api", "A");
        scenario.edit_source("app", "A", "1");
        scenario.edit_source("app", "B", "first");
        let revision = scenario.get_status("app")["revision"].clone();
        scenario.edit_source("app", last_key, "second");
        for count in 0..100 {
            scenario.edit_source("app", "B", &count.to_string());
        }

        scenario.patch_config_rollout("app", json!({"spec": {"approvedRevision": revision}}));
        scenario.advance_seconds(1);

        assert_eq!(
            scenario.take_restarts(),
            expected,
            "after a write to {last_key}"
        );
    }
}

#[test]
fn truncated_ledger_detects_which_referenced_key_changed_during_an_outage() {
    let mut scenario = Scenario::new(&[]);
    scenario.create_source("app", &[("pace", "all-at-once")]);
    let padding: Value = (0..8000)
        .map(|index| (format!("a.rather.long.property.name.{index}"), ""))
        .collect();
    scenario.apply_patch("app", json!({"data": padding}));
    scenario.advance_seconds(10);
    deploy_key_consumer(&mut scenario, "changed", "A");
    deploy_key_consumer(&mut scenario, "unchanged", "B");
    assert_contains_all(
        &scenario.get_status("app")["notes"].to_string(),
        &["The keys do not fit"],
    );

    // The old operator is replaced before it can plan.
    scenario.apply_patch("app", json!({"data": {"A": "1"}}));
    scenario.restart_operator();
    scenario.advance_seconds(5);

    assert_eq!(scenario.take_restarts(), ["changed"]);
    assert_eq!(scenario.get_state("app", "unchanged"), "Current");
}

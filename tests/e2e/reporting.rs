//! A ConfigRollout's print columns, conditions, Events and schema descriptions.

use std::collections::BTreeMap;

use crate::support::*;

/// Parses a `kubectl get` table with exactly one row into a map from column name to cell.
fn parse_single_row(table: &str) -> BTreeMap<String, String> {
    let [header, row] = table.lines().collect::<Vec<_>>()[..] else {
        panic!("expected exactly one row: {table}")
    };
    // A column starts after each run of two or more spaces.
    let mut column_offsets: Vec<_> = header
        .match_indices("  ")
        .map(|(index, _)| header.len() - header[index..].trim_start().len())
        .collect();
    column_offsets.dedup();
    column_offsets.insert(0, 0);
    let get_cell = |line: &str, column: usize| {
        let end = column_offsets
            .get(column + 1)
            .map_or(line.len(), |&end| end.min(line.len()));
        line.get(column_offsets[column]..end)
            .unwrap_or_default()
            .trim()
            .to_owned()
    };
    (0..column_offsets.len())
        .map(|column| (get_cell(header, column), get_cell(row, column)))
        .collect()
}

#[test]
fn kubectl_get_shows_the_state_before_during_and_after_a_change() {
    let context = TestContext::new();
    let _operator = context.start_operator(&[]);
    context.create(
        build_config_map("app", &[("HOST", "old"), ("B", "1")])
            .enabled_all_at_once()
            .with_annotation("settle", "1h"),
    );
    context.deploy([
        build_deployment("api")
            .with_env_key(APP, "HOST")
            .with_replicas(2),
        build_deployment("files").with_volume_mount(build_item_volume(APP, "B", "B")),
        build_deployment("other-key").with_env_key(APP, "B"),
    ]);
    let revision = context.wait_for_ready_pods(APP, 4)["revision"]
        .as_u64()
        .unwrap();
    let format_summary = |row: &BTreeMap<String, String>| {
        [
            "NAME",
            "KIND",
            "READY",
            "STALE-PODS",
            "WORKLOADS",
            "VOLUME-SYNC",
        ]
        .map(|column| row[column].as_str())
        .join(" ")
    };

    let before = parse_single_row(&context.run_shell("kubectl get configrollouts"));
    assert_eq!(format_summary(&before), "app ConfigMap True 0 3/3 60s-90s");
    assert_eq!(before["STATUS"], "Current");
    let read_wide_row = || parse_single_row(&context.run_shell("kubectl get cro -o wide"));
    assert_eq!(
        read_wide_row()["MESSAGE"],
        format!("All 4 Pods run revision {revision}")
    );
    assert_eq!(before.len(), 8, "{before:?}");

    context.set_data(APP, &[("HOST", "new")]);
    let status = context.wait_for_reason(APP, "Settling");
    let during = parse_single_row(&context.run_shell("kubectl get cro"));
    assert_eq!(format_summary(&during), "app ConfigMap False 2 2/3 60s-90s");
    assert_eq!(during["STATUS"], "Settling");
    assert_contains_all(&read_wide_row()["MESSAGE"], &["HOST"]);
    assert!(
        status.is_condition_true("Reconciling") && !status.is_condition_true("Stalled"),
        "{status}"
    );
    assert_eq!(status["changedKeys"], json!(["HOST"]));
    assert_eq!(status["policy"]["pace"], "all-at-once");
    let api = status.get_workload("deployment/api");
    assert_eq!(
        (&api["pods"], &api["stalePods"], &api["state"]),
        (&json!(2), &json!(2), &json!("Settling"))
    );
    assert_eq!(status.get_workload_state("deployment/other-key"), "Current");

    context.annotate(APP, "settle", "0s");
    context.wait_for_ready_pods(APP, 4);
    let after = read_wide_row();
    assert_eq!(format_summary(&after), "app ConfigMap True 0 3/3 60s-90s");
    assert_eq!(after["REVISION"], (revision + 1).to_string());
    assert_eq!(
        (after["VOLUME-PODS"].as_str(), after["MODE"].as_str()),
        ("1", "auto")
    );
}

#[test]
fn ready_waits_until_the_new_pod_is_available_and_the_old_container_has_exited() {
    let context = TestContext::new();
    let _operator = context.start_operator(&[]);
    context.create(build_config_map("app", &[("A", "old")]).enabled_all_at_once());
    let slow_shutdown = json!({"lifecycle": {"preStop": {"sleep": {"seconds": 4}}}});
    let api = build_deployment("api")
        .with_env_from(APP)
        .with_readiness_gate()
        .with_app_container(slow_shutdown);
    context.create(api.with_pod_spec(json!({"terminationGracePeriodSeconds": 6})));
    context.open_gates("deployment/api", 1);
    context.wait_for_pods("deployment/api", 1);
    context.wait_for_ready_pods(APP, 1);
    let old_pod_id = context.list_pods("deployment/api")[0].get_id();

    context.set_data(APP, &[("A", "new")]);
    context.wait_for_gated_pods("deployment/api", 2);
    let status = context.wait_for_reason(APP, "Restarting");
    assert!(
        !status.is_condition_true("Ready") && status.is_condition_true("Reconciling"),
        "{status}"
    );
    assert_contains_all(status.get_message(), &["Deployment/api", "A changed"]);

    context.open_gates("deployment/api", 2);
    context.wait_for_ready(APP);
    assert!(context.find(&old_pod_id).is_none_or(|pod| {
        Pod::new(pod).get_container_status("app")["state"]["running"].is_null()
    }));
    context.assert_restarted_once("deployment/api", "A", "new");
}

#[test]
fn kubectl_wait_script_does_not_accept_a_status_from_before_the_edit() {
    let context = TestContext::new();
    let operator = context.start_operator(&[]);
    context.create(build_config_map("app", &[("A", "old")]).enabled_all_at_once());
    context.deploy([build_deployment("api").with_env_from(APP)]);
    context.wait_for_ready_pods(APP, 1);
    let build_wait_script = |timeout: &str| {
        format!(
            "version=$(kubectl get configmap app -o jsonpath={{.metadata.resourceVersion}}) &&
            kubectl wait cro/app --for=jsonpath={{.status.sourceResourceVersion}}=$version \
                --timeout={timeout} &&
            kubectl wait cro/app --for=condition=Ready --timeout={timeout}"
        )
    };

    operator.stop();
    context.set_data(APP, &[("A", "new")]);
    context.run_shell("kubectl wait cro/app --for=condition=Ready --timeout=0");
    assert_contains_all(
        &context.run_shell(&format!("! ({}) 2>&1", build_wait_script("2s"))),
        &["timed out"],
    );

    let _operator = context.start_operator(&[]);
    context.run_shell(&build_wait_script("90s"));
    context.assert_restarted_once("deployment/api", "A", "new");
}

#[test]
fn restarts_and_warnings_emit_events_on_the_config_rollout_the_source_and_the_workload() {
    let context = TestContext::new();
    let _operator = context.start_operator(&[]);
    context.create(build_config_map("app", &[("HOST", "old")]).enabled_all_at_once());
    context.deploy([build_deployment("api").with_env_key(APP, "HOST")]);
    context.wait_for_ready_pods(APP, 1);
    let objects = ["configrollout/app", APP, "deployment/api"];

    context.set_data(APP, &[("HOST", "new")]);
    for object in objects {
        let event = context.wait_for_event(object, "Restarted");
        assert_eq!(event["type"], "Normal");
        assert_contains_all(get_text(&event["note"]), &["HOST"]);
    }
    context.wait_for_ready(APP);
    // `describe` finds Events by the object's UID.
    assert_contains_all(
        &context.run_shell("kubectl describe configmap app"),
        &["Restarted"],
    );

    context.patch(APP, json!({"data": {"HOST": null}}));
    for object in objects {
        let event = context.wait_for_event(object, "KeyMissing");
        assert_eq!(event["type"], "Warning");
        assert_contains_all(get_text(&event["note"]), &["HOST"]);
    }
}

#[test]
fn kubectl_explain_describes_the_fields() {
    let context = TestContext::new();
    // The API server publishes a new CRD's schema a moment after it serves the resource.
    wait_until("the schema", || {
        context
            .run_shell("kubectl explain configrollout 2>&1 || true")
            .contains("FIELDS")
    });

    for field in [
        "",
        ".spec",
        ".spec.source",
        ".status",
        ".status.policy",
        ".status.workloads",
    ] {
        let explanation = context.run_shell(&format!("kubectl explain configrollout{field}"));
        assert_contains_all(&explanation, &["DESCRIPTION", "FIELDS"]);
        assert!(
            !explanation.contains("<no description>") && !explanation.contains("<empty>"),
            "{explanation}"
        );
    }
}

/// A record that changes whenever the operator writes or logs.
#[derive(Debug, PartialEq)]
struct OperatorOutput {
    config_rollout_version_count: usize,
    event_count: usize,
    /// The operator's `managedFields` entry on the Pod that mounts the source.
    pod_managed_fields: Option<Value>,
    log: String,
}

#[test]
fn nothing_is_written_or_logged_for_unrelated_changes() {
    let context = TestContext::new();
    let operator = context.start_operator(&[]);
    context.create(build_config_map("app", &[("A", "1")]).enabled_all_at_once());
    context.deploy([
        build_deployment("env").with_env_from(APP),
        build_deployment("files").with_mount(APP),
    ]);
    let is_annotated = |pod: &Pod| pod.get_annotation("expected-sync-latency").is_some();
    let volume_pod = wait_for("the latency annotation", || {
        context
            .list_pods("deployment/files")
            .pop()
            .filter(is_annotated)
    });
    context.wait_for_ready_pods(APP, 2);
    let record_output = || {
        let pod = context.get(&volume_pod.get_id());
        let pod_managed_fields = get_items(&pod["metadata"]["managedFields"])
            .iter()
            .find(|entry| entry["manager"] == "configrollout")
            .cloned();
        OperatorOutput {
            config_rollout_version_count: context.get_history("configrollout/app").len(),
            event_count: context.list_events("configrollout/app").len(),
            pod_managed_fields,
            log: operator.read_log(),
        }
    };
    // The operator logs a write after it completes, so the log lags behind the status.
    sleep_until_seconds_after(2, jiff::Timestamp::now());
    let before = record_output();

    context
        .run_shell("kubectl label pods --all unrelated=true && kubectl create configmap unrelated");

    assert_holds_for(5, || assert_eq!(record_output(), before));
}

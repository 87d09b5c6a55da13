//! Parsing, validation and effect of the `enabled`, `settle`, `volumes` and `window` annotations.

use std::time::{Duration, Instant};

use crate::support::*;

struct InvalidAnnotation {
    object_id: &'static str,
    key: &'static str,
    invalid_value: &'static str,
    valid_value: &'static str,
    /// Substrings that the status message must contain in addition to the key.
    expected_substrings: &'static [&'static str],
}

#[test]
fn only_enabled_sources_are_followed_regardless_of_case_and_whitespace() {
    let context = TestContext::new();
    let _operator = context.start_operator(&["--settle=0s"]);
    let sources = [
        ("silent", None),
        ("refuses", Some("false")),
        ("capital", Some("True")),
        ("spaced", Some(" yes ")),
    ];
    for (name, enabled) in sources {
        let mut source =
            build_config_map(name, &[("A", "old")]).with_annotation("pace", "all-at-once");
        if let Some(value) = enabled {
            source = source.with_annotation("enabled", value);
        }
        context.create(source);
    }
    context.deploy(
        sources.map(|(name, _)| build_deployment(name).with_env_from(&format!("configmap/{name}"))),
    );
    context.wait_for_ready_pods("configmap/capital", 1);
    context.wait_for_ready_pods("configmap/spaced", 1);

    for (name, _) in sources {
        context.set_data(&format!("configmap/{name}"), &[("A", "new")]);
    }

    for name in ["capital", "spaced"] {
        context.wait_for_ready(&format!("configmap/{name}"));
        context.assert_restarted_once(&format!("deployment/{name}"), "A", "new");
    }
    for name in ["silent", "refuses"] {
        assert_eq!(context.find(&format!("configrollout/{name}")), None);
        context.assert_not_restarted(&format!("deployment/{name}"));
    }
}

#[test]
fn opting_out_deletes_the_config_rollout_and_restarts_nothing() {
    let context = TestContext::new();
    let _operator = context.start_operator(&["--settle=0s"]);
    context.create(
        build_config_map("app", &[("A", "old")])
            .enabled_all_at_once()
            .with(json!({"metadata": {"labels": {"team": "billing"}}})),
    );
    context.deploy([build_deployment("api").with_env_from(APP)]);
    context.wait_for_ready_pods(APP, 1);
    context.set_data(APP, &[("A", "new")]);
    let metadata = &context.wait_for_ready(APP).object["metadata"];
    for field in [
        &metadata["finalizers"],
        &metadata["ownerReferences"],
        &metadata["labels"]["team"],
    ] {
        assert!(field.is_null(), "{metadata}");
    }

    context.annotate(APP, "enabled", "false");
    wait_until("the ConfigRollout to be deleted", || {
        context.find("configrollout/app").is_none()
    });
    context.set_data(APP, &[("A", "newer")]);

    assert_holds_for(2, || {
        context.assert_restarted_once("deployment/api", "A", "new")
    });
}

#[test]
fn opted_out_workload_is_listed_but_not_modified_and_does_not_block_ready() {
    let context = TestContext::new();
    let _operator = context.start_operator(&[]);
    context.create(build_config_map("app", &[("A", "old")]).enabled_all_at_once());
    context.deploy([
        build_deployment("api").with_env_from(APP),
        build_deployment("out")
            .with_env_from(APP)
            .with_mount(APP)
            .with_annotation("enabled", "false"),
    ]);
    context.wait_for_status(APP, "both workloads to be listed", |status| {
        status.is_condition_true("Ready") && get_items(&status["workloads"]).len() == 2
    });

    context.set_data(APP, &[("A", "new")]);

    assert_eq!(
        context
            .wait_for_ready(APP)
            .get_workload_state("deployment/out"),
        "NotFollowed"
    );
    context.assert_restarted_once("deployment/api", "A", "new");
    context.assert_not_restarted("deployment/out");
    assert_eq!(
        context.list_pods("deployment/out")[0].object["metadata"]["annotations"],
        Value::Null
    );
}

#[test]
fn settle_time_starts_at_the_last_edit_and_coalesces_edits_into_one_restart() {
    let context = TestContext::new();
    let _operator = context.start_operator(&["--settle=0s"]);
    context.create(
        build_config_map("app", &[("A", "old")])
            .enabled_all_at_once()
            .with_annotation("settle", "8s"),
    );
    context.deploy([build_deployment("api").with_env_from(APP)]);
    context.wait_for_ready_pods(APP, 1);

    context.set_data(APP, &[("A", "draft")]);
    sleep_until_seconds_after(3, jiff::Timestamp::now());
    let last_edit_time = Instant::now();
    context.set_data(APP, &[("A", "new")]);
    wait_until("the template patch", || {
        context.count_rollouts("deployment/api") > 0
    });

    assert!(
        last_edit_time.elapsed() >= Duration::from_secs(7),
        "patched after only {:?}",
        last_edit_time.elapsed()
    );
    context.wait_for_ready(APP);
    context.assert_restarted_once("deployment/api", "A", "new");
}

#[test]
fn invalid_value_is_reported_with_the_allowed_values_and_blocks_restarts_until_fixed() {
    let context = TestContext::new();
    let _operator = context.start_operator(&["--settle=0s"]);
    context.create(build_config_map("app", &[("A", "old")]).enabled_all_at_once());
    context.deploy([build_deployment("api").with_env_from(APP)]);
    context.wait_for_ready_pods(APP, 1);
    let mut invalid_annotations = vec![
        InvalidAnnotation {
            object_id: APP,
            key: "settle",
            invalid_value: "soon",
            valid_value: "0s",
            expected_substrings: &["duration"],
        },
        InvalidAnnotation {
            object_id: APP,
            key: "volumes",
            invalid_value: "reload",
            valid_value: "refresh",
            expected_substrings: &["refresh", "wait", "restart"],
        },
        InvalidAnnotation {
            object_id: APP,
            key: "enabled",
            invalid_value: "maybe",
            valid_value: "true",
            expected_substrings: &["true", "false"],
        },
        InvalidAnnotation {
            object_id: "deployment/api",
            key: "volumes",
            invalid_value: "always",
            valid_value: "refresh",
            expected_substrings: &["refresh", "wait", "restart", "Deployment/api"],
        },
    ];
    for annotation in &invalid_annotations {
        context.annotate(
            annotation.object_id,
            annotation.key,
            annotation.invalid_value,
        );
    }
    context.set_data(APP, &[("A", "new")]);

    // The order of the reports is unspecified. Fixing one annotation must expose the next.
    while !invalid_annotations.is_empty() {
        let find_reported_index = |status: &Status| {
            invalid_annotations
                .iter()
                .position(|annotation| status.get_message().contains(annotation.invalid_value))
        };
        let status = context.wait_for_status(APP, "the next invalid annotation", |status| {
            find_reported_index(status).is_some()
        });
        let reported = invalid_annotations.remove(find_reported_index(&status).unwrap());
        assert_eq!(status.get_reason(), "InvalidAnnotation");
        assert!(status.is_condition_true("Stalled"), "{status}");
        assert_contains_all(
            status.get_message(),
            &[&format!("configrollout.io/{}", reported.key)],
        );
        assert_contains_all(status.get_message(), reported.expected_substrings);
        context.assert_not_restarted("deployment/api");
        context.annotate(reported.object_id, reported.key, reported.valid_value);
    }

    context.wait_for_ready(APP);
    context.assert_restarted_once("deployment/api", "A", "new");
}

#[test]
fn misspelled_annotation_emits_a_warning_with_the_closest_known_key() {
    let context = TestContext::new();
    let _operator = context.start_operator(&[]);

    context.create(
        build_config_map("app", &[])
            .enabled_all_at_once()
            .with_annotation("setle", "5s"),
    );
    context.create(build_config_map("never-followed", &[]).with_annotation("enable", "true"));

    for (source, expected_substrings) in [
        (APP, ["setle", "settle"]),
        ("configmap/never-followed", ["enable", "enabled"]),
    ] {
        let event = context.wait_for_event(source, "UnknownAnnotation");
        assert_eq!(event["type"], "Warning");
        assert_contains_all(get_text(&event["note"]), &expected_substrings);
    }
}

#[test]
fn reload_entry_with_a_namespace_emits_a_warning() {
    let context = TestContext::new();
    let _operator = context.start_operator(&["--reloader-annotations"]);
    let annotations = json!({"configmap.reloader.stakater.com/reload": "other-namespace/name"});

    context.create(
        build_deployment("api")
            .with_replicas(0)
            .with(json!({"metadata": {"annotations": annotations}})),
    );

    let event = context.wait_for_event("deployment/api", "UnknownAnnotation");
    assert_eq!(event["type"], "Warning");
    assert_contains_all(
        get_text(&event["note"]),
        &["other-namespace/name", "own namespace"],
    );
}

#[test]
fn oversized_window_is_rejected_and_not_copied_into_the_status() {
    let context = TestContext::new();
    let _operator = context.start_operator(&[]);
    let window = format!("0{} 2 * * *", ",0".repeat(50_000));

    context.create(
        build_config_map("app", &[])
            .enabled_all_at_once()
            .with_annotation("window", &window),
    );

    let status = context.wait_for_status(APP, "the first status", |status| {
        !status.get_reason().is_empty()
    });
    assert_eq!(status.get_reason(), "InvalidAnnotation");
    assert_contains_all(
        status.get_message(),
        &["configrollout.io/window", "up to 512 bytes"],
    );
    let status_size = status.object["status"].to_string().len();
    assert!(status_size < 10_000, "the status has {status_size} bytes");
}

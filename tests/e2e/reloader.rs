//! Reloader's annotations, and migration from Reloader with unchanged manifests.

use std::time::{Duration, Instant};

use jiff::Timestamp;

use crate::support::api::split_id;
use crate::support::*;

const RELOADER_FLAG: &str = "--reloader-annotations";
const API: &str = "deployment/api";
const LOGIN: &str = "secret/login";

const AUTO: (&str, &str) = ("reloader.stakater.com/auto", "true");
const LISTED_CONFIG_MAPS: &str = "configmap.reloader.stakater.com/reload";
const LISTED_SECRETS: &str = "secret.reloader.stakater.com/reload";
const EXCLUDED_CONFIG_MAPS: &str = "configmaps.exclude.reloader.stakater.com/reload";
const EXCLUDED_SECRETS: &str = "secrets.exclude.reloader.stakater.com/reload";

fn build_metadata(annotations: &[(&str, &str)]) -> Value {
    json!({"metadata": {"annotations": build_string_map(annotations)}})
}

/// Skips the canary and its soak time, without opting `source` in.
fn without_canary(source: Value) -> Value {
    source.with_annotation("pace", "all-at-once")
}

fn get_restart_reason(context: &TestContext, workload: &str) -> String {
    context.list_pods(workload)[0]
        .get_annotation("restart-reason")
        .unwrap_or_default()
        .to_owned()
}

/// A Deployment's annotations, and the sources whose changes must restart it.
struct AnnotationCase {
    name: &'static str,
    annotations: &'static [(&'static str, &'static str)],
    template_annotations: &'static [(&'static str, &'static str)],
    expected_sources: &'static [&'static str],
}

const ANNOTATION_CASES: [AnnotationCase; 9] = [
    AnnotationCase {
        name: "auto",
        annotations: &[AUTO],
        template_annotations: &[],
        expected_sources: &["ConfigMap/app", "ConfigMap/matched", "Secret/login"],
    },
    AnnotationCase {
        name: "maps",
        annotations: &[("configmap.reloader.stakater.com/auto", "true")],
        template_annotations: &[],
        expected_sources: &["ConfigMap/app", "ConfigMap/matched"],
    },
    AnnotationCase {
        name: "secrets",
        annotations: &[("secret.reloader.stakater.com/auto", "true")],
        template_annotations: &[],
        expected_sources: &["Secret/login"],
    },
    AnnotationCase {
        name: "named",
        annotations: &[(LISTED_CONFIG_MAPS, "ignored, app")],
        template_annotations: &[],
        expected_sources: &["ConfigMap/app"],
    },
    AnnotationCase {
        name: "regex",
        annotations: &[(LISTED_SECRETS, r"extra-\d+")],
        template_annotations: &[],
        expected_sources: &["Secret/extra-1"],
    },
    AnnotationCase {
        name: "search",
        annotations: &[("reloader.stakater.com/search", "true")],
        template_annotations: &[],
        expected_sources: &["ConfigMap/matched"],
    },
    AnnotationCase {
        name: "except",
        annotations: &[
            AUTO,
            (LISTED_CONFIG_MAPS, "app"),
            (EXCLUDED_CONFIG_MAPS, "app"),
            (EXCLUDED_SECRETS, "login"),
        ],
        template_annotations: &[],
        expected_sources: &["ConfigMap/matched"],
    },
    AnnotationCase {
        name: "template",
        annotations: &[(EXCLUDED_CONFIG_MAPS, "matched")],
        template_annotations: &[AUTO],
        expected_sources: &["ConfigMap/app", "Secret/login"],
    },
    AnnotationCase {
        name: "off",
        annotations: &[(AUTO.0, "false")],
        template_annotations: &[AUTO],
        expected_sources: &[],
    },
];

#[test]
fn each_annotation_selects_the_same_sources_as_in_reloader() {
    let context = TestContext::new();
    let _operator = context.start_operator(&[RELOADER_FLAG, "--settle=5s"]);
    let match_annotation = ("reloader.stakater.com/match", "true");
    let ignore_annotation = ("reloader.stakater.com/ignore", "true");
    let sources = [
        build_config_map("app", &[("app", "old")]),
        build_config_map("matched", &[("matched", "old")])
            .with(build_metadata(&[match_annotation])),
        build_config_map("ignored", &[("ignored", "old")])
            .with(build_metadata(&[match_annotation, ignore_annotation])),
        build_secret("login", &[("login", "old")]),
        build_secret("extra-1", &[("extra-1", "old")]),
        build_secret("my-extra-2", &[("my-extra-2", "old")]),
    ]
    .map(|source| context.create(without_canary(source)).get_id());
    context.deploy(ANNOTATION_CASES.map(|case| {
        let workload = build_deployment(case.name)
            .with(build_metadata(case.annotations))
            .with_spec(json!({"template": build_metadata(case.template_annotations)}));
        sources[..4]
            .iter()
            .fold(workload, |workload, source| workload.with_env_from(source))
    }));
    let pod_counts = [
        (APP, 4),
        ("configmap/matched", 4),
        (LOGIN, 3),
        ("secret/extra-1", 1),
    ];
    for (source, pod_count) in pod_counts {
        context.wait_for_ready_pods(source, pod_count);
    }

    for source in &sources {
        context.set_data(source, &[(split_id(source).1, "new")]);
    }
    for (source, pod_count) in pod_counts {
        context.wait_for_ready_pods(source, pod_count);
    }

    // The last case expects no restart, and is checked after the loop.
    for case in &ANNOTATION_CASES[..8] {
        let name = case.name;
        let workload = format!("deployment/{name}");
        let expected_reasons: Vec<_> = case
            .expected_sources
            .iter()
            .map(|id| format!("{id}: {} changed", split_id(id).1))
            .collect();
        assert_eq!(
            get_restart_reason(&context, &workload),
            expected_reasons.join(", "),
            "{name}"
        );
        context.assert_restarted_once(&workload, "app", "new");
    }
    context.assert_not_restarted("deployment/off");
    assert_eq!(context.list("configrollout", "").len(), pod_counts.len());
}

#[test]
fn volume_consumers_restart_unless_they_set_refresh_or_mount_another_key() {
    let context = TestContext::new();
    let _operator = context.start_operator(&[RELOADER_FLAG]);
    context.create(without_canary(build_config_map(
        "app",
        &[("A", "old"), ("B", "old")],
    )));
    let workloads = [
        build_deployment("api")
            .with_mount(APP)
            .with_script("cp /app/A /tmp/read"),
        build_deployment("live")
            .with_mount(APP)
            .with_annotation("volumes", "refresh"),
        build_deployment("other").with_volume_mount(build_item_volume(APP, "B", "B")),
    ];
    context.deploy(workloads.map(|workload| workload.with(build_metadata(&[AUTO]))));
    context.wait_for_ready_pods(APP, 3);

    context.set_data(APP, &[("A", "new")]);
    context.wait_for_ready(APP);

    for (workload, path) in [(API, "/tmp/read"), ("deployment/live", "/app/A")] {
        wait_until(&format!("the new value in {workload}"), || {
            context.read_file(workload, path).as_deref() == Some("new")
        });
    }
    assert_eq!(context.count_rollouts(API), 1);
    context.assert_not_restarted("deployment/live");
    context.assert_not_restarted("deployment/other");
}

#[test]
fn listed_source_restarts_on_any_key_change_but_not_on_creation_or_deletion() {
    const SOURCE: &str = "configmap/flags-1";
    let context = TestContext::new();
    let _operator = context.start_operator(&[RELOADER_FLAG, "--settle=0s"]);
    let reload_patterns = [("api", "flags-1"), ("regex", "flags-.*")];
    context.deploy(reload_patterns.map(|(name, pattern)| {
        build_deployment(name).with(build_metadata(&[(LISTED_CONFIG_MAPS, pattern)]))
    }));
    let assert_rollout_count = |count| {
        assert_eq!(
            [API, "deployment/regex"].map(|id| context.count_rollouts(id)),
            [count; 2]
        )
    };
    let create_source = |data| context.create(without_canary(build_config_map("flags-1", data)));

    create_source(&[("A", "1")]);
    assert_eq!(
        context.wait_for_ready_pods(SOURCE, 2).get_workload(API)["uses"],
        json!(["named"])
    );
    assert_rollout_count(0);

    context.set_data(SOURCE, &[("B", "added")]);
    context.wait_for_ready(SOURCE);
    assert_rollout_count(1);
    assert_eq!(
        get_restart_reason(&context, API),
        "ConfigMap/flags-1: B changed"
    );

    context.delete(SOURCE);
    let status = context.wait_for_status(SOURCE, "the deletion", |status| {
        status.get_message().contains("deleted")
    });
    assert!(status.is_condition_true("Ready"));
    create_source(&[("A", "1"), ("B", "added")]);
    context.wait_for_ready_pods(SOURCE, 2);
    assert_rollout_count(1);

    // If only a regular expression matches a deleted source, its ConfigRollout is kept only while
    // a Pod that may have read the source exists.
    context.delete(API);
    context.delete(SOURCE);
    context.wait_for_status(SOURCE, "the deletion", |status| {
        status.get_message().contains("deleted")
    });
    sleep_until_seconds_after(2, Timestamp::now());
    context.delete(&context.list_pods("deployment/regex")[0].get_id());
    wait_until("the ConfigRollout to be deleted", || {
        context.find("configrollout/flags-1").is_none()
    });
}

#[test]
fn pause_period_batches_changes_across_an_operator_restart_and_never_pauses_the_deployment() {
    let context = TestContext::new();
    let flags = [RELOADER_FLAG, "--settle=0s"];
    let operator = context.start_operator(&flags);
    context.create(build_config_map("app", &[("A", "old")]));
    let pause_metadata =
        build_metadata(&[("deployment.reloader.stakater.com/pause-period", "15s")]);
    context.deploy([build_deployment("api")
        .with_env_from(APP)
        .with(pause_metadata)
        .with_spec(json!({"template": build_metadata(&[AUTO])}))]);
    context.wait_for_ready_pods(APP, 1);

    let first_edit_time = Instant::now();
    context.set_data(APP, &[("A", "draft")]);
    context.wait_for_reason(APP, "Settling");
    operator.kill();
    context.set_data(APP, &[("A", "new")]);
    let _operator = context.start_operator(&flags);
    wait_until("the restart patch", || context.count_rollouts(API) > 0);

    assert!(
        first_edit_time.elapsed() >= Duration::from_secs(14),
        "patched after only {:?}",
        first_edit_time.elapsed()
    );
    context.wait_for_ready(APP);
    context.assert_restarted_once(API, "A", "new");
    assert!(
        context
            .get_history(API)
            .iter()
            .all(|version| version["spec"]["paused"].is_null())
    );
}

#[test]
fn annotations_need_the_flag_and_unsupported_or_invalid_ones_emit_events() {
    let context = TestContext::new();
    context.create(build_config_map("app", &[("A", "1")]));
    context.create(build_config_map("ours", &[("A", "1")]).enabled_all_at_once());
    context.create(build_secret("login", &[("A", "1")]));
    let csi_annotation = ("secretproviderclass.reloader.stakater.com/auto", "true");
    context.create(
        build_deployment("api")
            .with_replicas(0)
            .with_env_from(APP)
            .with_env_from(LOGIN)
            .with(build_metadata(&[AUTO, csi_annotation])),
    );
    context.create(
        build_deployment("typo")
            .with_replicas(0)
            .with(build_metadata(&[(LISTED_CONFIG_MAPS, "(app")])),
    );
    let get_config_rollout_names =
        || context.run_shell("kubectl get configrollouts -o jsonpath='{.items[*].metadata.name}'");

    let operator = context.start_operator(&["--secrets"]);
    context.wait_for_ready("configmap/ours");
    context.wait_for_reconcile("configmap/ours");
    assert_eq!(get_config_rollout_names(), "ours");
    operator.stop();

    let _operator = context.start_operator(&[RELOADER_FLAG, "--secrets=false"]);
    context.wait_for_ready(APP);
    assert_contains_all(
        get_text(&context.wait_for_event(API, "UnknownAnnotation")["note"]),
        &[csi_annotation.0, "CSI"],
    );
    assert_contains_all(
        get_text(&context.wait_for_event("deployment/typo", "InvalidAnnotation")["note"]),
        &[LISTED_CONFIG_MAPS, "(app"],
    );
    assert_eq!(get_config_rollout_names(), "app ours");
}

/// Patches the Pod template of [`API`] as Reloader does, with both of its reload strategies.
fn apply_reloader_patch(context: &TestContext, hash: &str) {
    let container =
        json!({"name": "app", "env": [{"name": "STAKATER_LOGIN_SECRET", "value": hash}]});
    let template = build_metadata(&[(
        "reloader.stakater.com/last-reloaded-from",
        &json!({"hash": hash}).to_string(),
    )]);
    let patch =
        json!({"spec": {"template": template.with_spec(json!({"containers": [container]}))}});
    context.run_shell(&format!(
        "kubectl patch {API} --field-manager Reloader --patch '{patch}' && \
         kubectl rollout status {API}"
    ));
    context.wait_for_pods(API, 1);
}

/// Follows the steps of docs/reloader.md. Reloader itself does not run: [`apply_reloader_patch`]
/// sends its patch.
#[test]
fn migration_from_reloader_restarts_nothing_until_a_value_changes() {
    let operator_context = TestContext::new();
    let context = operator_context.create_namespace();
    context.create(build_secret("login", &[("A", "first")]));
    context.create(
        build_cron_job("nightly")
            .with_env_from(LOGIN)
            .with(build_metadata(&[AUTO])),
    );
    let api = build_deployment("api")
        .with_mount(LOGIN)
        .with_app_container(
            json!({"livenessProbe": {"exec": {"command": ["true"]}, "periodSeconds": 3600}}),
        );
    context.deploy(
        [api, build_job("migrate")]
            .map(|workload| workload.with_env_from(LOGIN).with(build_metadata(&[AUTO]))),
    );
    let rotate_secret = |value| {
        context.set_data(LOGIN, &[("A", value)]);
        sleep_until_seconds_after(1, Timestamp::now());
    };
    rotate_secret("second");
    apply_reloader_patch(&context, "2222");

    let values = format!(
        "reloaderAnnotations=true,mode=observe,namespaces={{{}}}",
        context.namespace
    );
    let mut release = operator_context.install_chart("helm", CHART_PATH, &values);
    context.wait_for_ready_pods(LOGIN, 1);
    rotate_secret("third");
    context.wait_for_reason(LOGIN, "Observing");
    apply_reloader_patch(&context, "3333");
    context.wait_for_ready_pods(LOGIN, 1);
    let spec_after_reloader = context.get(API)["spec"].clone();

    release.upgrade("mode=auto");
    let status = context.wait_for_status(LOGIN, "the new mode", |status| {
        status["policy"]["mode"] == "auto"
    });
    assert!(status.is_condition_true("Ready"));
    assert_eq!(
        (
            context.get(API)["spec"].clone(),
            context.count_rollouts(API)
        ),
        (spec_after_reloader.clone(), 2)
    );

    rotate_secret("fourth");
    assert_eq!(
        context
            .wait_for_ready(LOGIN)
            .get_workload_state("job/migrate"),
        "RunsToCompletion"
    );
    assert_eq!(
        (
            context.read_env(API, "A").unwrap(),
            context.count_rollouts(API)
        ),
        ("fourth".into(), 3)
    );
    let mut spec = context.get(API)["spec"].clone();
    spec["template"]["metadata"]["annotations"]
        .as_object_mut()
        .unwrap()
        .retain(|key, _| !key.contains("configrollout"));
    assert_eq!(spec, spec_after_reloader);
    context.assert_not_restarted("job/migrate");
    assert_eq!(
        context.list("job", "").len(),
        1,
        "the suspended CronJob was run"
    );
    release.assert_never_forbidden();
}

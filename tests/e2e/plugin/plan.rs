//! `plan`, compared with the restarts that the operator then performs.

use std::collections::{BTreeMap, BTreeSet};

use super::*;
use crate::support::api::split_id;

const KEYS: [&str; 3] = ["A", "B", "C"];
const USAGE_VARIANT_COUNT: usize = 6;

type SourceData = BTreeMap<&'static str, String>;

/// A ConfigMap and a Secret whose consumers use no other source. The operator orders restarts only
/// within a group.
struct SourceGroup {
    name: &'static str,
    sources: [String; 2],
}

/// What is recorded of a workload before an edit, to detect the edit's effect.
struct WorkloadBaseline {
    rollout_count: usize,
    sync_deadline: Option<String>,
}

/// Sorts by group, and then in the order in which the restarts happened.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct ObservedRestart {
    /// The first byte of the workload's name, which is the name of its [`SourceGroup`].
    group: u8,
    resource_version: u64,
    predicted_order: u64,
}

/// Builds a Deployment that uses `sources` in the way that `variant` selects. Every environment
/// reference is optional, so that any key may be removed.
fn generate_consumer(
    random: &mut Random,
    variant: usize,
    name: &str,
    sources: &[String; 2],
) -> Value {
    let source = &sources[random.generate_below(2)];
    let key = random.choose(&KEYS);
    let build_env_from = |source: &str| make_optional(build_source_ref(source));
    let base = build_deployment(name);
    match variant % USAGE_VARIANT_COUNT {
        0 => base.with_app_container(json!({"envFrom": [build_env_from(source)]})),
        1 => base.with_app_container(
            json!({"envFrom": [build_env_from(&sources[0]), build_env_from(&sources[1])]}),
        ),
        2 => base.with_app_container(
            json!({"envFrom": [build_env_from(source)], "env": [{"name": key, "value": "own"}]}),
        ),
        3 => base.with_mount(&sources[0]).with_mount(&sources[1]),
        4 => base
            .with_mount(source)
            .with_annotation("volumes", "restart"),
        _ => base
            .with_app_container(json!({"env": [make_optional(build_key_ref(key, source, key))]})),
    }
}

/// Builds four consumers for each group, with consecutive usage variants from a random start.
fn generate_consumers(random: &mut Random, groups: &[SourceGroup]) -> Vec<Value> {
    let mut variant = random.generate_below(USAGE_VARIANT_COUNT);
    let mut workloads = Vec::new();
    for group in groups {
        for index in 0..4 {
            let name = format!("{}{index}", group.name);
            workloads.push(generate_consumer(random, variant, &name, &group.sources));
            variant += 1;
        }
    }
    workloads
}

/// Sets or removes one or two random keys of `data`.
fn edit_random_keys(random: &mut Random, data: &mut SourceData, round: usize) {
    for _ in 0..=random.generate_below(2) {
        let key = random.choose(&["A", "B", "C", "D"]);
        if random.generate_bool(25) {
            data.remove(key);
        } else {
            data.insert(key, format!("hush-{round}"));
        }
    }
}

fn build_source_manifest(source: &str, data: &SourceData) -> Value {
    let entries: Vec<_> = data
        .iter()
        .map(|(key, value)| (*key, value.as_str()))
        .collect();
    let (kind, name) = split_id(source);
    let object = if kind == "secret" {
        build_secret(name, &entries)
    } else {
        build_config_map(name, &entries)
    };
    object
        .with_annotation("enabled", "true")
        .with_annotation("soak", "0s")
}

/// Counts the `workloads` whose spec references `source`.
fn count_consumers(workloads: &[Value], source: &str) -> usize {
    let reference = format!(":\"{}\"", split_id(source).1);
    workloads
        .iter()
        .filter(|workload| workload["spec"].to_string().contains(&reference))
        .count()
}

/// Returns the resourceVersion of each change to the Pod template of `workload`.
fn list_rollout_versions(context: &TestContext, workload: &Value) -> Vec<u64> {
    let history = context.get_history(&workload.get_id());
    history
        .windows(2)
        .filter(|pair| pair[0]["spec"]["template"] != pair[1]["spec"]["template"])
        .map(|pair| {
            get_text(&pair[1]["metadata"]["resourceVersion"])
                .parse()
                .unwrap()
        })
        .collect()
}

fn get_sync_deadline(context: &TestContext, workload: &Value) -> Option<String> {
    context.list_pods(&workload.get_id())[0]
        .get_annotation("sync-deadline")
        .map(String::from)
}

/// Set `SEED` and `ROUNDS` for a longer search.
#[test]
fn plan_predicts_the_exact_restarts_and_their_order() {
    let context = TestContext::new();
    let mut random = Random::from_env();
    let _operator = context.start_operator(&["--secrets", "--settle=0s"]);
    let groups = ["x", "y"].map(|name| SourceGroup {
        name,
        sources: [format!("configmap/{name}"), format!("secret/s{name}")],
    });
    let initial_data = SourceData::from(KEYS.map(|key| (key, format!("hush-{key}"))));
    let mut data_by_source: BTreeMap<&String, SourceData> = groups
        .iter()
        .flat_map(|group| &group.sources)
        .map(|source| (source, initial_data.clone()))
        .collect();
    let manifests: Vec<_> = data_by_source
        .iter()
        .map(|(source, data)| build_source_manifest(source, data))
        .collect();
    write_manifests(&context, "next.json", &manifests);
    context.run_shell("kubectl apply -f next.json");
    let workloads = generate_consumers(&mut random, &groups);
    context.deploy(workloads.clone());

    let mut covered_effects = BTreeSet::new();
    for round in 0..get_round_count(3) {
        for source in data_by_source.keys() {
            wait_for_idle(&context, source, count_consumers(&workloads, source));
        }
        let edited_sources = groups
            .each_ref()
            .map(|group| &group.sources[random.generate_below(2)]);
        for source in edited_sources {
            edit_random_keys(&mut random, data_by_source.get_mut(source).unwrap(), round);
        }
        let manifests =
            edited_sources.map(|source| build_source_manifest(source, &data_by_source[source]));
        write_manifests(&context, "next.json", &manifests);
        let baselines: Vec<_> = workloads
            .iter()
            .map(|workload| WorkloadBaseline {
                rollout_count: list_rollout_versions(&context, workload).len(),
                sync_deadline: get_sync_deadline(&context, workload),
            })
            .collect();

        let plan = run_plugin_json(&context, "plan -f next.json");
        context.run_shell("kubectl apply -f next.json");
        for source in edited_sources {
            wait_for_idle(&context, source, count_consumers(&workloads, source));
        }

        let mut restarts = Vec::new();
        for (workload, baseline) in workloads.iter().zip(baselines) {
            let prediction = get_items(&plan["workloads"])
                .iter()
                .find(|outcome| format_id(&outcome["workload"]) == workload.get_id());
            let predicted_effect =
                prediction.map_or("untouched", |outcome| get_text(&outcome["effect"]));
            let rollout_versions = list_rollout_versions(&context, workload);
            let actual_effect = match rollout_versions.len() - baseline.rollout_count {
                0 if get_sync_deadline(&context, workload) == baseline.sync_deadline => "untouched",
                0 => "files",
                1 => "restart",
                _ => "several restarts",
            };
            assert_eq!(
                predicted_effect, actual_effect,
                "round {round}: {workload} in {plan:#}"
            );
            if let Some(outcome) = prediction
                && let Some(&resource_version) = rollout_versions.last()
                && let Some(predicted_order) = outcome["order"].as_u64()
            {
                restarts.push(ObservedRestart {
                    group: get_text(&workload["metadata"]["name"]).as_bytes()[0],
                    resource_version,
                    predicted_order,
                });
            }
            covered_effects.insert(predicted_effect.to_owned());
        }
        restarts.sort();
        assert!(
            restarts.is_sorted_by_key(|restart| (restart.group, restart.predicted_order)),
            "{restarts:?} in {plan:#}"
        );
        if restarts.iter().any(|restart| restart.predicted_order > 1) {
            covered_effects.insert("after a canary".into());
        }
    }
    let is_default_seed = std::env::var_os("SEED").is_none();
    assert!(
        !is_default_seed || covered_effects.len() == 4,
        "the edits covered only {covered_effects:?}"
    );
}

#[test]
fn plan_shows_restart_order_refreshes_holds_and_missing_keys_and_writes_nothing() {
    let context = TestContext::new();
    let _operator = context.start_operator(&[]);
    let data = [
        ("DB_HOST", "hush-1"),
        ("LEVEL", "hush-1"),
        ("OLD", "hush-1"),
        ("app.conf", "hush-1"),
    ];
    let source = build_config_map("app", &data).with_annotation("enabled", "true");
    context.write_file("app.json", &source.to_string());
    context.run_shell("kubectl apply -f app.json");
    context.set_data(APP, &[("THEIRS", "hush-1")]);
    context.deploy([
        build_deployment("api").with_env_key(APP, "DB_HOST"),
        build_stateful_set("db").with_env_key(APP, "DB_HOST"),
        build_deployment("careful")
            .with_env_key(APP, "DB_HOST")
            .with_annotation("mode", "manual"),
        build_deployment("out")
            .with_env_key(APP, "DB_HOST")
            .with_annotation("enabled", "false"),
        build_deployment("legacy").with_env_key(APP, "OLD"),
        build_pod("files").with_mount(APP),
        build_pod("logger").with_env_key(APP, "LEVEL"),
    ]);
    wait_for_idle(&context, APP, 6);
    let yaml = "\u{feff}# Source: chart/app.yaml\r\n---\r\n\
        apiVersion: v1\r\nkind: ConfigMap\r\nmetadata:\r\n  name: app\r\n  \
        annotations: {configrollout.io/enabled: \"true\", configrollout.io/sooak: 1s}\r\n\
        data:\r\n  DB_HOST: hush-2 # moved\r\n  LEVEL: hush-1\r\n  NEW: hush-2\r\n  \
        app.conf: |\r\n    hush-2\r\n---\r\n\
        apiVersion: v1\r\nkind: Service\r\nmetadata: {name: api}\r\n";
    context.write_file("chart/app.yaml", yaml);
    context.write_file("chart/README.md", "Not a manifest.");
    context.write_file(
        "chart/more/db.yml",
        &build_secret("db", &[("PASSWORD", "hush-1")]).to_string(),
    );
    let one_by_one_source = source
        .with(json!({"data": {"DB_HOST": "hush-2", "OLD": "hush-2"}}))
        .with_annotation("pace", "one-by-one");
    context.write_file("turns.json", &one_by_one_source.to_string());

    let get_resource_version = || context.get(APP)["metadata"]["resourceVersion"].clone();
    let version_before = get_resource_version();
    insta::assert_snapshot!(record_transcript(
        &context,
        &[
            "plan -f chart",
            "plan -f - <turns.json",
            "plan -f app.json -o wide",
            "plan -Rf chart -o yaml | sed '/^workloads/,$d'",
            "plan -f turns.json --server-side --force-conflicts | sed 3q",
            "plan -f nowhere.yaml",
        ]
    ));
    assert_eq!(get_resource_version(), version_before);
    assert!(context.find("secret/db").is_none());
}

#[test]
fn namespace_scoped_user_plans_with_the_operator_flags_and_without_the_digest_key() {
    let context = TestContext::new();
    let _operator = context.start_operator(&["--secrets", "--follow-all", "--mode=manual"]);
    let build_source = |password| build_secret("db", &[("PASSWORD", password), ("USER", "hush-1")]);
    context.create(build_source("hush-1"));
    context.deploy([
        build_deployment("api").with_env_key("secret/db", "PASSWORD"),
        build_deployment("web").with_env_key("secret/db", "USER"),
    ]);
    wait_past_start_time(&context, &["deployment/api", "deployment/web"]);
    // Without the ledger, this write would make both workloads unverified.
    context.patch_as(
        "kubectl-create",
        "secret/db",
        json!({"metadata": {"labels": {"team": "db"}}}),
    );
    wait_for_idle(&context, "secret/db", 2);
    let secret_resources = json!({"apiGroups": [""], "resources": ["secrets"]});
    let secret_rules = [
        json!({"verbs": ["list"]}),
        json!({"verbs": ["get"], "resourceNames": ["db"]}),
    ];
    grant_reader_role(
        &context,
        &secret_rules.map(|rule| rule.with(secret_resources.clone())),
    );
    context.write_file("db.json", &build_source("hush-2").to_string());

    let plan = run_plugin_json(&context, "plan -f db.json --as reader");
    let outcomes = get_items(&plan["workloads"])
        .iter()
        .map(|outcome| format!("{} {}", format_id(&outcome["workload"]), outcome["state"]));
    assert_eq!(
        outcomes.collect::<Vec<_>>(),
        ["deployment/api \"AwaitingApproval\"", "deployment/web null"]
    );
    assert_eq!(plan, run_plugin_json(&context, "plan -f db.json"));
    assert_eq!(
        run_plugin_json(&context, "scan --as reader")["totals"]["fresh"],
        2
    );

    // Without any permission on Secrets, the ledger still identifies the stale workloads.
    context.set_data("secret/db", &[("PASSWORD", "hush-2")]);
    context.wait_for_reason("secret/db", "AwaitingApproval");
    context.patch(
        "role/reader",
        json!({"rules": [context.get("role/reader")["rules"][0]]}),
    );
    wait_until("the permission to be revoked", || {
        run_script(&context, "kubectl auth can-i list secrets --as reader").exit_code == 1
    });
    let scan = run_plugin_json(&context, "scan --as reader");
    assert_eq!(
        scan["findings"],
        run_plugin_json(&context, "scan")["findings"]
    );
    assert_eq!(
        scan["totals"],
        json!({"stale": 1, "unverified": 0, "fresh": 1, "blocked": 0})
    );
    assert_contains_all(
        &run_plugin(&context, "plan -f db.json --as reader").stderr,
        &["Secret/db was skipped"],
    );
    assert_eq!(
        run_plugin(&context, "status secret/db --as reader").exit_code,
        2
    );
}

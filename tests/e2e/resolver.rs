//! Differential test of the operator's verdicts against the kubelet's environment resolution.
//!
//! Pods with random `env` and `envFrom` start once. After each random edit, a new container starts
//! with the spec of each Pod, and the Pod must be reported stale exactly when the two environments
//! differ. Set `SEED` to generate other cases.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use crate::support::*;

const POD_COUNT: usize = 20;
const ROUND_COUNT: usize = 4;
const FOLLOWED_SOURCES: [&str; 2] = ["configmap/one", "configmap/two"];
/// `fixed` exists and is not followed; `absent` does not exist.
const SOURCES: [&str; 6] = [
    FOLLOWED_SOURCES[0],
    FOLLOWED_SOURCES[0],
    FOLLOWED_SOURCES[1],
    FOLLOWED_SOURCES[1],
    "configmap/fixed",
    "configmap/absent",
];
/// Few names, so that they collide, also through the prefix `P_`. Only the first is never removed.
const NAMES: [&str; 4] = ["A", "B", "C", "P_A"];
/// Few values, so that a variable can change its origin and keep its value. The kubelet must not
/// expand the last.
const VALUES: [&str; 4] = ["x", "y", "", "v$(A)"];

type Environment = BTreeMap<String, String>;

/// Generates the `data` of a merge patch, in which null removes a key.
fn generate_data_patch(random: &mut Random) -> Value {
    let mut data = json!({});
    for key in NAMES {
        data[key] = if key == NAMES[0] || random.generate_bool(60) {
            json!(random.choose(&VALUES))
        } else {
            Value::Null
        };
    }
    data
}

/// Writes random data to `source`, and returns the resulting `data`.
fn write_random_data(context: &TestContext, source: &str, random: &mut Random) -> Value {
    let patch = json!({"data": generate_data_patch(random)});
    context.patch(source, patch)["data"].take()
}

fn generate_env_from(random: &mut Random) -> Value {
    let source = random.choose(&SOURCES);
    let entry = build_source_ref(source).with(json!({"prefix": random.choose(&["", "", "P_"])}));
    if source == "configmap/absent" || random.generate_bool(30) {
        make_optional(entry)
    } else {
        entry
    }
}

fn generate_env_var(random: &mut Random) -> Value {
    let variable = random.choose(&NAMES);
    let referenced_name = random.choose(&NAMES);
    if random.generate_bool(50) {
        let value = random.choose(&[
            "literal",
            "x",
            "$(@)",
            "<$(@)>",
            "$$(@)",
            "$$$(@)",
            "$(@",
            "$(UNSET)$(@)",
        ]);
        return json!({"name": variable, "value": value.replace('@', referenced_name)});
    }
    let source = random.choose(&SOURCES);
    let entry = build_key_ref(variable, source, referenced_name);
    if source != "configmap/absent" && referenced_name == NAMES[0] && random.generate_bool(50) {
        entry
    } else {
        make_optional(entry)
    }
}

fn generate_container_spec(random: &mut Random) -> Value {
    let env_from: Vec<_> = (0..random.generate_below(3))
        .map(|_| generate_env_from(random))
        .collect();
    let env: Vec<_> = (0..=random.generate_below(5))
        .map(|_| generate_env_var(random))
        .collect();
    json!({"envFrom": env_from, "env": env})
}

/// `HOSTNAME` is part of the environment, so all Pods must have the same hostname.
fn build_pod_with_fixed_hostname(name: &str) -> Value {
    build_pod(name).with_pod_spec(json!({"hostname": "same"}))
}

/// Returns the environment that the kubelet now resolves for each of `specs`. All the containers
/// run in one Pod, so only one sandbox is created.
fn resolve_with_kubelet(
    context: &TestContext,
    round: usize,
    specs: &BTreeMap<String, Value>,
) -> Vec<Environment> {
    let containers: Vec<_> = specs
        .iter()
        .map(|(name, spec)| build_container(name).with(spec.clone()))
        .collect();
    let reference_pod = build_pod_with_fixed_hostname(&format!("twin-{round}"))
        .with_pod_spec(json!({"containers": containers}));
    context.deploy([reference_pod.clone()]);
    let running_pod = Pod::new(context.get(&reference_pod.get_id()));
    let environments = specs
        .keys()
        .map(|name| running_pod.read_env(name))
        .collect();
    context.delete(&reference_pod.get_id());
    environments
}

/// Returns the names of the Pods that a status reports as stale, without the reference Pods.
fn list_stale_pods(context: &TestContext) -> BTreeSet<String> {
    let statuses =
        FOLLOWED_SOURCES.map(|source| context.wait_for_status(source, "the last edit", |_| true));
    let workloads = statuses
        .iter()
        .flat_map(|status| get_items(&status["workloads"]));
    let stale_names = workloads
        .filter(|workload| workload["stalePods"] == 1)
        .map(|workload| get_text(&workload["name"]));
    stale_names
        .filter(|name| !name.starts_with("twin-"))
        .map(Into::into)
        .collect()
}

#[test]
fn pod_is_stale_exactly_when_a_new_container_would_get_a_different_environment() {
    let mut random = Random::from_env();
    let context = TestContext::new();
    let _operator = context.start_operator(&["--mode=observe"]);
    context.create(build_config_map(
        "fixed",
        &[("A", "fixed-a"), ("P_A", "fixed-p")],
    ));
    for name in ["one", "two"] {
        context.create(build_config_map(name, &[]).enabled_all_at_once());
        let data = write_random_data(&context, &format!("configmap/{name}"), &mut random);
        println!("{name}: {data}");
    }
    let specs: BTreeMap<_, _> = (0..POD_COUNT)
        .map(|index| {
            (
                format!("pod-{index:02}"),
                generate_container_spec(&mut random),
            )
        })
        .collect();
    context.deploy(
        specs.iter().map(|(name, spec)| {
            build_pod_with_fixed_hostname(name).with_app_container(spec.clone())
        }),
    );
    let running_environments: Vec<_> = specs
        .keys()
        .map(|name| Pod::new(context.get(&format!("pod/{name}"))).read_env("app"))
        .collect();
    for source in FOLLOWED_SOURCES {
        context.wait_for_ready(source);
    }

    let mut stale_count = 0;
    for round in 0..ROUND_COUNT {
        // The first rounds edit one source, so that the other's consumers stay fresh.
        for source in &FOLLOWED_SOURCES[..1 + round / 2] {
            let data = write_random_data(&context, source, &mut random);
            println!("round {round}, {source}: {data}");
        }
        let new_environments = resolve_with_kubelet(&context, round, &specs);
        let mut expected = BTreeSet::new();
        for (index, name) in specs.keys().enumerate() {
            if running_environments[index] != new_environments[index] {
                expected.insert(name.clone());
            }
        }
        stale_count += expected.len();

        // Each source's status is written separately, so one can lag behind an edit to the other.
        let deadline = Instant::now() + Duration::from_secs(15);
        let actual = wait_for("a verdict", || {
            Some(list_stale_pods(&context))
                .filter(|names| *names == expected || Instant::now() > deadline)
        });
        for (index, (name, spec)) in specs.iter().enumerate() {
            if actual.contains(name) != expected.contains(name) {
                println!(
                    "{name} has the wrong verdict: {spec}\n  runs with {:?}\n  would get {:?}",
                    running_environments[index], new_environments[index]
                );
            }
        }
        assert_eq!(actual, expected, "round {round}");
    }
    let verdict_count = POD_COUNT * ROUND_COUNT;
    assert!(
        (verdict_count / 8..verdict_count * 7 / 8).contains(&stale_count),
        "{stale_count} of {verdict_count} verdicts are stale: the generated cases are too skewed"
    );
}

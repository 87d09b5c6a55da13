//! The latency from the start of a ConfigMap write until a watch receives the patched Pod
//! templates. The operator and the baseline run alternately, in namespaces with identical objects.

use std::thread::sleep;
use std::time::Duration;

use crate::cluster_spec::{ClusterSpec, DEFAULT_SPEC};
use crate::populate::{populate_cluster, update_config_map};
use crate::process::Process;
use crate::support::json;
use crate::table::{Row, Target, compute_median};
use crate::watch::Watch;

const MAX_WRITES_PER_ROUND: usize = 60;
const TARGET: Target = Target::MaxRatio(1.25);

struct Scenario {
    label: &'static str,
    spec: ClusterSpec,
    round_count: usize,
}

const SCENARIOS: [Scenario; 3] = [
    Scenario {
        label: "one change, 20 Deployments in the namespace",
        spec: ClusterSpec {
            app_count: 20,
            ..DEFAULT_SPEC
        },
        round_count: 3,
    },
    Scenario {
        label: "one change, 500 Deployments in the namespace",
        spec: ClusterSpec {
            app_count: 500,
            ..DEFAULT_SPEC
        },
        round_count: 1,
    },
    Scenario {
        label: "one change used by 100 Deployments, until the last",
        spec: ClusterSpec {
            app_count: 100,
            has_shared_sources: true,
            ..DEFAULT_SPEC
        },
        round_count: 15,
    },
];

/// Latencies in milliseconds.
#[derive(Default)]
struct Samples {
    operator: Vec<f64>,
    baseline: Vec<f64>,
}

pub fn measure_patch_latency() {
    let mut namespace_indices = 0..;
    for scenario in SCENARIOS {
        let mut allocate_spec = || ClusterSpec {
            first_namespace_index: namespace_indices.next().unwrap(),
            ..scenario.spec
        };
        let mut samples = Samples::default();
        for _ in 0..scenario.round_count {
            let operator_spec = allocate_spec();
            let baseline_spec = allocate_spec();
            run_round(&operator_spec, &baseline_spec, &mut samples);
        }
        Row::new(scenario.label, compute_median(&samples.operator), "ms")
            .with_reference("baseline", compute_median(&samples.baseline))
            .with_target(TARGET)
            .print();
    }
}

/// Writes each ConfigMap at most once. No controller completes a rollout, so the operator would
/// never apply a second change.
fn run_round(operator_spec: &ClusterSpec, baseline_spec: &ClusterSpec, samples: &mut Samples) {
    populate_cluster(operator_spec);
    populate_cluster(baseline_spec);
    let operator_namespace = operator_spec.build_values("namespace", 0).get_namespace();
    let baseline_namespace = baseline_spec.build_values("namespace", 0).get_namespace();
    let _operator =
        Process::start_operator(&["--max-concurrent=0", "--namespaces", &operator_namespace]);
    let _baseline = Process::start_baseline(&["patch", &baseline_namespace]);
    let source_count = operator_spec.count_objects("configmap");
    Watch::start("configrollout", Some(&operator_namespace)).wait_for_ready(source_count, 1);
    let operator_watch = Watch::start("deployment", Some(&operator_namespace));
    let baseline_watch = Watch::start("deployment", Some(&baseline_namespace));
    sleep(Duration::from_secs(1));
    for index in 0..source_count.min(MAX_WRITES_PER_ROUND) {
        // The pause after the operator's sample lets its status and Event writes complete before
        // the baseline's next sample.
        samples
            .baseline
            .push(measure_write(baseline_spec, &baseline_watch, index));
        samples
            .operator
            .push(measure_write(operator_spec, &operator_watch, index));
    }
}

/// Updates the ConfigMap at `source_index`, and returns the milliseconds until its last consumer
/// was patched. Pauses before it returns.
fn measure_write(spec: &ClusterSpec, deployment_watch: &Watch, source_index: usize) -> f64 {
    let app_indices = if spec.has_shared_sources {
        0..spec.app_count
    } else {
        source_index..source_index + 1
    };
    let names: Vec<_> = app_indices
        .map(|index| format!("storefront-{index}"))
        .collect();
    // The baseline patches the Deployments that the key `deployments` lists.
    let start = update_config_map(spec, source_index, json!({"deployments": names.join(",")}));
    let end = names
        .iter()
        .map(|_| deployment_watch.wait_for_modified_event().received_at)
        .max()
        .unwrap();
    sleep(Duration::from_millis(150));
    (end - start).as_secs_f64() * 1000.0
}

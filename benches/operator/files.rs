//! The latency from the start of a ConfigMap write until each of 40 running containers has the new
//! file.

use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::process::Process;
use crate::support::{ManifestBuilder, Pod, TestContext, build_config_map, build_deployment};
use crate::table::{Row, Target, compute_median};

const POD_COUNT: u32 = 40;
const ROUND_COUNT: usize = 5;
/// A file with a higher latency counts as missed: the kubelet's periodic sync may have updated it.
const MISSED_THRESHOLD_SECONDS: f64 = 5.0;
const FILE_TIMEOUT: Duration = Duration::from_secs(180);
const POLL_INTERVAL: Duration = Duration::from_millis(20);
const KUBELET_POLL_INTERVAL: Duration = Duration::from_millis(500);
/// Lets the kubelet finish processing the previous writes to its Pods.
const KUBELET_IDLE_DELAY: Duration = Duration::from_secs(2);

pub fn measure_file_latency() {
    // Each ConfigMap is named after the component that triggers the update of its files.
    let context = TestContext::new();
    context.create(build_config_map("operator", &[("file", "")]).enabled_all_at_once());
    context.create(build_config_map("baseline", &[("file", "")]));
    context.create(build_config_map("kubelet", &[("file", "")]));
    context.deploy([build_deployment("app")
        .with_replicas(POD_COUNT)
        .with_mount("configmap/operator")
        .with_mount("configmap/baseline")
        .with_mount("configmap/kubelet")]);
    let pods = context.list_pods("deployment/app");

    let operator = Process::start_operator(&[]);
    context.wait_for_ready_pods("configmap/operator", POD_COUNT.into());
    let mut operator_samples = Vec::new();
    let mut baseline_samples = Vec::new();
    for round in 0..ROUND_COUNT {
        let value = round.to_string();
        let measure_source = |name| measure_write(&context, &pods, name, &value, POLL_INTERVAL);
        sleep(KUBELET_IDLE_DELAY);
        operator_samples.extend(measure_source("operator"));
        context.wait_for_ready("configmap/operator");

        let _baseline = Process::start_baseline(&["patch", &context.namespace]);
        sleep(KUBELET_IDLE_DELAY);
        baseline_samples.extend(measure_source("baseline"));
    }
    drop(operator);
    sleep(Duration::from_secs(5));
    let kubelet_samples = measure_write(&context, &pods, "kubelet", "new", KUBELET_POLL_INTERVAL);

    print_rows(&operator_samples, &baseline_samples, &kubelet_samples);
}

/// Writes `value` to the ConfigMap `name`, and returns the seconds until each Pod had it.
fn measure_write(
    context: &TestContext,
    pods: &[Pod],
    name: &str,
    value: &str,
    poll_interval: Duration,
) -> Vec<f64> {
    // The baseline patches the Pods that the key `pods` lists.
    let pod_names = pods.iter().map(Pod::get_name).collect::<Vec<_>>().join(",");
    let path = format!("/{name}/file");
    let mut pending_pods = Vec::from_iter(pods);
    let mut samples = Vec::new();
    let start = Instant::now();
    context.set_data(
        &format!("configmap/{name}"),
        &[("file", value), ("pods", &pod_names)],
    );
    while !pending_pods.is_empty() {
        assert!(
            start.elapsed() < FILE_TIMEOUT,
            "timed out after {FILE_TIMEOUT:?} waiting for {path} to contain {value:?}"
        );
        sleep(poll_interval);
        pending_pods.retain(|pod| pod.read_file("app", &path).as_deref() != Some(value));
        let updated_count = pods.len() - pending_pods.len();
        samples.resize(updated_count, start.elapsed().as_secs_f64());
    }
    samples
}

fn print_rows(operator_samples: &[f64], baseline_samples: &[f64], kubelet_samples: &[f64]) {
    let median = compute_median(operator_samples);
    Row::new("a changed file inside 40 running Pods", median, "s")
        .with_reference("baseline", compute_median(baseline_samples))
        .with_target(Target::MaxValue(1.0))
        .print();
    Row::new("  against the kubelet's periodic sync", median, "s")
        .with_reference("kubelet", compute_median(kubelet_samples))
        .print();
    Row::new("  maximum", find_maximum(operator_samples), "s")
        .with_reference("baseline", find_maximum(baseline_samples))
        .print();
    let missed_count = operator_samples
        .iter()
        .filter(|seconds| **seconds > MISSED_THRESHOLD_SECONDS)
        .count();
    let label = format!("  missed, of {}", operator_samples.len());
    Row::new(&label, missed_count as f64, "files")
        .with_target(Target::MaxValue(0.0))
        .print();
}

fn find_maximum(samples: &[f64]) -> f64 {
    samples.iter().copied().fold(0.0, f64::max)
}

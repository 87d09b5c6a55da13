//! Clusters at and beyond Kubernetes' limits, on the mock API server. Each is compared with a
//! cluster of one tenth the size.

use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::cluster_spec::{ClusterSpec, DEFAULT_SPEC};
use crate::mock_server::MockApiServer;
use crate::process::Process;
use crate::table::{Row, Target, compute_median};

/// Growth counts as linear if 10 times the input costs at most 15 times as much. The margin allows
/// for more CPU cache misses.
const LINEAR_GROWTH: Target = Target::MaxRatio(15.0);
const REFERENCE_NAME: &str = "1/10 size";
/// A pair of scenarios is repeated for this long, since the CPU time of one short run is noisy.
const MIN_MEASUREMENT_DURATION: Duration = Duration::from_secs(20);

struct Scenario {
    spec: ClusterSpec,
    /// The number of ConfigMaps to update after the startup.
    change_count: usize,
}

struct Measurement {
    peak_rss_mib: f64,
    startup_cpu_ms: f64,
    rollout_cpu_ms: f64,
    rollout_elapsed_seconds: f64,
}

impl Measurement {
    fn from_medians(runs: &[Self]) -> Self {
        let compute_field_median = |get_field: fn(&Self) -> f64| {
            compute_median(&runs.iter().map(get_field).collect::<Vec<_>>())
        };
        Self {
            peak_rss_mib: compute_field_median(|run| run.peak_rss_mib),
            startup_cpu_ms: compute_field_median(|run| run.startup_cpu_ms),
            rollout_cpu_ms: compute_field_median(|run| run.rollout_cpu_ms),
            rollout_elapsed_seconds: compute_field_median(|run| run.rollout_elapsed_seconds),
        }
    }
}

pub fn measure_kubernetes_limit() {
    let label = "150,000 Pods in 5,000 Deployments on 5,000 nodes";
    compare_scales(label, Target::MaxValue(80.0), |scale| Scenario {
        spec: ClusterSpec {
            namespace_count: 10 * scale,
            app_count: 500 * scale,
            replica_count: 30,
            node_count: 500 * scale,
            ..DEFAULT_SPEC
        },
        change_count: 20 * scale,
    });
}

pub fn measure_consumers() {
    let label = "one source with 20,000 consumers";
    compare_scales(label, LINEAR_GROWTH, |scale| Scenario {
        spec: ClusterSpec {
            app_count: 2000 * scale,
            has_shared_sources: true,
            ..DEFAULT_SPEC
        },
        change_count: 1,
    });
}

pub fn measure_sources() {
    let label = "a workload with 1,000 sources";
    compare_scales(label, LINEAR_GROWTH, |scale| Scenario {
        spec: ClusterSpec {
            source_count: 100 * scale,
            replica_count: 10,
            ..DEFAULT_SPEC
        },
        change_count: 1,
    });
}

pub fn measure_large_sources() {
    let label = "1,000 ConfigMaps of 1 MiB";
    compare_scales(label, LINEAR_GROWTH, |scale| Scenario {
        spec: ClusterSpec {
            app_count: 100 * scale,
            key_count: 1,
            value_bytes: (1 << 20) - 8,
            ..DEFAULT_SPEC
        },
        change_count: 10 * scale,
    });
}

pub fn measure_keys() {
    let label = "a ConfigMap with 50,000 keys";
    compare_scales(label, LINEAR_GROWTH, |scale| Scenario {
        spec: ClusterSpec {
            key_count: 5000 * scale,
            value_bytes: 1,
            replica_count: 10,
            ..DEFAULT_SPEC
        },
        change_count: 1,
    });
}

pub fn measure_prefixes() {
    let label = "20,000 keys under 50 prefixes";
    compare_scales(label, Target::MaxValue(48.0), |scale| Scenario {
        spec: ClusterSpec {
            key_count: 2000 * scale,
            value_bytes: 1,
            prefix_count: 50,
            ..DEFAULT_SPEC
        },
        change_count: 1,
    });
}

pub fn measure_mounts() {
    let label = "20,000 keys at 80 mounts";
    compare_scales(label, Target::MaxValue(48.0), |scale| Scenario {
        spec: ClusterSpec {
            key_count: 2000 * scale,
            value_bytes: 1,
            mount_count: 80,
            ..DEFAULT_SPEC
        },
        change_count: 1,
    });
}

pub fn measure_replicas() {
    let label = "30,000 Pods in one Deployment";
    compare_scales(label, LINEAR_GROWTH, |scale| Scenario {
        spec: ClusterSpec {
            replica_count: 3000 * scale,
            node_count: 100,
            ..DEFAULT_SPEC
        },
        change_count: 1,
    });
}

pub fn measure_namespaces() {
    compare_scales("50,000 namespaces", LINEAR_GROWTH, |scale| Scenario {
        spec: ClusterSpec {
            namespace_count: 5000 * scale,
            app_count: 5000 * scale,
            node_count: 100,
            ..DEFAULT_SPEC
        },
        change_count: 500 * scale,
    });
}

pub fn measure_nodes() {
    compare_scales("50,000 nodes", LINEAR_GROWTH, |scale| Scenario {
        spec: ClusterSpec {
            node_count: 5000 * scale,
            replica_count: 1000 * scale,
            ..DEFAULT_SPEC
        },
        change_count: 1,
    });
}

/// Runs `build_scenario(1)` and `build_scenario(10)`. `label` describes the second.
fn compare_scales(label: &str, memory_target: Target, build_scenario: impl Fn(usize) -> Scenario) {
    let full_scenario = build_scenario(10);
    let mut small_runs = Vec::new();
    let mut full_runs = Vec::new();
    let started_at = Instant::now();
    while started_at.elapsed() < MIN_MEASUREMENT_DURATION {
        small_runs.push(run_scenario(&build_scenario(1)));
        full_runs.push(run_scenario(&full_scenario));
    }
    let small = Measurement::from_medians(&small_runs);
    let full = Measurement::from_medians(&full_runs);

    Row::new(&format!("{label}: peak memory"), full.peak_rss_mib, "MiB")
        .with_reference(REFERENCE_NAME, small.peak_rss_mib)
        .with_target(memory_target)
        .print();
    Row::new("  CPU time until all are Ready", full.startup_cpu_ms, "ms")
        .with_reference(REFERENCE_NAME, small.startup_cpu_ms)
        .with_target(LINEAR_GROWTH)
        .print();
    let rollout_label = match full_scenario.change_count {
        1 => "  CPU time to roll out 1 changed ConfigMap".to_owned(),
        count => format!("  CPU time to roll out {count} changed ConfigMaps"),
    };
    Row::new(&rollout_label, full.rollout_cpu_ms, "ms")
        .with_reference(REFERENCE_NAME, small.rollout_cpu_ms)
        .with_target(LINEAR_GROWTH)
        .print();
    Row::new(
        "  elapsed time of the rollout",
        full.rollout_elapsed_seconds,
        "s",
    )
    .with_reference(REFERENCE_NAME, small.rollout_elapsed_seconds)
    .print();
}

fn run_scenario(scenario: &Scenario) -> Measurement {
    let Scenario { spec, change_count } = *scenario;
    let server = MockApiServer::start(spec);
    let operator = Process::start_operator_with_kubeconfig(&server.kubeconfig_path, &[]);
    server.wait_for_ready(spec.count_objects("configmap"), 1);
    // The operator leaves one second between two writes to a status.
    sleep(Duration::from_secs(1));

    let startup_cpu_seconds = operator.read_cpu_seconds();
    let rollout_start = Instant::now();
    for app_index in 0..change_count {
        // Updates the app's last source, because its keys shadow those of the other sources.
        server.update_config_map((app_index + 1) * spec.source_count - 1);
    }
    server.wait_for_ready(change_count, 2);
    let expected_restart_count = if spec.has_shared_sources {
        spec.app_count
    } else {
        change_count
    };
    assert_eq!(server.count_restarts(), expected_restart_count, "restarts");
    Measurement {
        peak_rss_mib: operator.read_peak_rss_mib(),
        startup_cpu_ms: startup_cpu_seconds * 1000.0,
        rollout_cpu_ms: (operator.read_cpu_seconds() - startup_cpu_seconds) * 1000.0,
        rollout_elapsed_seconds: rollout_start.elapsed().as_secs_f64(),
    }
}

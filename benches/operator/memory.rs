//! Peak resident memory, with the real API server.

use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use http::Method;

use crate::cluster_spec::{ClusterSpec, DEFAULT_SPEC};
use crate::get_release_path;
use crate::populate::{populate_cluster, run_concurrently, send_request};
use crate::process::{Process, measure_command};
use crate::support::api::build_collection_path;
use crate::support::{Value, build_config_map, build_secret};
use crate::table::{Row, Target};
use crate::template::{ObjectTemplate, TemplateValues};
use crate::watch::Watch;

/// Long enough for the operator to complete its first reconciliations.
const WARMUP_DELAY: Duration = Duration::from_secs(3);
const NAMESPACE_COUNT: usize = 100;

pub fn measure_empty_cluster() {
    let operator = Process::start_operator(&["--leader-elect"]);
    compare_with_baseline("peak memory, empty cluster", &operator, 12.0);
}

pub fn measure_unfollowed_sources() {
    populate_cluster(&ClusterSpec {
        app_count: 0,
        namespace_count: NAMESPACE_COUNT,
        ..DEFAULT_SPEC
    });
    let value = "x".repeat(23_400 / 4);
    let data = ["a", "b", "c", "d"].map(|key| (key, value.as_str()));
    let name = "unfollowed-zqi";
    create_sources("configmap", 3200, &build_config_map(name, &data));
    create_sources("secret", 5900, &build_secret(name, &data));
    let operator = Process::start_operator(&["--leader-elect", "--secrets"]);
    let label = "peak memory, 3,200 ConfigMaps and 5,900 Secrets of 23 kB";
    compare_with_baseline(label, &operator, 20.0);
}

/// Distributes `count` copies of `manifest` evenly over the namespaces.
fn create_sources(kind: &str, count: usize, manifest: &Value) {
    let template = ObjectTemplate::new(manifest);
    run_concurrently(count, async |index| {
        let values = TemplateValues {
            index_in_app: index,
            namespace_index: index % NAMESPACE_COUNT,
            ..TemplateValues::default()
        };
        let path = build_collection_path(kind, Some(&values.get_namespace()));
        send_request(Method::POST, &path, template.render(&values)).await;
    });
}

pub fn measure_pods() {
    let spec = ClusterSpec {
        namespace_count: NAMESPACE_COUNT,
        app_count: 3000,
        replica_count: 10,
        node_count: 300,
        ..DEFAULT_SPEC
    };
    populate_cluster(&spec);
    let operator = Process::start_operator(&["--leader-elect"]);
    Watch::start("configrollout", None).wait_for_ready(spec.app_count, 1);
    let label = "peak memory, 30,000 Pods and 3,000 followed ConfigMaps";
    compare_with_baseline(label, &operator, 27.0);
    drop(operator);

    let operator = Process::start_operator(&[]);
    sleep(WARMUP_DELAY);
    let label = "  after a restart, with stored ledgers";
    Row::new(label, operator.read_peak_rss_mib(), "MiB")
        .with_target(Target::MaxValue(27.0))
        .print();
    drop(operator);

    measure_plugin_scan();
}

fn measure_plugin_scan() {
    let kubectl =
        measure_command(Command::new("kubectl").args(["get", "pods", "-A", "-o", "json"]));
    let plugin_path = get_release_path("kubectl-configrollout");
    let scan = measure_command(Command::new(plugin_path).args(["scan", "-A"]));
    Row::new("scan -A over 30,000 Pods", scan.elapsed_seconds, "s")
        .with_reference("kubectl", kubectl.elapsed_seconds)
        .with_target(Target::MaxRatio(0.5))
        .print();
    Row::new("  peak memory", scan.peak_rss_mib, "MiB")
        .with_reference("kubectl", kubectl.peak_rss_mib)
        .with_target(Target::MaxValue(60.0))
        .print();
}

fn compare_with_baseline(label: &str, operator: &Process, max_mib: f64) {
    let baseline = Process::start_baseline(&["index"]);
    sleep(WARMUP_DELAY);
    Row::new(label, operator.read_peak_rss_mib(), "MiB")
        .with_reference("baseline", baseline.read_peak_rss_mib())
        .with_target(Target::MaxValue(max_mib))
        .print();
}

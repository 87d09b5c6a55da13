//! The number of writes that the operator sends, according to the API server's metrics.

use std::thread::sleep;
use std::time::Duration;

use http::Method;

use crate::cluster_spec::{ClusterSpec, DEFAULT_SPEC};
use crate::populate::{
    ObjectFactory, populate_cluster, run_concurrently, send_request, update_config_map,
};
use crate::process::Process;
use crate::support::cluster::RUNTIME;
use crate::support::{get_text, json};
use crate::table::{Row, Target};
use crate::template::TemplateValues;
use crate::watch::Watch;

const SPEC: ClusterSpec = ClusterSpec {
    replica_count: 1000,
    node_count: 10,
    ..DEFAULT_SPEC
};

pub fn measure_writes() {
    populate_cluster(&SPEC);
    let pod_factory = ObjectFactory::new(&SPEC, "pod");
    let status_watch = Watch::start("configrollout", None);
    let operator = Process::start_operator(&["--leader-elect"]);
    status_watch.wait_for_ready(1, 1);
    sleep(Duration::from_secs(2));

    measure_idle_writes(&operator);
    measure_pod_update_writes(&pod_factory);
    measure_rollout_writes(&pod_factory, &status_watch);
}

fn measure_idle_writes(operator: &Process) {
    let initial_count = count_non_lease_writes();
    let initial_cpu_seconds = operator.read_cpu_seconds();
    sleep(Duration::from_secs(10));
    let write_count = count_non_lease_writes() - initial_count;
    Row::new("10 s idle, excluding the Lease", write_count, "writes")
        .with_target(Target::MaxValue(0.0))
        .print();
    let cpu_seconds = operator.read_cpu_seconds() - initial_cpu_seconds;
    Row::new("  CPU time", cpu_seconds * 1000.0, "ms").print();
}

fn measure_pod_update_writes(pod_factory: &ObjectFactory) {
    let initial_count = count_non_lease_writes();
    run_concurrently(SPEC.replica_count, async |index| {
        let path = pod_factory.build_object_path(&SPEC.build_values("pod", index));
        let patch = json!({"metadata": {"labels": {"touched": "yes"}}});
        send_request(Method::PATCH, &path, patch.to_string()).await;
    });
    sleep(Duration::from_secs(2));
    // Excludes the benchmark's own patches.
    let write_count = count_non_lease_writes() - initial_count - SPEC.replica_count as f64;
    let label = "1,000 Pod updates that change no verdict";
    Row::new(label, write_count, "writes")
        .with_target(Target::MaxValue(0.0))
        .print();
}

fn measure_rollout_writes(pod_factory: &ObjectFactory, status_watch: &Watch) {
    let deployment_watch = Watch::start("deployment", None);
    let initial_count = count_writes(Some("configrollouts"));
    let start = update_config_map(&SPEC, 0, json!({}));
    let deployment = deployment_watch.wait_for_modified_event().parse_object();
    let annotations = &deployment["spec"]["template"]["metadata"]["annotations"];
    let restart_token = get_text(&annotations["configrollout.io/restarted-for"]);
    roll_out_deployment(pod_factory, restart_token);
    status_watch.wait_for_ready(1, 2);
    // The first write marks the start of the interval, so it is not counted.
    let write_count = count_writes(Some("configrollouts")) - initial_count - 1.0;
    let rate = write_count / start.elapsed().as_secs_f64();
    Row::new("status writes in a rollout of 1,000 Pods", rate, "/s")
        .with_target(Target::MaxValue(1.0))
        .print();
}

/// Sends the writes that the controllers and the kubelet would send during a rollout.
fn roll_out_deployment(pod_factory: &ObjectFactory, restart_token: &str) {
    let build_new_values = |kind, index| TemplateValues {
        generation: 2,
        restart_token: restart_token.into(),
        ..SPEC.build_values(kind, index)
    };
    let replica_set_factory = ObjectFactory::new(&SPEC, "replicaset");
    RUNTIME.block_on(replica_set_factory.create_object(&build_new_values("replicaset", 0)));
    run_concurrently(SPEC.replica_count, async |index| {
        pod_factory
            .create_object(&build_new_values("pod", index))
            .await;
        let old_pod_path = pod_factory.build_object_path(&SPEC.build_values("pod", index));
        let options = json!({"gracePeriodSeconds": 0});
        send_request(Method::DELETE, &old_pod_path, options.to_string()).await;
    });
    let deployment_factory = ObjectFactory::new(&SPEC, "deployment");
    RUNTIME.block_on(deployment_factory.patch_status(&build_new_values("deployment", 0)));
}

fn count_non_lease_writes() -> f64 {
    count_writes(None) - count_writes(Some("leases"))
}

/// Counts the successful and failed writes to `resource`, or to all resources for `None`.
fn count_writes(resource: Option<&str>) -> f64 {
    const READ_LABELS: [&str; 3] = [r#"verb="GET""#, r#"verb="LIST""#, r#"verb="WATCH""#];
    let resource_label = resource.map(|resource| format!(r#"resource="{resource}""#));
    let metrics = RUNTIME.block_on(send_request(Method::GET, "/metrics", String::new()));
    metrics
        .lines()
        .filter(|line| line.starts_with("apiserver_request_total{"))
        .filter(|line| {
            resource_label
                .as_ref()
                .is_none_or(|label| line.contains(label))
        })
        .filter(|line| !READ_LABELS.iter().any(|label| line.contains(label)))
        .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
        .sum()
}

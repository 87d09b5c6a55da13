//! Simulations over a small listed cluster, without an API server.

use clap::Parser;
use serde_json::{Value, json};

use super::*;
use crate::{
    api::kind::find_kind,
    decode::decode_object,
    digest::SecretKey,
    model::{object::NamespacedObject, watch::ResourceKind},
    plugin::manifest::apply_merge_patch,
    settings::Settings,
};

const NAMESPACE: &str = "shop";
const SOURCE_WRITTEN_AT: &str = "2026-01-01T00:00:00Z";
const POD_STARTED_AT: &str = "2026-01-01T01:00:00Z";
const NOW: &str = "2026-01-01T02:00:00Z";

/// A cluster with the enabled ConfigMap `app`, and workloads that read it with `envFrom`.
struct Fixture {
    cluster: ClusterState,
    source_annotations: Value,
}

impl Fixture {
    fn new(flags: &[&str], mut source_annotations: Value) -> Self {
        source_annotations["configrollout.io/enabled"] = json!("true");
        let settings = Settings::parse_from([&["configrollout"], flags].concat());
        let cluster = ClusterState::new(settings, SecretKey::new(b"key"), NOW.parse().unwrap());
        let mut fixture = Self {
            cluster,
            source_annotations,
        };
        let mut source = fixture.build_source("old");
        source["metadata"]["managedFields"] = json!([{
            "manager": "kubectl",
            "operation": "Update",
            "time": SOURCE_WRITTEN_AT,
            "fieldsV1": {"f:data": {".": {}, "f:A": {}}},
        }]);
        let source = decode_fixture_object(&ResourceKind::ConfigMaps, source);
        fixture.cluster.add_listed_object(source);
        fixture
    }

    fn build_source(&self, value: &str) -> Value {
        json!({
            "metadata": {
                "name": "app",
                "creationTimestamp": SOURCE_WRITTEN_AT,
                "annotations": self.source_annotations,
            },
            "data": {"A": value},
        })
    }

    /// Adds a workload with two ready Pods. `patch` is merged into its manifest.
    fn add_workload(&mut self, kind: &str, name: &str, patch: &Value) {
        let kind = find_kind(kind).unwrap();
        let container = json!({"name": "app", "envFrom": [{"configMapRef": {"name": "app"}}]});
        let pod_spec = json!({"containers": [container]});
        let workload = json!({
            "metadata": {"name": name, "generation": 1},
            "spec": {"replicas": 2, "template": {"spec": pod_spec}},
            "status": {
                "observedGeneration": 1,
                "replicas": 2,
                "updatedReplicas": 2,
                "availableReplicas": 2,
            },
        });
        let workload = apply_merge_patch(&workload, patch);
        let workload = decode_fixture_object(&ResourceKind::Workloads(kind), workload);
        self.cluster.add_listed_object(workload);
        for ordinal in 0..2 {
            let owner = json!({
                "apiVersion": kind.to_api_resource().api_version,
                "kind": kind.name,
                "name": name,
                "controller": true,
            });
            let mut pod = json!({
                "metadata": {
                    "name": format!("{name}-{ordinal}"),
                    "creationTimestamp": POD_STARTED_AT,
                    "ownerReferences": [owner],
                },
                "spec": pod_spec,
                "status": {
                    "phase": "Running",
                    "conditions": [{"type": "Ready", "status": "True"}],
                    "containerStatuses": [
                        {"name": "app", "state": {"running": {"startedAt": POD_STARTED_AT}}},
                    ],
                },
            });
            pod["spec"]["nodeName"] = json!("node");
            self.cluster
                .add_listed_object(decode_fixture_object(&ResourceKind::Pods, pod));
        }
    }

    fn add_deployments(&mut self, count: usize) {
        for index in 0..count {
            self.add_workload("Deployment", &format!("web-{index:04}"), &json!({}));
        }
    }

    /// Predicts a change to the source's only key.
    fn predict_change(self) -> Vec<Outcome> {
        let writes = ProposedWrites {
            objects: vec![
                decode_fixture_object(&ResourceKind::ConfigMaps, self.build_source("new")).object,
            ],
            ..ProposedWrites::default()
        };
        Simulation::new(self.cluster, NAMESPACE.into()).predict_outcomes(writes)
    }
}

fn decode_fixture_object(resource: &ResourceKind, mut object: Value) -> NamespacedObject {
    object["metadata"]["namespace"] = json!(NAMESPACE);
    object["metadata"]["uid"] = json!("00000000-0000-0000-0000-000000000001");
    object["metadata"]["resourceVersion"] = json!("1");
    decode_object(resource, object.to_string().as_bytes()).unwrap()
}

fn list_orders(outcomes: &[Outcome]) -> Vec<usize> {
    let orders = outcomes.iter().map(|outcome| outcome.order.unwrap());
    orders.collect()
}

#[test]
fn canary_restarts_alone_and_the_rest_fill_the_slots() {
    let mut fixture = Fixture::new(&["--max-concurrent=2"], json!({}));
    fixture.add_deployments(8);
    let outcomes = fixture.predict_change();
    assert_eq!(list_orders(&outcomes), [1, 2, 2, 3, 3, 4, 4, 5]);
    assert!(outcomes[0].is_canary);
    assert!(outcomes[1..].iter().all(|outcome| !outcome.is_canary));
}

#[test]
fn one_by_one_queue_has_consecutive_numbers() {
    let mut fixture = Fixture::new(&[], json!({"configrollout.io/pace": "one-by-one"}));
    fixture.add_deployments(4);
    assert_eq!(list_orders(&fixture.predict_change()), [1, 2, 3, 4]);
}

#[test]
fn restart_follows_a_long_settle_time() {
    let mut fixture = Fixture::new(&["--settle=5m"], json!({}));
    fixture.add_deployments(3);
    assert_eq!(list_orders(&fixture.predict_change()), [1, 2, 2]);
}

#[test]
fn canary_completes_with_every_delivery_method() {
    let evict =
        json!({"configrollout.io/canary": "true", "configrollout.io/restart-method": "evict"});
    let canary = json!({"configrollout.io/canary": "true"});
    for (kind, annotations) in [
        ("Deployment", &evict),
        ("StatefulSet", &canary),
        ("Rollout", &canary),
    ] {
        let mut fixture = Fixture::new(&["--max-concurrent=1"], json!({}));
        let mut patch = json!({"metadata": {"annotations": annotations}});
        if kind == "Rollout" {
            patch["status"] = json!({"observedGeneration": "1"});
        }
        fixture.add_workload(kind, "canary", &patch);
        fixture.add_deployments(2);
        let outcomes = fixture.predict_change();
        assert_eq!(outcomes[0].workload, WorkloadId::new(kind, "canary"));
        assert_eq!(list_orders(&outcomes), [1, 2, 3], "{kind}");
    }
}

#[test]
fn partitioned_stateful_set_restarts_and_then_stalls() {
    let mut fixture = Fixture::new(&[], json!({}));
    let strategy = json!({"updateStrategy": {"rollingUpdate": {"partition": 1}}});
    fixture.add_workload("StatefulSet", "db", &json!({"spec": strategy}));
    let outcome = json!(fixture.predict_change()[0]);
    assert_eq!(outcome["effect"], "restart");
    assert_eq!(outcome["state"], "Partition");
}

#[test]
fn existing_rollout_does_not_exceed_its_deadline_during_a_long_soak() {
    let mut fixture = Fixture::new(&[], json!({"configrollout.io/soak": "1h"}));
    let status = json!({"replicas": 3, "updatedReplicas": 0});
    fixture.add_workload("Deployment", "rolling", &json!({"status": status}));
    fixture.add_deployments(2);
    for outcome in fixture.predict_change() {
        assert_eq!(outcome.effect, Effect::Restart, "{}", outcome.message);
        assert!(!outcome.is_stalled);
    }
}

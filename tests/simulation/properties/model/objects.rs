//! The model as Kubernetes objects.

use configrollout::{digest::compute_fingerprint, time::Time};
use serde_json::{Value, json};

use super::{ConsumerKind, Deployment, IGNORED_KEY, Model, Pod, source::Source};
use crate::fake_cluster::ObjectId;

pub const NAMESPACE: &str = "app";
pub const SOURCES: [SourceNames; 2] = [
    SourceNames {
        plural: "configmaps",
        name: "one",
        config_rollout_name: "one",
    },
    SourceNames {
        plural: "secrets",
        name: "two",
        config_rollout_name: "secret.two",
    },
];
const DEPLOYMENT_UID: u64 = 2;
const REPLICA_SET_UID: u64 = 3;
const POD_UID_OFFSET: u64 = 100;

pub struct SourceNames {
    pub plural: &'static str,
    name: &'static str,
    config_rollout_name: &'static str,
}

/// Identifies an object without allocating, because every tick compares all objects.
#[derive(Clone, Copy, PartialEq)]
pub enum ObjectKey {
    Source(usize),
    Deployment(ConsumerKind),
    ReplicaSet(ConsumerKind),
    Pod { kind: ConsumerKind, number: u64 },
}

pub enum ModelObject<'a> {
    Source {
        index: usize,
        source: &'a Source,
    },
    Deployment(&'a Deployment),
    /// The one ReplicaSet of a Deployment, which has the same name.
    ReplicaSet(&'a Deployment),
    Pod(&'a Pod),
}

impl SourceNames {
    pub fn get_id(&self) -> ObjectId {
        ObjectId::new(self.plural, NAMESPACE, self.name)
    }

    pub fn get_config_rollout_id(&self) -> ObjectId {
        ObjectId::for_config_rollout(NAMESPACE, self.config_rollout_name)
    }
}

impl ObjectKey {
    pub fn get_id(self) -> ObjectId {
        match self {
            Self::Source(index) => SOURCES[index].get_id(),
            Self::Deployment(kind) => ObjectId::new("deployments", NAMESPACE, kind.get_name()),
            Self::ReplicaSet(kind) => ObjectId::new("replicasets", NAMESPACE, kind.get_name()),
            Self::Pod { kind, number } => {
                ObjectId::new("pods", NAMESPACE, &format!("{}-{number}", kind.get_name()))
            }
        }
    }
}

impl ModelObject<'_> {
    pub fn get_key(&self) -> ObjectKey {
        match self {
            Self::Source { index, .. } => ObjectKey::Source(*index),
            Self::Deployment(deployment) => ObjectKey::Deployment(deployment.kind),
            Self::ReplicaSet(deployment) => ObjectKey::ReplicaSet(deployment.kind),
            Self::Pod(pod) => pod.get_key(),
        }
    }

    /// A hash that changes whenever the object gets a new resourceVersion. It is cheaper than
    /// [`Model::build_json`].
    pub fn compute_state_hash(&self) -> u64 {
        match self {
            Self::Source { source, .. } => compute_fingerprint(source),
            Self::Deployment(deployment) => {
                let pods = deployment.pods.iter();
                let pod_states: Vec<_> = pods.map(|pod| (pod.number, pod.is_ready())).collect();
                compute_fingerprint(&(deployment.generation, deployment.replicas, pod_states))
            }
            Self::ReplicaSet(_) => 0,
            Self::Pod(pod) => compute_fingerprint(&(pod.reported_status, &pod.sync_annotations)),
        }
    }
}

impl Model {
    /// Every existing object, with the sources first and each owner before its dependents.
    pub fn list_objects(&self) -> Vec<ModelObject<'_>> {
        let mut objects = Vec::new();
        for (index, source) in self.sources.iter().enumerate() {
            if source.exists {
                objects.push(ModelObject::Source { index, source });
            }
        }
        for deployment in &self.deployments {
            objects.push(ModelObject::Deployment(deployment));
            objects.push(ModelObject::ReplicaSet(deployment));
            objects.extend(deployment.pods.iter().map(ModelObject::Pod));
        }
        objects
    }

    /// The JSON of `object`, without a resourceVersion.
    pub fn build_json(&self, object: &ModelObject) -> Value {
        let mut json;
        match object {
            ModelObject::Source { source, .. } => {
                json = source.build_json();
                json["metadata"]["annotations"] = json!({
                    "configrollout.io/enabled": "true",
                    "configrollout.io/settle": self.settle_seconds.to_string(),
                    "configrollout.io/ignore-keys": IGNORED_KEY,
                });
                set_identity(&mut json, source.uid, source.created_at);
            }
            ModelObject::Deployment(deployment) => {
                json = deployment.build_json();
                set_identity(&mut json, DEPLOYMENT_UID, self.created_at);
            }
            ModelObject::ReplicaSet(deployment) => {
                json = json!({});
                set_identity(&mut json, REPLICA_SET_UID, self.created_at);
                set_owner(&mut json, "Deployment", deployment.get_name());
            }
            ModelObject::Pod(pod) => {
                json = pod.build_json();
                set_identity(&mut json, POD_UID_OFFSET + pod.number, pod.created_at);
                set_owner(&mut json, "ReplicaSet", pod.kind.get_name());
            }
        }
        json["metadata"]["name"] = json!(object.get_key().get_id().name);
        json["metadata"]["namespace"] = json!(NAMESPACE);
        json
    }
}

fn set_identity(object: &mut Value, uid: u64, created_at: Time) {
    let metadata = &mut object["metadata"];
    metadata["uid"] = json!(format!("{uid:032x}"));
    metadata["creationTimestamp"] = json!(created_at.truncate_to_second().to_string());
}

fn set_owner(object: &mut Value, kind: &str, name: &str) {
    let owner = json!({"apiVersion": "apps/v1", "kind": kind, "name": name, "controller": true});
    object["metadata"]["ownerReferences"] = json!([owner]);
}

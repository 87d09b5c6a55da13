//! The objects of the fake API server.

use std::{collections::BTreeMap, ops::RangeInclusive};

use configrollout::time::Time;
use serde_json::{Value, json};

const CONFIG_ROLLOUTS: &str = "configrollouts";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ObjectId {
    pub plural: String,
    /// Empty for a cluster-scoped object.
    pub namespace: String,
    pub name: String,
}

#[derive(Default)]
pub(super) struct ObjectStore {
    pub objects: BTreeMap<ObjectId, Value>,
    /// The resourceVersion of the latest write.
    pub resource_version: u64,
    /// Every write to a ConfigMap or Secret, oldest first.
    source_history: Vec<HistoryEntry>,
}

struct HistoryEntry {
    id: ObjectId,
    resource_version: u64,
    /// `None` for a deletion.
    object: Option<Value>,
}

/// Returns `object` with the JSON merge patch `patch` applied.
pub fn merge(mut object: Value, patch: Value) -> Value {
    json_patch::merge(&mut object, &patch);
    object
}

impl ObjectId {
    pub fn new(plural: &str, namespace: &str, name: &str) -> Self {
        Self {
            plural: plural.into(),
            namespace: namespace.into(),
            name: name.into(),
        }
    }

    pub fn from_kind(kind: &str, namespace: &str, name: &str) -> Self {
        let namespace = if kind == "Node" { "" } else { namespace };
        Self::new(&format!("{}s", kind.to_lowercase()), namespace, name)
    }

    pub fn for_config_rollout(namespace: &str, name: &str) -> Self {
        Self::new(CONFIG_ROLLOUTS, namespace, name)
    }

    pub fn is_config_rollout(&self) -> bool {
        self.plural == CONFIG_ROLLOUTS
    }

    fn is_source(&self) -> bool {
        matches!(self.plural.as_str(), "configmaps" | "secrets")
    }
}

impl ObjectStore {
    pub fn load(&mut self, id: &ObjectId, object: Value) {
        let resource_version = object["metadata"]["resourceVersion"].as_str().unwrap();
        self.resource_version = self.resource_version.max(resource_version.parse().unwrap());
        self.objects.insert(id.clone(), object);
    }

    pub fn put(&mut self, id: &ObjectId, mut object: Value) {
        self.resource_version += 1;
        object["metadata"]["resourceVersion"] = json!(self.resource_version.to_string());
        self.objects.insert(id.clone(), object);
        self.record_history(id);
    }

    pub fn patch(&mut self, id: &ObjectId, patch: &Value, now: Time) {
        let mut object = self
            .objects
            .remove(id)
            .unwrap_or_else(|| self.build_empty_object(id, now));
        let old_spec = object["spec"].clone();
        let old_generation = object["metadata"]["generation"].as_i64().unwrap_or(0);
        json_patch::merge(&mut object, patch);
        let has_spec_changed = object["spec"] != old_spec;
        object["metadata"]["generation"] = json!(old_generation + i64::from(has_spec_changed));
        self.put(id, object);
    }

    pub fn delete(&mut self, id: &ObjectId) {
        assert!(self.objects.remove(id).is_some(), "{id:?} does not exist");
        self.resource_version += 1;
        self.record_history(id);
    }

    /// The versions of the source `id` in `resource_versions`, with `None` for a deletion.
    pub fn list_versions(
        &self,
        id: &ObjectId,
        resource_versions: &RangeInclusive<u64>,
    ) -> Vec<Option<&Value>> {
        self.source_history
            .iter()
            .filter(|entry| entry.id == *id && resource_versions.contains(&entry.resource_version))
            .map(|entry| entry.object.as_ref())
            .collect()
    }

    fn build_empty_object(&self, id: &ObjectId, now: Time) -> Value {
        let mut metadata = json!({
            "name": id.name,
            "uid": format!("{:032x}", self.resource_version + 1),
            "creationTimestamp": now.truncate_to_second().to_string(),
        });
        if !id.namespace.is_empty() {
            metadata["namespace"] = json!(id.namespace);
        }
        json!({"metadata": metadata})
    }

    fn record_history(&mut self, id: &ObjectId) {
        if id.is_source() {
            self.source_history.push(HistoryEntry {
                id: id.clone(),
                resource_version: self.resource_version,
                object: self.objects.get(id).cloned(),
            });
        }
    }
}

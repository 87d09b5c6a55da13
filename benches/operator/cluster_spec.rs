//! The number of objects in a benchmark cluster, and their distribution.

use crate::template::TemplateValues;

/// In creation order.
pub const KINDS: [&str; 7] = [
    "node",
    "namespace",
    "serviceaccount",
    "configmap",
    "deployment",
    "replicaset",
    "pod",
];

/// An app is a Deployment with its ReplicaSet and Pods. It reads followed ConfigMaps by `envFrom`.
#[derive(Clone, Copy)]
pub struct ClusterSpec {
    /// Offsets the namespace names, so that several specs can share a cluster.
    pub first_namespace_index: usize,
    pub namespace_count: usize,
    pub node_count: usize,
    pub app_count: usize,
    /// Pods per app.
    pub replica_count: usize,
    /// ConfigMaps per app.
    pub source_count: usize,
    /// If true, all apps read the same `source_count` ConfigMaps.
    pub has_shared_sources: bool,
    /// Keys per ConfigMap.
    pub key_count: usize,
    pub value_bytes: usize,
    /// Additional `envFrom` entries for an app's first source, each with its own prefix.
    pub prefix_count: usize,
    /// Mounts of an app's first source, with the annotation `volumes: restart`.
    pub mount_count: usize,
}

pub const DEFAULT_SPEC: ClusterSpec = ClusterSpec {
    first_namespace_index: 0,
    namespace_count: 1,
    node_count: 1,
    app_count: 1,
    replica_count: 1,
    source_count: 1,
    has_shared_sources: false,
    key_count: 20,
    value_bytes: 32,
    prefix_count: 0,
    mount_count: 0,
};

impl ClusterSpec {
    pub fn count_objects(&self, kind: &str) -> usize {
        match kind {
            "node" => self.node_count,
            "namespace" | "serviceaccount" => self.namespace_count,
            "configmap" if self.has_shared_sources => self.source_count,
            "configmap" => self.app_count * self.source_count,
            "deployment" | "replicaset" => self.app_count,
            "pod" => self.app_count * self.replica_count,
            _ => 0,
        }
    }

    /// Returns the values for the first generation of the object of `kind` at `index`.
    pub fn build_values(&self, kind: &str, index: usize) -> TemplateValues {
        let count_per_app = match kind {
            "pod" => self.replica_count,
            "configmap" => self.source_count,
            _ => 1,
        };
        let app_index = index / count_per_app;
        TemplateValues {
            namespace_index: self.first_namespace_index + app_index % self.namespace_count,
            app_index,
            source_owner_index: if self.has_shared_sources {
                0
            } else {
                app_index
            },
            index_in_app: index % count_per_app,
            node_index: index % self.node_count,
            generation: 1,
            updated_replicas: self.replica_count,
            ..TemplateValues::default()
        }
    }
}

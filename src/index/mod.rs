//! The observed state of the cluster, by namespace.
//!
//! [`Index::apply`] and [`Index::delete`] return the objects that an event affects. An event that
//! changes no indexed field affects none, so it causes no reconcile.

mod config_rollouts;
mod consumers;
mod injection;
mod intern;
mod namespace;
mod nodes;
mod pods;
mod restore;
mod sources;
mod workload_entry;
mod workloads;

use std::{collections::HashMap, sync::Arc, time::Duration};

use self::intern::Interners;
pub use self::{
    namespace::NamespaceIndex,
    nodes::NodeIndex,
    restore::{ReplayRange, RestoreContext},
    workload_entry::WorkloadEntry,
};
use crate::{
    api::id::{SourceId, SourceKind, WorkloadId},
    intern::Name,
    ledger::{EventOrigin, Ledger},
    model::{
        object::{ControlConfig, IndexedObject, ObjectKey},
        pod::Pod,
    },
    policy::Policy,
    settings::Settings,
    state::NamespaceAttempts,
    time::Time,
};

#[derive(Debug, Default)]
pub struct Index {
    namespaces: HashMap<Name, Box<NamespaceIndex>>,
    nodes: NodeIndex,
    control: ControlConfig,
    interners: Interners,
}

/// A ConfigMap or Secret, with its history.
#[derive(Debug)]
pub struct Source {
    /// A deleted source keeps its last policy.
    pub policy: Arc<Policy>,
    pub ledger: Ledger,
}

/// The circumstances in which a watch event arrives.
#[derive(Clone, Copy)]
pub struct EventContext<'a> {
    pub now: Time,
    pub origin: EventOrigin,
    /// The namespace's stored ledgers are restored. The ledgers in memory are then authoritative,
    /// and `status.ledger` is ignored.
    pub is_restored: bool,
    /// Every watch of the namespace is up to date, so a revision that no indexed Pod has read can
    /// be pruned.
    pub is_synced: bool,
    /// The event's own watch is behind, so the event may predate changes that are already indexed.
    pub is_catching_up: bool,
    pub settings: &'a Settings,
    /// The index retains the sources and revisions that these refer to.
    pub attempts: &'a NamespaceAttempts,
}

/// An object from which a reconcile starts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ReconcileTarget {
    Source(SourceId),
    Workload(Arc<WorkloadId>),
}

#[derive(Debug, Default)]
pub struct AffectedObjects {
    pub targets: Vec<ReconcileTarget>,
    /// A Node or the control ConfigMap has changed.
    pub is_cluster_wide: bool,
    /// The workload or Pod that the event deleted, or replaced with another of the same name.
    pub removed_object: Option<ObjectKey>,
}

impl AffectedObjects {
    fn add_source(&mut self, id: &SourceId) {
        self.targets.push(ReconcileTarget::Source(id.clone()));
    }

    fn add_workload(&mut self, id: &Arc<WorkloadId>) {
        self.targets.push(ReconcileTarget::Workload(id.clone()));
    }
}

impl Index {
    pub fn get_namespace(&self, name: &str) -> Option<&NamespaceIndex> {
        Some(self.namespaces.get(name)?)
    }

    pub fn get_namespace_mut(&mut self, name: &str) -> Option<&mut NamespaceIndex> {
        Some(self.namespaces.get_mut(name)?)
    }

    pub fn list_namespace_names(&self) -> impl Iterator<Item = &Name> {
        self.namespaces.keys()
    }

    /// Records that Secrets could not be listed, so that none counts as missing.
    pub fn mark_secrets_unlisted(&mut self) {
        for namespace in self.namespaces.values_mut() {
            namespace.has_unlisted_secrets = true;
        }
    }

    pub fn get_nodes(&self) -> &NodeIndex {
        &self.nodes
    }

    pub fn get_control_config(&self) -> &ControlConfig {
        &self.control
    }

    /// Every object, with its namespace. That of a Node is empty.
    pub fn list_keys(&self) -> impl Iterator<Item = (Name, ObjectKey)> {
        let namespaced_keys = self
            .namespaces
            .iter()
            .flat_map(|(name, namespace)| namespace.list_keys().map(|key| (name.clone(), key)));
        let node_keys = self
            .nodes
            .iter()
            .map(|(name, _)| (Name::default(), ObjectKey::Node(name.clone())));
        namespaced_keys.chain(node_keys)
    }

    /// Adds or updates an object.
    pub fn apply(
        &mut self,
        namespace: &Name,
        mut object: IndexedObject,
        context: &EventContext,
    ) -> AffectedObjects {
        self.interners.intern_object(&mut object);
        let mut affected = AffectedObjects::default();
        match object {
            IndexedObject::ControlConfig(control) => {
                affected.is_cluster_wide = self.control != control;
                self.control = control;
            }
            IndexedObject::Node(name, node) => {
                affected.is_cluster_wide = self.nodes.insert(name, node)
            }
            IndexedObject::Source(id, version, policy) => {
                affected.add_source(&id);
                self.get_or_create_namespace(namespace).apply_source(
                    &id,
                    version,
                    policy,
                    context,
                    &mut affected,
                );
            }
            IndexedObject::TokenSecret(name) => {
                affected.add_source(&SourceId::new(SourceKind::Secret, name.clone()));
                self.get_or_create_namespace(namespace)
                    .token_secrets
                    .insert(name);
            }
            IndexedObject::Workload(id, workload) => {
                let id = self.interners.intern_workload_id(id);
                self.get_or_create_namespace(namespace).set_workload(
                    &id,
                    Some(*workload),
                    context,
                    &mut affected,
                );
            }
            IndexedObject::IntermediateOwner(id, owner) => {
                let id = self.interners.intern_workload_id(id);
                self.get_or_create_namespace(namespace)
                    .set_intermediate_owner(&id, Some(owner), context, &mut affected);
            }
            IndexedObject::Pod(name, pod) => {
                self.set_pod(namespace, name, pod, context, &mut affected)
            }
            IndexedObject::ConfigRollout(name, entry) => {
                self.get_or_create_namespace(namespace)
                    .apply_config_rollout(name, entry, context, &mut affected);
            }
        }
        if let Some(namespace) = self.namespaces.get_mut(namespace) {
            namespace.update_standalone_policies(context, &mut affected);
        }
        affected
    }

    pub fn delete(
        &mut self,
        namespace_name: &Name,
        key: ObjectKey,
        context: &EventContext,
    ) -> AffectedObjects {
        let mut affected = AffectedObjects::default();
        let namespace = self.get_or_create_namespace(namespace_name);
        match key {
            ObjectKey::ControlConfig => {
                affected.is_cluster_wide = std::mem::take(&mut self.control) != self.control;
            }
            ObjectKey::Node(name) => affected.is_cluster_wide = self.nodes.remove(&name),
            ObjectKey::Source(id) => {
                namespace.delete_source(&id, context);
                affected.add_source(&id);
            }
            ObjectKey::TokenSecret(name) => {
                namespace.token_secrets.remove(&name);
                affected.add_source(&SourceId::new(SourceKind::Secret, name));
            }
            ObjectKey::Workload(id) => {
                namespace.set_workload(&Arc::new(id), None, context, &mut affected)
            }
            ObjectKey::IntermediateOwner(id) => {
                namespace.set_intermediate_owner(&Arc::new(id), None, context, &mut affected)
            }
            ObjectKey::Pod(name) => {
                self.set_pod(namespace_name, name, None, context, &mut affected)
            }
            ObjectKey::ConfigRollout(name) => {
                namespace.delete_config_rollout(&name, context, &mut affected)
            }
        }
        self.get_or_create_namespace(namespace_name)
            .update_standalone_policies(context, &mut affected);
        self.remove_namespace_if_empty(namespace_name);
        affected
    }

    pub fn remove_namespace_if_empty(&mut self, name: &str) {
        if self
            .get_namespace(name)
            .is_some_and(NamespaceIndex::is_empty)
        {
            self.namespaces.remove(name);
        }
    }

    fn get_or_create_namespace(&mut self, name: &Name) -> &mut NamespaceIndex {
        self.namespaces.entry(name.clone()).or_default()
    }

    fn set_pod(
        &mut self,
        namespace: &Name,
        name: Name,
        pod: Option<Box<Pod>>,
        context: &EventContext,
        affected: &mut AffectedObjects,
    ) {
        let namespace = self.namespaces.entry(namespace.clone()).or_default();
        if let Some(pod) = &pod {
            self.nodes.add_requests(pod);
        }
        if let Some(previous_pod) = namespace.get_pod(&name) {
            self.nodes.remove_requests(previous_pod);
        }
        namespace.set_pod(name, pod, context, affected);
    }
}

impl Source {
    pub fn get_settle_time(&self, settings: &Settings) -> Duration {
        self.policy.settle.unwrap_or(settings.settle)
    }

    pub fn is_deleted(&self) -> bool {
        self.ledger.current.is_none()
    }
}

//! The maps of one namespace, and read access to them. The sibling files update them.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use super::{ReconcileTarget, Source, workload_entry::WorkloadEntry};
use crate::{
    api::id::{SourceId, WorkloadId},
    intern::Name,
    model::{
        config_rollout::ConfigRolloutEntry, object::ObjectKey, pod::Pod, template::Template,
        workload::IntermediateOwner,
    },
};

#[derive(Debug, Default)]
pub struct NamespaceIndex {
    pub(super) sources: HashMap<SourceId, Box<Source>>,
    /// The names of the Secrets of type `kubernetes.io/service-account-token`.
    pub(super) token_secrets: BTreeSet<Name>,
    /// The plugin's user may not list Secrets.
    pub(super) has_unlisted_secrets: bool,
    pub(super) workloads: HashMap<Arc<WorkloadId>, Box<WorkloadEntry>>,
    pub(super) intermediate_owners: HashMap<Arc<WorkloadId>, IntermediateOwner>,
    pub(super) config_rollouts: HashMap<Name, Box<ConfigRolloutEntry>>,
    /// The workloads that use each source, sorted.
    pub(super) consumers: HashMap<SourceId, Vec<Arc<WorkloadId>>>,
    /// The top-level owner of each Pod.
    pub(super) owner_by_pod: HashMap<Name, Arc<WorkloadId>>,
    /// The workloads whose Reloader annotations have a regular expression.
    pub(super) regex_workloads: HashSet<Arc<WorkloadId>>,
    /// For each workload, those whose `workloadRef` names it.
    pub(super) referrers: HashMap<WorkloadId, Vec<Arc<WorkloadId>>>,
}

impl NamespaceIndex {
    /// A deleted source stays indexed while anything refers to it.
    pub fn get_source(&self, id: &SourceId) -> Option<&Source> {
        Some(self.sources.get(id)?)
    }

    /// Also returns the index's own copy of `id`, which lives as long as the source.
    pub fn get_source_with_id(&self, id: &SourceId) -> Option<(&SourceId, &Source)> {
        let (id, source) = self.sources.get_key_value(id)?;
        Some((id, source))
    }

    pub fn list_sources(&self) -> impl Iterator<Item = (&SourceId, &Source)> {
        self.sources.iter().map(|(id, source)| (id, &**source))
    }

    /// Whether the Secret `name` may exist although its content was not read.
    pub fn is_unread_secret(&self, name: &str) -> bool {
        self.has_unlisted_secrets || self.token_secrets.contains(name)
    }

    pub fn get_workload(&self, id: &WorkloadId) -> Option<&WorkloadEntry> {
        Some(self.workloads.get(id)?)
    }

    /// Also returns the index's own copy of `id`, which lives as long as the entry.
    pub fn get_workload_with_id(
        &self,
        id: &WorkloadId,
    ) -> Option<(&Arc<WorkloadId>, &WorkloadEntry)> {
        let (id, entry) = self.workloads.get_key_value(id)?;
        Some((id, entry))
    }

    pub fn list_workloads(&self) -> impl Iterator<Item = (&Arc<WorkloadId>, &WorkloadEntry)> {
        self.workloads.iter().map(|(id, entry)| (id, &**entry))
    }

    /// The workloads that use `source`, sorted.
    pub fn list_consumers(
        &self,
        source: &SourceId,
    ) -> impl Iterator<Item = (&Arc<WorkloadId>, &WorkloadEntry)> {
        let ids = self
            .consumers
            .get(source)
            .map(Vec::as_slice)
            .unwrap_or_default();
        ids.iter().map(|id| (id, &*self.workloads[id]))
    }

    /// The workload's Pod template, or that of its `workloadRef`.
    pub fn get_workload_template<'a>(
        &'a self,
        entry: &'a WorkloadEntry,
    ) -> Option<&'a Arc<Template>> {
        let workload = entry.workload.as_ref()?;
        match &workload.rollout.workload_ref {
            Some(referenced_id) => self
                .get_workload(referenced_id)?
                .workload
                .as_ref()?
                .template
                .as_ref(),
            None => workload.template.as_ref(),
        }
    }

    /// Whether another workload's `workloadRef` names this one.
    pub fn is_referenced(&self, id: &WorkloadId) -> bool {
        self.referrers.contains_key(id)
    }

    pub fn get_intermediate_owner(&self, id: &WorkloadId) -> Option<&IntermediateOwner> {
        self.intermediate_owners.get(id)
    }

    pub fn get_pod(&self, name: &str) -> Option<&Pod> {
        Some(
            self.get_workload(self.get_pod_owner(name)?)?
                .pods
                .get(name)?,
        )
    }

    /// The top-level owner of the Pod `name`.
    pub fn get_pod_owner(&self, name: &str) -> Option<&Arc<WorkloadId>> {
        self.owner_by_pod.get(name)
    }

    /// The Pods that refer to `source`, or whose workload lists it.
    pub fn list_consuming_pods(&self, source: &SourceId) -> impl Iterator<Item = &Pod> {
        self.list_consumers(source).flat_map(move |(_, entry)| {
            let is_listed = entry.lists_source(source);
            let pods = entry.list_pods().map(|(_, pod)| pod);
            pods.filter(move |pod| is_listed || pod.template.uses_source(source))
        })
    }

    /// The ConfigRollout of `source`, unless another source has taken its name.
    pub fn get_config_rollout(&self, source: &SourceId) -> Option<&ConfigRolloutEntry> {
        self.get_config_rollout_by_name(&source.get_config_rollout_name())
            .filter(|entry| entry.source == *source)
    }

    pub fn get_config_rollout_by_name(&self, name: &str) -> Option<&ConfigRolloutEntry> {
        Some(self.config_rollouts.get(name)?)
    }

    pub fn list_config_rollouts(&self) -> impl Iterator<Item = &ConfigRolloutEntry> {
        self.config_rollouts.values().map(|entry| &**entry)
    }

    /// Every target from which a reconcile could find something to do.
    pub fn list_reconcile_targets(&self) -> Vec<ReconcileTarget> {
        let mut targets = Vec::new();
        for (id, source) in &self.sources {
            if !source.policy.annotations.is_empty() {
                targets.push(ReconcileTarget::Source(id.clone()));
            }
        }
        for entry in self.config_rollouts.values() {
            targets.push(ReconcileTarget::Source(entry.source.clone()));
        }
        targets.extend(
            self.workloads
                .keys()
                .cloned()
                .map(ReconcileTarget::Workload),
        );
        targets
    }

    pub(super) fn is_empty(&self) -> bool {
        self.sources.is_empty()
            && self.token_secrets.is_empty()
            && self.workloads.is_empty()
            && self.intermediate_owners.is_empty()
            && self.config_rollouts.is_empty()
    }

    /// Deleted sources are included, since one may have been recreated and deleted in a watch gap.
    pub(super) fn list_keys(&self) -> impl Iterator<Item = ObjectKey> {
        let workloads = self
            .workloads
            .iter()
            .filter(|(_, entry)| entry.workload.is_some());
        let config_rollouts = self
            .config_rollouts
            .iter()
            .filter(|(_, entry)| entry.uid.is_some());
        let owner_ids = self.intermediate_owners.keys().map(|id| (**id).clone());
        self.sources
            .keys()
            .cloned()
            .map(ObjectKey::Source)
            .chain(
                self.token_secrets
                    .iter()
                    .cloned()
                    .map(ObjectKey::TokenSecret),
            )
            .chain(workloads.map(|(id, _)| ObjectKey::Workload((**id).clone())))
            .chain(config_rollouts.map(|(name, _)| ObjectKey::ConfigRollout(name.clone())))
            .chain(owner_ids.map(ObjectKey::IntermediateOwner))
            .chain(self.owner_by_pod.keys().cloned().map(ObjectKey::Pod))
    }
}

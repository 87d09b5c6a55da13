//! A top-level owner with its Pods: the unit that the planner decides on.

use std::{collections::BTreeMap, sync::Arc};

use crate::{
    api::id::SourceId,
    intern::Name,
    model::{pod::Pod, template::Template, workload::Workload},
    policy::{Policy, ReloaderPolicy},
    time::Time,
};

#[derive(Debug, Default)]
pub struct WorkloadEntry {
    /// `None` if the workload is deleted, or of a kind whose spec is not watched.
    pub workload: Option<Workload>,
    pub(super) pods: BTreeMap<Name, Box<Pod>>,
    /// What admission added to the newest Pod that was seen to be of the workload's template.
    pub injection: Option<Box<Injection>>,
    /// The last event that may make its controller create a Pod: a Pod's deletion or new phase, or
    /// a new spec.
    pub last_transition_at: Time,
    /// The sources that its Reloader annotations list.
    pub(super) listed_sources: Vec<SourceId>,
    /// The template of its last Pod, while an attempt waits for an unwatched owner to recreate it.
    pub(super) last_pod_template: Option<Arc<Template>>,
    /// The sources that it uses even without a Pod that refers to them.
    pub(super) retained_sources: Box<[SourceId]>,
    /// Its policy merged over that of its `workloadRef`, or for a standalone Job or ReplicaSet over
    /// that of its Pods.
    pub(super) merged_policy: Option<Arc<Policy>>,
    /// Sorted by source.
    pub(super) source_refs: Vec<SourceRefCount>,
}

/// How many of a workload's Pods, templates and annotations refer to a source.
#[derive(Debug)]
pub(super) struct SourceRefCount {
    pub source: SourceId,
    pub count: u32,
}

/// A Pod that has other references than the workload template that it was created from.
#[derive(Debug)]
pub struct Injection {
    pub pod_template: Arc<Template>,
    pub workload_template: Arc<Template>,
}

impl WorkloadEntry {
    /// Sorted.
    pub fn list_sources(&self) -> impl Iterator<Item = &SourceId> {
        self.source_refs.iter().map(|reference| &reference.source)
    }

    /// Whether its Reloader annotations list `source`, by name or by regular expression.
    pub fn lists_source(&self, source: &SourceId) -> bool {
        self.listed_sources.contains(source)
    }

    /// Sorted by name.
    pub fn list_pods(&self) -> impl ExactSizeIterator<Item = (&Name, &Pod)> {
        self.pods.iter().map(|(name, pod)| (name, &**pod))
    }

    /// The workload's annotations merged over its Pod template's. Without either, its newest Pod's.
    pub fn get_policy(&self) -> Option<&Arc<Policy>> {
        if let Some(policy) = &self.merged_policy {
            return Some(policy);
        }
        if let Some(workload) = &self.workload
            && (workload.template.is_some() || !workload.policy.annotations.is_empty())
        {
            return Some(&workload.policy);
        }
        Some(&self.get_newest_pod_template()?.policy)
    }

    pub fn get_reloader_policy(&self) -> Option<&ReloaderPolicy> {
        Some(&self.get_policy()?.reloader)
    }

    pub fn get_newest_pod_template(&self) -> Option<&Template> {
        match self.pods.values().max_by_key(|pod| pod.created_at) {
            Some(pod) => Some(&pod.template),
            None => self.last_pod_template.as_deref(),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.workload.is_none() && self.pods.is_empty() && self.source_refs.is_empty()
    }
}

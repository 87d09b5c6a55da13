//! The references that admission webhooks add to a workload's Pods.
//!
//! Only a Pod of the current template shows them. In an outdated Pod, an extra reference may also
//! be one that a deploy has since removed. So the last result is kept while the workload has only
//! outdated Pods, or none.

use super::{
    NamespaceIndex,
    workload_entry::{Injection, WorkloadEntry},
};
use crate::{
    api::{
        id::{SourceId, WorkloadId},
        names::ROOT_CA_CONFIG_MAP,
    },
    model::{
        pod::{Pod, TemplateHash},
        template::Template,
        workload::UpdateStrategy,
    },
};

impl NamespaceIndex {
    /// Identifies the template that `pod` was created from, by its own label or by its ReplicaSet.
    pub fn get_template_hash(&self, pod: &Pod) -> Option<TemplateHash> {
        pod.template_hash
            .or_else(|| self.get_intermediate_owner(&pod.controller)?.template_hash)
    }

    /// Whether `pod` is active and, by its controller's status, is of the current template.
    fn has_current_template(&self, entry: &WorkloadEntry, pod: &Pod) -> bool {
        let Some(workload) = &entry.workload else {
            return false;
        };
        let rollout = &workload.rollout;
        if !pod.is_active() || rollout.observed_generation < workload.generation {
            return false;
        }
        // A paused or Recreate Deployment keeps its old revision until it creates a new ReplicaSet.
        if rollout.updated_replicas == 0
            && !matches!(rollout.strategy, UpdateStrategy::RestartAt(_))
        {
            return false;
        }
        let pod_hash = self.get_template_hash(pod);
        pod_hash.is_none() || rollout.template_hash.is_none() || pod_hash == rollout.template_hash
    }

    /// Sets `WorkloadEntry::injection` from the newest Pod of the current template, if there is
    /// one.
    pub(super) fn update_injection(&mut self, id: &WorkloadId) {
        let Some(entry) = self.get_workload(id) else {
            return;
        };
        let Some(template) = self.get_workload_template(entry) else {
            return;
        };
        let current_pods = entry
            .pods
            .values()
            .filter(|pod| self.has_current_template(entry, pod));
        let Some(newest_pod) = current_pods.max_by_key(|pod| pod.created_at) else {
            return;
        };
        let mut injection = None;
        if has_injected_references(&newest_pod.template, template) {
            injection = Some(Box::new(Injection {
                pod_template: newest_pod.template.clone(),
                workload_template: template.clone(),
            }));
        }
        if let Some(entry) = self.workloads.get_mut(id) {
            entry.injection = injection;
        }
    }

    /// Whether `pod` contradicts `WorkloadEntry::injection`. This spares most Pod events the scan
    /// of all Pods in [`Self::update_injection`].
    pub(super) fn contradicts_injection(&self, id: &WorkloadId, pod: &Pod) -> bool {
        let Some(entry) = self.get_workload(id) else {
            return false;
        };
        if !self.has_current_template(entry, pod) {
            return false;
        }
        match &entry.injection {
            Some(injection) => !have_equal_containers(&injection.pod_template, &pod.template),
            None => self
                .get_workload_template(entry)
                .is_some_and(|template| has_injected_references(&pod.template, template)),
        }
    }
}

fn have_equal_containers(left: &Template, right: &Template) -> bool {
    let left_fingerprints = left
        .containers
        .iter()
        .map(|container| container.fingerprint);
    let right_fingerprints = right
        .containers
        .iter()
        .map(|container| container.fingerprint);
    left_fingerprints.eq(right_fingerprints)
}

/// The root CA ConfigMap does not count: admission adds it to nearly every Pod, and it is never
/// reported as missing.
fn has_injected_references(pod_template: &Template, workload_template: &Template) -> bool {
    let is_added = |source: &SourceId| {
        source.name != ROOT_CA_CONFIG_MAP && !workload_template.uses_source(source)
    };
    pod_template.sources.iter().any(is_added)
        || count_references(pod_template) > count_references(workload_template)
}

fn count_references(template: &Template) -> usize {
    let mut reference_count = 0;
    for container in &template.containers {
        let references = container
            .list_env_references()
            .chain(container.list_file_references());
        reference_count += references
            .filter(|(reference, _)| reference.source.name != ROOT_CA_CONFIG_MAP)
            .count();
    }
    reference_count
}

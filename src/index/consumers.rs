//! Which workloads use which sources, by reference counting.

use std::sync::Arc;

use super::{
    AffectedObjects, NamespaceIndex,
    workload_entry::{SourceRefCount, WorkloadEntry},
};
use crate::{
    api::id::{SourceId, WorkloadId},
    state::{AttemptEntry, NamespaceAttempts},
};

impl NamespaceIndex {
    /// Counts one more reference from the workload `id` to each of `sources`.
    pub(super) fn add_source_refs(
        &mut self,
        id: &Arc<WorkloadId>,
        sources: &[SourceId],
        affected: &mut AffectedObjects,
    ) {
        affected.add_workload(id);
        for source in sources {
            let refs = &mut self.workloads.entry(id.clone()).or_default().source_refs;
            match refs.binary_search_by(|other| other.source.cmp(source)) {
                Ok(index) => refs[index].count += 1,
                Err(index) => {
                    refs.insert(
                        index,
                        SourceRefCount {
                            source: source.clone(),
                            count: 1,
                        },
                    );
                    let consumers = self.consumers.entry(source.clone()).or_default();
                    consumers.insert(consumers.partition_point(|other| other < id), id.clone());
                }
            }
        }
    }

    /// Reverses [`Self::add_source_refs`]. Add the new references first, so that a deleted source
    /// that is in both lists stays indexed.
    pub(super) fn remove_source_refs(
        &mut self,
        id: &Arc<WorkloadId>,
        sources: &[SourceId],
        affected: &mut AffectedObjects,
    ) {
        affected.add_workload(id);
        for source in sources {
            let Some(entry) = self.workloads.get_mut(id) else {
                return;
            };
            let refs = &mut entry.source_refs;
            let Ok(index) = refs.binary_search_by(|other| other.source.cmp(source)) else {
                continue;
            };
            refs[index].count -= 1;
            if refs[index].count == 0 {
                refs.remove(index);
                self.remove_consumer(source, id, affected);
            }
        }
    }

    fn remove_consumer(
        &mut self,
        source: &SourceId,
        id: &Arc<WorkloadId>,
        affected: &mut AffectedObjects,
    ) {
        if let Some(consumers) = self.consumers.get_mut(source) {
            if let Ok(index) = consumers.binary_search(id) {
                consumers.remove(index);
            }
            if consumers.is_empty() {
                self.consumers.remove(source);
            }
        }
        if self.get_config_rollout(source).is_some() {
            affected.add_source(source);
        }
        self.remove_source_if_unused(source);
    }

    pub(super) fn remove_workload_if_empty(&mut self, id: &WorkloadId) {
        if self.get_workload(id).is_some_and(WorkloadEntry::is_empty) {
            self.workloads.remove(id);
        }
    }

    /// Resolves the Reloader annotations of the workload `id` to the sources that they list.
    pub(super) fn resolve_listed_sources(
        &mut self,
        id: &Arc<WorkloadId>,
        affected: &mut AffectedObjects,
    ) {
        self.regex_workloads.remove(id);
        let entry = &self.workloads[id];
        let mut sources = Vec::new();
        // The Pods of a deleted workload still have its template's annotations, but list nothing.
        let has_owner = entry.workload.is_some() || entry.merged_policy.is_some();
        if has_owner && let Some(reloader) = entry.get_reloader_policy() {
            sources.extend(reloader.list_named_sources());
            if reloader.has_regex() {
                let oldest_pod_at = entry.pods.values().map(|pod| pod.created_at).min();
                for (source_id, source) in &self.sources {
                    // A deleted source is released with the last Pod that may have read it.
                    let is_in_use = !source.is_deleted()
                        || oldest_pod_at
                            .is_some_and(|time| time <= source.ledger.get_latest().written_at);
                    if is_in_use && reloader.lists_source(source_id) {
                        sources.push(source_id.clone());
                    }
                }
                self.regex_workloads.insert(id.clone());
            }
        }
        self.add_source_refs(id, &sources, affected);
        let entry = self.workloads.entry(id.clone()).or_default();
        let previous_sources = std::mem::replace(&mut entry.listed_sources, sources);
        self.remove_source_refs(id, &previous_sources, affected);
    }

    /// Adds a new `source` to the workloads whose regular expressions match its name.
    pub(super) fn add_to_matching_workloads(
        &mut self,
        source: &SourceId,
        affected: &mut AffectedObjects,
    ) {
        let mut matching_ids = Vec::new();
        for id in &self.regex_workloads {
            let entry = &self.workloads[id];
            let is_match = entry
                .get_reloader_policy()
                .is_some_and(|reloader| reloader.lists_source(source));
            if is_match && !entry.lists_source(source) {
                matching_ids.push(id.clone());
            }
        }
        for id in matching_ids {
            self.add_source_refs(&id, std::slice::from_ref(source), affected);
            self.workloads
                .entry(id)
                .or_default()
                .listed_sources
                .push(source.clone());
        }
    }

    /// Updates what the index retains for the attempts of the workload `id`, after those have
    /// changed. This removes the workload's entry if nothing is left in it.
    pub fn handle_attempt_change(
        &mut self,
        id: &Arc<WorkloadId>,
        attempts: &NamespaceAttempts,
        affected: &mut AffectedObjects,
    ) {
        if attempts.get(id).is_empty() {
            self.release_last_pod_template(id, affected);
        }
        self.update_retained_sources(id, attempts, affected);
    }

    pub(super) fn release_last_pod_template(
        &mut self,
        id: &Arc<WorkloadId>,
        affected: &mut AffectedObjects,
    ) {
        if let Some(entry) = self.workloads.get_mut(id)
            && let Some(template) = entry.last_pod_template.take()
        {
            self.remove_source_refs(id, &template.sources, affected);
            self.remove_workload_if_empty(id);
        }
    }

    /// Keeps the workload `id` a consumer of its injected sources and, while it has no Pod, of its
    /// attempts' sources. Call it after a change to its Pods, its spec or its attempts.
    pub(super) fn update_retained_sources(
        &mut self,
        id: &Arc<WorkloadId>,
        attempts: &NamespaceAttempts,
        affected: &mut AffectedObjects,
    ) {
        let Some(entry) = self.workloads.get_mut(id) else {
            return;
        };
        let sources = list_retained_sources(entry, attempts.get(id));
        if *sources != *entry.retained_sources {
            let previous_sources =
                std::mem::replace(&mut entry.retained_sources, sources.as_slice().into());
            self.add_source_refs(id, &sources, affected);
            self.remove_source_refs(id, &previous_sources, affected);
        }
        self.remove_workload_if_empty(id);
    }
}

fn list_retained_sources(entry: &WorkloadEntry, attempts: &AttemptEntry) -> Vec<SourceId> {
    let mut sources = Vec::new();
    if let Some(injection) = &entry.injection {
        for source in &injection.pod_template.sources {
            if !injection.workload_template.uses_source(source) {
                sources.push(source.clone());
            }
        }
    }
    for attempt in attempts.iter() {
        // An unwatched owner may have been deleted, so it is awaited only until it has once
        // replaced its Pods.
        let is_awaited = entry.workload.is_some() || attempt.phase.get_soak().is_none();
        if is_awaited && entry.pods.values().all(|pod| pod.is_evicted()) {
            sources.extend(
                attempt
                    .revisions
                    .iter()
                    .map(|delivered| delivered.source.clone()),
            );
        }
    }
    sources
}

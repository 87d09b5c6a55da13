//! The connected component of a target, in the graph of followed sources and their workloads.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{context::PlanContext, requeue::Requeue, selection};
use crate::{
    api::id::{SourceId, WorkloadId},
    index::{ReconcileTarget, Source, WorkloadEntry},
};

/// The sources and workloads whose decisions depend on each other.
#[derive(Default)]
pub struct Component<'a> {
    pub followed: BTreeMap<&'a SourceId, &'a Source>,
    /// Sources that have a ConfigRollout and are no longer followed.
    pub unfollowed: Vec<&'a SourceId>,
    /// Sources that cannot be followed, because another source has their ConfigRollout's name.
    pub name_conflicts: Vec<&'a SourceId>,
    pub workloads: BTreeMap<&'a Arc<WorkloadId>, &'a WorkloadEntry>,
}

/// A depth-first search.
struct ComponentSearch<'c, 'a> {
    context: &'c PlanContext<'a>,
    component: Component<'a>,
    source_stack: Vec<&'a SourceId>,
    visited_sources: BTreeSet<&'a SourceId>,
}

/// Everything that is connected to `target`.
pub fn find_component<'a>(
    context: &PlanContext<'a>,
    target: &ReconcileTarget,
    requeue: &mut Requeue,
) -> Component<'a> {
    let namespace = context.namespace;
    let mut search = ComponentSearch::new(context);
    match target {
        ReconcileTarget::Workload(id) => search.add_workload_by_id(id),
        ReconcileTarget::Source(id) => {
            if let Some((id, _)) = namespace.get_source_with_id(id) {
                search.source_stack.push(id);
            } else if let Some(config_rollout) = namespace.get_config_rollout(id) {
                search.source_stack.push(&config_rollout.source);
            }
            // A source that is not followed can still be missing, or override a key of one that is.
            for (workload_id, entry) in namespace.list_consumers(id) {
                if entry
                    .list_sources()
                    .any(|id| namespace.get_config_rollout(id).is_some())
                {
                    search.add_workload(workload_id, entry);
                }
            }
        }
    }
    while let Some(source_id) = search.add_next_source(requeue) {
        for (workload_id, entry) in namespace.list_consumers(source_id) {
            search.add_workload(workload_id, entry);
        }
    }
    search.component
}

/// The workloads `ids` and their sources, without the other workloads of those sources.
pub fn collect_workloads<'a, 'i>(
    context: &PlanContext<'a>,
    ids: impl Iterator<Item = &'i WorkloadId>,
    requeue: &mut Requeue,
) -> Component<'a> {
    let mut search = ComponentSearch::new(context);
    for id in ids {
        search.add_workload_by_id(id);
    }
    while search.add_next_source(requeue).is_some() {}
    search.component
}

impl<'c, 'a> ComponentSearch<'c, 'a> {
    fn new(context: &'c PlanContext<'a>) -> Self {
        Self {
            context,
            component: Component::default(),
            source_stack: Vec::new(),
            visited_sources: BTreeSet::new(),
        }
    }

    fn add_workload_by_id(&mut self, id: &WorkloadId) {
        if let Some((id, entry)) = self.context.namespace.get_workload_with_id(id) {
            self.add_workload(id, entry);
        }
    }

    fn add_workload(&mut self, id: &'a Arc<WorkloadId>, entry: &'a WorkloadEntry) {
        if self.component.workloads.insert(id, entry).is_some() {
            return;
        }
        let namespace = self.context.namespace;
        for source_id in entry.list_sources() {
            let is_connected = namespace.get_config_rollout(source_id).is_some()
                || namespace.get_source(source_id).is_some_and(|source| {
                    selection::find_opt_in(self.context, entry, source_id, source).is_some()
                });
            if is_connected {
                self.source_stack.push(source_id);
            }
        }
    }

    /// Adds the next source on the stack that belongs in the component, and returns it.
    fn add_next_source(&mut self, requeue: &mut Requeue) -> Option<&'a SourceId> {
        let namespace = self.context.namespace;
        while let Some(id) = self.source_stack.pop() {
            if !self.visited_sources.insert(id) {
                continue;
            }
            let config_rollout =
                namespace.get_config_rollout_by_name(&id.get_config_rollout_name());
            let name_owner = config_rollout.map(|config_rollout| &config_rollout.source);
            let followed_source = namespace
                .get_source(id)
                .filter(|source| selection::is_followed(self.context, id, source, requeue));
            match followed_source {
                Some(_) if name_owner.is_some_and(|owner| owner != id) => {
                    self.component.name_conflicts.push(id)
                }
                Some(source) => {
                    self.component.followed.insert(id, source);
                }
                None if name_owner == Some(id) => self.component.unfollowed.push(id),
                None => continue,
            }
            return Some(id);
        }
        None
    }
}

//! Stores the changes of the model in the fake cluster.

use std::collections::BTreeSet;

use configrollout::time::Time;

use super::Simulation;
use crate::{
    fake_cluster::ObjectId,
    properties::model::{ObjectKey, SOURCES},
};

#[derive(PartialEq)]
pub(super) struct ObjectState {
    key: ObjectKey,
    state_hash: u64,
}

/// One stored write to a source.
pub(super) struct SourceWrite {
    pub source: usize,
    pub resource_version: u64,
    pub written_at: Time,
    /// Whether `managedFields` shows the time of this write.
    pub is_dated: bool,
    /// The latest time in `managedFields`. `None` for a deletion.
    modified_at: Option<Time>,
}

impl Simulation {
    /// Stores the objects whose state has changed, and then deletes those that the model lacks.
    pub(super) fn sync_model(&mut self) {
        let mut states = Vec::new();
        let mut changed_objects = Vec::new();
        for object in self.model.list_objects() {
            let state = ObjectState {
                key: object.get_key(),
                state_hash: object.compute_state_hash(),
            };
            // An unchanged object usually has the same index as before, which avoids the search.
            let is_unchanged = self.synced_states.get(states.len()) == Some(&state)
                || self.synced_states.contains(&state);
            if !is_unchanged {
                changed_objects.push((state.key, self.model.build_json(&object)));
            }
            states.push(state);
        }
        if states == self.synced_states {
            return;
        }
        let deleted_ids: BTreeSet<_> = self
            .synced_states
            .iter()
            .filter(|old| states.iter().all(|new| new.key != old.key))
            .map(|old| old.key.get_id())
            .collect();
        self.synced_states = states;

        for (key, object) in changed_objects {
            let id = key.get_id();
            self.cluster.put_object(&id, object);
            self.record_source_write(&id);
        }
        for id in deleted_ids {
            self.cluster.delete_object(&id);
            self.record_source_write(&id);
        }
    }

    /// Records the latest write of the cluster, which was to `id`, if that is a source.
    fn record_source_write(&mut self, id: &ObjectId) {
        let Some(source) = SOURCES.iter().position(|source| source.plural == id.plural) else {
            return;
        };
        let state = &self.model.sources[source];
        let modified_at = state.exists.then(|| state.get_modified_time());
        let previous_write = self
            .source_writes
            .iter()
            .rfind(|write| write.source == source);
        let previous_modified_at = previous_write.and_then(|write| write.modified_at);
        self.source_writes.push(SourceWrite {
            source,
            resource_version: self.cluster.get_resource_version(),
            written_at: self.cluster.now,
            // `None` is less than any time, so a creation is dated and a deletion is not.
            is_dated: modified_at > previous_modified_at,
            modified_at,
        });
    }
}

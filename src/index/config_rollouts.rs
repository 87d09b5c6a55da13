//! Updates of ConfigRollouts.

use super::{AffectedObjects, EventContext, NamespaceIndex};
use crate::{
    api::{crd::describe_operator, id::SourceId},
    intern::Name,
    ledger::ResetReason,
    model::config_rollout::ConfigRolloutEntry,
};

impl NamespaceIndex {
    pub(super) fn apply_config_rollout(
        &mut self,
        name: Name,
        mut entry: Box<ConfigRolloutEntry>,
        context: &EventContext,
        affected: &mut AffectedObjects,
    ) {
        if let Some(previous) = self.config_rollouts.get(&name) {
            // The response to a write can arrive before the watch events that precede it.
            if entry.resource_version <= previous.resource_version && !context.origin.is_list() {
                return;
            }
            if context.is_restored {
                let own_writer =
                    describe_operator(&context.settings.instance, &context.settings.own_namespace);
                entry.merge_previous(previous, &own_writer, context.now);
            }
            affected.add_source(&previous.source);
        }
        if context.is_restored && entry.get_unsupported_ledger_version().is_none() {
            entry.ledger = None;
        }
        affected.add_source(&entry.source);
        self.config_rollouts.insert(name, entry);
    }

    /// Once the ledgers are restored the entry stays, so that the object is recreated with its
    /// spec.
    pub(super) fn delete_config_rollout(
        &mut self,
        name: &Name,
        context: &EventContext,
        affected: &mut AffectedObjects,
    ) {
        let Some(entry) = self.config_rollouts.get_mut(name) else {
            return;
        };
        affected.add_source(&entry.source);
        if !context.is_restored {
            self.config_rollouts.remove(name);
            return;
        }
        if entry.get_unsupported_ledger_version().is_some()
            && let Some(source) = self.sources.get_mut(&entry.source)
        {
            source
                .ledger
                .reset_after_loss(entry.get_highest_revision(), Some(ResetReason::Deleted));
        }
        entry.uid = None;
        entry.ledger = None;
    }

    /// Adds the entry of a ConfigRollout that has yet to be created.
    pub fn insert_config_rollout(&mut self, source: SourceId) {
        let name = source.get_config_rollout_name();
        self.config_rollouts
            .insert(name, Box::new(ConfigRolloutEntry::new(source)));
    }

    /// Removes the entry of a ConfigRollout that does not exist and is not needed.
    pub fn remove_config_rollout(&mut self, source: &SourceId) {
        self.config_rollouts
            .remove(&source.get_config_rollout_name());
        self.remove_source_if_unused(source);
    }

    /// For recording the result of a write ahead of its watch event.
    pub fn get_config_rollout_mut(&mut self, name: &str) -> Option<&mut ConfigRolloutEntry> {
        Some(self.config_rollouts.get_mut(name)?)
    }
}

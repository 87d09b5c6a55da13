//! Commands that someone stopped while they waited in the executor's queue.

use super::{
    Controller,
    command::{Command, Operation},
};
use crate::{api::id::SourceId, index::NamespaceIndex, policy::Mode, time::Time};

impl Controller {
    /// Whether the emergency stop, a suspension or `mode: observe` now forbids `command`.
    pub fn is_command_stopped(&self, command: &Command) -> bool {
        let Some(index) = self.index.get_namespace(&command.namespace) else {
            return false;
        };
        let is_emergency_stop = self.index.get_control_config().is_suspended;
        match &command.operation {
            Operation::Restart(_) | Operation::AnnotatePod { .. } if is_emergency_stop => true,
            Operation::Restart(restart) => {
                let attempts = self.state.attempts.get_namespace(&command.namespace);
                attempts
                    .get(&restart.workload)
                    .pending
                    .as_ref()
                    .is_some_and(|attempt| {
                        attempt
                            .revisions
                            .iter()
                            .any(|delivered| is_source_stopped(index, &delivered.source))
                    })
            }
            _ => false,
        }
    }

    /// Forgets a `command` that was never sent, and reconciles its workload again.
    pub fn cancel_command(&mut self, command: &Command, now: Time) {
        let namespace = &command.namespace;
        let Some(key) = command.operation.get_object_key() else {
            return;
        };
        self.writes.mark_finished(namespace, key.clone());
        if let Operation::Restart(restart) = &command.operation {
            self.state.retries.remove(namespace, &key);
            self.state
                .attempts
                .update(namespace, &restart.workload, |entry| entry.pending = None);
        }
        self.enqueue_written_object(namespace, key, now);
    }
}

fn is_source_stopped(index: &NamespaceIndex, id: &SourceId) -> bool {
    index
        .get_config_rollout(id)
        .is_some_and(|config_rollout| config_rollout.is_suspended)
        || index
            .get_source(id)
            .is_some_and(|source| source.policy.mode == Mode::Observe)
}

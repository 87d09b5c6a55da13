//! The writes that are queued, in flight, or of unknown result.

use std::collections::{HashMap, HashSet};

use super::command::{Command, Operation, RestartCommand};
use crate::{intern::Name, model::object::ObjectKey, state::WorkloadRef};

#[derive(Default)]
pub struct WriteTracker {
    commands: Vec<Command>,
    in_flight: HashSet<WrittenObject>,
    /// Restarts that returned an error, and that the API server may have applied anyway.
    pub unconfirmed_restarts: HashMap<WorkloadRef, RestartCommand>,
}

#[derive(PartialEq, Eq, Hash)]
struct WrittenObject {
    namespace: Name,
    key: ObjectKey,
}

impl WrittenObject {
    fn new(namespace: &Name, key: ObjectKey) -> Self {
        Self {
            namespace: namespace.clone(),
            key,
        }
    }
}

impl WriteTracker {
    /// Drops `operation` if its object has a write in flight. The result of that one causes another
    /// reconcile.
    pub fn enqueue(&mut self, namespace: &Name, operation: Operation) {
        if let Some(key) = operation.get_object_key()
            && !self.in_flight.insert(WrittenObject::new(namespace, key))
        {
            return;
        }
        self.commands.push(Command {
            namespace: namespace.clone(),
            operation,
        });
    }

    pub fn take_commands(&mut self) -> Vec<Command> {
        std::mem::take(&mut self.commands)
    }

    pub fn mark_finished(&mut self, namespace: &Name, key: ObjectKey) {
        self.in_flight.remove(&WrittenObject::new(namespace, key));
    }

    pub fn is_in_flight(&self, namespace: &Name, key: ObjectKey) -> bool {
        self.in_flight.contains(&WrittenObject::new(namespace, key))
    }

    pub fn is_any_config_rollout_in_flight(&self) -> bool {
        self.in_flight
            .iter()
            .any(|object| matches!(object.key, ObjectKey::ConfigRollout(_)))
    }
}

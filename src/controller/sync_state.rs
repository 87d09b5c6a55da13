//! Where the controller may act. It needs the Lease, watches that are up to date, and restored
//! ledgers.

use std::collections::{BTreeMap, HashSet};

use crate::{
    intern::Name,
    model::watch::{ResourceKind, WatchSpec},
    time::Time,
};

/// An index into the controller's watch specs.
pub type WatchId = usize;

/// How far a leader has stored every change in the ledgers. It is recorded in the Lease.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Checkpoint {
    pub time: Time,
    /// The resourceVersion of each watch of sources, by [`WatchSpec::get_id`].
    pub versions: BTreeMap<String, u64>,
}

pub enum Role {
    Standby,
    Leader { predecessor: Checkpoint },
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Scope {
    Cluster,
    Namespace(Name),
}

pub struct SyncState {
    pub role: Role,
    watch_specs: Vec<WatchSpec>,
    /// The watches that are not up to date, each with its error if it has reported one.
    unsynced_watches: BTreeMap<WatchId, Option<String>>,
    /// The scopes whose stored ledgers are restored.
    restored_scopes: HashSet<Scope>,
}

impl Scope {
    pub fn contains(&self, namespace: &Name) -> bool {
        match self {
            Self::Cluster => true,
            Self::Namespace(own) => own == namespace,
        }
    }
}

impl SyncState {
    pub fn new(watch_specs: Vec<WatchSpec>) -> Self {
        Self {
            role: Role::Standby,
            unsynced_watches: (0..watch_specs.len())
                .map(|watch_id| (watch_id, None))
                .collect(),
            watch_specs,
            restored_scopes: HashSet::new(),
        }
    }

    pub fn get_watch_specs(&self) -> &[WatchSpec] {
        &self.watch_specs
    }

    /// The namespaces that depend on a watch. All depend on the control ConfigMap.
    pub fn get_scope(&self, watch_id: WatchId) -> Scope {
        match &self.watch_specs[watch_id] {
            WatchSpec {
                resource: ResourceKind::ControlConfig,
                ..
            }
            | WatchSpec {
                namespace: None, ..
            } => Scope::Cluster,
            WatchSpec {
                namespace: Some(namespace),
                ..
            } => Scope::Namespace(namespace.clone()),
        }
    }

    pub fn is_leader(&self) -> bool {
        matches!(self.role, Role::Leader { .. })
    }

    /// The previous leader's checkpoint. `None` on a standby.
    pub fn get_predecessor(&self) -> Option<&Checkpoint> {
        match &self.role {
            Role::Standby => None,
            Role::Leader { predecessor } => Some(predecessor),
        }
    }

    pub fn mark_interrupted(&mut self, watch_id: WatchId, error: Option<String>) {
        // An unreachable server fails every watch, and one line is enough for that.
        if let Some(message) = &error
            && !self.unsynced_watches.values().any(|other| *other == error)
        {
            tracing::error!("{message}");
        }
        let last_error = self.unsynced_watches.entry(watch_id).or_default();
        if error.is_some() {
            *last_error = error;
        }
    }

    pub fn mark_synced(&mut self, watch_id: WatchId) {
        self.unsynced_watches.remove(&watch_id);
    }

    /// Records that the ledgers are restored in every scope that can be activated.
    pub fn mark_restored(&mut self) {
        for watch_id in 0..self.watch_specs.len() {
            let scope = self.get_scope(watch_id);
            let can_activate = match &scope {
                Scope::Cluster => self.is_leader() && self.are_all_synced(),
                Scope::Namespace(namespace) => self.can_activate(namespace),
            };
            if can_activate
                && matches!(
                    self.watch_specs[watch_id].resource,
                    ResourceKind::ConfigRollouts
                )
            {
                self.restored_scopes.insert(scope);
            }
        }
    }

    pub fn is_watch_synced(&self, watch_id: WatchId) -> bool {
        !self.unsynced_watches.contains_key(&watch_id)
    }

    pub fn are_all_synced(&self) -> bool {
        self.unsynced_watches.is_empty()
    }

    pub fn is_namespace_synced(&self, namespace: &Name) -> bool {
        !self
            .unsynced_watches
            .keys()
            .any(|watch_id| self.get_scope(*watch_id).contains(namespace))
    }

    pub fn is_restored(&self, namespace: &Name) -> bool {
        self.restored_scopes.contains(&Scope::Cluster)
            || self
                .restored_scopes
                .contains(&Scope::Namespace(namespace.clone()))
    }

    /// The breaker and the slots depend on every namespace. So at startup each namespace waits
    /// until the watches of the others have listed or failed.
    pub fn is_starting(&self) -> bool {
        self.restored_scopes.is_empty() && self.unsynced_watches.values().any(Option::is_none)
    }

    pub fn can_activate(&self, namespace: &Name) -> bool {
        self.is_leader() && !self.is_starting() && self.is_namespace_synced(namespace)
    }

    /// Whether the controller may write in `namespace`.
    pub fn is_active(&self, namespace: &Name) -> bool {
        self.can_activate(namespace) && self.is_restored(namespace)
    }

    pub fn has_watch_error(&self) -> bool {
        self.unsynced_watches.values().any(Option::is_some)
    }

    /// Namespaces whose watches fail do not count, as long as another namespace works.
    pub fn check_readiness(&self) -> Result<(), String> {
        if self.are_all_synced() {
            return Ok(());
        }
        let mut failing_scopes = HashSet::new();
        for (watch_id, error) in &self.unsynced_watches {
            if error.is_some() {
                failing_scopes.insert(self.get_scope(*watch_id));
            }
        }
        failing_scopes.remove(&Scope::Cluster);
        let is_in_failing_namespace =
            |watch_id: WatchId| failing_scopes.contains(&self.get_scope(watch_id));
        let has_working_namespace = (0..self.watch_specs.len()).any(|watch_id| {
            self.get_scope(watch_id) != Scope::Cluster && !is_in_failing_namespace(watch_id)
        });
        if has_working_namespace
            && self
                .unsynced_watches
                .keys()
                .copied()
                .all(is_in_failing_namespace)
        {
            return Ok(());
        }
        let first_error = self.unsynced_watches.values().flatten().next();
        Err(first_error.cloned().unwrap_or_else(|| "listing".into()))
    }
}

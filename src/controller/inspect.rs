//! Runs the controller over a listed copy of a cluster, for the plugin's simulation.

use super::{
    Controller,
    sync_state::{Checkpoint, Role, SyncState},
};
use crate::{
    digest::SecretKey,
    index::Index,
    model::watch::list_namespaced_specs,
    settings::Settings,
    state::{ControllerState, circuit_breaker},
};

impl Controller {
    /// A leader whose watches are synced, and whose ledgers are already restored in `index` and
    /// `state`. It does no initial resync, so it reconciles only what later events affect.
    ///
    /// It accepts events for Secrets even if `settings` does not follow them.
    pub fn from_listed_state(
        settings: Settings,
        digest_key: &SecretKey,
        index: Index,
        state: ControllerState,
    ) -> Self {
        let mut sync = SyncState::new(list_namespaced_specs(None, Some(digest_key)).collect());
        sync.role = Role::Leader {
            predecessor: Checkpoint::default(),
        };
        for watch_id in 0..sync.get_watch_specs().len() {
            sync.mark_synced(watch_id);
        }
        sync.mark_restored();

        let mut controller = Self::new(settings, Some(digest_key));
        let resumed_at = index.get_control_config().resumed_at;
        controller.scheduler.was_breaker_open =
            circuit_breaker::is_open(&state.attempts, resumed_at);
        Self {
            index,
            state,
            sync,
            ..controller
        }
    }
}

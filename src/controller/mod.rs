//! The controller: watch events, write results and the time go in, and commands come out. It has no
//! I/O and no clock, so tests and the plugin can run hours of it in milliseconds.
//!
//! Its driver calls [`Controller::handle_watch_event`] and [`Controller::handle_command_result`],
//! then [`Controller::process_next`] until nothing is due, and sends [`Controller::take_commands`].

mod cancellation;
mod command;
mod component_cache;
mod delay_queue;
mod events;
mod inspect;
mod planned_changes;
mod reconcile;
mod reconcile_status;
mod scheduler;
mod slot_queue;
mod sync_state;
mod takeover;
mod warnings;
mod watch_events;
mod write_results;
mod write_tracker;

pub use self::{
    command::{Command, CommandOutput, Event, EventType, Operation, RestartCommand},
    sync_state::{Checkpoint, WatchId},
    takeover::ReplayRequest,
};
use self::{
    events::EventRecorder,
    reconcile_status::StatusTiming,
    scheduler::Scheduler,
    sync_state::{Role, Scope, SyncState},
    takeover::Takeover,
    write_tracker::WriteTracker,
};
use crate::{
    digest::{Digest, SecretKey},
    index::Index,
    model::watch::{WatchSpec, list_watch_specs},
    settings::Settings,
    state::ControllerState,
    status::Transition,
    time::{SECOND, Time},
};

pub struct Controller {
    settings: Settings,
    /// Identifies the key of Secrets' digests.
    digest_key_id: Option<Digest>,
    index: Index,
    state: ControllerState,
    sync: SyncState,
    takeover: Takeover,
    scheduler: Scheduler,
    writes: WriteTracker,
    events: EventRecorder,
    transitions: Vec<Transition>,
}

/// Whether the driver has capacity for more status writes. A queued status only gets out of date.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StatusWrites {
    Allowed,
    Deferred,
}

impl Controller {
    /// A standby whose watches have yet to list. It watches Secrets only if it has a `digest_key`.
    pub fn new(settings: Settings, digest_key: Option<&SecretKey>) -> Self {
        Self {
            sync: SyncState::new(list_watch_specs(&settings, digest_key)),
            settings,
            digest_key_id: digest_key.map(SecretKey::get_id),
            index: Index::default(),
            state: ControllerState::default(),
            takeover: Takeover::default(),
            scheduler: Scheduler::default(),
            writes: WriteTracker::default(),
            events: EventRecorder::default(),
            transitions: Vec::new(),
        }
    }

    pub fn get_settings(&self) -> &Settings {
        &self.settings
    }

    pub fn get_index(&self) -> &Index {
        &self.index
    }

    pub fn get_state(&self) -> &ControllerState {
        &self.state
    }

    /// The watches that the driver must run. A [`WatchId`] is an index into these.
    pub fn get_watch_specs(&self) -> &[WatchSpec] {
        self.sync.get_watch_specs()
    }

    /// Allows writes. `predecessor` is how far the previous leader had stored every change.
    pub fn become_leader(&mut self, predecessor: Checkpoint, now: Time) {
        self.sync.role = Role::Leader { predecessor };
        self.activate_namespaces(&Scope::Cluster, now);
    }

    pub fn become_standby(&mut self) {
        self.sync.role = Role::Standby;
    }

    /// The error says why the watches are not up to date.
    pub fn check_readiness(&self) -> Result<(), String> {
        self.sync.check_readiness()
    }

    /// Whether a watch has reported an error, as opposed to still listing or catching up.
    pub fn has_watch_error(&self) -> bool {
        self.sync.has_watch_error()
    }

    /// When [`Self::process_next`] next has something to do, which may be in the past.
    pub fn get_next_due_time(&self, status_writes: StatusWrites) -> Option<Time> {
        self.scheduler.get_next_due_time(status_writes)
    }

    /// Does one piece of work that is due, and returns whether there was one.
    pub fn process_next(&mut self, now: Time, status_writes: StatusWrites) -> bool {
        if let Some(request) = self.scheduler.reconcile_queue.pop_due(now) {
            self.reconcile_workloads(&request, now);
        } else if status_writes == StatusWrites::Allowed
            && let Some(request) = self.scheduler.status_queue.peek_due(now).cloned()
        {
            self.reconcile_status(&request, StatusTiming::RateLimited, now);
        } else {
            return self.scheduler.resync_next_namespace(&self.index, now);
        }
        true
    }

    /// Writes every pending status at once, so that the next leader finds complete ledgers.
    pub fn flush_statuses(&mut self, now: Time) {
        while let Some(request) = self.scheduler.status_queue.peek().cloned() {
            self.reconcile_status(&request, StatusTiming::Immediate, now);
        }
    }

    /// Whether the stored ledgers have every change so far.
    pub fn has_stored_all_changes(&self, now: Time) -> bool {
        self.sync.is_leader()
            && self.sync.are_all_synced()
            && !self.takeover.is_replaying()
            && self.scheduler.status_queue.peek().is_none()
            && self
                .get_next_due_time(StatusWrites::Deferred)
                .is_none_or(|due_at| due_at > now + SECOND)
            && !self.writes.is_any_config_rollout_in_flight()
    }

    /// The writes to make, in order. Each needs its [`Self::handle_command_result`].
    pub fn take_commands(&mut self) -> Vec<Command> {
        self.writes.take_commands()
    }

    /// The replays to run. No ledger is restored until each has had its
    /// [`Self::handle_replay_result`].
    pub fn take_replay_requests(&mut self) -> Vec<ReplayRequest> {
        self.takeover.take_requests()
    }

    /// What has happened since the last call, for the metrics.
    pub fn take_transitions(&mut self) -> Vec<Transition> {
        std::mem::take(&mut self.transitions)
    }
}

//! The event loop, which passes watch events, results and the time to the controller, and the
//! controller's commands to the executor.

use std::time::Duration;

use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep, timeout},
};

use super::{
    leader_election::{LeaderElection, LeaseLost, Term},
    metrics::Metrics,
    replay::{ReplayResult, ReplayRunner},
    server::{HEARTBEAT_INTERVAL, Health},
    signal::ShutdownSignal,
};
use crate::{
    client::{ApiClient, watch::run_watcher},
    controller::{Checkpoint, Controller, StatusWrites, WatchId},
    executor::{CommandResult, Executor},
    ledger::MAX_WATCH_LAG,
    model::watch::WatchEvent,
    time::Time,
};

/// The watchers block while this many events are waiting for the controller.
const EVENT_CHANNEL_CAPACITY: usize = 64;
/// A replica whose watches have failed for this long stops acquiring and renewing the Lease.
const IMPAIRMENT_TIMEOUT: Duration = Duration::from_secs(10);
/// The minimum time between two checkpoints.
const CHECKPOINT_INTERVAL: Duration = Duration::from_millis(250);
/// The timeout for storing the ledgers during shutdown.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(1);
/// The delay after a failed write during shutdown. A backoff would leave too few retries within
/// [`SHUTDOWN_TIMEOUT`].
const SHUTDOWN_RETRY_DELAY: Duration = Duration::from_millis(200);
/// During shutdown, work that is due within this time runs immediately.
const SHUTDOWN_LOOKAHEAD: Duration = Duration::from_millis(200);

pub struct EventLoop {
    client: ApiClient,
    controller: Controller,
    executor: Executor,
    election: LeaderElection,
    replays: ReplayRunner,
    metrics: Metrics,
    health: watch::Sender<Health>,
    watch_events: mpsc::Receiver<(WatchId, WatchEvent)>,
    source_watches: Vec<SourceWatch>,
    /// Since when a watch error has made this replica unready.
    watch_failing_since: Option<Instant>,
    is_leader: bool,
    is_synced: bool,
}

/// The progress of a watch of ConfigMaps or Secrets.
struct SourceWatch {
    /// Its key in [`Checkpoint::versions`].
    id: String,
    /// The resourceVersion that its events have reached.
    sent_version: watch::Receiver<u64>,
}

impl EventLoop {
    /// Spawns a watcher for each of the controller's watch specs.
    pub fn new(
        client: ApiClient,
        controller: Controller,
        metrics: Metrics,
        health: watch::Sender<Health>,
    ) -> Self {
        let (event_sender, watch_events) = mpsc::channel(EVENT_CHANNEL_CAPACITY);
        let mut source_watches = Vec::new();
        for (watch_id, spec) in controller.get_watch_specs().iter().enumerate() {
            let (version_sender, sent_version) = watch::channel(0);
            tokio::spawn(run_watcher(
                client.clone(),
                spec.clone(),
                watch_id,
                event_sender.clone(),
                version_sender,
            ));
            if spec.resource.get_source_kind().is_some() {
                let id = spec.get_id();
                source_watches.push(SourceWatch { id, sent_version });
            }
        }
        Self {
            executor: Executor::new(client.clone()),
            election: LeaderElection::new(client.clone(), controller.get_settings()),
            replays: ReplayRunner::new(client.clone()),
            client,
            controller,
            metrics,
            health,
            watch_events,
            source_watches,
            watch_failing_since: None,
            is_leader: false,
            is_synced: false,
        }
    }

    pub async fn run_until(mut self, mut shutdown: ShutdownSignal) -> Result<(), LeaseLost> {
        let mut event_batch = Vec::new();
        loop {
            self.start_election_if_ready();
            let idle_timeout = self.run_iteration();
            if self.watch_events.is_empty() {
                self.advance_checkpoint();
            }
            tokio::select! {
                biased;
                () = shutdown.wait_for_signal() => break,
                Some(CommandResult { command, result }) = self.executor.wait_for_result() => {
                    self.controller.handle_command_result(command, result, self.client.now());
                }
                ReplayResult { request, versions } = self.replays.wait_for_result() => {
                    self.controller.handle_replay_result(&request, versions, self.client.now());
                }
                _ = self.watch_events.recv_many(&mut event_batch, EVENT_CHANNEL_CAPACITY) => {
                    let now = self.client.now();
                    for (watch_id, event) in event_batch.drain(..) {
                        self.controller.handle_watch_event(watch_id, event, now);
                    }
                }
                result = self.election.wait_for_term_change() => result?,
                () = sleep_or_yield(idle_timeout) => {}
            }
        }
        self.shut_down().await;
        Ok(())
    }

    /// A replica that cannot watch must not take the Lease from one that can.
    fn start_election_if_ready(&mut self) {
        if self.controller.get_settings().leader_elect
            && !self.election.is_started()
            && self.controller.check_readiness().is_ok()
        {
            self.election.start_elector();
        }
    }

    /// Does one step of work, and returns the time until the next one is due.
    fn run_iteration(&mut self) -> Duration {
        let term = self.election.get_term();
        let now = self.client.now();
        let remaining_term = term.as_ref().and_then(Term::get_remaining_time);
        let is_leader = remaining_term.is_some() || !self.controller.get_settings().leader_elect;
        self.executor
            .set_deadline(term.as_ref().map(|term| term.deadline));
        if is_leader && !self.is_leader {
            self.become_leader(term.as_ref(), now);
        } else if !is_leader && self.is_leader {
            self.become_standby();
        }
        self.update_health();

        self.replays
            .start_replays(self.controller.take_replay_requests());
        self.controller
            .process_next(now, self.executor.get_status_capacity());
        self.dispatch_output();

        let time_until_due = self
            .controller
            .get_next_due_time(self.executor.get_status_capacity())
            .map(|due_at| due_at.duration_since(self.client.now()));
        [
            time_until_due,
            remaining_term,
            self.executor.get_next_timeout(),
        ]
        .into_iter()
        .flatten()
        .fold(HEARTBEAT_INTERVAL, Duration::min)
    }

    /// `term` is `None` without `--leader-elect`.
    fn become_leader(&mut self, term: Option<&Term>, now: Time) {
        let predecessor = match term {
            Some(term) => {
                tracing::info!("leading");
                Checkpoint::clone(&term.predecessor)
            }
            None => Checkpoint::default(),
        };
        self.is_leader = true;
        self.controller.become_leader(predecessor, now);
    }

    fn become_standby(&mut self) {
        if self.election.is_impaired() {
            tracing::warn!("cannot watch, so no longer writing");
        } else {
            tracing::warn!("cannot renew the Lease, so no longer writing");
        }
        self.is_leader = false;
        self.controller.become_standby();
    }

    /// Publishes this replica's state to the metrics, the leader election and the probes.
    fn update_health(&mut self) {
        let readiness = self.controller.check_readiness();
        if readiness.is_ok() && !self.is_synced {
            tracing::info!("synced");
        }
        self.is_synced = readiness.is_ok();
        self.metrics.leader.set(self.is_leader.into());
        self.metrics.synced.set(self.is_synced.into());

        if !self.is_synced && self.controller.has_watch_error() {
            self.watch_failing_since.get_or_insert_with(Instant::now);
        } else {
            self.watch_failing_since = None;
        }
        let is_impaired = self
            .watch_failing_since
            .is_some_and(|since| since.elapsed() >= IMPAIRMENT_TIMEOUT);
        self.election
            .update_replica(|replica| replica.is_impaired = is_impaired);
        self.health.send_replace(Health::new(readiness));
    }

    /// Passes the controller's transitions to the metrics, and its commands to the executor.
    fn dispatch_output(&mut self) {
        for transition in self.controller.take_transitions() {
            self.metrics.record_transition(transition);
        }
        for command in self.controller.take_commands() {
            self.executor.enqueue(command);
        }
        let stopped_commands = self
            .executor
            .start_pending(|command| self.controller.is_command_stopped(command));
        for command in stopped_commands {
            self.controller.cancel_command(&command, self.client.now());
        }
    }

    /// Records how far the stored ledgers are complete, for the next renewal of the Lease.
    /// `watch_events` must be empty, or `sent_version` would be ahead of the controller.
    fn advance_checkpoint(&mut self) {
        let now = self.client.now();
        let time = now - MAX_WATCH_LAG;
        if time >= self.election.get_checkpoint_time() + CHECKPOINT_INTERVAL
            && self.controller.has_stored_all_changes(now)
        {
            let versions = self
                .source_watches
                .iter()
                .map(|watch| (watch.id.clone(), *watch.sent_version.borrow()))
                .collect();
            self.election
                .update_replica(|replica| replica.checkpoint = Checkpoint { time, versions });
        }
    }

    async fn shut_down(mut self) {
        if self.is_leader
            && timeout(SHUTDOWN_TIMEOUT, self.flush_writes())
                .await
                .is_err()
        {
            tracing::warn!(
                "shutting down with writes in flight; the next leader will detect their results"
            );
        }
        // This aborts the writes in flight, which must end before another replica can lead.
        drop(self.executor);
        self.election.release_lease().await;
    }

    /// Stores the ledgers, and returns when no write is in flight.
    async fn flush_writes(&mut self) {
        loop {
            self.controller.flush_statuses(self.client.now());
            self.dispatch_output();
            let Some(CommandResult { command, result }) = self.executor.wait_for_result().await
            else {
                return;
            };
            let retry_delay = match &result {
                Ok(_) => None,
                Err(error) => Some(error.retry_after.unwrap_or(SHUTDOWN_RETRY_DELAY)),
            };
            self.controller
                .handle_command_result(command, result, self.client.now());
            if let Some(retry_delay) = retry_delay {
                sleep(retry_delay).await;
            }
            // The result may change a ledger, which then needs another status write.
            while self.controller.process_next(
                self.client.now() + SHUTDOWN_LOOKAHEAD,
                StatusWrites::Deferred,
            ) {}
        }
    }
}

/// tokio rounds a sleep up to its next millisecond tick, which would delay work that is due.
async fn sleep_or_yield(duration: Duration) {
    if duration.is_zero() {
        tokio::task::yield_now().await;
    } else {
        sleep(duration).await;
    }
}

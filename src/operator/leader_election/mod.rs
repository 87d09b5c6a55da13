//! Leader election on a Lease.
//!
//! kube has none, and kube-lease-manager keeps reporting leadership while the API server is
//! unreachable. Here every update of the Lease carries the resourceVersion that was read, and a
//! [`Term`] has a deadline that only a renewal extends. Only durations on the local clock are
//! compared, so the replicas' clocks need not agree.

mod checkpoint;
mod decision;
mod elector;

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{oneshot, watch},
    task::JoinHandle,
    time::Instant,
};

use self::elector::Elector;
use crate::{client::ApiClient, controller::Checkpoint, settings::Settings, time::Time};

/// A standby acquires the Lease once it has not changed for this long.
const LEASE_DURATION: Duration = Duration::from_secs(15);
/// A leader stops writing this long after it sent its last successful renewal, which is 5 s before
/// [`LEASE_DURATION`] elapses.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
/// The delay between a leader's renewals.
const RENEW_INTERVAL: Duration = Duration::from_secs(2);
/// The delay between a standby's reads of the Lease, and the default delay after an error.
const RETRY_PERIOD: Duration = Duration::from_millis(500);

/// The period in which this replica may write.
#[derive(Clone)]
pub struct Term {
    pub deadline: Instant,
    /// How far the previous leaders had stored every change.
    pub predecessor: Arc<Checkpoint>,
}

/// The event loop's input to the election.
#[derive(Default)]
pub struct ReplicaState {
    pub checkpoint: Checkpoint,
    /// The replica's watches are failing. It neither acquires nor renews the Lease, so that another
    /// replica can take over.
    pub is_impaired: bool,
}

/// Another replica may have been the leader since this one was, so this one's state is outdated.
#[derive(Debug, thiserror::Error)]
pub enum LeaseLost {
    #[error("lost Lease {qualified_name} to {holder}")]
    Held {
        qualified_name: String,
        holder: String,
    },
    #[error("lost Lease {qualified_name}, which has since been released or deleted")]
    Vacant { qualified_name: String },
}

/// The event loop's handle to the task that runs the [`Elector`].
pub struct LeaderElection {
    term: watch::Receiver<Option<Term>>,
    replica: watch::Sender<ReplicaState>,
    /// `None` once `task` has taken it.
    elector: Option<Elector>,
    task: Option<ElectorTask>,
}

struct ElectorTask {
    handle: JoinHandle<Result<(), LeaseLost>>,
    /// Dropping it makes the elector release the Lease and return.
    release_signal: oneshot::Sender<()>,
}

impl Term {
    /// `None` once `deadline` has passed.
    pub fn get_remaining_time(&self) -> Option<Duration> {
        let now = Instant::now();
        (now < self.deadline).then(|| self.deadline - now)
    }
}

impl LeaderElection {
    /// Sends no request until [`Self::start_elector`].
    pub fn new(client: ApiClient, settings: &Settings) -> Self {
        let (term_sender, term) = watch::channel(None);
        let replica = watch::Sender::default();
        let elector = Elector::new(client, settings, term_sender, replica.subscribe());
        Self {
            term,
            replica,
            elector: Some(elector),
            task: None,
        }
    }

    pub fn is_started(&self) -> bool {
        self.task.is_some()
    }

    pub fn start_elector(&mut self) {
        if let Some(elector) = self.elector.take() {
            let (release_signal, release_receiver) = oneshot::channel();
            self.task = Some(ElectorTask {
                handle: tokio::spawn(elector.run_until(release_receiver)),
                release_signal,
            });
        }
    }

    /// The latest term, which may have expired. `None` if this replica has never been the leader.
    pub fn get_term(&mut self) -> Option<Term> {
        self.term.borrow_and_update().clone()
    }

    /// Waits until the Lease is acquired, renewed or lost after the last [`Self::get_term`].
    pub async fn wait_for_term_change(&mut self) -> Result<(), LeaseLost> {
        // The channel closes when the elector returns.
        if self.term.changed().await.is_err()
            && let Some(task) = &mut self.task
        {
            let result = (&mut task.handle).await;
            return result.expect("the task is not aborted, and a panic ends the process");
        }
        Ok(())
    }

    pub fn is_impaired(&self) -> bool {
        self.replica.borrow().is_impaired
    }

    pub fn get_checkpoint_time(&self) -> Time {
        self.replica.borrow().checkpoint.time
    }

    pub fn update_replica(&self, update: impl FnOnce(&mut ReplicaState)) {
        self.replica.send_modify(update);
    }

    /// Stops the elector, and waits until it has released the Lease or timed out.
    pub async fn release_lease(self) {
        if let Some(task) = self.task {
            drop(task.release_signal);
            // Losing the Lease during shutdown is not an error.
            let _ = task.handle.await;
        }
    }
}

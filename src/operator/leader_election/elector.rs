//! The task that reads, acquires, renews and releases the Lease.

use std::{sync::Arc, time::Duration};

use futures::TryFutureExt;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::api::{Api, ObjectMeta, PostParams};
use tokio::{
    sync::{oneshot, watch},
    time::{Instant, sleep, timeout},
};

use super::{
    LEASE_DURATION, LeaseLost, RENEW_DEADLINE, RENEW_INTERVAL, RETRY_PERIOD, ReplicaState, Term,
    checkpoint::{advance_checkpoint, read_checkpoint},
    decision::{Candidate, Decision, ObservedLease, StandbyReason, get_holder},
};
use crate::{
    api::{error::ApiError, names::FIELD_MANAGER},
    client::ApiClient,
    settings::Settings,
};

/// The timeout for all requests of one attempt to acquire, renew or release the Lease.
const ATTEMPT_TIMEOUT: Duration = RENEW_INTERVAL.saturating_mul(2);

pub struct Elector {
    client: ApiClient,
    leases: Api<Lease>,
    lease_name: String,
    identity: String,
    last_observed: Option<ObservedLease>,
    last_logged_error: Option<String>,
    term: watch::Sender<Option<Term>>,
    replica: watch::Receiver<ReplicaState>,
}

enum LeaseState {
    Leader,
    Standby,
    Lost(LeaseLost),
}

impl Elector {
    pub fn new(
        client: ApiClient,
        settings: &Settings,
        term: watch::Sender<Option<Term>>,
        replica: watch::Receiver<ReplicaState>,
    ) -> Self {
        Self {
            leases: Api::default_namespaced(client.to_kube_client()),
            client,
            lease_name: settings.lease_name.clone(),
            identity: settings.instance.clone(),
            last_observed: None,
            last_logged_error: None,
            term,
            replica,
        }
    }

    /// Runs until `release_signal` completes, and then releases the Lease. Returns as soon as the
    /// Lease is lost, which closes the `term` channel.
    pub async fn run_until(
        mut self,
        mut release_signal: oneshot::Receiver<()>,
    ) -> Result<(), LeaseLost> {
        loop {
            tokio::select! {
                result = self.run_iteration() => result?,
                _ = &mut release_signal => break,
            }
        }
        // The first attempt may conflict with a renewal that was in flight. If both attempts fail,
        // the Lease expires.
        let release = self.try_release().or_else(|_| self.try_release());
        let _ = timeout(ATTEMPT_TIMEOUT, release).await;
        Ok(())
    }

    /// Makes one attempt, and sleeps until the next one is due.
    async fn run_iteration(&mut self) -> Result<(), LeaseLost> {
        let result = timeout(ATTEMPT_TIMEOUT, self.try_acquire_or_renew())
            .await
            .unwrap_or_else(|_| Err(ApiError::transport("the Lease update timed out")));
        self.log_error_once(result.as_ref().err());
        let delay = match result {
            Ok(LeaseState::Leader) => RENEW_INTERVAL,
            Ok(LeaseState::Standby) => RETRY_PERIOD,
            Ok(LeaseState::Lost(error)) => return Err(error),
            Err(error) => error
                .retry_after
                .unwrap_or(RETRY_PERIOD)
                .min(RENEW_INTERVAL),
        };
        sleep(delay).await;
        Ok(())
    }

    /// Logs `error` unless it is transient or the previous attempt had the same one.
    fn log_error_once(&mut self, error: Option<&ApiError>) {
        let Some(error) = error.filter(|error| !error.is_transient()) else {
            self.last_logged_error = None;
            return;
        };
        if self.last_logged_error.as_ref() != Some(&error.message) {
            tracing::error!(
                "cannot use Lease/{}; grant get, create and update on leases: {error}",
                self.lease_name
            );
            self.last_logged_error = Some(error.message.clone());
        }
    }

    async fn try_acquire_or_renew(&mut self) -> Result<LeaseState, ApiError> {
        // A leader renews without reading. If that fails, the next attempt reads.
        let own_lease = self
            .last_observed
            .take_if(|observed| get_holder(&observed.lease) == Some(&self.identity));
        let lease = match own_lease {
            Some(observed) => observed.lease,
            None => self.fetch_lease().await?,
        };
        let candidate = Candidate {
            identity: &self.identity,
            last_observed: self.last_observed.as_ref(),
            term_deadline: self.term.borrow().as_ref().map(|term| term.deadline),
            is_impaired: self.replica.borrow().is_impaired,
        };
        match candidate.decide_action(&lease, Instant::now()) {
            decision @ (Decision::Acquire | Decision::Renew) => {
                self.claim_lease(lease, &decision).await?;
                Ok(LeaseState::Leader)
            }
            Decision::StandBy(StandbyReason::Held { unchanged_since }) => {
                self.last_observed = Some(ObservedLease {
                    lease,
                    unchanged_since,
                });
                Ok(LeaseState::Standby)
            }
            Decision::StandBy(StandbyReason::Deleted | StandbyReason::Impaired) => {
                Ok(LeaseState::Standby)
            }
            Decision::Lost => Ok(LeaseState::Lost(self.build_lost_error(&lease))),
        }
    }

    /// Writes `lease` with this replica as its holder, and then starts or extends the term.
    async fn claim_lease(&mut self, mut lease: Lease, decision: &Decision) -> Result<(), ApiError> {
        // The term counts from before the request, so it ends before a standby's timer does.
        let sent_at = Instant::now();
        let now = self.get_server_time();
        let previous_spec = lease.spec.take().unwrap_or_default();
        let is_renewal = *decision == Decision::Renew;
        let acquire_time = match previous_spec.acquire_time {
            Some(acquire_time) if is_renewal => acquire_time,
            _ => now.clone(),
        };
        let transition_count = match previous_spec.lease_transitions {
            Some(count) if is_renewal => count,
            Some(count) => count.saturating_add(1),
            None => 0,
        };
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(LEASE_DURATION.as_secs() as i32),
            acquire_time: Some(acquire_time),
            renew_time: Some(now),
            lease_transitions: Some(transition_count),
            ..LeaseSpec::default()
        });
        let predecessor = match &*self.term.borrow() {
            Some(term) => term.predecessor.clone(),
            None => Arc::new(read_checkpoint(&lease)),
        };
        self.last_observed = Some(ObservedLease {
            lease: self.write_lease(lease).await?,
            unchanged_since: sent_at,
        });
        self.term.send_replace(Some(Term {
            deadline: sent_at + RENEW_DEADLINE,
            predecessor,
        }));
        Ok(())
    }

    async fn try_release(&self) -> Result<(), ApiError> {
        let mut lease = self.fetch_lease().await?;
        if get_holder(&lease) == Some(&self.identity) {
            let spec = lease.spec.get_or_insert_default();
            spec.holder_identity = None;
            spec.renew_time = Some(self.get_server_time());
            self.write_lease(lease).await?;
        }
        Ok(())
    }

    /// Returns a Lease with only a name if none exists.
    async fn fetch_lease(&self) -> Result<Lease, ApiError> {
        let lease = self.leases.get_opt(&self.lease_name).await?;
        Ok(lease.unwrap_or_else(|| Lease {
            metadata: ObjectMeta {
                name: Some(self.lease_name.clone()),
                ..ObjectMeta::default()
            },
            spec: None,
        }))
    }

    /// Creates or replaces `lease` with the replica's checkpoint. A concurrent write causes a 409.
    async fn write_lease(&self, mut lease: Lease) -> Result<Lease, ApiError> {
        advance_checkpoint(&mut lease, &self.replica.borrow().checkpoint)?;
        let params = PostParams {
            field_manager: Some(FIELD_MANAGER.into()),
            ..PostParams::default()
        };
        Ok(match lease.metadata.resource_version {
            Some(_) => {
                self.leases
                    .replace(&self.lease_name, &params, &lease)
                    .await?
            }
            None => self.leases.create(&params, &lease).await?,
        })
    }

    fn get_server_time(&self) -> MicroTime {
        MicroTime(self.client.now().to_timestamp())
    }

    fn build_lost_error(&self, lease: &Lease) -> LeaseLost {
        let namespace = self.client.get_default_namespace();
        let qualified_name = format!("{namespace}/{}", self.lease_name);
        match get_holder(lease) {
            Some(holder) => LeaseLost::Held {
                qualified_name,
                holder: holder.into(),
            },
            None => LeaseLost::Vacant { qualified_name },
        }
    }
}

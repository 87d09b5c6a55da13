//! Decides what a replica does with the Lease. It has no I/O and no clock.

use k8s_openapi::api::coordination::v1::Lease;
use tokio::time::Instant;

use super::LEASE_DURATION;

/// A Lease that a replica has read or written.
pub struct ObservedLease {
    pub lease: Lease,
    /// When the replica first observed this `spec`.
    pub unchanged_since: Instant,
}

/// The state of the replica that decides.
pub struct Candidate<'a> {
    pub identity: &'a str,
    pub last_observed: Option<&'a ObservedLease>,
    /// The deadline of its latest term. `None` if it has never been the leader.
    pub term_deadline: Option<Instant>,
    pub is_impaired: bool,
}

#[derive(Debug, PartialEq)]
pub enum Decision {
    Acquire,
    Renew,
    StandBy(StandbyReason),
    /// The candidate has been the leader, and another replica may have been since.
    Lost,
}

#[derive(Debug, PartialEq)]
pub enum StandbyReason {
    /// Another replica holds the Lease, and it has not expired.
    Held {
        unchanged_since: Instant,
    },
    /// The Lease was deleted before it expired, and its holder may still be writing.
    Deleted,
    Impaired,
}

impl Candidate<'_> {
    /// A `lease` without a `spec` stands for one that does not exist.
    pub fn decide_action(&self, lease: &Lease, now: Instant) -> Decision {
        let is_unexpired = |unchanged_since: Instant| now < unchanged_since + LEASE_DURATION;
        let is_missing = lease.spec.is_none();
        if is_missing
            && let Some(observed) = self.last_observed
            && get_holder(&observed.lease).is_some()
            && is_unexpired(observed.unchanged_since)
        {
            return Decision::StandBy(StandbyReason::Deleted);
        }

        let holder = get_holder(lease);
        let is_within_term = self.term_deadline.is_some_and(|deadline| now < deadline);
        // A leader recreates a deleted Lease, but only within its term.
        let is_holder = holder == Some(self.identity) || (is_missing && is_within_term);
        if !is_holder && self.term_deadline.is_some() {
            return Decision::Lost;
        }
        let unchanged_since = match self.last_observed {
            Some(observed) if observed.lease.spec == lease.spec => observed.unchanged_since,
            _ => now,
        };
        if !is_holder && holder.is_some() && is_unexpired(unchanged_since) {
            Decision::StandBy(StandbyReason::Held { unchanged_since })
        } else if self.is_impaired {
            Decision::StandBy(StandbyReason::Impaired)
        } else if is_holder {
            Decision::Renew
        } else {
            Decision::Acquire
        }
    }
}

/// `None` if `holderIdentity` is missing or empty.
pub fn get_holder(lease: &Lease) -> Option<&str> {
    let holder = lease.spec.as_ref()?.holder_identity.as_deref();
    holder.filter(|holder| !holder.is_empty())
}

#[cfg(test)]
mod tests {
    use std::{sync::LazyLock, time::Duration};

    use k8s_openapi::{
        api::coordination::v1::LeaseSpec, apimachinery::pkg::apis::meta::v1::MicroTime,
    };

    use super::{
        Decision::{Acquire, Lost, Renew, StandBy},
        StandbyReason::{Deleted, Held, Impaired},
        *,
    };
    use crate::{operator::leader_election::RENEW_DEADLINE, time::Time};

    const LOCAL: &str = "local";
    const OTHER: &str = "other";
    const NEW_CANDIDATE: Candidate = Candidate {
        identity: LOCAL,
        last_observed: None,
        term_deadline: None,
        is_impaired: false,
    };

    /// The instant `millis` after a fixed origin.
    fn get_instant(millis: u64) -> Instant {
        static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
        *ORIGIN + Duration::from_millis(millis)
    }

    fn build_lease(holder: Option<&str>, renew_millis: i64) -> Lease {
        Lease {
            spec: Some(LeaseSpec {
                holder_identity: holder.map(String::from),
                renew_time: Some(MicroTime(Time::from_millis(renew_millis).to_timestamp())),
                ..LeaseSpec::default()
            }),
            ..Lease::default()
        }
    }

    fn build_held_decision(unchanged_since_millis: u64) -> Decision {
        let unchanged_since = get_instant(unchanged_since_millis);
        StandBy(Held { unchanged_since })
    }

    /// Each case is a name, the Lease as read, the time in milliseconds and the expected decision.
    /// An impaired `candidate` must decide the same, except that it never writes.
    fn assert_decisions(mut candidate: Candidate, cases: &[(&str, Lease, u64, Decision)]) {
        for (name, lease, now_millis, expected) in cases {
            let now = get_instant(*now_millis);
            candidate.is_impaired = false;
            assert_eq!(&candidate.decide_action(lease, now), expected, "{name}");

            candidate.is_impaired = true;
            let expected = match expected {
                Acquire | Renew => &StandBy(Impaired),
                decision => decision,
            };
            let decision = candidate.decide_action(lease, now);
            assert_eq!(&decision, expected, "{name}, impaired");
        }
    }

    #[test]
    fn new_replica_acquires_only_a_lease_without_a_holder() {
        let held = build_lease(Some(OTHER), 0);
        let cases = [
            ("missing", Lease::default(), 0, Acquire),
            ("released", build_lease(None, 0), 0, Acquire),
            ("empty holder", build_lease(Some(""), 0), 0, Acquire),
            ("old renewTime", held, 60_000, build_held_decision(60_000)),
            ("lost response", build_lease(Some(LOCAL), 0), 0, Renew),
        ];
        assert_decisions(NEW_CANDIDATE, &cases);
    }

    #[test]
    fn standby_acquires_a_lease_that_is_released_or_unchanged_for_the_lease_duration() {
        let held = build_lease(Some(OTHER), 0);
        let renewed = build_lease(Some(OTHER), 2000);
        let mut relabeled = held.clone();
        relabeled.metadata.labels = Some([("team".into(), "shop".into())].into());
        let observed = ObservedLease {
            lease: held.clone(),
            unchanged_since: get_instant(0),
        };
        let standby = Candidate {
            last_observed: Some(&observed),
            ..NEW_CANDIDATE
        };
        let cases = [
            ("unexpired", held.clone(), 14_999, build_held_decision(0)),
            ("expired", held, 15_000, Acquire),
            ("expired, relabeled", relabeled, 15_000, Acquire),
            ("renewed", renewed, 15_000, build_held_decision(15_000)),
            ("released", build_lease(None, 1), 1, Acquire),
            ("deleted", Lease::default(), 14_999, StandBy(Deleted)),
            ("deleted, expired", Lease::default(), 15_000, Acquire),
        ];
        assert_decisions(standby, &cases);
    }

    #[test]
    fn leader_renews_unless_another_replica_may_have_held_the_lease() {
        let leader = Candidate {
            term_deadline: Some(get_instant(0) + RENEW_DEADLINE),
            ..NEW_CANDIDATE
        };
        let cases = [
            ("within the term", build_lease(Some(LOCAL), 0), 2000, Renew),
            ("after the term", build_lease(Some(LOCAL), 0), 60_000, Renew),
            ("other holder", build_lease(Some(OTHER), 1), 2000, Lost),
            ("released", build_lease(None, 1), 2000, Lost),
            ("deleted within the term", Lease::default(), 9999, Renew),
            ("deleted after the term", Lease::default(), 10_000, Lost),
        ];
        assert_decisions(leader, &cases);
    }
}

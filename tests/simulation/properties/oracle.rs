//! What the operator may do and report, given what each container has really read. It shares no
//! code with the operator.

use std::time::Duration;

use configrollout::time::Time;

use super::model::{Deployment, Pod, Sources};

/// The documented race window, plus one second for timestamps that are truncated to seconds.
const RACE_WINDOW: Duration = Duration::from_secs(6);
/// The longest time for which a kubelet leaves an outdated file in a volume.
const MAX_VOLUME_LAG: Duration = Duration::from_secs(90);

#[derive(Default)]
pub struct Oracle {
    /// The intervals in which a source was written at a time that nothing records.
    pub undated_intervals: Vec<Interval>,
    /// When a source was written so often that the ledger had to merge recent revisions.
    pub burst_times: Vec<Time>,
    /// How often the user has approved unverified Pods. Each approval may cause a restart that
    /// changes no value.
    pub approval_count: u32,
    pub violations: Vec<String>,
}

/// Includes both `start` and `end`.
#[derive(Clone, Copy)]
pub struct Interval {
    pub start: Time,
    pub end: Time,
}

/// When a container may have read its values, by its real start time and by its reported one.
struct ReadIntervals(Vec<Interval>);

impl Oracle {
    /// A restart requires a stale Pod, or a Pod that is documented to be restarted because it is
    /// indistinguishable from a stale one.
    pub fn check_restart(&mut self, deployment: &Deployment, sources: &Sources, now: Time) {
        let is_justified = deployment.pods.iter().any(|pod| {
            pod.is_stale(sources)
                || self.is_indistinguishable_from_stale(deployment, pod, now)
                || (self.approval_count > 0 && self.may_be_unverified(deployment, pod, now))
        });
        if !is_justified {
            let name = deployment.get_name();
            self.violations
                .push(format!("{name} was restarted at {now} with no stale Pod"));
        }
    }

    /// `Unverified` requires a Pod whose values neither a watch nor a timestamp can establish.
    pub fn check_unverified(&mut self, deployment: &Deployment, now: Time) {
        let mut pods = deployment.pods.iter();
        if !pods.any(|pod| self.may_be_unverified(deployment, pod, now)) {
            let name = deployment.get_name();
            self.violations.push(format!(
                "{name} is Unverified at {now} with no unverifiable Pod"
            ));
        }
    }

    fn is_indistinguishable_from_stale(
        &self,
        deployment: &Deployment,
        pod: &Pod,
        now: Time,
    ) -> bool {
        let reads = ReadIntervals::new(pod, now);
        deployment.change_times.iter().any(|&change_time| {
            let is_older_pod = pod.created_at.truncate_to_second() <= change_time;
            let reported_start = pod.reported_status.started_at;
            let has_unreported_start =
                pod.started_at != reported_start && reported_start <= Some(change_time);
            let is_read_earlier_in_gap = self.undated_intervals.iter().any(|gap| {
                reads.overlaps(gap.start, change_time)
                    && (gap.start..=gap.end).contains(&change_time)
            });
            (is_older_pod && (deployment.kind.reads_files() || has_unreported_start))
                || reads.contains(change_time)
                || is_read_earlier_in_gap
        })
    }

    fn may_be_unverified(&self, deployment: &Deployment, pod: &Pod, now: Time) -> bool {
        let reads = ReadIntervals::new(pod, now);
        // A single change near the container's start is a race, which causes a restart. A
        // transient value requires a second change.
        let later_changes: Vec<_> = deployment
            .change_times
            .iter()
            .filter(|time| **time >= pod.created_at.truncate_to_second())
            .collect();
        let has_transient_value =
            later_changes.len() > 1 && later_changes.iter().any(|time| reads.contains(**time));
        let is_read_in_gap = self
            .undated_intervals
            .iter()
            .any(|gap| reads.overlaps(gap.start, gap.end));
        let is_read_in_burst = self.burst_times.iter().any(|time| reads.contains(*time))
            && !deployment.change_times.is_empty();
        has_transient_value || is_read_in_gap || is_read_in_burst
    }
}

impl ReadIntervals {
    fn new(pod: &Pod, now: Time) -> Self {
        let lag = if pod.kind.reads_files() {
            RACE_WINDOW + MAX_VOLUME_LAG
        } else {
            RACE_WINDOW
        };
        let created_at = pod.created_at.truncate_to_second();
        let mut intervals = Vec::new();
        for started_at in [pod.started_at, pod.reported_status.started_at] {
            let end = started_at.unwrap_or(now);
            let start = (end - lag).max(created_at);
            intervals.push(Interval { start, end });
        }
        if pod.kind.reads_files() {
            intervals.push(Interval {
                start: created_at,
                end: created_at,
            });
        }
        Self(intervals)
    }

    /// Both start times are truncated to seconds.
    fn overlaps(&self, start: Time, end: Time) -> bool {
        self.0.iter().any(|read| {
            read.start.truncate_to_second() <= end && start.truncate_to_second() <= read.end
        })
    }

    fn contains(&self, time: Time) -> bool {
        self.overlaps(time, time)
    }
}

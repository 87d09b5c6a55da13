//! Finds the revisions that a container may have read, from its start time and its Pod's creation
//! time. Revisions are identified by their index in [`Ledger::revisions`].

use std::{ops::RangeInclusive, time::Duration};

use super::usage::Channel;
use crate::{
    ledger::{Ledger, PrunedVersions, RACE_WINDOW, Revision},
    model::pod::Pod,
    time::Time,
};

/// One run of a container. Each restart of the container is a new instance.
#[derive(Clone, Copy)]
pub struct ContainerInstance<'a> {
    pub pod: &'a Pod,
    /// `None` if it has not started.
    pub started_at: Option<Time>,
}

/// The bounds on when a kubelet reads a source.
#[derive(Clone, Copy)]
pub struct KubeletTiming {
    /// A container that has not started may be starting at this time.
    pub now: Time,
    /// How long a kubelet may take to update a volume.
    pub max_sync_latency: Duration,
}

/// The order to assume for a write and a Pod's creation that have the same timestamp.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SameSecondOrder {
    WriteFirst,
    Unknown,
}

impl ContainerInstance<'_> {
    /// A deploy writes the source and then the workload, so the write most likely came first. Env
    /// vars are read just before the start, so a start in a later second confirms that they have
    /// the written values. Files are written too early for that.
    pub fn get_same_second_order(self, channel: Channel) -> SameSecondOrder {
        let starts_after_creation = self
            .started_at
            .is_none_or(|started_at| started_at > self.pod.created_at);
        if channel == Channel::Env && starts_after_creation {
            SameSecondOrder::WriteFirst
        } else {
            SameSecondOrder::Unknown
        }
    }
}

/// The revisions that one container instance may have read through one channel.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ReadWindow {
    /// The oldest revision. For files, it is the revision at the Pod's creation, which may be
    /// before `around_start`.
    pub first: usize,
    /// The revisions that were current around the container's start.
    pub around_start: RangeInclusive<usize>,
    /// The read was too early to be certain to include the revision after `first`, even if that
    /// revision has its earliest possible write time.
    pub may_precede_next_revision: bool,
    /// The revision that was current throughout the second of the container's start.
    pub current_at_start: Option<usize>,
    /// The merged revisions whose pruned versions the container may have read.
    pub pruned: Vec<usize>,
}

impl ReadWindow {
    /// The window of a container that is known to have read the revision at `index`.
    pub fn from_index(index: usize) -> Self {
        Self {
            first: index,
            around_start: index..=index,
            may_precede_next_revision: true,
            current_at_start: None,
            pruned: Vec::new(),
        }
    }

    /// The Pod is known to be newer than the revision at `min_index`.
    pub fn new(
        ledger: &Ledger,
        instance: ContainerInstance,
        channel: Channel,
        min_index: usize,
        timing: KubeletTiming,
    ) -> Self {
        let ContainerInstance { pod, started_at } = instance;
        let revisions = &ledger.revisions;
        let order = instance.get_same_second_order(channel);
        let at_creation = find_revision_at_creation(ledger, pod, order).max(min_index);
        let read_at = started_at.unwrap_or(timing.now).truncate_to_second();
        let newest = at_creation.max(find_last_consecutive(ledger, |revision| {
            revision.earliest_written_at <= read_at && !is_start_observed_before(instance, revision)
        }));
        let max_lag = match channel {
            Channel::Env => RACE_WINDOW,
            Channel::Files => RACE_WINDOW + timing.max_sync_latency,
        };
        let oldest =
            find_last_consecutive(ledger, |revision| revision.written_at + max_lag < read_at)
                .clamp(at_creation, newest);
        // A volume whose refresh fails keeps the files from the Pod's creation, and a restarted
        // container mounts the files that are on disk.
        let first = match channel {
            Channel::Env => oldest,
            Channel::Files => at_creation,
        };

        let may_have_read_before =
            |time: Time| channel == Channel::Files || read_at <= time + RACE_WINDOW;
        let may_precede_next_revision = revisions.get(first + 1).is_none_or(|next| {
            pod.created_at <= next.earliest_written_at
                && may_have_read_before(next.earliest_written_at)
        });
        let is_newest_current_at_start = revisions[newest].written_at < read_at
            && revisions
                .get(newest + 1)
                .is_none_or(|next| next.earliest_written_at > read_at);

        let mut pruned: Vec<_> = (oldest + 1..=newest).collect();
        if first < oldest && !may_precede_next_revision {
            pruned.push(first + 1);
        }
        let initial_written_at = revisions[0].written_at;
        if pod.created_at < initial_written_at && may_have_read_before(initial_written_at) {
            pruned.push(0);
        }
        pruned.retain(|index| revisions[*index].pruned != PrunedVersions::None);
        Self {
            first,
            around_start: oldest..=newest,
            may_precede_next_revision,
            current_at_start: is_newest_current_at_start.then_some(newest),
            pruned,
        }
    }

    /// Whether the container can have read no other content than that of the latest revision.
    pub fn has_only_latest(&self, ledger: &Ledger) -> bool {
        self.first == ledger.get_latest_index() && self.pruned.is_empty()
    }
}

/// The index of the last revision that is known to precede `pod`.
///
/// Both timestamps are the API server's, in whole seconds. Within one second, the order in which
/// the operator observed them decides. If that is unknown, `order` decides.
pub fn find_revision_at_creation(ledger: &Ledger, pod: &Pod, order: SameSecondOrder) -> usize {
    find_last_consecutive(ledger, |revision| {
        let is_first_in_same_second = revision.preceding_instances.is_some()
            || (order == SameSecondOrder::WriteFirst && revision.is_dated());
        let precedes_pod = pod.created_at > revision.written_at
            || (pod.created_at == revision.written_at && is_first_in_same_second);
        precedes_pod && !is_observed_before(pod, None, revision)
    })
}

/// Whether the operator observed the container's start before `revision`, whatever the node's
/// clock says.
fn is_start_observed_before(instance: ContainerInstance, revision: &Revision) -> bool {
    instance.started_at.is_some()
        && revision.is_dated()
        && is_observed_before(instance.pod, instance.started_at, revision)
}

/// Whether [`Revision::preceding_instances`] lists the container start at `started_at`, or the Pod
/// itself if that is `None`.
fn is_observed_before(pod: &Pod, started_at: Option<Time>, revision: &Revision) -> bool {
    revision
        .preceding_instances
        .as_ref()
        .is_some_and(|instances| {
            // The check for an empty list avoids computing the digest.
            !instances.is_empty()
                && instances
                    .binary_search(&pod.compute_instance_digest(started_at))
                    .is_ok()
        })
}

/// The highest index such that all revisions from index 1 up to it satisfy `predicate`, or 0.
fn find_last_consecutive(ledger: &Ledger, predicate: impl Fn(&Revision) -> bool) -> usize {
    ledger.revisions[1..]
        .iter()
        .take_while(|revision| predicate(revision))
        .count()
}

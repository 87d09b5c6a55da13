//! Records a new version of a source in its ledger.

use super::{
    Ledger, MAX_DIFF_BYTES, NodeCacheEntry, SupersededId,
    content::{Content, KeyChange, estimate_diff_bytes},
    dating::WriteTime,
    gap::WatchGap,
    observation::ObservationContext,
    pruning::MAX_RETAINED_REVISIONS,
    revision::Revision,
    version::{DataWrite, SourceVersion},
};
use crate::{digest::Digest, time::Time};

/// Each revision adds one superseded ID, and so does each gap.
const MAX_SUPERSEDED_IDS: usize = 2 * MAX_RETAINED_REVISIONS;

/// How a newly observed version relates to the ledger's current one.
struct Transition<'a> {
    /// `None` if the source does not exist.
    next: Option<&'a SourceVersion>,
    next_digest: Option<Digest>,
    /// `None` if the source did not exist.
    previous_resource_version: Option<u64>,
    next_resource_version: Option<u64>,
    is_same_object: bool,
    is_content_changed: bool,
    /// Versions between the two may have been skipped.
    has_gap: bool,
}

impl<'a> Transition<'a> {
    fn new(ledger: &Ledger, next: Option<&'a SourceVersion>, context: &ObservationContext) -> Self {
        let previous = ledger.current.as_ref();
        let previous_resource_version = previous.map(|previous| previous.resource_version);
        let next_resource_version = next.map(|next| next.resource_version);
        let next_digest = next.and_then(SourceVersion::compute_digest);
        let is_same_object = previous.map(|previous| previous.uid) == next.map(|next| next.uid);
        let is_content_changed = next_digest != ledger.get_latest().digest;
        // Only an unchanged resourceVersion proves that nothing was written. A deleted source has
        // none.
        let is_same_version = next.is_some()
            && is_same_object
            && previous_resource_version == next_resource_version
            && !is_content_changed;
        Self {
            next,
            next_digest,
            previous_resource_version,
            next_resource_version,
            is_same_object,
            is_content_changed,
            has_gap: context.origin.is_list() && !is_same_version,
        }
    }
}

impl Ledger {
    /// Records the version `next` of the source, or its deletion if `next` is `None`.
    pub fn record_version(&mut self, next: Option<SourceVersion>, context: &ObservationContext) {
        // A list is authoritative, since resourceVersions decrease when etcd is restored.
        if !context.origin.is_list() && self.is_ahead_of(next.as_ref()) {
            return;
        }
        let transition = Transition::new(self, next.as_ref(), context);
        if !transition.is_same_object {
            self.record_node_caches(context);
        }
        let write_time = self.estimate_write_time(transition.next, context);
        self.clamp_write_times(write_time.latest);
        if transition.has_gap {
            let gap = self.build_gap(transition.next, &write_time, context.now);
            self.gaps.push(gap);
        }
        if transition.is_content_changed || transition.has_gap {
            self.advance_id(&transition, context.now);
        }
        if transition.is_content_changed {
            self.update_burst_start(context);
            self.add_revision(&transition, &write_time, context);
        }
        self.current = next;
    }

    /// If the current version is immutable, records that the kubelets of the consuming Pods
    /// continue to serve it.
    fn record_node_caches(&mut self, context: &ObservationContext) {
        if !self
            .current
            .as_ref()
            .is_some_and(|current| current.is_immutable)
        {
            return;
        }
        let revision = self.get_latest().number;
        let new_entries: Vec<_> = (context.list_nodes)()
            .into_iter()
            .filter(|node| self.find_cached_index(Some(node)).is_none())
            .map(|node| NodeCacheEntry {
                node: Digest::from_bytes(&*node),
                revision,
            })
            .collect();
        self.node_caches.extend(new_entries);
        self.node_caches.sort_by_key(|entry| entry.node);
    }

    /// The gap that ends with a list that returns `next`.
    fn build_gap(
        &self,
        next: Option<&SourceVersion>,
        write_time: &WriteTime,
        now: Time,
    ) -> WatchGap {
        if let Some(next) = next
            && self.has_never_existed()
        {
            return WatchGap::from_initial_version(next, now);
        }
        let mut writes = vec![DataWrite::undated()];
        if let Some(next) = next
            && let (Some(old_content), Some(new_content)) = (self.get_content(), &next.content)
        {
            // A write that proves a change is evidence only if that change was not a revert.
            let changes = old_content.diff_from(new_content);
            let is_evidence = |write: &&DataWrite| {
                write.proves_change && changes.iter().any(|change| write.covers_key(&change.key))
            };
            writes.extend(next.writes.iter().filter(is_evidence).cloned());
        }
        WatchGap {
            from: write_time.earliest,
            until: write_time.latest,
            source_created_at: Time::default(),
            writes: writes.into(),
        }
    }

    /// Moves `id` to `superseded_ids`, and derives the next one from the resourceVersions. So every
    /// replica that reaches the same version from the same ledger computes the same restart tokens.
    fn advance_id(&mut self, transition: &Transition, now: Time) {
        if self.superseded_ids.len() >= MAX_SUPERSEDED_IDS {
            self.superseded_ids.remove(0);
        }
        self.superseded_ids.push(SupersededId {
            id: self.id,
            revision: self.get_latest().number,
            resource_version: transition
                .next_resource_version
                .or(transition.previous_resource_version),
        });
        // A source that is missing from a list has no resourceVersion to identify the gap's end.
        let end_marker = if transition.next.is_none() && transition.has_gap {
            now.as_millis().cast_unsigned()
        } else {
            transition.next_resource_version.unwrap_or_default()
        };
        let start_marker = transition.previous_resource_version.unwrap_or_default();
        self.id = Digest::from_parts([
            self.id.0,
            start_marker.to_le_bytes(),
            end_marker.to_le_bytes(),
        ]);
    }

    /// An edit starts a new burst if the source had settled. A restart also ends a burst, since
    /// continuous edits would otherwise never get a settle delay again.
    fn update_burst_start(&mut self, context: &ObservationContext) {
        let unchanged_duration = context.now.duration_since(self.get_latest().observed_at);
        if self.get_latest_round().is_some() || unchanged_duration >= context.settle {
            self.burst_started_at = context.now;
        }
    }

    fn add_revision(
        &mut self,
        transition: &Transition,
        write_time: &WriteTime,
        context: &ObservationContext,
    ) {
        let number = self.get_latest().number + 1;
        let mut revision = Revision::new(number, write_time.latest, transition.next_digest);
        let is_watched_deletion = transition.next.is_none() && !transition.has_gap;
        revision.resource_version = if is_watched_deletion {
            transition.previous_resource_version
        } else {
            transition.next_resource_version
        };
        write_time.apply_to(&mut revision, context);
        self.set_reverse_diff(&mut revision, transition.next, context);
        revision.manager = transition
            .next
            .and_then(|next| next.find_manager(&revision));
        self.verified_keys
            .retain(|key| !revision.may_change_key(key));
        self.revisions.push(revision);
    }

    /// Sets the diff of `revision` between the current content and that of `next`. If it exceeds
    /// [`MAX_DIFF_BYTES`], sets a partial diff of the keys that consumers name, or an empty one.
    fn set_reverse_diff(
        &self,
        revision: &mut Revision,
        next: Option<&SourceVersion>,
        context: &ObservationContext,
    ) {
        revision.is_partial = true;
        // Earlier revisions have no digest, which already implies that every key was absent.
        if self.has_never_existed() {
            return;
        }
        let empty = Content::default();
        let old_content = match &self.current {
            Some(current) => current.content.as_ref(),
            None => Some(&empty),
        };
        let Some(old_content) = old_content else {
            return;
        };
        let new_content = next
            .and_then(|next| next.content.as_ref())
            .unwrap_or(&empty);
        let free_bytes = MAX_DIFF_BYTES.saturating_sub(self.count_diff_bytes());
        let full_diff = old_content.diff_from(new_content);
        if estimate_diff_bytes(&full_diff) <= free_bytes {
            revision.reverse_diff = full_diff.into();
            revision.is_partial = false;
            return;
        }
        let partial_diff = old_content.select_values(&(context.list_named_keys)());
        if estimate_diff_bytes(&partial_diff) <= free_bytes {
            revision.reverse_diff = partial_diff.into();
        }
    }

    /// Sets the diff of the revision at `index`, which follows a stored content whose keys were
    /// omitted, to the `named_values` that were stored instead.
    pub fn complete_partial_diff(&mut self, index: usize, named_values: &[KeyChange]) {
        if let Some(revision) = self.revisions.get_mut(index)
            && revision.is_partial
            && revision.reverse_diff.is_empty()
        {
            revision.reverse_diff = named_values.into();
        }
    }
}

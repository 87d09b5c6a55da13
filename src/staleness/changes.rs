//! Finds the last revision that changed what a container reads. Writes to ignored and unused keys
//! do not count.

use super::{
    StalenessEvaluator,
    content::RevisionContent,
    resolve::{Resolver, SourceInput},
    timing::{SameSecondOrder, find_revision_at_creation},
    usage::{Channel, FollowedSource},
};
use crate::{
    api::id::SourceId,
    model::{
        pod::Pod,
        template::{Container, Template},
    },
    policy::VolumePolicy,
    time::{SECOND, Time},
};

/// Which values of a container are compared.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum ChangeScope {
    AllValues,
    /// The files that the kubelet updates in a running container.
    UpdatedFiles,
}

/// Everything that the last change of a container depends on.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct ChangeQuery<'a> {
    container_fingerprint: u64,
    source: &'a SourceId,
    volumes: Option<VolumePolicy>,
    uses_all_keys: bool,
    scope: ChangeScope,
    last_index: usize,
}

impl<'a> StalenessEvaluator<'a> {
    /// The index of the last revision, up to `last_index`, that changed any value that a Pod of
    /// `template` reads.
    pub fn find_last_change(
        &self,
        template: &'a Template,
        followed: &FollowedSource<'a>,
        last_index: usize,
    ) -> Option<usize> {
        template
            .containers
            .iter()
            .filter_map(|container| {
                self.find_change_index(container, followed, ChangeScope::AllValues, last_index)
            })
            .max()
    }

    /// Whether a Pod of `template` reads different values in the revisions at `old_index` and
    /// `new_index`.
    pub fn differs_between(
        &self,
        template: &'a Template,
        followed: &FollowedSource<'a>,
        old_index: usize,
        new_index: usize,
    ) -> bool {
        template.containers.iter().any(|container| {
            self.has_difference(
                container,
                followed,
                ChangeScope::AllValues,
                old_index,
                new_index,
            )
        })
    }

    /// When the operator observed the last change to a file in the volumes of `pod`, if the kubelet
    /// may not have applied it yet.
    pub fn find_pending_file_change(
        &self,
        pod: &'a Pod,
        followed: &FollowedSource<'a>,
    ) -> Option<Time> {
        pod.node.as_ref()?;
        let gap_end = self.find_pending_gap_end(pod, followed);
        gap_end.max(self.find_pending_revision_time(pod, followed))
    }

    /// A value that was written and reverted in a watch gap may still be on the node's disk.
    fn find_pending_gap_end(&self, pod: &Pod, followed: &FollowedSource) -> Option<Time> {
        let gap = followed.source.ledger.gaps.last()?;
        let gap_end = gap.until + SECOND;
        let is_pending = !gap.is_initial()
            && pod.created_at <= gap.until
            && self.is_sync_pending(gap_end)
            && pod
                .template
                .containers
                .iter()
                .any(|container| container.has_updated_files(followed.id));
        is_pending.then_some(gap_end)
    }

    fn find_pending_revision_time(
        &self,
        pod: &'a Pod,
        followed: &FollowedSource<'a>,
    ) -> Option<Time> {
        let ledger = &followed.source.ledger;
        if !self.is_sync_pending(ledger.get_latest().observed_at) {
            return None;
        }
        let latest_index = ledger.get_latest_index();
        let change_index = pod
            .template
            .containers
            .iter()
            .filter(|container| !container.is_init)
            .filter_map(|container| {
                self.find_change_index(container, followed, ChangeScope::UpdatedFiles, latest_index)
            })
            .max()?;
        if change_index <= find_revision_at_creation(ledger, pod, SameSecondOrder::Unknown) {
            return None;
        }
        let observed_at = ledger.revisions[change_index].observed_at;
        self.is_sync_pending(observed_at).then_some(observed_at)
    }

    /// Whether a kubelet may not yet have applied a change that was made at `changed_at`.
    fn is_sync_pending(&self, changed_at: Time) -> bool {
        self.now < changed_at + self.settings.get_max_sync_latency()
    }

    fn find_change_index(
        &self,
        container: &'a Container,
        followed: &FollowedSource<'a>,
        scope: ChangeScope,
        last_index: usize,
    ) -> Option<usize> {
        let query = ChangeQuery {
            container_fingerprint: container.fingerprint,
            source: followed.id,
            volumes: followed.volumes,
            uses_all_keys: followed.uses_all_keys,
            scope,
            last_index,
        };
        let mut cache = self.last_change_cache.borrow_mut();
        *cache.entry(query).or_insert_with(|| {
            (1..=last_index)
                .rfind(|index| self.has_difference(container, followed, scope, index - 1, *index))
        })
    }

    /// Compares the values of `container` under two revisions, with its other sources at their
    /// latest revisions.
    fn has_difference(
        &self,
        container: &'a Container,
        followed: &FollowedSource<'a>,
        scope: ChangeScope,
        old_index: usize,
        new_index: usize,
    ) -> bool {
        let FollowedSource { id, source, .. } = *followed;
        let old_content = RevisionContent::Revision(source, old_index);
        let named_keys = container.list_named_keys(id).map(|key| &**key);
        let changed_keys = old_content.list_changed_keys(new_index, named_keys);
        if changed_keys.is_empty() {
            return false;
        }
        let build_resolver = |content| {
            let mut input = SourceInput::from_content(self.get_latest_content(id));
            input.live_files = content;
            match scope {
                ChangeScope::AllValues => {
                    input.env = content;
                    input.read_once_files = content;
                    input.volumes = followed.volumes;
                    input.uses_all_keys = followed.uses_all_keys;
                }
                ChangeScope::UpdatedFiles => input.volumes = Some(VolumePolicy::Refresh),
            }
            let mut inputs = self.list_latest_inputs(container);
            inputs.insert(id, input);
            Resolver::new(container, inputs)
        };
        let old_resolver = build_resolver(old_content);
        let new_resolver = build_resolver(RevisionContent::Revision(source, new_index));
        Channel::ALL.into_iter().any(|channel| {
            !old_resolver
                .list_differences(&new_resolver, id, channel, changed_keys.clone())
                .is_empty()
        })
    }
}

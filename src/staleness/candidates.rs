//! Combines all that is known about what one container instance has read from one source.

use std::collections::BTreeSet;

use super::{
    content::RevisionContent,
    gaps::{UnobservedWrite, list_unobserved_writes},
    timing::{ContainerInstance, KubeletTiming, ReadWindow},
    usage::{Channel, FollowedSource, PerChannel},
};
use crate::{api::id::SourceId, index::Source, model::template::Container, policy::VolumePolicy};

/// The revision of a source that a Pod's restart token was computed from. The Pod is newer than
/// that revision, whatever their timestamps are.
#[derive(Clone, Copy)]
pub enum TokenMatch {
    Unknown,
    /// The latest revision, with no watch gap since.
    Latest,
    Earlier {
        revision_index: usize,
    },
}

/// What one container instance may have read from one source. It identifies no Pod, so it can be
/// part of a cache key.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct ReadCandidates<'a> {
    pub id: &'a SourceId,
    pub volumes: Option<VolumePolicy>,
    /// See [`FollowedSource::uses_all_keys`].
    pub uses_all_keys: bool,
    pub windows: PerChannel<ReadWindow>,
    /// The kubelet serves a deleted immutable version from its cache.
    pub is_cached_on_node: bool,
    pub unobserved_writes: Vec<UnobservedWrite>,
}

impl<'a> ReadCandidates<'a> {
    /// For a container that is known to have read the revision at `index`.
    pub fn from_revision(followed: &FollowedSource<'a>, index: usize) -> Self {
        Self {
            id: followed.id,
            volumes: followed.volumes,
            uses_all_keys: followed.uses_all_keys,
            windows: PerChannel::from_fn(|_| ReadWindow::from_index(index)),
            is_cached_on_node: false,
            unobserved_writes: Vec::new(),
        }
    }

    /// `None` if `container` can only have read the latest revision, or does not use the source.
    pub fn find(
        container: &Container,
        instance: ContainerInstance,
        followed: &FollowedSource<'a>,
        token_match: TokenMatch,
        timing: KubeletTiming,
    ) -> Option<Self> {
        let ledger = &followed.source.ledger;
        let cached_index = ledger.find_cached_index(instance.pod.node.as_ref());
        let windows = PerChannel::from_fn(|channel| match (cached_index, token_match) {
            (Some(index), _) => ReadWindow::from_index(index),
            (None, TokenMatch::Latest) => ReadWindow::from_index(ledger.get_latest_index()),
            (None, TokenMatch::Earlier { revision_index }) => {
                ReadWindow::new(ledger, instance, channel, revision_index, timing)
            }
            (None, TokenMatch::Unknown) => ReadWindow::new(ledger, instance, channel, 0, timing),
        });
        let unobserved_writes = match token_match {
            TokenMatch::Latest => Vec::new(),
            TokenMatch::Earlier { .. } | TokenMatch::Unknown => {
                list_unobserved_writes(ledger, instance)
            }
        };
        if unobserved_writes.is_empty()
            && windows.env.has_only_latest(ledger)
            && windows.files.has_only_latest(ledger)
        {
            return None;
        }
        let read = Self {
            id: followed.id,
            volumes: followed.volumes,
            uses_all_keys: followed.uses_all_keys && ledger.current.is_some(),
            windows,
            is_cached_on_node: cached_index.is_some(),
            unobserved_writes,
        };
        let uses_source = read.uses_channel(container, Channel::Env)
            || read.uses_channel(container, Channel::Files);
        uses_source.then_some(read)
    }

    pub fn uses_channel(&self, container: &Container, channel: Channel) -> bool {
        (self.uses_all_keys && channel == Channel::Env)
            || channel
                .list_references(container)
                .any(|(reference, _)| reference.source == *self.id)
    }

    /// The indices of the revisions in the window of `channel` under which `container` can have
    /// started, oldest first. If there are none, the last such revision before the window.
    pub fn list_startable_revisions(
        &self,
        container: &Container,
        source: &Source,
        channel: Channel,
    ) -> Vec<usize> {
        let can_start = |index: &usize| {
            self.can_start_with(
                container,
                RevisionContent::Revision(source, *index),
                channel,
            )
        };
        let window = &self.windows[channel];
        let oldest = *window.around_start.start();
        let newest = *window.around_start.end();
        let mut indices: BTreeSet<_> = window.around_start.clone().filter(can_start).collect();
        if window.first < oldest {
            indices.extend((window.first..oldest).find(can_start));
            // A volume keeps its files while the source lacks a required key.
            indices.extend((window.first..=oldest).rfind(can_start));
        }
        if indices.is_empty() {
            indices.extend((0..window.first).rfind(can_start));
        }
        // A source that is only listed in an annotation may be newer than the container. Its
        // creation does not count as a change, but its first update does.
        if indices.is_empty() && self.uses_all_keys {
            indices.extend((newest..=source.ledger.get_latest_index()).find(can_start));
        }
        indices.into_iter().collect()
    }

    /// Whether `content` satisfies every required reference of `container` in `channel`.
    fn can_start_with(
        &self,
        container: &Container,
        content: RevisionContent,
        channel: Channel,
    ) -> bool {
        if self.uses_all_keys && !content.exists() {
            return false;
        }
        channel
            .list_references(container)
            .filter(|(reference, _)| reference.source == *self.id && !reference.is_optional)
            .all(|(_, key)| match key {
                Some(key) => content
                    .get(key)
                    .is_some_and(|value| channel.supports_value(value)),
                None => content.exists(),
            })
    }
}

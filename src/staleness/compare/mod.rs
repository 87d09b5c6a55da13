//! Compares what one container may have read with the latest revisions, and rates the evidence for
//! each difference.

mod revisions;
mod unobserved;

use std::{collections::BTreeSet, rc::Rc};

use super::{
    StalenessEvaluator,
    candidates::ReadCandidates,
    content::RevisionContent,
    finding::{Finding, merge_findings},
    resolve::{Resolver, SourceInput},
    usage::{Channel, PerChannel},
};
use crate::{model::template::Container, time::Time};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum ContainerState {
    NotStarted,
    Started,
}

impl ContainerState {
    pub fn from_start_time(started_at: Option<Time>) -> Self {
        match started_at {
            Some(_) => Self::Started,
            None => Self::NotStarted,
        }
    }
}

/// One content for each read and channel.
type RevisionSelection<'a> = Vec<PerChannel<RevisionContent<'a>>>;

/// The comparison of one container's reads with the latest revisions. A `read_index` is an index
/// into `reads`, and into the other vectors, which are parallel to it.
pub(super) struct Comparison<'c, 'a> {
    evaluator: &'c StalenessEvaluator<'a>,
    container: &'a Container,
    /// One element for each source that may be outdated.
    reads: &'c [ReadCandidates<'a>],
    state: ContainerState,
    /// The values that the container would get if it started now.
    pub latest: Resolver<'a>,
    /// The indices of the revisions under which the container can have started, oldest first.
    candidates: Vec<PerChannel<Vec<usize>>>,
    /// The most likely candidates; see [`get_likely_candidate`].
    likely_selection: RevisionSelection<'a>,
    /// The first candidates. A difference may appear only if two sources were both read early.
    oldest_selection: RevisionSelection<'a>,
}

impl<'c, 'a> Comparison<'c, 'a> {
    pub fn new(
        evaluator: &'c StalenessEvaluator<'a>,
        container: &'a Container,
        reads: &'c [ReadCandidates<'a>],
        state: ContainerState,
    ) -> Self {
        let mut candidates = Vec::new();
        let mut latest_selection = Vec::new();
        let mut likely_selection = Vec::new();
        let mut oldest_selection = Vec::new();
        for read in reads {
            let source = evaluator.get_source(read.id);
            let get_content = |index: Option<&usize>| match index {
                Some(index) => RevisionContent::Revision(source, *index),
                None => RevisionContent::from_latest(source),
            };
            let indices = PerChannel::from_fn(|channel| {
                read.list_startable_revisions(container, source, channel)
            });
            latest_selection.push(PerChannel::from_fn(|_| {
                RevisionContent::from_latest(source)
            }));
            likely_selection.push(PerChannel::from_fn(|channel| {
                get_content(get_likely_candidate(&indices[channel], channel))
            }));
            oldest_selection.push(PerChannel::from_fn(|channel| {
                get_content(indices[channel].first())
            }));
            candidates.push(indices);
        }
        Self {
            evaluator,
            container,
            reads,
            state,
            latest: build_resolver(evaluator, container, reads, &latest_selection),
            candidates,
            likely_selection,
            oldest_selection,
        }
    }

    /// At most one finding for each read.
    pub fn list_findings(&self) -> Rc<[Finding<'a>]> {
        (0..self.reads.len())
            .filter_map(|read_index| self.evaluate_read(read_index))
            .collect()
    }

    fn evaluate_read(&self, read_index: usize) -> Option<Finding<'a>> {
        let mut findings = Vec::new();
        for channel in Channel::ALL {
            if self.reads[read_index].uses_channel(self.container, channel) {
                findings.extend(self.evaluate_revisions(read_index, channel));
            }
        }
        if !findings.iter().any(|finding| finding.evidence.is_stale()) {
            findings.extend(self.evaluate_unobserved_writes(read_index));
        }
        merge_findings(findings)
    }

    /// The keys for which the container's values differ from the latest, if it read `content` for
    /// `read_index` and `channel`, and `base_selection` for everything else.
    fn list_differences(
        &self,
        base_selection: &RevisionSelection<'a>,
        read_index: usize,
        channel: Channel,
        content: RevisionContent<'a>,
    ) -> BTreeSet<&'a str> {
        let id = self.reads[read_index].id;
        let latest_index = self.evaluator.get_source(id).ledger.get_latest_index();
        let named_keys = self.container.list_named_keys(id).map(|key| &**key);
        let changed_keys = content.list_changed_keys(latest_index, named_keys);
        if changed_keys.is_empty() {
            return changed_keys;
        }
        let mut selection = base_selection.clone();
        selection[read_index][channel] = content;
        let resolver = build_resolver(self.evaluator, self.container, self.reads, &selection);
        resolver.list_differences(&self.latest, id, channel, changed_keys)
    }
}

/// Env vars most likely come from the last of `candidates`, and files from the first.
fn get_likely_candidate(candidates: &[usize], channel: Channel) -> Option<&usize> {
    match channel {
        Channel::Env => candidates.last(),
        Channel::Files => candidates.first(),
    }
}

/// Sources that are not in `reads`, and files that the kubelet updates, have their latest content.
fn build_resolver<'a>(
    evaluator: &StalenessEvaluator<'a>,
    container: &'a Container,
    reads: &[ReadCandidates<'a>],
    selection: &RevisionSelection<'a>,
) -> Resolver<'a> {
    let mut inputs = evaluator.list_latest_inputs(container);
    for (read, selected) in reads.iter().zip(selection) {
        let updated_files = if read.is_cached_on_node {
            selected.files
        } else {
            evaluator.get_latest_content(read.id)
        };
        let input = SourceInput {
            env: selected.env,
            read_once_files: selected.files,
            live_files: updated_files,
            unread_files: updated_files,
            volumes: read.volumes,
            uses_all_keys: read.uses_all_keys,
        };
        inputs.insert(read.id, input);
    }
    Resolver::new(container, inputs)
}

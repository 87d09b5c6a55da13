//! Compares the values that containers are running with those that they would get if they started
//! now.
//!
//! For each container and source:
//!
//! 1. `timing` and `gaps` find the revisions that the container may have read, from its start time.
//!    `candidates` combines their results.
//! 2. `resolve` computes its env vars and files under those revisions and under the latest one.
//! 3. `compare` reports a [`Finding`] if they differ, with the strength of the [`Evidence`].
//!
//! `changes`, `missing` and `trace` answer further queries with the same parts.

mod candidates;
mod changes;
mod compare;
mod content;
mod finding;
mod gaps;
mod missing;
mod resolve;
#[cfg(test)]
mod tests;
mod timing;
mod trace;
mod usage;

use std::{cell::RefCell, collections::HashMap, rc::Rc};

use self::{
    candidates::ReadCandidates,
    changes::ChangeQuery,
    compare::{Comparison, ContainerState},
    content::RevisionContent,
    resolve::SourceInput,
    timing::{ContainerInstance, KubeletTiming},
    usage::Channel,
};
pub use self::{
    candidates::TokenMatch,
    content::OTHER_KEYS,
    finding::{ContainerFinding, Evidence, Finding},
    missing::MissingReference,
    trace::{KeyUsage, UsageSite},
    usage::{FollowedSource, ReadMode},
};
use crate::{
    api::id::{SourceId, SourceKind},
    index::{NamespaceIndex, Source},
    model::{
        pod::Pod,
        template::{Container, Template},
    },
    settings::Settings,
    time::Time,
};

/// Evaluates the Pods of one namespace at one time. Containers that read their sources in the same
/// way are resolved once.
pub struct StalenessEvaluator<'a> {
    namespace: &'a NamespaceIndex,
    settings: &'a Settings,
    now: Time,
    findings_cache: RefCell<HashMap<FindingsQuery<'a>, Rc<[Finding<'a>]>>>,
    last_change_cache: RefCell<HashMap<ChangeQuery<'a>, Option<usize>>>,
}

/// Everything that the findings of a container depend on.
#[derive(PartialEq, Eq, Hash)]
struct FindingsQuery<'a> {
    container_fingerprint: u64,
    state: ContainerState,
    reads: Vec<ReadCandidates<'a>>,
}

impl<'a> StalenessEvaluator<'a> {
    pub fn new(namespace: &'a NamespaceIndex, settings: &'a Settings, now: Time) -> Self {
        Self {
            namespace,
            settings,
            now,
            findings_cache: RefCell::default(),
            last_change_cache: RefCell::default(),
        }
    }

    /// Returns at most one finding for each container and source. `token_matches` has one element
    /// for each of `followed_sources`.
    pub fn evaluate_pod(
        &self,
        pod: &'a Pod,
        followed_sources: &[FollowedSource<'a>],
        token_matches: &[TokenMatch],
    ) -> Vec<ContainerFinding<'a>> {
        let timing = self.get_kubelet_timing();
        let mut findings = Vec::new();
        for (container, started_at) in pod.template.containers.iter().zip(pod.start_times.iter()) {
            if started_at.is_none() && pod.node.is_none() {
                continue;
            }
            let instance = ContainerInstance { pod, started_at };
            let mut reads = Vec::new();
            for (followed, token_match) in followed_sources.iter().zip(token_matches) {
                reads.extend(ReadCandidates::find(
                    container,
                    instance,
                    followed,
                    *token_match,
                    timing,
                ));
            }
            if reads.is_empty() {
                continue;
            }
            let query = FindingsQuery {
                container_fingerprint: container.fingerprint,
                state: ContainerState::from_start_time(started_at),
                reads,
            };
            let mut cache = self.findings_cache.borrow_mut();
            let container_findings = cache.entry(query).or_insert_with_key(|query| {
                Comparison::new(self, container, &query.reads, query.state).list_findings()
            });
            findings.extend(container_findings.iter().map(|finding| ContainerFinding {
                container,
                finding: finding.clone(),
            }));
        }
        findings
    }

    /// Whether a Pod of `template` that started under revision `revision_number` would be stale.
    pub fn has_changed_since(
        &self,
        template: &'a Template,
        followed: &FollowedSource<'a>,
        revision_number: u32,
    ) -> bool {
        let revision_index = followed.source.ledger.find_revision_index(revision_number);
        let reads = [ReadCandidates::from_revision(followed, revision_index)];
        template.containers.iter().any(|container| {
            Comparison::new(self, container, &reads, ContainerState::Started)
                .list_findings()
                .iter()
                .any(|finding| finding.evidence.is_stale())
        })
    }

    fn get_kubelet_timing(&self) -> KubeletTiming {
        KubeletTiming {
            now: self.now,
            max_sync_latency: self.settings.get_max_sync_latency(),
        }
    }

    /// Whether the operator reads the content of the source `id`. For a service account token, it
    /// knows only that the Secret exists.
    fn is_watched(&self, id: &SourceId) -> bool {
        id.kind == SourceKind::ConfigMap
            || (self.settings.follows_secrets() && !self.namespace.is_unread_secret(&id.name))
    }

    fn find_source(&self, id: &SourceId) -> Option<&'a Source> {
        if !self.settings.watches_source_kind(id.kind) {
            return None;
        }
        self.namespace.get_source(id)
    }

    /// `id` must be that of a [`FollowedSource`].
    fn get_source(&self, id: &SourceId) -> &'a Source {
        self.find_source(id)
            .expect("a followed source is in the index")
    }

    fn get_latest_content(&self, id: &SourceId) -> RevisionContent<'a> {
        match self.find_source(id) {
            Some(source) => RevisionContent::from_latest(source),
            None if self.is_watched(id) => RevisionContent::Absent,
            None => RevisionContent::Unwatched,
        }
    }

    /// The latest revision of every source that `container` refers to.
    fn list_latest_inputs(
        &self,
        container: &'a Container,
    ) -> HashMap<&'a SourceId, SourceInput<'a>> {
        let mut inputs = HashMap::new();
        for channel in Channel::ALL {
            for (reference, _) in channel.list_references(container) {
                let id = &reference.source;
                inputs
                    .entry(id)
                    .or_insert_with(|| SourceInput::from_content(self.get_latest_content(id)));
            }
        }
        inputs
    }
}

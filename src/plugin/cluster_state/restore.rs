//! Restores the operator's state from the listed ConfigRollouts: ledgers, attempts and the breaker.

use std::sync::Arc;

use super::ClusterState;
use crate::{
    api::id::{SourceId, SourceKind, WorkloadId},
    client::watch::list_objects,
    digest::Digest,
    index::{RestoreContext, Source},
    intern::Name,
    ledger::{
        Attempt, AttemptPhase, Content, DeliveryMethod, ProgressMark, SourceVersion,
        WorkloadAttempt, codec::PersistedState,
    },
    model::{
        config_rollout::{ConfigRolloutEntry, ReplayState},
        object::{IndexedObject, NamespacedObject},
        watch::{ResourceKind, WatchSpec},
    },
    planner::Reason,
    plugin::session::Session,
    state::circuit_breaker,
    time::Time,
};

impl ClusterState {
    /// Continues the stored ledgers, as a new leader would.
    pub(super) fn restore_ledgers(&mut self, session: &Session) {
        let namespaces: Vec<_> = self.index.list_namespace_names().cloned().collect();
        for namespace in namespaces {
            let mut digest_key_id = Some(self.digest_key.get_id());
            for source in self.list_config_rollout_sources(&namespace) {
                if let Some(stored) = self.find_ledger_to_substitute(&namespace, &source) {
                    digest_key_id = stored.digest_key_id;
                    self.substitute_secret(session, &namespace, &source, stored);
                }
                // The operator watches every source, so one that is stored as deleted has not been
                // recreated since.
                if let Some(entry) = self.get_config_rollout_mut(&namespace, &source) {
                    entry.replay_state = ReplayState::Replayed;
                }
            }
            let context = RestoreContext {
                now: self.now,
                checkpoint_time: Time::default(),
                digest_key_id,
                settings: &self.settings,
            };
            if let Some(index) = self.index.get_namespace_mut(&namespace) {
                index.restore_ledgers(&namespace, &mut self.controller_state.attempts, &context);
            }
        }
    }

    /// Replaces the digests of a proposed `version` with the operator's, where those are known.
    pub fn translate_digests(&self, version: &mut SourceVersion) {
        let Some(content) = &mut version.content else {
            return;
        };
        let mut entries = Vec::new();
        for (key, mut value) in content.iter() {
            if let Some(operator_digest) = self.digest_map.get(&value.digest) {
                value.digest = *operator_digest;
            }
            entries.push((key, value));
        }
        *content = Content::new(entries);
    }

    fn list_config_rollout_sources(&self, namespace: &str) -> Vec<SourceId> {
        let Some(index) = self.index.get_namespace(namespace) else {
            return Vec::new();
        };
        let entries = index.list_config_rollouts();
        entries.map(|entry| entry.source.clone()).collect()
    }

    fn get_config_rollout_mut(
        &mut self,
        namespace: &str,
        source: &SourceId,
    ) -> Option<&mut ConfigRolloutEntry> {
        let index = self.index.get_namespace_mut(namespace)?;
        index.get_config_rollout_mut(&source.get_config_rollout_name())
    }

    /// Returns the stored ledger of a Secret whose listed digests are not comparable with it: the
    /// user may not read the operator's digest key, or may not list Secrets.
    fn find_ledger_to_substitute(&self, namespace: &str, id: &SourceId) -> Option<PersistedState> {
        if id.kind != SourceKind::Secret || !self.settings.follows_secrets() {
            return None;
        }
        let entry = self
            .index
            .get_namespace(namespace)?
            .get_config_rollout(id)?;
        let stored = entry.decode_ledger()?;
        if self.can_read_secrets && stored.digest_key_id == Some(self.digest_key.get_id()) {
            return None;
        }
        Some(stored)
    }

    /// Indexes `stored` in place of the Secret `id`. An up-to-date ledger has the operator's
    /// digests of the listed Secret, and so also maps the plugin's digests to them.
    fn substitute_secret(
        &mut self,
        session: &Session,
        namespace: &str,
        id: &SourceId,
        stored: PersistedState,
    ) {
        let Some(index) = self.index.get_namespace_mut(namespace) else {
            return;
        };
        let listed_source = index.get_source(id);
        match listed_source.and_then(|source| source.ledger.current.as_ref()) {
            Some(listed) => {
                let Some(digests) = pair_digests(listed, &stored) else {
                    session.add_note(format!(
                        "{id} is evaluated without its history, which is out of date"
                    ));
                    if let Some(entry) = self.get_config_rollout_mut(namespace, id) {
                        entry.ledger = None;
                    }
                    return;
                };
                self.digest_map.extend(digests);
            }
            // The Secret has been deleted.
            None if self.can_read_secrets => return,
            None => {}
        }
        let source = Source {
            policy: stored.parse_policy(),
            ledger: stored.ledger,
        };
        index.insert_source(id.clone(), source);
    }

    /// Adds the failed attempts in other namespaces that keep the breaker open.
    pub(super) async fn restore_breaker(&mut self, session: &Session) {
        // An operator of some namespaces has its own breaker, which the others do not affect.
        let watched_namespaces = self.settings.list_namespaces();
        let spec = WatchSpec {
            resource: ResourceKind::ConfigRollouts,
            namespace: watched_namespaces.first().map(|name| Name::from(*name)),
        };
        let attempts = &mut self.controller_state.attempts;
        let add_failures = |NamespacedObject { namespace, object }| {
            if self.index.get_namespace(&namespace).is_none()
                && let IndexedObject::ConfigRollout(_, entry) = object
                && let Some(stored) = entry.decode_ledger()
            {
                for WorkloadAttempt { workload, attempt } in stored.attempts {
                    if attempt.has_opened_breaker {
                        let id = Arc::new(workload);
                        attempts.update(&namespace, &id, |entry| entry.current = Some(attempt));
                    }
                }
            }
        };
        // This list is optional, because the statuses below also show an open breaker.
        let _ = list_objects(&session.client, &spec, add_failures).await;

        let resumed_at = self.index.get_control_config().resumed_at;
        if !circuit_breaker::is_open(&self.controller_state.attempts, resumed_at)
            && self.has_status_with_open_breaker()
        {
            self.add_unlisted_failure();
        }
    }

    fn has_status_with_open_breaker(&self) -> bool {
        self.index
            .list_namespace_names()
            .filter_map(|name| self.index.get_namespace(name))
            .flat_map(|namespace| namespace.list_config_rollouts())
            .filter_map(|entry| entry.status.as_ref())
            .any(|status| status.reason.parse() == Ok(Reason::BreakerOpen))
    }

    /// Opens the breaker with one attempt, which represents the failures that the user may not
    /// list. It belongs to no namespace, so the controller never reconciles it.
    fn add_unlisted_failure(&mut self) {
        let attempt = Attempt {
            phase: AttemptPhase::Failed { soak: None },
            method: DeliveryMethod::Patch,
            target_digest: Digest::default(),
            token: None,
            started_at: self.now,
            generation: 0,
            revisions: Vec::new(),
            was_healthy: true,
            pod_count: 0,
            progress: ProgressMark::new(self.now),
            failed_at: Some(self.now),
            has_opened_breaker: true,
        };
        let id = Arc::new(WorkloadId::new("", ""));
        let attempts = &mut self.controller_state.attempts;
        attempts.update(&Name::default(), &id, |entry| entry.current = Some(attempt));
    }
}

/// Pairs the digest of each value of `listed` with its digest in `stored`. Returns `None` unless
/// both have the content of the same resourceVersion.
fn pair_digests(listed: &SourceVersion, stored: &PersistedState) -> Option<Vec<(Digest, Digest)>> {
    let stored_version = stored.ledger.current.as_ref()?;
    if stored_version.resource_version != listed.resource_version {
        return None;
    }
    let listed_digests = listed
        .content
        .as_ref()?
        .iter()
        .map(|(_, value)| value.digest);
    let stored_values = stored_version.content.as_ref()?.iter();
    let stored_digests = stored_values.map(|(_, value)| value.digest);
    Some(listed_digests.zip(stored_digests).collect())
}

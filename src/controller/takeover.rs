//! What a new leader does before it acts in a namespace: it replays the versions that the stored
//! ledgers lack, and then restores those ledgers.

use std::collections::HashMap;

use super::{
    Controller,
    sync_state::{Scope, SyncState},
};
use crate::{
    api::id::{SourceId, SourceKind},
    digest::Digest,
    index::{Index, ReplayRange, RestoreContext},
    intern::Name,
    ledger::{EventOrigin, SourceVersion},
    model::watch::{ResourceKind, WatchSpec},
    settings::Settings,
    time::Time,
};

/// A relist during a replay requires another round. What is missing after these is a watch gap.
const MAX_REPLAY_ROUNDS: u32 = 4;

pub struct ReplayRequest {
    pub namespace: Name,
    pub resource: ResourceKind,
    pub range: ReplayRange,
    pub requested_at: Time,
}

#[derive(Default)]
pub struct Takeover {
    requests: Vec<ReplayRequest>,
    /// The replays that have no result yet.
    pending_replay_count: usize,
    replay_round_count: u32,
    buffers: HashMap<Name, HashMap<SourceId, VersionBuffer>>,
}

/// The versions of a source that a watch delivered while replays were running.
struct VersionBuffer {
    /// The resourceVersion that they follow. `None` if the source was deleted.
    previous_version: Option<u64>,
    versions: Vec<Option<SourceVersion>>,
}

impl Takeover {
    pub fn is_replaying(&self) -> bool {
        self.pending_replay_count > 0
    }

    pub fn take_requests(&mut self) -> Vec<ReplayRequest> {
        std::mem::take(&mut self.requests)
    }

    /// Keeps a `version` that arrives during the replays, since none of those reaches past the time
    /// of its request. `None` is a deletion. Call this before `index` gets the version.
    pub fn buffer_version(
        &mut self,
        index: &Index,
        namespace: &Name,
        source: &SourceId,
        version: Option<&SourceVersion>,
        origin: EventOrigin,
    ) {
        if !self.is_replaying() {
            return;
        }
        let Some(namespace_index) = index.get_namespace(namespace) else {
            return;
        };
        let buffers = self.buffers.entry(namespace.clone()).or_default();
        let has_stored_ledger = namespace_index
            .get_config_rollout(source)
            .is_some_and(|entry| entry.ledger.is_some());
        if origin.is_list() || !has_stored_ledger {
            buffers.remove(source);
            return;
        }
        let buffer = buffers
            .entry(source.clone())
            .or_insert_with(|| VersionBuffer {
                previous_version: namespace_index.get_source_version(source),
                versions: Vec::new(),
            });
        buffer.versions.push(version.cloned());
    }
}

impl Controller {
    /// `versions` are all that `request` asked for, in order, with `None` for a deletion. Without
    /// them the ledger records a watch gap.
    pub fn handle_replay_result(
        &mut self,
        request: &ReplayRequest,
        versions: Option<Vec<Option<SourceVersion>>>,
        now: Time,
    ) {
        self.takeover.pending_replay_count -= 1;
        let context = build_restore_context(
            &self.sync,
            &self.settings,
            self.digest_key_id,
            request.requested_at,
        );
        if let Some(index) = self.index.get_namespace_mut(&request.namespace) {
            match versions {
                Some(versions) => index.replay_versions(&request.range.source, versions, &context),
                None => index.mark_replay_failed(&request.range.source),
            }
        }
        if !self.takeover.is_replaying() {
            self.activate_namespaces(&Scope::Cluster, now);
        }
    }

    /// Restores and resyncs the namespaces in `scope` in which the controller may now act.
    pub(super) fn activate_namespaces(&mut self, scope: &Scope, now: Time) {
        if !self.sync.is_leader() {
            return;
        }
        let mut unrestored_namespaces = Vec::new();
        for namespace in self.index.list_namespace_names() {
            if !scope.contains(namespace) || !self.sync.can_activate(namespace) {
                continue;
            }
            if self.sync.is_restored(namespace) {
                self.scheduler.resync_queue.push(namespace.clone());
            } else {
                unrestored_namespaces.push(namespace.clone());
            }
        }
        if self.takeover.is_replaying() {
            return;
        }
        self.replay_buffered_versions(now);
        if self.takeover.replay_round_count < MAX_REPLAY_ROUNDS {
            self.takeover.replay_round_count += 1;
            for namespace in &unrestored_namespaces {
                self.request_replays(namespace, now);
            }
            if self.takeover.is_replaying() {
                return;
            }
        }
        self.takeover.replay_round_count = 0;

        let context = build_restore_context(&self.sync, &self.settings, self.digest_key_id, now);
        for namespace in &unrestored_namespaces {
            if let Some(index) = self.index.get_namespace_mut(namespace) {
                index.restore_ledgers(namespace, &mut self.state.attempts, &context);
            }
        }
        self.sync.mark_restored();
        self.scheduler.resync_queue.extend(unrestored_namespaces);
    }

    fn replay_buffered_versions(&mut self, now: Time) {
        let context = build_restore_context(&self.sync, &self.settings, self.digest_key_id, now);
        for (namespace, buffers) in std::mem::take(&mut self.takeover.buffers) {
            let Some(index) = self.index.get_namespace_mut(&namespace) else {
                continue;
            };
            for (source, buffer) in buffers {
                if index.is_stored_version(&source, buffer.previous_version) {
                    index.replay_versions(&source, buffer.versions, &context);
                }
            }
        }
    }

    fn request_replays(&mut self, namespace: &Name, now: Time) {
        let Some(index) = self.index.get_namespace(namespace) else {
            return;
        };
        let get_checkpoint_version = |kind| {
            let watch_name = find_source_watch(&self.sync, namespace, kind)?.get_id();
            self.sync
                .get_predecessor()?
                .versions
                .get(&watch_name)
                .copied()
        };
        for range in index.list_replay_ranges(&self.settings, get_checkpoint_version) {
            let Some(spec) = find_source_watch(&self.sync, namespace, range.source.kind) else {
                continue;
            };
            self.takeover.requests.push(ReplayRequest {
                namespace: namespace.clone(),
                resource: spec.resource.clone(),
                range,
                requested_at: now,
            });
            self.takeover.pending_replay_count += 1;
        }
    }
}

fn build_restore_context<'a>(
    sync: &SyncState,
    settings: &'a Settings,
    digest_key_id: Option<Digest>,
    now: Time,
) -> RestoreContext<'a> {
    let checkpoint_time = sync.get_predecessor().map(|checkpoint| checkpoint.time);
    RestoreContext {
        now,
        checkpoint_time: checkpoint_time.unwrap_or_default(),
        digest_key_id,
        settings,
    }
}

fn find_source_watch<'a>(
    sync: &'a SyncState,
    namespace: &Name,
    kind: SourceKind,
) -> Option<&'a WatchSpec> {
    sync.get_watch_specs().iter().find(|spec| {
        spec.resource.get_source_kind() == Some(kind)
            && spec
                .namespace
                .as_ref()
                .is_none_or(|watched| watched == namespace)
    })
}

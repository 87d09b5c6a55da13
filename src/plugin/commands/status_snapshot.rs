//! Reads whether a ConfigRollout's status is about the current version of its source, and waits for
//! that to change. `status` and `approve` use this.

use std::time::Duration;

use futures::{
    StreamExt, future,
    stream::{self, LocalBoxStream},
};
use kube::{core::PartialObjectMeta, runtime::watcher::watch_object};
use serde::Serialize;
use tokio::time::timeout;

use crate::{
    api::{
        crd::{ConfigRollout, Status},
        error::ApiError,
        id::SourceId,
    },
    plugin::{
        manifest::iter_string_map,
        session::{ObjectRef, Session},
    },
    policy::{AnnotationTarget, Policy},
};

/// The time that a running operator may take to reconcile a source.
pub const RECONCILE_TIMEOUT: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// A source and its ConfigRollout at one time.
#[derive(Serialize)]
pub struct StatusSnapshot {
    pub source: SourceId,
    /// Whether `status` is about the current versions of the source and of the spec.
    #[serde(rename = "current")]
    pub is_current: bool,
    /// Without its ledger.
    pub status: Status,
    /// Without its status.
    #[serde(skip)]
    pub config_rollout: Option<ConfigRollout>,
    #[serde(skip)]
    pub source_state: SourceState,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SourceState {
    NotFound,
    /// It has `configrollout.io/enabled: "true"`.
    Enabled,
    /// A workload or a flag of the operator may still opt it in.
    NotEnabled,
}

impl StatusSnapshot {
    /// Reads the status before the source. If the source then has the resourceVersion that the
    /// status names, it was not written between the two reads.
    pub async fn fetch(session: &Session, id: &SourceId) -> Result<Self, ApiError> {
        let mut config_rollout = session.find_config_rollout(id).await?;
        let source_ref = ObjectRef::from_source(session.get_namespace(), id);
        let source = session.fetch_object(&source_ref).await?.unwrap_or_default();

        let mut status = Status::default();
        let mut is_current = false;
        if let Some(config_rollout) = &mut config_rollout {
            status = config_rollout.status.take().unwrap_or_default();
            status.ledger = None;
            let source_version = source["metadata"]["resourceVersion"].as_str();
            is_current = status.observed_generation == config_rollout.metadata.generation
                && status.source_resource_version == source_version.unwrap_or_default();
        }
        let annotations = iter_string_map(&source["metadata"]["annotations"]);
        let policy = Policy::from_annotations(annotations, AnnotationTarget::Source);
        let source_state = if source.is_null() {
            SourceState::NotFound
        } else if policy.enabled == Some(true) {
            SourceState::Enabled
        } else {
            SourceState::NotEnabled
        };
        Ok(Self {
            source: id.clone(),
            is_current,
            status,
            config_rollout,
            source_state,
        })
    }
}

/// Signals when to fetch the next [`StatusSnapshot`].
///
/// A watch on the ConfigRollout only shortens [`POLL_INTERVAL`]. So a user needs no permission but
/// `get`, and a watch that fails or hangs loses nothing.
pub struct StatusWatch {
    updates: LocalBoxStream<'static, ()>,
}

impl StatusWatch {
    /// Sends no request before the first [`Self::wait_for_update`].
    pub fn new(session: &Session, id: &SourceId) -> Self {
        let namespace = Some(session.get_namespace());
        let api = session.build_api::<PartialObjectMeta<ConfigRollout>>(namespace);
        let updates = watch_object(api, &id.get_config_rollout_name())
            .take_while(|event| future::ready(event.is_ok()))
            .map(drop)
            .chain(stream::pending());
        Self {
            updates: updates.boxed_local(),
        }
    }

    /// Returns when the ConfigRollout changes, or after [`POLL_INTERVAL`].
    pub async fn wait_for_update(&mut self) {
        let _ = timeout(POLL_INTERVAL, self.updates.next()).await;
    }
}

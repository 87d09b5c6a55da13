//! The operator's index, filled by one list of each resource.

mod inspector;
mod list;
mod restore;

use std::collections::HashMap;

pub use self::inspector::{Inspector, UsageInspection, WorkloadInspection};
use super::{
    Result,
    discovery::{build_default_settings, find_operator},
    session::Session,
};
use crate::{
    api::id::SourceKind,
    client::digest_key::fetch_key,
    controller::Controller,
    digest::{Digest, SecretKey, generate_random_hex},
    index::Index,
    model::watch::ResourceKind,
    settings::Settings,
    state::ControllerState,
    time::Time,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ListDepth {
    /// Enough to evaluate which Pods are stale.
    StalenessOnly,
    /// Also what can only hold a restart: nodes, the emergency stop and the breaker.
    WithHolds,
}

pub struct ClusterState {
    pub index: Index,
    /// The attempts that the operator has stored.
    controller_state: ControllerState,
    /// The API server's time at the end of the lists.
    pub now: Time,
    /// If this is false, `settings` are the operator's defaults.
    pub has_operator: bool,
    pub settings: Settings,
    pub can_read_secrets: bool,
    /// The operator's key if the user may read it, and otherwise a random one.
    digest_key: SecretKey,
    /// Maps digests under a random `digest_key` to the operator's digests of the same values.
    digest_map: HashMap<Digest, Digest>,
}

impl ClusterState {
    /// An empty cluster without an operator.
    pub fn new(settings: Settings, digest_key: SecretKey, now: Time) -> Self {
        Self {
            index: Index::default(),
            controller_state: ControllerState::default(),
            now,
            has_operator: false,
            settings,
            can_read_secrets: true,
            digest_key,
            digest_map: HashMap::new(),
        }
    }

    /// Lists `namespace`, or all namespaces for `None`.
    pub async fn load(
        session: &Session,
        namespace: Option<&str>,
        depth: ListDepth,
    ) -> Result<Self> {
        let operator_settings = find_operator(session, namespace).await;
        Self::load_with_settings(session, namespace, depth, operator_settings).await
    }

    /// `operator_settings` is `None` if there is no operator.
    pub async fn load_with_settings(
        session: &Session,
        namespace: Option<&str>,
        depth: ListDepth,
        operator_settings: Option<Settings>,
    ) -> Result<Self> {
        let has_operator = operator_settings.is_some();
        let settings = operator_settings.unwrap_or_else(build_default_settings);
        let digest_key = select_digest_key(session, &settings).await;
        let mut cluster = Self::new(settings, digest_key, session.client.now());
        cluster.has_operator = has_operator;
        cluster.list_resources(session, namespace, depth).await?;
        cluster.now = session.client.now();
        cluster.restore_ledgers(session);
        if has_operator && depth == ListDepth::WithHolds {
            cluster.restore_breaker(session).await;
        }
        Ok(cluster)
    }

    pub fn get_resource_kind(&self, kind: SourceKind) -> ResourceKind {
        match kind {
            SourceKind::ConfigMap => ResourceKind::ConfigMaps,
            SourceKind::Secret => ResourceKind::Secrets(Box::new(self.digest_key.clone())),
        }
    }

    pub fn to_inspector(&self) -> Inspector<'_> {
        Inspector {
            index: &self.index,
            settings: &self.settings,
            now: self.now,
            controller_state: &self.controller_state,
        }
    }

    pub fn into_controller(self) -> Controller {
        Controller::from_listed_state(
            self.settings,
            &self.digest_key,
            self.index,
            self.controller_state,
        )
    }
}

async fn select_digest_key(session: &Session, settings: &Settings) -> SecretKey {
    if settings.follows_secrets()
        && let Ok(Some(key)) = fetch_key(&session.client, &settings.own_namespace).await
    {
        return key;
    }
    SecretKey::new(generate_random_hex().as_bytes())
}

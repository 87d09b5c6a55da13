//! Watched objects of any kind, and their keys.

use std::{fmt, sync::Arc};

use super::{
    config_rollout::ConfigRolloutEntry,
    node::Node,
    pod::Pod,
    workload::{IntermediateOwner, Workload},
};
use crate::{
    api::{
        id::{SourceId, WorkloadId},
        names::CONTROL_CONFIG_MAP,
    },
    intern::Name,
    ledger::SourceVersion,
    policy::Policy,
    time::Time,
};

pub struct NamespacedObject {
    /// Empty for a Node, as in its metadata.
    pub namespace: Name,
    pub object: IndexedObject,
}

/// Identifies an object within its namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ObjectKey {
    Source(SourceId),
    TokenSecret(Name),
    Workload(WorkloadId),
    IntermediateOwner(WorkloadId),
    Pod(Name),
    ConfigRollout(Name),
    Node(Name),
    ControlConfig,
}

/// An object, reduced to the fields that the operator uses.
#[derive(Debug)]
pub enum IndexedObject {
    Source(SourceId, SourceVersion, Arc<Policy>),
    /// A service-account token, of which only the name is read.
    TokenSecret(Name),
    Workload(WorkloadId, Box<Workload>),
    IntermediateOwner(WorkloadId, IntermediateOwner),
    /// `None` once the Pod has succeeded or failed.
    Pod(Name, Option<Box<Pod>>),
    ConfigRollout(Name, Box<ConfigRolloutEntry>),
    Node(Name, Node),
    ControlConfig(ControlConfig),
}

/// The ConfigMap `configrollout-control`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ControlConfig {
    /// The emergency stop.
    pub is_suspended: bool,
    /// Failures before this time do not count towards the circuit breaker.
    pub resumed_at: Option<Time>,
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Source(id) => id.fmt(f),
            Self::Workload(id) | Self::IntermediateOwner(id) => id.fmt(f),
            Self::TokenSecret(name) => write!(f, "Secret/{name}"),
            Self::Pod(name) => write!(f, "Pod/{name}"),
            Self::ConfigRollout(name) => write!(f, "ConfigRollout/{name}"),
            Self::Node(name) => write!(f, "Node/{name}"),
            Self::ControlConfig => write!(f, "ConfigMap/{CONTROL_CONFIG_MAP}"),
        }
    }
}

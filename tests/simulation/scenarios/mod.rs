//! Holds that take many nodes, many namespaces or hours to observe. Each test scripts the cluster
//! step by step through a [`scenario::Scenario`].

mod argo;
mod changes;
mod concurrency;
mod controllers;
mod eviction;
mod injection;
mod manifests;
mod nodes;
mod pace;
mod partial_plans;
mod scenario;
mod stalled;
mod windows;

/// What every scenario file imports.
mod prelude {
    pub use serde_json::{Value, json};

    pub use super::{manifests::*, scenario::*};
    pub use crate::fake_cluster::merge;
}

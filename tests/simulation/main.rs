//! The controller against a simulated cluster, with an injected clock.

#[path = "../support/fake_cluster/mod.rs"]
mod fake_cluster;
mod properties;
mod scenarios;

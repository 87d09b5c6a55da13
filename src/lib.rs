//! Gets config changes into running Pods, and restarts only the containers that run stale values.
//!
//! ```text
//! client -> decode -> index -> staleness -> planner -> status -> executor
//!                    \________________ controller _____________/
//! ```
//!
//! [`controller`] joins the stages, without I/O and without a clock. [`operator`] connects it to a
//! cluster, and [`plugin`] runs it on listed objects. `docs/architecture.md` traces one change.
//!
//! The modules are listed from the lowest layer to the highest. One is public only if a binary or
//! an integration test uses it.

#![forbid(unsafe_code)]

pub mod digest;
mod intern;
mod text;
pub mod time;

pub mod api;

mod policy;

pub mod ledger;
pub mod settings;

pub mod model;

pub mod decode;
pub mod state;

mod index;

mod staleness;

pub mod planner;

pub mod status;

pub mod controller;

pub mod client;

pub mod executor;

pub mod operator;
pub mod plugin;

#[cfg(test)]
mod test_support;

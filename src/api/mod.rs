//! The names and types of the Kubernetes API that every other layer uses.

pub mod crd;
pub mod error;
pub mod id;
pub mod kind;
pub mod names;

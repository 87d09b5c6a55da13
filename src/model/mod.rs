//! The reduced forms of Kubernetes objects. None holds a value of a ConfigMap or Secret.

pub mod config_rollout;
pub mod node;
pub mod object;
pub mod pod;
pub mod template;
pub mod watch;
pub mod workload;

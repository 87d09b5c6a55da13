//! The names of the annotations and objects that the operator writes or treats specially.

pub const FIELD_MANAGER: &str = "configrollout";
/// The prefix of every annotation of the operator.
pub const PREFIX: &str = "configrollout.io/";

/// On a Pod template: the restart token.
pub const RESTARTED_FOR: &str = "configrollout.io/restarted-for";
/// On a Pod template: the sources and keys that changed.
pub const RESTART_REASON: &str = "configrollout.io/restart-reason";
/// On a Pod: how long its kubelet may take to update a mounted file.
pub const SYNC_LATENCY: &str = "configrollout.io/expected-sync-latency";
/// On a Pod: the latest time at which its kubelet delivers the last change.
pub const SYNC_DEADLINE: &str = "configrollout.io/sync-deadline";
/// On a ConfigRollout: the revision that is exempt from windows and halts.
pub const FORCE_REVISION: &str = "configrollout.io/force-revision";

/// The ConfigMap in the operator's namespace that holds the emergency stop.
pub const CONTROL_CONFIG_MAP: &str = "configrollout-control";
/// The cluster puts this ConfigMap in every namespace, and nearly every Pod mounts it.
pub const ROOT_CA_CONFIG_MAP: &str = "kube-root-ca.crt";

/// Whether `text` has only the characters that a key of a ConfigMap or Secret may have.
pub fn has_key_characters(text: &str) -> bool {
    text.bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

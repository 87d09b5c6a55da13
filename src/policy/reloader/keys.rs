//! The keys of Reloader's annotations.

pub const AUTO: &str = "reloader.stakater.com/auto";
pub const SEARCH: &str = "reloader.stakater.com/search";
pub const MATCH: &str = "reloader.stakater.com/match";
pub const IGNORE: &str = "reloader.stakater.com/ignore";
pub const PAUSE_PERIOD: &str = "deployment.reloader.stakater.com/pause-period";
pub const ROLLOUT_STRATEGY: &str = "reloader.stakater.com/rollout-strategy";

/// The keys that apply to one kind of source.
pub struct SourceKindKeys {
    pub auto: &'static str,
    pub reload: &'static str,
    pub exclude: &'static str,
}

pub const CONFIG_MAPS: SourceKindKeys = SourceKindKeys {
    auto: "configmap.reloader.stakater.com/auto",
    reload: "configmap.reloader.stakater.com/reload",
    exclude: "configmaps.exclude.reloader.stakater.com/reload",
};
pub const SECRETS: SourceKindKeys = SourceKindKeys {
    auto: "secret.reloader.stakater.com/auto",
    reload: "secret.reloader.stakater.com/reload",
    exclude: "secrets.exclude.reloader.stakater.com/reload",
};

pub const SUPPORTED_KEYS: [&str; 11] = [
    CONFIG_MAPS.auto,
    CONFIG_MAPS.reload,
    CONFIG_MAPS.exclude,
    SECRETS.auto,
    SECRETS.reload,
    SECRETS.exclude,
    AUTO,
    SEARCH,
    MATCH,
    IGNORE,
    PAUSE_PERIOD,
];

/// Whether `key` is a Reloader annotation that a user sets, supported or not. Reloader itself
/// writes `last-reloaded-from` and `paused-at`.
pub fn is_policy_key(key: &str) -> bool {
    key.contains("reloader.stakater.com/")
        && !key.ends_with("/last-reloaded-from")
        && !key.ends_with("/paused-at")
}

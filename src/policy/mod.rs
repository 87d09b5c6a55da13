//! The policy of a source or a workload, parsed from its annotations.

mod reader;
mod reloader;
#[cfg(test)]
mod tests;
mod values;
mod warnings;
mod window;

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{Hash, Hasher},
    sync::{Arc, LazyLock},
    time::Duration,
};

use self::{reader::AnnotationReader, values::parse_keys, window::Window};
pub use self::{
    reloader::{ReloaderPolicy, ReloaderSupport},
    values::{Mode, Pace, RestartMethod, VolumePolicy, parse_bool, parse_choice},
    window::find_next_opening,
};
use crate::{
    api::{
        id::{SourceId, SourceKind},
        names::{
            CONTROL_CONFIG_MAP, PREFIX, RESTART_REASON, RESTARTED_FOR, ROOT_CA_CONFIG_MAP,
            SYNC_DEADLINE, SYNC_LATENCY,
        },
    },
    intern::Name,
    text::sanitize_and_truncate,
    time::parse_duration,
};

pub const DEFAULT_SOAK: Duration = Duration::from_secs(10);
/// Longer than any valid value that is not a list.
const MAX_VALUE_LENGTH: usize = 1024;
/// The annotations that the operator writes. They are not policy.
const OUTPUT_ANNOTATIONS: [&str; 4] = [RESTARTED_FOR, RESTART_REASON, SYNC_LATENCY, SYNC_DEADLINE];
/// The ConfigMaps that the cluster creates in every namespace, and the operator's own.
const SYSTEM_CONFIG_MAPS: [&str; 3] = [
    ROOT_CA_CONFIG_MAP,
    "openshift-service-ca.crt",
    CONTROL_CONFIG_MAP,
];

/// False for the ConfigMaps of the cluster and of the operator, which are followed only if they
/// are selected by name.
pub fn is_user_source(id: &SourceId) -> bool {
    id.kind == SourceKind::Secret || !SYSTEM_CONFIG_MAPS.contains(&&*id.name)
}

/// The type of object that has the annotations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AnnotationTarget {
    Source,
    Workload,
}

/// A problem with an annotation.
pub struct Diagnostic<'a> {
    /// The reason of the Event that reports it.
    pub reason: &'static str,
    pub message: &'a str,
}

/// The parsed annotations of one object. Most fields have the name of their annotation.
#[derive(Debug, Default)]
pub struct Policy {
    /// The annotations that this policy was parsed from.
    pub annotations: BTreeMap<String, String>,
    /// The keys of `annotations` that come from the workload's Pod template.
    inherited_keys: BTreeSet<String>,
    pub enabled: Option<bool>,
    pub mode: Mode,
    pub volumes: Option<VolumePolicy>,
    pub restart_method: Option<RestartMethod>,
    pub window: Option<Box<Window>>,
    pub pace: Pace,
    pub canary: bool,
    pub settle: Option<Duration>,
    pub soak: Option<Duration>,
    pub ignore_keys: BTreeSet<Name>,
    pub reloader: ReloaderPolicy,
    /// One message for each invalid value. Any error blocks restarts under this policy.
    pub errors: Vec<String>,
    /// One message for each key that has no effect on this object.
    pub warnings: Vec<String>,
}

impl Policy {
    /// The shared policy of the objects that have no relevant annotation.
    pub fn empty() -> Arc<Self> {
        static EMPTY: LazyLock<Arc<Policy>> = LazyLock::new(Arc::default);
        EMPTY.clone()
    }

    pub fn from_annotations<'a>(
        annotations: impl IntoIterator<Item = (&'a str, &'a str)>,
        target: AnnotationTarget,
    ) -> Arc<Self> {
        let mut policy_annotations = BTreeMap::new();
        for (key, value) in annotations {
            if OUTPUT_ANNOTATIONS.contains(&key) {
                continue;
            }
            let key = key.to_ascii_lowercase();
            if key.starts_with(PREFIX) || reloader::is_policy_key(&key) {
                let value = truncate_value(&key, value);
                policy_annotations.insert(key, value);
            }
        }
        if policy_annotations.is_empty() {
            return Self::empty();
        }
        Self::parse(policy_annotations, BTreeSet::new(), target)
    }

    /// Merges a workload's policy with that of its Pod `template`, key by key. The workload's
    /// values take precedence, except that `enabled: "false"` applies from either.
    pub fn merge_over(self: &Arc<Self>, template: &Arc<Self>) -> Arc<Self> {
        if self.annotations.is_empty() {
            return template.clone();
        }
        if template.annotations.is_empty() {
            return self.clone();
        }
        let mut annotations = template.annotations.clone();
        let inherited_keys = annotations
            .keys()
            .filter(|key| !self.annotations.contains_key(*key))
            .cloned()
            .collect();
        annotations.extend(self.annotations.clone());
        if template.enabled == Some(false) {
            annotations.insert(format!("{PREFIX}enabled"), "false".into());
        }
        Self::parse(annotations, inherited_keys, AnnotationTarget::Workload)
    }

    /// The problems to report in Events, since an object that is not followed has no status.
    pub fn list_diagnostics(
        &self,
        reloader_support: ReloaderSupport,
    ) -> impl Iterator<Item = Diagnostic<'_>> {
        let (reloader_warnings, reloader_errors): (&[String], &[String]) = match reloader_support {
            ReloaderSupport::Enabled => (&self.reloader.warnings, &self.reloader.errors),
            ReloaderSupport::Disabled => (&[], &[]),
        };
        let warnings = self
            .warnings
            .iter()
            .chain(reloader_warnings)
            .map(|message| Diagnostic {
                reason: "UnknownAnnotation",
                message,
            });
        let first_error = reloader_errors.iter().take(1).map(|message| Diagnostic {
            reason: "InvalidAnnotation",
            message,
        });
        warnings.chain(first_error)
    }

    fn parse(
        annotations: BTreeMap<String, String>,
        inherited_keys: BTreeSet<String>,
        target: AnnotationTarget,
    ) -> Arc<Self> {
        let mut policy = Self::default();
        let mut reader = AnnotationReader::new(&annotations, PREFIX);
        policy.enabled = reader.parse_value("enabled", parse_bool);
        // An invalid value opts the object in, so that its status reports the error.
        if policy.enabled.is_none() && reader.has_key("enabled") {
            policy.enabled = Some(true);
        }
        policy.mode = reader.parse_or_default("mode", parse_choice);
        policy.volumes = reader.parse_value("volumes", parse_choice);
        policy.restart_method = reader.parse_value("restart-method", parse_choice);
        policy.window = Window::from_annotations(&mut reader).map(Box::new);
        match target {
            AnnotationTarget::Source => {
                policy.pace = reader.parse_or_default("pace", parse_choice);
                policy.settle = reader.parse_value("settle", parse_duration);
                policy.soak = reader.parse_value("soak", parse_duration);
                policy.ignore_keys = reader.parse_or_default("ignore-keys", parse_keys);
            }
            AnnotationTarget::Workload => {
                policy.canary = reader.parse_or_default("canary", parse_bool);
            }
        }
        policy.warnings = warnings::list_warnings(&reader, target);
        policy.errors = reader.errors;
        policy.reloader = ReloaderPolicy::from_annotations(&annotations, &inherited_keys);
        policy.annotations = annotations;
        policy.inherited_keys = inherited_keys;
        Arc::new(policy)
    }
}

impl PartialEq for Policy {
    fn eq(&self, other: &Self) -> bool {
        self.annotations == other.annotations
            && self.inherited_keys == other.inherited_keys
            && self.warnings == other.warnings
    }
}

impl Eq for Policy {}

impl Hash for Policy {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.annotations.hash(state);
    }
}

/// Truncates a `value` that is too long to be valid, since the ledger stores a source's
/// annotations. The truncated value is still invalid.
fn truncate_value(key: &str, value: &str) -> String {
    let is_list = key
        .strip_prefix(PREFIX)
        .is_none_or(|name| name == "ignore-keys");
    if is_list || value.len() <= MAX_VALUE_LENGTH {
        return value.to_owned();
    }
    sanitize_and_truncate(value.trim(), MAX_VALUE_LENGTH)
}

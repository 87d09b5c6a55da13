//! Warnings about annotations of the operator that have no effect.

use super::{AnnotationTarget, reader::AnnotationReader};
use crate::{api::names::PREFIX, text::sanitize_and_truncate};

pub(super) struct KnownAnnotation {
    /// The key, without [`PREFIX`].
    pub name: &'static str,
    /// `None` if it applies to both sources and workloads.
    required_target: Option<AnnotationTarget>,
}

pub(super) const KNOWN_ANNOTATIONS: [KnownAnnotation; 12] = [
    KnownAnnotation::new("enabled", None),
    KnownAnnotation::new("mode", None),
    KnownAnnotation::new("volumes", None),
    KnownAnnotation::new("restart-method", None),
    KnownAnnotation::new("window", None),
    KnownAnnotation::new("window-duration", None),
    KnownAnnotation::new("window-time-zone", None),
    KnownAnnotation::new("pace", Some(AnnotationTarget::Source)),
    KnownAnnotation::new("settle", Some(AnnotationTarget::Source)),
    KnownAnnotation::new("soak", Some(AnnotationTarget::Source)),
    KnownAnnotation::new("ignore-keys", Some(AnnotationTarget::Source)),
    KnownAnnotation::new("canary", Some(AnnotationTarget::Workload)),
];

impl KnownAnnotation {
    const fn new(name: &'static str, required_target: Option<AnnotationTarget>) -> Self {
        Self {
            name,
            required_target,
        }
    }
}

pub(super) fn list_warnings(reader: &AnnotationReader, target: AnnotationTarget) -> Vec<String> {
    let mut warnings: Vec<_> = reader
        .annotations
        .keys()
        .filter_map(|key| check_name(key.strip_prefix(PREFIX)?, target))
        .collect();
    warnings.extend(check_orphan_window_keys(reader));
    warnings
}

/// Warns if the annotation `name` is unknown, or does not apply to `target`.
fn check_name(name: &str, target: AnnotationTarget) -> Option<String> {
    let nearest = KNOWN_ANNOTATIONS
        .iter()
        .min_by_key(|known| strsim::damerau_levenshtein(known.name, name))?;
    if nearest.name != name {
        return Some(format!(
            "{PREFIX}{} is unknown; the nearest known is {PREFIX}{}",
            sanitize_and_truncate(name, 63),
            nearest.name
        ));
    }
    let required_target = nearest.required_target?;
    if required_target == target {
        return None;
    }
    let object_type = match required_target {
        AnnotationTarget::Source => "ConfigMap or Secret",
        AnnotationTarget::Workload => "workload",
    };
    Some(format!(
        "{PREFIX}{name} has no effect here; put it on the {object_type}"
    ))
}

/// Warns of a duration or a time zone without a `window`, since the user expects a window to apply.
fn check_orphan_window_keys(reader: &AnnotationReader) -> Option<String> {
    let name = ["window-duration", "window-time-zone"]
        .into_iter()
        .find(|name| reader.has_key(name))?;
    if reader.has_key("window") {
        return None;
    }
    Some(format!(
        "{PREFIX}{name} has no effect without {PREFIX}window on the same object"
    ))
}

//! Reduces a container's `envFrom` and `env`.

use std::sync::Arc;

use super::{
    env_expansion::{Segment, parse_segments},
    schema::{
        self, Container, EnvVarSource, PodTemplateSpec, ResourceFieldSelector, find_reference,
    },
};
use crate::{
    digest::Digest,
    model::template::{DownwardField, EnvVar, ValueSegment},
};

/// The value that a `fieldRef` selects.
struct FieldValue<'a> {
    field: DownwardField,
    text: &'a str,
}

/// Returns the variables of `container` in the order of their definition, or none if no value can
/// become stale.
pub fn build_env(pod: &PodTemplateSpec, container: &Container) -> Arc<[EnvVar]> {
    let mut variables = Vec::with_capacity(container.env_from.len() + container.env.len());
    for entry in &container.env_from {
        if let Some((reference, _)) = find_reference(&entry.config_map_ref, &entry.secret_ref) {
            let prefix = entry.prefix.to_name();
            variables.push(EnvVar::From { reference, prefix });
        }
    }
    for entry in &container.env {
        variables.push(build_variable(pod, container, entry));
    }
    // Constant variables matter only where they shadow or expand one that can change.
    if !variables.iter().any(can_become_stale) {
        variables.clear();
    }
    variables.into()
}

/// Returns the value of the variable `name`, if `pod` alone determines it.
pub fn resolve_variable(
    pod: &PodTemplateSpec,
    container: &Container,
    name: &str,
) -> Option<String> {
    let entry = container.env.iter().rfind(|entry| *entry.name == *name)?;
    if let Some(source) = &entry.value_from {
        let value = resolve_field(pod, &source.field_ref.as_ref()?.field_path)?;
        return Some(value.text.to_owned());
    }
    let segments = parse_segments(&entry.value).into_iter();
    segments
        .map(|segment| match segment {
            Segment::Text(text) => Some(text),
            Segment::Variable(_) => None,
        })
        .collect()
}

fn can_become_stale(variable: &EnvVar) -> bool {
    match variable {
        EnvVar::From { .. } | EnvVar::KeyRef { .. } => true,
        EnvVar::Downward { field, .. } => *field != DownwardField::Fixed,
        EnvVar::Literal { .. } => false,
    }
}

fn build_variable(pod: &PodTemplateSpec, container: &Container, entry: &schema::EnvVar) -> EnvVar {
    let name = entry.name.to_name();
    let source = match &entry.value_from {
        Some(source) if entry.value.is_empty() => source,
        _ => {
            let segments = parse_segments(&entry.value).into_iter();
            let parts = segments.map(build_value_segment).collect();
            return EnvVar::Literal { name, parts };
        }
    };
    if let Some((reference, selector)) =
        find_reference(&source.config_map_key_ref, &source.secret_key_ref)
    {
        let key = selector.key.to_name();
        return EnvVar::KeyRef {
            name,
            reference,
            key,
        };
    }
    let (field, value) = compute_downward_digest(pod, container, source);
    EnvVar::Downward { name, field, value }
}

fn build_value_segment(segment: Segment) -> ValueSegment {
    match segment {
        Segment::Text(text) => ValueSegment::Text(Digest::from_bytes(text)),
        Segment::Variable(name) => ValueSegment::Variable(name.into()),
    }
}

fn compute_downward_digest(
    pod: &PodTemplateSpec,
    container: &Container,
    source: &EnvVarSource,
) -> (DownwardField, Digest) {
    if let Some(selector) = &source.field_ref {
        return match resolve_field(pod, &selector.field_path) {
            Some(value) if value.field != DownwardField::Fixed => {
                (value.field, Digest::from_bytes(value.text))
            }
            // The digest is of the path, so that the Pods of one workload share their template.
            _ => {
                let path_digest = Digest::from_parts([selector.field_path.as_bytes()]);
                (DownwardField::Fixed, path_digest)
            }
        };
    }
    let Some(selector) = &source.resource_field_ref else {
        return (DownwardField::Fixed, Digest::default());
    };
    match resolve_resource(pod, container, selector) {
        Some(amount) => (
            DownwardField::Resource,
            Digest::from_bytes(amount.to_string()),
        ),
        None => (DownwardField::MissingLimit, Digest::default()),
    }
}

/// Returns `None` for a field that is not decoded, such as `status.podIP`.
fn resolve_field<'a>(pod: &'a PodTemplateSpec, path: &str) -> Option<FieldValue<'a>> {
    let metadata = &pod.metadata;
    if let Some(key) = parse_subscript(path, "metadata.labels") {
        return Some(FieldValue {
            field: DownwardField::Label,
            text: metadata.labels.get(key).unwrap_or_default(),
        });
    }
    if let Some(key) = parse_subscript(path, "metadata.annotations") {
        return Some(FieldValue {
            field: DownwardField::Annotation,
            text: metadata.annotations.get(key).unwrap_or_default(),
        });
    }
    let text = match path {
        "metadata.name" => &metadata.name,
        "metadata.namespace" => &metadata.namespace,
        "spec.nodeName" => pod.spec.node_name.as_ref()?,
        _ => return None,
    };
    Some(FieldValue {
        field: DownwardField::Fixed,
        text,
    })
}

/// Returns `key` if `path` is `map_path['key']`.
fn parse_subscript<'a>(path: &'a str, map_path: &str) -> Option<&'a str> {
    path.strip_prefix(map_path)?
        .strip_prefix("['")?
        .strip_suffix("']")
}

/// Returns the amount that `selector` selects, or `None` for a limit that is not set.
fn resolve_resource(
    pod: &PodTemplateSpec,
    default_container: &Container,
    selector: &ResourceFieldSelector,
) -> Option<u128> {
    let mut containers = pod.spec.list_all_containers();
    let resources = &containers
        .find(|container| container.name == selector.container_name)
        .unwrap_or(default_container)
        .resources;
    let quantity = match selector.resource.split_once('.').unwrap_or_default() {
        ("limits", name) => {
            let pod_limit = pod.spec.resources.limits.get(name);
            resources.limits.get(name).or(pod_limit)?
        }
        (_, name) => resources.requests.get(name).unwrap_or_default(),
    };
    Some(quantity.div_ceil(selector.divisor))
}

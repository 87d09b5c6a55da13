//! The slow path for a workload that its kind's decoder rejects. The API server does not validate
//! the Pod template of a custom resource, so it can contain any JSON.

use serde::de::IgnoredAny;
use serde_json::Value;

use super::{RawWorkload, build_workload, decode_kind};
use crate::{
    api::kind::WorkloadKind,
    decode::{VersionedObject, parse_json, template::PodTemplateSpec},
    model::workload::{RolloutState, UpdateStrategy},
    text::sanitize_and_truncate,
};

const MAX_KEY_BYTES: usize = 63;

/// Decodes `json` with each null field as absent, as Go does. If that fails too, the result has
/// only the metadata and `RolloutState::decode_error`. Fails if the metadata cannot be decoded.
pub fn decode_leniently(kind: &WorkloadKind, json: &[u8]) -> serde_json::Result<VersionedObject> {
    let mut object: Value = parse_json(json)?;
    remove_null_fields(&mut object);
    let object_text = object.to_string();
    let object_error = match decode_kind(kind, object_text.as_bytes()) {
        Ok(decoded) => return Ok(decoded),
        Err(error) => error,
    };

    // The template is parsed separately, so the column of an error in it is relative to its text.
    let template_text = object
        .pointer("/spec/template")
        .map_or_else(|| "{}".into(), Value::to_string);
    let description = match serde_json::from_str::<PodTemplateSpec>(&template_text) {
        Ok(_) => describe_error(&object_error, &object_text),
        Err(template_error) => describe_error(&template_error, &template_text),
    };
    let RawWorkload::<IgnoredAny, IgnoredAny> { metadata, .. } =
        parse_json(object_text.as_bytes())?;
    tracing::warn!(
        namespace = metadata.namespace.as_str(),
        name = metadata.name.as_str(),
        "cannot decode one of the {}: {description}",
        kind.plural
    );
    let rollout = RolloutState {
        // With this strategy, no Pod counts as about to be replaced by its controller.
        strategy: UpdateStrategy::OnDelete,
        observed_generation: metadata.generation,
        desired_replicas: 1,
        decode_error: Some(description.into()),
        ..RolloutState::default()
    };
    build_workload(kind, &metadata, None, rollout)
}

fn remove_null_fields(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            for field in fields.values_mut() {
                remove_null_fields(field);
            }
        }
        Value::Array(items) => {
            for item in items {
                remove_null_fields(item);
            }
        }
        _ => {}
    }
}

/// Names the last key before `error` in `json`, which must be compact, and the expected type. The
/// rest of serde's message is omitted, because it quotes the value.
fn describe_error(error: &serde_json::Error, json: &str) -> String {
    let before_error = &json[..json.floor_char_boundary(error.column())];
    let key = find_last_key(before_error).unwrap_or("template");
    let key = sanitize_and_truncate(key, MAX_KEY_BYTES);
    let description = format!("the value at \"{key}\" is invalid");
    match find_expected_type(&error.to_string()) {
        Some(expected_type) => format!("{description} (expected {expected_type})"),
        None => description,
    }
}

fn find_last_key(json: &str) -> Option<&str> {
    // Inside a string, a quote is always escaped.
    let (key_end, _) = json
        .rmatch_indices("\":")
        .find(|(index, _)| !json[..*index].ends_with('\\'))?;
    json[..key_end].rsplit('"').next()
}

/// Extracts `T` from serde's `invalid ..., expected T at line ...`.
fn find_expected_type(message: &str) -> Option<&str> {
    let (_, expected) = message
        .strip_prefix("invalid ")?
        .rsplit_once(", expected ")?;
    expected.split(" at line ").next()
}

//! Decodes the API server's JSON into the types of [`crate::model`], and skips every other field.
//!
//! The text of a returned `serde_json::Error` can quote a value, so it must not be logged.

mod condition;
mod config_rollout;
mod control_config;
mod cow_str;
mod envelope;
mod kinds;
mod managed_fields;
mod meta;
mod node;
mod partial_struct;
mod pod;
mod quantity;
mod source;
mod template;

pub(crate) use self::envelope::{
    EventType, decode_event_envelope, decode_list_metadata, decode_object_identity,
};
use self::meta::{ObjectMeta, PartialObjectMetadata};
use crate::model::{
    object::{IndexedObject, NamespacedObject},
    watch::ResourceKind,
};

/// A decoded object with its resourceVersion, which most types of [`crate::model`] omit.
pub(crate) struct VersionedObject {
    pub object: NamespacedObject,
    pub resource_version: u64,
}

impl VersionedObject {
    fn new(metadata: &ObjectMeta, object: IndexedObject) -> Self {
        Self {
            object: NamespacedObject {
                namespace: metadata.namespace.to_name(),
                object,
            },
            resource_version: metadata.get_resource_version(),
        }
    }
}

pub fn decode_object(resource: &ResourceKind, json: &[u8]) -> serde_json::Result<NamespacedObject> {
    Ok(decode_versioned_object(resource, json)?.object)
}

pub(crate) fn decode_versioned_object(
    resource: &ResourceKind,
    json: &[u8],
) -> serde_json::Result<VersionedObject> {
    match resource {
        ResourceKind::ConfigMaps => source::decode_source(json, None),
        ResourceKind::Secrets(digest_key) => source::decode_source(json, Some(digest_key)),
        ResourceKind::TokenSecrets => source::decode_token_secret(json),
        ResourceKind::Pods => pod::decode_pod(json),
        ResourceKind::Workloads(kind) => {
            kinds::decode_kind(kind, json).or_else(|_| kinds::decode_leniently(kind, json))
        }
        ResourceKind::IntermediateOwners(kind) => kinds::decode_kind(kind, json),
        ResourceKind::ConfigRollouts => config_rollout::decode_config_rollout(json),
        ResourceKind::Nodes => node::decode_node(json),
        ResourceKind::ControlConfig => control_config::decode_control_config(json),
    }
}

/// Returns `metadata.generation` from the response to a write.
pub fn decode_generation(json: &[u8]) -> Option<i64> {
    let object: PartialObjectMetadata = parse_json(json).ok()?;
    Some(object.metadata.generation)
}

/// Validates all of `json` as UTF-8 once, which is faster than validating each string in it.
fn parse_json<'a, T: serde::Deserialize<'a>>(json: &'a [u8]) -> serde_json::Result<T> {
    serde_json::from_str(str::from_utf8(json).map_err(serde::de::Error::custom)?)
}

//! Decodes ConfigMaps and Secrets. Only digests of their values leave this module.

use base64::{Engine, prelude::BASE64_STANDARD};

use super::{
    VersionedObject,
    cow_str::StringMap,
    managed_fields::ManagedFields,
    meta::{ObjectMeta, PartialObjectMetadata},
    parse_json,
    partial_struct::partial_struct,
};
use crate::{
    api::id::{SourceId, SourceKind},
    digest::{Digest, SecretKey},
    ledger::{Content, SourceVersion, ValueDigest},
    model::object::IndexedObject,
    policy::AnnotationTarget,
    time::Time,
};

partial_struct! {
    struct RawSource<'a> {
        metadata: ObjectMeta<'a>,
        data: StringMap<'a>,
        binary_data: StringMap<'a>,
        immutable: Option<bool>,
    }
}

/// Decodes a Secret if there is a `digest_key`, and otherwise a ConfigMap.
pub fn decode_source(
    json: &[u8],
    digest_key: Option<&SecretKey>,
) -> serde_json::Result<VersionedObject> {
    let source: RawSource = parse_json(json)?;
    let metadata = &source.metadata;
    let created_at = metadata.get_creation_time();
    let content = source.compute_content(digest_key);
    let managed_fields = ManagedFields::from_metadata(metadata);
    let writes = managed_fields.list_data_writes(&content, created_at);
    let write_times = writes.iter().filter_map(|write| write.written_at);
    let last_write_time = managed_fields.get_last_write_time();
    let version = SourceVersion {
        uid: metadata.get_uid(),
        resource_version: metadata.get_resource_version(),
        created_at,
        is_immutable: source.immutable == Some(true),
        content: Some(content),
        data_written_at: write_times.fold(created_at, Time::max),
        modified_at: last_write_time.map_or(created_at, |time| time.max(created_at)),
        writes: writes.into(),
    };
    let id = SourceId {
        kind: match digest_key {
            Some(_) => SourceKind::Secret,
            None => SourceKind::ConfigMap,
        },
        name: metadata.name.to_name(),
    };
    let policy = metadata.parse_policy(AnnotationTarget::Source);
    let object = IndexedObject::Source(id, version, policy);
    Ok(VersionedObject::new(metadata, object))
}

pub fn decode_token_secret(json: &[u8]) -> serde_json::Result<VersionedObject> {
    let PartialObjectMetadata { metadata } = parse_json(json)?;
    let object = IndexedObject::TokenSecret(metadata.name.to_name());
    Ok(VersionedObject::new(&metadata, object))
}

impl RawSource<'_> {
    fn compute_content(&self, digest_key: Option<&SecretKey>) -> Content {
        let text_entries = self.data.iter().map(|(key, value)| {
            let digest = match digest_key {
                Some(digest_key) => {
                    let key_path = [&self.metadata.namespace, &self.metadata.name, key].join("/");
                    digest_key.compute_digest(&key_path, value.as_bytes())
                }
                None => Digest::from_bytes(value),
            };
            (
                key,
                ValueDigest {
                    digest,
                    is_binary: false,
                },
            )
        });
        let binary_entries = self.binary_data.iter().map(|(key, value)| {
            // The digest is of the decoded bytes, so that moving a key to `binaryData` keeps it.
            let bytes = BASE64_STANDARD
                .decode(value)
                .unwrap_or_else(|_| value.into());
            let digest = Digest::from_bytes(bytes);
            (
                key,
                ValueDigest {
                    digest,
                    is_binary: true,
                },
            )
        });
        Content::new(text_entries.chain(binary_entries).collect())
    }
}

//! The sources of a chaos round, the methods that write them, and the history of those writes.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use http::Method;
use jiff::Timestamp;

use super::{get_name, get_resource_version, write_log};
use crate::support::api::{JSON_CONTENT_TYPE, build_collection_path, send_request, split_id};
use crate::support::*;

pub const FRONT: &str = "configmap/front";
pub const BACK: &str = "configmap/back";
pub const VAULT: &str = "secret/vault";
/// Workloads refer to it optionally, and it is deleted and recreated.
pub const EXTRA: &str = "configmap/extra";
pub const SOURCES: [&str; 4] = [FRONT, BACK, VAULT, EXTRA];

/// In its source's `ignore-keys`.
pub const IGNORED_KEY: &str = "IGNORED";
/// Workloads refer to it optionally, and it is added and removed.
pub const OPTIONAL_KEY: &str = "OPTIONAL";
/// The only key of `EXTRA`.
pub const EXTRA_KEY: &str = "F";

/// Each key and its source. The first is never edited.
pub const KEYS: [(&str, &str); 11] = [
    ("FIXED", FRONT),
    ("A", FRONT),
    ("B", FRONT),
    (IGNORED_KEY, FRONT),
    ("C", BACK),
    ("D", BACK),
    (OPTIONAL_KEY, BACK),
    ("UNUSED", BACK),
    ("E", VAULT),
    ("UNUSED_SECRET", VAULT),
    (EXTRA_KEY, EXTRA),
];

/// The value of a key that does not exist, as a shell expands it.
pub const ABSENT: &str = "";

/// The field manager of every write except a client-side apply, which uses kubectl's own.
const FIELD_MANAGER: &str = "editor";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WriteMethod {
    Patch,
    ClientSideApply,
    ServerSideApply,
    /// For a Secret. It leaves `f:data` and its time as they were.
    ServerSideApplyStringData,
    Replace,
    /// A patch that also clears `managedFields`. They then record no write until the next
    /// server-side apply.
    ResetManagedFields,
}

/// The field of a manifest that contains the keys.
#[derive(Clone, Copy)]
enum DataField {
    Data,
    StringData,
}

/// One write to one key.
#[derive(Clone, Debug)]
pub struct KeyWrite {
    pub key: &'static str,
    pub value: String,
    /// The resourceVersion that it created. For a deletion, that of a list just after it.
    pub version: u64,
    /// When the response arrived.
    pub time: Timestamp,
    /// Whether it advanced the time of a `managedFields` entry that owns the key.
    pub has_timestamp: bool,
}

pub fn get_source(key: &str) -> &'static str {
    KEYS.iter()
        .find(|(other_key, _)| *other_key == key)
        .unwrap()
        .1
}

/// The latest time of the `managedFields` entries that own `key`.
fn get_owner_time(object: &Value, key: &str) -> Option<Timestamp> {
    let mut latest = None;
    for entry in get_items(&object["metadata"]["managedFields"]) {
        let is_owner = ["f:data", "f:stringData"]
            .iter()
            .any(|field| entry["fieldsV1"][field][format!("f:{key}")].is_object());
        if is_owner && entry["time"].is_string() {
            latest = latest.max(Some(parse_timestamp(&entry["time"])));
        }
    }
    latest
}

fn encode_value(source: &str, value: &str) -> String {
    if source == VAULT {
        BASE64_STANDARD.encode(value)
    } else {
        value.into()
    }
}

pub struct Sources<'a> {
    context: &'a TestContext,
    /// Each key's writes, oldest first. The first is its source's creation.
    writes: BTreeMap<&'static str, Vec<KeyWrite>>,
    /// Each source that exists, as its last write returned it.
    objects: BTreeMap<&'static str, Value>,
}

impl<'a> Sources<'a> {
    pub fn create(context: &'a TestContext) -> Self {
        let mut sources = Self {
            context,
            writes: BTreeMap::new(),
            objects: BTreeMap::new(),
        };
        for (key, _) in KEYS {
            let write = KeyWrite {
                key,
                value: "0".into(),
                version: 0,
                time: Timestamp::UNIX_EPOCH,
                has_timestamp: true,
            };
            sources.writes.insert(key, vec![write]);
        }
        for source in SOURCES {
            let manifest = sources.build_manifest(source, &BTreeMap::new(), DataField::Data);
            sources.objects.insert(
                source,
                sources.send_manifest(Method::POST, source, &manifest),
            );
        }
        sources
    }

    pub fn get_writes(&self, key: &str) -> &[KeyWrite] {
        &self.writes[key]
    }

    pub fn get_value(&self, key: &str) -> &str {
        &self.writes[key].last().unwrap().value
    }

    /// Returns the last write to `key` at or before the resourceVersion `version`.
    pub fn get_write_at(&self, key: &str, version: u64) -> &KeyWrite {
        self.writes[key]
            .iter()
            .rfind(|write| write.version <= version)
            .unwrap()
    }

    /// Returns the resourceVersion of `source` that `status` reflects. If `sourceResourceVersion`
    /// is unset, that is the version of the last deletion.
    pub fn get_observed_version(&self, source: &str, status: &Status) -> u64 {
        if let Ok(observed_version) = get_text(&status["sourceResourceVersion"]).parse() {
            return observed_version;
        }
        let mut deletions = self.list_writes(source);
        deletions.retain(|write| {
            write.key == EXTRA_KEY
                && write.value == ABSENT
                && write.version < get_resource_version(&status.object)
        });
        deletions.last().map_or(0, |write| write.version)
    }

    /// The writes to all keys of `source` since its first creation, oldest first.
    pub fn list_writes(&self, source: &str) -> Vec<&KeyWrite> {
        let mut writes = Vec::new();
        for (key, key_writes) in &self.writes {
            if get_source(key) == source {
                writes.extend(&key_writes[1..]);
            }
        }
        writes.sort_by_key(|write| write.version);
        writes
    }

    /// Sets `key` to a value that it has never had.
    pub fn write_new_value(&mut self, key: &'static str, method: WriteMethod) {
        self.write_value(key, &self.writes[key].len().to_string(), method);
    }

    /// Sets `key`, or removes it if `value` is `ABSENT`. Recreates a deleted source, regardless of
    /// `method`.
    pub fn write_value(&mut self, key: &'static str, value: &str, method: WriteMethod) {
        let source = get_source(key);
        write_log(self.context, &format!("{key}={value} by {method:?}"));
        let changes = BTreeMap::from([(key, value)]);
        let data_field = match method {
            WriteMethod::ServerSideApplyStringData => DataField::StringData,
            _ => DataField::Data,
        };
        let manifest = self.build_manifest(source, &changes, data_field);
        let patch_value = if value == ABSENT {
            Value::Null
        } else {
            json!(encode_value(source, value))
        };
        let patch = json!({"data": {key: patch_value}});
        let before = self.objects.remove(source);
        let after = match method {
            _ if before.is_none() => self.send_manifest(Method::POST, source, &manifest),
            WriteMethod::Patch => self.context.patch_as(FIELD_MANAGER, source, patch),
            WriteMethod::ClientSideApply => {
                self.context.apply_manifest(&manifest, "--validate=false");
                self.context.get(source)
            }
            WriteMethod::ServerSideApply | WriteMethod::ServerSideApplyStringData => {
                self.send_manifest(Method::PATCH, source, &manifest)
            }
            WriteMethod::Replace => self.send_manifest(Method::PUT, source, &manifest),
            WriteMethod::ResetManagedFields => self.context.patch_as(
                FIELD_MANAGER,
                source,
                patch.with(json!({"metadata": {"managedFields": [{}]}})),
            ),
        };
        let expected_data = &self.build_manifest(source, &changes, DataField::Data)["data"];
        assert_eq!(
            after["data"], *expected_data,
            "data of {source} after {method:?}"
        );

        let has_timestamp =
            get_owner_time(&after, key) > before.and_then(|before| get_owner_time(&before, key));
        let write = KeyWrite {
            key,
            value: value.into(),
            version: get_resource_version(&after),
            time: Timestamp::now(),
            has_timestamp,
        };
        self.writes.get_mut(key).unwrap().push(write);
        self.objects.insert(source, after);
    }

    /// Deletes `EXTRA`, and returns a resourceVersion that is at least that of the deletion.
    pub fn delete_extra(&mut self) -> u64 {
        write_log(self.context, &format!("{EXTRA} deleted"));
        self.context.delete(EXTRA);
        self.objects.remove(EXTRA);
        let path = build_collection_path("configmap", Some(&self.context.namespace));
        let version = get_resource_version(&send_request(
            Method::GET,
            &format!("{path}?limit=1"),
            JSON_CONTENT_TYPE,
            &Value::Null,
        ));
        let write = KeyWrite {
            key: EXTRA_KEY,
            value: ABSENT.into(),
            version,
            time: Timestamp::now(),
            has_timestamp: false,
        };
        self.writes.get_mut(EXTRA_KEY).unwrap().push(write);
        version
    }

    /// Builds the full manifest of `source`, with its current values and `changes`.
    fn build_manifest(
        &self,
        source: &str,
        changes: &BTreeMap<&str, &str>,
        data_field: DataField,
    ) -> Value {
        let kind = if source == VAULT {
            "Secret"
        } else {
            "ConfigMap"
        };
        let mut manifest =
            json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": get_name(source)}});
        for (key, key_source) in KEYS {
            let value = changes.get(key).copied().unwrap_or(self.get_value(key));
            if key_source != source || value == ABSENT {
                continue;
            }
            match data_field {
                DataField::StringData => manifest["stringData"][key] = json!(value),
                DataField::Data => manifest["data"][key] = json!(encode_value(source, value)),
            }
        }
        let manifest = manifest
            .with_annotation("enabled", "true")
            .with_annotation("settle", "300ms")
            .with_annotation("soak", "1s");
        if source == FRONT {
            manifest
                .with_annotation("pace", "canary")
                .with_annotation("ignore-keys", IGNORED_KEY)
        } else {
            manifest.with_annotation("pace", "all-at-once")
        }
    }

    /// POST creates, PUT replaces, and PATCH applies server-side.
    fn send_manifest(&self, method: Method, source: &str, manifest: &Value) -> Value {
        let (kind, name) = split_id(source);
        let path = build_collection_path(kind, Some(&self.context.namespace));
        let query = format!("fieldManager={FIELD_MANAGER}");
        match method {
            Method::POST => send_request(
                method,
                &format!("{path}?{query}"),
                JSON_CONTENT_TYPE,
                manifest,
            ),
            Method::PUT => send_request(
                method,
                &format!("{path}/{name}?{query}"),
                JSON_CONTENT_TYPE,
                manifest,
            ),
            _ => send_request(
                method,
                &format!("{path}/{name}?{query}&force=true"),
                "application/apply-patch+yaml",
                manifest,
            ),
        }
    }
}

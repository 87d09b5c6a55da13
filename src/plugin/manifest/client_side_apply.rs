//! Predicts a client-side `kubectl apply`: a three-way merge of the live object, the last applied
//! manifest and the new manifest. It is computed locally, because a server-side dry run requires
//! the `patch` permission.

use base64::Engine;
use serde_json::{Value, json};

use super::{
    SourceManifest, WorkloadManifest, iter_string_map,
    validation::{BASE64, is_base64_field},
};
use crate::plugin::Result;

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
const MAX_DATA_BYTES: usize = 1 << 20;
const MAX_ANNOTATION_BYTES: usize = 256 << 10;

impl SourceManifest {
    /// Returns `live` after the apply, or the error with which the API server would reject it.
    pub fn apply_to(&self, live: Option<&Value>) -> Result<Value> {
        let mut merged = merge_objects(
            live.unwrap_or(&Value::Null),
            &self.build_applied_object(),
            ListMerge::Replace,
        );
        // The API server moves `stringData` into `data`. So a key that a later manifest omits from
        // `stringData` is not removed.
        for (key, text) in iter_string_map(&merged["stringData"].take()) {
            merged["data"][key] = BASE64.encode(text).into();
        }
        match self.find_violation(live, &merged) {
            Some(violation) => Err(format!("{}: {} {violation}", self.location, self.id).into()),
            None => Ok(merged),
        }
    }

    /// Returns the manifest with a copy of itself in the [`LAST_APPLIED`] annotation.
    fn build_applied_object(&self) -> Value {
        let mut applied = self.object.clone();
        let mut annotations = applied["metadata"]["annotations"]
            .as_object()
            .cloned()
            .unwrap_or_default();
        annotations.remove(LAST_APPLIED);
        applied["metadata"]["annotations"] = annotations.into();
        applied["metadata"]["annotations"][LAST_APPLIED] = applied.to_string().into();
        applied
    }

    /// Returns why the API server would reject the update from `live` to `merged`.
    fn find_violation(&self, live: Option<&Value>, merged: &Value) -> Option<String> {
        for (key, _) in iter_string_map(&merged["binaryData"]) {
            if merged["data"].get(key).is_some() {
                return Some(format!(
                    "would have the key {key} in both data and binaryData"
                ));
            }
        }
        if self.count_data_bytes(merged) > MAX_DATA_BYTES {
            return Some("would contain more than 1 MiB".into());
        }
        let annotation_bytes: usize = iter_string_map(&merged["metadata"]["annotations"])
            .map(|(key, value)| key.len() + value.len())
            .sum();
        if annotation_bytes > MAX_ANNOTATION_BYTES {
            let violation = "is too large for the copy that kubectl apply keeps in an annotation \
                (256 KiB); use --server-side";
            return Some(violation.into());
        }
        let live = live?;
        if get_secret_type(live) != get_secret_type(merged) {
            return Some("cannot change its type; delete it first, or use a new name".into());
        }
        let is_changed =
            |field: &str| !iter_string_map(&live[field]).eq(iter_string_map(&merged[field]));
        if live["immutable"] == true
            && (merged["immutable"] != true || is_changed("data") || is_changed("binaryData"))
        {
            return Some("is immutable; use a new name".into());
        }
        None
    }

    /// Returns the total size of the decoded values of `source`.
    fn count_data_bytes(&self, source: &Value) -> usize {
        let mut byte_count = 0;
        for field in ["data", "binaryData"] {
            for (_, text) in iter_string_map(&source[field]) {
                byte_count += if is_base64_field(self.id.kind, field) {
                    text.trim_end_matches('=').len() * 3 / 4
                } else {
                    text.len()
                };
            }
        }
        byte_count
    }
}

fn get_secret_type(source: &Value) -> &str {
    match source["type"].as_str() {
        None | Some("") => "Opaque",
        Some(secret_type) => secret_type,
    }
}

impl WorkloadManifest {
    /// Returns `live` after the apply, without the defaults that the API server would add.
    pub fn apply_to(&self, live: Option<&Value>) -> Value {
        // kubectl sends a JSON merge patch for a custom resource.
        let list_merge = if self.kind.is_custom_resource {
            ListMerge::Replace
        } else {
            ListMerge::Strategic
        };
        let mut merged = merge_objects(live.unwrap_or(&Value::Null), &self.object, list_merge);
        if merged["spec"].is_object() && merged["spec"]["replicas"].is_null() {
            merged["spec"]["replicas"] = json!(1);
        }
        merged
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum ListMerge {
    /// As in a JSON merge patch.
    Replace,
    /// As in a strategic merge patch: items are matched by their merge key.
    Strategic,
}

/// Returns `object` after the JSON merge patch `patch`.
pub fn apply_merge_patch(object: &Value, patch: &Value) -> Value {
    merge_values(object, &Value::Null, patch, "", ListMerge::Replace)
}

fn merge_objects(live: &Value, applied: &Value, list_merge: ListMerge) -> Value {
    let annotation = live["metadata"]["annotations"][LAST_APPLIED].as_str();
    let last_applied = serde_json::from_str(annotation.unwrap_or_default()).unwrap_or_default();
    merge_values(live, &last_applied, applied, "", list_merge)
}

/// A three-way merge of the value of `field`. It sets what `applied` has, and removes what only
/// `last_applied` has. A removed map loses the keys of other writers too.
fn merge_values(
    live: &Value,
    last_applied: &Value,
    applied: &Value,
    field: &str,
    list_merge: ListMerge,
) -> Value {
    match (applied, get_merge_key(field)) {
        (Value::Object(applied_fields), _) => {
            let mut merged = live.as_object().cloned().unwrap_or_default();
            merged.retain(|key, _| last_applied.get(key).is_none());
            for (key, value) in applied_fields {
                if value.is_null() {
                    merged.remove(key);
                } else {
                    let child =
                        merge_values(&live[key], &last_applied[key], value, key, list_merge);
                    merged.insert(key.clone(), child);
                }
            }
            Value::Object(merged)
        }
        (Value::Array(applied_items), Some(merge_key)) if list_merge == ListMerge::Strategic => {
            Value::Array(merge_lists(
                get_items(live),
                get_items(last_applied),
                applied_items,
                merge_key,
            ))
        }
        _ => applied.clone(),
    }
}

/// Returns the key by which a strategic merge patch matches the items of the list `field`.
fn get_merge_key(field: &str) -> Option<&'static str> {
    match field {
        "containers" | "initContainers" | "env" | "volumes" | "imagePullSecrets"
        | "schedulingGates" | "resourceClaims" => Some("name"),
        "volumeMounts" => Some("mountPath"),
        "volumeDevices" => Some("devicePath"),
        "ports" => Some("containerPort"),
        "hostAliases" => Some("ip"),
        "topologySpreadConstraints" => Some("topologyKey"),
        _ => None,
    }
}

fn merge_lists(
    live: &[Value],
    last_applied: &[Value],
    applied: &[Value],
    merge_key: &str,
) -> Vec<Value> {
    let mut merged = Vec::new();
    for (index, item) in applied.iter().enumerate() {
        // Keys may repeat, as for one port with two protocols.
        let has_same_key = |other: &&Value| other[merge_key] == item[merge_key];
        let occurrence = applied[..index].iter().filter(has_same_key).count();
        let live_item = live.iter().filter(has_same_key).nth(occurrence);
        let last_applied_item = last_applied.iter().filter(has_same_key).nth(occurrence);
        merged.push(merge_values(
            live_item.unwrap_or(&Value::Null),
            last_applied_item.unwrap_or(&Value::Null),
            item,
            "",
            ListMerge::Strategic,
        ));
    }
    // Items that another writer added keep their index.
    for (index, item) in live.iter().enumerate() {
        let is_in_manifest = applied
            .iter()
            .chain(last_applied)
            .any(|other| other[merge_key] == item[merge_key]);
        if !is_in_manifest {
            merged.insert(index.min(merged.len()), item.clone());
        }
    }
    merged
}

fn get_items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

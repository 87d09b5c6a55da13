//! Converts YAML trees to manifests, and rejects the sources that kubectl or the API server would.

use std::error::Error;

use base64::{
    Engine, alphabet,
    engine::{GeneralPurpose, GeneralPurposeConfig},
};
use serde_json::{Map, Value};

use super::{
    SourceManifest, WorkloadManifest,
    yaml::FileLocation,
    yaml_node::{YamlNode, YamlValue},
};
use crate::{
    api::{
        id::{SourceId, SourceKind, WorkloadId},
        kind::{KindRole, find_kind},
        names::has_key_characters,
    },
    plugin::{Result, args::is_valid_name},
    text::sanitize_and_truncate,
};

/// Accepts non-zero trailing bits, as Go's decoder does.
pub const BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true),
);

const SOURCE_API_VERSION: &str = "v1";
const MAX_KEY_LENGTH: usize = 253;
/// The limit for a field path in an error message.
const MAX_PATH_BYTES: usize = 100;
/// A name within this edit distance of a known name counts as a misspelling of it.
const MAX_EDIT_DISTANCE: usize = 2;
const NAME_RULE: &str = "may have only lower-case letters, digits, - and .";

const COMMON_FIELDS: [&str; 5] = ["apiVersion", "kind", "metadata", "immutable", "data"];
const USED_METADATA_FIELDS: [&str; 4] = ["name", "namespace", "labels", "annotations"];
/// These fields of `metadata` do not affect the values that Pods receive.
const IGNORED_METADATA_FIELDS: [&str; 11] = [
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "finalizers",
    "generateName",
    "generation",
    "managedFields",
    "ownerReferences",
    "resourceVersion",
    "selfLink",
    "uid",
];

/// Returns `None` if `node` is not a ConfigMap or a Secret.
pub fn parse_source(file: &FileLocation, node: &YamlNode) -> Result<Option<SourceManifest>> {
    let api_version = node.get_string("apiVersion").unwrap_or_default();
    let kind_name = node.get_string("kind").unwrap_or_default();
    let kind = SourceKind::ALL
        .into_iter()
        .find(|kind| api_version == SOURCE_API_VERSION && kind.to_string() == kind_name);
    let Some(kind) = kind else {
        if is_misspelled_type(api_version, kind_name) {
            let message =
                "apiVersion or kind is misspelt; a source has v1, and ConfigMap or Secret";
            return Err(file.build_error(node, message));
        }
        return Ok(None);
    };

    let object = SourceValidator { file, kind }.convert_source(node)?;
    let metadata = node.get("metadata").unwrap_or(node);
    let name = metadata
        .get_string("name")
        .ok_or_else(|| file.build_error(metadata, "metadata.name is not set"))?;
    let namespace = get_namespace(metadata);
    for (field, value) in [("name", Some(name)), ("namespace", namespace)] {
        if value.is_some_and(|value| !is_valid_name(value)) {
            let message = format!("metadata.{field} {NAME_RULE}");
            return Err(file.build_error(metadata.get(field).unwrap_or(node), &message));
        }
    }
    Ok(Some(SourceManifest {
        id: SourceId::new(kind, name),
        namespace: namespace.map(String::from),
        location: file.format_node(node),
        object,
    }))
}

/// Returns `None` if `node` is not of a kind with [`KindRole::Workload`].
pub fn parse_workload(file: &FileLocation, node: &YamlNode) -> Result<Option<WorkloadManifest>> {
    let Some(kind) = node.get_string("kind").and_then(find_kind) else {
        return Ok(None);
    };
    let api_version = kind.to_api_resource().api_version;
    if kind.role != KindRole::Workload || node.get_string("apiVersion") != Some(&api_version) {
        return Ok(None);
    }
    let metadata = node.get("metadata").unwrap_or(node);
    let name = metadata
        .get_string("name")
        .ok_or_else(|| file.build_error(node, "metadata.name is not set"))?;
    let namespace = get_namespace(metadata);
    if !is_valid_name(name) || !namespace.is_none_or(is_valid_name) {
        let message = format!("metadata.name and metadata.namespace {NAME_RULE}");
        return Err(file.build_error(node, &message));
    }
    Ok(Some(WorkloadManifest {
        kind,
        id: WorkloadId::new(kind.name, name),
        namespace: namespace.map(String::from),
        location: file.format_node(node),
        object: node.to_json(),
    }))
}

fn get_namespace(metadata: &YamlNode) -> Option<&str> {
    metadata
        .get_string("namespace")
        .filter(|namespace| !namespace.is_empty())
}

/// Whether no cluster can serve this type. Skipping such an object could hide a source.
fn is_misspelled_type(api_version: &str, kind: &str) -> bool {
    let resembles_source = SourceKind::ALL.iter().any(|source_kind| {
        is_similar(
            &source_kind.to_string().to_lowercase(),
            &kind.to_lowercase(),
        )
    });
    let is_possible_version = match api_version.split_once('/') {
        Some((group, _)) => {
            is_valid_name(group) && !(resembles_source && ["core", "apps"].contains(&group))
        }
        None => api_version == SOURCE_API_VERSION && !resembles_source,
    };
    let is_possible_kind = kind
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    !is_possible_version || !is_possible_kind
}

fn is_similar(known_name: &str, input: &str) -> bool {
    input.len() <= known_name.len() + MAX_EDIT_DISTANCE
        && strsim::damerau_levenshtein(known_name, input) <= MAX_EDIT_DISTANCE
}

/// Whether the values in `field` of a source of this `kind` are base64.
pub fn is_base64_field(kind: SourceKind, field: &str) -> bool {
    field == "binaryData" || (field == "data" && kind == SourceKind::Secret)
}

fn is_valid_key(key: &str) -> bool {
    has_key_characters(key)
        && (1..=MAX_KEY_LENGTH).contains(&key.len())
        && key != "."
        && !key.starts_with("..")
}

/// Checks a source against its schema while converting it to JSON.
struct SourceValidator<'a> {
    file: &'a FileLocation,
    kind: SourceKind,
}

impl SourceValidator<'_> {
    fn convert_source(&self, node: &YamlNode) -> Result<Value> {
        let kind_fields: &[_] = match self.kind {
            SourceKind::ConfigMap => &["binaryData"],
            SourceKind::Secret => &["stringData", "type"],
        };
        self.convert_object(node, "", &[&COMMON_FIELDS, kind_fields].concat())
    }

    /// `path_prefix` is empty, or the path of `node` followed by a dot.
    fn convert_object(
        &self,
        node: &YamlNode,
        path_prefix: &str,
        known_fields: &[&str],
    ) -> Result<Value> {
        let object_path = path_prefix.trim_end_matches('.');
        let mut object = self.convert_map(node, object_path, |field, child| {
            let path = format!("{path_prefix}{field}");
            if known_fields.contains(&field) {
                self.convert_field(child, field, &path)
            } else {
                Err(self.build_unknown_field_error(child, field, &path, known_fields))
            }
        })?;
        if let Value::Object(fields) = &mut object {
            fields.retain(|field, _| !IGNORED_METADATA_FIELDS.contains(&field.as_str()));
        }
        Ok(object)
    }

    fn convert_field(&self, node: &YamlNode, field: &str, path: &str) -> Result<Value> {
        match field {
            _ if IGNORED_METADATA_FIELDS.contains(&field) => Ok(Value::Null),
            "metadata" => {
                let known_fields = [&USED_METADATA_FIELDS[..], &IGNORED_METADATA_FIELDS].concat();
                self.convert_object(node, "metadata.", &known_fields)
            }
            "labels" | "annotations" => self.convert_map(node, path, |key, child| {
                self.convert_string(child, &format!("{path}.{key}"))
            }),
            "data" | "binaryData" | "stringData" => self.convert_map(node, path, |key, child| {
                self.convert_data_value(child, field, key)
            }),
            "immutable" => match node.value {
                YamlValue::Bool(_) | YamlValue::Null => Ok(node.to_json()),
                _ => Err(self.build_error(node, path, "must be true or false, without quotes")),
            },
            _ => self.convert_string(node, path),
        }
    }

    fn convert_map(
        &self,
        node: &YamlNode,
        path: &str,
        convert_entry: impl Fn(&str, &YamlNode) -> Result<Value>,
    ) -> Result<Value> {
        match &node.value {
            YamlValue::Null => Ok(Value::Null),
            YamlValue::Map(entries) => {
                let mut map = Map::new();
                for (key, child) in entries {
                    map.insert(key.clone(), convert_entry(key, child)?);
                }
                Ok(Value::Object(map))
            }
            _ => Err(self.build_error(node, path, "must be a map of keys to values")),
        }
    }

    fn convert_string(&self, node: &YamlNode, path: &str) -> Result<Value> {
        let message = match &node.value {
            YamlValue::Null | YamlValue::String(_) => return Ok(node.to_json()),
            YamlValue::Bool(_) => "is a boolean, and must be a string; put it in quotes",
            YamlValue::Number(_) => "is a number, and must be a string; put it in quotes",
            _ => "must be a string; put it in quotes, or after a |",
        };
        Err(self.build_error(node, path, message))
    }

    fn convert_data_value(&self, node: &YamlNode, field: &str, key: &str) -> Result<Value> {
        if !is_valid_key(key) {
            let message = "has a key that is not up to 253 letters, digits, -, _ and .";
            return Err(self.build_error(node, field, message));
        }
        let path = format!("{field}.{key}");
        match self.convert_string(node, &path)? {
            Value::String(text) if is_base64_field(self.kind, field) => {
                match BASE64.decode(text.replace(['\r', '\n'], "")) {
                    Ok(bytes) => Ok(BASE64.encode(bytes).into()),
                    Err(_) => Err(self.build_error(node, &path, "is not base64")),
                }
            }
            value => Ok(value),
        }
    }

    /// A line of a value that has lost its indentation parses as a field. So the error names
    /// `field` only if it is similar to one of `known_fields`.
    fn build_unknown_field_error(
        &self,
        node: &YamlNode,
        field: &str,
        path: &str,
        known_fields: &[&str],
    ) -> Box<dyn Error> {
        match known_fields.iter().find(|known| is_similar(known, field)) {
            Some(suggestion) => {
                let message = format!("is an unknown field; did you mean {suggestion}?");
                self.build_error(node, path, &message)
            }
            None => {
                let message = format!(
                    "this is not a field of a {}; check its name and indentation",
                    self.kind
                );
                self.file.build_error(node, &message)
            }
        }
    }

    fn build_error(&self, node: &YamlNode, path: &str, message: &str) -> Box<dyn Error> {
        let path = sanitize_and_truncate(path, MAX_PATH_BYTES);
        self.file.build_error(node, &format!("{path} {message}"))
    }
}

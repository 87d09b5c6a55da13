//! The input of `plan`: reading manifests, validating them, and predicting `kubectl apply`.
//!
//! No error from this module quotes a value of the input.

mod client_side_apply;
mod reader;
mod template_diff;
mod validation;
mod yaml;
mod yaml_node;
mod yaml_scalar;

use serde_json::Value;

pub use self::{
    client_side_apply::apply_merge_patch,
    reader::{DirectoryDepth, read_manifests},
    template_diff::has_template_change,
};
use self::{yaml::FileLocation, yaml_node::YamlNode};
use super::Result;
use crate::api::{
    id::{SourceId, WorkloadId},
    kind::WorkloadKind,
};

/// One object of the input.
pub enum Manifest {
    Source(SourceManifest),
    Workload(WorkloadManifest),
    OtherKind,
}

pub struct SourceManifest {
    pub id: SourceId,
    pub namespace: Option<String>,
    /// `file:line`.
    pub location: String,
    pub object: Value,
}

pub struct WorkloadManifest {
    pub kind: &'static WorkloadKind,
    pub id: WorkloadId,
    pub namespace: Option<String>,
    /// `file:line`.
    pub location: String,
    pub object: Value,
}

impl Manifest {
    fn parse(file: &FileLocation, node: &YamlNode) -> Result<Self> {
        if let Some(source) = validation::parse_source(file, node)? {
            return Ok(Self::Source(source));
        }
        Ok(validation::parse_workload(file, node)?.map_or(Self::OtherKind, Self::Workload))
    }
}

impl SourceManifest {
    pub fn has_key(&self, key: &str) -> bool {
        ["data", "binaryData", "stringData"]
            .iter()
            .any(|field| self.object[field].get(key).is_some())
    }
}

/// Iterates over a JSON object of strings, such as `data` or `annotations`. Any other `map` counts
/// as empty.
pub fn iter_string_map(map: &Value) -> impl Iterator<Item = (&str, &str)> {
    map.as_object()
        .into_iter()
        .flatten()
        .map(|(key, value)| (key.as_str(), value.as_str().unwrap_or_default()))
}

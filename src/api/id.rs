//! Identifiers of sources and workloads within a namespace.

use std::fmt;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::core::ApiResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::kind::{self, KindRole, WorkloadKind};
use crate::{
    digest::Digest,
    intern::{Name, intern_name},
};

const MAX_NAME_LENGTH: usize = 253;
/// The name of a Secret's ConfigRollout is this and the Secret's name.
const SECRET_NAME_PREFIX: &str = "secret.";

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
)]
pub enum SourceKind {
    ConfigMap,
    Secret,
}

/// The ConfigMap or Secret, in the same namespace.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
pub struct SourceId {
    /// ConfigMap or Secret.
    pub kind: SourceKind,
    /// The source's name.
    #[schemars(with = "String")]
    pub name: Name,
}

impl SourceKind {
    pub const ALL: [Self; 2] = [Self::ConfigMap, Self::Secret];

    /// kubectl's abbreviation.
    pub fn get_short_name(self) -> Option<&'static str> {
        match self {
            Self::ConfigMap => Some("cm"),
            Self::Secret => None,
        }
    }

    pub fn to_api_resource(self) -> ApiResource {
        match self {
            Self::ConfigMap => ApiResource::erase::<ConfigMap>(&()),
            Self::Secret => ApiResource::erase::<Secret>(&()),
        }
    }
}

impl SourceId {
    pub fn new(kind: SourceKind, name: impl Into<Name>) -> Self {
        Self {
            kind,
            name: name.into(),
        }
    }

    /// The sources whose ConfigRollout would have this `name`, the Secret first. There can be two,
    /// since a ConfigMap's name may begin with `secret.`.
    pub fn list_for_config_rollout(name: &str) -> Vec<Self> {
        let mut sources = Vec::new();
        if let Some(secret_name) = name.strip_prefix(SECRET_NAME_PREFIX) {
            sources.push(Self::new(SourceKind::Secret, secret_name));
        }
        sources.push(Self::new(SourceKind::ConfigMap, name));
        sources
    }

    pub fn get_config_rollout_name(&self) -> Name {
        if self.kind == SourceKind::ConfigMap {
            return self.name.clone();
        }
        let name = format!("{SECRET_NAME_PREFIX}{}", self.name);
        if name.len() <= MAX_NAME_LENGTH {
            return name.into();
        }
        let suffix = format!("-{}", Digest::from_bytes(&self.name[..]));
        let prefix = &name[..name.floor_char_boundary(MAX_NAME_LENGTH - suffix.len())];
        format!("{}{suffix}", prefix.trim_end_matches('.')).into()
    }
}

impl fmt::Display for SourceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.name)
    }
}

/// The controller of a Pod, or a Pod that has no controller.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct WorkloadId {
    /// `Kind.group` if the registry has a kind of the same name in another API group.
    pub kind: Name,
    pub name: Name,
}

impl WorkloadId {
    pub fn new(kind: &str, name: impl Into<Name>) -> Self {
        Self {
            kind: intern_name(kind),
            name: name.into(),
        }
    }

    /// `None` for a kind that is not in the registry.
    pub fn find_kind(&self) -> Option<&'static WorkloadKind> {
        kind::find_kind(&self.kind)
    }

    pub fn has_kind(&self, kind: &WorkloadKind) -> bool {
        self.kind == kind.name
    }

    pub fn has_role(&self, role: KindRole) -> bool {
        self.find_kind().is_some_and(|kind| kind.role == role)
    }
}

impl fmt::Display for WorkloadId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn get_name_for_secret(secret_name: &str) -> Name {
        SourceId::new(SourceKind::Secret, secret_name).get_config_rollout_name()
    }

    #[test]
    fn long_secret_names_end_in_a_hash_and_stay_valid() {
        assert_eq!(get_name_for_secret("db"), "secret.db");
        let first = get_name_for_secret(&format!("{}a", "x.".repeat(126)));
        let second = get_name_for_secret(&format!("{}b", "x.".repeat(126)));
        assert_ne!(first, second);
        assert!(
            first.len() <= MAX_NAME_LENGTH && !first.contains(".-"),
            "{first}"
        );
    }
}

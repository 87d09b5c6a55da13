//! The reduced form of a Pod spec: how its containers use sources. Equal Pods share one.

use std::{
    hash::{Hash, Hasher},
    ops::Deref,
    sync::Arc,
};

use super::node::{Placement, Resources};
use crate::{
    api::id::SourceId,
    digest::{Digest, compute_fingerprint},
    intern::Name,
    policy::Policy,
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Template {
    pub containers: Box<[Container]>,
    /// Every source that a container refers to, sorted.
    pub sources: Box<[SourceId]>,
    pub restart_annotations: RestartAnnotations,
    pub policy: Arc<Policy>,
    pub requests: Resources,
    pub placement: Placement,
    /// Its restart policy is not `Always`.
    pub runs_to_completion: bool,
}

/// The two annotations of a Pod template with which the operator restarts a workload.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct RestartAnnotations {
    pub token: Option<Name>,
    pub reason: Option<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Container {
    pub name: Name,
    /// An init container that is not a sidecar.
    pub is_init: bool,
    /// In the order in which the kubelet sets them: `envFrom`, then `env`.
    pub env: Arc<[EnvVar]>,
    pub mounts: Arc<[Mount]>,
    /// Equal for containers that use sources in the same way, so that they are resolved once.
    pub fingerprint: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reference {
    pub source: SourceId,
    pub is_optional: bool,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub enum EnvVar {
    /// An entry of `envFrom`.
    From { reference: Reference, prefix: Name },
    KeyRef {
        name: Name,
        reference: Reference,
        key: Name,
    },
    Literal {
        name: Name,
        parts: Box<[ValueSegment]>,
    },
    Downward {
        name: Name,
        field: DownwardField,
        value: Digest,
    },
}

/// A segment of a literal value.
#[derive(Debug, PartialEq, Eq, Hash)]
pub enum ValueSegment {
    Text(Digest),
    /// `$(NAME)`.
    Variable(Name),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DownwardField {
    Label,
    Annotation,
    Resource,
    /// A limit that the container does not set.
    MissingLimit,
    /// A field that cannot change while a container runs.
    Fixed,
}

/// A variable whose value comes from the Downward API.
pub struct DownwardVariable<'a> {
    pub name: &'a Name,
    pub field: DownwardField,
    pub value: Digest,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Mount {
    pub sub_path: Option<SubPath>,
    pub projections: Projections,
    /// An earlier mount of the container has the same volume.
    pub is_repeated: bool,
}

/// The sources of one volume. All its mounts share them and compare them by fingerprint, so that
/// the cost of a Pod does not grow with mounts times items.
#[derive(Clone, Debug)]
pub struct Projections {
    projections: Arc<[Projection]>,
    fingerprint: u64,
}

impl Projections {
    pub fn new(projections: Vec<Projection>) -> Self {
        Self {
            fingerprint: compute_fingerprint(&projections),
            projections: projections.into(),
        }
    }
}

impl Deref for Projections {
    type Target = [Projection];

    fn deref(&self) -> &[Projection] {
        &self.projections
    }
}

impl PartialEq for Projections {
    fn eq(&self, other: &Self) -> bool {
        self.fingerprint == other.fingerprint
    }
}

impl Eq for Projections {}

impl Hash for Projections {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.fingerprint.hash(state);
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub enum SubPath {
    Literal(Name),
    /// A `subPathExpr` with a part whose text is unknown: the value of `variable`, or if that is
    /// `None` the values of several.
    Pattern {
        prefix: Name,
        variable: Option<Name>,
        suffix: Name,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Projection {
    pub reference: Reference,
    /// Empty if every key is projected, under its own name.
    pub items: Box<[KeyToPath]>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct KeyToPath {
    pub key: Name,
    pub path: Name,
}

impl EnvVar {
    /// The source that it refers to, and the key if it names one.
    pub fn get_reference(&self) -> Option<(&Reference, Option<&Name>)> {
        match self {
            Self::From { reference, .. } => Some((reference, None)),
            Self::KeyRef { reference, key, .. } => Some((reference, Some(key))),
            Self::Literal { .. } | Self::Downward { .. } => None,
        }
    }

    pub fn get_name(&self) -> Option<&Name> {
        match self {
            Self::From { .. } => None,
            Self::KeyRef { name, .. }
            | Self::Literal { name, .. }
            | Self::Downward { name, .. } => Some(name),
        }
    }
}

impl Template {
    pub fn uses_source(&self, id: &SourceId) -> bool {
        self.sources.binary_search(id).is_ok()
    }
}

impl Container {
    /// Each reference, with its key if it names one.
    pub fn list_env_references(&self) -> impl Iterator<Item = (&Reference, Option<&Name>)> {
        self.env.iter().filter_map(EnvVar::get_reference)
    }

    /// Each projection once without a key, and once for each of its items.
    pub fn list_file_references(&self) -> impl Iterator<Item = (&Reference, Option<&Name>)> {
        let volumes = self.mounts.iter().filter(|mount| !mount.is_repeated);
        volumes
            .flat_map(|mount| mount.projections.iter())
            .flat_map(|projection| {
                let keys = projection.items.iter().map(|item| Some(&item.key));
                std::iter::once(None)
                    .chain(keys)
                    .map(|key| (&projection.reference, key))
            })
    }

    /// Whether it mounts `source` without a `subPath`, so that the kubelet updates the files.
    pub fn has_updated_files(&self, source: &SourceId) -> bool {
        let mut mounts = self.mounts.iter();
        !self.is_init && mounts.any(|mount| mount.sub_path.is_none() && mount.uses_source(source))
    }

    /// The keys of `source` that it refers to by name, some more than once.
    pub fn list_named_keys<'a>(&'a self, source: &'a SourceId) -> impl Iterator<Item = &'a Name> {
        let references = self
            .list_env_references()
            .chain(self.list_file_references());
        let keys = references
            .filter(move |(reference, _)| reference.source == *source)
            .filter_map(|(_, key)| key);
        let has_all_keys = move |projection: &Projection| {
            projection.reference.source == *source && projection.items.is_empty()
        };
        let sub_paths = self
            .mounts
            .iter()
            .filter_map(move |mount| match &mount.sub_path {
                Some(SubPath::Literal(path)) if mount.projections.iter().any(has_all_keys) => {
                    Some(path)
                }
                _ => None,
            });
        keys.chain(sub_paths)
    }

    /// The Downward API variables that no later entry overrides.
    pub fn list_downward_variables(&self) -> impl Iterator<Item = DownwardVariable<'_>> {
        self.env.iter().enumerate().filter_map(|(index, variable)| {
            let EnvVar::Downward { name, field, value } = variable else {
                return None;
            };
            let later_variables = &self.env[index + 1..];
            if later_variables
                .iter()
                .any(|later| later.get_name() == Some(name))
            {
                return None;
            }
            Some(DownwardVariable {
                name,
                field: *field,
                value: *value,
            })
        })
    }
}

impl Mount {
    pub fn uses_source(&self, source: &SourceId) -> bool {
        self.projections
            .iter()
            .any(|projection| projection.reference.source == *source)
    }
}

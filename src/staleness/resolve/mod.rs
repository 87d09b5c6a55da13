//! Computes the values that a container would get from given revisions of its sources, as digests,
//! by the kubelet's rules.
//!
//! It never builds a whole environment or volume, since 20,000 keys under 50 prefixes are a million
//! variables. It resolves a value only at the locations where a requested key may be used.

mod env;
mod files;
mod uses;

use std::{borrow::Cow, cell::RefCell, collections::HashMap};

use self::env::Environment;
pub use self::uses::UseLimit;
use super::content::RevisionContent;
use crate::{api::id::SourceId, digest::Digest, model::template::Container, policy::VolumePolicy};

/// The contents of one source that a container reads.
#[derive(Clone, Copy)]
pub struct SourceInput<'a> {
    pub env: RevisionContent<'a>,
    /// For the mounts with `ReadMode::Once`.
    pub read_once_files: RevisionContent<'a>,
    /// For the mounts with `ReadMode::Live`.
    pub live_files: RevisionContent<'a>,
    /// For the mounts with `ReadMode::Never`.
    pub unread_files: RevisionContent<'a>,
    /// Determines the `ReadMode` of each mount.
    pub volumes: Option<VolumePolicy>,
    /// Every key counts as used, whether or not the container refers to it.
    pub uses_all_keys: bool,
}

impl<'a> SourceInput<'a> {
    pub fn from_content(content: RevisionContent<'a>) -> Self {
        Self {
            env: content,
            read_once_files: content,
            live_files: content,
            unread_files: content,
            volumes: None,
            uses_all_keys: false,
        }
    }
}

/// Where a container finds a value.
#[derive(Clone, Debug)]
pub enum ValueLocation<'a> {
    Variable(Cow<'a, str>),
    File {
        mount_index: usize,
        path: &'a str,
    },
    /// A key of a source with [`SourceInput::uses_all_keys`].
    SourceKey {
        source: &'a SourceId,
        key: &'a str,
    },
}

#[derive(Clone, Copy, Debug)]
struct ResolvedValue<'a> {
    digest: Digest,
    origin: ValueOrigin<'a>,
}

impl<'a> ResolvedValue<'a> {
    fn from_key(source: &'a SourceId, key: &'a str, digest: Digest) -> Self {
        Self {
            digest,
            origin: ValueOrigin::Key { source, key },
        }
    }
}

/// What a value was computed from.
#[derive(Clone, Copy, Debug, PartialEq)]
enum ValueOrigin<'a> {
    PodSpec,
    Key {
        source: &'a SourceId,
        key: &'a str,
    },
    /// An index into `Environment::literal_origins`. Listing the literal's keys here would take
    /// quadratic space for a chain of `$(VAR)` references.
    Literal(usize),
}

/// Resolves one container's values under one selection of revisions.
pub struct Resolver<'a> {
    container: &'a Container,
    inputs: HashMap<&'a SourceId, SourceInput<'a>>,
    environment: Environment<'a>,
    /// By the index of a mount with a `subPathExpr`: whether its variable's digest matches a path.
    sub_path_match_cache: RefCell<HashMap<usize, bool>>,
}

impl<'a> Resolver<'a> {
    /// `inputs` must have every source that `container` refers to.
    pub fn new(container: &'a Container, inputs: HashMap<&'a SourceId, SourceInput<'a>>) -> Self {
        let mut resolver = Self {
            container,
            inputs,
            environment: Environment::default(),
            sub_path_match_cache: RefCell::default(),
        };
        for (entry_index, entry) in container.env.iter().enumerate() {
            resolver.add_env_entry(entry_index, entry);
        }
        resolver
    }

    fn resolve_location<'l>(&self, location: &'l ValueLocation<'a>) -> Option<ResolvedValue<'l>> {
        match location {
            ValueLocation::Variable(name) => self.resolve_variable(name),
            ValueLocation::File { mount_index, path } => self.resolve_file(*mount_index, path),
            ValueLocation::SourceKey { source, key } => {
                let value = self.inputs[source].env.get(key)?;
                Some(ResolvedValue::from_key(source, key, value.digest))
            }
        }
    }
}

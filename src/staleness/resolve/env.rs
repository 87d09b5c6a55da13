//! Resolves env vars: `envFrom`, `env` and `$(VAR)` references.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::{ResolvedValue, Resolver, ValueOrigin};
use crate::{
    api::id::SourceId,
    digest::Digest,
    model::template::{EnvVar, ValueSegment},
};

/// A container's env vars. Those from `envFrom` are not stored, but looked up by prefix.
#[derive(Default)]
pub(super) struct Environment<'a> {
    imports_by_prefix: HashMap<&'a str, Vec<EnvImport<'a>>>,
    /// The lengths of the keys of `imports_by_prefix`.
    prefix_lengths: BTreeSet<usize>,
    /// The `env` entries, which take precedence over all `envFrom` entries.
    pub variables: BTreeMap<&'a str, ResolvedValue<'a>>,
    /// For each literal value, the origins of the variables that it expands.
    pub literal_origins: Vec<Vec<ValueOrigin<'a>>>,
}

/// An `envFrom` entry.
struct EnvImport<'a> {
    /// Its index in `Container::env`. If several entries set a variable, the highest index applies.
    entry_index: usize,
    source: &'a SourceId,
}

impl<'a> Resolver<'a> {
    /// An entry replaces an earlier value of its variable, unless its optional key is missing.
    pub(super) fn add_env_entry(&mut self, entry_index: usize, entry: &'a EnvVar) {
        match entry {
            EnvVar::From { reference, prefix } => {
                let imports = self
                    .environment
                    .imports_by_prefix
                    .entry(prefix)
                    .or_default();
                imports.push(EnvImport {
                    entry_index,
                    source: &reference.source,
                });
                self.environment.prefix_lengths.insert(prefix.len());
            }
            EnvVar::KeyRef {
                name,
                reference,
                key,
            } => {
                let digest = match self.find_env_value(&reference.source, key) {
                    Some(digest) => digest,
                    None if reference.is_optional => return,
                    // Either the source is not watched, or the container cannot start. In both
                    // cases the entry shadows earlier values.
                    None => Digest::default(),
                };
                let value = ResolvedValue::from_key(&reference.source, key, digest);
                self.environment.variables.insert(name, value);
            }
            EnvVar::Literal { name, parts } => {
                let value = self.expand_literal(parts);
                self.environment.variables.insert(name, value);
            }
            EnvVar::Downward { name, value, .. } => {
                let value = ResolvedValue {
                    digest: *value,
                    origin: ValueOrigin::PodSpec,
                };
                self.environment.variables.insert(name, value);
            }
        }
    }

    /// `None` if `key` is missing or in `binaryData`.
    fn find_env_value(&self, source: &SourceId, key: &str) -> Option<Digest> {
        let value = self.inputs[source].env.get(key)?;
        (!value.is_binary).then_some(value.digest)
    }

    fn expand_literal(&mut self, segments: &'a [ValueSegment]) -> ResolvedValue<'a> {
        let mut digests = Vec::new();
        let mut origins = Vec::new();
        for segment in segments {
            digests.push(match segment {
                ValueSegment::Text(digest) => *digest,
                ValueSegment::Variable(name) => match self.resolve_variable(name) {
                    Some(value) => {
                        origins.push(value.origin);
                        value.digest
                    }
                    // The kubelet leaves a reference to an undefined variable unexpanded.
                    None => Digest::from_bytes(format!("$({name})")),
                },
            });
        }
        let digest = match digests[..] {
            [] => Digest::from_bytes(""),
            [digest] => digest,
            _ => Digest::from_parts(digests),
        };
        let origin = ValueOrigin::Literal(self.environment.literal_origins.len());
        self.environment.literal_origins.push(origins);
        ResolvedValue { digest, origin }
    }

    pub(super) fn resolve_variable<'n>(&self, name: &'n str) -> Option<ResolvedValue<'n>>
    where
        'a: 'n,
    {
        let environment = &self.environment;
        if let Some(value) = environment.variables.get(name) {
            return Some(*value);
        }
        // For each prefix of `name`, the last `envFrom` entry that has the rest as a key.
        let matches = environment
            .prefix_lengths
            .range(..name.len())
            .filter_map(|length| {
                let (prefix, key) = name.split_at_checked(*length)?;
                let imports = environment.imports_by_prefix.get(prefix)?;
                imports.iter().rev().find_map(|import| {
                    let digest = self.find_env_value(import.source, key)?;
                    let value = ResolvedValue::from_key(import.source, key, digest);
                    Some((import.entry_index, value))
                })
            });
        matches
            .max_by_key(|(entry_index, _)| *entry_index)
            .map(|(_, value)| value)
    }
}

//! Finds the locations at which a container uses given keys of a source.

use std::{
    borrow::Cow,
    collections::{BTreeSet, HashSet},
};

use super::{Resolver, ValueLocation, ValueOrigin};
use crate::{
    api::id::SourceId,
    digest::Digest,
    model::template::{EnvVar, SubPath},
    staleness::usage::Channel,
};

/// How many uses of each key [`Resolver::list_uses`] returns.
#[derive(Clone, Copy, PartialEq)]
pub enum UseLimit {
    /// A key is removed from the set of requested keys at its first use.
    First,
    All,
}

/// The value at `location` depends on `key`.
pub struct KeyUse<'a> {
    pub key: &'a str,
    pub location: ValueLocation<'a>,
}

/// Takes a key and a location at which it may be used. Returns true to skip the key from then on.
type LocationVisitor<'a, 'v> = dyn FnMut(&'a str, ValueLocation<'a>) -> bool + 'v;

impl<'a> Resolver<'a> {
    /// Those of `keys` that are used in a value which differs in `other`.
    pub(in crate::staleness) fn list_differences(
        &self,
        other: &Self,
        id: &'a SourceId,
        channel: Channel,
        mut keys: BTreeSet<&'a str>,
    ) -> BTreeSet<&'a str> {
        let mut differences = BTreeSet::new();
        // A value may exist in only one of the two, so compare in both directions.
        for (first, second) in [(self, other), (other, self)] {
            let is_different = |location: &ValueLocation<'a>, digest| {
                second
                    .resolve_location(location)
                    .is_none_or(|value| value.digest != digest)
            };
            let uses = first.list_uses(id, channel, &mut keys, UseLimit::First, is_different);
            differences.extend(uses.into_iter().map(|key_use| key_use.key));
        }
        differences
    }

    /// The uses of `keys` of the source `id`, at the locations that satisfy `predicate`. It gets
    /// the location and the digest of its value.
    pub(in crate::staleness) fn list_uses(
        &self,
        id: &'a SourceId,
        channel: Channel,
        keys: &mut BTreeSet<&'a str>,
        limit: UseLimit,
        predicate: impl Fn(&ValueLocation<'a>, Digest) -> bool,
    ) -> Vec<KeyUse<'a>> {
        let mut uses = match channel {
            Channel::Env => self.list_env_entry_uses(id, keys, limit, &predicate),
            Channel::Files => Vec::new(),
        };
        let mut visit = |key: &'a str, location: ValueLocation<'a>| {
            let is_used = self.resolve_location(&location).is_some_and(|value| {
                value.origin == ValueOrigin::Key { source: id, key }
                    && predicate(&location, value.digest)
            });
            if is_used {
                uses.push(KeyUse { key, location });
            }
            is_used && limit == UseLimit::First
        };
        match channel {
            Channel::Env => self.visit_imported_locations(id, keys, &mut visit),
            Channel::Files => self.visit_file_locations(id, keys, &mut visit),
        }
        uses
    }

    /// The part of [`Self::list_uses`] for `env` entries, which may use keys through `$(VAR)`.
    fn list_env_entry_uses(
        &self,
        id: &SourceId,
        keys: &mut BTreeSet<&'a str>,
        limit: UseLimit,
        predicate: impl Fn(&ValueLocation<'a>, Digest) -> bool,
    ) -> Vec<KeyUse<'a>> {
        let mut uses = Vec::new();
        let mut visited_literals = HashSet::new();
        for (name, value) in &self.environment.variables {
            let location = ValueLocation::Variable(Cow::from(*name));
            if keys.is_empty() || !predicate(&location, value.digest) {
                continue;
            }
            if limit == UseLimit::All {
                visited_literals.clear();
            }
            for key in self.list_origin_keys(id, value.origin, &mut visited_literals) {
                let is_requested = match limit {
                    UseLimit::First => keys.remove(key),
                    UseLimit::All => keys.contains(key),
                };
                if is_requested {
                    let location = location.clone();
                    uses.push(KeyUse { key, location });
                }
            }
        }
        uses
    }

    /// The keys of the source `id` that a value was computed from, except through
    /// `visited_literals`.
    fn list_origin_keys(
        &self,
        id: &SourceId,
        origin: ValueOrigin<'a>,
        visited_literals: &mut HashSet<usize>,
    ) -> Vec<&'a str> {
        let mut keys = Vec::new();
        let mut pending_origins = vec![origin];
        while let Some(origin) = pending_origins.pop() {
            match origin {
                ValueOrigin::Key { source, key } if source == id => keys.push(key),
                ValueOrigin::Literal(index) if visited_literals.insert(index) => {
                    pending_origins.extend(&self.environment.literal_origins[index]);
                }
                _ => {}
            }
        }
        keys
    }

    /// Visits the locations that `keys` have through `uses_all_keys` and `envFrom`.
    fn visit_imported_locations(
        &self,
        id: &'a SourceId,
        keys: &mut BTreeSet<&'a str>,
        visit: &mut LocationVisitor<'a, '_>,
    ) {
        if self.inputs.get(id).is_some_and(|input| input.uses_all_keys) {
            keys.retain(|key| !visit(key, ValueLocation::SourceKey { source: id, key }));
        }
        // The last entry is the least likely to be shadowed, so it removes the most keys.
        let mut visited_prefixes = BTreeSet::new();
        for entry in self.container.env.iter().rev() {
            if let EnvVar::From { reference, prefix } = entry
                && reference.source == *id
                && visited_prefixes.insert(prefix)
            {
                keys.retain(|key| {
                    let name = format!("{prefix}{key}");
                    !visit(key, ValueLocation::Variable(name.into()))
                });
            }
        }
    }

    fn visit_file_locations(
        &self,
        id: &SourceId,
        keys: &mut BTreeSet<&'a str>,
        visit: &mut LocationVisitor<'a, '_>,
    ) {
        for (mount_index, mount) in self.container.mounts.iter().enumerate() {
            let to_location = |path| ValueLocation::File { mount_index, path };
            for projection in mount.projections.iter() {
                if projection.reference.source != *id {
                    continue;
                }
                if keys.is_empty() {
                    return;
                }
                let mut visit_key = |key: &'a str, path: &'a str| {
                    if keys.contains(key) && visit(key, to_location(path)) {
                        keys.remove(key);
                    }
                };
                if !projection.items.is_empty() {
                    for item in &projection.items {
                        visit_key(&item.key, &item.path);
                    }
                } else if let Some(SubPath::Literal(path)) = &mount.sub_path {
                    visit_key(path, path);
                } else {
                    keys.retain(|key| !visit(key, to_location(key)));
                }
            }
        }
    }
}

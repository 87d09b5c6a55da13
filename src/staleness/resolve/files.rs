//! Resolves mounted files: projections, `items`, `subPath` and `subPathExpr`.

use super::{ResolvedValue, Resolver};
use crate::{
    digest::Digest,
    model::template::{Mount, Projection, SubPath},
    staleness::{content::RevisionContent, usage::ReadMode},
};

impl<'a> Resolver<'a> {
    /// The file at `path` in the volume of the mount at `mount_index`, if the mount includes it.
    /// If several projections have the file, the last one applies.
    pub(super) fn resolve_file(
        &self,
        mount_index: usize,
        path: &'a str,
    ) -> Option<ResolvedValue<'a>> {
        if !self.is_mounted(mount_index, path) {
            return None;
        }
        let mount = &self.container.mounts[mount_index];
        mount.projections.iter().rev().find_map(|projection| {
            let content = self.get_mounted_content(mount, projection);
            let resolve_key = |key| {
                let digest = content.get(key)?.digest;
                Some(ResolvedValue::from_key(
                    &projection.reference.source,
                    key,
                    digest,
                ))
            };
            if projection.items.is_empty() {
                return resolve_key(path);
            }
            projection
                .items
                .iter()
                .rev()
                .filter(|item| item.path == path)
                .find_map(|item| resolve_key(&item.key))
        })
    }

    fn get_mounted_content(&self, mount: &Mount, projection: &Projection) -> RevisionContent<'a> {
        let input = &self.inputs[&projection.reference.source];
        match ReadMode::from_mount(self.container, mount, input.volumes) {
            ReadMode::Once => input.read_once_files,
            ReadMode::Live => input.live_files,
            ReadMode::Never => input.unread_files,
        }
    }

    /// Whether the `subPath` of the mount at `mount_index` includes `path`.
    fn is_mounted(&self, mount_index: usize, path: &str) -> bool {
        let mount = &self.container.mounts[mount_index];
        let (prefix, variable_name, suffix) = match &mount.sub_path {
            None => return true,
            Some(SubPath::Literal(sub_path)) => {
                return list_ancestors(path).any(|ancestor| *ancestor == **sub_path);
            }
            Some(SubPath::Pattern {
                prefix,
                variable,
                suffix,
            }) => (prefix, variable, suffix),
        };
        if list_infixes(path, prefix, suffix).next().is_none() {
            return false;
        }
        // Only the digest of the variable is known, so compare it with each path in the volume. If
        // none matches, any path may be the mounted one.
        let Some(variable) = variable_name
            .as_ref()
            .and_then(|name| self.resolve_variable(name))
        else {
            return true;
        };
        let matches_variable = |path: &str| {
            list_infixes(path, prefix, suffix)
                .any(|infix| Digest::from_bytes(infix) == variable.digest)
        };
        if matches_variable(path) {
            return true;
        }
        let mut cache = self.sub_path_match_cache.borrow_mut();
        let matches_other_path = *cache
            .entry(mount_index)
            .or_insert_with(|| self.has_matching_path(mount, matches_variable));
        !matches_other_path
    }

    /// Whether the volume of `mount` has a file whose path satisfies `predicate`.
    fn has_matching_path(&self, mount: &Mount, predicate: impl Fn(&str) -> bool) -> bool {
        mount.projections.iter().any(|projection| {
            let content = self.get_mounted_content(mount, projection);
            if projection.items.is_empty() {
                return content.has_matching_key(&predicate);
            }
            projection
                .items
                .iter()
                .any(|item| predicate(&item.path) && content.get(&item.key).is_some())
        })
    }
}

/// For `a/b/c`, returns `a/b/c`, `a/b` and `a`.
fn list_ancestors(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(path), |path| Some(path.rsplit_once('/')?.0))
}

/// The text between `prefix` and `suffix`, for each ancestor of `path` that has both.
fn list_infixes<'p>(path: &'p str, prefix: &str, suffix: &str) -> impl Iterator<Item = &'p str> {
    list_ancestors(path)
        .filter_map(move |ancestor| ancestor.strip_prefix(prefix)?.strip_suffix(suffix))
}

//! Reduces a Pod's volumes and a container's mounts to those of ConfigMaps and Secrets.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    env::resolve_variable,
    env_expansion::{Segment, parse_segments},
    schema::{Container, PodSpec, PodTemplateSpec, Volume, VolumeMount, find_reference},
};
use crate::{
    intern::{Name, intern_name},
    model::template::{KeyToPath, Mount, Projection, Projections, SubPath},
};

/// The volumes that contain a ConfigMap or Secret, by name.
type ProjectionsByVolume<'a> = BTreeMap<&'a str, Projections>;

pub fn collect_projections<'a>(spec: &'a PodSpec) -> ProjectionsByVolume<'a> {
    let mut volumes = BTreeMap::new();
    for volume in &spec.volumes {
        let mut projections = Vec::new();
        projections.extend(build_projection(volume));
        if let Some(projected) = &volume.projected
            && let Some(sources) = &projected.sources
        {
            projections.extend(sources.iter().filter_map(build_projection));
        }
        if !projections.is_empty() {
            volumes.insert(volume.name.as_str(), Projections::new(projections));
        }
    }
    volumes
}

pub fn build_mounts(
    pod: &PodTemplateSpec,
    container: &Container,
    volumes: &ProjectionsByVolume,
) -> Arc<[Mount]> {
    let mut mounts = Vec::new();
    let mut mounted_volume_names = BTreeSet::new();
    for mount in &container.volume_mounts {
        if let Some(projections) = volumes.get(mount.name.as_str()) {
            mounts.push(Mount {
                sub_path: resolve_sub_path(pod, container, mount),
                projections: projections.clone(),
                is_repeated: !mounted_volume_names.insert(&mount.name),
            });
        }
    }
    mounts.into()
}

fn build_projection(volume: &Volume) -> Option<Projection> {
    let (reference, selector) = find_reference(&volume.config_map, &volume.secret)?;
    let items = selector.items.iter();
    Some(Projection {
        reference,
        items: items
            .map(|item| KeyToPath {
                key: item.key.to_name(),
                path: normalize_path(&item.path),
            })
            .collect(),
    })
}

/// Expands `subPath` or `subPathExpr` as far as `pod` determines it. Returns `None` if `mount` is
/// of the whole volume.
fn resolve_sub_path(
    pod: &PodTemplateSpec,
    container: &Container,
    mount: &VolumeMount,
) -> Option<SubPath> {
    let mut segments = parse_segments(&mount.sub_path_expr);
    segments.push(Segment::Text(mount.sub_path.to_string()));
    // The text before the first unresolved variable, and the text after the last.
    let mut prefix = String::new();
    let mut suffix = String::new();
    let mut unresolved_names = Vec::new();
    for segment in segments {
        let text = match segment {
            Segment::Text(text) => text,
            Segment::Variable(name) => {
                let Some(text) = resolve_variable(pod, container, name) else {
                    unresolved_names.push(name);
                    suffix.clear();
                    continue;
                };
                text
            }
        };
        if unresolved_names.is_empty() {
            prefix.push_str(&text);
        } else {
            suffix.push_str(&text);
        }
    }

    let only_variable = match unresolved_names[..] {
        [] => {
            let path = normalize_path(&prefix);
            return if path.is_empty() {
                None
            } else {
                Some(SubPath::Literal(path))
            };
        }
        [name] => Some(name.into()),
        _ => None,
    };
    Some(SubPath::Pattern {
        prefix: prefix.trim_start_matches("./").into(),
        variable: only_variable,
        suffix: suffix.trim_end_matches('/').into(),
    })
}

/// Removes the components of a path within a volume that do not change which file it names.
/// `..data` is the kubelet's symlink to the volume's current contents.
fn normalize_path(path: &str) -> Name {
    let components: Vec<_> = path
        .split('/')
        .filter(|component| !["", ".", "..data"].contains(component))
        .collect();
    intern_name(&components.join("/"))
}

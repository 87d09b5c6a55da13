//! The values of `status.workloads[].uses`.

use std::collections::BTreeSet;

use crate::{
    api::id::SourceId,
    model::template::{Container, EnvVar},
    planner::{SourceUsage, WorkloadView},
    policy::VolumePolicy,
    staleness::ReadMode,
};

/// How the workload of `view` consumes the source of `usage`.
pub fn list_uses(view: &WorkloadView, usage: &SourceUsage) -> BTreeSet<&'static str> {
    let mut uses = BTreeSet::new();
    if usage.followed.uses_all_keys {
        uses.insert("named");
    }
    // Only a Pod has the containers that admission injects.
    let pod_template = view.pods.first().map(|pod| &*pod.pod.template);
    for template in [view.template, pod_template].into_iter().flatten() {
        for container in &template.containers {
            add_container_uses(&mut uses, container, usage.get_source_id());
        }
    }
    uses
}

fn add_container_uses(uses: &mut BTreeSet<&'static str>, container: &Container, source: &SourceId) {
    for variable in container.env.iter() {
        if let Some((reference, _)) = variable.get_reference()
            && reference.source == *source
        {
            uses.insert(match variable {
                EnvVar::From { .. } => "envFrom",
                _ => "env",
            });
        }
    }
    for mount in container.mounts.iter() {
        if mount.uses_source(source) {
            // The result describes the mount, regardless of the `volumes` annotation.
            let read_mode = ReadMode::from_mount(container, mount, Some(VolumePolicy::Refresh));
            uses.insert(match read_mode {
                ReadMode::Once => "subPath",
                ReadMode::Never => "initVolume",
                ReadMode::Live => "volume",
            });
        }
    }
}

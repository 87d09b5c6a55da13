//! Reduces a Pod spec to a [`Template`].

mod env;
mod env_expansion;
mod scheduling;
mod schema;
mod volumes;

use std::collections::BTreeSet;

pub use self::schema::{PodSpec, PodTemplateSpec};
use crate::{
    api::names::{RESTART_REASON, RESTARTED_FOR},
    digest::compute_fingerprint,
    intern::Name,
    model::template::{Container, RestartAnnotations, Template},
    policy::AnnotationTarget,
};

impl PodTemplateSpec<'_> {
    pub fn to_template(&self) -> Template {
        let spec = &self.spec;
        let volumes = volumes::collect_projections(spec);
        let mut containers = Vec::with_capacity(spec.init_containers.len() + spec.containers.len());
        for (index, container) in spec.list_all_containers().enumerate() {
            let is_init = index < spec.init_containers.len() && !container.is_sidecar();
            let env = env::build_env(self, container);
            let mounts = volumes::build_mounts(self, container, &volumes);
            containers.push(Container {
                name: container.name.to_name(),
                is_init,
                fingerprint: compute_fingerprint(&(is_init, &env, &mounts)),
                env,
                mounts,
            });
        }

        let mut sources = BTreeSet::new();
        for container in &containers {
            let env_references = container.list_env_references();
            for (reference, _) in env_references.chain(container.list_file_references()) {
                sources.insert(reference.source.clone());
            }
        }
        let annotations = &self.metadata.annotations;
        let restart_policy = spec.restart_policy.as_deref();
        Template {
            containers: containers.into(),
            sources: sources.into_iter().collect(),
            restart_annotations: RestartAnnotations {
                token: annotations.get(RESTARTED_FOR).map(Name::from),
                reason: annotations.get(RESTART_REASON).map(Name::from),
            },
            policy: self.metadata.parse_policy(AnnotationTarget::Workload),
            requests: scheduling::compute_requests(spec),
            placement: scheduling::build_placement(spec),
            runs_to_completion: restart_policy.is_some_and(|policy| policy != "Always"),
        }
    }
}

//! Interning of the parts that indexed objects have in common.

use std::sync::Arc;

use crate::{
    api::id::WorkloadId,
    intern::Interner,
    model::{
        object::IndexedObject,
        template::{EnvVar, Mount, Template},
    },
    policy::Policy,
};

#[derive(Debug, Default)]
pub struct Interners {
    policies: Interner<Arc<Policy>>,
    workload_ids: Interner<Arc<WorkloadId>>,
    templates: Interner<Arc<Template>>,
    environments: Interner<Arc<[EnvVar]>>,
    mounts: Interner<Arc<[Mount]>>,
}

impl Interners {
    pub fn intern_object(&mut self, object: &mut IndexedObject) {
        match object {
            IndexedObject::Source(_, _, policy) => self.policies.intern(policy),
            IndexedObject::Workload(_, workload) => {
                self.policies.intern(&mut workload.policy);
                if let Some(template) = &mut workload.template {
                    self.intern_template(template);
                }
            }
            IndexedObject::IntermediateOwner(_, intermediate) => {
                if let Some(owner) = &mut intermediate.owner {
                    self.workload_ids.intern(owner);
                }
            }
            IndexedObject::Pod(_, Some(pod)) => {
                self.intern_template(&mut pod.template);
                self.workload_ids.intern(&mut pod.controller);
            }
            _ => {}
        }
    }

    pub fn intern_workload_id(&mut self, id: WorkloadId) -> Arc<WorkloadId> {
        let mut id = Arc::new(id);
        self.workload_ids.intern(&mut id);
        id
    }

    /// Admission makes a Pod differ from its workload's template, but seldom in both variables and
    /// mounts. So those are interned separately too.
    fn intern_template(&mut self, template: &mut Arc<Template>) {
        if let Some(shared_template) = self.templates.get(template) {
            *template = shared_template;
            return;
        }
        if let Some(template) = Arc::get_mut(template) {
            for container in &mut template.containers {
                self.environments.intern(&mut container.env);
                self.mounts.intern(&mut container.mounts);
            }
        }
        self.templates.intern(template);
    }
}

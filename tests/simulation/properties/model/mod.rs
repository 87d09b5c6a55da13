//! The ground truth of a simulation: a ConfigMap, a Secret, and a Deployment for each way of
//! reading them. The model knows the values that each container has really read.

mod consumer;
mod deployment;
mod objects;
mod pod;
mod source;

use configrollout::time::Time;
use serde_json::Value;

use self::source::Source;
pub use self::{
    consumer::{CONSUMER_KINDS, ConsumerKind},
    deployment::Deployment,
    objects::{NAMESPACE, ObjectKey, SOURCES},
    pod::Pod,
    source::{WRITE_METHODS, WriteMethod},
};

/// The index of the ConfigMap in [`Sources`] and [`SOURCES`].
pub const CONFIG_MAP: usize = 0;
/// The index of the Secret.
pub const SECRET: usize = 1;
pub const KEYS: [&str; 3] = ["A", "B", "C"];
pub const IGNORED_KEY: &str = "HEARTBEAT";
/// A container that reads this value exits immediately.
pub const CRASH_VALUE: u8 = 9;

pub type Sources = [Source; 2];

pub struct Model {
    pub sources: Sources,
    pub deployments: Vec<Deployment>,
    settle_seconds: u8,
    /// Every earlier state of `sources`.
    source_history: Vec<Sources>,
    created_at: Time,
    created_pod_count: u64,
}

impl Model {
    pub fn new(settle_seconds: u8, now: Time) -> Self {
        let build_source =
            |keys: &[&'static str]| Source::new(keys.iter().map(|key| (*key, 0)).collect(), 1, now);
        Self {
            sources: [build_source(&KEYS), build_source(&["C"])],
            deployments: CONSUMER_KINDS.map(Deployment::new).into(),
            settle_seconds,
            source_history: Vec::new(),
            created_at: now,
            created_pod_count: 0,
        }
    }

    /// A `value` of `None` removes `key`. A deleted source is recreated with its last data.
    pub fn edit_source(
        &mut self,
        index: usize,
        key: &'static str,
        value: Option<u8>,
        method: WriteMethod,
        now: Time,
    ) {
        let current = &self.sources[index];
        let mut edited = if current.exists {
            current.clone()
        } else {
            let mut versions = self.source_history.iter().map(|sources| &sources[index]);
            versions.rfind(|version| version.exists).unwrap().clone()
        };
        edited.write_key(key, value, method, now);
        if !current.exists {
            edited = Source::new(edited.data, current.uid + 1, now);
        }
        self.replace_source(index, edited, now);
    }

    pub fn delete_source(&mut self, index: usize, now: Time) {
        let mut source = self.sources[index].clone();
        source.delete();
        self.replace_source(index, source, now);
    }

    pub fn has_deleted_source(&self) -> bool {
        self.sources.iter().any(|source| !source.exists)
    }

    pub fn get_deployment(&self, name: &str) -> &Deployment {
        &self.deployments[self.get_deployment_index(name)]
    }

    pub fn get_deployment_mut(&mut self, name: &str) -> &mut Deployment {
        let index = self.get_deployment_index(name);
        &mut self.deployments[index]
    }

    /// The Deployments with a started container whose values differ from a new container's.
    pub fn list_stale_deployments(&self) -> Vec<&'static str> {
        let is_stale = |pod: &Pod| pod.started_at.is_some() && pod.is_stale(&self.sources);
        self.deployments
            .iter()
            .filter(|deployment| deployment.pods.iter().any(is_stale))
            .map(Deployment::get_name)
            .collect()
    }

    /// Does nothing if the Pod `name` is deleted.
    pub fn annotate_pod(&mut self, name: &str, annotations: &Value, now: Time) {
        let deployments = self.deployments.iter_mut();
        let mut pods = deployments.flat_map(|deployment| &mut deployment.pods);
        if let Some(pod) = pods.find(|pod| pod.get_key().get_id().name == name) {
            pod.patch_annotations(annotations, &self.sources, now);
        }
    }

    /// Runs one iteration of the kubelet and of the Deployment controller.
    pub fn run_controllers(&mut self, now: Time) {
        for deployment in &mut self.deployments {
            deployment.run_kubelet(&self.sources, now);
            deployment.run_controller(&self.sources, now, &mut self.created_pod_count);
        }
    }

    fn get_deployment_index(&self, name: &str) -> usize {
        let mut names = self.deployments.iter().map(Deployment::get_name);
        names.position(|candidate| candidate == name).unwrap()
    }

    /// Records a change time for each Deployment whose values the write changes.
    fn replace_source(&mut self, index: usize, new_source: Source, now: Time) {
        self.source_history.push(self.sources.clone());
        let old_source = std::mem::replace(&mut self.sources[index], new_source);
        let other_index = 1 - index;
        for deployment in &mut self.deployments {
            // A kubelet caches each source separately, so a container may read this write together
            // with any earlier version of the other source.
            let is_change_with = |earlier: &Sources| {
                let [old_values, new_values] = [&old_source, &self.sources[index]].map(|source| {
                    let mut sources = earlier.clone();
                    sources[index] = source.clone();
                    deployment.kind.read_values(&sources)
                });
                old_values != new_values
            };
            let is_change = self
                .source_history
                .chunk_by(|left, right| left[other_index].data == right[other_index].data)
                .any(|chunk| is_change_with(&chunk[0]));
            if is_change {
                deployment.change_times.push(now);
            }
        }
    }
}

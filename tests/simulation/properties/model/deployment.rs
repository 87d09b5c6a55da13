//! A model Deployment and its controller.

use std::time::Duration;

use configrollout::time::Time;
use serde_json::{Value, json};

use super::{ConsumerKind, Pod, Sources};
use crate::fake_cluster::merge;

pub struct Deployment {
    pub kind: ConsumerKind,
    pub replicas: usize,
    pub generation: i64,
    /// How often its template has changed.
    pub patch_count: u32,
    /// When the values that it reads have changed.
    pub change_times: Vec<Time>,
    pub pods: Vec<Pod>,
    template_annotations: Value,
}

impl Deployment {
    pub(super) fn new(kind: ConsumerKind) -> Self {
        Self {
            kind,
            replicas: 2,
            generation: 1,
            patch_count: 0,
            change_times: Vec::new(),
            pods: Vec::new(),
            template_annotations: json!({}),
        }
    }

    pub fn get_name(&self) -> &'static str {
        self.kind.get_name()
    }

    /// Applies a merge patch to the annotations of the Pod template.
    pub fn patch_annotations(&mut self, patch: &Value) {
        let annotations = merge(self.template_annotations.clone(), patch.clone());
        if annotations != self.template_annotations {
            self.template_annotations = annotations;
            self.generation += 1;
            self.patch_count += 1;
        }
    }

    /// Restarts the first Pod's container if it has started. The kubelet reports the restart after
    /// `report_delay`.
    pub fn restart_container(&mut self, sources: &Sources, now: Time, report_delay: Duration) {
        if let Some(pod) = self.pods.first_mut()
            && pod.started_at.is_some()
        {
            pod.restart_container(sources, now, report_delay);
        }
    }

    pub fn run_kubelet(&mut self, sources: &Sources, now: Time) {
        for pod in &mut self.pods {
            pod.run_kubelet(sources, now);
        }
    }

    /// Creates or deletes one Pod, with a surge of one. `Recreate` first deletes all Pods.
    pub(super) fn run_controller(
        &mut self,
        sources: &Sources,
        now: Time,
        created_pod_count: &mut u64,
    ) {
        let updated_count = self.count_updated_pods();
        if self.kind == ConsumerKind::Injected && updated_count < self.pods.len() {
            self.pods.clear();
        } else if let Some(index) = self.find_pod_to_delete(updated_count) {
            self.pods.remove(index);
        } else if updated_count < self.replicas && self.pods.len() <= self.replicas {
            *created_pod_count += 1;
            let annotations = self.template_annotations.clone();
            let pod = Pod::new(self.kind, *created_pod_count, annotations, sources, now);
            self.pods.push(pod);
        }
    }

    pub(super) fn build_json(&self) -> Value {
        let template = json!({"metadata": {"annotations": self.template_annotations}});
        let mut spec = json!({"replicas": self.replicas, "template": template});
        if self.kind == ConsumerKind::Injected {
            spec["strategy"] = json!({"type": "Recreate"});
            spec["template"]["spec"] = json!({"containers": [{"name": "plain"}]});
        } else {
            spec["strategy"] = json!({"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}});
            spec["template"]["spec"] = self.kind.build_pod_spec();
        }
        let mut metadata = json!({"generation": self.generation});
        if self.kind == ConsumerKind::ReadAtStart {
            metadata["annotations"] = json!({"configrollout.io/volumes": "restart"});
        }
        let status = json!({
            "observedGeneration": self.generation,
            "replicas": self.pods.len(),
            "updatedReplicas": self.count_updated_pods(),
            "availableReplicas": self.count_ready_pods(),
        });
        json!({"metadata": metadata, "spec": spec, "status": status})
    }

    /// In order of priority: an old Pod that is unready, an old Pod with a ready replacement, and
    /// the newest updated Pod in excess of `replicas`.
    fn find_pod_to_delete(&self, updated_count: usize) -> Option<usize> {
        let is_old = |pod: &Pod| !self.is_updated(pod);
        if let Some(index) = self
            .pods
            .iter()
            .position(|pod| is_old(pod) && !pod.is_ready())
        {
            return Some(index);
        }
        let ready_count = self.count_ready_pods();
        let is_fully_replaced = updated_count >= self.replicas && ready_count == self.pods.len();
        if (ready_count > self.replicas || is_fully_replaced)
            && let Some(index) = self.pods.iter().position(is_old)
        {
            return Some(index);
        }
        if updated_count > self.replicas {
            return self.pods.iter().rposition(|pod| self.is_updated(pod));
        }
        None
    }

    fn is_updated(&self, pod: &Pod) -> bool {
        pod.template_annotations == self.template_annotations
    }

    fn count_updated_pods(&self) -> usize {
        self.pods.iter().filter(|pod| self.is_updated(pod)).count()
    }

    fn count_ready_pods(&self) -> usize {
        self.pods.iter().filter(|pod| pod.is_ready()).count()
    }
}

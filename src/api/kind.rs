//! The registry of the kinds that own Pods.
//!
//! To add a kind: add an entry to [`KINDS`], write its decoder in `decode/kinds`, and let the chart
//! grant `list`, `watch` and `patch` on it.

use kube::core::{ApiResource, GroupVersionKind};

/// What the operator knows about one kind.
#[derive(Debug)]
pub struct WorkloadKind {
    pub name: &'static str,
    pub group: &'static str,
    pub version: &'static str,
    pub plural: &'static str,
    /// kubectl's abbreviation.
    pub short_name: Option<&'static str>,
    pub role: KindRole,
    pub schema: KindSchema,
    /// Its CRD may be installed later, or never.
    pub is_custom_resource: bool,
    /// Its Pods terminate by themselves, so they are never restarted.
    pub runs_to_completion: bool,
    /// Any of its Pods can serve in place of another, which makes it a cheaper canary.
    pub has_interchangeable_pods: bool,
    /// The fields that lead to its Pod template.
    pub template_path: &'static [&'static str],
    /// The kubectl plugin command that continues a paused update, if `rollout resume` does not.
    pub promote_command: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KindRole {
    /// A top-level owner. Its spec and status are watched.
    Workload,
    /// It normally stands between a workload and its Pods. Only its metadata is watched.
    IntermediateOwner,
    /// It stands for a Pod that nothing would recreate.
    BarePod,
}

/// Selects the decoder of a kind's spec and status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KindSchema {
    Deployment,
    StatefulSet,
    DaemonSet,
    CronJob,
    ArgoRollout,
    MetadataOnly,
}

pub static KINDS: [WorkloadKind; 9] = [
    DEPLOYMENT,
    STATEFUL_SET,
    DAEMON_SET,
    CRON_JOB,
    ARGO_ROLLOUT,
    REPLICA_SET,
    JOB,
    POD,
    NODE,
];

const DEPLOYMENT: WorkloadKind = WorkloadKind {
    short_name: Some("deploy"),
    has_interchangeable_pods: true,
    ..WorkloadKind::new("Deployment", "apps", "deployments", KindSchema::Deployment)
};

const STATEFUL_SET: WorkloadKind = WorkloadKind {
    short_name: Some("sts"),
    ..WorkloadKind::new(
        "StatefulSet",
        "apps",
        "statefulsets",
        KindSchema::StatefulSet,
    )
};

const DAEMON_SET: WorkloadKind = WorkloadKind {
    short_name: Some("ds"),
    ..WorkloadKind::new("DaemonSet", "apps", "daemonsets", KindSchema::DaemonSet)
};

const CRON_JOB: WorkloadKind = WorkloadKind {
    short_name: Some("cj"),
    runs_to_completion: true,
    template_path: &["spec", "jobTemplate", "spec", "template"],
    ..WorkloadKind::new("CronJob", "batch", "cronjobs", KindSchema::CronJob)
};

const ARGO_ROLLOUT: WorkloadKind = WorkloadKind {
    version: "v1alpha1",
    short_name: Some("ro"),
    is_custom_resource: true,
    promote_command: Some("argo rollouts promote"),
    ..WorkloadKind::new(
        "Rollout",
        "argoproj.io",
        "rollouts",
        KindSchema::ArgoRollout,
    )
};

const REPLICA_SET: WorkloadKind = WorkloadKind {
    short_name: Some("rs"),
    role: KindRole::IntermediateOwner,
    ..WorkloadKind::new(
        "ReplicaSet",
        "apps",
        "replicasets",
        KindSchema::MetadataOnly,
    )
};

const JOB: WorkloadKind = WorkloadKind {
    role: KindRole::IntermediateOwner,
    runs_to_completion: true,
    ..WorkloadKind::new("Job", "batch", "jobs", KindSchema::MetadataOnly)
};

pub const POD: WorkloadKind = WorkloadKind {
    short_name: Some("po"),
    role: KindRole::BarePod,
    template_path: &[],
    ..WorkloadKind::new("Pod", "", "pods", KindSchema::MetadataOnly)
};

/// A Node owns the mirror Pods of its static Pods.
const NODE: WorkloadKind = WorkloadKind {
    role: KindRole::BarePod,
    template_path: &[],
    ..WorkloadKind::new("Node", "", "nodes", KindSchema::MetadataOnly)
};

pub fn find_kind(name: &str) -> Option<&'static WorkloadKind> {
    KINDS.iter().find(|kind| kind.name == name)
}

pub fn list_kinds(role: KindRole) -> impl Iterator<Item = &'static WorkloadKind> {
    KINDS.iter().filter(move |kind| kind.role == role)
}

impl WorkloadKind {
    /// A built-in workload with long-running Pods.
    const fn new(
        name: &'static str,
        group: &'static str,
        plural: &'static str,
        schema: KindSchema,
    ) -> Self {
        Self {
            name,
            group,
            version: "v1",
            plural,
            short_name: None,
            role: KindRole::Workload,
            schema,
            is_custom_resource: false,
            runs_to_completion: false,
            has_interchangeable_pods: false,
            template_path: &["spec", "template"],
            promote_command: None,
        }
    }

    pub fn to_api_resource(&self) -> ApiResource {
        let kind = GroupVersionKind::gvk(self.group, self.version, self.name);
        ApiResource::from_gvk_with_plural(&kind, self.plural)
    }
}

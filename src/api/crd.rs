//! The ConfigRollout resource. The doc comments here are what `kubectl explain` prints.

#![expect(clippy::duplicated_attributes, reason = "each column has a type")]

use std::hash::{Hash, Hasher};

use jiff::Timestamp;
use k8s_openapi::ByteString;
use kube::{CustomResource, CustomResourceExt, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::id::SourceId;
use crate::{intern::Name, text::sanitize_and_truncate};

/// Names the source, and has the two manual controls: suspension and approval.
#[derive(Clone, Debug, PartialEq, CustomResource, Serialize, Deserialize, KubeSchema)]
#[kube(
    group = "configrollout.io",
    version = "v1alpha1",
    kind = "ConfigRollout",
    namespaced,
    shortname = "cro",
    status = "Status",
    doc = "Shows whether the Pods that use one ConfigMap or Secret run its current values. \
           The operator keeps one for each source that it follows.",
    printcolumn(name = "Kind", type_ = "string", json_path = ".spec.source.kind"),
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].status"
    ),
    printcolumn(
        name = "Stale-Pods",
        type_ = "integer",
        json_path = ".status.stalePods"
    ),
    printcolumn(
        name = "Workloads",
        type_ = "string",
        json_path = ".status.workloadsReady"
    ),
    printcolumn(
        name = "Volume-Sync",
        type_ = "string",
        json_path = ".status.volumeSync"
    ),
    printcolumn(
        name = "Status",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].reason"
    ),
    printcolumn(
        name = "Age",
        type_ = "date",
        json_path = ".metadata.creationTimestamp"
    ),
    printcolumn(
        name = "Revision",
        type_ = "integer",
        json_path = ".status.revision",
        priority = 1
    ),
    printcolumn(
        name = "Volume-Pods",
        type_ = "integer",
        json_path = ".status.volumePods",
        priority = 1
    ),
    printcolumn(
        name = "Mode",
        type_ = "string",
        json_path = ".status.policy.mode",
        priority = 1
    ),
    printcolumn(
        name = "Message",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].message",
        priority = 1
    )
)]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    /// The ConfigMap or Secret, in the same namespace. It cannot be changed.
    #[x_kube(validation = Rule::new("self == oldSelf").message("the source cannot be changed"))]
    pub source: SourceId,
    /// Holds every restart and file refresh that would deliver a change of this source.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub suspend: bool,
    /// Set it to status.revision to allow that revision in manual mode, and to restart Unverified
    /// Pods. It does not apply to a later revision.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approved_revision: Option<u32>,
}

/// The observed state. Lists are truncated, most severe first; totals are exact. No value of the
/// source appears here.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Status {
    /// The metadata.generation that this status reflects.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// Counts the changes of the source's data.
    pub revision: u32,
    /// The source's resourceVersion that this status reflects. Empty once the source is deleted.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub source_resource_version: String,
    /// The first 20 keys that this revision changed, added or removed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<String>")]
    pub changed_keys: Vec<Name>,
    /// The policy from the flags and the source's annotations. A workload's annotations can add
    /// to it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy: Option<EffectivePolicy>,
    /// The operator that wrote this status. The kubectl plugin plans with the same flags.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operator: Option<OperatorStatus>,
    /// Started Pods that use the source, except those of Jobs and of unfollowed workloads.
    pub pods: u32,
    /// Pods with a container that would get other values if it started now.
    pub stale_pods: u32,
    /// Pods that may be stale: there is no evidence of which values they read.
    pub unverified_pods: u32,
    /// Pods whose mounted files follow the source without a restart.
    pub volume_pods: u32,
    /// Workloads that are current, out of all that count for Ready.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub workloads_ready: String,
    /// The kubelet's own interval for refreshing mounted files, if any Pod mounts the source.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume_sync: Option<String>,
    /// When a restart that waits for a maintenance window may start.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_window: Option<Timestamp>,
    /// The first 50 workloads that use the source.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub workloads: Vec<WorkloadStatus>,
    /// The first 10 findings about env vars from the Downward API. They restart nothing and do not
    /// block Ready.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub downward_api: Vec<DownwardStatus>,
    /// Limits on what the operator can know or check here.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// Ready, Reconciling and Stalled.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// The operator's persisted state: digests, revisions and restarts in progress. Do not edit it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ledger: Option<PackedLedger>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EffectivePolicy {
    /// auto, manual or observe.
    pub mode: String,
    /// refresh, wait or restart.
    pub volumes: String,
    /// rollout or evict.
    pub restart_method: String,
    /// canary, one-by-one or all-at-once.
    pub pace: String,
    /// How long the source must be unchanged before anything restarts.
    pub settle: String,
    /// How long a canary must stay healthy.
    pub soak: String,
    /// The first 20 keys that are excluded from the comparison.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<String>")]
    pub ignore_keys: Vec<Name>,
    /// The maintenance window.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub window: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct OperatorStatus {
    /// The operator's namespace, which contains the emergency stop.
    pub namespace: String,
    /// The flags that affect decisions in this namespace.
    pub flags: String,
    /// The process that last wrote the status: its host name and a random suffix.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub instance: String,
}

/// Omits `instance`, so that a change of leader causes no write.
impl Hash for OperatorStatus {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.namespace, &self.flags).hash(state);
    }
}

/// Names one operator process in a message.
pub fn describe_operator(instance: &str, namespace: &str) -> String {
    sanitize_and_truncate(&format!("{instance} in namespace {namespace}"), 200)
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadStatus {
    /// The kind of the Pods' top-level owner, or Pod if they have none.
    #[schemars(with = "String")]
    pub kind: Name,
    /// The workload's name.
    #[schemars(with = "String")]
    pub name: Name,
    /// How it consumes the source: env, envFrom, subPath, volume, initVolume or named.
    pub uses: Vec<String>,
    /// Its started Pods that use the source.
    pub pods: u32,
    /// Its Pods that run stale values.
    pub stale_pods: u32,
    /// Its Pods that may be stale.
    pub unverified_pods: u32,
    /// Its state, such as Current, Restarting or WaitingForCanary.
    pub state: String,
    /// The cause of its state, and the next step.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct DownwardStatus {
    /// The Pod's name.
    #[schemars(with = "String")]
    pub pod: Name,
    /// The container's name.
    #[schemars(with = "String")]
    pub container: Name,
    /// The env var's name.
    #[schemars(with = "String")]
    pub variable: Name,
    /// The problem with the env var, and the fix.
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// Ready: every Pod is confirmed current. Reconciling: a delivery is pending or in progress.
    /// Stalled: manual action is required.
    #[serde(rename = "type")]
    pub kind: String,
    /// True, False or Unknown.
    pub status: String,
    /// The most severe state of any workload.
    pub reason: String,
    /// The cause, the object and the next step.
    #[serde(default)]
    pub message: String,
    /// When the status last changed.
    pub last_transition_time: Timestamp,
    /// The metadata.generation that this condition reflects.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PackedLedger {
    /// The format of data.
    pub version: u32,
    /// Opaque.
    #[schemars(with = "String", extend("format" = "byte"))]
    pub data: ByteString,
    /// When the operator encoded this ledger. It includes every change up to then.
    #[serde(rename = "asOf", skip_serializing_if = "Option::is_none")]
    pub as_of: Option<Timestamp>,
}

/// Omits `as_of`, so that a later time alone causes no write.
impl Hash for PackedLedger {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.version, &self.data.0).hash(state);
    }
}

/// The content of `crds/configrollouts.yaml`.
pub fn render_manifest() -> Result<String, Box<dyn std::error::Error>> {
    let mut crd = serde_json::to_value(ConfigRollout::crd())?;
    // kstatus treats an object without a status as Current. This default makes it InProgress.
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"]["default"] =
        serde_json::json!({"observedGeneration": -1});
    Ok(format!(
        "# Generated from src/api/crd.rs by `make crds`.\n{}",
        serde_saphyr::to_string(&crd)?
    ))
}

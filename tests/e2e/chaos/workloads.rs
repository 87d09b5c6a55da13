//! The workloads of a chaos round, and how each of them uses its keys.

use http::Method;

use super::get_name;
use super::sources::{EXTRA_KEY, IGNORED_KEY, OPTIONAL_KEY, get_source};
use crate::injection::Webhook;
use crate::support::*;

/// It has one Pod, and `restart-method: evict`.
pub const EVICTED: &str = "deployment/evicted";
/// Its strategy is `Recreate`, so it has no Pod during a rollout.
pub const RECREATED: &str = "deployment/recreated";
/// A webhook adds `SIDECAR` to its Pods.
pub const INJECTED: &str = "statefulset/db";
const SIDECAR: &str = "proxy";
const INJECTED_KEY: &str = "B";

pub const WORKLOADS: [Workload; 7] = [
    Workload {
        id: "deployment/api",
        usages: &[
            Usage::new("A", UsageKind::Env),
            Usage::new("C", UsageKind::Env),
            Usage::new(IGNORED_KEY, UsageKind::Env),
        ],
    },
    Workload {
        id: "deployment/web",
        usages: &[
            Usage::new("B", UsageKind::Env),
            Usage::new("E", UsageKind::Env),
            Usage::new(OPTIONAL_KEY, UsageKind::OptionalEnv),
        ],
    },
    Workload {
        id: INJECTED,
        usages: &[
            Usage::new("D", UsageKind::SubPath),
            Usage::new(INJECTED_KEY, UsageKind::InjectedEnv),
        ],
    },
    Workload {
        id: "daemonset/agent",
        usages: &[
            Usage::new("A", UsageKind::Env),
            Usage::new("E", UsageKind::Env),
            Usage::new(EXTRA_KEY, UsageKind::OptionalEnv),
        ],
    },
    Workload {
        id: EVICTED,
        usages: &[
            Usage::new("B", UsageKind::Env),
            Usage::new("D", UsageKind::Env),
        ],
    },
    Workload {
        id: RECREATED,
        usages: &[Usage::new("A", UsageKind::RestartVolume)],
    },
    Workload {
        id: "deployment/bystander",
        usages: &[
            Usage::new("FIXED", UsageKind::Env),
            Usage::new(IGNORED_KEY, UsageKind::Env),
            Usage::new("C", UsageKind::Volume),
            Usage::new("E", UsageKind::Volume),
        ],
    },
];

#[derive(Clone, Copy, PartialEq)]
pub enum UsageKind {
    Env,
    OptionalEnv,
    /// An env var of `SIDECAR`, which is in the Pod and not in the template.
    InjectedEnv,
    SubPath,
    /// A file that the container reads at its start, under `volumes: restart`.
    RestartVolume,
    /// A file that the kubelet refreshes, so the workload never restarts for it.
    Volume,
}

impl UsageKind {
    pub fn get_container(self) -> &'static str {
        if self == Self::InjectedEnv {
            SIDECAR
        } else {
            "app"
        }
    }

    pub fn is_file(self) -> bool {
        matches!(self, Self::SubPath | Self::RestartVolume | Self::Volume)
    }
}

/// One use of one key by a workload.
#[derive(Clone, Copy)]
pub struct Usage {
    pub key: &'static str,
    pub kind: UsageKind,
}

impl Usage {
    const fn new(key: &'static str, kind: UsageKind) -> Self {
        Self { key, kind }
    }
}

#[derive(Clone, Copy)]
pub struct Workload {
    pub id: &'static str,
    pub usages: &'static [Usage],
}

impl Workload {
    pub fn from_id(id: &str) -> Self {
        WORKLOADS
            .into_iter()
            .find(|workload| workload.id == id)
            .unwrap()
    }

    pub fn from_pod(pod: &Pod) -> Self {
        WORKLOADS
            .into_iter()
            .find(|workload| pod.object["metadata"]["labels"]["app"] == get_name(workload.id))
            .unwrap()
    }

    /// Returns the usages for which a change of the key requires a restart.
    pub fn list_restart_usages(self) -> impl Iterator<Item = Usage> {
        self.usages
            .iter()
            .copied()
            .filter(|usage| usage.kind != UsageKind::Volume && usage.key != IGNORED_KEY)
    }

    pub fn build_manifest(self, context: &TestContext) -> Value {
        let mut manifest = match api::split_id(self.id) {
            ("statefulset", name) => build_stateful_set(name),
            ("daemonset", name) => build_daemon_set(name),
            (_, name) if self.id == EVICTED => {
                build_deployment(name).with_annotation("restart-method", "evict")
            }
            (_, name) if self.id == RECREATED => {
                build_deployment(name).with_spec(json!({"strategy": {"type": "Recreate"}}))
            }
            (_, name) => build_deployment(name),
        };
        let mut assignments = String::new();
        for &Usage { key, kind } in self.usages {
            let source = get_source(key);
            manifest = match kind {
                UsageKind::Env => manifest.with_env_key(source, key),
                UsageKind::OptionalEnv => manifest.with_app_container(
                    json!({"env": [make_optional(build_key_ref(key, source, key))]}),
                ),
                UsageKind::InjectedEnv => continue,
                UsageKind::SubPath => manifest.with_key_mount(source, key),
                UsageKind::RestartVolume => manifest
                    .with_volume_mount(build_item_volume(source, key, key))
                    .with_annotation("volumes", "restart"),
                UsageKind::Volume => manifest.with_mount(source),
            };
            assignments += &if kind.is_file() {
                format!(" {key}=`cat {}`", get_file_path(key))
            } else {
                format!(" {key}=${key}")
            };
        }
        let starts_directory = context.work_directory.join("starts");
        let volumes = json!([
            {"name": "starts", "hostPath": {"path": starts_directory, "type": "DirectoryOrCreate"}},
            {"name": "logs", "hostPath": {"path": "/var/log/pods"}},
        ]);
        manifest
            .with_pod_spec(json!({"volumes": volumes}))
            .with_app_container(build_start_recorder("app", &assignments))
    }
}

/// Returns the path at which `key` is mounted in a container.
pub fn get_file_path(key: &str) -> String {
    format!("/{}/{key}", get_name(get_source(key)))
}

/// Builds container fields that write `assignments` to a file at each start. The file name has the
/// Pod's UID, `container` and the restart count. The count is taken from the name of the
/// container's log file, so it includes starts that failed.
fn build_start_recorder(container: &str, assignments: &str) -> Value {
    let log_name = format!("`ls /logs/*_$POD/{container} | sort -n | tail -1`");
    let script = format!("echo {assignments} >/starts/$POD-{container}-{log_name}; {IDLE_SCRIPT}");
    json!({
        "command": ["sh", "-c", script],
        "env": [{"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.uid"}}}],
        "volumeMounts": [
            {"name": "starts", "mountPath": "/starts"},
            {"name": "logs", "mountPath": "/logs"},
        ],
    })
}

/// Starts a webhook that adds `SIDECAR` to the Pods of `INJECTED`, and to no others.
pub fn start_injector(context: &TestContext) -> Webhook {
    let sidecar = build_container(SIDECAR)
        .with(build_start_recorder(
            SIDECAR,
            &format!("{INJECTED_KEY}=${INJECTED_KEY}"),
        ))
        .with(
            json!({"env": [build_key_ref(INJECTED_KEY, get_source(INJECTED_KEY), INJECTED_KEY)]}),
        );
    // `Webhook::start` probes with a Pod that lacks the volumes that the sidecar mounts.
    let manifest = Workload::from_id(INJECTED).build_manifest(context);
    let volumes = &manifest["spec"]["template"]["spec"]["volumes"];
    let operations = vec![
        json!({"op": "add", "path": "/spec/containers/-", "value": sidecar}),
        json!({"op": "add", "path": "/spec/volumes", "value": volumes}),
    ];
    let webhook = Webhook::start(context, operations);
    let selector = json!({"matchLabels": {"app": get_name(INJECTED)}});
    let patch = json!([{"op": "add", "path": "/webhooks/0/objectSelector", "value": selector}]);
    context.run_shell(&format!(
        "kubectl patch mutatingwebhookconfiguration {} --type json --patch '{patch}'",
        context.namespace
    ));
    let dry_run_path = format!(
        "{}?dryRun=All",
        api::build_collection_path("pod", Some(&context.namespace))
    );
    wait_until("the API server to apply the objectSelector", || {
        let admitted = api::send_request(
            Method::POST,
            &dry_run_path,
            api::JSON_CONTENT_TYPE,
            &build_pod("probe"),
        );
        get_items(&admitted["spec"]["containers"]).len() == 1
    });
    webhook
}

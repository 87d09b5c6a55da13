//! The message for each [`StallCause`]. `docs/troubleshooting.md` quotes a phrase of each.

use super::{
    Message, MessageBuilder,
    commands::{Kubectl, format_describe_node},
    message::trim_full_stop,
    scheduling::UnscheduledPod,
};
use crate::{
    api::id::WorkloadId,
    model::{node::Pressure, workload::UpdateStrategy},
    planner::StallCause,
};

/// The kubelet's eviction messages for a full filesystem contain one of these.
const DISK_PRESSURE_TERMS: [&str; 3] = ["ephemeral-storage", "inodes", "DiskPressure"];

/// A workload whose Pods do not become ready.
pub struct StalledWorkload<'a> {
    pub namespace: &'a str,
    pub id: &'a WorkloadId,
    /// Its old Pods keep their resources until the new ones are available.
    pub is_surging: bool,
}

impl MessageBuilder<'_> {
    pub(super) fn describe_stall(&self, cause: &StallCause) -> Message {
        let view = &self.decision.view;
        let workload = StalledWorkload {
            namespace: view.namespace,
            id: view.id,
            is_surging: view.get_strategy() == Some(UpdateStrategy::Surge)
                && view.list_active_pods().any(|pod| pod.will_be_replaced),
        };
        workload.describe_cause(cause)
    }
}

impl StalledWorkload<'_> {
    pub fn describe_cause(&self, cause: &StallCause) -> Message {
        match cause {
            StallCause::NotCreated { refusal } => self.describe_not_created(refusal.as_deref()),
            StallCause::Unschedulable {
                pod,
                message,
                requests,
                max_free,
            } => {
                let unscheduled_pod = UnscheduledPod {
                    name: pod,
                    scheduler_message: message,
                    requests: *requests,
                    max_free: *max_free,
                    is_surge_pod: self.is_surging,
                };
                self.add_pod_command(unscheduled_pod.build_message(), pod)
            }
            StallCause::Evicted {
                pod,
                message,
                is_over_own_limit: true,
            } => self.describe_limit_eviction(pod, message),
            StallCause::Evicted { pod, message, .. } => self.describe_node_eviction(pod, message),
            StallCause::NodePressure {
                pod,
                node,
                pressure,
            } => describe_node_pressure(pod, node, *pressure),
            StallCause::Crashed {
                pod,
                container,
                exit_code,
                reason,
            } => self.describe_crash(pod, container, *exit_code, reason),
            StallCause::Waiting {
                pod,
                container,
                reason,
            } => self.describe_waiting_container(pod, container, reason),
            StallCause::NotStarted { pod } => self
                .describe_unready_pod(pod, "its containers have not started")
                .with_advice("check the Pod's mounts, images and init containers"),
            StallCause::ReadinessFailed { pod } => self.describe_unready_pod(
                pod,
                "it runs, and has not passed its readiness probe or gates",
            ),
            StallCause::Terminating { pod } => {
                self.add_pod_command(Message::new(format!("Pod/{pod} is still terminating")), pod)
            }
            StallCause::ScaledToZero => Message::new(format!(
                "{} is scaled to zero, so no Pod can show a recovery",
                self.id
            )),
            StallCause::ControllerStalled => self.add_workload_command(Message::new(format!(
                "The controller of {} has not replaced the Pods",
                self.id
            ))),
        }
    }

    fn add_pod_command(&self, message: Message, pod: &str) -> Message {
        let command = Kubectl::new(self.namespace).format_command(&format!("describe pod/{pod}"));
        message.with_command("to inspect the Pod", command)
    }

    fn add_workload_command(&self, message: Message) -> Message {
        let command = Kubectl::new(self.namespace).format_workload_command("describe", self.id);
        message.with_command("to read the workload's Events", command)
    }

    fn describe_not_created(&self, refusal: Option<&str>) -> Message {
        let workload = self.id;
        match refusal {
            Some(refusal) => Message::new(format!(
                "Pods of {workload} cannot be created: {}",
                trim_full_stop(refusal)
            )),
            None => self
                .add_workload_command(Message::new(format!("Pods of {workload} are not created")))
                .with_advice("check quotas and admission rules"),
        }
    }

    fn describe_limit_eviction(&self, pod: &str, kubelet_message: &str) -> Message {
        let message = Message::new(format!(
            "Pod/{pod} was evicted for exceeding its own ephemeral-storage limit (writable layer + \
             logs + emptyDirs): {}",
            trim_full_stop(kubelet_message)
        ));
        self.add_pod_command(message, pod)
            .with_advice("raise the limit or write less")
    }

    fn describe_node_eviction(&self, pod: &str, kubelet_message: &str) -> Message {
        let is_disk_pressure = DISK_PRESSURE_TERMS
            .iter()
            .any(|term| kubelet_message.contains(term));
        let (condition, advice) = if is_disk_pressure {
            ("is low on disk space or inodes", "free disk space")
        } else {
            ("is under pressure", "reduce the node's load")
        };
        let message = Message::new(format!(
            "Pod/{pod} was evicted because its node {condition}: {}",
            trim_full_stop(kubelet_message)
        ));
        self.add_pod_command(message, pod)
            .with_advice(format!("{advice} or add a node"))
    }

    fn describe_crash(&self, pod: &str, container: &str, exit_code: i32, reason: &str) -> Message {
        let command =
            Kubectl::new(self.namespace).format_command(&format!("logs {pod} -c {container}"));
        Message::new(format!(
            "In Pod/{pod}, container {container} crashed with exit code {exit_code} ({reason})"
        ))
        .with_command("to read the log", command)
    }

    fn describe_waiting_container(&self, pod: &str, container: &str, reason: &str) -> Message {
        let problem = if reason.contains("Image") || reason.contains("Registry") {
            "cannot get its image"
        } else if reason == "CreateContainerConfigError" {
            "cannot be set up from its config"
        } else {
            "cannot be started"
        };
        self.describe_unready_pod(pod, &format!("container {container} {problem} ({reason})"))
    }

    fn describe_unready_pod(&self, pod: &str, problem: &str) -> Message {
        let message = Message::new(format!("Pod/{pod} is scheduled and not ready: {problem}"));
        self.add_pod_command(message, pod)
    }
}

fn describe_node_pressure(pod: &str, node: &str, pressure: Pressure) -> Message {
    Message::new(format!(
        "Pod/{pod} is not ready on Node/{node}, which has {pressure}"
    ))
    .with_command("to inspect the node", format_describe_node(node))
}

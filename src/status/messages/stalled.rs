//! Messages for stale Pods that the operator cannot replace until a person acts.

use super::{Message, MessageBuilder, commands::format_describe_node, message::trim_full_stop};
use crate::api::{id::SourceId, names::PREFIX};

const EVICT_SETTING: &str = "restart-method=evict";

impl MessageBuilder<'_> {
    /// For example `cause, so its Pods stay stale (A changed)`.
    fn describe_stale_pods(&self, cause: &str) -> Message {
        Message::new(format!(
            "{cause}, so its Pods stay stale ({})",
            self.describe_change()
        ))
    }

    fn add_eviction_command(&self, message: Message) -> Message {
        message.with_command(
            "to have the operator evict the Pods instead",
            self.kubectl
                .format_annotate_workload(self.workload, EVICT_SETTING),
        )
    }

    pub(super) fn describe_bare_pod(&self) -> Message {
        Message::new(format!(
            "{} is stale ({}), and nothing would recreate it",
            self.workload,
            self.describe_change()
        ))
        .with_advice("delete and recreate it yourself")
    }

    pub(super) fn describe_no_replacement(&self, pod: &str, node: &str) -> Message {
        Message::new(format!(
            "Node/{node} now has a taint or label that excludes {}, so nothing would recreate the \
             stale Pod/{pod} ({})",
            self.workload,
            self.describe_change()
        ))
        .with_advice("remove or tolerate that, or delete the Pod yourself")
        .with_command("to inspect the node", format_describe_node(node))
    }

    pub(super) fn describe_unknown_owner(&self) -> Message {
        self.describe_stale_pods(&format!(
            "{} is not a kind that a patch restarts",
            self.workload
        ))
        .with_advice("restart them yourself")
    }

    /// The annotations of such an owner are not read, so the command annotates the source.
    pub(super) fn describe_evictable_owner(&self) -> Message {
        let message = self.describe_unknown_owner();
        // An annotation on the Pods would override the one on the source.
        let has_own_method = self.decision.view.policy.restart_method.is_some();
        if has_own_method || !self.is_source_present(self.source) {
            return message.with_advice(format!(
                "to have the operator evict them, set {PREFIX}{EVICT_SETTING} in their template"
            ));
        }
        message.with_command(
            &format!(
                "to make eviction the default for all workloads of {}",
                self.source
            ),
            self.kubectl
                .format_annotate_source(self.source, EVICT_SETTING),
        )
    }

    pub(super) fn describe_on_delete(&self) -> Message {
        let cause = format!("{} has the update strategy OnDelete", self.workload);
        self.add_eviction_command(self.describe_stale_pods(&cause))
            .with_advice("delete them yourself")
    }

    pub(super) fn describe_partition(&self, partition: u32) -> Message {
        let patch = r#"'{"spec":{"updateStrategy":{"rollingUpdate":{"partition":0}}}}'"#;
        let command = self.kubectl.format_command(&format!(
            "patch statefulset/{} -p {patch}",
            self.workload.name
        ));
        Message::new(format!(
            "{} has partition {partition}, so its Pods with a lower ordinal stay stale ({})",
            self.workload,
            self.describe_change()
        ))
        .with_command("to roll out its template to all of them", command)
    }

    pub(super) fn describe_pause(&self) -> Message {
        let workload = self.workload;
        let Some(promote_command) = workload.find_kind().and_then(|kind| kind.promote_command)
        else {
            let command = self
                .kubectl
                .format_workload_command("rollout resume", workload);
            return self
                .describe_stale_pods(&format!("{workload} is paused"))
                .with_command("to resume", command);
        };
        let command = self
            .kubectl
            .format_command(&format!("{promote_command} {}", workload.name));
        Message::new(format!(
            "{workload} has a paused update, which will replace its stale Pods ({})",
            self.describe_change()
        ))
        .with_command("to promote it", command)
    }

    pub(super) fn describe_reverted_patch(&self) -> Message {
        let cause = format!("The operator's patch of {} was reverted", self.workload);
        self.add_eviction_command(self.describe_stale_pods(&cause))
            .with_advice(format!(
                "after a rollout undo, revert {} too, and otherwise make the workload's manager \
                 keep {PREFIX} annotations",
                self.source
            ))
    }

    pub(super) fn describe_node_cache(&self, node: &str) -> Message {
        let arguments = format!("get pods --field-selector spec.nodeName={node}");
        Message::new(format!(
            "Node/{node} still caches a deleted immutable source, even for new Pods, so {} stays \
             stale ({})",
            self.workload,
            self.describe_change()
        ))
        .with_advice("stop all Pods there that use the source at the same time, or rename it")
        .with_command(
            "to list the node's Pods",
            self.kubectl.format_command(&arguments),
        )
    }

    pub(super) fn describe_disjoint_windows(&self) -> Message {
        Message::new(format!(
            "The maintenance windows of {} and its sources never open, or never together, so it \
             cannot restart",
            self.workload
        ))
        .with_advice(format!("change or remove a {PREFIX}window"))
    }

    pub(super) fn describe_refused_write(&self, refusal: &str) -> Message {
        Message::new(format!(
            "The API server refused a write for {}: {}",
            self.workload,
            trim_full_stop(refusal)
        ))
        .with_advice("check the operator's RBAC permissions and the admission rules")
    }

    pub(super) fn describe_missing_key(&self, source: &SourceId, key: &str) -> Message {
        Message::new(format!(
            "{source} lacks the key {key}, without which new Pods of {} will not start",
            self.workload
        ))
        .with_advice("add the key")
    }

    pub(super) fn describe_missing_source(&self, source: &SourceId) -> Message {
        Message::new(format!(
            "{source} is missing: the running Pods of {} keep their values and files, and new ones \
             will not start",
            self.workload
        ))
        .with_advice("create it")
    }

    pub(super) fn describe_decode_error(&self, error: &str) -> Message {
        Message::new(format!(
            "{} cannot be decoded, so it is not restarted: {error}",
            self.workload
        ))
        .with_command(
            "to correct that field",
            self.kubectl.format_workload_command("edit", self.workload),
        )
    }
}

//! Messages for deliveries that wait for a person's consent, a safety rule or the cluster.

use super::{
    Message, MessageBuilder,
    commands::{Kubectl, format_describe_node},
    message::{round_up_to_second, trim_full_stop},
};
use crate::{
    api::{
        id::SourceId,
        names::{CONTROL_CONFIG_MAP, PREFIX},
    },
    model::node::Pressure,
    planner::StallCause,
    policy::Mode,
    time::Time,
};

impl MessageBuilder<'_> {
    pub(super) fn describe_backoff(&self, source: &SourceId, until: Time) -> Message {
        Message::new(format!(
            "{source} keeps changing, so {} waits until {}; it then gets the latest values",
            self.workload,
            round_up_to_second(until)
        ))
    }

    pub(super) fn describe_closed_window(&self, opens_at: Time) -> Message {
        Message::new(format!(
            "{} waits for the maintenance window that opens at {opens_at}: {}",
            self.workload,
            self.describe_change()
        ))
    }

    /// If several objects set the mode, the message names one at a time.
    pub(super) fn describe_observe_mode(&self) -> Message {
        let workload = self.workload;
        let view = &self.decision.view;
        let change = self.describe_change();
        if self.settings.mode == Mode::Observe {
            return Message::new(format!(
                "The operator's --mode is observe, so {workload} is not updated: {change}"
            ))
            .with_advice("set that flag, or the chart's mode, to auto or manual");
        }
        let purpose = "to deliver changes automatically";
        let advice = format!("set {PREFIX}mode to auto or manual");
        if let Some(source) = self.find_source_in_observe_mode() {
            let message = Message::new(format!(
                "{source} is in observe mode, so {workload} is not updated: {change}"
            ));
            if !self.is_source_present(source) {
                return message.with_advice(advice);
            }
            let command = self.kubectl.format_annotate_source(source, "mode=auto");
            return message.with_command(purpose, command);
        }
        let message = Message::new(format!(
            "{workload} is in observe mode, so it is not updated: {change}"
        ));
        // The policy of a kind that is not watched comes from its Pods.
        if view.entry.workload.is_none() {
            return message.with_advice(format!("{advice} on its Pods"));
        }
        let command = self.kubectl.format_annotate_workload(workload, "mode=auto");
        message.with_command(purpose, command)
    }

    /// A restart delivers every pending change, so the mode of another source can hold this one.
    fn find_source_in_observe_mode(&self) -> Option<&SourceId> {
        let view = &self.decision.view;
        if view.policy.mode == Mode::Observe {
            return None;
        }
        let usage = match view.find_usage(self.source) {
            Some(usage) if usage.get_source().policy.mode == Mode::Observe => usage,
            _ => view
                .list_pending_usages()
                .chain(&view.usages)
                .find(|usage| usage.get_source().policy.mode == Mode::Observe)?,
        };
        Some(usage.get_source_id())
    }

    pub(super) fn describe_manual(&self, source: &SourceId, revision: u32) -> Message {
        Message::new(format!(
            "{} waits for approval of revision {revision}: {}",
            self.workload,
            self.describe_change()
        ))
        .with_command("to approve", self.kubectl.format_approval(source, revision))
    }

    pub(super) fn describe_suspension(&self, source: &SourceId) -> Message {
        let command = self.kubectl.format_spec_patch(source, r#""suspend":false"#);
        Message::new(format!(
            "{} waits while {source} is suspended",
            self.workload
        ))
        .with_command("to resume", command)
    }

    pub(super) fn describe_emergency_stop(&self) -> Message {
        let command = Kubectl::new(&self.settings.own_namespace)
            .format_control_patch(r#"'{"data":{"suspend":"false"}}'"#);
        Message::new(format!(
            "The emergency stop in ConfigMap/{CONTROL_CONFIG_MAP} is on, so {} waits",
            self.workload
        ))
        .with_command("to turn it off", command)
    }

    pub(super) fn describe_pod_wait(&self, cause: &StallCause) -> Message {
        self.describe_stall(cause).with_sentence(format!(
            "{} keeps its stale Pods until the others are available",
            self.workload
        ))
    }

    pub(super) fn describe_disruption_budget(&self, refusal: &str) -> Message {
        Message::new(format!(
            "{} waits for its disruption budget: {}",
            self.workload,
            trim_full_stop(refusal)
        ))
        .with_sentence("The eviction is retried every 5s".into())
        .with_advice("add a replica or change the budget")
        .with_command(
            "to list the budgets",
            self.kubectl.format_command("get poddisruptionbudgets"),
        )
    }

    pub(super) fn describe_node_pressure(&self, node: &str, pressure: Pressure) -> Message {
        Message::new(format!(
            "Node/{node} has {pressure} and would reject a replacement, so {} keeps its Pod until \
             that condition clears",
            self.workload
        ))
        .with_command("to inspect the node", format_describe_node(node))
    }

    pub(super) fn describe_not_scheduled(&self, cause: &StallCause) -> Message {
        self.describe_stall(cause).with_sentence(format!(
            "{} waits, which does not count as a failure",
            self.workload
        ))
    }
}

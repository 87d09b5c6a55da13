//! The steps of a history, and their effect on a [`Simulation`].

use std::time::Duration;

use super::{
    model::{CONFIG_MAP, WriteMethod},
    simulation::{Faults, Simulation},
};
use crate::fake_cluster::{DeliveryOrder, WatchRecovery};

/// More revisions than a ledger keeps.
pub const LONG_BURST_EDIT_COUNT: u8 = 70;

/// `source` and `deployment` are indexes into the model's sources and Deployments.
#[derive(Clone, Debug)]
pub enum Step {
    /// A `value` of `None` removes the key.
    Edit {
        source: usize,
        key: &'static str,
        value: Option<u8>,
        method: WriteMethod,
    },
    /// Edits one key many times within a second.
    Burst {
        source: usize,
        key: &'static str,
        edit_count: u8,
    },
    ToggleLabel {
        source: usize,
        method: WriteMethod,
    },
    DeleteSource(usize),
    RestartContainer {
        deployment: usize,
        report_delay_millis: u64,
    },
    Scale {
        deployment: usize,
        replicas: usize,
    },
    /// Deletes every Pod of a Deployment at once.
    DeletePods(usize),
    KillOperator,
    StartStandby,
    StartOperator,
    SetFaults(Faults),
    DisconnectWatches,
    ReconnectWatches(DeliveryOrder, WatchRecovery),
}

/// A step, and the milliseconds that pass after it.
pub type TimedStep = (Step, u64);

impl Step {
    /// Sets a key of the ConfigMap with a server-side apply.
    pub fn set_key(key: &'static str, value: u8) -> Self {
        Self::Edit {
            source: CONFIG_MAP,
            key,
            value: Some(value),
            method: WriteMethod::ServerSideApply,
        }
    }

    pub fn patch_key(source: usize, key: &'static str, value: u8) -> Self {
        Self::Edit {
            source,
            key,
            value: Some(value),
            method: WriteMethod::Patch,
        }
    }

    pub fn patch_label(source: usize) -> Self {
        Self::ToggleLabel {
            source,
            method: WriteMethod::Patch,
        }
    }

    pub fn restart_container(deployment: usize) -> Self {
        Self::RestartContainer {
            deployment,
            report_delay_millis: 0,
        }
    }

    pub fn scale_deployment(deployment: usize, replicas: usize) -> Self {
        Self::Scale {
            deployment,
            replicas,
        }
    }

    pub fn reject_status_writes() -> Self {
        Self::SetFaults(Faults {
            rejects_status_writes: true,
            ..Faults::default()
        })
    }

    pub fn delay_status_writes() -> Self {
        Self::SetFaults(Faults {
            delays_status_writes: true,
            ..Faults::default()
        })
    }

    pub fn clear_faults() -> Self {
        Self::SetFaults(Faults::default())
    }
}

impl Simulation {
    pub fn run_history(&mut self, history: &[TimedStep]) {
        for (step, millis) in history {
            self.run_step(step, *millis);
        }
    }

    /// Applies `step`, and then advances the clock by `millis`.
    pub fn run_step(&mut self, step: &Step, millis: u64) {
        self.apply_step(step);
        self.advance_millis(millis);
    }

    /// A change of the model reaches the API server at the next [`Self::advance_millis`].
    pub fn apply_step(&mut self, step: &Step) {
        let now = self.cluster.now;
        let model = &mut self.model;
        match *step {
            Step::Edit {
                source,
                key,
                value,
                method,
            } => model.edit_source(source, key, value, method, now),
            Step::Burst {
                source,
                key,
                edit_count,
            } => self.run_burst(source, key, edit_count),
            Step::ToggleLabel { source, method } => model.sources[source].toggle_label(method, now),
            Step::DeleteSource(source) => model.delete_source(source, now),
            Step::RestartContainer {
                deployment,
                report_delay_millis,
            } => {
                let report_delay = Duration::from_millis(report_delay_millis);
                let deployment = &mut model.deployments[deployment];
                deployment.restart_container(&model.sources, now, report_delay);
                deployment.run_kubelet(&model.sources, now);
            }
            Step::Scale {
                deployment,
                replicas,
            } => model.deployments[deployment].replicas = replicas,
            Step::DeletePods(deployment) => model.deployments[deployment].pods.clear(),
            Step::KillOperator => self.cluster.stop_controller(),
            Step::StartStandby => self.start_standby(),
            Step::StartOperator => self.start_leader(),
            Step::SetFaults(faults) => self.faults = faults,
            Step::DisconnectWatches => self.cluster.disconnect_watches(),
            Step::ReconnectWatches(order, recovery) => self.reconnect_watches(order, recovery),
        }
    }

    fn run_burst(&mut self, source: usize, key: &'static str, edit_count: u8) {
        for edit_index in 0..edit_count {
            self.apply_step(&Step::patch_key(source, key, 100 + edit_index));
            if edit_count == LONG_BURST_EDIT_COUNT {
                self.oracle.burst_times.push(self.cluster.now);
            }
            self.advance_millis(10);
        }
    }
}

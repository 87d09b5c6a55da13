//! Generators of steps and histories.

use proptest::{prelude::*, sample::select};

use super::{
    model::{CONFIG_MAP, CONSUMER_KINDS, IGNORED_KEY, KEYS, SOURCES, WRITE_METHODS},
    simulation::Faults,
    steps::{LONG_BURST_EDIT_COUNT, Step, TimedStep},
};
use crate::fake_cluster::{DeliveryOrder, WatchRecovery};

pub fn generate_history(
    step: impl Strategy<Value = Step>,
) -> impl Strategy<Value = Vec<TimedStep>> {
    prop::collection::vec((step, prop_oneof![1..1000u64, 1..8000u64]), 1..14)
}

pub fn generate_source_write() -> impl Strategy<Value = Step> {
    prop_oneof![
        10 => generate_key_edit(&KEYS),
        2 => generate_irrelevant_write(),
        1 => (0..SOURCES.len()).prop_map(Step::DeleteSource),
    ]
}

/// A write to a source that changes no value that a workload reads.
pub fn generate_irrelevant_write() -> impl Strategy<Value = Step> {
    let label_write = (0..SOURCES.len(), select(&WRITE_METHODS[..]))
        .prop_map(|(source, method)| Step::ToggleLabel { source, method });
    prop_oneof![label_write, generate_key_edit(&[IGNORED_KEY])]
}

/// An edit that sets `key` of the ConfigMap to one of two values, or removes it.
pub fn generate_flapping_edit(key: &'static str) -> impl Strategy<Value = Step> {
    let value = prop::option::weighted(0.8, 0..2u8);
    (value, select(&WRITE_METHODS[..])).prop_map(move |(value, method)| Step::Edit {
        source: CONFIG_MAP,
        key,
        value,
        method,
    })
}

pub fn generate_pod_event() -> impl Strategy<Value = Step> {
    let deployments = 0..CONSUMER_KINDS.len();
    let container_restart = (deployments.clone(), select(&[0, 4000][..])).prop_map(
        |(deployment, report_delay_millis)| Step::RestartContainer {
            deployment,
            report_delay_millis,
        },
    );
    let scale = (deployments.clone(), 0..4usize)
        .prop_map(|(deployment, replicas)| Step::scale_deployment(deployment, replicas));
    prop_oneof![
        3 => container_restart,
        2 => scale,
        1 => deployments.prop_map(Step::DeletePods),
    ]
}

pub fn generate_operator_event() -> impl Strategy<Value = Step> {
    prop_oneof![
        2 => Just(Step::KillOperator),
        1 => Just(Step::StartStandby),
        2 => Just(Step::StartOperator),
    ]
}

/// Any step that is not a fault and changes no value that a workload reads.
pub fn generate_non_edit_step() -> impl Strategy<Value = Step> {
    prop_oneof![
        1 => generate_irrelevant_write(),
        3 => generate_pod_event(),
        2 => generate_operator_event(),
    ]
}

pub fn generate_fault() -> impl Strategy<Value = Step> {
    let set_faults = any::<[bool; 5]>().prop_map(|flags| {
        Step::SetFaults(Faults {
            rejects_status_writes: flags[0],
            rejects_restarts: flags[1],
            fails_after_commit: flags[2],
            delays_status_writes: flags[3],
            rejects_replays: flags[4],
        })
    });
    let reconnect = any::<[bool; 2]>().prop_map(|[are_sources_first, has_expired]| {
        let order = if are_sources_first {
            DeliveryOrder::SourcesFirst
        } else {
            DeliveryOrder::SourcesLast
        };
        let recovery = if has_expired {
            WatchRecovery::Relist
        } else {
            WatchRecovery::Resume
        };
        Step::ReconnectWatches(order, recovery)
    });
    prop_oneof![set_faults, Just(Step::DisconnectWatches), reconnect]
}

fn generate_key_edit(keys: &'static [&'static str]) -> impl Strategy<Value = Step> {
    let edit = (
        0..SOURCES.len(),
        select(keys),
        prop::option::weighted(0.8, 0..3u8),
        select(&WRITE_METHODS[..]),
    )
        .prop_map(|(source, key, value, method)| Step::Edit {
            source,
            key,
            value,
            method,
        });
    let burst = (
        0..SOURCES.len(),
        select(keys),
        select(&[12, LONG_BURST_EDIT_COUNT][..]),
    )
        .prop_map(|(source, key, edit_count)| Step::Burst {
            source,
            key,
            edit_count,
        });
    prop_oneof![12 => edit, 1 => burst]
}

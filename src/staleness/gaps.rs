//! Finds the writes in watch gaps that may have happened after a container read the source.

use std::time::Duration;

use super::{
    timing::{ContainerInstance, SameSecondOrder},
    usage::Channel,
};
use crate::ledger::{Ledger, RACE_WINDOW};

/// A write in a watch gap that may have happened after a container read the source in `channel`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct UnobservedWrite {
    /// An index into [`Ledger::gaps`].
    pub gap_index: usize,
    /// An index into the writes of that gap.
    pub write_index: usize,
    pub channel: Channel,
    /// The write is known to have happened after the container started.
    pub is_after_start: bool,
}

/// Empty for a container that has not started.
pub fn list_unobserved_writes(
    ledger: &Ledger,
    instance: ContainerInstance,
) -> Vec<UnobservedWrite> {
    let mut unobserved_writes = Vec::new();
    let Some(started_at) = instance.started_at else {
        return unobserved_writes;
    };
    let created_at = instance.pod.created_at;
    for channel in Channel::ALL {
        for (gap_index, gap) in ledger.gaps.iter().enumerate() {
            if started_at < gap.from || created_at > gap.until {
                continue;
            }
            // In the gap before the initial list, allowing for races would leave every workload
            // that was deployed together with its source unverified.
            let race_window = if gap.is_initial() {
                Duration::ZERO
            } else {
                RACE_WINDOW
            };
            for (write_index, write) in gap.writes.iter().enumerate() {
                let written_at = write.written_at.unwrap_or(gap.until);
                let is_first_in_same_second = gap.is_initial()
                    || (write.written_at.is_some()
                        && instance.get_same_second_order(channel) == SameSecondOrder::WriteFirst);
                let precedes_pod = created_at > written_at
                    || (created_at == written_at && is_first_in_same_second);
                // A container that waited for the source's creation has read it, in any channel.
                let is_awaited_creation =
                    written_at == gap.source_created_at && started_at >= written_at;
                let precedes_env_read =
                    channel == Channel::Env && started_at > written_at + race_window;
                if precedes_pod || is_awaited_creation || precedes_env_read {
                    continue;
                }
                unobserved_writes.push(UnobservedWrite {
                    gap_index,
                    write_index,
                    channel,
                    is_after_start: started_at < written_at,
                });
            }
        }
    }
    unobserved_writes
}

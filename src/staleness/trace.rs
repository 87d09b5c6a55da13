//! Detailed queries about one container, for `kubectl configrollout explain`.

use super::{
    StalenessEvaluator,
    candidates::{ReadCandidates, TokenMatch},
    compare::{Comparison, ContainerState},
    content::list_current_keys,
    finding::Finding,
    resolve::{UseLimit, ValueLocation},
    timing::ContainerInstance,
    usage::{Channel, FollowedSource, ReadMode},
};
use crate::model::{pod::Pod, template::Container};

/// Where a container gets the value of a key.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum UsageSite {
    Variable(String),
    File {
        /// Relative to the volume.
        path: String,
        /// The container gets updates of the file without a restart.
        is_live: bool,
    },
    /// The workload lists the source in an annotation without referring to it.
    Named,
}

/// One use of a key by a container.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KeyUsage<'a> {
    pub key: &'a str,
    pub site: UsageSite,
}

impl<'a> StalenessEvaluator<'a> {
    /// One finding for each unobserved write that affects the container at `container_index`.
    /// [`Self::evaluate_pod`] returns only the strongest finding, which decides a restart but does
    /// not show that the other keys are fresh.
    pub fn list_gap_findings(
        &self,
        pod: &'a Pod,
        container_index: usize,
        followed: &FollowedSource<'a>,
    ) -> Vec<Finding<'a>> {
        let container = &pod.template.containers[container_index];
        let started_at = pod.start_times.get(container_index);
        let instance = ContainerInstance { pod, started_at };
        let timing = self.get_kubelet_timing();
        let Some(read) =
            ReadCandidates::find(container, instance, followed, TokenMatch::Unknown, timing)
        else {
            return Vec::new();
        };
        let state = ContainerState::from_start_time(started_at);
        Comparison::new(self, container, &[read], state)
            .evaluate_unobserved_writes(0)
            .collect()
    }

    /// Each use of a key that `container` would have if it started now, sorted. A shadowed key has
    /// none.
    pub fn trace_keys(
        &self,
        container: &'a Container,
        followed: &FollowedSource<'a>,
    ) -> Vec<KeyUsage<'a>> {
        let FollowedSource { id, source, .. } = *followed;
        let latest_index = source.ledger.get_latest_index();
        let reads = [ReadCandidates::from_revision(followed, latest_index)];
        let resolver = Comparison::new(self, container, &reads, ContainerState::Started).latest;
        // A required key that is missing still has its variable.
        let named_keys = container.list_named_keys(id).map(|key| &**key);
        let mut keys = list_current_keys(&source.ledger)
            .chain(named_keys)
            .collect();
        let mut usages = Vec::new();
        for channel in Channel::ALL {
            for key_use in resolver.list_uses(id, channel, &mut keys, UseLimit::All, |_, _| true) {
                let site = match key_use.location {
                    ValueLocation::Variable(name) => UsageSite::Variable(name.into()),
                    ValueLocation::SourceKey { .. } => UsageSite::Named,
                    ValueLocation::File { mount_index, path } => {
                        let mount = &container.mounts[mount_index];
                        match ReadMode::from_mount(container, mount, followed.volumes) {
                            ReadMode::Never => continue,
                            read_mode => UsageSite::File {
                                path: path.into(),
                                is_live: read_mode == ReadMode::Live,
                            },
                        }
                    }
                };
                usages.push(KeyUsage {
                    key: key_use.key,
                    site,
                });
            }
        }
        usages.sort();
        usages.dedup();
        usages
    }
}

//! One workload's use of one followed source.

use std::{cell::OnceCell, collections::BTreeSet, rc::Rc};

use crate::{
    api::id::SourceId,
    index::Source,
    ledger::Ledger,
    model::{
        pod::{Pod, PodPhase},
        template::Template,
    },
    staleness::{Evidence, Finding, FollowedSource, OTHER_KEYS, ReadMode},
    text::format_truncated_list,
    time::Time,
};

pub struct SourceUsage<'a> {
    pub followed: FollowedSource<'a>,
    /// False if the workload is only listed in the status: it is opted out, or runs to completion.
    pub is_managed: bool,
    pub pod_count: u32,
    pub stale_pod_count: u32,
    pub unverified_pod_count: u32,
    pub volume_pod_count: u32,
    /// The strongest for any container.
    pub evidence: Option<Evidence>,
    /// The changed keys that its stale containers use, sorted.
    pub changed_keys: Rc<[&'a str]>,
    pub stale_since: Option<Time>,
    /// Caches the result of `WorkloadView::find_last_change`.
    pub(super) last_change_index: OnceCell<usize>,
}

/// How a Pod counts for one source. An approval makes an unverified Pod stale.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum PodVerdict {
    Current,
    Unverified,
    Stale,
}

impl<'a> SourceUsage<'a> {
    pub(super) fn new(followed: FollowedSource<'a>) -> Self {
        Self {
            followed,
            is_managed: false,
            pod_count: 0,
            stale_pod_count: 0,
            unverified_pod_count: 0,
            volume_pod_count: 0,
            evidence: None,
            changed_keys: Rc::default(),
            stale_since: None,
            last_change_index: OnceCell::new(),
        }
    }

    pub fn get_source_id(&self) -> &'a SourceId {
        self.followed.id
    }

    pub fn get_source(&self) -> &'a Source {
        self.followed.source
    }

    pub fn get_ledger(&self) -> &'a Ledger {
        &self.followed.source.ledger
    }

    pub fn has_stale_pods(&self) -> bool {
        self.stale_pod_count > 0
    }

    /// For example `DB_HOST changed`.
    pub fn describe_change(&self) -> String {
        let keys = format_truncated_list(&*self.changed_keys);
        match self.evidence {
            _ if self.get_source().is_deleted() => "deleted".into(),
            Some(Evidence::Unverified) => "unverified Pods approved".into(),
            _ if self.changed_keys.contains(&OTHER_KEYS) => "data changed".into(),
            Some(Evidence::StartedDuringChange) => {
                format!("{keys} changed as a container started")
            }
            _ => format!("{keys} changed"),
        }
    }

    /// Whether a container of `template` gets updates of the source's files without a restart.
    pub fn is_mounted_live(&self, template: &Template) -> bool {
        template.containers.iter().any(|container| {
            container.mounts.iter().any(|mount| {
                mount.uses_source(self.followed.id)
                    && ReadMode::from_mount(container, mount, self.followed.volumes)
                        == ReadMode::Live
            })
        })
    }

    pub(super) fn add_finding(&mut self, finding: &Finding<'a>, verdict: PodVerdict) {
        self.evidence = self.evidence.max(Some(finding.evidence));
        if verdict != PodVerdict::Stale {
            return;
        }
        self.stale_since = Some(
            self.stale_since
                .map_or(finding.changed_at, |since| since.min(finding.changed_at)),
        );
        // Equal containers share one list of keys, which makes the pointer comparison the usual
        // exit.
        if self.changed_keys.is_empty() {
            self.changed_keys = finding.keys.clone();
        } else if !Rc::ptr_eq(&self.changed_keys, &finding.keys)
            && self.changed_keys != finding.keys
        {
            let union: BTreeSet<_> = self
                .changed_keys
                .iter()
                .chain(&*finding.keys)
                .copied()
                .collect();
            self.changed_keys = union.into_iter().collect();
        }
    }

    pub(super) fn count_pod(&mut self, pod: &Pod, verdict: PodVerdict) {
        match verdict {
            PodVerdict::Current if pod.phase < PodPhase::Running => return,
            PodVerdict::Current => {}
            PodVerdict::Unverified => self.unverified_pod_count += 1,
            PodVerdict::Stale => self.stale_pod_count += 1,
        }
        self.pod_count += 1;
        if self.is_mounted_live(&pod.template) {
            self.volume_pod_count += 1;
        }
    }
}

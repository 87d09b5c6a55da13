//! The output of `explain`: a tree from the source through its keys and usage sites to containers.

use serde::Serialize;

use crate::{
    api::id::{SourceId, WorkloadId},
    intern::Name,
    plugin::{
        commands::verdict::Verdict,
        output::{Render, Style, TextBuffer, TreeNode, pluralize},
    },
    text::format_truncated_list,
};

/// With more fresh keys than this, and without `-o wide`, a source's fresh keys share one line.
const MAX_EXPANDED_FRESH_KEYS: usize = 4;

#[derive(Serialize)]
pub struct ExplainReport {
    pub subject: String,
    #[serde(skip)]
    pub subject_kind: SubjectKind,
    pub uses: Vec<UsageReport>,
}

#[derive(Clone, Copy)]
pub enum SubjectKind {
    Source,
    Workload,
}

/// One workload's use of one source.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct UsageReport {
    pub workload: WorkloadId,
    pub source: SourceId,
    pub verdict: Verdict,
    /// The reason that the status would show. `None` if no operator follows the source.
    pub state: Option<String>,
    /// Why a restart did or did not happen.
    #[serde(rename = "why")]
    pub explanations: Vec<String>,
    pub keys: Vec<KeyReport>,
    pub unused_keys: Vec<String>,
}

#[derive(Serialize)]
pub struct KeyReport {
    pub key: String,
    pub verdict: Verdict,
    #[serde(rename = "places")]
    pub sites: Vec<SiteReport>,
}

/// A variable or a file that gets the value of a key.
#[derive(Serialize)]
pub struct SiteReport {
    #[serde(rename = "place")]
    pub description: String,
    /// It is a file that the kubelet updates.
    #[serde(skip)]
    pub is_live: bool,
    pub containers: Vec<ContainerReport>,
}

/// The instances of a container that have the same verdict.
#[derive(Serialize)]
pub struct ContainerReport {
    pub container: Name,
    pub verdict: Verdict,
    pub pods: Vec<Name>,
    /// For the first of `pods`.
    pub evidence: String,
}

impl Render for ExplainReport {
    fn render(&self, buffer: &mut TextBuffer) {
        let max_fresh_keys = if buffer.is_wide {
            usize::MAX
        } else {
            MAX_EXPANDED_FRESH_KEYS
        };
        let children = self
            .uses
            .iter()
            .map(|usage| usage.build_tree(self.subject_kind, max_fresh_keys));
        let mut root =
            TreeNode::new(Style::Plain, self.subject.clone()).with_children(children.collect());
        if self.uses.is_empty() {
            let detail = match self.subject_kind {
                SubjectKind::Source => "No workload uses it",
                SubjectKind::Workload => "It uses no ConfigMap or Secret",
            };
            root = root.with_details(vec![detail.into()]);
        }
        root.render(buffer);
    }
}

impl UsageReport {
    /// A report without keys or explanations.
    pub fn new(workload: WorkloadId, source: SourceId) -> Self {
        Self {
            workload,
            source,
            verdict: Verdict::Fresh,
            state: None,
            explanations: Vec::new(),
            keys: Vec::new(),
            unused_keys: Vec::new(),
        }
    }

    fn build_tree(&self, subject_kind: SubjectKind, max_fresh_keys: usize) -> TreeNode {
        let (fresh_keys, other_keys): (Vec<_>, Vec<_>) = self
            .keys
            .iter()
            .partition(|key| key.verdict == Verdict::Fresh);
        let mut children: Vec<_> = other_keys.into_iter().map(KeyReport::build_tree).collect();
        if fresh_keys.len() > max_fresh_keys {
            let names = format_truncated_list(fresh_keys.iter().map(|key| &key.key));
            children.push(TreeNode::new(Style::Success, format!("fresh: {names}")));
        } else {
            children.extend(fresh_keys.into_iter().map(KeyReport::build_tree));
        }
        if !self.unused_keys.is_empty() {
            let names = format_truncated_list(&self.unused_keys);
            children.push(TreeNode::new(Style::Dim, format!("not used: {names}")));
        }
        let label = match subject_kind {
            SubjectKind::Source => format!("{}: {}", self.workload, self.verdict),
            SubjectKind::Workload => format!("{}: {}", self.source, self.verdict),
        };
        TreeNode::new(self.verdict.to_style(), label)
            .with_details(self.explanations.clone())
            .with_children(children)
    }
}

impl KeyReport {
    fn build_tree(&self) -> TreeNode {
        let children = self.sites.iter().map(SiteReport::build_tree);
        TreeNode::new(Style::Plain, format!("key {}", self.key)).with_children(children.collect())
    }
}

impl SiteReport {
    fn build_tree(&self) -> TreeNode {
        let children = self.containers.iter().map(ContainerReport::build_tree);
        TreeNode::new(Style::Plain, self.description.clone()).with_children(children.collect())
    }
}

impl ContainerReport {
    fn build_tree(&self) -> TreeNode {
        let pods = pluralize(self.pods.len(), "Pod");
        let label = format!("container {}: {} in {pods}", self.container, self.verdict);
        TreeNode::new(self.verdict.to_style(), label).with_details(vec![self.evidence.clone()])
    }
}

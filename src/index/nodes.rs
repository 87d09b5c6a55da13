//! The nodes, and the resources that their Pods request.

use std::collections::HashMap;

use crate::{
    intern::Name,
    model::{
        node::{Node, Resources},
        pod::Pod,
    },
};

#[derive(Debug, Default)]
pub struct NodeIndex {
    nodes: HashMap<Name, Node>,
    /// The sum of the requests of the Pods on each node.
    requests: HashMap<Name, Resources>,
}

impl NodeIndex {
    pub fn get(&self, name: &str) -> Option<&Node> {
        self.nodes.get(name)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Name, &Node)> {
        self.nodes.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    /// Allocatable minus requests.
    pub fn get_free_resources(&self, name: &str, node: &Node) -> Resources {
        node.allocatable - self.requests.get(name).copied().unwrap_or_default()
    }

    /// Returns whether the node is new or has changed.
    pub(super) fn insert(&mut self, name: Name, node: Node) -> bool {
        let has_changed = self.nodes.get(&name) != Some(&node);
        self.nodes.insert(name, node);
        has_changed
    }

    /// Returns whether the node was indexed.
    pub(super) fn remove(&mut self, name: &str) -> bool {
        self.nodes.remove(name).is_some()
    }

    pub(super) fn add_requests(&mut self, pod: &Pod) {
        if let Some(node) = pod.get_occupied_node() {
            let total = self.requests.entry(node.clone()).or_default();
            *total = *total + pod.template.requests;
        }
    }

    pub(super) fn remove_requests(&mut self, pod: &Pod) {
        let Some(node) = pod.get_occupied_node() else {
            return;
        };
        match self.requests.get_mut(node) {
            Some(total) if total.pods > 1 => *total = *total - pod.template.requests,
            _ => {
                self.requests.remove(node);
            }
        }
    }
}

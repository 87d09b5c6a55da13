//! The free resources of the nodes that would accept a Pod.

use std::{cell::RefCell, collections::HashMap};

use crate::{
    index::NodeIndex,
    model::{
        node::{Placement, Resources},
        template::Template,
    },
};

#[derive(Clone, Copy, Default)]
pub struct FreeCapacity {
    /// How many more such Pods fit.
    pub pod_count: usize,
    /// The most of each resource that any of the nodes has free. `None` without such a node.
    pub max_free: Option<Resources>,
}

/// Thousands of equal Pods may ask about thousands of nodes, so each answer is computed once.
pub struct CapacityCache<'a> {
    nodes: &'a NodeIndex,
    results: RefCell<HashMap<(&'a Placement, Resources), FreeCapacity>>,
}

impl<'a> CapacityCache<'a> {
    pub fn new(nodes: &'a NodeIndex) -> Self {
        Self {
            nodes,
            results: RefCell::default(),
        }
    }

    pub fn get_free_capacity(&self, template: &'a Template) -> FreeCapacity {
        let mut results = self.results.borrow_mut();
        *results
            .entry((&template.placement, template.requests))
            .or_insert_with(|| self.compute_free_capacity(template))
    }

    fn compute_free_capacity(&self, template: &Template) -> FreeCapacity {
        let mut capacity = FreeCapacity::default();
        for (name, node) in self.nodes.iter() {
            if node.find_blocking_pressure(&template.placement).is_some()
                || !node.matches_placement(&template.placement)
            {
                continue;
            }
            let free = self.nodes.get_free_resources(name, node);
            capacity.pod_count = capacity
                .pod_count
                .saturating_add(free.count_fitting_pods(template.requests));
            capacity.max_free = Some(
                capacity
                    .max_free
                    .map_or(free, |max_free| max_free.max(free)),
            );
        }
        capacity
    }
}

//! The reduced form of a Node, and the scheduler's rules for whether a Pod may run on it.

use std::{
    cmp::Ordering,
    ops::{Add, Sub},
};

use serde::Deserialize;

use crate::intern::Name;

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    /// Each as `key=value`.
    pub labels: Box<[Name]>,
    /// The taints that prevent scheduling, apart from those that mirror `pressure`.
    pub taints: Box<[Taint]>,
    pub allocatable: Resources,
    pub pressure: Box<[Pressure]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
pub enum Pressure {
    #[strum(serialize = "DiskPressure")]
    Disk,
    #[strum(serialize = "PIDPressure")]
    Pid,
    #[strum(serialize = "MemoryPressure")]
    Memory,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Resources {
    pub millicores: i64,
    pub memory: i64,
    pub storage: i64,
    pub pods: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Taint {
    pub key: Box<str>,
    pub value: Box<str>,
    pub effect: Box<str>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct Toleration {
    pub key: Box<str>,
    pub operator: Box<str>,
    pub value: Box<str>,
    pub effect: Box<str>,
}

/// A requirement of a node selector term.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct Requirement {
    pub key: Box<str>,
    pub operator: Box<str>,
    pub values: Box<[Box<str>]>,
}

/// The fields of a Pod spec that decide which nodes may run it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Placement {
    /// A node must meet every requirement of one term, if there are any.
    pub terms: Box<[Box<[Requirement]>]>,
    pub tolerations: Box<[Toleration]>,
    /// It names its node, as a DaemonSet's Pods do.
    pub is_node_bound: bool,
    pub is_best_effort: bool,
    pub is_critical: bool,
}

impl Node {
    /// The condition for which this node's kubelet would reject a Pod with this `placement`.
    pub fn find_blocking_pressure(&self, placement: &Placement) -> Option<Pressure> {
        self.pressure
            .iter()
            .copied()
            .find(|pressure| placement.is_rejected_under(*pressure))
    }

    /// Whether the selector, affinity and tolerations of `placement` allow this node.
    pub fn matches_placement(&self, placement: &Placement) -> bool {
        let matches_term = |term: &[Requirement]| {
            term.iter()
                .all(|requirement| self.meets_requirement(requirement))
        };
        self.taints
            .iter()
            .all(|taint| placement.tolerates_taint(taint))
            && (placement.terms.is_empty() || placement.terms.iter().any(|term| matches_term(term)))
    }

    fn find_label(&self, key: &str) -> Option<&str> {
        self.labels
            .iter()
            .find_map(|label| label.strip_prefix(key)?.strip_prefix('='))
    }

    fn meets_requirement(&self, requirement: &Requirement) -> bool {
        let label = self.find_label(&requirement.key);
        let is_listed = requirement
            .values
            .iter()
            .any(|value| Some(&**value) == label);
        let compare_numbers = || {
            let limit: i64 = requirement.values.first()?.parse().ok()?;
            Some(label?.parse::<i64>().ok()?.cmp(&limit))
        };
        match &*requirement.operator {
            "In" => is_listed,
            "NotIn" => !is_listed,
            "Exists" => label.is_some(),
            "DoesNotExist" => label.is_none(),
            "Gt" => compare_numbers() == Some(Ordering::Greater),
            "Lt" => compare_numbers() == Some(Ordering::Less),
            _ => false,
        }
    }
}

impl Placement {
    fn is_rejected_under(&self, pressure: Pressure) -> bool {
        match pressure {
            _ if self.is_critical => false,
            Pressure::Disk | Pressure::Pid => true,
            Pressure::Memory => {
                self.is_best_effort
                    && !self.tolerates_taint(&Taint {
                        key: "node.kubernetes.io/memory-pressure".into(),
                        effect: "NoSchedule".into(),
                        ..Taint::default()
                    })
            }
        }
    }

    fn tolerates_taint(&self, taint: &Taint) -> bool {
        self.tolerations.iter().any(|toleration| {
            (toleration.effect.is_empty() || toleration.effect == taint.effect)
                && (toleration.key.is_empty() || toleration.key == taint.key)
                && (&*toleration.operator == "Exists" || toleration.value == taint.value)
        })
    }
}

impl Resources {
    fn zip_with(self, other: Self, combine: fn(i64, i64) -> i64) -> Self {
        Self {
            millicores: combine(self.millicores, other.millicores),
            memory: combine(self.memory, other.memory),
            storage: combine(self.storage, other.storage),
            pods: combine(self.pods, other.pods),
        }
    }

    /// The larger amount of each resource.
    pub fn max(self, other: Self) -> Self {
        self.zip_with(other, i64::max)
    }

    /// How many Pods with these `requests` fit. A resource that they do not request sets no limit.
    pub fn count_fitting_pods(self, requests: Self) -> usize {
        let counts = self.zip_with(requests, |free, requested| {
            free.checked_div(requested).unwrap_or(i64::MAX)
        });
        let pod_count = counts
            .millicores
            .min(counts.memory)
            .min(counts.storage)
            .min(counts.pods);
        pod_count.try_into().unwrap_or(0)
    }
}

impl Add for Resources {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.zip_with(other, i64::saturating_add)
    }
}

impl Sub for Resources {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.zip_with(other, i64::saturating_sub)
    }
}

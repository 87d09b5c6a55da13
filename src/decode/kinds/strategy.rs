//! The update strategy of the kinds in the `apps` API group.

use serde::Deserialize;
use serde_json::Value;

use crate::decode::partial_struct::partial_struct;

partial_struct! {
    pub struct Strategy {
        pub r#type: String,
        pub rolling_update: RollingUpdate,
    }

    pub struct RollingUpdate {
        pub max_unavailable: IntOrPercent,
        pub max_surge: IntOrPercent,
        pub partition: u32,
    }
}

/// A number of Pods, or a percentage such as `"25%"`.
#[derive(Default, Deserialize)]
pub struct IntOrPercent(Value);

impl IntOrPercent {
    pub fn is_unset(&self) -> bool {
        self.0.is_null()
    }

    /// Whether it is at least one Pod when rounded up, as `maxSurge` is.
    pub fn is_positive(&self) -> bool {
        self.is_at_least_one_of(100)
    }

    /// Whether it is at least one of `pod_count` Pods when rounded down, as `maxUnavailable` is.
    pub fn is_at_least_one_of(&self, pod_count: u32) -> bool {
        match self.parse_percentage() {
            Some(percentage) => percentage.saturating_mul(pod_count.into()) >= 100,
            None => self.0.as_u64().is_some_and(|count| count > 0),
        }
    }

    fn parse_percentage(&self) -> Option<u64> {
        self.0.as_str()?.strip_suffix('%')?.parse().ok()
    }
}

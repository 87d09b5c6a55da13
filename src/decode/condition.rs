//! The status conditions of Pods, Nodes and Deployments.

use super::{cow_str::CowStr, partial_struct::partial_struct};

partial_struct! {
    pub struct Condition<'a> {
        pub r#type: CowStr<'a>,
        pub status: CowStr<'a>,
        pub message: CowStr<'a>,
    }
}

pub fn find_condition<'a, 'json>(
    conditions: &'a [Condition<'json>],
    condition_type: &str,
    status: &str,
) -> Option<&'a Condition<'json>> {
    conditions.iter().find(|condition| {
        condition.r#type.as_str() == condition_type && condition.status.as_str() == status
    })
}

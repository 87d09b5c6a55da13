//! Why a Pod is not scheduled, from its requests and the nodes' free resources.

use super::{Message, message::trim_full_stop};
use crate::model::node::Resources;

const MEBIBYTE: i64 = 1 << 20;
const MEBIBYTES_PER_GIBIBYTE: i64 = 1 << 10;

pub struct UnscheduledPod<'a> {
    pub name: &'a str,
    /// Empty if no scheduler has responded.
    pub scheduler_message: &'a str,
    pub requests: Resources,
    /// The most that any suitable node has free, if nodes are watched.
    pub max_free: Option<Resources>,
    /// The Pod that it replaces still occupies resources.
    pub is_surge_pod: bool,
}

impl UnscheduledPod<'_> {
    pub fn build_message(&self) -> Message {
        let describe =
            |cause: &str| Message::new(format!("Pod/{} is not scheduled: {cause}", self.name));
        let alternatives = if self.is_surge_pod {
            "raise maxUnavailable, add a node or wait for an autoscaler"
        } else {
            "add a node or wait for an autoscaler"
        };
        let shortfalls = self.list_shortfalls();
        if !shortfalls.is_empty() {
            let cause = format!("{} (allocatable minus requests)", shortfalls.join("; "));
            return describe(&cause).with_advice(format!("lower the requests, {alternatives}"));
        }
        if self.scheduler_message.is_empty() {
            return describe("no scheduler has responded")
                .with_advice("check the Pod's schedulerName");
        }
        let mut cause = format!("it requests {}", format_resources(self.requests));
        if let Some(max_free) = self.max_free {
            cause += ", the most that any node has free is ";
            cause += &format_resources(max_free);
        }
        cause += ", and the scheduler says: ";
        cause += trim_full_stop(self.scheduler_message);
        describe(&cause).with_advice(format!(
            "change the Pod's requests or placement, {alternatives}"
        ))
    }

    /// One clause for each resource of which no node has enough.
    fn list_shortfalls(&self) -> Vec<String> {
        let mut shortfalls = Vec::new();
        let Some(max_free) = self.max_free else {
            return shortfalls;
        };
        let mut compare = |unit: &str, get: fn(Resources) -> i64, format: fn(i64) -> String| {
            let requested = get(self.requests);
            let free = get(max_free).max(0);
            if requested > free {
                shortfalls.push(format!(
                    "it requests {} {unit}, and the most that any node has free is {}",
                    format(requested),
                    format(free)
                ));
            }
        };
        compare("CPU", |amounts| amounts.millicores, format_millicores);
        compare("of memory", |amounts| amounts.memory, format_bytes);
        compare(
            "of ephemeral storage",
            |amounts| amounts.storage,
            format_bytes,
        );
        compare(
            "Pod slot",
            |amounts| amounts.pods,
            |count| count.to_string(),
        );
        shortfalls
    }
}

fn format_resources(resources: Resources) -> String {
    format!(
        "{} CPU and {} of memory",
        format_millicores(resources.millicores),
        format_bytes(resources.memory)
    )
}

fn format_millicores(millicores: i64) -> String {
    format!("{}m", millicores.max(0))
}

fn format_bytes(bytes: i64) -> String {
    let mebibytes = bytes.max(0) / MEBIBYTE;
    if mebibytes > 0 && mebibytes % MEBIBYTES_PER_GIBIBYTE == 0 {
        format!("{}Gi", mebibytes / MEBIBYTES_PER_GIBIBYTE)
    } else {
        format!("{mebibytes}Mi")
    }
}

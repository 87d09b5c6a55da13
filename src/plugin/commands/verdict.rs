//! The verdict that `scan` and `explain` show for a workload, a key or a container.

use serde::Serialize;

use crate::{planner::SourceUsage, plugin::output::Style, staleness::Finding};

/// In ascending order of severity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Verdict {
    Fresh,
    Unverified,
    Stale,
    /// The next Pod could not start.
    Missing,
}

impl Verdict {
    pub fn from_usage(usage: &SourceUsage) -> Self {
        if usage.stale_pod_count > 0 {
            Self::Stale
        } else if usage.unverified_pod_count > 0 {
            Self::Unverified
        } else {
            Self::Fresh
        }
    }

    pub fn from_finding(finding: Option<&Finding>) -> Self {
        match finding {
            None => Self::Fresh,
            Some(finding) if finding.evidence.is_stale() => Self::Stale,
            Some(_) => Self::Unverified,
        }
    }

    pub fn to_style(self) -> Style {
        match self {
            Self::Fresh => Style::Success,
            Self::Unverified => Style::Warning,
            Self::Stale | Self::Missing => Style::Error,
        }
    }
}

//! Tests of the rendered Helm chart, without a cluster. `tests/e2e` tests the installed chart.

mod alerts;
mod objects;
mod rbac;
mod release;
mod tools;
mod values;

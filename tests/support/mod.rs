//! Helpers for the end-to-end tests and the benchmark. Objects are plain JSON, and an object's ID
//! is `kind/name` as in kubectl, such as `deployment/api`.
//!
//! ```text
//! let context = TestContext::new();            // creates a namespace for this test
//! let _operator = context.start_operator(&[]); // watches only that namespace
//! context.create(build_config_map("app", &[("A", "1")]).enabled_all_at_once());
//! context.deploy([build_deployment("api").with_env_from("configmap/app")]);
//! context.wait_for_ready_pods("configmap/app", 1);
//!
//! context.set_data("configmap/app", &[("A", "2")]);
//! context.wait_for_ready("configmap/app");     // the status reflects that write, and is Ready
//! assert_eq!(context.read_env("deployment/api", "A").unwrap(), "2");
//! assert_eq!(context.count_rollouts("deployment/api"), 1);
//! ```

pub mod api;
mod builder;
pub mod cluster;
mod context;
mod manifests;
mod operator;
mod pods;
mod proxy;
mod random;
mod recorder;
mod release;
mod status;
mod values;
mod wait;

pub use builder::ManifestBuilder;
pub use cluster::install_crds;
pub use context::TestContext;
pub use manifests::*;
pub use operator::Operator;
pub use pods::Pod;
pub use proxy::{Fault, Proxy, RETRY_AFTER_SECONDS, RecordedRequest};
pub use random::Random;
pub use release::{CHART_PATH, Release};
pub use serde_json::{Value, json};
pub use status::Status;
pub use values::*;
pub use wait::*;

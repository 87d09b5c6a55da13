//! The objects of a rendered release.

use serde_json::Value;

use crate::tools::{HELM_4, run_helm_template};

/// Values that make the chart render every optional object.
pub const ALL_FEATURES: &str = "replicas=2,secrets=true,serviceMonitor.enabled=true,\
                                prometheusRule.enabled=true,grafanaDashboard.enabled=true,\
                                networkPolicy.enabled=true";

pub const DEFAULT_NAMESPACE: &str = "ops";

#[derive(Debug, PartialEq)]
pub struct Release {
    pub objects: Vec<Value>,
}

impl Release {
    pub fn render(helm: &str, namespace: &str, values: &str) -> Self {
        let yaml =
            run_helm_template(helm, namespace, values).unwrap_or_else(|error| panic!("{error}"));
        Self {
            objects: serde_saphyr::from_multiple(&yaml).unwrap(),
        }
    }

    /// Renders the chart with Helm 4 in [`DEFAULT_NAMESPACE`].
    pub fn with_values(values: &str) -> Self {
        Self::render(HELM_4, DEFAULT_NAMESPACE, values)
    }

    pub fn list_objects(&self, kind: &str) -> Vec<&Value> {
        self.objects
            .iter()
            .filter(|object| object["kind"] == kind)
            .collect()
    }

    /// Panics unless the release has exactly one object of `kind`.
    pub fn get_object(&self, kind: &str) -> &Value {
        let [object] = self.list_objects(kind)[..] else {
            panic!("expected one {kind} in {self:#?}")
        };
        object
    }

    pub fn get_pod_template(&self) -> &Value {
        &self.get_object("Deployment")["spec"]["template"]
    }

    pub fn get_container(&self) -> &Value {
        &self.get_pod_template()["spec"]["containers"][0]
    }

    pub fn list_container_args(&self) -> Vec<&str> {
        list_strings(&self.get_container()["args"])
    }
}

/// Returns the items of a JSON array of strings. An absent field has no items.
pub fn list_strings(array: &Value) -> Vec<&str> {
    let Some(items) = array.as_array() else {
        return Vec::new();
    };
    items.iter().map(|item| item.as_str().unwrap()).collect()
}

//! The chart's version, and the names, labels and contents of the objects that it renders.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::{Value, json};

use crate::release::{ALL_FEATURES, Release};
use crate::tools::{CHART_DIRECTORY, HELM_4, run_operator};

#[test]
fn chart_version_equals_crate_version() {
    let yaml = fs::read_to_string(format!("{CHART_DIRECTORY}/Chart.yaml")).unwrap();
    let chart: Value = serde_saphyr::from_str(&yaml).unwrap();
    assert_eq!(chart["version"], env!("CARGO_PKG_VERSION"));
    assert_eq!(chart["appVersion"], env!("CARGO_PKG_VERSION"));
}

#[test]
fn crd_files_equal_the_generated_crd() {
    let generated_yaml = run_operator("crd");
    for path in [
        "crds/configrollouts.yaml",
        "charts/configrollout/files/configrollouts.yaml",
    ] {
        assert!(
            fs::read_to_string(path).unwrap() == generated_yaml,
            "{path} differs from the Rust types: run `make crds`"
        );
    }
}

#[test]
fn rendered_crd_has_the_generated_spec_and_is_kept_on_uninstall() {
    let generated_crd: CustomResourceDefinition =
        serde_saphyr::from_str(&run_operator("crd")).unwrap();
    let release = Release::with_values("crd.install=true");
    let object = release.get_object("CustomResourceDefinition");
    let rendered_crd: CustomResourceDefinition = serde_json::from_value(object.clone()).unwrap();
    assert_eq!(object["spec"]["names"]["kind"], "ConfigRollout");
    assert_eq!(rendered_crd.spec, generated_crd.spec);
    assert_eq!(
        object["metadata"]["annotations"]["helm.sh/resource-policy"],
        "keep"
    );
}

#[test]
fn crd_is_omitted_if_crd_install_is_false() {
    let release = Release::with_values("crd.install=false");
    assert!(release.list_objects("CustomResourceDefinition").is_empty());
}

#[test]
fn releases_with_one_name_in_two_namespaces_share_no_object() {
    for scope_values in ["", ",namespaces={a}"] {
        let values = format!("{ALL_FEATURES},crd.install=false{scope_values}");
        let mut object_ids = BTreeSet::new();
        for namespace in ["one", "two"] {
            for object in Release::render(HELM_4, namespace, &values).objects {
                let metadata = &object["metadata"];
                let id = json!([object["kind"], metadata["namespace"], metadata["name"]]);
                assert!(
                    object_ids.insert(id.to_string()),
                    "{id} is in both releases"
                );
            }
        }
    }
}

#[test]
fn extra_labels_apply_to_every_object_and_selectors_still_match() {
    let release = Release::with_values(&format!(
        r"{ALL_FEATURES},extraLabels.team=web,extraLabels.app\.kubernetes\.io/name=x"
    ));
    let pod_template = release.get_pod_template();
    for object in release.objects.iter().chain([pod_template]) {
        assert_eq!(
            object["metadata"]["labels"]["team"], "web",
            "{}",
            object["kind"]
        );
    }

    let service = release.get_object("Service");
    let match_labels = "/spec/selector/matchLabels";
    let spread_labels = "/spec/template/spec/topologySpreadConstraints/0/labelSelector/matchLabels";
    for (kind, selector_pointer, selected_object) in [
        ("Deployment", match_labels, pod_template),
        ("Deployment", spread_labels, pod_template),
        ("PodDisruptionBudget", match_labels, pod_template),
        (
            "NetworkPolicy",
            "/spec/podSelector/matchLabels",
            pod_template,
        ),
        ("Service", "/spec/selector", pod_template),
        ("ServiceMonitor", match_labels, service),
    ] {
        let selector = release.get_object(kind).pointer(selector_pointer).unwrap();
        let selector: BTreeMap<String, String> = serde_json::from_value(selector.clone()).unwrap();
        assert!(
            selector.contains_key("app.kubernetes.io/instance"),
            "{kind} would select objects of another release"
        );
        for (key, value) in selector {
            assert_eq!(selected_object["metadata"]["labels"][&key], value, "{kind}");
        }
    }
}

#[test]
fn disruption_budget_is_rendered_only_for_several_replicas() {
    let single_replica = Release::with_values("replicas=1");
    assert!(
        single_replica
            .list_objects("PodDisruptionBudget")
            .is_empty()
    );

    let three_replicas = Release::with_values("replicas=3");
    let budget = three_replicas.get_object("PodDisruptionBudget");
    assert_eq!(budget["spec"]["maxUnavailable"], 1);
}

#[test]
fn network_policy_allows_only_metrics_and_the_api_server() {
    let release = Release::with_values(
        "networkPolicy.enabled=true,listen=0.0.0.0:9000,networkPolicy.apiServerPorts={8443},\
         networkPolicy.metricsFrom[0].podSelector.matchLabels.app=prometheus",
    );
    let policy = &release.get_object("NetworkPolicy")["spec"];
    let prometheus = json!({"podSelector": {"matchLabels": {"app": "prometheus"}}});
    assert_eq!(
        policy["ingress"],
        json!([{"ports": [{"port": 9000}], "from": [prometheus]}])
    );
    assert_eq!(policy["egress"], json!([{"ports": [{"port": 8443}]}]));
}

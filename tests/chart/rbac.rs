//! The permissions that the chart grants to the operator's ServiceAccount.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::release::{Release, list_strings};

/// Each entry is `SCOPE VERB RESOURCE[.GROUP][:NAME]`. `SCOPE` is a namespace, or `*` for all.
type Permissions = BTreeSet<String>;

/// The values that grant the fewest permissions.
const MINIMAL_VALUES: &str = "mode=observe,leaderElect=false";

/// Returns what the release's bindings grant, and asserts that their only subject is the operator.
fn collect_permissions(release: &Release) -> Permissions {
    let expected_subjects = json!([{
        "kind": "ServiceAccount",
        "name": release.get_pod_template()["spec"]["serviceAccountName"],
        "namespace": release.get_object("ServiceAccount")["metadata"]["namespace"],
    }]);
    let mut bindings = release.list_objects("RoleBinding");
    bindings.extend(release.list_objects("ClusterRoleBinding"));

    let mut permissions = Permissions::new();
    for binding in bindings {
        assert_eq!(binding["subjects"], expected_subjects);
        let scope = binding["metadata"]["namespace"].as_str().unwrap_or("*");
        let role = get_bound_role(release, binding);
        for rule in role["rules"].as_array().unwrap() {
            permissions.extend(expand_rule(scope, rule));
        }
    }
    permissions
}

fn get_bound_role<'a>(release: &'a Release, binding: &Value) -> &'a Value {
    let role_ref = &binding["roleRef"];
    release
        .list_objects(role_ref["kind"].as_str().unwrap())
        .into_iter()
        .find(|role| {
            role["metadata"]["name"] == role_ref["name"]
                && role["metadata"]["namespace"] == binding["metadata"]["namespace"]
        })
        .unwrap()
}

/// Returns one permission for each verb and resource of an RBAC rule.
fn expand_rule(scope: &str, rule: &Value) -> Permissions {
    let mut suffix = String::new();
    for group in list_strings(&rule["apiGroups"]) {
        if !group.is_empty() {
            suffix += &format!(".{group}");
        }
    }
    for name in list_strings(&rule["resourceNames"]) {
        suffix += &format!(":{name}");
    }

    let mut permissions = Permissions::new();
    for verb in list_strings(&rule["verbs"]) {
        for resource in list_strings(&rule["resources"]) {
            permissions.insert(format!("{scope} {verb} {resource}{suffix}"));
        }
    }
    permissions
}

/// Expands rows of `SCOPES VERBS RESOURCES`, where each column is a comma-separated list.
fn parse_permissions(rows: &[&str]) -> Permissions {
    let mut permissions = Permissions::new();
    for row in rows {
        let [scopes, verbs, resources] = row.split(' ').collect::<Vec<_>>()[..] else {
            panic!("expected 3 columns in {row:?}")
        };
        for scope in scopes.split(',') {
            for verb in verbs.split(',') {
                for resource in resources.split(',') {
                    permissions.insert(format!("{scope} {verb} {resource}"));
                }
            }
        }
    }
    permissions
}

#[test]
fn observe_mode_grants_no_write_to_pods_or_workloads() {
    let expected = parse_permissions(&[
        "* list,watch configmaps,pods,nodes,jobs.batch,cronjobs.batch,rollouts.argoproj.io",
        "* list,watch deployments.apps,statefulsets.apps,daemonsets.apps,replicasets.apps",
        "* list,watch,create,delete configrollouts.configrollout.io",
        "* patch configrollouts/status.configrollout.io",
        "* create events.events.k8s.io",
        "ops list,watch configmaps:configrollout-control",
    ]);
    let release = Release::with_values(MINIMAL_VALUES);
    assert_eq!(collect_permissions(&release), expected);
}

#[test]
fn each_feature_adds_only_its_own_permissions() {
    let restart_permissions = parse_permissions(&[
        "* patch pods,deployments.apps,statefulsets.apps,daemonsets.apps,rollouts.argoproj.io",
        "* create pods/eviction",
    ]);
    let secret_permissions = parse_permissions(&[
        "* list,watch secrets",
        "ops create secrets",
        "ops get secrets:configrollout-digest-key",
    ]);
    let lease_permissions = parse_permissions(&[
        "ops create leases.coordination.k8s.io",
        "ops get,update leases.coordination.k8s.io:mine",
    ]);
    let no_permissions = Permissions::new();
    let minimal_permissions = collect_permissions(&Release::with_values(MINIMAL_VALUES));

    for (values, added_permissions) in [
        ("mode=auto", &restart_permissions),
        ("mode=manual", &restart_permissions),
        ("leaderElect=true,leaseName=mine", &lease_permissions),
        ("secrets=true", &secret_permissions),
        ("reloaderAnnotations=true", &secret_permissions),
        ("reloaderAnnotations=true,secrets=false", &no_permissions),
        ("followAll=true", &no_permissions),
    ] {
        let release = Release::with_values(&format!("{MINIMAL_VALUES},{values}"));
        assert_eq!(
            collect_permissions(&release),
            &minimal_permissions | added_permissions,
            "{values}"
        );
        assert_eq!(
            release.list_container_args().contains(&"--secrets=true"),
            *added_permissions == secret_permissions,
            "{values}"
        );
    }
}

#[test]
fn namespaced_release_grants_all_but_node_permissions_through_roles() {
    let mut expected = Permissions::new();
    for permission in collect_permissions(&Release::with_values("secrets=true")) {
        if permission.ends_with(" nodes") {
            continue;
        }
        for namespace in ["a", "ops"] {
            expected.insert(permission.replace('*', namespace));
        }
    }
    let release = Release::with_values("secrets=true,namespaces={a,ops}");
    assert_eq!(collect_permissions(&release), expected);
    assert!(release.list_objects("ClusterRole").is_empty());

    let aggregated_release = Release::with_values("namespaces={a},rbac.aggregate=true");
    assert_eq!(aggregated_release.list_objects("ClusterRole").len(), 2);
}

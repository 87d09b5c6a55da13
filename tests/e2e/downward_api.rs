//! Env vars from the Downward API are reported when stale, and never cause a restart.

use crate::support::*;

const API: &str = "deployment/api";

fn build_field_ref(name: &str, path: &str) -> Value {
    json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}})
}

fn build_resource_field_ref(name: &str, resource_name: &str, divisor: &str) -> Value {
    json!({
        "name": name,
        "valueFrom": {"resourceFieldRef": {"resource": resource_name, "divisor": divisor}},
    })
}

/// Waits until the status is Ready and `downwardApi` lists exactly `variables`. Returns their
/// messages.
#[track_caller]
fn wait_for_findings<const N: usize>(context: &TestContext, variables: [&str; N]) -> [String; N] {
    let has_expected_variables = |status: &Status| {
        get_items(&status["downwardApi"])
            .iter()
            .map(|finding| get_text(&finding["variable"]))
            .eq(variables)
    };
    let status = context.wait_for_status(APP, &format!("findings on {variables:?}"), |status| {
        status.is_condition_true("Ready") && has_expected_variables(status)
    });
    std::array::from_fn(|index| get_text(&status["downwardApi"][index]["message"]).to_owned())
}

fn set_tier_label(context: &TestContext, pod: &Pod, tier: &str) {
    context.patch(
        &pod.get_id(),
        json!({"metadata": {"labels": {"tier": tier}}}),
    );
}

#[test]
fn observed_label_or_annotation_change_is_reported_until_the_container_has_the_value() {
    let context = TestContext::new();
    context.create(build_config_map("app", &[("A", "1")]).enabled_all_at_once());
    let env = [
        build_field_ref("TIER", "metadata.labels['tier']"),
        build_field_ref("OWNER", "metadata.annotations['owner']"),
        build_field_ref("UNSEEN", "metadata.labels['unseen']"),
        build_field_ref("NAME", "metadata.name"),
    ];
    let volume = json!({
        "name": "pod",
        "downwardAPI": {"items": [{"path": "tier", "fieldRef": env[0]["valueFrom"]["fieldRef"]}]},
    });
    let labels = json!({"template": {"metadata": {"labels": {"tier": "blue"}}}});
    context.deploy([build_deployment("api")
        .with_replicas(2)
        .with_env_from(APP)
        .with_app_container(json!({"env": env}))
        .with_volume_mount(volume)
        .with_spec(labels)]);
    let pods = context.list_pods(API);
    context.patch(
        &pods[0].get_id(),
        json!({"metadata": {"labels": {"unseen": "changed"}}}),
    );
    let _operator = context.start_operator(&["--settle=0s"]);
    context.wait_for_ready_pods(APP, 2);
    let initial_status_count = context.list_statuses(APP).len();
    wait_for_findings(&context, []);

    for pod in &pods {
        set_tier_label(&context, pod, "green");
    }
    context.patch(
        &pods[0].get_id(),
        json!({"metadata": {"annotations": {"owner": "billing"}}}),
    );

    let [owner_message, tier_message] = wait_for_findings(&context, ["OWNER", "TIER"]);
    assert_contains_all(
        &owner_message,
        &[
            "OWNER is stale",
            "annotation",
            "downwardAPI volume",
            "about a second",
        ],
    );
    assert_contains_all(
        &tier_message,
        &["TIER is stale in 2 Pods of Deployment/api", "label"],
    );
    assert_eq!(context.read_env(API, "TIER").unwrap(), "blue");
    wait_until("the volume to be updated", || {
        pods[0].read_file("app", "/pod/tier").as_deref() == Some("green")
    });

    set_tier_label(&context, &pods[1], "blue");
    context.restart_container(&pods[0], "app");
    wait_for_findings(&context, []);
    assert_eq!(context.list_pods(API)[0].read_env("app")["TIER"], "green");
    context.assert_not_restarted(API);
    assert!(
        context.list_statuses(APP)[initial_status_count..]
            .iter()
            .all(|status| status.is_condition_true("Ready"))
    );
}

#[test]
fn resize_is_compared_after_applying_the_divisor_and_missing_limit_is_reported() {
    const RESIZED: &str = "pod/resized";
    let context = TestContext::new();
    let _operator = context.start_operator(&["--settle=0s"]);
    context.create(build_config_map("app", &[("A", "1")]).enabled_all_at_once());
    let cpu_env = [
        build_resource_field_ref("CORES", "limits.cpu", "1"),
        build_resource_field_ref("MILLIS", "limits.cpu", "1m"),
    ];
    let resources = json!({"requests": {"cpu": "1m"}, "limits": {"cpu": "500m"}});
    let with_cpu_limit = |workload: Value| {
        workload
            .with_env_from(APP)
            .with_app_container(json!({"env": cpu_env, "resources": resources}))
    };
    context.deploy([with_cpu_limit(build_deployment("api")).with_app_container(
        json!({"env": [build_resource_field_ref("MEMORY", "limits.memory", "1Ki")]}),
    )]);

    assert_contains_all(
        &wait_for_findings(&context, ["MEMORY"])[0],
        &["limit that is not set", "node's allocatable"],
    );
    let allocatable = &context.list("node", "")[0]["status"]["allocatable"]["memory"];
    assert_eq!(
        context.read_env(API, "MEMORY").unwrap() + "Ki",
        get_text(allocatable)
    );
    assert_eq!(
        ["CORES", "MILLIS"].map(|name| context.read_env(API, name).unwrap()),
        ["1", "500"]
    );

    // A resize crashes a kubelet without Pod cgroups, such as this cluster's. This Pod therefore
    // stays unscheduled, and its status is copied from the running Pod.
    context.create(
        with_cpu_limit(build_pod("resized")).with_pod_spec(json!({"schedulerName": "none"})),
    );
    let mut container_status = context.list_pods(API)[0]
        .get_container_status("app")
        .clone();
    container_status["state"]["running"]["startedAt"] =
        json!(format!("{:.0}", jiff::Timestamp::now()));
    container_status["resources"] = resources.clone();
    context.patch(
        &format!("{RESIZED}/status"),
        json!({"status": {"phase": "Running", "containerStatuses": [container_status]}}),
    );
    context.wait_for_ready_pods(APP, 2);
    let set_cpu_limit = |cpu_limit: &str| {
        let patch = json!({
            "spec": {"containers": [{"name": "app", "resources": {"limits": {"cpu": cpu_limit}}}]},
        });
        context.run_shell(&format!(
            "kubectl patch {RESIZED} --subresource resize --patch '{patch}'"
        ));
    };

    set_cpu_limit("900m");
    assert_contains_all(
        &wait_for_findings(&context, ["MILLIS", "MEMORY"])[0],
        &["MILLIS is stale", "resource"],
    );
    set_cpu_limit("1100m");
    wait_for_findings(&context, ["CORES", "MILLIS", "MEMORY"]);
}

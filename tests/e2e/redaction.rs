//! No value from a source appears in anything that the operator writes.

use base64::{Engine, prelude::BASE64_STANDARD};

use crate::http_endpoint::fetch_response;
use crate::support::*;

const MARKER: &str = "zebra-marker-4471-quokka";
const LOGIN: &str = "secret/login";
/// The cluster's network is private, so nothing else listens here.
const LISTEN_ADDRESS: &str = "127.0.0.1:14471";

/// Whether `text` contains `MARKER`, either literally or base64-encoded at any of the three byte
/// alignments. Each encoding covers 21 bytes, so it does not depend on the adjacent bytes.
fn contains_marker(text: &str) -> bool {
    let contains_encoding =
        |offset: usize| text.contains(&BASE64_STANDARD.encode(&MARKER[offset..offset + 21]));
    text.contains(MARKER) || (0..3).any(contains_encoding)
}

/// A Rollout that fails to decode. serde's own error message would quote `MARKER`.
fn build_malformed_rollout(name: &str) -> Value {
    json!({
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "Rollout",
        "metadata": {"name": name},
        "spec": {"template": {"spec": {"containers": MARKER}}},
    })
}

/// Writes both sources with `kubectl apply`, which copies their values into an annotation.
fn apply_sources(context: &TestContext, value_prefix: &str) {
    let value = format!("{value_prefix}\"\n{MARKER}");
    let binary = BASE64_STANDARD.encode([b"\xff\0", MARKER.as_bytes()].concat());
    let sources = [
        build_config_map("app", &[("A", &value)]).with(json!({"binaryData": {"B": binary}})),
        build_secret("login", &[("C", &value)]).with(json!({"data": {"D": binary}})),
    ];
    let items = sources.map(ManifestBuilder::enabled_all_at_once);
    let list = json!({"apiVersion": "v1", "kind": "List", "items": items});
    context.write_file("sources.json", &list.to_string());
    context.run_shell("kubectl apply -f sources.json");
}

#[test]
fn source_values_appear_in_no_log_status_event_annotation_or_metric() {
    let context = TestContext::new();
    apply_sources(&context, "good");
    context.create(build_malformed_rollout("listed"));
    let mut operator =
        context.start_operator(&["--secrets", "--log-level=trace", "--listen", LISTEN_ADDRESS]);
    context.create(build_malformed_rollout("watched"));
    context.create(build_config_map(
        "configrollout-control",
        &[("resumed-at", MARKER), ("suspend", MARKER)],
    ));
    for expected_substring in [
        "listed",
        "watched",
        "suspend cannot be read",
        "resumed-at is ignored",
    ] {
        operator.wait_for_log(expected_substring);
    }
    context.delete("configmap/configrollout-control");
    // On a bad value, the container writes it as its termination message and exits. The kubelet
    // copies that message into the Pod's status.
    let api = build_deployment("api")
        .with_env_key(APP, "A")
        .with_env_key(LOGIN, "C");
    let api = api
        .with_script(r#"case "$A$C" in *bad*) echo "$A$C" >/dev/termination-log; exit 3;; esac"#);
    context.deploy([
        api,
        build_deployment("files").with_mount(APP).with_mount(LOGIN),
    ]);
    let wait_for_both_sources =
        || [APP, LOGIN].map(|source| context.wait_for_ready_pods(source, 2));
    wait_for_both_sources();

    apply_sources(&context, "bad");
    context.wait_for_reason(LOGIN, "RolloutFailed");
    assert!(
        context
            .list_pods("deployment/api")
            .iter()
            .any(|pod| contains_marker(&pod.object["status"].to_string()))
    );
    apply_sources(&context, "fixed");
    wait_for_both_sources();
    assert!(
        contains_marker(&context.read_env("deployment/api", "C").unwrap())
            && contains_marker(&context.get(LOGIN)["data"].to_string())
    );
    context.patch(
        LOGIN,
        json!({"metadata": {"managedFields": [{}]}, "data": {"C": null}}),
    );
    context.wait_for_reason(LOGIN, "KeyMissing");
    context.annotate(APP, "mode", "unheard-of");
    context.wait_for_reason(APP, "InvalidAnnotation");
    context.wait_for_event(LOGIN, "KeyMissing");

    let mut outputs = vec![
        fetch_response(LISTEN_ADDRESS, "/metrics").text,
        operator.read_log(),
    ];
    assert_contains_all(
        &outputs.concat(),
        &["configrollout_", "DEBUG", "Restarted Deployment/api"],
    );
    for source in [APP, LOGIN] {
        for status in context.list_statuses(source) {
            let ledger = BASE64_STANDARD
                .decode(get_text(&status["ledger"]["data"]))
                .unwrap();
            outputs.push(status.object.to_string());
            outputs.push(String::from_utf8_lossy(&ledger).into_owned());
        }
    }
    for event in context.list("event", "") {
        outputs.push(event.to_string());
    }
    for deployment in context.get_history("deployment/api") {
        outputs.push(deployment.to_string());
    }
    for pod in context.list("pod", "") {
        outputs.push(pod["metadata"].to_string());
    }
    assert_eq!(outputs.iter().find(|text| contains_marker(text)), None);
}

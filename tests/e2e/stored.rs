//! Captures `tests/compatibility/fixtures/ledger-vN.jsonl` from a real run, for a new version of
//! the ledger format.

use std::fs;

use configrollout::{client::digest_key, ledger::codec::FORMAT_VERSION};

use crate::support::*;

const VAULT: &str = "secret/vault";

#[test]
#[ignore = "writes to tests/compatibility; run `make stored`"]
fn capture_ledgers_with_every_field_populated() {
    let context = TestContext::new();
    let app = build_config_map("app", &[("A", "1"), ("B", "1"), ("FIXED", "1")])
        .with(json!({"binaryData": {"BLOB": "AAE="}}));
    context.create(
        app.with_annotation("enabled", "true")
            .with_annotation("soak", "1s")
            .with_annotation("ignore-keys", "BLOB"),
    );
    let build_vault = |value| {
        build_secret("vault", &[("C", value)])
            .with(json!({"immutable": true}))
            .enabled_all_at_once()
    };
    context.create(build_vault("1"));
    context.create(build_secret(
        digest_key::NAME,
        &[("key", "only for the stored ledgers")],
    ));
    context.deploy([
        build_deployment("api")
            .with_env_from(APP)
            .with_script("test $A != bad || exit 3")
            .with_annotation("canary", "true"),
        build_deployment("web").with_env_key(APP, "A"),
        build_deployment("old").with_env_key(APP, "FIXED"),
        build_deployment("frozen").with_env_from(VAULT),
    ]);
    let operator = context.start_operator(&["--secrets", "--settle=0s"]);
    context.wait_for_ready_pods(APP, 3);
    context.wait_for_ready_pods(VAULT, 1);

    context.set_data(APP, &[("B", "2")]);
    context.wait_for_status(APP, "the canary to soak", |status| {
        status.is_condition_true("Ready")
            && status.get_workload_state("deployment/api") == "Current"
    });
    context.set_data(APP, &[("A", "bad")]);
    context.wait_for_status(APP, "the halt", |status| {
        status.get_workload_state("deployment/web") == "Halted"
    });
    context.delete(VAULT);
    context.create(build_vault("2"));
    context.wait_for_reason(VAULT, "ImmutableCached");
    operator.stop();

    let mut lines = format!("{}\n", json!({"capturedAt": jiff::Timestamp::now()}));
    for kind in [
        "configrollout",
        "configmap",
        "secret",
        "deployment",
        "replicaset",
        "pod",
    ] {
        for mut object in context.list(kind, "fieldSelector=metadata.name!=kube-root-ca.crt") {
            if matches!(kind, "deployment" | "replicaset" | "pod") {
                object["metadata"]
                    .as_object_mut()
                    .unwrap()
                    .remove("managedFields");
            }
            lines += &format!("{}\n", json!({format!("{kind}s"): object}));
        }
    }
    fs::write(
        format!(
            "{}/tests/compatibility/fixtures/ledger-v{FORMAT_VERSION}.jsonl",
            env!("CARGO_MANIFEST_DIR")
        ),
        lines,
    )
    .unwrap();
}

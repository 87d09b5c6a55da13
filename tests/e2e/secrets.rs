//! Secrets are followed like ConfigMaps, but their digests are keyed with the digest key.

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use ring::{digest, hmac};

use crate::support::*;

const SECRETS_FLAG: &str = "--secrets";
const API: &str = "deployment/api";
const LOGIN: &str = "secret/login";
const DIGEST_KEY: &str = "secret/configrollout-digest-key";

#[test]
fn secret_is_delivered_like_a_config_map_and_changing_both_rolls_out_once() {
    let context = TestContext::new();
    let _operator = context.start_operator(&[SECRETS_FLAG, "--settle=5s"]);
    context.create(build_secret("login", &[("A", "old"), ("B", "same")]).enabled_all_at_once());
    context.create(build_config_map("app", &[("C", "old")]).enabled_all_at_once());
    context.deploy([
        build_deployment("api")
            .with_env_key(LOGIN, "A")
            .with_env_from(APP),
        build_deployment("once").with_key_mount(LOGIN, "A"),
        build_deployment("files")
            .with_volume_mount(build_projected_volume(LOGIN))
            .with_env_key(LOGIN, "B"),
    ]);
    context.wait_for_ready_pods(LOGIN, 3);
    context.wait_for_ready_pods(APP, 1);

    context.set_data(APP, &[("C", "new")]);
    context.set_data(LOGIN, &[("A", "new")]);
    context.wait_for_ready(APP);

    assert_eq!(context.wait_for_ready(LOGIN)["changedKeys"], json!(["A"]));
    context.assert_restarted_once(API, "A", "new");
    context.assert_restarted_once(API, "C", "new");
    assert_eq!(
        context.read_file("deployment/once", "/login/A").unwrap(),
        "new"
    );
    assert_eq!(context.count_rollouts("deployment/once"), 1);
    wait_until("the new file", || {
        context.read_file("deployment/files", "/login/A").as_deref() == Some("new")
    });
    context.assert_not_restarted("deployment/files");
}

#[test]
fn without_the_secrets_flag_no_secret_is_followed_or_holds_a_restart() {
    let context = TestContext::new();
    context.create(build_secret("login", &[("B", "old")]).enabled_all_at_once());
    context.create(build_config_map("app", &[("A", "old")]).enabled_all_at_once());
    context.deploy([build_deployment("api")
        .with_env_from(APP)
        .with_env_from(LOGIN)]);
    let operator = context.start_operator(&[SECRETS_FLAG]);
    context.wait_for_ready_pods(LOGIN, 1);
    operator.stop();
    context.delete(DIGEST_KEY);

    let proxy = Proxy::start();
    let _operator = context.start_proxied_operator(&proxy, &["--settle=0s"]);
    wait_until("the Secret's ConfigRollout to be deleted", || {
        context.find("configrollout/secret.login").is_none()
    });
    context.set_data(LOGIN, &[("B", "new")]);
    assert_eq!(
        context.wait_for_reconcile(APP).get_workload_state(API),
        "Current"
    );
    context.assert_not_restarted(API);
    // The barrier orders only ConfigMap events. If no request for Secrets was sent, no Secret event
    // can be in flight.
    assert_eq!(
        proxy
            .list_requests(|request| request.path.contains("/secrets"))
            .len(),
        0
    );
    context.set_data(APP, &[("A", "new")]);
    context.wait_for_ready(APP);

    context.assert_restarted_once(API, "A", "new");
    assert_eq!(context.find(DIGEST_KEY), None);
}

#[test]
fn password_guess_cannot_be_verified_without_the_digest_key() {
    const PASSWORD: &str = "hunter2";
    let context = TestContext::new();
    let _operator = context.start_operator(&[SECRETS_FLAG, "--settle=0s"]);
    context.create(build_secret("login", &[("A", "old")]).enabled_all_at_once());
    context.create(build_config_map("app", &[("A", PASSWORD)]).enabled_all_at_once());
    context.deploy([build_deployment("api").with_env_from(LOGIN)]);
    context.wait_for_ready_pods(LOGIN, 1);
    context.set_data(LOGIN, &[("A", PASSWORD)]);
    let read_ledger = |source| {
        BASE64_STANDARD
            .decode(get_text(&context.wait_for_ready(source)["ledger"]["data"]))
            .unwrap()
    };
    let secret_ledger = read_ledger(LOGIN);
    let config_map_ledger = read_ledger(APP);
    context.assert_restarted_once(API, "A", PASSWORD);
    let pod_json = context.list_pods(API)[0].object.to_string();
    let contains_digest =
        |ledger: &[u8], digest: &[u8]| ledger.windows(8).any(|window| *window == digest[..8]);

    let encoded_password = BASE64_STANDARD.encode(PASSWORD);
    for guess in [PASSWORD, &encoded_password, &format!("A={PASSWORD}")] {
        for algorithm in [&digest::SHA256, &digest::SHA1_FOR_LEGACY_USE_ONLY] {
            let digest = digest::digest(algorithm, guess.as_bytes());
            let hex: String = digest.as_ref()[..8]
                .iter()
                .map(|byte| format!("{byte:02x}"))
                .collect();
            assert!(
                !contains_digest(&secret_ledger, digest.as_ref()) && !pod_json.contains(&hex),
                "{guess}"
            );
        }
    }

    // The same search does find a ConfigMap's plain digest, and the Secret's keyed one.
    assert!(contains_digest(
        &config_map_ledger,
        digest::digest(&digest::SHA256, PASSWORD.as_bytes()).as_ref()
    ));
    let key = hmac::Key::new(
        hmac::HMAC_SHA256,
        get_text(&context.get(DIGEST_KEY)["data"]["key"]).as_bytes(),
    );
    assert!(contains_digest(
        &secret_ledger,
        hmac::sign(
            &key,
            format!("{}/login/A\0{encoded_password}", context.namespace).as_bytes()
        )
        .as_ref()
    ));
}

#[test]
fn losing_the_digest_key_restarts_nothing_and_the_next_change_still_restarts() {
    const REVERTED: &str = "secret/reverted";
    let context = TestContext::new();
    let operator = context.start_operator(&[SECRETS_FLAG, "--settle=1h"]);
    for name in ["login", "reverted"] {
        context.create(build_secret(name, &[("A", "old")]).enabled_all_at_once());
    }
    context.deploy([
        build_deployment("api").with_env_from(LOGIN),
        build_deployment("worker").with_env_from(REVERTED),
    ]);
    context.wait_for_ready_pods(LOGIN, 1);
    // Only the ledger records that these writes restored the value that the Pod has.
    sleep_until_seconds_after(1, Timestamp::now());
    for value in ["slip", "old"] {
        context.set_data(REVERTED, &[("A", value)]);
    }
    context.wait_for_ready_pods(REVERTED, 1);
    operator.stop();
    context.delete(DIGEST_KEY);

    for settle in ["1s", "0s"] {
        let operator = context.start_operator(&[SECRETS_FLAG, "--settle", settle]);
        let [login_status, reverted_status] = [LOGIN, REVERTED].map(|source| {
            context.wait_for_status(source, "the new operator", |status| {
                status["policy"]["settle"] == settle
            })
        });
        assert_eq!(
            [login_status.get_reason(), reverted_status.get_reason()],
            ["Current", "Unverified"]
        );
        assert_contains_all(
            &login_status["notes"].to_string(),
            &["key for Secrets' digests was replaced"],
        );
        operator.stop();
    }

    let _operator = context.start_operator(&[SECRETS_FLAG, "--settle=0s"]);
    context.set_data(LOGIN, &[("A", "new")]);
    context.wait_for_ready(LOGIN);
    context.assert_restarted_once(API, "A", "new");
    context.assert_not_restarted("deployment/worker");
}

#[test]
fn helm_release_and_service_account_token_secrets_are_neither_followed_nor_reported_missing() {
    let context = TestContext::new();
    let _operator = context.start_operator(&[SECRETS_FLAG, "--settle=0s"]);
    context.create(
        build_secret("release", &[("release", "x")])
            .enabled_all_at_once()
            .with(json!({"type": "helm.sh/release.v1"})),
    );
    let token_fields = json!({
        "type": "kubernetes.io/service-account-token",
        "metadata": {"annotations": {"kubernetes.io/service-account.name": "default"}},
    });
    context.create(
        build_secret("token", &[])
            .enabled_all_at_once()
            .with(token_fields),
    );
    context.create(
        build_secret("login", &[("A", "old")])
            .enabled_all_at_once()
            .with(json!({"type": "example.com/custom"})),
    );
    context.deploy([build_deployment("api")
        .with_env_from(LOGIN)
        .with_mount("secret/token")]);
    context.wait_for_ready_pods(LOGIN, 1);

    context.set_data(LOGIN, &[("A", "new")]);
    context.wait_for_ready(LOGIN);

    context.assert_restarted_once(API, "A", "new");
    assert_eq!(
        context.run_shell("kubectl get configrollouts -o jsonpath='{.items[*].metadata.name}'"),
        "secret.login"
    );
}

#[test]
fn longest_name_gets_a_config_rollout_and_a_name_clash_ends_when_one_source_is_deleted() {
    const CLASHING: &str = "configmap/secret.login";
    let context = TestContext::new();
    let _operator = context.start_operator(&[SECRETS_FLAG, "--settle=0s"]);
    let longest_name = "a.".repeat(126) + "a";
    context.create(build_secret(&longest_name, &[("A", "1")]).enabled_all_at_once());
    context.create(build_secret("login", &[("A", "1")]).enabled_all_at_once());
    context.wait_for_ready(LOGIN);

    context.create(build_config_map("secret.login", &[("A", "1")]).enabled_all_at_once());

    assert_contains_all(
        get_text(&context.wait_for_event(CLASHING, "NameClash")["note"]),
        &["ConfigMap/secret.login", "Secret/login"],
    );
    assert_eq!(
        context.wait_for_ready(LOGIN).object["spec"]["source"]["kind"],
        "Secret"
    );
    context.delete(LOGIN);
    assert_eq!(
        context.wait_for_ready(CLASHING).object["spec"]["source"]["kind"],
        "ConfigMap"
    );
    wait_until("a status for the longest name", || {
        let is_expected = |object: Value| {
            object["spec"]["source"]["name"] == longest_name
                && Status::new(object).is_condition_true("Ready")
        };
        context
            .list("configrollout", "")
            .into_iter()
            .any(is_expected)
    });
}

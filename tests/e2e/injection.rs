//! Containers injected by a mutating webhook, which are in the Pod but not in the workload's
//! template.

use std::error::Error;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::Method;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::support::*;

const CONFIGURATIONS_PATH: &str =
    "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations";
/// A StatefulSet with one replica has no Pod for at least this long, so the operator reconciles in
/// that state.
const ADMISSION_LATENCY: Duration = Duration::from_millis(500);

/// A mutating webhook on loopback for the Pods of one test's namespace. It is removed on drop.
pub struct Webhook {
    name: String,
    address: SocketAddr,
    is_stopped: Arc<AtomicBool>,
}

impl Webhook {
    /// Returns once the API server applies `operations`, a JSON patch, to every new Pod.
    pub fn start(context: &TestContext, mut operations: Vec<Value>) -> Self {
        let tls_config = generate_tls_config(context);

        operations.push(json!({"op": "add", "path": "/metadata/labels/injected", "value": "true"}));
        let patch = BASE64_STANDARD.encode(json!(operations).to_string());
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let webhook = Self {
            name: context.namespace.clone(),
            address: listener.local_addr().unwrap(),
            is_stopped: Arc::default(),
        };
        let is_stopped = webhook.is_stopped.clone();
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                if is_stopped.load(Ordering::Relaxed) {
                    return;
                }
                let tls_config = tls_config.clone();
                let patch = patch.clone();
                // The controller retries a Pod whose review fails.
                thread::spawn(move || serve_review(socket, tls_config, &patch).is_ok());
            }
        });

        webhook.register(context);
        wait_for_injection(context);
        webhook
    }

    /// Creates the MutatingWebhookConfiguration.
    fn register(&self, context: &TestContext) {
        let client_config = json!({
            "url": format!("https://{}/", self.address),
            "caBundle": context.run_shell("base64 -w0 webhook.crt"),
        });
        let namespace_labels = json!({"kubernetes.io/metadata.name": context.namespace});
        let configuration = json!({
            "metadata": {"name": self.name},
            "webhooks": [{
                "name": "injector.local.test",
                "admissionReviewVersions": ["v1"],
                "sideEffects": "None",
                "clientConfig": client_config,
                "namespaceSelector": {"matchLabels": namespace_labels},
                "rules": [{
                    "apiGroups": [""],
                    "apiVersions": ["v1"],
                    "operations": ["CREATE"],
                    "resources": ["pods"],
                }],
            }],
        });
        api::send_request(
            Method::POST,
            CONFIGURATIONS_PATH,
            api::JSON_CONTENT_TYPE,
            &configuration,
        );
    }
}

impl Drop for Webhook {
    fn drop(&mut self) {
        let path = format!("{CONFIGURATIONS_PATH}/{}", self.name);
        let _ = api::try_send_request(Method::DELETE, &path, api::JSON_CONTENT_TYPE, &Value::Null);
        self.is_stopped.store(true, Ordering::Relaxed);
        // A connection unblocks the listener, which then reads `is_stopped`.
        let _ = TcpStream::connect(self.address);
    }
}

/// Writes a self-signed `webhook.crt` and `webhook.key` to the work directory, and loads them.
fn generate_tls_config(context: &TestContext) -> Arc<ServerConfig> {
    context.run_shell(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes \
         -subj /CN=webhook -addext subjectAltName=IP:127.0.0.1 \
         -keyout webhook.key -out webhook.crt",
    );
    let certificate =
        CertificateDer::from_pem_file(context.work_directory.join("webhook.crt")).unwrap();
    let key = PrivateKeyDer::from_pem_file(context.work_directory.join("webhook.key")).unwrap();
    #[allow(
        deprecated,
        reason = "ring is the only provider that the crate depends on"
    )]
    let builder =
        ServerConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let tls_config = builder
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate], key);
    Arc::new(tls_config.unwrap())
}

/// Waits until a dry-run Pod creation returns the label that the webhook adds.
fn wait_for_injection(context: &TestContext) {
    let dry_run_path = format!(
        "{}?dryRun=All",
        api::build_collection_path("pod", Some(&context.namespace))
    );
    wait_until("the API server to call the webhook", || {
        let admitted_pod = api::send_request(
            Method::POST,
            &dry_run_path,
            api::JSON_CONTENT_TYPE,
            &build_pod("probe"),
        );
        admitted_pod["metadata"]["labels"]["injected"] == "true"
    });
}

/// Responds to one AdmissionReview with `patch`, a base64-encoded JSON patch.
fn serve_review(
    socket: TcpStream,
    tls_config: Arc<ServerConfig>,
    patch: &str,
) -> Result<(), Box<dyn Error>> {
    let mut stream = BufReader::new(StreamOwned::new(ServerConnection::new(tls_config)?, socket));
    let mut content_length = 0;
    for line in stream.by_ref().lines() {
        let line = line?.to_lowercase();
        if line.is_empty() {
            break;
        }
        if let Some(value) = line.strip_prefix("content-length: ") {
            content_length = value.parse()?;
        }
    }
    let mut body = vec![0; content_length];
    stream.read_exact(&mut body)?;
    let review: Value = serde_json::from_slice(&body)?;

    thread::sleep(ADMISSION_LATENCY);
    let response = json!({
        "uid": review["request"]["uid"],
        "allowed": true,
        "patchType": "JSONPatch",
        "patch": patch,
    });
    let body = json!({
        "apiVersion": "admission.k8s.io/v1",
        "kind": "AdmissionReview",
        "response": response,
    })
    .to_string();
    let headers = format!(
        "Content-Type: application/json\r\nConnection: close\r\nContent-Length: {}",
        body.len()
    );
    stream
        .get_mut()
        .write_all(format!("HTTP/1.1 200 OK\r\n{headers}\r\n\r\n{body}").as_bytes())?;
    Ok(stream.get_mut().flush()?)
}

/// The JSON patch operation that appends the container `proxy`, with `fields`.
fn build_sidecar_operation(fields: Value) -> Value {
    json!({
        "op": "add",
        "path": "/spec/containers/-",
        "value": build_container("proxy").with(fields),
    })
}

#[track_caller]
fn read_sidecar_variable(context: &TestContext, workload: &str) -> String {
    context
        .read_from_all_pods(workload, |pod| pod.read_env("proxy").remove("A"))
        .unwrap()
}

#[test]
fn value_that_crashes_an_injected_sidecar_reaches_one_stateful_set_and_halts_the_others() {
    let context = TestContext::new();
    let sidecar = build_crashing_container().with(json!({"envFrom": [build_source_ref(APP)]}));
    let _webhook = Webhook::start(&context, vec![build_sidecar_operation(sidecar)]);
    let _operator = context.start_operator(&[]);
    context.create(build_config_map("app", &[("A", "old")]).with_annotation("enabled", "true"));
    context.deploy(["a", "b", "c"].map(build_stateful_set));
    context.wait_for_ready_pods(APP, 3);

    context.set_data(APP, &[("A", "bad")]);
    let status = context.wait_for_status(APP, "a final state", |status| {
        status.is_condition_true("Ready") || status.is_condition_true("Stalled")
    });
    assert_eq!(status.get_reason(), "RolloutFailed", "{status}");
    assert_contains_all(
        status.get_message(),
        &["StatefulSet/a", "container proxy crashed"],
    );
    for workload in ["statefulset/b", "statefulset/c"] {
        assert_eq!(status.get_workload_state(workload), "Halted");
        context.assert_not_restarted(workload);
        assert_eq!(read_sidecar_variable(&context, workload), "old");
    }

    context.set_data(APP, &[("A", "old")]);
    context.wait_for_ready_pods(APP, 3);
    assert_eq!(read_sidecar_variable(&context, "statefulset/a"), "old");
    context.assert_not_restarted("statefulset/b");
    context.assert_not_restarted("statefulset/c");
}

#[test]
fn pod_is_not_restarted_while_a_source_or_key_of_its_injected_sidecar_is_missing() {
    const DB: &str = "statefulset/db";
    let context = TestContext::new();
    let _webhook = Webhook::start(
        &context,
        vec![build_sidecar_operation(
            json!({"env": [build_key_ref("A", APP, "A")]}),
        )],
    );
    let _operator = context.start_operator(&[]);
    context.create(
        build_config_map("app", &[("A", "old"), ("B", "old")]).with_annotation("enabled", "true"),
    );
    context.deploy([build_stateful_set("db")]);
    context.wait_for_ready_pods(APP, 1);

    context.patch(APP, json!({"data": {"A": null}}));
    let status = context.wait_for_status(APP, "the settle time to end", |status| {
        status.get_reason() != "Settling"
    });
    assert_eq!(status.get_reason(), "KeyMissing", "{status}");
    context.delete(APP);
    context.wait_for_reason(APP, "SourceMissing");
    context.assert_not_restarted(DB);
    assert_eq!(read_sidecar_variable(&context, DB), "old");

    context.create(build_config_map("app", &[("A", "new")]).with_annotation("enabled", "true"));
    context.wait_for_ready_pods(APP, 1);
    assert_eq!(read_sidecar_variable(&context, DB), "new");
    assert_eq!(context.count_rollouts(DB), 1);
}

#[test]
fn reloader_auto_annotation_does_not_follow_a_source_that_only_an_injected_sidecar_mounts() {
    const ROOT_CERTIFICATE: &str = "configmap/mesh-root";
    let context = TestContext::new();
    let operations = vec![
        build_sidecar_operation(
            json!({"volumeMounts": [{"name": "mesh-root", "mountPath": "/mesh"}]}),
        ),
        json!({"op": "add", "path": "/spec/volumes", "value": [build_volume(ROOT_CERTIFICATE)]}),
    ];
    let _webhook = Webhook::start(&context, operations);
    let _operator = context.start_operator(&["--reloader-annotations"]);
    context.create(build_config_map("mesh-root", &[("root.pem", "old")]));
    context.create(build_config_map("app", &[("A", "old")]));
    let auto_annotation =
        json!({"metadata": {"annotations": {"reloader.stakater.com/auto": "true"}}});
    context.deploy([
        build_deployment("api").with(auto_annotation.clone()),
        build_deployment("web")
            .with_env_from(APP)
            .with(auto_annotation),
    ]);
    context.wait_for_ready_pods(APP, 1);

    // The second edit is a barrier: once it is rolled out, the operator has processed the first.
    context.set_data(ROOT_CERTIFICATE, &[("root.pem", "new")]);
    context.set_data(APP, &[("A", "new")]);
    context.wait_for_ready(APP);

    context.assert_restarted_once("deployment/web", "A", "new");
    context.assert_not_restarted("deployment/api");
    assert_eq!(context.find("configrollout/mesh-root"), None);
}

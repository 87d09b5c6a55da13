//! A loopback proxy between one operator and the API server, which records requests and injects
//! faults.

mod handler;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use http::Method;
use jiff::Timestamp;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::{oneshot, watch};

use super::cluster::RUNTIME;
use super::{Operator, TestContext, wait_for};

/// The `Retry-After` header of each injected 429 response.
pub const RETRY_AFTER_SECONDS: u64 = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// Responds with this status code, and does not forward the request.
    Reject(u16),
    /// Forwards the request, and then responds with this status code.
    FailAfterCommit(u16),
    /// Forwards the request after this delay.
    Delay(Duration),
    /// Never responds.
    Hang,
    /// Ends a watch with a 410 event, as the API server does for an expired resourceVersion.
    Expire,
    /// Replaces `from` with `to` in the response body.
    CorruptBody {
        from: &'static str,
        to: &'static str,
    },
    /// Forwards the response body line by line, with this delay before each line.
    Throttle(Duration),
}

#[derive(Clone, Debug)]
pub struct RecordedRequest {
    pub method: Method,
    /// Includes the query. A rule may modify it before the request is forwarded.
    pub path: String,
    pub received_at: Instant,
    pub fault: Option<Fault>,
}

impl RecordedRequest {
    pub fn is_write(&self) -> bool {
        self.method != Method::GET
    }

    pub fn is_write_to(&self, path_substring: &str) -> bool {
        self.is_write() && self.path.contains(path_substring)
    }

    pub fn is_watch(&self) -> bool {
        self.path.contains("watch=true")
    }

    pub fn is_lease(&self) -> bool {
        self.path.contains("/leases")
    }

    /// Returns the resourceVersion from which a watch starts, or `None` for other requests.
    pub fn get_watch_version(&self) -> Option<u64> {
        if !self.is_watch() {
            return None;
        }
        self.path
            .split(['?', '&'])
            .find_map(|parameter| parameter.strip_prefix("resourceVersion="))?
            .parse()
            .ok()
    }
}

/// A watch that received a 410 from the proxy or from the API server.
struct ExpiredWatch {
    path: String,
    time: Timestamp,
}

type Rule = Box<dyn FnMut(&mut RecordedRequest) -> Option<Fault> + Send>;

/// Shared between a [`Proxy`] and its request handlers.
#[derive(Default)]
struct ProxyState {
    rules: Mutex<Vec<Rule>>,
    requests: Mutex<Vec<RecordedRequest>>,
    /// Each request in progress holds a receiver.
    disconnect_sender: watch::Sender<()>,
    expired_watches: Mutex<Vec<ExpiredWatch>>,
}

impl ProxyState {
    fn record_expiry(&self, path: &str) {
        self.expired_watches.lock().unwrap().push(ExpiredWatch {
            path: path.into(),
            time: Timestamp::now(),
        });
    }
}

pub struct Proxy {
    address: SocketAddr,
    state: Arc<ProxyState>,
    /// The server listens until this is dropped.
    shutdown_sender: Option<oneshot::Sender<()>>,
}

impl Proxy {
    pub fn start() -> Self {
        // No client connects from 127.0.0.2, so the port stays free while the proxy is closed.
        let mut proxy = Self {
            address: ([127, 0, 0, 2], 0).into(),
            state: Arc::default(),
            shutdown_sender: None,
        };
        proxy.open();
        proxy
    }

    /// Starts listening. After [`Self::close`], it uses the same port again.
    pub fn open(&mut self) {
        let listener = wait_for(&format!("{} to be free", self.address), || {
            RUNTIME.block_on(TcpListener::bind(self.address)).ok()
        });
        self.address = listener.local_addr().unwrap();
        let (shutdown_sender, shutdown_receiver) = oneshot::channel();
        self.shutdown_sender = Some(shutdown_sender);
        let router = axum::Router::new()
            .fallback(handler::handle_request)
            .with_state(self.state.clone());
        RUNTIME.spawn(async {
            axum::serve(listener, router)
                .with_graceful_shutdown(async { _ = shutdown_receiver.await })
                .await
        });
    }

    /// Refuses connections, which simulates an API server outage.
    pub fn close(&mut self) {
        self.shutdown_sender = None;
        self.disconnect_watches();
    }

    /// Aborts every response in progress. Returns false if there was none.
    pub fn disconnect_watches(&self) -> bool {
        self.state.disconnect_sender.send(()).is_ok()
    }

    /// Rules run in insertion order, until one returns a fault.
    pub fn add_rule(
        &self,
        rule: impl FnMut(&mut RecordedRequest) -> Option<Fault> + Send + 'static,
    ) {
        self.state.rules.lock().unwrap().push(Box::new(rule));
    }

    /// Injects `fault` into the next request that satisfies `predicate`.
    pub fn inject_once(
        &self,
        fault: Fault,
        predicate: impl Fn(&RecordedRequest) -> bool + Send + 'static,
    ) {
        let mut pending_fault = Some(fault);
        self.add_rule(move |request| pending_fault.take_if(|_| predicate(request)));
    }

    /// Atomically replaces all rules with `rule`.
    pub fn replace_rules(
        &self,
        rule: impl FnMut(&mut RecordedRequest) -> Option<Fault> + Send + 'static,
    ) {
        *self.state.rules.lock().unwrap() = vec![Box::new(rule)];
    }

    pub fn clear_rules(&self) {
        self.state.rules.lock().unwrap().clear();
    }

    /// Lists the times at which a watch whose path contains `path_substring` received a 410, from
    /// the proxy or from the API server.
    pub fn list_expiry_times(&self, path_substring: &str) -> Vec<Timestamp> {
        let watches = self.state.expired_watches.lock().unwrap();
        watches
            .iter()
            .filter(|watch| watch.path.contains(path_substring))
            .map(|watch| watch.time)
            .collect()
    }

    /// Lists the received requests that satisfy `predicate`, oldest first.
    pub fn list_requests(
        &self,
        predicate: impl Fn(&RecordedRequest) -> bool,
    ) -> Vec<RecordedRequest> {
        let requests = self.state.requests.lock().unwrap();
        requests
            .iter()
            .filter(|request| predicate(request))
            .cloned()
            .collect()
    }
}

impl TestContext {
    /// Writes a kubeconfig whose server is `proxy`, and returns its path.
    pub fn write_proxy_kubeconfig(&self, proxy: &Proxy) -> PathBuf {
        self.write_kubeconfig(&format!("kubeconfig-{}", proxy.address.port()), |config| {
            config["clusters"][0]["cluster"] =
                json!({"server": format!("http://{}", proxy.address)});
            config["users"][0]["user"] = json!({});
        })
    }

    /// Starts an operator for this namespace that connects through `proxy`. Unlike
    /// [`Self::start_operator`], it does not wait until the operator has synced.
    pub fn start_proxied_operator(&self, proxy: &Proxy, flags: &[&str]) -> Operator {
        let kubeconfig = self.write_proxy_kubeconfig(proxy);
        self.spawn_operator(|command| {
            command
                .env("KUBECONFIG", kubeconfig)
                .args(["--namespaces", &self.namespace])
                .args(flags)
        })
    }
}

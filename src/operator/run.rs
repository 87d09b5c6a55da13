//! Startup: the steps that precede the event loop.

use std::net::SocketAddr;

use kube::config::KubeConfigOptions;
use tokio::{net::TcpListener, sync::watch, time::sleep};

use super::{
    event_loop::EventLoop,
    leader_election::LeaseLost,
    metrics::Metrics,
    server::{self, HEARTBEAT_INTERVAL, Health},
    signal::ShutdownSignal,
};
use crate::{
    client::{ApiClient, Backoff, digest_key, kubeconfig},
    controller::Controller,
    digest::{SecretKey, generate_random_hex},
    settings::Settings,
    status::NODES_NOT_WATCHED_NOTE,
};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("found no cluster: set KUBECONFIG, or run in a Pod with a service account ({0})")]
    Config(#[from] kubeconfig::Error),
    #[error("cannot use the kubeconfig: {0}")]
    Client(#[from] kube::Error),
    #[error("cannot listen on {address}; choose another address with --listen: {source}")]
    Listen {
        address: SocketAddr,
        source: std::io::Error,
    },
    #[error("cannot handle signals: {0}")]
    Signal(std::io::Error),
    #[error("{0}; exiting")]
    LeaseLost(#[from] LeaseLost),
}

/// Runs until SIGTERM or SIGINT, or until the Lease is lost.
pub async fn run_operator(mut settings: Settings) -> Result<(), Error> {
    let mut shutdown = ShutdownSignal::new().map_err(Error::Signal)?;
    let config = kubeconfig::load_config(None, &KubeConfigOptions::default())?;
    let client = ApiClient::new(config)?;
    settings.own_namespace = client.get_default_namespace().into();
    settings.instance = generate_instance_id();

    let metrics = Metrics::default();
    let health = watch::Sender::new(Health::new(Err("starting".into())));
    if let Some(address) = settings.listen {
        let listener = TcpListener::bind(address)
            .await
            .map_err(|source| Error::Listen { address, source })?;
        let registry = metrics.build_registry(&client);
        tokio::spawn(server::serve_http(listener, health.subscribe(), registry));
    }
    log_startup(&settings);

    let digest_key = if settings.follows_secrets() {
        tokio::select! {
            key = wait_for_digest_key(&client, &health) => Some(key),
            () = shutdown.wait_for_signal() => return Ok(()),
        }
    } else {
        None
    };
    let controller = Controller::new(settings, digest_key.as_ref());
    let event_loop = EventLoop::new(client, controller, metrics, health);
    Ok(event_loop.run_until(shutdown).await?)
}

/// The random suffix distinguishes the processes of one Pod or host.
fn generate_instance_id() -> String {
    let hostname = std::env::var("HOSTNAME").unwrap_or_default();
    format!("{hostname}_{}", &generate_random_hex()[..8])
}

fn log_startup(settings: &Settings) {
    tracing::info!(
        version = env!("CARGO_PKG_VERSION"),
        mode = settings.mode.as_str(),
        secrets = settings.follows_secrets(),
        "starting"
    );
    if !settings.list_namespaces().is_empty() {
        tracing::info!("{NODES_NOT_WATCHED_NOTE}");
    }
}

/// Retries until the key is fetched or created, and reports each error in `health`.
async fn wait_for_digest_key(client: &ApiClient, health: &watch::Sender<Health>) -> SecretKey {
    // Each attempt is also the heartbeat, since the event loop has not started.
    let mut backoff = Backoff::new(HEARTBEAT_INTERVAL);
    loop {
        let error = match digest_key::fetch_or_create_key(client).await {
            Ok(key) => return key,
            Err(error) => error,
        };
        let hint = match error.get_status_code() {
            Some(403) => "; grant get and create on it, as the chart does",
            _ => "",
        };
        let message = format!(
            "cannot use Secret/{} in namespace {}: {error}{hint}",
            digest_key::NAME,
            client.get_default_namespace()
        );
        let previous_health = health.send_replace(Health::new(Err(message.clone())));
        let is_repeated = previous_health.readiness.as_ref().err() == Some(&message);
        // A conflict is expected when two replicas create the Secret concurrently.
        let is_conflict = error.get_status_code() == Some(409);
        if !is_repeated && !is_conflict {
            tracing::error!("{message}");
        }
        sleep(backoff.next_delay()).await;
    }
}

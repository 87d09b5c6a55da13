//! The plugin must connect as kubectl does, given the same environment and kubeconfig.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use axum::routing::{get, post};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};

use super::*;
use crate::support::cluster::RUNTIME;

const CLEAR_PROXY_VARIABLES: &str =
    "unset HTTP_PROXY http_proxy HTTPS_PROXY https_proxy NO_PROXY no_proxy";

/// An HTTP proxy on loopback that connects every tunnel to the API server, whichever host is
/// requested.
struct ConnectProxy {
    address: String,
    connection_count: Arc<AtomicUsize>,
}

impl ConnectProxy {
    fn start(api_server_address: String) -> Self {
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let proxy = Self {
            address: listener.local_addr().unwrap().to_string(),
            connection_count: Arc::default(),
        };
        let connection_count = proxy.connection_count.clone();
        RUNTIME.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                connection_count.fetch_add(1, Ordering::SeqCst);
                tokio::spawn(serve_tunnel(client, api_server_address.clone()));
            }
        });
        proxy
    }
}

async fn serve_tunnel(client: TcpStream, api_server_address: String) -> std::io::Result<()> {
    let mut client = BufReader::new(client);
    let mut request = String::new();
    while !request.ends_with("\r\n\r\n") && client.read_line(&mut request).await? > 0 {}
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    tokio::io::copy_bidirectional(
        &mut client,
        &mut TcpStream::connect(api_server_address).await?,
    )
    .await?;
    Ok(())
}

struct ProxyCase<'a> {
    server_url: &'a str,
    /// Whether the kubeconfig sets `proxy-url`.
    has_proxy_url: bool,
    /// Environment variable assignments, in shell syntax.
    variables: String,
    is_proxy_expected: bool,
}

#[test]
fn proxy_is_used_exactly_when_kubectl_uses_it() {
    let context = TestContext::new();
    let server: http::Uri = context
        .run_shell("kubectl config view -o jsonpath={..server}")
        .trim()
        .parse()
        .unwrap();
    let port = server.port_u16().unwrap_or(443);
    let proxy = ConnectProxy::start(format!("{}:{port}", server.host().unwrap()));
    let address = &proxy.address;
    let loopback_url = format!("https://127.0.0.1:{port}");
    let remote_url = format!("https://api.corp.test:{port}");
    let cases = [
        ProxyCase {
            server_url: &loopback_url,
            has_proxy_url: false,
            variables: format!("HTTPS_PROXY=http://{address}"),
            is_proxy_expected: false,
        },
        ProxyCase {
            server_url: &loopback_url,
            has_proxy_url: false,
            variables: format!("HTTPS_PROXY=http://{address} NO_PROXY=a,"),
            is_proxy_expected: false,
        },
        ProxyCase {
            server_url: &loopback_url,
            has_proxy_url: false,
            variables: "KUBECONFIG=absent:$KUBECONFIG".into(),
            is_proxy_expected: false,
        },
        ProxyCase {
            server_url: &loopback_url,
            has_proxy_url: true,
            variables: "NO_PROXY='*'".into(),
            is_proxy_expected: true,
        },
        ProxyCase {
            server_url: &remote_url,
            has_proxy_url: false,
            variables: format!("HTTPS_PROXY={address}"),
            is_proxy_expected: true,
        },
        ProxyCase {
            server_url: &remote_url,
            has_proxy_url: false,
            variables: format!("HTTPS_PROXY= https_proxy=http://{address} NO_PROXY=a,"),
            is_proxy_expected: true,
        },
    ];

    let mut mismatches = Vec::new();
    for case in cases {
        let variables = &case.variables;
        context.write_kubeconfig("kubeconfig", |config| {
            let cluster = &mut config["clusters"][0]["cluster"];
            cluster["server"] = json!(case.server_url);
            cluster["tls-server-name"] = json!(server.host());
            if case.has_proxy_url {
                cluster["proxy-url"] = json!(format!("http://{address}"));
            }
        });
        for command in ["get configmaps", "configrollout scan"] {
            let count_before = proxy.connection_count.load(Ordering::SeqCst);
            let output = run_script(
                &context,
                &format!("{CLEAR_PROXY_VARIABLES}; {variables} kubectl {command}"),
            );
            let is_proxied = proxy.connection_count.load(Ordering::SeqCst) > count_before;
            if output.exit_code != 0 || is_proxied != case.is_proxy_expected {
                mismatches.push(format!(
                    "{variables} kubectl {command}: proxied={is_proxied} {}",
                    output.stderr
                ));
            }
        }
    }
    assert!(mismatches.is_empty(), "{mismatches:#?}");
}

#[test]
fn expired_oidc_token_is_refreshed_once_and_the_new_refresh_token_is_stored() {
    let context = TestContext::new();
    context.run_shell(&format!(
        "kubectl create rolebinding view --clusterrole view --serviceaccount {}:default",
        context.namespace
    ));
    let account = format!("system:serviceaccount:{}:default", context.namespace);
    wait_until("the RoleBinding to take effect", || {
        let script = format!("kubectl auth can-i list pods --as {account}");
        run_script(&context, &script).exit_code == 0
    });
    // The issuer returns a service account's token, which is a JWT that the API server accepts.
    let id_token = context.run_shell("kubectl create token default");
    let tokens =
        json!({"access_token": "unused", "refresh_token": "second", "id_token": id_token.trim()});
    let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let issuer = format!("http://{}", listener.local_addr().unwrap());
    let discovery = json!({"token_endpoint": format!("{issuer}/token")}).to_string();
    let refresh_count = Arc::new(AtomicUsize::new(0));
    let handler_count = refresh_count.clone();
    let issue_tokens = move || {
        handler_count.fetch_add(1, Ordering::SeqCst);
        std::future::ready(([("content-type", "application/json")], tokens.to_string()))
    };
    let routes = axum::Router::new()
        .route("/.well-known/openid-configuration", get(discovery))
        .route("/token", post(issue_tokens));
    RUNTIME.spawn(async { axum::serve(listener, routes).await });
    let path = context.write_kubeconfig("oidc", |config| {
        let expired_token = format!("e30.{}.e30", URL_SAFE_NO_PAD.encode(r#"{"exp":1}"#));
        let oidc_config = json!({
            "idp-issuer-url": issuer,
            "client-id": "test",
            "id-token": expired_token,
            "refresh-token": "first",
        });
        config["users"][0]["user"] =
            json!({"auth-provider": {"name": "oidc", "config": oidc_config}});
    });

    for _ in 0..2 {
        let output = run_plugin(&context, "scan --kubeconfig oidc");
        assert_eq!(output.exit_code, 0, "{}", output.stderr);
    }
    assert_eq!(refresh_count.load(Ordering::SeqCst), 1);
    assert!(
        std::fs::read_to_string(path)
            .unwrap()
            .contains("refresh-token: second")
    );
}

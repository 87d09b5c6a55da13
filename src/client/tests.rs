//! Tests of the client against a loopback HTTP server.

use axum::{
    Router,
    http::StatusCode,
    routing::{MethodRouter, get},
};
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use serde_json::json;

use super::*;
use crate::api::error::ApiErrorKind;

const SECRET_VALUE: &str = "confidential value";

/// Serves `routes` on a loopback port, and returns a client for that server.
pub(super) async fn start_server(routes: Router) -> ApiClient {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async { axum::serve(listener, routes).await });
    ApiClient::new(Config::new(url.parse().unwrap())).unwrap()
}

/// Gets a Secret through a typed `Api` from a server that responds with `handler`.
async fn get_secret(handler: MethodRouter) -> (ApiClient, Result<Option<Secret>, ApiError>) {
    let routes = Router::new().route("/api/v1/namespaces/default/secrets/app", handler);
    let client = start_server(routes).await;
    let secrets = Api::default_namespaced(client.to_kube_client());
    let result = secrets.get_opt("app").await.map_err(ApiError::from);
    (client, result)
}

#[tokio::test]
async fn only_a_successful_response_sets_the_clock() {
    let build_handler =
        |code: StatusCode| get(async move || (code, [("date", "Mon, 01 Jan 2001 00:00:00 GMT")]));
    let routes = Router::new()
        .route("/error", build_handler(StatusCode::BAD_GATEWAY))
        .route("/ok", build_handler(StatusCode::OK));
    let client = start_server(routes).await;

    for (path, is_success) in [("/error", false), ("/ok", true)] {
        let request = Request::get(path).body(Vec::new()).unwrap();
        assert_eq!(client.send(request).await.is_ok(), is_success);
        assert_eq!(
            client.now() < "2002-01-01T00:00:00Z".parse().unwrap(),
            is_success,
            "{path}"
        );
    }
}

#[tokio::test]
async fn a_typed_request_is_counted_once_and_keeps_retry_after() {
    let response = (
        StatusCode::TOO_MANY_REQUESTS,
        [("retry-after", "7")],
        "<html>",
    );
    let (client, result) = get_secret(get(async move || response)).await;

    let error = result.unwrap_err();
    assert_eq!(error.kind, ApiErrorKind::HttpStatus(429));
    assert_eq!(error.message, "429 Too Many Requests");
    assert_eq!(error.retry_after, Some(Duration::from_secs(7)));
    let labels = [("method", "GET".into()), ("code", "429".into())];
    assert_eq!(client.get_request_counter().get_or_create(&labels).get(), 1);
}

#[tokio::test]
async fn a_typed_request_recognizes_a_missing_object() {
    let (_, result) = get_secret(get(async || StatusCode::NOT_FOUND)).await;
    assert_eq!(result.unwrap(), None);
}

#[tokio::test]
async fn the_error_for_an_undecodable_response_quotes_no_value() {
    let (_, result) = get_secret(get(async || json!({"data": SECRET_VALUE}).to_string())).await;

    let error = result.unwrap_err();
    assert_eq!(error.kind, ApiErrorKind::InvalidResponse);
    assert!(!format!("{error:?}").contains(SECRET_VALUE), "{error:?}");
}

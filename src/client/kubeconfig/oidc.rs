//! Has kubectl refresh the `id-token` of an `oidc` auth provider.
//!
//! kube's `oidc` feature keeps the new tokens in memory. With an issuer that rotates refresh
//! tokens, that would invalidate the one in the kubeconfig, and so log kubectl out. kubectl stores
//! them.

use std::{
    path::Path,
    process::{Command, Stdio},
};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use jiff::Timestamp;
use kube::config::{AuthInfo, KubeConfigOptions};

use crate::text::sanitize_and_truncate;

/// kubectl refreshes a token that expires within this many seconds.
const EXPIRY_MARGIN_SECONDS: i64 = 10;
const MAX_STDERR_BYTES: usize = 400;

/// Whether `user` has an `oidc` auth provider whose `id-token` is missing or expired.
pub fn needs_refresh(user: &AuthInfo, now: Timestamp) -> bool {
    let Some(provider) = user
        .auth_provider
        .as_ref()
        .filter(|provider| provider.name == "oidc")
    else {
        return false;
    };
    match provider.config.get("id-token").map(String::as_str) {
        None | Some("") => true,
        Some(token) => parse_expiry(token)
            .is_some_and(|expiry| expiry <= now.as_second() + EXPIRY_MARGIN_SECONDS),
    }
}

/// Returns the `exp` claim of a JWT.
fn parse_expiry(token: &str) -> Option<i64> {
    let payload = URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
    let claims: serde_json::Value = serde_json::from_slice(&payload).ok()?;
    Some(claims.get("exp")?.as_f64()? as i64)
}

/// Sends one request with kubectl, which first refreshes the token and stores it in the kubeconfig.
pub fn refresh_token(path: Option<&Path>, options: &KubeConfigOptions) -> Result<(), String> {
    let mut command = Command::new("kubectl");
    command
        .args(["get", "--raw=/version", "--request-timeout=30s"])
        .stdin(Stdio::null());
    if let Some(path) = path {
        command.arg("--kubeconfig").arg(path);
    }
    for (flag, value) in [
        ("--context", &options.context),
        ("--cluster", &options.cluster),
        ("--user", &options.user),
    ] {
        if let Some(value) = value {
            command.arg(format!("{flag}={value}"));
        }
    }
    let output = command
        .output()
        .map_err(|error| format!("cannot run kubectl: {error}"))?;
    if output.status.success() {
        return Ok(());
    }
    Err(sanitize_and_truncate(
        String::from_utf8_lossy(&output.stderr).trim(),
        MAX_STDERR_BYTES,
    ))
}

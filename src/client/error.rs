//! Converts the errors of kube and serde_json to [`ApiError`], without quoting a response body.

use std::{error::Error, time::Duration};

use kube::core::{Status, response::StatusCause};

use crate::{
    api::error::{ApiError, ApiErrorKind},
    text::sanitize_and_truncate,
};

const MAX_STATUS_MESSAGE_BYTES: usize = 400;
const MAX_CAUSE_BYTES: usize = 200;
const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);
const UNAUTHORIZED_MESSAGE: &str = "the API server does not accept the credentials: renew the \
                                    kubeconfig or the service account's token";

impl From<Status> for ApiError {
    fn from(status: Status) -> Self {
        let budget_cause = find_status_cause(&status, "DisruptionBudget");
        // The eviction of a Pod that two budgets select gets a 500 with no cause.
        let has_multiple_budgets = status.message.contains("more than one PodDisruptionBudget");
        let kind = if budget_cause.is_some() || has_multiple_budgets {
            ApiErrorKind::DisruptionBudget {
                status_code: status.code,
            }
        } else if find_status_cause(&status, "NamespaceTerminating").is_some() {
            ApiErrorKind::TerminatingNamespace
        } else {
            ApiErrorKind::HttpStatus(status.code)
        };
        let message = match budget_cause {
            _ if status.code == 401 => UNAUTHORIZED_MESSAGE,
            Some(cause) => &cause.message,
            None => &status.message,
        };
        Self::new(
            kind,
            sanitize_and_truncate(message, MAX_STATUS_MESSAGE_BYTES),
        )
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self {
                retry_after: get_retry_after(&status),
                ..Self::from(*status)
            },
            kube::Error::SerdeError(error) => error.into(),
            kube::Error::Service(source) => match source.downcast::<Self>() {
                Ok(middleware_error) => *middleware_error,
                Err(source) => build_request_error(&*source),
            },
            error => build_request_error(&error),
        }
    }
}

impl From<kube::core::request::Error> for ApiError {
    fn from(error: kube::core::request::Error) -> Self {
        build_request_error(&error)
    }
}

impl From<serde_json::Error> for ApiError {
    fn from(error: serde_json::Error) -> Self {
        // The text of `error` can quote a value.
        Self::invalid_response(format!(
            "the API server's response has unexpected JSON at byte {}",
            error.column()
        ))
    }
}

/// The error of a request that has exceeded `timeout`. `request` describes it, as in `GET /path`.
pub(super) fn build_timeout_error(request: &str, timeout: Duration) -> ApiError {
    ApiError::transport(format!("{request} timed out after {}s", timeout.as_secs()))
}

/// Formats the innermost source of `error`. The outer ones only name the layers of the HTTP stack.
pub(super) fn format_root_cause(mut error: &dyn Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    sanitize_and_truncate(&error.to_string(), MAX_CAUSE_BYTES)
}

fn build_request_error(error: &dyn Error) -> ApiError {
    let cause = format_root_cause(error);
    ApiError::transport(format!("a request to the API server failed: {cause}"))
}

fn find_status_cause<'a>(status: &'a Status, reason: &str) -> Option<&'a StatusCause> {
    let details = status.details.as_ref()?;
    details.causes.iter().find(|cause| cause.reason == reason)
}

fn get_retry_after(status: &Status) -> Option<Duration> {
    match status.details.as_ref()?.retry_after_seconds {
        0 => None,
        seconds => Some(Duration::from_secs(seconds.into()).min(MAX_RETRY_AFTER)),
    }
}

//! The error of a request to the API server, as plain data.

use std::time::Duration;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    pub kind: ApiErrorKind,
    /// One line, which never contains a value of a ConfigMap or Secret.
    pub message: String,
    /// The response's `Retry-After` header.
    pub retry_after: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ApiErrorKind {
    /// No complete response arrived: the connection failed, or the request timed out.
    Transport,
    /// A response arrived, but its body is not what the request expects.
    InvalidResponse,
    /// A PodDisruptionBudget refused an eviction.
    DisruptionBudget { status_code: u16 },
    /// The request was forbidden because its namespace is being deleted.
    TerminatingNamespace,
    /// Any other response with an unsuccessful status code.
    HttpStatus(u16),
}

impl ApiError {
    pub fn new(kind: ApiErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            retry_after: None,
        }
    }

    pub fn transport(message: impl Into<String>) -> Self {
        Self::new(ApiErrorKind::Transport, message)
    }

    pub fn invalid_response(message: impl Into<String>) -> Self {
        Self::new(ApiErrorKind::InvalidResponse, message)
    }

    /// The 429 of an eviction that exceeds a PodDisruptionBudget.
    pub fn disruption_budget(message: impl Into<String>) -> Self {
        Self::new(ApiErrorKind::DisruptionBudget { status_code: 429 }, message)
    }

    pub fn from_status_code(status_code: u16, message: impl Into<String>) -> Self {
        Self::new(ApiErrorKind::HttpStatus(status_code), message)
    }

    /// The HTTP status code that decides how the error is handled, if there is one.
    ///
    /// A terminating namespace counts as 404. The API server sends 403, but no permission would
    /// help, and the object is about to be deleted.
    pub fn get_status_code(&self) -> Option<u16> {
        match self.kind {
            ApiErrorKind::Transport | ApiErrorKind::InvalidResponse => None,
            ApiErrorKind::TerminatingNamespace => Some(404),
            ApiErrorKind::DisruptionBudget { status_code }
            | ApiErrorKind::HttpStatus(status_code) => Some(status_code),
        }
    }

    pub fn is_disruption_budget(&self) -> bool {
        matches!(self.kind, ApiErrorKind::DisruptionBudget { .. })
    }

    /// Whether the API server may have applied a write despite this error.
    pub fn may_have_succeeded(&self) -> bool {
        match self.kind {
            ApiErrorKind::Transport | ApiErrorKind::InvalidResponse => true,
            ApiErrorKind::DisruptionBudget { .. } | ApiErrorKind::TerminatingNamespace => false,
            ApiErrorKind::HttpStatus(status_code) => status_code >= 500,
        }
    }

    /// Whether a retry of the same request is likely to succeed.
    pub fn is_transient(&self) -> bool {
        matches!(self.get_status_code(), None | Some(409 | 410 | 429 | 500..))
    }
}

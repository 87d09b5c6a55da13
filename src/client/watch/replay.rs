//! Reads the versions of one source that were written while there was no leader.

use std::time::Duration;

use super::event_stream::{EventContent, EventStream, GONE};
use crate::{
    api::error::ApiError,
    client::{ApiClient, Backoff},
    index::ReplayRange,
    ledger::SourceVersion,
    model::{
        object::{IndexedObject, NamespacedObject},
        watch::WatchSpec,
    },
};

const WATCH_TIMEOUT_SECONDS: u32 = 5;
/// The last version of a deleted source is unknown, so its replay lasts until this timeout.
const DELETED_SOURCE_TIMEOUT_SECONDS: u32 = 1;
const MAX_RETRY_DELAY: Duration = Duration::from_secs(60);
/// This and [`MAX_KEY_COUNT`] bound a replay's memory. Above either, the ledger records a gap.
const MAX_VERSION_COUNT: usize = 1000;
const MAX_KEY_COUNT: usize = 100_000;

/// Returns every version in `range`, oldest first, with `None` for a deletion. Transient errors are
/// retried without limit, so the caller must set a deadline.
pub async fn replay_source(
    client: &ApiClient,
    spec: &WatchSpec,
    range: &ReplayRange,
) -> Result<Vec<Option<SourceVersion>>, ApiError> {
    let mut backoff = Backoff::new(MAX_RETRY_DELAY);
    loop {
        match read_versions(client, spec, range).await {
            Err(error) if error.is_transient() && error.get_status_code() != Some(GONE) => {
                let delay = backoff.next_delay();
                tokio::time::sleep(error.retry_after.unwrap_or(delay)).await;
            }
            result => return result,
        }
    }
}

async fn read_versions(
    client: &ApiClient,
    spec: &WatchSpec,
    range: &ReplayRange,
) -> Result<Vec<Option<SourceVersion>>, ApiError> {
    let timeout_seconds = match range.last_version {
        Some(_) => WATCH_TIMEOUT_SECONDS,
        None => DELETED_SOURCE_TIMEOUT_SECONDS,
    };
    let name = Some(&*range.source.name);
    let mut stream =
        EventStream::open(client, spec, name, range.after_version, timeout_seconds).await?;
    let mut versions = Vec::new();
    let mut key_count = 0;
    while let Some(events) = stream.read_events().await? {
        for event in events {
            let event = event?;
            match event.content {
                EventContent::Applied(NamespacedObject {
                    object: IndexedObject::Source(_, version, _),
                    ..
                }) => {
                    if let Some(content) = &version.content {
                        key_count += content.iter().len();
                    }
                    versions.push(Some(version));
                }
                EventContent::Deleted { .. } => versions.push(None),
                EventContent::Bookmark => continue,
                EventContent::Applied(_) | EventContent::Undecodable => {
                    return Err(build_gone_error("a version cannot be decoded"));
                }
            }
            if Some(event.resource_version) == range.last_version {
                return Ok(versions);
            }
            if versions.len() > MAX_VERSION_COUNT || key_count > MAX_KEY_COUNT {
                return Err(build_gone_error(&format!(
                    "the replay exceeds {MAX_VERSION_COUNT} versions or {MAX_KEY_COUNT} keys"
                )));
            }
        }
    }
    let ends_with_existing_source = matches!(versions.last(), Some(Some(_)));
    if range.last_version.is_some() || ends_with_existing_source {
        return Err(build_gone_error(
            "the watch ended before the current version",
        ));
    }
    Ok(versions)
}

/// An error that no retry can resolve, like the API server's own 410 for a compacted version.
fn build_gone_error(message: &str) -> ApiError {
    ApiError::from_status_code(GONE, message)
}

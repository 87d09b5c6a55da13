//! Reads the events of one watch request.

use http_body_util::BodyExt;
use kube::{client::Body, core::Status};

use super::line_splitter::LineSplitter;
use crate::{
    api::error::ApiError,
    client::ApiClient,
    decode::{EventType, decode_event_envelope, decode_object_identity, decode_versioned_object},
    intern::Name,
    model::{
        object::{NamespacedObject, ObjectKey},
        watch::WatchSpec,
    },
};

/// The status code of a watch whose start version the API server no longer has.
pub(super) const GONE: u16 = 410;

pub(super) struct StreamEvent {
    pub resource_version: u64,
    pub content: EventContent,
}

pub(super) enum EventContent {
    Applied(NamespacedObject),
    Deleted {
        namespace: Name,
        key: ObjectKey,
    },
    /// The watch has delivered every earlier event.
    Bookmark,
    Undecodable,
}

/// An open watch.
pub(super) struct EventStream<'a> {
    spec: &'a WatchSpec,
    body: Body,
    splitter: LineSplitter,
}

impl<'a> EventStream<'a> {
    /// Watches the changes after `resource_version`, to the object `name` or to all objects.
    pub async fn open(
        client: &ApiClient,
        spec: &'a WatchSpec,
        name: Option<&str>,
        resource_version: u64,
        timeout_seconds: u32,
    ) -> Result<Self, ApiError> {
        let request = spec.build_watch_request(name, resource_version, timeout_seconds)?;
        Ok(Self {
            spec,
            body: client.send_streaming(request).await?,
            splitter: LineSplitter::default(),
        })
    }

    /// Returns the events that the next chunk completes, or `None` once the server has ended the
    /// watch. It is cancel-safe.
    pub async fn read_events(
        &mut self,
    ) -> Result<Option<Vec<Result<StreamEvent, ApiError>>>, ApiError> {
        let Some(frame) = self.body.frame().await else {
            return Ok(None);
        };
        let chunk = frame?.into_data().unwrap_or_default();
        let mut events = Vec::new();
        self.splitter.push_chunk(&chunk, |line| {
            if !line.trim_ascii().is_empty() {
                events.push(parse_event(self.spec, line));
            }
        });
        Ok(Some(events))
    }
}

fn parse_event(spec: &WatchSpec, line: &[u8]) -> Result<StreamEvent, ApiError> {
    let envelope = decode_event_envelope(line)?;
    let json = envelope.object_json;
    match envelope.event_type {
        EventType::Applied => parse_applied_object(spec, json),
        EventType::Deleted => {
            let identity = decode_object_identity(json)?;
            Ok(StreamEvent {
                resource_version: identity.resource_version,
                content: EventContent::Deleted {
                    namespace: identity.namespace.to_name(),
                    key: spec.resource.build_key(identity.name.to_name()),
                },
            })
        }
        EventType::Bookmark => Ok(StreamEvent {
            resource_version: decode_object_identity(json)?.resource_version,
            content: EventContent::Bookmark,
        }),
        EventType::Error => Err(serde_json::from_slice::<Status>(json)?.into()),
    }
}

fn parse_applied_object(spec: &WatchSpec, json: &[u8]) -> Result<StreamEvent, ApiError> {
    match decode_versioned_object(&spec.resource, json) {
        Ok(decoded) => Ok(StreamEvent {
            resource_version: decoded.resource_version,
            content: EventContent::Applied(decoded.object),
        }),
        Err(error) => {
            let resource_version = decode_object_identity(json)?.resource_version;
            spec.log_skipped_object(json, &error);
            Ok(StreamEvent {
                resource_version,
                content: EventContent::Undecodable,
            })
        }
    }
}

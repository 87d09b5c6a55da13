//! Decodes what surrounds the objects in list and watch responses.

use serde_json::value::RawValue;

use super::{cow_str::CowStr, parse_json, partial_struct::partial_struct};

pub struct EventEnvelope<'a> {
    pub event_type: EventType,
    /// The object, which is a `Status` for [`EventType::Error`].
    pub object_json: &'a [u8],
}

pub enum EventType {
    /// `ADDED` or `MODIFIED`.
    Applied,
    Deleted,
    /// `BOOKMARK`, or an unknown type.
    Bookmark,
    Error,
}

pub struct ListMetadata {
    pub resource_version: u64,
    /// `None` on the last page.
    pub continue_token: Option<String>,
}

/// The part of an object that can be decoded even if the rest is invalid.
#[derive(Default)]
pub struct ObjectIdentity<'a> {
    pub namespace: CowStr<'a>,
    pub name: CowStr<'a>,
    pub resource_version: u64,
}

partial_struct! {
    struct RawEvent<'a> {
        r#type: CowStr<'a>,
        object: Option<&'a RawValue>,
    }

    struct RawObjectOrList<'a> {
        metadata: RawMetadata<'a>,
    }

    struct RawMetadata<'a> {
        namespace: CowStr<'a>,
        name: CowStr<'a>,
        resource_version: CowStr<'a>,
        r#continue: CowStr<'a>,
    }
}

pub fn decode_event_envelope(json: &[u8]) -> serde_json::Result<EventEnvelope<'_>> {
    let event: RawEvent = parse_json(json)?;
    let event_type = match event.r#type.as_str() {
        "ADDED" | "MODIFIED" => EventType::Applied,
        "DELETED" => EventType::Deleted,
        "ERROR" => EventType::Error,
        _ => EventType::Bookmark,
    };
    Ok(EventEnvelope {
        event_type,
        object_json: event.object.map_or("{}", RawValue::get).as_bytes(),
    })
}

pub fn decode_list_metadata(json: &[u8]) -> serde_json::Result<ListMetadata> {
    let RawObjectOrList { metadata } = parse_json(json)?;
    Ok(ListMetadata {
        resource_version: metadata.resource_version.parse().unwrap_or_default(),
        continue_token: match metadata.r#continue.as_str() {
            "" => None,
            token => Some(token.to_owned()),
        },
    })
}

pub fn decode_object_identity(json: &[u8]) -> serde_json::Result<ObjectIdentity<'_>> {
    let RawObjectOrList { metadata } = parse_json(json)?;
    Ok(ObjectIdentity {
        namespace: metadata.namespace,
        name: metadata.name,
        resource_version: metadata.resource_version.parse().unwrap_or_default(),
    })
}

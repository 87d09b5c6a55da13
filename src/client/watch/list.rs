//! Paginated lists, decoded one object at a time. An undecodable object is logged and skipped.

use http::{HeaderValue, header::CONNECTION};
use http_body_util::BodyExt;
use tokio::time::timeout;

use super::list_splitter::ListSplitter;
use crate::{
    api::error::ApiError,
    client::{ApiClient, REQUEST_TIMEOUT},
    decode::{decode_list_metadata, decode_object},
    model::{object::NamespacedObject, watch::WatchSpec},
};

/// Lists the objects of `spec` once, and calls `on_object` with each.
pub async fn list_objects(
    client: &ApiClient,
    spec: &WatchSpec,
    mut on_object: impl FnMut(NamespacedObject),
) -> Result<(), ApiError> {
    let on_batch = async |objects| {
        for object in objects {
            on_object(object);
        }
    };
    list_in_batches(client, spec, on_batch, |_| {}).await?;
    Ok(())
}

/// Calls `on_batch` with the objects of each chunk, and `on_item` with the JSON of each item,
/// including an undecodable one. Returns the list's resourceVersion.
pub(super) async fn list_in_batches(
    client: &ApiClient,
    spec: &WatchSpec,
    mut on_batch: impl AsyncFnMut(Vec<NamespacedObject>),
    mut on_item: impl FnMut(&[u8]),
) -> Result<u64, ApiError> {
    let mut continue_token = None;
    loop {
        let mut request = spec.build_page_request(continue_token)?;
        // A page grows its connection's buffer to 500 kB, which a watch that reused the connection
        // would retain.
        request
            .headers_mut()
            .insert(CONNECTION, HeaderValue::from_static("close"));
        let mut body = client.send_streaming(request).await?;
        let mut splitter = ListSplitter::default();
        while let Some(frame) = timeout(REQUEST_TIMEOUT, body.frame())
            .await
            .map_err(|_| spec.build_timeout_error(REQUEST_TIMEOUT))?
        {
            let chunk = frame?.into_data().unwrap_or_default();
            let mut objects = Vec::new();
            splitter.push_chunk(&chunk, |json| {
                on_item(json);
                match decode_object(&spec.resource, json) {
                    Ok(object) => objects.push(object),
                    Err(error) => spec.log_skipped_object(json, &error),
                }
            });
            on_batch(objects).await;
        }
        let metadata = decode_list_metadata(&splitter.into_envelope())?;
        if metadata.continue_token.is_none() {
            return Ok(metadata.resource_version);
        }
        continue_token = metadata.continue_token;
    }
}

/// Fetches the resourceVersion that a list of `spec` would have now.
pub(super) async fn fetch_current_version(
    client: &ApiClient,
    spec: &WatchSpec,
) -> Result<u64, ApiError> {
    let body = client.send(spec.build_version_request()?).await?;
    Ok(decode_list_metadata(&body)?.resource_version)
}

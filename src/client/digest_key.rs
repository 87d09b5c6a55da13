//! The key for the digests of Secrets, which is stored in a Secret in the operator's namespace.

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::api::{Api, ObjectMeta, PostParams};

use super::ApiClient;
use crate::{
    api::{error::ApiError, names::FIELD_MANAGER},
    digest::{SecretKey, generate_random_hex},
};

pub const NAME: &str = "configrollout-digest-key";
const DATA_KEY: &str = "key";
/// The shortest value whose base64 text has 20 characters. A higher minimum would reject keys that
/// stored digests depend on.
const MIN_KEY_BYTES: usize = 13;

/// Returns `None` if `namespace` has no Secret called [`NAME`].
pub async fn fetch_key(client: &ApiClient, namespace: &str) -> Result<Option<SecretKey>, ApiError> {
    let secrets = Api::<Secret>::namespaced(client.to_kube_client(), namespace);
    let secret = secrets.get_opt(NAME).await?;
    secret.as_ref().map(parse_key).transpose()
}

/// Fetches the key from the client's default namespace, or creates a random one there.
pub async fn fetch_or_create_key(client: &ApiClient) -> Result<SecretKey, ApiError> {
    if let Some(key) = fetch_key(client, client.get_default_namespace()).await? {
        return Ok(key);
    }
    let secret = Secret {
        metadata: ObjectMeta {
            name: Some(NAME.into()),
            ..ObjectMeta::default()
        },
        immutable: Some(true),
        string_data: Some(BTreeMap::from([(DATA_KEY.into(), generate_random_hex())])),
        ..Secret::default()
    };
    let params = PostParams {
        field_manager: Some(FIELD_MANAGER.into()),
        ..PostParams::default()
    };
    let secrets = Api::<Secret>::default_namespaced(client.to_kube_client());
    parse_key(&secrets.create(&params, &secret).await?)
}

fn parse_key(secret: &Secret) -> Result<SecretKey, ApiError> {
    let value = secret.data.as_ref().and_then(|data| data.get(DATA_KEY));
    // Stored digests are keyed with the base64 text of the value, not with its bytes.
    match value {
        Some(ByteString(bytes)) if bytes.len() >= MIN_KEY_BYTES => {
            Ok(SecretKey::new(STANDARD.encode(bytes).as_bytes()))
        }
        _ => Err(ApiError::invalid_response(format!(
            "it has no key of {MIN_KEY_BYTES} bytes or more; delete it"
        ))),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_key_is_the_base64_text_of_the_value() {
        let text = STANDARD.encode([0xfb; 16]);
        let secret = serde_json::from_value(json!({"data": {"key": text}})).unwrap();
        assert_eq!(
            parse_key(&secret).unwrap().get_id(),
            SecretKey::new(text.as_bytes()).get_id()
        );
    }

    #[test]
    fn the_minimum_key_length_is_13_bytes() {
        let get_error_message = |byte_count| {
            let text = STANDARD.encode(vec![0xfb; byte_count]);
            let secret = serde_json::from_value(json!({"data": {"key": text}})).unwrap();
            parse_key(&secret).err().map(|error| error.message)
        };
        assert_eq!(get_error_message(13), None);
        assert_eq!(
            get_error_message(12).unwrap(),
            "it has no key of 13 bytes or more; delete it"
        );
    }
}

//! Builds the list and watch requests of a [`WatchSpec`], and describes their errors.

use std::time::Duration;

use kube::{
    api::{ListParams, WatchParams},
    core::Request,
};

use crate::{
    api::error::ApiError,
    client::error,
    decode::decode_object_identity,
    model::watch::{ResourceKind, WatchSpec},
};

const PAGE_SIZE: u32 = 500;

type HttpRequest = http::Request<Vec<u8>>;

impl WatchSpec {
    /// A request for the page after `continue_token`, or for the first page.
    pub(super) fn build_page_request(
        &self,
        continue_token: Option<String>,
    ) -> Result<HttpRequest, ApiError> {
        let params = ListParams {
            continue_token,
            ..self.build_list_params(PAGE_SIZE)
        };
        let collection = Request::new(self.get_url_path());
        if self.resource.is_metadata_only() {
            Ok(collection.list_metadata(&params)?)
        } else {
            Ok(collection.list(&params)?)
        }
    }

    /// The smallest list request whose response has the collection's current resourceVersion.
    pub(super) fn build_version_request(&self) -> Result<HttpRequest, ApiError> {
        Ok(Request::new(self.get_url_path()).list_metadata(&self.build_list_params(1))?)
    }

    /// A watch of the changes after `resource_version`, to the object `name` or to all objects.
    pub(super) fn build_watch_request(
        &self,
        name: Option<&str>,
        resource_version: u64,
        timeout_seconds: u32,
    ) -> Result<HttpRequest, ApiError> {
        let mut selectors = Vec::from_iter(self.resource.get_field_selector());
        if let Some(name) = name {
            selectors.push(format!("metadata.name={name}"));
        }
        let mut params = WatchParams::default().timeout(timeout_seconds);
        if !selectors.is_empty() {
            params = params.fields(&selectors.join(","));
        }
        let collection = Request::new(self.get_url_path());
        if self.resource.is_metadata_only() {
            Ok(collection.watch_metadata(&params, &resource_version.to_string())?)
        } else {
            Ok(collection.watch(&params, &resource_version.to_string())?)
        }
    }

    /// The error of a list or watch whose body has delivered nothing for `timeout`.
    pub(super) fn build_timeout_error(&self, timeout: Duration) -> ApiError {
        error::build_timeout_error(&format!("GET {}", self.get_url_path()), timeout)
    }

    /// Logs the name of the object in `json`, but not the text of `error`, which can quote a value.
    pub(super) fn log_skipped_object(&self, json: &[u8], error: &serde_json::Error) {
        let identity = decode_object_identity(json).unwrap_or_default();
        tracing::warn!(
            namespace = &*identity.namespace,
            name = &*identity.name,
            "skipped one of the {}: unexpected JSON at byte {}",
            self.resource.get_plural(),
            error.column()
        );
    }

    /// Describes the `error` of a list or watch in one line, with the remedy if one is known.
    pub fn describe_error(&self, error: &ApiError) -> String {
        let plural = self.resource.get_plural();
        let scope = match &self.namespace {
            Some(namespace) => format!("namespace {namespace}"),
            None => "the cluster".to_owned(),
        };
        match error.get_status_code() {
            Some(404) if matches!(self.resource, ResourceKind::ConfigRollouts) => {
                "the ConfigRollout CRD is not installed: install the chart, or run \
                 `configrollout crd | kubectl apply -f -`"
                    .into()
            }
            Some(403) => format!(
                "forbidden to list and watch {plural} in {scope}: grant those RBAC permissions \
                 to this account, as the chart does"
            ),
            Some(401) | None => error.to_string(),
            Some(429 | 502..=504) => format!("the API server is overloaded or not up: {error}"),
            Some(_) => format!("cannot watch {plural} in {scope}: {error}"),
        }
    }

    fn build_list_params(&self, limit: u32) -> ListParams {
        ListParams {
            field_selector: self.resource.get_field_selector(),
            limit: Some(limit),
            ..ListParams::default()
        }
    }

    fn get_url_path(&self) -> String {
        self.resource.get_url_path(self.namespace.as_deref())
    }
}

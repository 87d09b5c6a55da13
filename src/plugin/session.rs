//! The state of one invocation: the connection, the global options and the pending notes.

use std::{cell::RefCell, fmt::Display};

use kube::{
    Api, Resource,
    api::{Patch, PatchParams},
    config::KubeConfigOptions,
    core::{ApiResource, DynamicObject, Request, params::GetParams},
};
use serde_json::Value;

use super::{
    Result,
    args::{DryRun, GlobalOptions, OutputFormat},
    output::{self, Render, StdoutState},
};
use crate::{
    api::{
        crd::ConfigRollout,
        error::ApiError,
        id::{SourceId, SourceKind},
    },
    client::{ApiClient, kubeconfig::load_config},
};

/// Differs from the operator's, so that `managedFields` distinguishes the writes of a user.
pub const FIELD_MANAGER: &str = "kubectl-configrollout";

pub struct Session {
    pub client: ApiClient,
    pub options: GlobalOptions,
    notes: RefCell<Vec<String>>,
}

impl Session {
    pub fn new(mut options: GlobalOptions) -> Result<Self> {
        options.namespace.take_if(|namespace| namespace.is_empty());
        let selection = KubeConfigOptions {
            context: options.context.clone(),
            cluster: options.cluster.clone(),
            user: options.user.clone(),
        };
        let mut config = load_config(options.kubeconfig.as_deref(), &selection)
            .map_err(format_kubeconfig_error)?;
        if let Some(namespace) = &options.namespace {
            config.default_namespace.clone_from(namespace);
        }
        if options.as_user.is_some() {
            config.auth_info.impersonate.clone_from(&options.as_user);
            config.auth_info.impersonate_groups = Some(options.as_group.clone());
        }
        Ok(Self {
            client: ApiClient::new(config).map_err(format_kubeconfig_error)?,
            options,
            notes: RefCell::default(),
        })
    }

    pub fn get_namespace(&self) -> &str {
        self.client.get_default_namespace()
    }

    pub fn has_structured_output(&self) -> bool {
        matches!(
            self.options.output,
            Some(OutputFormat::Json | OutputFormat::Yaml)
        )
    }

    /// Records that something was skipped or assumed. Notes are printed after the next report.
    pub fn add_note(&self, note: impl Into<String>) {
        let note = note.into();
        let mut notes = self.notes.borrow_mut();
        if !notes.contains(&note) {
            notes.push(note);
        }
    }

    pub fn print_report(&self, report: &impl Render) -> Result<StdoutState> {
        output::print_report(report, self.options.output, &self.notes.take())
    }

    /// Returns the typed API for `namespace`, or for all namespaces if that is `None`.
    pub fn build_api<K>(&self, namespace: Option<&str>) -> Api<K>
    where
        K: Resource<DynamicType = (), Scope = kube::core::NamespaceResourceScope>,
    {
        let client = self.client.to_kube_client();
        match namespace {
            Some(namespace) => Api::namespaced(client, namespace),
            None => Api::all(client),
        }
    }

    /// Returns `None` if the object does not exist.
    pub async fn fetch_object(&self, object: &ObjectRef<'_>) -> Result<Option<Value>, ApiError> {
        let request = object
            .build_request()
            .get(object.name, &GetParams::default())?;
        match self.client.send(request).await {
            Ok(body) => Ok(Some(serde_json::from_slice(&body)?)),
            Err(error) if is_not_found(&error) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Returns the patched object.
    pub async fn patch_object(
        &self,
        object: &ObjectRef<'_>,
        params: &PatchParams,
        patch: &Patch<&Value>,
    ) -> Result<Value, ApiError> {
        let request = object.build_request().patch(object.name, params, patch)?;
        Ok(serde_json::from_slice(&self.client.send(request).await?)?)
    }

    /// Whether the API server serves `resource`. Discovery requires no permission.
    pub async fn is_served(&self, resource: &ApiResource) -> Result<bool, ApiError> {
        let client = self.client.to_kube_client();
        let result = client.list_api_group_resources(&resource.api_version).await;
        match result.map_err(ApiError::from) {
            Ok(group) => Ok(group
                .resources
                .iter()
                .any(|served| served.name == resource.plural)),
            Err(error) if is_not_found(&error) => Ok(false),
            Err(error) => Err(error),
        }
    }

    pub async fn is_crd_installed(&self) -> Result<bool, ApiError> {
        self.is_served(&ApiResource::erase::<ConfigRollout>(&()))
            .await
    }

    /// Returns `None` if the source `id` has no ConfigRollout.
    pub async fn find_config_rollout(
        &self,
        id: &SourceId,
    ) -> Result<Option<ConfigRollout>, ApiError> {
        let api = self.build_api::<ConfigRollout>(Some(self.get_namespace()));
        let config_rollout = api.get_opt(&id.get_config_rollout_name()).await?;
        Ok(config_rollout.filter(|config_rollout| config_rollout.spec.source == *id))
    }

    pub async fn fetch_config_rollout(&self, id: &SourceId) -> Result<ConfigRollout> {
        match self.find_config_rollout(id).await? {
            Some(config_rollout) => Ok(config_rollout),
            None => Err(self.explain_missing_config_rollout(id).await?.into()),
        }
    }

    /// Sends the JSON merge patch `patch` for the ConfigRollout of the source `id`.
    pub async fn patch_config_rollout(
        &self,
        id: &SourceId,
        patch: &Value,
        dry_run: DryRun,
    ) -> Result<(), ApiError> {
        if let Some(params) = build_patch_params(dry_run) {
            self.build_api::<ConfigRollout>(Some(self.get_namespace()))
                .patch(&id.get_config_rollout_name(), &params, &Patch::Merge(patch))
                .await?;
        }
        Ok(())
    }

    /// Returns the error message for a source `id` that has no ConfigRollout.
    pub async fn explain_missing_config_rollout(&self, id: &SourceId) -> Result<String> {
        if !self.is_crd_installed().await? {
            let message = "configrollout is not installed in this cluster; scan, plan and explain \
                work without it";
            return Ok(message.into());
        }
        let namespace = self.get_namespace();
        let source = ObjectRef::from_source(namespace, id);
        if let Ok(None) = self.fetch_object(&source).await {
            return Ok(format!("{id} is not found in namespace {namespace}"));
        }
        let argument = id.to_string().to_lowercase();
        let mut message = format!(
            "{id} is not followed in namespace {namespace}; run `kubectl configrollout enable \
             {argument}`"
        );
        if id.kind == SourceKind::Secret {
            message += ", and run the operator with --secrets";
        }
        Ok(message)
    }
}

/// Identifies an object that is read and written as untyped JSON.
pub struct ObjectRef<'a> {
    resource: ApiResource,
    namespace: &'a str,
    name: &'a str,
}

impl<'a> ObjectRef<'a> {
    pub fn new(resource: ApiResource, namespace: &'a str, name: &'a str) -> Self {
        Self {
            resource,
            namespace,
            name,
        }
    }

    pub fn from_source(namespace: &'a str, id: &'a SourceId) -> Self {
        Self::new(id.kind.to_api_resource(), namespace, &id.name)
    }

    fn build_request(&self) -> Request {
        Request::new(DynamicObject::url_path(
            &self.resource,
            Some(self.namespace),
        ))
    }
}

/// Returns `None` for a client dry run, which sends no write.
pub fn build_patch_params(dry_run: DryRun) -> Option<PatchParams> {
    let params = PatchParams::apply(FIELD_MANAGER);
    match dry_run {
        DryRun::None => Some(params),
        DryRun::Server => Some(params.dry_run()),
        DryRun::Client => None,
    }
}

pub fn is_forbidden(error: &ApiError) -> bool {
    error.get_status_code() == Some(403)
}

pub fn is_not_found(error: &ApiError) -> bool {
    error.get_status_code() == Some(404)
}

/// Keeps the first line of `error`. The other lines of a parse error quote the kubeconfig, which
/// contains credentials.
fn format_kubeconfig_error(error: impl Display) -> String {
    let message = error.to_string();
    let first_line = message.lines().next().unwrap_or_default();
    format!("cannot use the kubeconfig: {first_line}")
}

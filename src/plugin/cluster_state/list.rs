//! Lists the resources that the operator watches, and tolerates the lists that are optional.

use std::{cell::RefCell, time::Duration};

use backon::{ExponentialBuilder, Retryable};
use futures::future::join_all;

use super::{ClusterState, ListDepth};
use crate::{
    api::error::ApiError,
    client::watch::list_objects,
    index::EventContext,
    ledger::EventOrigin,
    model::{
        object::NamespacedObject,
        watch::{ResourceKind, WatchSpec, list_namespaced_specs},
    },
    plugin::{
        Result,
        output::{ListProgress, format_scope},
        session::{Session, is_forbidden, is_not_found},
    },
    state::NamespaceAttempts,
};

const LIST_BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(200))
    .with_max_times(3);

impl ClusterState {
    pub(super) async fn list_resources(
        &mut self,
        session: &Session,
        namespace: Option<&str>,
        depth: ListDepth,
    ) -> Result<()> {
        let specs = self.build_list_specs(namespace, depth);
        let results = self.fill_index(session, &specs).await;
        for (spec, result) in specs.iter().zip(results) {
            if let Err(error) = result {
                self.handle_list_error(session, spec, &error).await?;
            }
        }
        if !self.can_read_secrets {
            self.index.mark_secrets_unlisted();
        }
        Ok(())
    }

    pub fn add_listed_object(&mut self, listed: NamespacedObject) {
        let context = EventContext {
            now: self.now,
            origin: EventOrigin::InitialList,
            is_restored: false,
            is_synced: false,
            is_catching_up: false,
            attempts: &NamespaceAttempts::default(),
            settings: &self.settings,
        };
        self.index.apply(&listed.namespace, listed.object, &context);
    }

    /// Includes Secrets even if the operator does not watch them.
    fn build_list_specs(&self, namespace: Option<&str>, depth: ListDepth) -> Vec<WatchSpec> {
        let mut specs: Vec<_> = list_namespaced_specs(namespace, Some(&self.digest_key)).collect();
        // If every list fails, the error names the first, which should be one that is required.
        specs.sort_by_key(|spec| !matches!(spec.resource, ResourceKind::ConfigMaps));
        if depth == ListDepth::StalenessOnly {
            return specs;
        }
        if self.has_operator {
            specs.push(WatchSpec {
                resource: ResourceKind::ControlConfig,
                namespace: Some(self.settings.own_namespace.as_str().into()),
            });
        }
        if self.settings.list_namespaces().is_empty() {
            specs.push(WatchSpec {
                resource: ResourceKind::Nodes,
                namespace: None,
            });
        }
        specs
    }

    /// Runs the lists concurrently, and returns one result for each of `specs`.
    async fn fill_index(
        &mut self,
        session: &Session,
        specs: &[WatchSpec],
    ) -> Vec<Result<(), ApiError>> {
        let progress = ListProgress::new(specs.len());
        let cluster = RefCell::new(self);
        let add_object = |object| {
            cluster.borrow_mut().add_listed_object(object);
            progress.record_object();
        };
        let list_with_retries = async |spec| {
            let result = (|| list_objects(&session.client, spec, &add_object))
                .retry(LIST_BACKOFF)
                .sleep(tokio::time::sleep)
                // An unreachable API server is reported immediately.
                .when(|error| error.is_transient() && error.get_status_code().is_some())
                .adjust(|error, delay| delay.map(|delay| error.retry_after.unwrap_or(delay)))
                .await;
            progress.record_finished_list();
            result
        };
        join_all(specs.iter().map(list_with_retries)).await
    }

    /// Adds a note if the list of `spec` is optional, and otherwise returns an error.
    async fn handle_list_error(
        &mut self,
        session: &Session,
        spec: &WatchSpec,
        error: &ApiError,
    ) -> Result<()> {
        let resource = &spec.resource;
        if is_missing_crd(session, resource, error).await? {
            return Ok(());
        }
        let plural = resource.get_plural();
        if !is_forbidden(error) {
            return Err(format!("cannot list {plural}: {error}").into());
        }
        let scope = format_scope(spec.namespace.as_deref());
        let denial = format!("you may not list {plural} in {scope}");
        let consequence = match resource {
            // The list of the other Secrets is forbidden too, and adds the note.
            ResourceKind::TokenSecrets => return Ok(()),
            ResourceKind::Secrets(_) => {
                self.can_read_secrets = false;
                if self.settings.follows_secrets() {
                    "Secrets that the operator does not follow were skipped"
                } else {
                    "Secrets were skipped"
                }
            }
            ResourceKind::Nodes => "node pressure was not checked",
            ResourceKind::ControlConfig => "the emergency stop was not checked",
            ResourceKind::ConfigRollouts => "the operator's history was not used",
            ResourceKind::Workloads(kind) | ResourceKind::IntermediateOwners(kind)
                if kind.is_custom_resource || kind.runs_to_completion =>
            {
                "only their running Pods were evaluated"
            }
            _ => return Err(format!("{denial}; the default role `view` is enough").into()),
        };
        session.add_note(format!("{denial}, so {consequence}"));
        Ok(())
    }
}

/// Whether a list of `resource` failed with `error` because its CRD is not installed.
async fn is_missing_crd(
    session: &Session,
    resource: &ResourceKind,
    error: &ApiError,
) -> Result<bool, ApiError> {
    let is_custom_resource = match resource {
        ResourceKind::ConfigRollouts => true,
        ResourceKind::Workloads(kind) => kind.is_custom_resource,
        _ => false,
    };
    if !is_custom_resource {
        return Ok(false);
    }
    // Authorization comes first, so a resource that does not exist may be forbidden too.
    if is_forbidden(error) {
        return Ok(!session.is_served(&resource.to_api_resource()).await?);
    }
    Ok(is_not_found(error))
}

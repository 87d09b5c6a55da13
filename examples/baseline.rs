//! The benchmark's baseline: a minimal program on the same libraries as the operator, with no
//! reconciliation logic and no status.
//!
//! - `baseline patch NAMESPACE` watches ConfigMaps, and immediately patches the objects that their
//!   keys `deployments` and `pods` list.
//! - `baseline index` keeps a few fields of each ConfigMap, Secret, Deployment and Pod in memory.
//!
//! Both modes print `synced` after the initial lists.

use std::collections::HashMap;
use std::fmt::Debug;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Pod, Secret};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{Patch, PatchParams};
use kube::runtime::watcher::{Config, Event, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

const CONCURRENT_PATCH_COUNT: usize = 16;
const PAGE_SIZE: u32 = 100;

#[expect(dead_code, reason = "only its memory usage is measured")]
struct EntryDigest {
    key: u64,
    value: u64,
}

#[expect(dead_code, reason = "only its memory usage is measured")]
struct PodTimes {
    created_at: Option<Time>,
    started_at: Option<Time>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let client = Client::try_default().await.unwrap();
    match &std::env::args().collect::<Vec<_>>()[1..] {
        [mode, namespace] if mode == "patch" => run_patch_mode(client, namespace).await,
        [mode] if mode == "index" => run_index_mode(client).await,
        _ => panic!("usage: baseline patch NAMESPACE | baseline index"),
    }
}

async fn run_patch_mode(client: Client, namespace: &str) {
    let deployments = Api::<Deployment>::namespaced(client.clone(), namespace);
    let pods = Api::<Pod>::namespaced(client.clone(), namespace);
    let config_maps = Api::<ConfigMap>::namespaced(client, namespace);
    let mut events = watcher(config_maps, Config::default()).boxed();
    while let Some(event) = events.try_next().await.unwrap() {
        match event {
            Event::InitDone => eprintln!("synced"),
            Event::Apply(source) => {
                let annotations = json!({"baseline": source.resource_version()});
                let pod_patch = json!({"metadata": {"annotations": annotations}});
                let data = source.data.unwrap_or_default();
                if let Some(names) = data.get("deployments") {
                    let deployment_patch = json!({"spec": {"template": pod_patch}});
                    patch_objects(&deployments, names, deployment_patch).await;
                }
                if let Some(names) = data.get("pods") {
                    patch_objects(&pods, names, pod_patch).await;
                }
            }
            _ => {}
        }
    }
}

/// `names` is a comma-separated list.
async fn patch_objects<K>(api: &Api<K>, names: &str, patch: Value)
where
    K: Resource + Clone + DeserializeOwned + Debug,
{
    let params = PatchParams::default();
    let patch = Patch::Merge(patch);
    stream::iter(names.split(','))
        .for_each_concurrent(CONCURRENT_PATCH_COUNT, async |name| {
            api.patch_metadata(name, &params, &patch).await.unwrap();
        })
        .await;
}

/// Lists the kinds sequentially, so that at most one page is in memory. Never returns.
async fn run_index_mode(client: Client) {
    let _config_maps = build_index(&client, |source: ConfigMap| hash_entries(source.data)).await;
    let _secrets = build_index(&client, |source: Secret| {
        let entries = source
            .data
            .map(|data| data.into_iter().map(|(key, bytes)| (key, bytes.0)));
        hash_entries(entries)
    })
    .await;
    let _deployments =
        build_index(&client, |workload: Deployment| workload.metadata.generation).await;
    let _pods = build_index(&client, |pod: Pod| PodTimes {
        created_at: pod.metadata.creation_timestamp,
        started_at: pod.status.and_then(|status| status.start_time),
    })
    .await;
    eprintln!("synced");
    std::future::pending().await
}

/// Lists all objects of kind `K`, and maps each `namespace/name` to the result of `summarize`.
async fn build_index<K, V>(client: &Client, summarize: impl Fn(K) -> V) -> HashMap<Box<str>, V>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let api = Api::<K>::all(client.clone());
    let mut events = watcher(api, Config::default().page_size(PAGE_SIZE)).boxed();
    let mut index = HashMap::new();
    loop {
        match events.try_next().await.unwrap() {
            Some(Event::InitApply(object)) => {
                let namespace = object.namespace().unwrap_or_default();
                let key = format!("{namespace}/{}", object.name_any());
                index.insert(key.into(), summarize(object));
            }
            Some(Event::Init) => {}
            _ => return index,
        }
    }
}

fn hash_entries(data: Option<impl IntoIterator<Item = (String, impl Hash)>>) -> Box<[EntryDigest]> {
    let hasher = BuildHasherDefault::<DefaultHasher>::default();
    data.into_iter()
        .flatten()
        .map(|(key, value)| EntryDigest {
            key: hasher.hash_one(key),
            value: hasher.hash_one(value),
        })
        .collect()
}

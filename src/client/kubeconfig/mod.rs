//! Loads the client configuration by kubectl's rules.
//!
//! kube's own loader has other proxy rules, and fails on a `NO_PROXY` that kubectl accepts, such as
//! one with a trailing comma. It has no option to ignore the environment, so this module builds the
//! [`Config`] itself.

mod oidc;
mod proxy;

use std::path::Path;

use kube::{
    Config,
    config::{
        AuthInfo, Cluster, Context, ExecAuthCluster, KubeConfigOptions, Kubeconfig, KubeconfigError,
    },
};

use self::proxy::ProxyEnvironment;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Only the first line is shown: a parser's further lines quote the file, which contains
    /// credentials.
    #[error("{}", .0.to_string().lines().next().unwrap_or_default())]
    Kubeconfig(#[from] KubeconfigError),
    #[error("the oidc id-token has expired, and kubectl could not refresh it: {0}")]
    TokenRefresh(String),
}

/// Loads the kubeconfig at `path`, or else from `KUBECONFIG` or `~/.kube/config`. If that has no
/// current context, and neither `path` nor `options.context` is set, falls back to the Pod's
/// service account, which uses no proxy.
///
/// Blocks while kubectl refreshes an expired `oidc` token.
pub fn load_config(path: Option<&Path>, options: &KubeConfigOptions) -> Result<Config, Error> {
    let read_config = || {
        build_config(
            &read_kubeconfig(path)?,
            options,
            &ProxyEnvironment::from_env(),
        )
    };
    let config = match read_config() {
        Ok(config) => config,
        Err(error) if path.is_none() && options.context.is_none() && is_unconfigured(&error) => {
            return Config::incluster().map_err(|_| error.into());
        }
        Err(error) => return Err(error.into()),
    };
    if oidc::needs_refresh(&config.auth_info, jiff::Timestamp::now()) {
        oidc::refresh_token(path, options).map_err(Error::TokenRefresh)?;
        return Ok(read_config()?);
    }
    Ok(config)
}

fn is_unconfigured(error: &KubeconfigError) -> bool {
    matches!(
        error,
        KubeconfigError::FindPath
            | KubeconfigError::ReadConfig(..)
            | KubeconfigError::CurrentContextNotSet
    )
}

fn read_kubeconfig(path: Option<&Path>) -> Result<Kubeconfig, KubeconfigError> {
    if let Some(path) = path {
        return Kubeconfig::read_from(path);
    }
    // kubectl skips the files in `KUBECONFIG` that do not exist.
    let path_list = std::env::var_os("KUBECONFIG").unwrap_or_default();
    let paths: Vec<_> = std::env::split_paths(&path_list)
        .filter(|path| path.exists())
        .collect();
    if paths.is_empty() {
        return Kubeconfig::read();
    }
    let mut merged = Kubeconfig::default();
    for path in paths {
        merged = merged.merge(Kubeconfig::read_from(path)?)?;
    }
    Ok(merged)
}

fn build_config(
    kubeconfig: &Kubeconfig,
    options: &KubeConfigOptions,
    environment: &ProxyEnvironment,
) -> Result<Config, KubeconfigError> {
    let context = find_context(kubeconfig, options)?;
    let cluster = find_cluster(
        kubeconfig,
        options.cluster.as_ref().unwrap_or(&context.cluster),
    )?;
    let user_name = options.user.as_ref().or(context.user.as_ref());

    let server = cluster
        .server
        .as_ref()
        .ok_or(KubeconfigError::MissingClusterUrl)?;
    let mut config = Config::new(server.parse().map_err(KubeconfigError::ParseClusterUrl)?);
    if let Some(namespace) = &context.namespace
        && !namespace.is_empty()
    {
        config.default_namespace.clone_from(namespace);
    }
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or(false);
    config.disable_compression = cluster.disable_compression.unwrap_or(false);
    config.tls_server_name.clone_from(&cluster.tls_server_name);
    if let Some(user) = user_name.and_then(|name| find_user(kubeconfig, name)) {
        config.auth_info = user.clone();
    }
    // `NO_PROXY` does not apply to the kubeconfig's `proxy-url`.
    config.proxy_url = match cluster.proxy_url.as_deref() {
        None | Some("") => environment.select_proxy(&config.cluster_url),
        Some(url) => Some(url.parse().map_err(KubeconfigError::ParseProxyUrl)?),
    };

    // This conversion reads the certificate authority from whichever of its two fields is set.
    let cluster_info = ExecAuthCluster::try_from(cluster)?;
    if let Some(bundle) = &cluster_info.certificate_authority_data {
        let blocks = pem::parse_many(bundle).map_err(KubeconfigError::ParseCertificates)?;
        let certificates = blocks
            .into_iter()
            .filter(|block| block.tag() == "CERTIFICATE");
        config.root_cert = Some(certificates.map(pem::Pem::into_contents).collect());
    }
    if let Some(exec) = &mut config.auth_info.exec
        && exec.provide_cluster_info
    {
        exec.cluster = Some(cluster_info);
    }
    Ok(config)
}

fn find_context<'a>(
    kubeconfig: &'a Kubeconfig,
    options: &KubeConfigOptions,
) -> Result<&'a Context, KubeconfigError> {
    let name = options
        .context
        .as_ref()
        .or(kubeconfig.current_context.as_ref());
    let name = name
        .filter(|name| !name.is_empty())
        .ok_or(KubeconfigError::CurrentContextNotSet)?;
    let entry = kubeconfig.contexts.iter().find(|entry| entry.name == *name);
    entry
        .and_then(|entry| entry.context.as_ref())
        .ok_or_else(|| KubeconfigError::LoadContext(name.clone()))
}

fn find_cluster<'a>(
    kubeconfig: &'a Kubeconfig,
    name: &str,
) -> Result<&'a Cluster, KubeconfigError> {
    let entry = kubeconfig.clusters.iter().find(|entry| entry.name == name);
    entry
        .and_then(|entry| entry.cluster.as_ref())
        .ok_or_else(|| KubeconfigError::LoadClusterOfContext(name.into()))
}

fn find_user<'a>(kubeconfig: &'a Kubeconfig, name: &str) -> Option<&'a AuthInfo> {
    let entry = kubeconfig
        .auth_infos
        .iter()
        .find(|entry| entry.name == name)?;
    entry.auth_info.as_ref()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn proxy_url_overrides_the_environment_and_ignores_no_proxy() {
        let kubeconfig = Kubeconfig::from_yaml(
            "current-context: a\ncontexts: [{name: a, context: {cluster: plain}}]\nclusters:\n\
             - {name: plain, cluster: {server: 'https://api.test'}}\n\
             - {name: proxied, cluster: {server: 'https://api.test', \
             proxy-url: 'socks5://own.test:1080'}}\n",
        )
        .unwrap();
        for (cluster, no_proxy, expected) in [
            ("plain", "", Some("http://env.test:3128/")),
            ("plain", "*", None),
            ("proxied", "", Some("socks5://own.test:1080/")),
            ("proxied", "*", Some("socks5://own.test:1080/")),
        ] {
            let environment = ProxyEnvironment {
                https_proxy: "env.test:3128".into(),
                no_proxy: no_proxy.into(),
                ..ProxyEnvironment::default()
            };
            let options = KubeConfigOptions {
                cluster: Some(cluster.into()),
                ..KubeConfigOptions::default()
            };
            let proxy_url = build_config(&kubeconfig, &options, &environment)
                .unwrap()
                .proxy_url;
            assert_eq!(
                proxy_url.map(|url| url.to_string()).as_deref(),
                expected,
                "{cluster}, NO_PROXY={no_proxy}"
            );
        }
    }
}

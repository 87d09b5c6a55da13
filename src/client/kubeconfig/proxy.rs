//! Selects a proxy from the environment by the rules of Go's `httpproxy`, which kubectl uses.
//!
//! hyper-util's matcher follows curl instead: it proxies loopback addresses, and matches neither
//! `host:port` nor `*.domain` in `NO_PROXY`.

use std::net::IpAddr;

use http::Uri;
use ipnet::IpNet;

#[derive(Default)]
pub struct ProxyEnvironment {
    pub http_proxy: String,
    pub https_proxy: String,
    pub no_proxy: String,
}

/// The API server's address.
struct Endpoint {
    /// In lower case, without the brackets of an IPv6 address.
    host: String,
    ip: Option<IpAddr>,
    port: u16,
}

impl ProxyEnvironment {
    pub fn from_env() -> Self {
        Self {
            http_proxy: read_variable("HTTP_PROXY"),
            https_proxy: read_variable("HTTPS_PROXY"),
            no_proxy: read_variable("NO_PROXY"),
        }
    }

    /// Returns `None` for a direct connection to `server`. A proxy that is not a URL is ignored, as
    /// in Go.
    pub fn select_proxy(&self, server: &Uri) -> Option<Uri> {
        let is_plain_http = server.scheme_str() == Some("http");
        let proxy = if is_plain_http {
            &self.http_proxy
        } else {
            &self.https_proxy
        };
        let host = strip_brackets(server.host()?).to_lowercase();
        let port = server
            .port_u16()
            .unwrap_or(if is_plain_http { 80 } else { 443 });
        let endpoint = Endpoint {
            ip: parse_ip(&host),
            host,
            port,
        };
        if proxy.is_empty() || endpoint.is_loopback() {
            return None;
        }
        if self
            .no_proxy
            .split(',')
            .any(|entry| endpoint.matches_no_proxy(&entry.trim().to_lowercase()))
        {
            return None;
        }
        if proxy.contains("://") {
            proxy.parse().ok()
        } else {
            format!("http://{proxy}").parse().ok()
        }
    }
}

impl Endpoint {
    fn is_loopback(&self) -> bool {
        self.host == "localhost" || self.ip.is_some_and(|ip| ip.is_loopback())
    }

    fn matches_no_proxy(&self, entry: &str) -> bool {
        if entry == "*" {
            return true;
        }
        if let Ok(network) = entry.parse::<IpNet>() {
            return self.ip.is_some_and(|ip| network.contains(&ip));
        }
        // The colons of a bare IPv6 address do not introduce a port.
        let host = match entry.rsplit_once(':') {
            Some((host, port)) if parse_ip(entry).is_none() => {
                if !port.is_empty() && port != self.port.to_string() {
                    return false;
                }
                strip_brackets(host)
            }
            _ => entry,
        };
        if self.ip.is_some() || host.is_empty() {
            return self.ip.is_some() && self.ip == parse_ip(host);
        }
        // `.corp.com` and `*.corp.com` match subdomains only; `corp.com` also matches itself.
        match host.strip_prefix("*.").or(host.strip_prefix('.')) {
            Some(domain) => self.host.ends_with(&format!(".{domain}")),
            None => self.host == host || self.host.ends_with(&format!(".{host}")),
        }
    }
}

/// Reads `name`, or its lower-case form if `name` is unset or empty.
fn read_variable(name: &str) -> String {
    match std::env::var(name) {
        Ok(value) if !value.is_empty() => value,
        _ => std::env::var(name.to_lowercase()).unwrap_or_default(),
    }
}

fn strip_brackets(host: &str) -> &str {
    host.trim_start_matches('[').trim_end_matches(']')
}

fn parse_ip(text: &str) -> Option<IpAddr> {
    text.parse::<IpAddr>().ok().map(|ip| ip.to_canonical())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loopback_and_no_proxy_entries_bypass_the_proxy_as_in_go() {
        for (server, no_proxy, expected_proxied) in [
            ("127.0.0.1:6443", "", false),
            ("127.8.0.1", "", false),
            ("[::1]:6443", "", false),
            ("localhost:6443", "", false),
            ("api.corp.test", "", true),
            ("api.corp.test", "a,", true),
            ("api.corp.test", ",, :443 ,[,10.0.0.0/99", true),
            ("api.corp.test", "a, * ", false),
            ("api.corp.test", "corp.test", false),
            ("API.corp.test", "a, api.CORP.test ,", false),
            ("api.corp.test", "orp.test", true),
            ("api.corp.test", ".corp.test", false),
            ("api.corp.test", "*.corp.test", false),
            ("corp.test", ".corp.test,*.corp.test", true),
            ("api.corp.test", "corp.test:443", false),
            ("api.corp.test:6443", "corp.test:443", true),
            ("api.corp.test", "https://api.corp.test", true),
            ("10.1.2.3", "10.0.0.0/8", false),
            ("10.1.2.3", "10.0.0.0/16,.2.3,2.3", true),
            ("10.1.2.3:6443", "10.1.2.3", false),
            ("10.1.2.3:6443", "10.1.2.3:6443", false),
            ("10.1.2.3:6443", "10.1.2.3:443", true),
            ("[fd00::1]:6443", "fd00:0::1", false),
            ("[fd00::1]:6443", "[fd00::1]:6443", false),
            ("[fd00::1]:6443", "fd00::/8", false),
            ("[fd00::1]:6443", "fd00::2,[fd00::1]:443", true),
        ] {
            let environment = ProxyEnvironment {
                https_proxy: "proxy.test".into(),
                no_proxy: no_proxy.into(),
                ..Default::default()
            };
            let proxy = environment.select_proxy(&format!("https://{server}").parse().unwrap());
            assert_eq!(
                proxy.is_some(),
                expected_proxied,
                "{server} with NO_PROXY={no_proxy}"
            );
        }
    }

    #[test]
    fn the_server_scheme_selects_the_variable_and_the_proxy_scheme_defaults_to_http() {
        for (server, http_proxy, https_proxy, expected) in [
            (
                "https://api.test",
                "",
                "host:3128",
                Some("http://host:3128/"),
            ),
            (
                "https://api.test",
                "",
                "user:p%40ss@host:3128",
                Some("http://user:p%40ss@host:3128/"),
            ),
            (
                "https://api.test",
                "",
                "socks5://host:1080",
                Some("socks5://host:1080/"),
            ),
            ("https://api.test", "", "not a URL", None),
            ("https://api.test", "host:3128", "", None),
            ("http://api.test", "", "host:3128", None),
            (
                "http://api.test",
                "host:3128",
                "",
                Some("http://host:3128/"),
            ),
        ] {
            let environment = ProxyEnvironment {
                http_proxy: http_proxy.into(),
                https_proxy: https_proxy.into(),
                no_proxy: String::new(),
            };
            let proxy = environment.select_proxy(&server.parse().unwrap());
            assert_eq!(
                proxy.map(|url| url.to_string()).as_deref(),
                expected,
                "{server}, {http_proxy}, {https_proxy}"
            );
        }
    }
}

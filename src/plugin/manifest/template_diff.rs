//! Compares Pod templates as the API server stores them, with defaults applied.

use serde_json::{Map, Value, json};

use crate::api::kind::WorkloadKind;

/// Whether two versions of a workload have different Pod templates once both are defaulted.
pub fn has_template_change(kind: &WorkloadKind, before: &Value, after: &Value) -> bool {
    let get_template = |workload: &Value| {
        let path = kind.template_path.iter();
        normalize_value(path.fold(workload, |parent, field| &parent[field]), "")
    };
    get_template(before) != get_template(after)
}

/// Returns the value of `field` without empty and default values, and with quantities as numbers.
fn normalize_value(value: &Value, field: &str) -> Value {
    match (value, field) {
        // These have user-defined keys, and an empty string is a value.
        (Value::Object(_), "labels" | "annotations" | "nodeSelector" | "matchLabels") => {
            value.clone()
        }
        (Value::Object(quantities), "limits" | "requests" | "overhead") => quantities
            .iter()
            .map(|(name, quantity)| (name.clone(), normalize_quantity(quantity)))
            .collect(),
        (_, "sizeLimit" | "divisor") => normalize_quantity(value),
        (Value::Object(fields), _) => {
            let mut normalized = Map::new();
            for (key, child) in fields {
                let child = normalize_value(child, key);
                if !is_default(key, &child, value) {
                    normalized.insert(key.clone(), child);
                }
            }
            Value::Object(normalized)
        }
        (Value::Array(items), _) => items.iter().map(|item| normalize_value(item, "")).collect(),
        _ => value.clone(),
    }
}

/// Whether the API server stores the same template with and without `field: value` in `parent`.
fn is_default(field: &str, value: &Value, parent: &Value) -> bool {
    match (field, value) {
        (_, Value::Null) => true,
        (_, Value::String(text)) if text.is_empty() => true,
        (_, Value::Array(items)) => items.is_empty(),
        // A container's `securityContext` is a pointer without a default, so `{}` is stored.
        ("securityContext", Value::Object(_)) if parent.get("containers").is_none() => false,
        (_, Value::Object(fields)) => fields.is_empty(),
        ("hostNetwork" | "hostPID" | "hostIPC" | "stdin" | "stdinOnce" | "tty" | "readOnly", _) => {
            value == false
        }
        ("hostPort" | "initialDelaySeconds", _) => value == 0,
        ("divisor", _) => value == 0.0,
        ("timeoutSeconds" | "successThreshold", _) => value == 0 || value == 1,
        ("periodSeconds", _) => value == 0 || value == 10,
        ("failureThreshold", _) => value == 0 || value == 3,
        ("terminationGracePeriodSeconds", _) => value == 30 && parent.get("containers").is_some(),
        ("defaultMode", _) => value == 0o644,
        ("expirationSeconds", _) => value == 3600,
        ("apiVersion", _) => value == "v1",
        ("protocol", _) => value == "TCP",
        ("scheme", _) => value == "HTTP",
        ("restartPolicy", _) => value == "Always" && parent.get("containers").is_some(),
        ("dnsPolicy", _) => value == "ClusterFirst",
        ("schedulerName", _) => value == "default-scheduler",
        ("terminationMessagePath", _) => value == "/dev/termination-log",
        ("terminationMessagePolicy", _) => value == "File",
        ("imagePullPolicy", _) => {
            value == get_default_pull_policy(parent["image"].as_str().unwrap_or_default())
        }
        _ => false,
    }
}

fn get_default_pull_policy(image: &str) -> &'static str {
    let name = image.rsplit('/').next().unwrap_or_default();
    let without_digest = name.split('@').next().unwrap_or_default();
    if without_digest.ends_with(":latest") || !name.contains(':') {
        "Always"
    } else {
        "IfNotPresent"
    }
}

/// Returns a quantity in thousandths, so that `0.5` equals `500m`, and `1Gi` equals `1024Mi`.
fn normalize_quantity(quantity: &Value) -> Value {
    let text = quantity
        .as_str()
        .map_or_else(|| quantity.to_string(), String::from);
    let number = text.trim_end_matches(|character: char| character.is_ascii_alphabetic());
    let suffix = &text[number.len()..];
    let decimal_exponent = ["m", "", "k", "M", "G", "T", "P", "E"]
        .iter()
        .position(|known| *known == suffix);
    let binary_exponent = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]
        .iter()
        .position(|known| *known == suffix);
    let multiplier = match (decimal_exponent, binary_exponent) {
        (Some(exponent), _) => 1000_f64.powi(exponent as i32),
        (_, Some(exponent)) => 1024_f64.powi(exponent as i32) * 1000.0,
        _ => return quantity.clone(),
    };
    number.parse::<f64>().map_or_else(
        |_| quantity.clone(),
        |number| json!((number * multiplier).round()),
    )
}

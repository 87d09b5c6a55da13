//! Warnings about Reloader annotations that have no effect.

use super::keys::{CONFIG_MAPS, ROLLOUT_STRATEGY, SECRETS, SUPPORTED_KEYS, is_policy_key};
use crate::{
    policy::{reader::MAX_QUOTED_LENGTH, values::split_list},
    text::sanitize_and_truncate,
};

pub fn check_annotation(key: &str, value: &str) -> Option<String> {
    if SUPPORTED_KEYS.contains(&key) {
        return check_source_list(key, value);
    }
    if !is_policy_key(key) {
        return None;
    }
    let cause = match key {
        ROLLOUT_STRATEGY if value.trim() == "restart" => return None,
        ROLLOUT_STRATEGY => {
            "an Argo Rollout is restarted through spec.restartAt, without its canary".into()
        }
        _ if key.starts_with("secretproviderclass") => {
            "CSI volumes are not read; follow a synced Secret".into()
        }
        _ => {
            let nearest_key = SUPPORTED_KEYS
                .into_iter()
                .min_by_key(|supported_key| strsim::damerau_levenshtein(supported_key, key))?;
            format!("the nearest known is {nearest_key}")
        }
    };
    Some(format!(
        "{} has no effect: {cause}",
        sanitize_and_truncate(key, 100)
    ))
}

/// Warns of the first entry in a reload or exclude list that cannot match the name of any source.
fn check_source_list(key: &str, value: &str) -> Option<String> {
    let is_exclude_list = [CONFIG_MAPS.exclude, SECRETS.exclude].contains(&key);
    if !is_exclude_list && ![CONFIG_MAPS.reload, SECRETS.reload].contains(&key) {
        return None;
    }
    for entry in split_list(value) {
        let is_regex = entry.contains(|character| r"\^$*+?()[]{}|".contains(character));
        let is_name = entry
            .bytes()
            .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'));
        // A slash in a character class, as in `[^/]+`, does not separate a namespace.
        let has_namespace = entry
            .split('[')
            .next()
            .is_some_and(|prefix| prefix.contains('/'));
        let cause = if has_namespace {
            "use the name alone; only sources in the workload's own namespace are followed"
        } else if is_regex && is_exclude_list {
            "this list takes names, not regular expressions"
        } else if !is_regex && !is_name {
            "a name has only lower-case letters, digits, - and ."
        } else {
            continue;
        };
        return Some(format!(
            "{key} has \"{}\", which matches no source: {cause}",
            sanitize_and_truncate(entry, MAX_QUOTED_LENGTH)
        ));
    }
    None
}

//! Reloader's annotations, which apply with `--reloader-annotations`.

mod keys;
#[cfg(test)]
mod tests;
mod warnings;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use regex_lite::{Regex, RegexBuilder};

pub(super) use self::keys::is_policy_key;
use self::keys::{AUTO, CONFIG_MAPS, IGNORE, MATCH, PAUSE_PERIOD, SEARCH, SECRETS, SourceKindKeys};
use super::{
    is_user_source,
    reader::{AnnotationReader, MAX_QUOTED_LENGTH},
    values::{parse_bool, split_list},
};
use crate::{
    api::id::{SourceId, SourceKind},
    text::sanitize_and_truncate,
    time::parse_duration,
};

/// The limit for one annotation. Each regular expression is compiled, and matched against every
/// source in the namespace.
const MAX_REGEXES: usize = 32;
const MAX_COMPILED_REGEX_BYTES: usize = 1 << 15;

/// The value of `--reloader-annotations`.
#[derive(Clone, Copy)]
pub enum ReloaderSupport {
    Enabled,
    Disabled,
}

#[derive(Debug, Default)]
pub struct ReloaderPolicy {
    config_maps: SelectionRules,
    secrets: SelectionRules,
    /// The `match` annotation of a source.
    is_search_match: bool,
    pub ignore: bool,
    pub pause_period: Option<Duration>,
    /// One message for each invalid value.
    pub errors: Vec<String>,
    /// One message for each annotation that has no effect.
    pub warnings: Vec<String>,
}

/// Which sources of one kind a workload selects. Each field has the name of its annotation.
#[derive(Debug, Default)]
struct SelectionRules {
    auto: Option<bool>,
    search: bool,
    reload: Vec<NamePattern>,
    exclude: Vec<String>,
}

/// An entry of a reload list.
#[derive(Debug)]
enum NamePattern {
    Exact(String),
    Regex(Regex),
}

impl ReloaderPolicy {
    /// `inherited_keys` are the keys of `annotations` that come from a workload's Pod template.
    pub(super) fn from_annotations(
        annotations: &BTreeMap<String, String>,
        inherited_keys: &BTreeSet<String>,
    ) -> Self {
        if !annotations.keys().any(|key| is_policy_key(key)) {
            return Self::default();
        }
        let mut reader = AnnotationReader::new(annotations, "");
        Self {
            config_maps: SelectionRules::parse(&mut reader, &CONFIG_MAPS, inherited_keys),
            secrets: SelectionRules::parse(&mut reader, &SECRETS, inherited_keys),
            is_search_match: parse_trigger(&mut reader, MATCH).unwrap_or_default(),
            ignore: parse_unless_blank(&mut reader, IGNORE, parse_bool).unwrap_or_default(),
            pause_period: parse_unless_blank(&mut reader, PAUSE_PERIOD, parse_duration),
            errors: reader.errors,
            warnings: annotations
                .iter()
                .filter_map(|(key, value)| warnings::check_annotation(key, value))
                .collect(),
        }
    }

    fn get_rules(&self, kind: SourceKind) -> &SelectionRules {
        match kind {
            SourceKind::ConfigMap => &self.config_maps,
            SourceKind::Secret => &self.secrets,
        }
    }

    /// Whether this workload's `auto` or `search` selects the source `id`, provided that the
    /// workload refers to it.
    pub fn selects_source(&self, id: &SourceId, source_policy: &Self) -> bool {
        let rules = self.get_rules(id.kind);
        rules.auto == Some(true) || (rules.search && source_policy.is_search_match)
    }

    /// `auto: "false"` excludes a workload from `--follow-all`, as it does from Reloader's
    /// `--auto-reload-all`.
    pub fn disables_auto(&self, id: &SourceId) -> bool {
        self.get_rules(id.kind).auto == Some(false)
    }

    pub fn excludes_source(&self, id: &SourceId) -> bool {
        self.get_rules(id.kind)
            .exclude
            .iter()
            .any(|name| **name == *id.name)
    }

    /// Whether this workload's reload list matches `id`, whether or not the workload refers to it.
    pub fn lists_source(&self, id: &SourceId) -> bool {
        self.get_rules(id.kind)
            .reload
            .iter()
            .any(|pattern| match pattern {
                NamePattern::Exact(name) => **name == *id.name,
                NamePattern::Regex(regex) => is_user_source(id) && regex.is_match(&id.name),
            })
    }

    /// The sources that the reload lists name exactly.
    pub fn list_named_sources(&self) -> impl Iterator<Item = SourceId> {
        [SourceKind::ConfigMap, SourceKind::Secret]
            .into_iter()
            .flat_map(move |kind| {
                let patterns = self.get_rules(kind).reload.iter();
                patterns.filter_map(move |pattern| match pattern {
                    NamePattern::Exact(name) => Some(SourceId::new(kind, name.as_str())),
                    NamePattern::Regex(_) => None,
                })
            })
    }

    /// Whether a reload list has a regular expression.
    pub fn has_regex(&self) -> bool {
        let mut patterns = self.config_maps.reload.iter().chain(&self.secrets.reload);
        patterns.any(|pattern| matches!(pattern, NamePattern::Regex(_)))
    }
}

impl SelectionRules {
    fn parse(
        reader: &mut AnnotationReader,
        keys: &SourceKindKeys,
        inherited_keys: &BTreeSet<String>,
    ) -> Self {
        let annotations = reader.annotations;
        // Reloader reads the Pod template only if the workload has no trigger for this source kind.
        let has_own_trigger = [AUTO, SEARCH, keys.auto, keys.reload]
            .into_iter()
            .any(|key| annotations.contains_key(key) && !inherited_keys.contains(key));
        let is_effective = |key: &str| !(has_own_trigger && inherited_keys.contains(key));
        let get_list = |key: &str| match annotations.get(key) {
            Some(list) if is_effective(key) => list.as_str(),
            _ => "",
        };
        let mut get_trigger = |key: &str| {
            if is_effective(key) {
                parse_trigger(reader, key)
            } else {
                None
            }
        };
        Self {
            auto: get_trigger(AUTO).max(get_trigger(keys.auto)),
            search: get_trigger(SEARCH).unwrap_or_default(),
            reload: parse_reload_list(keys.reload, get_list(keys.reload), &mut reader.errors),
            exclude: split_list(get_list(keys.exclude))
                .map(str::to_owned)
                .collect(),
        }
    }
}

/// Returns the valid entries even if another is invalid, so that their ConfigRollouts report the
/// error.
fn parse_reload_list(key: &str, list: &str, errors: &mut Vec<String>) -> Vec<NamePattern> {
    let is_name = |entry: &&str| {
        entry
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte))
    };
    let (names, regexes): (Vec<_>, Vec<_>) = split_list(list).partition(is_name);
    let mut patterns: Vec<_> = names
        .into_iter()
        .map(|name| NamePattern::Exact(name.to_owned()))
        .collect();
    if regexes.len() > MAX_REGEXES {
        errors.push(format!(
            "{key} has {} regular expressions: use up to {MAX_REGEXES}",
            regexes.len()
        ));
        return patterns;
    }
    for entry in regexes {
        match compile_regex(entry) {
            Ok(regex) => patterns.push(NamePattern::Regex(regex)),
            Err(error) => errors.push(format!(
                "{key} has \"{}\": use names or regular expressions, separated by commas ({error})",
                sanitize_and_truncate(entry, MAX_QUOTED_LENGTH)
            )),
        }
    }
    patterns
}

/// Compiles a regular expression that must match a whole name.
fn compile_regex(entry: &str) -> Result<Regex, regex_lite::Error> {
    // Reloader prepends `^`, which a leading `*` makes optional, so any prefix matches.
    let wildcard = if entry.starts_with('*') { "." } else { "" };
    RegexBuilder::new(&format!("^(?:{wildcard}{entry})$"))
        .size_limit(MAX_COMPILED_REGEX_BYTES)
        .build()
}

/// Treats a blank value as missing, since Helm charts render an unset value as an empty string.
fn parse_unless_blank<T>(
    reader: &mut AnnotationReader,
    key: &str,
    parse: fn(&str) -> Result<T, String>,
) -> Option<T> {
    if reader.annotations.get(key)?.trim().is_empty() {
        return None;
    }
    reader.parse_value(key, parse)
}

/// An invalid value counts as `true`, so that the ConfigRollouts of the selected sources report the
/// error. The error blocks restarts.
fn parse_trigger(reader: &mut AnnotationReader, key: &str) -> Option<bool> {
    let error_count = reader.errors.len();
    let value = parse_unless_blank(reader, key, parse_bool);
    if reader.errors.len() > error_count {
        return Some(true);
    }
    value
}

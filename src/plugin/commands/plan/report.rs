//! The output of `plan`: the changed keys of each source, and the outcome for each workload.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Serialize, Serializer, ser::SerializeStruct};
use serde_json::Value;

use crate::{
    api::id::SourceId,
    intern::Name,
    plugin::{
        commands::preview::render_outcomes,
        manifest::{SourceManifest, iter_string_map},
        output::{Render, Style, TextBuffer, pluralize},
        simulation::Outcome,
    },
    text::format_truncated_list,
};

/// How many changed keys of a source are listed without `-o wide`.
const MAX_LISTED_KEYS: usize = 20;

#[derive(Default)]
pub struct PlanReport {
    pub namespaces: Vec<NamespacePlan>,
}

pub struct NamespacePlan {
    pub namespace: Name,
    pub sources: Vec<SourceDiff>,
    pub outcomes: Vec<Outcome>,
}

/// The keys that an apply changes in one source.
#[derive(Serialize)]
pub struct SourceDiff {
    namespace: Name,
    pub source: SourceId,
    #[serde(rename = "created")]
    is_created: bool,
    #[serde(rename = "followed")]
    pub is_followed: bool,
    added: Vec<String>,
    changed: Vec<String>,
    removed: Vec<String>,
    /// The keys that the manifests omit and the apply does not remove.
    kept: Vec<String>,
}

/// A value of a source. Moving it between `data` and `binaryData` counts as a change.
#[derive(PartialEq)]
struct DataValue<'a> {
    field: &'static str,
    text: &'a str,
}

impl PlanReport {
    pub fn list_outcomes(&self) -> impl Iterator<Item = &Outcome> {
        self.namespaces.iter().flat_map(|plan| &plan.outcomes)
    }

    fn list_sources(&self) -> impl Iterator<Item = &SourceDiff> {
        self.namespaces.iter().flat_map(|plan| &plan.sources)
    }
}

/// The JSON has two flat lists, whose items name their namespace.
impl Serialize for PlanReport {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_struct("PlanReport", 2)?;
        fields.serialize_field("sources", &Vec::from_iter(self.list_sources()))?;
        fields.serialize_field("workloads", &Vec::from_iter(self.list_outcomes()))?;
        fields.end()
    }
}

impl Render for PlanReport {
    fn render(&self, buffer: &mut TextBuffer) {
        if self.list_sources().next().is_none() {
            buffer.write_line(Style::Plain, "There is no ConfigMap or Secret to plan for.");
        }
        let is_affected =
            |plan: &&NamespacePlan| !plan.sources.is_empty() || !plan.outcomes.is_empty();
        let plans: Vec<_> = self.namespaces.iter().filter(is_affected).collect();
        for plan in &plans {
            let namespace = &plan.namespace;
            if plans.len() > 1 {
                buffer.write_blank_line();
                buffer.write_line(Style::Plain, &format!("== Namespace {namespace}"));
            }
            for diff in &plan.sources {
                diff.render(buffer);
            }
            render_outcomes(buffer, &plan.outcomes);
            if plan.outcomes.is_empty() {
                buffer.write_blank_line();
                let line = format!("No workload in namespace {namespace} uses this.");
                buffer.write_line(Style::Plain, &line);
            }
        }
    }
}

impl SourceDiff {
    /// Compares `live` with `applied`, which is the result of `manifests`.
    pub fn new(
        namespace: &Name,
        live: Option<&Value>,
        applied: &Value,
        manifests: &[SourceManifest],
    ) -> Self {
        let mut diff = Self {
            namespace: namespace.clone(),
            source: manifests[0].id.clone(),
            is_created: live.is_none(),
            is_followed: false,
            added: Vec::new(),
            changed: Vec::new(),
            removed: Vec::new(),
            kept: Vec::new(),
        };
        let old_values = live.map(collect_values).unwrap_or_default();
        let new_values = collect_values(applied);
        let keys: BTreeSet<_> = old_values.keys().chain(new_values.keys()).collect();
        for key in keys {
            let list = match (old_values.get(key), new_values.get(key)) {
                (None, _) => &mut diff.added,
                (_, None) => &mut diff.removed,
                (old_value, new_value) if old_value != new_value => &mut diff.changed,
                _ if manifests.iter().any(|manifest| manifest.has_key(key)) => continue,
                _ => &mut diff.kept,
            };
            list.push(key.to_string());
        }
        diff
    }

    fn render(&self, buffer: &mut TextBuffer) {
        let key_count = self.changed.len() + self.added.len() + self.removed.len();
        let summary = match key_count {
            _ if self.is_created => format!("new, with {}", pluralize(key_count, "key")),
            0 => "no key changes".into(),
            1 => "1 key changes".into(),
            _ => format!("{key_count} keys change"),
        };
        let qualifier = if self.is_followed {
            ""
        } else {
            " (not followed)"
        };
        let heading = format!("{}{qualifier}: {summary}", self.source);
        buffer.write_line(Style::Plain, &heading);

        let max_keys = if buffer.is_wide {
            usize::MAX
        } else {
            MAX_LISTED_KEYS
        };
        let mut listed_count = 0;
        for (sign, style, keys) in [
            ('~', Style::Warning, &self.changed),
            ('+', Style::Success, &self.added),
            ('-', Style::Error, &self.removed),
        ] {
            for key in keys.iter().take(max_keys - listed_count) {
                buffer.write_wrapped("  ", "    ", style, &format!("{sign} {key}"));
                listed_count += 1;
            }
        }
        if listed_count < key_count {
            let line = format!("and {} more; -o wide shows all", key_count - listed_count);
            buffer.write_wrapped("  ", "  ", Style::Dim, &line);
        }
        if !self.kept.is_empty() {
            let keys = format_truncated_list(&self.kept);
            let line = format!("not in the file, and kept: {keys}");
            buffer.write_wrapped("  ", "    ", Style::Dim, &line);
        }
    }
}

fn collect_values(source: &Value) -> BTreeMap<&str, DataValue<'_>> {
    let mut values = BTreeMap::new();
    for field in ["data", "binaryData"] {
        for (key, text) in iter_string_map(&source[field]) {
            values.insert(key, DataValue { field, text });
        }
    }
    values
}

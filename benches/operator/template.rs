//! JSON templates, which render many similar objects without serializing each one.
//!
//! A placeholder is `zq` and one letter; [`TemplateValues`] lists them. Placeholders are valid in
//! object names, so the API server can store a template.

use std::fmt::Write;

use jiff::Timestamp;

use crate::support::Value;

const PLACEHOLDER_PREFIX: &str = "zq";

/// Identifies one version of one object. `zqu` is a UID that is derived from `app_index` and
/// `index_in_app`.
#[derive(Clone, Default)]
pub struct TemplateValues {
    /// `zqn`.
    pub namespace_index: usize,
    /// `zqa`.
    pub app_index: usize,
    /// `zqo`: the app index in the names of the ConfigMaps that this app reads.
    pub source_owner_index: usize,
    /// `zqi`: the index of a ConfigMap or a Pod within its app.
    pub index_in_app: usize,
    /// `zqh`.
    pub node_index: usize,
    /// `zqg`.
    pub generation: usize,
    /// `zqd`: the number of a Deployment's Pods that are at `generation`.
    pub updated_replicas: usize,
    /// `zqv`.
    pub resource_version: usize,
    /// `zqt`: the value of the annotation `configrollout.io/restarted-for`.
    pub restart_token: String,
    /// `zqc`.
    pub created_at: Timestamp,
    /// `zqw`.
    pub updated_at: Timestamp,
}

impl TemplateValues {
    pub fn get_namespace(&self) -> String {
        format!("team-{}", self.namespace_index)
    }

    fn write_placeholder(&self, letter: &str, output: &mut String) {
        let result = match letter {
            "n" => write!(output, "{}", self.namespace_index),
            "a" => write!(output, "{}", self.app_index),
            "o" => write!(output, "{}", self.source_owner_index),
            "i" => write!(output, "{}", self.index_in_app),
            "h" => write!(output, "{}", self.node_index),
            "g" => write!(output, "{}", self.generation),
            "d" => write!(output, "{}", self.updated_replicas),
            "v" => write!(output, "{}", self.resource_version),
            "t" => write!(output, "{}", self.restart_token),
            "c" => write!(output, "{:.0}", self.created_at),
            "w" => write!(output, "{:.0}", self.updated_at),
            "u" => write!(
                output,
                "{:08x}-0000-4000-8000-{:012x}",
                self.app_index, self.index_in_app
            ),
            _ => panic!("unknown placeholder {PLACEHOLDER_PREFIX}{letter}"),
        };
        result.unwrap();
    }
}

pub struct ObjectTemplate {
    /// The JSON text, split at `zq`. Each segment but the first starts with a placeholder's letter.
    segments: Vec<String>,
}

impl ObjectTemplate {
    /// The strings `#zqg` and `#zqd` in `object` are rendered as JSON numbers.
    pub fn new(object: &Value) -> Self {
        let json = object
            .to_string()
            .replace("\"#zqg\"", "zqg")
            .replace("\"#zqd\"", "zqd");
        Self {
            segments: json.split(PLACEHOLDER_PREFIX).map(String::from).collect(),
        }
    }

    pub fn render(&self, values: &TemplateValues) -> String {
        let mut output = self.segments[0].clone();
        for segment in &self.segments[1..] {
            let (letter, literal) = segment.split_at(1);
            values.write_placeholder(letter, &mut output);
            output.push_str(literal);
        }
        output
    }
}

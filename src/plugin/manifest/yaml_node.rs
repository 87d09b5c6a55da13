//! A YAML tree whose nodes have line numbers.

use std::collections::BTreeMap;

use serde_json::Value;

pub struct YamlNode {
    pub line: u64,
    pub value: YamlValue,
}

pub enum YamlValue {
    Null,
    Bool(bool),
    /// In decimal notation, which is also its text as a map key.
    Number(String),
    String(String),
    List(Vec<YamlNode>),
    Map(BTreeMap<String, YamlNode>),
}

impl YamlNode {
    pub fn get(&self, field: &str) -> Option<&Self> {
        match &self.value {
            YamlValue::Map(fields) => fields.get(field),
            _ => None,
        }
    }

    pub fn get_string(&self, field: &str) -> Option<&str> {
        match &self.get(field)?.value {
            YamlValue::String(text) => Some(text),
            _ => None,
        }
    }

    pub fn to_json(&self) -> Value {
        match &self.value {
            YamlValue::Null => Value::Null,
            YamlValue::Bool(value) => Value::Bool(*value),
            YamlValue::Number(text) => text.parse().map_or(Value::Null, Value::Number),
            YamlValue::String(text) => Value::String(text.clone()),
            YamlValue::List(items) => items.iter().map(Self::to_json).collect(),
            YamlValue::Map(fields) => fields
                .iter()
                .map(|(key, node)| (key.clone(), node.to_json()))
                .collect(),
        }
    }
}

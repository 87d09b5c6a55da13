//! Parses YAML into trees of [`YamlNode`].

use std::{collections::BTreeMap, error::Error, fmt, ops::Range};

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_saphyr::{DuplicateKeyPolicy, NonFiniteFloatPolicy, Spanned};

use super::{
    yaml_node::{YamlNode, YamlValue},
    yaml_scalar::{ScalarRole, resolve_scalar},
};
use crate::plugin::Result;

const MAX_NODES: usize = 2_000_000;
/// The limit on alias expansion. A few lines of aliases can expand to billions of values.
const MAX_ALIASED_EVENTS: usize = 100_000;
const MAX_DEPTH: usize = 100;

/// The position of the parsed text in its file, for error messages.
pub struct FileLocation {
    file_name: String,
    /// The number of lines of the file that precede the parsed text.
    pub line_offset: u64,
}

impl FileLocation {
    pub fn new(file_name: &str) -> Self {
        Self {
            file_name: file_name.into(),
            line_offset: 0,
        }
    }

    /// Formats `file:line`.
    pub fn format_node(&self, node: &YamlNode) -> String {
        self.format_line(node.line)
    }

    pub fn build_error(&self, node: &YamlNode, message: &str) -> Box<dyn Error> {
        format!("{}: {message}", self.format_node(node)).into()
    }

    fn format_line(&self, line: u64) -> String {
        format!("{}:{}", self.file_name, self.line_offset + line.max(1))
    }
}

/// Calls `visit` with the root of each document in `text`.
pub fn parse_documents(
    file: &FileLocation,
    text: &str,
    mut visit: impl FnMut(&YamlNode) -> Result<()>,
) -> Result<()> {
    let options = serde_saphyr::options! {
        with_snippet: false,
        duplicate_keys: DuplicateKeyPolicy::PassThrough,
        legacy_octal_numbers: true,
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MAX_ALIASED_EVENTS },
        non_finite_float_policy: NonFiniteFloatPolicy::PassThrough,
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_nodes: MAX_NODES,
            max_events: MAX_NODES * 2,
            max_documents: MAX_NODES,
        },
    };
    let documents: Vec<ParsedNode> = serde_saphyr::from_str_multiple_with_options(text, options)
        .map_err(|error| {
            let line = error.location().map_or(0, |location| location.line());
            format!("{}: {}", file.format_line(line), describe_error(&error))
        })?;
    for document in documents {
        visit(&document.resolve_scalars(file, text, ScalarRole::Value)?)?;
    }
    Ok(())
}

/// Replaces the parser's message, which may quote a value.
fn describe_error(error: &serde_saphyr::Error) -> String {
    use serde_saphyr::Error;

    let limit_message = format!(
        "over the limits of {MAX_DEPTH} levels and {MAX_NODES} values, or with too many aliases"
    );
    match error {
        Error::AliasError { error, .. } => describe_error(error),
        Error::ExternalMessage { msg, .. } if msg.contains("recursion limit") => limit_message,
        Error::Budget { .. }
        | Error::AliasReplayLimitExceeded { .. }
        | Error::AliasExpansionLimitExceeded { .. } => limit_message,
        Error::UnknownAnchor { .. } => {
            "an alias has no anchor; quote a value that starts with *".into()
        }
        // The scanner quotes one character of the input, after a colon at the end of its message.
        Error::ExternalMessage { msg, .. } => format!(
            "not valid YAML or JSON: {}",
            msg.split(": ").next().unwrap_or_default()
        ),
        _ => "not valid YAML or JSON".into(),
    }
}

/// A value as the parser reads it, before its scalars are resolved by kubectl's rules.
struct ParsedNode {
    line: u64,
    /// The byte range of its definition in the document.
    span: Range<usize>,
    value: ParsedValue,
}

enum ParsedValue {
    Scalar(YamlValue),
    List(Vec<ParsedNode>),
    Map(Vec<(ParsedNode, ParsedNode)>),
}

impl ParsedNode {
    fn resolve_scalars(
        self,
        file: &FileLocation,
        document: &str,
        role: ScalarRole,
    ) -> Result<YamlNode> {
        let value = match self.value {
            ParsedValue::Scalar(value) => resolve_scalar(value, document, self.span, role),
            ParsedValue::List(items) => YamlValue::List(
                items
                    .into_iter()
                    .map(|item| item.resolve_scalars(file, document, ScalarRole::Value))
                    .collect::<Result<_>>()?,
            ),
            ParsedValue::Map(entries) => YamlValue::Map(resolve_map(entries, file, document)?),
        };
        Ok(YamlNode {
            line: self.line,
            value,
        })
    }
}

/// As in kubectl, the last of two equal keys takes precedence, and the key `on` becomes `"true"`.
/// Each value gets the line of its key.
fn resolve_map(
    entries: Vec<(ParsedNode, ParsedNode)>,
    file: &FileLocation,
    document: &str,
) -> Result<BTreeMap<String, YamlNode>> {
    let mut fields = BTreeMap::new();
    for (key, value) in entries {
        let key = key.resolve_scalars(file, document, ScalarRole::Key)?;
        let name = match key.value {
            YamlValue::String(text) | YamlValue::Number(text) => text,
            YamlValue::Bool(value) => value.to_string(),
            _ => return Err(file.build_error(&key, "a key is not a string")),
        };
        let mut node = value.resolve_scalars(file, document, ScalarRole::Value)?;
        node.line = key.line;
        fields.insert(name, node);
    }
    Ok(fields)
}

impl<'de> Deserialize<'de> for ParsedNode {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let spanned = Spanned::<ParsedValue>::deserialize(deserializer)?;
        let start = spanned.defined.span().byte_offset().unwrap_or(0) as usize;
        let length = spanned.defined.span().byte_len().unwrap_or(0) as usize;
        Ok(Self {
            line: spanned.referenced.line(),
            span: start..start + length,
            value: spanned.value,
        })
    }
}

impl<'de> Deserialize<'de> for ParsedValue {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ParsedValueVisitor)
    }
}

struct ParsedValueVisitor;

/// Defines the `Visitor` methods that return a [`ParsedValue::Scalar`].
macro_rules! define_scalar_visitors {
    ($($method:ident($($parameter:ident: $type:ty)?) => $value:expr;)*) => {
        $(fn $method<E>(self $(, $parameter: $type)?) -> Result<ParsedValue, E> {
            Ok(ParsedValue::Scalar($value))
        })*
    };
}

impl<'de> Visitor<'de> for ParsedValueVisitor {
    type Value = ParsedValue;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("any value")
    }

    define_scalar_visitors! {
        visit_unit() => YamlValue::Null;
        visit_none() => YamlValue::Null;
        visit_bool(value: bool) => YamlValue::Bool(value);
        visit_i64(value: i64) => YamlValue::Number(value.to_string());
        visit_u64(value: u64) => YamlValue::Number(value.to_string());
        visit_f64(value: f64) => YamlValue::Number(value.to_string());
        visit_str(value: &str) => YamlValue::String(value.into());
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<ParsedValue, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = access.next_element()? {
            items.push(item);
        }
        Ok(ParsedValue::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<ParsedValue, A::Error> {
        let mut entries = Vec::new();
        while let Some(entry) = access.next_entry()? {
            entries.push(entry);
        }
        Ok(ParsedValue::Map(entries))
    }
}

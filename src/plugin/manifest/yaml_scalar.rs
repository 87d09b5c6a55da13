//! Resolves the type of an unquoted YAML scalar by kubectl's rules, which differ from the parser's:
//! to kubectl, `oN` and `1e999` are strings, and `0X1F` is a number.

use std::ops::Range;

use super::yaml_node::YamlValue;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ScalarRole {
    Key,
    Value,
}

/// Returns kubectl's value for the scalar at `span` of `document`. `parsed` is the parser's.
pub fn resolve_scalar(
    parsed: YamlValue,
    document: &str,
    span: Range<usize>,
    role: ScalarRole,
) -> YamlValue {
    let Some(text) = document.get(span.clone()) else {
        return parsed;
    };
    let preceding = &document[..span.start];
    let is_plain = match &parsed {
        YamlValue::String(value) => value == text && is_untagged_inline(preceding, role),
        // An absent value has the span of a neighbouring token.
        YamlValue::Null => text.eq_ignore_ascii_case("null"),
        _ => !text.starts_with(['"', '\'']),
    };
    if !is_plain {
        return parsed;
    }
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    match text {
        "null" | "Null" | "NULL" => YamlValue::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => {
            YamlValue::Bool(true)
        }
        "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => {
            YamlValue::Bool(false)
        }
        ".nan" | ".NaN" | ".NAN" => parsed,
        _ if matches!(unsigned, ".inf" | ".Inf" | ".INF") => parsed,
        _ => parse_number(text).map_or_else(|| YamlValue::String(text.into()), YamlValue::Number),
    }
}

/// Whether a scalar after `preceding` has no tag, and is not the content of a block scalar.
fn is_untagged_inline(preceding: &str, role: ScalarRole) -> bool {
    match preceding.trim_end_matches([' ', '\t']).chars().next_back() {
        None | Some('\n') => role == ScalarRole::Key,
        Some(character) => ":,-[{".contains(character),
    }
}

/// Returns the number in decimal notation.
fn parse_number(text: &str) -> Option<String> {
    if !text.starts_with(|first: char| first.is_ascii_digit() || "+-.".contains(first)) {
        return None;
    }
    let text = if text.starts_with('.') {
        text.to_lowercase()
    } else {
        text.to_lowercase().replace('_', "")
    };
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(&text);
    let (radix, digits) = match unsigned.split_at_checked(2) {
        Some(("0x", digits)) => (16, digits),
        Some(("0o", digits)) => (8, digits),
        Some(("0b", digits)) => (2, digits),
        _ if unsigned.starts_with('0') => (8, unsigned),
        _ => (10, unsigned),
    };
    if !digits.starts_with('+')
        && let Ok(magnitude) = u64::from_str_radix(digits, radix)
    {
        let sign = if text.starts_with('-') { -1 } else { 1 };
        return Some((sign * i128::from(magnitude)).to_string());
    }
    text.parse::<f64>()
        .ok()
        .filter(|number| number.is_finite())
        .map(|number| number.to_string())
}

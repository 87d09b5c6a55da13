//! Accessors for JSON values, and assertions on text.

use jiff::Timestamp;
use serde_json::Value;

/// Returns `""` if `value` is not a string.
pub fn get_text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Returns an empty slice if `value` is not an array.
pub fn get_items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

#[track_caller]
pub fn parse_timestamp(value: &Value) -> Timestamp {
    match get_text(value).parse() {
        Ok(timestamp) => timestamp,
        Err(error) => panic!("{value} is not a timestamp: {error}"),
    }
}

pub fn build_string_map(pairs: &[(&str, &str)]) -> Value {
    pairs.iter().copied().collect()
}

#[track_caller]
pub fn assert_contains_all(message: &str, substrings: &[&str]) {
    for substring in substrings {
        assert!(
            message.contains(substring),
            "{substring:?} is not in {message:?}"
        );
    }
}

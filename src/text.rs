//! Formatting of text for messages.

use std::fmt::Display;

/// How many items [`format_truncated_list`] names.
const MAX_LISTED_ITEMS: usize = 3;

/// Makes untrusted `text` safe for one line of a message: it replaces control characters with
/// spaces, and keeps at most `max_bytes`.
pub fn sanitize_and_truncate(text: &str, max_bytes: usize) -> String {
    let prefix = &text[..text.floor_char_boundary(max_bytes)];
    let mut line = prefix.replace(is_control_character, " ");
    if prefix.len() < text.len() {
        line.push_str("...");
    }
    line
}

fn is_control_character(character: char) -> bool {
    let is_bidi_control = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    character.is_control() || is_bidi_control
}

/// Formats `items` as `a, b, c and 7 more`.
pub fn format_truncated_list<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    let mut items = items.into_iter();
    let mut listed_items = Vec::new();
    for item in items.by_ref().take(MAX_LISTED_ITEMS) {
        listed_items.push(item.to_string());
    }
    let list = listed_items.join(", ");
    match items.count() {
        0 => list,
        omitted_count => format!("{list} and {omitted_count} more"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sanitize_removes_control_characters_and_truncates_at_a_character_boundary() {
        assert_eq!(sanitize_and_truncate("a\x1b[2J\nb", 20), "a [2J b");
        assert_eq!(sanitize_and_truncate("aéé", 4), "aé...");
    }
}

//! Parses the kubelet's `$(VAR)` syntax.

use std::mem;

#[derive(Debug, PartialEq)]
pub enum Segment<'a> {
    Text(String),
    Variable(&'a str),
}

/// `$$` is an escaped `$`, and a `$` that starts no complete `$(NAME)` is literal.
pub fn parse_segments(input: &str) -> Vec<Segment<'_>> {
    let mut segments = Vec::new();
    let mut text = String::new();
    // No reference can close after the last `)`. Not searching there keeps the time linear for a
    // long run of `$(`.
    let min_closable_length = input.len() - input.rfind(')').unwrap_or(0);
    let mut remaining = input;
    while let Some((before_dollar, after_dollar)) = remaining.split_once('$') {
        text.push_str(before_dollar);
        if let Some(after_parenthesis) = after_dollar.strip_prefix('(')
            && after_parenthesis.len() >= min_closable_length
            && let Some((name, after_reference)) = after_parenthesis.split_once(')')
        {
            if !text.is_empty() {
                segments.push(Segment::Text(mem::take(&mut text)));
            }
            segments.push(Segment::Variable(name));
            remaining = after_reference;
        } else {
            text.push('$');
            remaining = after_dollar.strip_prefix('$').unwrap_or(after_dollar);
        }
    }
    text.push_str(remaining);
    if !text.is_empty() {
        segments.push(Segment::Text(text));
    }
    segments
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use regex_lite::{Captures, Regex};

    use super::*;

    /// Parses `input`, and formats each variable as `<NAME>`.
    fn format_segments(input: &str) -> String {
        let segments = parse_segments(input).into_iter();
        segments
            .map(|segment| match segment {
                Segment::Text(text) => text,
                Segment::Variable(name) => format!("<{name}>"),
            })
            .collect()
    }

    #[test]
    fn references_are_parsed_as_by_the_kubelet() {
        for (input, expected) in [
            ("$(A)", "<A>"),
            ("x$(A)y$(B)", "x<A>y<B>"),
            ("$$(A)", "$(A)"),
            ("$$$(A)", "$<A>"),
            ("$A $", "$A $"),
            ("$(A", "$(A"),
            ("$(A$(B))", "<A$(B>)"),
            ("$()", "<>"),
            ("$(A$$", "$(A$"),
        ] {
            assert_eq!(format_segments(input), expected, "{input}");
        }
    }

    proptest! {
        #![proptest_config(crate::test_support::build_proptest_config(512))]

        #[test]
        fn escaped_text_has_no_references(input in "[$()aé]{0,12}") {
            prop_assert_eq!(format_segments(&input.replace('$', "$$")), input);
        }

        #[test]
        fn the_parser_agrees_with_a_regular_expression(input in "[$$$()()aé\n]{0,14}") {
            let grammar = Regex::new(r"\$\$|\$\(([^)]*)\)").unwrap();
            let expected = grammar.replace_all(&input, |captures: &Captures| {
                captures.get(1).map_or("$".into(), |name| format!("<{}>", name.as_str()))
            });
            prop_assert_eq!(format_segments(&input), expected);
        }
    }
}

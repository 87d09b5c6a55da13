//! Splits the body of a watch into its events, which are one line each.

#[derive(Default)]
pub(super) struct LineSplitter {
    /// The start of a line that earlier chunks did not complete.
    partial_line: Vec<u8>,
}

impl LineSplitter {
    /// Calls `on_line` with each line that `chunk` completes, without its newline.
    pub fn push_chunk(&mut self, chunk: &[u8], mut on_line: impl FnMut(&[u8])) {
        let mut line_start = 0;
        for line_end in memchr::memchr_iter(b'\n', chunk) {
            let line = &chunk[line_start..line_end];
            if self.partial_line.is_empty() {
                on_line(line);
            } else {
                // Taking the buffer frees it, so that a watch does not retain its largest event.
                let mut joined_line = std::mem::take(&mut self.partial_line);
                joined_line.extend(line);
                on_line(&joined_line);
            }
            line_start = line_end + 1;
        }
        self.partial_line.extend(&chunk[line_start..]);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn split_lines(text: &str, chunk_size: usize) -> (Vec<String>, Vec<u8>) {
        let mut splitter = LineSplitter::default();
        let mut lines = Vec::new();
        for chunk in text.as_bytes().chunks(chunk_size) {
            splitter.push_chunk(chunk, |line| {
                lines.push(String::from_utf8(line.to_vec()).unwrap());
            });
        }
        (lines, splitter.partial_line)
    }

    proptest! {
        #![proptest_config(crate::test_support::build_proptest_config(256))]

        #[test]
        fn events_are_complete_for_any_chunk_size(
            texts in prop::collection::vec(r#"[\\"{}\[\]é\n]{0,6}"#, 0..4),
            chunk_size in 1..40usize,
        ) {
            let events: Vec<_> = texts
                .iter()
                .map(|text| json!({text: [{"a": text}], "b": {}}).to_string())
                .collect();
            let body: String = events.iter().map(|event| format!("{event}\n")).collect();
            prop_assert_eq!(split_lines(&body, chunk_size), (events, Vec::new()));
        }

        #[test]
        fn invalid_json_splits_identically_for_any_chunk_size(
            text in r#"[\\"{}\[\]a\n]{0,24}"#,
            chunk_size in 1..8usize,
        ) {
            prop_assert_eq!(split_lines(&text, usize::MAX), split_lines(&text, chunk_size));
        }
    }
}

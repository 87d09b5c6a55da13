//! Splits a list response into its items as chunks arrive, so that no page is buffered whole.

/// The nesting depth at which an item opens: inside the list object and its `items` array.
const ITEM_DEPTH: usize = 2;

#[derive(Default)]
pub(super) struct ListSplitter {
    depth: usize,
    is_in_string: bool,
    /// The previous byte was the backslash of an escape sequence.
    is_escaped: bool,
    is_in_items: bool,
    /// `Some` while an item is open, with the bytes of it that earlier chunks contained.
    partial_item: Option<Vec<u8>>,
    envelope: Vec<u8>,
}

impl ListSplitter {
    /// Calls `on_item` with the JSON of each item that `chunk` completes.
    pub fn push_chunk(&mut self, chunk: &[u8], mut on_item: impl FnMut(&[u8])) {
        let mut item_start = 0;
        let mut index = 0;
        while index < chunk.len() {
            let token_start = index;
            let was_in_items = self.is_in_items;
            if self.is_in_string {
                index = self.skip_string(chunk, index);
            } else {
                index += 1;
                match chunk[token_start] {
                    b'"' => self.is_in_string = true,
                    bracket @ (b'{' | b'[') => {
                        if self.is_in_items && self.depth == ITEM_DEPTH {
                            item_start = token_start;
                            self.partial_item = Some(Vec::new());
                        }
                        self.depth += 1;
                        // `items` is the only array among the list's own fields.
                        self.is_in_items |= bracket == b'[' && self.depth == ITEM_DEPTH;
                    }
                    b'}' | b']' => {
                        self.depth = self.depth.saturating_sub(1);
                        self.is_in_items &= self.depth >= ITEM_DEPTH;
                        if self.depth == ITEM_DEPTH {
                            self.finish_item(&chunk[item_start..index], &mut on_item);
                        }
                    }
                    _ => {}
                }
            }
            if !was_in_items || !self.is_in_items {
                self.envelope.extend(&chunk[token_start..index]);
            }
        }
        if let Some(partial_item) = &mut self.partial_item {
            partial_item.extend(&chunk[item_start..]);
        }
    }

    /// The response's JSON with an empty `items` array.
    pub fn into_envelope(self) -> Vec<u8> {
        self.envelope
    }

    /// Calls `on_item` with the open item, if any. `tail` is its part of the current chunk.
    fn finish_item(&mut self, tail: &[u8], on_item: &mut impl FnMut(&[u8])) {
        match self.partial_item.take() {
            Some(item) if item.is_empty() => on_item(tail),
            Some(mut item) => {
                item.extend(tail);
                on_item(&item);
            }
            None => {}
        }
    }

    /// Returns the index after the next quote, backslash or escaped byte, or the length of `chunk`.
    fn skip_string(&mut self, chunk: &[u8], index: usize) -> usize {
        if self.is_escaped {
            self.is_escaped = false;
            return index + 1;
        }
        let Some(offset) = memchr::memchr2(b'"', b'\\', &chunk[index..]) else {
            return chunk.len();
        };
        match chunk[index + offset] {
            b'\\' => self.is_escaped = true,
            _ => self.is_in_string = false,
        }
        index + offset + 1
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;

    #[derive(Debug, PartialEq)]
    struct SplitList {
        items: Vec<Vec<u8>>,
        envelope: Vec<u8>,
    }

    fn split_list(text: &str, chunk_size: usize) -> SplitList {
        let mut splitter = ListSplitter::default();
        let mut items = Vec::new();
        for chunk in text.as_bytes().chunks(chunk_size) {
            splitter.push_chunk(chunk, |item| items.push(item.to_vec()));
        }
        SplitList {
            items,
            envelope: splitter.into_envelope(),
        }
    }

    fn build_list(items: &[Value], continue_token: &str) -> Value {
        json!({"apiVersion": "[", "items": items, "metadata": {"continue": continue_token}})
    }

    fn parse_json(json: &[u8]) -> Value {
        serde_json::from_slice(json).unwrap()
    }

    proptest! {
        #![proptest_config(crate::test_support::build_proptest_config(256))]

        #[test]
        fn items_are_complete_for_any_chunk_size(
            texts in prop::collection::vec(r#"[\\"{}\[\]é\n]{0,6}"#, 0..4),
            chunk_size in 1..40usize,
        ) {
            let expected_items: Vec<_> = texts
                .iter()
                .map(|text| json!({text: [{"a": text}], "b": {}}))
                .collect();
            let list = build_list(&expected_items, &texts.concat());
            let split = split_list(&list.to_string(), chunk_size);
            let items: Vec<_> = split.items.iter().map(|item| parse_json(item)).collect();
            prop_assert_eq!(items, expected_items);
            prop_assert_eq!(parse_json(&split.envelope), build_list(&[], &texts.concat()));
        }

        #[test]
        fn invalid_json_splits_identically_for_any_chunk_size(
            text in r#"[\\"{}\[\]a]{0,24}"#,
            chunk_size in 1..8usize,
        ) {
            prop_assert_eq!(split_list(&text, usize::MAX), split_list(&text, chunk_size));
        }
    }
}

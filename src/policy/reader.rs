//! Looks up annotations by name, and collects the errors from parsing their values.

use std::collections::BTreeMap;

use crate::text::sanitize_and_truncate;

/// How many bytes of an invalid value a message quotes.
pub(super) const MAX_QUOTED_LENGTH: usize = 60;

pub(super) struct AnnotationReader<'a> {
    pub annotations: &'a BTreeMap<String, String>,
    /// An annotation's key is `prefix` followed by its name.
    prefix: &'a str,
    pub errors: Vec<String>,
}

impl<'a> AnnotationReader<'a> {
    pub fn new(annotations: &'a BTreeMap<String, String>, prefix: &'a str) -> Self {
        Self {
            annotations,
            prefix,
            errors: Vec::new(),
        }
    }

    pub fn has_key(&self, name: &str) -> bool {
        self.annotations
            .contains_key(&format!("{}{name}", self.prefix))
    }

    /// Returns `None` if the annotation is missing or invalid. The error of `parse` tells the user
    /// how to correct the value, and is added to `errors`.
    pub fn parse_value<T>(
        &mut self,
        name: &str,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Option<T> {
        let key = format!("{}{name}", self.prefix);
        let value = self.annotations.get(&key)?;
        match parse(value) {
            Ok(parsed) => Some(parsed),
            Err(hint) => {
                let value = sanitize_and_truncate(value, MAX_QUOTED_LENGTH);
                self.errors.push(format!("{key} is \"{value}\": {hint}"));
                None
            }
        }
    }

    pub fn parse_or_default<T: Default>(
        &mut self,
        name: &str,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> T {
        self.parse_value(name, parse).unwrap_or_default()
    }
}

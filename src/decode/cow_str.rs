//! Strings and string maps that borrow from the JSON.

use std::{
    borrow::{Borrow, Cow},
    collections::BTreeMap,
    ops::Deref,
};

use serde::Deserialize;

use crate::intern::{Name, intern_name};

/// A string that borrows from the JSON unless it contains escapes. serde would always copy a plain
/// `Cow<str>` inside an `Option` or a map.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub struct CowStr<'a>(#[serde(borrow)] Cow<'a, str>);

impl CowStr<'_> {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn to_name(&self) -> Name {
        intern_name(self)
    }
}

impl Deref for CowStr<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for CowStr<'_> {
    fn borrow(&self) -> &str {
        self
    }
}

/// A map of strings, such as labels. `null` decodes as an empty map.
#[derive(Default, Deserialize)]
#[serde(transparent)]
pub struct StringMap<'a>(#[serde(borrow)] Option<BTreeMap<CowStr<'a>, CowStr<'a>>>);

impl StringMap<'_> {
    pub fn get(&self, key: &str) -> Option<&str> {
        Some(self.0.as_ref()?.get(key)?)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        let entries = self.0.iter().flatten();
        entries.map(|(key, value)| (key.as_str(), value.as_str()))
    }
}

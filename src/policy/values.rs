//! The types and parsers of annotation values. A parser's error says how to correct the value.

use std::{collections::BTreeSet, str::FromStr};

use strum::{EnumString, IntoStaticStr, VariantNames};

use crate::{api::names::has_key_characters, intern::Name};

/// Whether restarts are automatic. Ordered from the least strict to the most strict.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    EnumString,
    IntoStaticStr,
    VariantNames,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Mode {
    #[default]
    Auto,
    Manual,
    Observe,
}

/// How a change reaches a container that mounts the source as a volume.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    EnumString,
    IntoStaticStr,
    VariantNames,
)]
#[strum(serialize_all = "kebab-case")]
pub enum VolumePolicy {
    #[default]
    Refresh,
    Wait,
    Restart,
}

/// How the stale Pods of a workload are replaced.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    EnumString,
    IntoStaticStr,
    VariantNames,
)]
#[strum(serialize_all = "kebab-case")]
pub enum RestartMethod {
    #[default]
    Rollout,
    Evict,
}

/// How the restarts of a source's workloads are sequenced.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    EnumString,
    IntoStaticStr,
    VariantNames,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Pace {
    #[default]
    Canary,
    OneByOne,
    AllAtOnce,
}

impl Mode {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

impl VolumePolicy {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

impl RestartMethod {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

impl Pace {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

/// Parses a variant of one of the enums above. It ignores case, and accepts `_` or a space for `-`.
pub fn parse_choice<T: FromStr + VariantNames>(text: &str) -> Result<T, String> {
    let normalized = text.trim().to_lowercase().replace(['_', ' '], "-");
    normalized
        .parse()
        .map_err(|_| format!("use one of {}", T::VARIANTS.join(", ")))
}

pub fn parse_bool(text: &str) -> Result<bool, String> {
    let normalized = text.trim().trim_matches(['"', '\'']).to_lowercase();
    match normalized.as_str() {
        "true" | "t" | "yes" | "y" | "on" | "1" => Ok(true),
        "false" | "f" | "no" | "n" | "off" | "0" => Ok(false),
        _ => Err("use true or false".into()),
    }
}

/// Parses a list of keys of a ConfigMap or Secret.
pub(super) fn parse_keys(text: &str) -> Result<BTreeSet<Name>, String> {
    if !split_list(text).all(has_key_characters) {
        return Err("use whole key names, separated by commas".into());
    }
    Ok(split_list(text).map(Name::from).collect())
}

/// The entries of a list that is separated by commas or whitespace.
pub(super) fn split_list(text: &str) -> impl Iterator<Item = &str> {
    text.split(|character: char| character == ',' || character.is_whitespace())
        .filter(|entry| !entry.is_empty())
}

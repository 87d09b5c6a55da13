//! The totals that a chaos run prints.

use std::collections::BTreeMap;

/// Counts by label. Labels that start with `fault` count towards `FAULTS`.
#[derive(Default)]
pub struct Counters(BTreeMap<String, usize>);

impl Counters {
    pub fn add(&mut self, label: &str, count: usize) {
        *self.0.entry(label.into()).or_default() += count;
    }

    pub fn count_faults(&self) -> usize {
        self.0
            .iter()
            .filter(|(label, _)| label.starts_with("fault"))
            .map(|(_, count)| count)
            .sum()
    }

    pub fn print(&self) {
        for (label, count) in &self.0 {
            println!("{count:5}  {label}");
        }
    }
}

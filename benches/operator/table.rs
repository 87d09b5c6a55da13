//! The result table. Each row is printed as soon as it is measured.

#[derive(Clone, Copy)]
pub enum Target {
    /// An upper bound on the value.
    MaxValue(f64),
    /// An upper bound on the value divided by the reference value.
    MaxRatio(f64),
}

/// The measurement with which a row's value is compared.
#[derive(Clone, Copy)]
struct Reference<'a> {
    name: &'a str,
    value: f64,
}

#[must_use = "a row has no effect until it is printed"]
pub struct Row<'a> {
    label: &'a str,
    value: f64,
    unit: &'a str,
    reference: Option<Reference<'a>>,
    target: Option<Target>,
}

impl<'a> Row<'a> {
    pub fn new(label: &'a str, value: f64, unit: &'a str) -> Self {
        Self {
            label,
            value,
            unit,
            reference: None,
            target: None,
        }
    }

    pub fn with_reference(mut self, name: &'a str, value: f64) -> Self {
        self.reference = Some(Reference { name, value });
        self
    }

    pub fn with_target(mut self, target: Target) -> Self {
        self.target = Some(target);
        self
    }

    pub fn print(self) {
        let reference = self
            .reference
            .map(|Reference { name, value }| format!("{name}: {}", self.format_value(value)));
        let ratio = self.get_ratio().map(|ratio| format!("{ratio:.2}"));
        let target = self.target.map(|target| self.format_target(target));
        print_line(
            self.label,
            &self.format_value(self.value),
            &reference.unwrap_or_default(),
            &ratio.unwrap_or_default(),
            &target.unwrap_or_default(),
        );
    }

    fn get_ratio(&self) -> Option<f64> {
        self.reference.map(|reference| self.value / reference.value)
    }

    fn format_value(&self, value: f64) -> String {
        let decimal_count = if value >= 100.0 || value.fract() == 0.0 {
            0
        } else if value >= 10.0 {
            1
        } else {
            2
        };
        format!("{value:.decimal_count$} {}", self.unit)
    }

    fn format_target(&self, target: Target) -> String {
        let limit = match target {
            Target::MaxValue(limit) => self.format_value(limit),
            Target::MaxRatio(limit) => format!("{limit} x"),
        };
        let is_met = match target {
            Target::MaxValue(limit) => self.value <= limit,
            Target::MaxRatio(limit) => self.get_ratio().is_some_and(|ratio| ratio <= limit),
        };
        format!("<= {limit}: {}", if is_met { "met" } else { "MISSED" })
    }
}

pub fn print_header() {
    print_line("measurement", "result", "reference", "ratio", "target");
}

fn print_line(label: &str, value: &str, reference: &str, ratio: &str, target: &str) {
    let line = format!("{label:<60} {value:>10}  {reference:>22} {ratio:>6}  {target}");
    println!("{}", line.trim_end());
}

pub fn compute_median(samples: &[f64]) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2])
}

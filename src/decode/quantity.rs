//! Kubernetes quantities, such as `500m`, `1.5Gi` and `1e3`.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::cow_str::CowStr;
use crate::model::node::Resources;

/// The suffixes for 1024 to the power of 0, 1, 2 and so on.
const BINARY_SUFFIXES: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
/// The suffixes for 10 to the power of -9, -6, -3 and so on.
const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];

/// A quantity in thousandths, rounded up. An invalid one is 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Value")]
pub struct Quantity(i128);

impl Quantity {
    const MILLI: Self = Self(1);
    const ONE: Self = Self(1000);

    /// Divides and rounds up, as the Downward API does. A `divisor` of 0 counts as 1.
    pub fn div_ceil(self, divisor: Self) -> u128 {
        let divisor = if divisor.0 > 0 { divisor } else { Self::ONE };
        self.0.unsigned_abs().div_ceil(divisor.0.unsigned_abs())
    }
}

impl From<Value> for Quantity {
    fn from(value: Value) -> Self {
        let thousandths = match value {
            Value::String(text) => parse_thousandths(&text),
            // The template of a custom resource may contain a plain number.
            _ => parse_thousandths(&value.to_string()),
        };
        Self(thousandths.unwrap_or(0))
    }
}

/// Quantities by resource name, such as a container's requests.
#[derive(Default, Deserialize)]
#[serde(transparent)]
pub struct ResourceList<'a>(#[serde(borrow)] BTreeMap<CowStr<'a>, Quantity>);

impl ResourceList<'_> {
    pub fn get(&self, resource_name: &str) -> Option<Quantity> {
        self.0.get(resource_name).copied()
    }

    pub fn to_resources(&self) -> Resources {
        let get_amount = |resource_name, unit| match self.get(resource_name) {
            Some(quantity) => quantity.div_ceil(unit).try_into().unwrap_or(i64::MAX),
            None => 0,
        };
        Resources {
            millicores: get_amount("cpu", Quantity::MILLI),
            memory: get_amount("memory", Quantity::ONE),
            storage: get_amount("ephemeral-storage", Quantity::ONE),
            pods: get_amount("pods", Quantity::ONE),
        }
    }
}

/// Returns `None` if `text` is invalid or negative, or if the result overflows.
fn parse_thousandths(text: &str) -> Option<i128> {
    let suffix_start = text.find(char::is_alphabetic).unwrap_or(text.len());
    let (number, suffix) = text.split_at(suffix_start);
    let (integer_digits, fraction_digits) = number.split_once('.').unwrap_or((number, ""));

    let find_suffix = |suffixes: &[&str]| suffixes.iter().position(|entry| *entry == suffix);
    let binary_index = find_suffix(&BINARY_SUFFIXES);
    let suffix_exponent = match find_suffix(&DECIMAL_SUFFIXES) {
        Some(index) => 3 * index as i32 - 9,
        None if binary_index.is_some() => 0,
        None => suffix.strip_prefix(['e', 'E'])?.parse::<i8>().ok()?.into(),
    };

    // The result is `mantissa` times 10 to the power of `exponent`.
    let digits: u128 = [integer_digits, fraction_digits].concat().parse().ok()?;
    let mantissa = digits.checked_mul(1 << (10 * binary_index.unwrap_or(0)))?;
    let exponent = suffix_exponent + 3 - fraction_digits.len() as i32;
    let scale = 10u128.checked_pow(exponent.unsigned_abs())?;
    let thousandths = if exponent < 0 {
        mantissa.div_ceil(scale)
    } else {
        mantissa.checked_mul(scale)?
    };
    thousandths.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_parse_to_exact_thousandths() {
        for (text, expected) in [
            ("500m", Some(500)),
            ("0.1", Some(100)),
            ("2", Some(2000)),
            ("1.5Ki", Some(1_536_000)),
            ("1M", Some(1_000_000_000)),
            ("1e3", Some(1_000_000)),
            ("1E", Some(10i128.pow(21))),
            ("100n", Some(1)),
            ("1e99", None),
            ("lots", None),
        ] {
            assert_eq!(parse_thousandths(text), expected, "{text}");
        }
    }

    #[test]
    fn division_rounds_up() {
        assert_eq!(
            [500, 900, 1001].map(|millicores| Quantity(millicores).div_ceil(Quantity(0))),
            [1, 1, 2]
        );
        assert_eq!(Quantity(900).div_ceil(Quantity(1)), 900);
    }
}

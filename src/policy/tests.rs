//! Tests of parsing and merging the operator's workload_policy annotations.

use proptest::prelude::*;

use super::{warnings::KNOWN_ANNOTATIONS, *};

/// Parses the `annotations` of a source. Their keys are given without [`PREFIX`].
pub fn parse_policy(annotations: &[(&str, &str)]) -> Arc<Policy> {
    let keys: Vec<_> = annotations
        .iter()
        .map(|(key, _)| format!("{PREFIX}{key}"))
        .collect();
    Policy::from_annotations(
        keys.iter()
            .zip(annotations)
            .map(|(key, (_, value))| (key.as_str(), *value)),
        AnnotationTarget::Source,
    )
}

#[test]
fn values_are_normalized_before_parsing() {
    let policy = parse_policy(&[
        ("Enabled", " Yes\n"),
        ("mode", "MANUAL "),
        ("pace", "One by one"),
        ("ignore-keys", "a, b,\r\nc.d,"),
    ]);
    assert_eq!(
        (policy.enabled, policy.mode, policy.pace),
        (Some(true), Mode::Manual, Pace::OneByOne)
    );
    assert_eq!(policy.ignore_keys, ["a", "b", "c.d"].map(Name::from).into());
    assert!(policy.errors.is_empty() && policy.warnings.is_empty());
}

#[test]
fn pod_template_supplies_missing_keys_and_its_opt_out_takes_precedence() {
    let workload_policy = parse_policy(&[("enabled", "true"), ("mode", "manual")]);
    let merged = workload_policy.merge_over(&parse_policy(&[
        ("enabled", "false"),
        ("mode", "auto"),
        ("volumes", "restart"),
    ]));
    assert_eq!(
        (merged.enabled, merged.mode, merged.volumes),
        (Some(false), Mode::Manual, Some(VolumePolicy::Restart))
    );
}

#[test]
fn error_names_the_invalid_value_and_the_allowed_values() {
    for (key, value, error) in [
        (
            "volumes",
            "reload",
            "configrollout.io/volumes is \"reload\": use one of refresh, wait, restart",
        ),
        (
            "enabled",
            "ture",
            "configrollout.io/enabled is \"ture\": use true or false",
        ),
        (
            "ignore-keys",
            "A*",
            "configrollout.io/ignore-keys is \"A*\": use whole key names, \
             separated by commas",
        ),
    ] {
        assert_eq!(parse_policy(&[(key, value)]).errors, [error]);
    }
}

#[test]
fn unknown_and_misplaced_keys_get_a_warning() {
    assert_eq!(
        parse_policy(&[
            ("canary", "true"),
            ("enable", "true"),
            ("restarted-for", "x")
        ])
        .warnings,
        [
            "configrollout.io/canary has no effect here; put it on the workload",
            "configrollout.io/enable is unknown; the nearest known is \
             configrollout.io/enabled",
        ]
    );
}

proptest! {
    #![proptest_config(crate::test_support::build_proptest_config(512))]

    #[test]
    fn errors_for_any_value_are_single_short_lines(
        index in 0..KNOWN_ANNOTATIONS.len(),
        value in "(?s).{0,80}|[-0-9*/, LW#a-z]{0,20}",
    ) {
        for error in &parse_policy(&[(KNOWN_ANNOTATIONS[index].name, &value)]).errors {
            prop_assert!(error.len() < 300 && !error.contains(char::is_control), "{error:?}");
        }
    }
}

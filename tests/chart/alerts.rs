//! The alerts in the PrometheusRule.

use std::collections::BTreeSet;
use std::fs;

use configrollout::planner::Reason;
use strum::IntoEnumIterator;

use crate::release::Release;
use crate::tools::run_tool;

/// Returns the PrometheusRule's `spec` as JSON, which is a valid Prometheus rule file.
fn render_rule_file() -> String {
    let release = Release::with_values("prometheusRule.enabled=true");
    release.get_object("PrometheusRule")["spec"].to_string()
}

#[test]
fn stalled_alert_matches_exactly_the_stalled_reasons() {
    // The expression contains `reason=~"A|B"`, with its quotes escaped by JSON.
    let rule_file = render_rule_file();
    let (_, after_matcher) = rule_file.split_once(r#"reason=~\""#).unwrap();
    let (regex, _) = after_matcher.split_once('\\').unwrap();
    let alerted_reasons: BTreeSet<_> = regex.split('|').collect();
    let stalled_reasons: BTreeSet<_> = Reason::iter()
        .filter(|reason| reason.is_stalled())
        .map(Reason::as_str)
        .collect();
    assert_eq!(alerted_reasons, stalled_reasons);
}

#[test]
fn alerts_pass_the_promtool_cases() {
    let output_directory = concat!(env!("CARGO_TARGET_TMPDIR"), "/alerts");
    let cases_path = format!("{output_directory}/cases.yaml");
    fs::create_dir_all(output_directory).unwrap();
    fs::write(format!("{output_directory}/rules.json"), render_rule_file()).unwrap();
    fs::copy("tests/fixtures/alerts.yaml", &cases_path).unwrap();
    run_tool(&["promtool", "test", "rules", &cases_path]).unwrap_or_else(|error| panic!("{error}"));
}

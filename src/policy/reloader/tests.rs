//! Tests of parsing and matching Reloader's annotations.

use std::sync::Arc;

use proptest::prelude::*;

use super::{keys::ROLLOUT_STRATEGY, *};
use crate::policy::{AnnotationTarget, Policy};

type Annotations<'a> = &'a [(&'a str, &'a str)];

fn parse_workload_policy(workload: Annotations, template: Annotations) -> Arc<Policy> {
    let parse = |annotations: Annotations| {
        Policy::from_annotations(annotations.iter().copied(), AnnotationTarget::Workload)
    };
    parse(workload).merge_over(&parse(template))
}

#[test]
fn pod_template_applies_to_a_source_kind_without_a_workload_trigger() {
    let auto = (AUTO, "true");
    let cases: [(Annotations, Annotations, [bool; 2]); 11] = [
        (&[auto], &[], [true, true]),
        (&[], &[auto], [true, true]),
        (&[(PAUSE_PERIOD, "5m")], &[auto], [true, true]),
        (
            &[("configrollout.io/mode", "manual")],
            &[auto],
            [true, true],
        ),
        (&[(CONFIG_MAPS.exclude, "app")], &[auto], [false, true]),
        (&[(CONFIG_MAPS.reload, "other")], &[auto], [false, true]),
        (
            &[(AUTO, "false")],
            &[(SECRETS.reload, "app")],
            [false, false],
        ),
        (&[(AUTO, "")], &[auto], [false, false]),
        (
            &[(AUTO, "false"), (SECRETS.auto, "true")],
            &[],
            [false, true],
        ),
        (&[auto], &[(SECRETS.exclude, "app")], [true, true]),
        (&[], &[auto, (SECRETS.exclude, "app")], [true, false]),
    ];
    for (workload, template, expected) in cases {
        let reloader = &parse_workload_policy(workload, template).reloader;
        let is_followed = [SourceKind::ConfigMap, SourceKind::Secret].map(|kind| {
            let id = SourceId::new(kind, "app");
            !reloader.excludes_source(&id)
                && (reloader.lists_source(&id)
                    || reloader.selects_source(&id, &ReloaderPolicy::default()))
        });
        assert_eq!(
            (is_followed, &reloader.errors[..]),
            (expected, &[][..]),
            "{workload:?} over {template:?}"
        );
    }
}

#[test]
fn policies_differ_if_an_annotation_is_inherited_in_only_one() {
    let auto_disabled = (AUTO, "false");
    let reload_list = (SECRETS.reload, "app");
    assert_ne!(
        parse_workload_policy(&[auto_disabled, reload_list], &[]),
        parse_workload_policy(&[auto_disabled], &[reload_list])
    );
}

#[test]
fn names_and_regular_expressions_match_whole_names() {
    for (text, name, expected) in [
        ("db, app,\r\n", "app", true),
        ("db\napp", "app", true),
        ("app", "app-2", false),
        (r"app-\d+", "app-12", true),
        (r"app-\d+", "my-app-12", false),
        ("app|db", "app-2", false),
        ("*-config", "app-config", true),
        (".*", "kube-root-ca.crt", false),
        ("kube-root-ca.crt", "kube-root-ca.crt", true),
    ] {
        let policy = parse_workload_policy(&[(CONFIG_MAPS.reload, text)], &[]);
        assert_eq!(
            policy
                .reloader
                .lists_source(&SourceId::new(SourceKind::ConfigMap, name)),
            expected,
            "{text:?} and {name}"
        );
    }
}

#[test]
fn invalid_value_is_an_error_and_the_source_is_still_followed() {
    let app = SourceId::new(SourceKind::Secret, "app");
    for (text, error) in [
        ("app,(db".to_owned(), "has \"(db\""),
        ("app".to_owned() + &",a+".repeat(33), "up to 32"),
    ] {
        let reloader = &parse_workload_policy(&[(SECRETS.reload, &text)], &[]).reloader;
        assert!(
            reloader.lists_source(&app) && reloader.errors[0].contains(error),
            "{:?}",
            reloader.errors
        );
    }
    let invalid_trigger = &parse_workload_policy(&[(AUTO, "ture")], &[]).reloader;
    assert!(invalid_trigger.selects_source(&app, &ReloaderPolicy::default()));
    assert_eq!(
        invalid_trigger.errors[0],
        "reloader.stakater.com/auto is \"ture\": use true or false"
    );
}

#[test]
fn unsupported_annotations_get_a_warning() {
    for (key, value, expected) in [
        (ROLLOUT_STRATEGY, "restart", None),
        ("reloader.stakater.com/last-reloaded-from", "{}", None),
        (ROLLOUT_STRATEGY, "rollout", Some("spec.restartAt")),
        (
            "secretproviderclass.reloader.stakater.com/auto",
            "true",
            Some("CSI"),
        ),
        (
            "configmaps.reloader.stakater.com/reload",
            "app",
            Some("nearest known is configmap.reloader"),
        ),
    ] {
        let warnings = &parse_workload_policy(&[(key, value)], &[])
            .reloader
            .warnings;
        assert_eq!(warnings.len(), expected.iter().len(), "{key}");
        assert!(
            expected.is_none_or(|text| warnings[0].contains(text)),
            "{warnings:?}"
        );
    }
}

#[test]
fn a_list_entry_that_cannot_match_any_source_gets_a_warning() {
    for (key, value, expected) in [
        (
            CONFIG_MAPS.reload,
            "app, other-namespace/name",
            Some("\"other-namespace/name\""),
        ),
        (SECRETS.reload, "shared/tls-.*", Some("own namespace")),
        (SECRETS.exclude, "shared/tls", Some("own namespace")),
        (
            CONFIG_MAPS.exclude,
            "flags-.*",
            Some("not regular expressions"),
        ),
        (CONFIG_MAPS.reload, "App", Some("lower-case")),
        (CONFIG_MAPS.reload, "app_config", Some("lower-case")),
        (CONFIG_MAPS.reload, "app;db", Some("lower-case")),
        (CONFIG_MAPS.reload, r"app.v1, app-[^/]+, app-\D+,", None),
        (CONFIG_MAPS.exclude, "app.v1,db", None),
    ] {
        let warnings = &parse_workload_policy(&[(key, value)], &[])
            .reloader
            .warnings;
        assert_eq!(
            warnings.len(),
            usize::from(expected.is_some()),
            "{key}: {value}"
        );
        assert!(
            expected.is_none_or(|text| warnings[0].contains(text)),
            "{warnings:?}"
        );
    }
}

proptest! {
    #![proptest_config(crate::test_support::build_proptest_config(256))]

    #[test]
    fn errors_for_any_list_are_single_short_lines(
        text in r"(?s).{0,40}|[a(){}\[\]*+?|\\,0-9]{0,30}",
    ) {
        for error in &parse_workload_policy(&[(SECRETS.reload, &text)], &[]).reloader.errors {
            prop_assert!(error.len() < 300 && !error.contains(char::is_control), "{error:?}");
        }
    }
}

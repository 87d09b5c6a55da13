//! Validation of values, and their effect on the operator's flags, its Pod and the notes.

use std::collections::BTreeSet;

use serde_json::json;

use crate::release::{ALL_FEATURES, DEFAULT_NAMESPACE, Release};
use crate::tools::{
    CHART_DIRECTORY, HELM_3, HELM_4, render_notes, run_helm_template, run_operator, run_tool,
};

#[test]
fn helm_3_and_4_pass_lint_and_render_the_same_objects() {
    for values in [
        "mode=auto",
        ALL_FEATURES,
        "namespaces={a,b},mode=observe,leaderElect=false",
    ] {
        for helm in [HELM_3, HELM_4] {
            run_tool(&[helm, "lint", "--strict", CHART_DIRECTORY, "--set", values]).unwrap();
        }
        assert_eq!(
            Release::render(HELM_3, DEFAULT_NAMESPACE, values),
            Release::render(HELM_4, DEFAULT_NAMESPACE, values)
        );
    }
}

#[test]
fn invalid_value_is_rejected_with_an_error_that_names_it() {
    let cases = [
        ("mode=automatic", "observe"),
        ("followall=true", "followall"),
        ("settle=2", "settle"),
        ("settle=soon", "settle"),
        ("maxConcurrent=-1", "maxConcurrent"),
        ("namespaces=a", "namespaces"),
        ("namespaces={a,a}", "namespaces"),
        ("namespaces={Team_A}", "namespaces"),
        ("secrets=yes", "secrets"),
        ("listen=127.0.0.1:8080", "listen"),
        ("image.digest=abc", "digest"),
        ("serviceMonitor.enable=true", "enable"),
        ("replicas=2,leaderElect=false", "set leaderElect=true"),
    ];
    for helm in [HELM_3, HELM_4] {
        for (values, expected_text) in cases {
            let error = run_helm_template(helm, DEFAULT_NAMESPACE, values).expect_err(values);
            assert!(
                error.contains(expected_text),
                "{helm} --set {values}: {error}"
            );
        }
    }
}

#[test]
fn every_operator_flag_has_a_chart_value() {
    let release = Release::with_values(
        "mode=manual,namespaces={a,b},secrets=true,followAll=true,reloaderAnnotations=true,\
         settle=7s,kubeletSyncPeriod=30s,progressDeadline=1h,maxConcurrent=0,leaderElect=false,\
         leaseName=mine,listen=[::]:9000,logFormat=json,logLevel=debug",
    );
    let expected_args = "--mode=manual --namespaces=a,b --secrets=true --follow-all=true \
                         --reloader-annotations=true --settle=7s --kubelet-sync-period=30s \
                         --progress-deadline=1h --max-concurrent=0 --leader-elect=false \
                         --lease-name=mine --listen=[::]:9000 --log-format=json --log-level=debug";
    let args = release.list_container_args();
    assert_eq!(args.join(" "), expected_args);
    assert_eq!(release.get_container()["ports"][0]["containerPort"], 9000);

    let help = run_operator("--help");
    let operator_flags: BTreeSet<_> = help
        .lines()
        .map(str::trim_start)
        .filter(|line| line.starts_with("--"))
        .map(|line| line.split([' ', '[', '=']).next().unwrap())
        .collect();
    let chart_flags: BTreeSet<_> = args
        .iter()
        .map(|arg| arg.split_once('=').unwrap().0)
        .collect();
    assert_eq!(operator_flags, chart_flags);
}

#[test]
fn image_reference_prefers_digest_then_tag_then_app_version() {
    let digest = format!("sha256:{}", "0".repeat(64));
    for (values, expected_image) in [
        (
            "image.tag=",
            concat!("configrollout:", env!("CARGO_PKG_VERSION")),
        ),
        (
            "image.repository=team/operator,image.tag=v2",
            "team/operator:v2",
        ),
        ("image.tag=20270104", "configrollout:20270104"),
        (
            &format!("image.tag=v2,image.digest={digest}"),
            &format!("configrollout@{digest}"),
        ),
    ] {
        let release = Release::with_values(values);
        assert_eq!(release.get_container()["image"], expected_image);
    }
}

#[test]
fn pod_values_are_copied_to_the_pod_template() {
    let affinity_term = "requiredDuringSchedulingIgnoredDuringExecution";
    let release = Release::with_values(&format!(
        "imagePullSecrets[0].name=pull,nodeSelector.disk=ssd,tolerations[0].operator=Exists,\
         priorityClassName=high,affinity.podAffinity.{affinity_term}[0].topologyKey=rack,\
         podAnnotations.note=hello,resources.limits.memory=1Gi"
    ));
    let topology_key_pointer = format!("/spec/affinity/podAffinity/{affinity_term}/0/topologyKey");
    for (pointer, expected_value) in [
        ("/spec/imagePullSecrets/0/name", "pull"),
        ("/spec/nodeSelector/disk", "ssd"),
        ("/spec/tolerations/0/operator", "Exists"),
        ("/spec/priorityClassName", "high"),
        (&topology_key_pointer, "rack"),
        ("/spec/containers/0/resources/limits/memory", "1Gi"),
        ("/metadata/annotations/note", "hello"),
    ] {
        assert_eq!(
            release.get_pod_template().pointer(pointer),
            Some(&json!(expected_value)),
            "{pointer}"
        );
    }
    // The e2e tests enforce the `restricted` Pod Security level, which does not require this field.
    assert_eq!(
        release.get_container()["securityContext"]["readOnlyRootFilesystem"],
        true
    );
}

#[test]
fn notes_depend_on_values() {
    for (text, values_with_text, values_without_text) in [
        ("--set secrets=true", "secrets=false", "secrets=true"),
        ("cannot read nodes", "namespaces={a}", "mode=auto"),
        (
            "Uninstall Reloader",
            "reloaderAnnotations=true",
            "reloaderAnnotations=true,mode=observe",
        ),
        (
            "configrollout.io/enabled=false",
            "followAll=true",
            "followAll=false",
        ),
        (
            "crds/configrollouts.yaml",
            "crd.install=false",
            "crd.install=true",
        ),
        (
            "make image",
            "image.tag=v2",
            "image.repository=team/operator",
        ),
    ] {
        assert!(
            render_notes(values_with_text).contains(text),
            "{values_with_text}"
        );
        assert!(
            !render_notes(values_without_text).contains(text),
            "{values_without_text}"
        );
    }
}

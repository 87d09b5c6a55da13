//! The kubectl commands in messages.

use crate::api::{
    id::{SourceId, WorkloadId},
    names::{CONTROL_CONFIG_MAP, PREFIX, has_key_characters},
};

/// Formats commands that work regardless of the reader's current namespace.
#[derive(Clone, Copy)]
pub struct Kubectl<'a> {
    namespace: &'a str,
}

impl<'a> Kubectl<'a> {
    pub fn new(namespace: &'a str) -> Self {
        Self { namespace }
    }

    pub fn format_command(self, arguments: &str) -> String {
        format!("kubectl {arguments} -n {}", self.namespace)
    }

    pub fn format_workload_command(self, verb: &str, workload: &WorkloadId) -> String {
        let object = format_object(&workload.kind, &workload.name);
        self.format_command(&format!("{verb} {object}"))
    }

    /// `setting` is `key=value`, without the prefix of the operator's annotations.
    pub fn format_annotate_workload(self, workload: &WorkloadId, setting: &str) -> String {
        self.format_annotate(
            &workload.kind,
            &workload.name,
            &format!("{PREFIX}{setting}"),
        )
    }

    /// `setting` is `key=value`, without the prefix of the operator's annotations.
    pub fn format_annotate_source(self, source: &SourceId, setting: &str) -> String {
        let kind = source.kind.to_string();
        self.format_annotate(&kind, &source.name, &format!("{PREFIX}{setting}"))
    }

    pub fn format_annotate(self, kind: &str, name: &str, annotation: &str) -> String {
        let object = format_object(kind, name);
        self.format_command(&format!("annotate {object} --overwrite {annotation}"))
    }

    /// `field` is a JSON member of the spec of the ConfigRollout of `source`.
    pub fn format_spec_patch(self, source: &SourceId, field: &str) -> String {
        let name = source.get_config_rollout_name();
        self.format_command(&format!(
            r#"patch configrollout {name} --type merge -p '{{"spec":{{{field}}}}}'"#
        ))
    }

    pub fn format_approval(self, source: &SourceId, revision: u32) -> String {
        self.format_spec_patch(source, &format!(r#""approvedRevision":{revision}"#))
    }

    /// `patch` is JSON, quoted for the shell.
    pub fn format_control_patch(self, patch: &str) -> String {
        self.format_command(&format!("patch configmap {CONTROL_CONFIG_MAP} -p {patch}"))
    }

    /// The control ConfigMap may not exist, and an `apply` could remove its emergency stop. The
    /// shell supplies the time, so that the message is constant.
    pub fn format_breaker_reset(self) -> String {
        let create = self.format_command(&format!("create configmap {CONTROL_CONFIG_MAP}"));
        let patch =
            self.format_control_patch(r#""{\"data\":{\"resumed-at\":\"$(date -u +%FT%TZ)\"}}""#);
        format!("{create} 2>/dev/null; {patch}")
    }
}

pub fn format_describe_node(node: &str) -> String {
    format!("kubectl describe node/{node}")
}

/// The API server accepts any text as the kind or name in an `ownerReference`, so this quotes them
/// for the shell if necessary.
fn format_object(kind: &str, name: &str) -> String {
    let object = format!("{}/{name}", kind.to_lowercase());
    if has_key_characters(kind) && has_key_characters(name) {
        return object;
    }
    format!("'{}'", object.replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn object_is_quoted_only_if_it_has_special_characters() {
        assert_eq!(format_object("StatefulSet", "db.1"), "statefulset/db.1");
        assert_eq!(format_object("Role", "Bob's $x"), r"'role/Bob'\''s $x'");
    }
}

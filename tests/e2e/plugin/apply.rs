//! Differential tests: `plan` must parse and merge manifests as `kubectl apply` does.

use serde_json::Map;

use super::*;

const HEADER: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: app\n";

/// Returns `data` and `binaryData` of `source` as one JSON object, empty if `source` is absent.
fn read_source_data(context: &TestContext, source: &str) -> Value {
    let object = context.find(source).unwrap_or_default();
    let mut data = Map::new();
    for field in ["data", "binaryData"] {
        if let Some(entries) = object[field].as_object() {
            data.extend(entries.clone());
        }
    }
    Value::Object(data)
}

/// Returns the keys of `data` that satisfy `predicate`, as a JSON array.
fn filter_keys(data: &Value, predicate: impl Fn(&str) -> bool) -> Value {
    let keys = data.as_object().unwrap().keys();
    keys.filter(|key| predicate(key)).cloned().collect()
}

/// Runs `plan` and then `kubectl apply` on `manifest`. Asserts that both reject it, or that both
/// accept it and agree on the added, removed and changed keys. Returns the plugin's error, if any.
#[track_caller]
fn compare_with_apply(
    context: &TestContext,
    source: &str,
    manifest: &[u8],
    flags: &str,
) -> Option<String> {
    std::fs::write(context.work_directory.join("in.yaml"), manifest).unwrap();
    let before = read_source_data(context, source);
    let plan_output = run_plugin(context, &format!("plan -f in.yaml -o json {flags}"));
    let apply_output = run_script(context, &format!("kubectl apply -f in.yaml {flags}"));
    let description = format!(
        "{}\napplied to {before}\n{}{}",
        String::from_utf8_lossy(manifest),
        plan_output.stderr,
        apply_output.stderr
    );
    assert_eq!(
        plan_output.exit_code == 0,
        apply_output.exit_code == 0,
        "{description}"
    );
    if apply_output.exit_code != 0 {
        return Some(plan_output.stderr);
    }

    let after = read_source_data(context, source);
    let plan: Value = serde_json::from_str(&plan_output.stdout).unwrap();
    let change = &plan["sources"][0];
    assert_eq!(
        change["added"],
        filter_keys(&after, |key| before[key].is_null()),
        "added by {description}"
    );
    assert_eq!(
        change["removed"],
        filter_keys(&before, |key| after[key].is_null()),
        "removed by {description}"
    );
    let is_changed = |key: &str| !before[key].is_null() && before[key] != after[key];
    assert_eq!(
        change["changed"],
        filter_keys(&after, is_changed),
        "changed by {description}"
    );
    None
}

/// Replaces `field` of `object` with random entries drawn from `values`, or removes it.
fn randomize_field(random: &mut Random, object: &mut Value, field: &str, values: &[Option<&str>]) {
    object.as_object_mut().unwrap().remove(field);
    let keys = if field == "binaryData" {
        ["X", "Y", "Z"]
    } else {
        ["A", "B", "C"]
    };
    let mut entries = json!({});
    for key in keys {
        if random.generate_bool(60) {
            entries[key] = json!(random.choose(values));
        }
    }
    if random.generate_bool(80) {
        object[field] = entries;
    }
}

#[test]
fn plan_predicts_the_key_changes_of_kubectl_apply() {
    let context = TestContext::new();
    let mut random = Random::from_env();
    for round in 0..get_round_count(20) {
        let (mut object, fields, flags) = match round % 5 {
            0 | 1 => (build_config_map("app", &[]), ["data", "binaryData"], ""),
            2 | 3 => (build_secret("db", &[]), ["data", "stringData"], ""),
            _ => (
                build_config_map("served", &[]),
                ["data", "data"],
                "--server-side",
            ),
        };
        let source = object.get_id();
        // Each value is valid base64, so it fits every field. Only client-side apply gets nulls.
        let mut values = vec![Some("aHVzaC0x"), Some("aHVzaC0x"), Some("aHVzaC0y")];
        if flags.is_empty() {
            values.push(None);
        }
        for field in fields {
            randomize_field(&mut random, &mut object, field, &values);
        }
        compare_with_apply(&context, &source, object.to_string().as_bytes(), flags);
        if random.generate_bool(50) && context.find(&source).is_some() {
            context.set_data(&source, &[(random.choose(&["A", "THEIRS"]), "hush-3")]);
        }
    }
}

#[test]
fn plan_parses_the_same_values_as_kubectl() {
    let context = TestContext::new();
    let body = "data:\n  plain: &a hush é\n  alias: *a\n  on: hush\n  8080: hush\n  010: hush\n  \
        date: 2030-01-31\n  clock: 12:30\n  version: 1.2.3\n  twice: hush-1\n  twice: hush-2\n  \
        tagged: !!str 12\n  <<: {merged: hush}\n  literal: |\n    hush\n\n    two\n  \
        folded: >-\n    hush\n    two\n  escaped: \"hush\\t\\u00e9\\U0001F600\"\n";
    let yaml = format!("{HEADER}{body}");
    assert_eq!(compare_with_apply(&context, APP, yaml.as_bytes(), ""), None);

    // Every encoding below has the values that kubectl stored, so the plan must show no change.
    let json = json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "app"},
        "data": context.get(APP)["data"],
    });
    let indented_json = format!("{json:#}")
        .replace("  ", "\t")
        .replace('😀', "\\ud83d\\ude00");
    let utf16: Vec<u8> = format!("\u{feff}{yaml}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let exported = context.run_shell(
        "kubectl get configmap app -o yaml; echo ---; \
         kubectl get configmaps -o yaml --field-selector metadata.name=app",
    );
    for bytes in [
        yaml.as_bytes(),
        format!("\u{feff}---\n# empty\n---\n{yaml}...\n")
            .replace('\n', "\r\n")
            .as_bytes(),
        &utf16,
        format!("{indented_json}\n{json}\n").as_bytes(),
        exported.as_bytes(),
    ] {
        std::fs::write(context.work_directory.join("same.yaml"), bytes).unwrap();
        let change = &run_plugin_json(&context, "plan -f same.yaml")["sources"][0];
        let key_counts =
            ["added", "changed", "removed", "kept"].map(|field| get_items(&change[field]).len());
        assert_eq!(
            (format_id(&change["source"]), key_counts),
            (APP.into(), [0; 4]),
            "{change} for {}",
            String::from_utf8_lossy(bytes)
        );
    }
}

#[test]
fn unquoted_scalars_have_the_same_type_as_in_kubectl() {
    let context = TestContext::new();
    let string_scalars = [
        "oN",
        "tRUE",
        "nULL",
        "1e999",
        ".iNf",
        "-inf",
        "0x",
        "_1",
        "!!str 0X1F",
        "'0X1F'",
        "|-\n    0X1F",
    ];
    let mut data =
        String::from("data:\n  # é\n  oFF: x\n  0X1F: x\n  anchored: &a yEs\n  alias: *a\n");
    for (index, value) in string_scalars.iter().enumerate() {
        data += &format!("  key{index}: {value}\n");
    }
    // The first comparison checks the keys. The second checks that the plugin parses the values
    // that kubectl stored.
    for _ in 0..2 {
        assert_eq!(
            compare_with_apply(&context, APP, format!("{HEADER}{data}").as_bytes(), ""),
            None
        );
    }
    for number in ["0X1F", "0B11", "1__0", "089"] {
        let error = compare_with_apply(
            &context,
            APP,
            format!("{HEADER}data:\n  A: {number}\n").as_bytes(),
            "",
        );
        assert_contains_all(&error.unwrap_or_default(), &["is a number"]);
    }
}

#[test]
fn invalid_manifest_errors_give_file_and_line_but_no_value() {
    let context = TestContext::new();
    context.create(build_config_map("fixed", &[("A", "hush-1")]).with(json!({"immutable": true})));
    let secret_header = HEADER.replace("ConfigMap", "Secret");
    let files = [
        format!("{HEADER}data:\n  A: hush\n  PORT: 8080\n"),
        format!("{HEADER}data:\n  MODE: 0755\n"),
        format!("{HEADER}data:\n  DEBUG: yes\n"),
        format!("{HEADER}  annotations:\n    configrollout.io/enabled: true\n"),
        format!("{HEADER}data:\n  A:\n    nested: hush\n"),
        format!("{HEADER}data:\n  A hush: x\n"),
        format!("{HEADER}date:\n  A: hush\n"),
        format!("{HEADER}data:\nhush: hush\n"),
        format!("{HEADER}data:\n  A: \"hush\n"),
        format!("{HEADER}data:\n  A: hush: hush\n"),
        format!("{HEADER}data:\n\tA: hush\n"),
        format!("{HEADER}data:\n  A: *hush\n"),
        format!("{HEADER}data:\n  A: @hush\n"),
        format!("{HEADER}data: {{A: hush}}\nbinaryData: {{A: aHVzaC0x}}\n"),
        format!("{HEADER}data:\n  A: {}\n", "x".repeat(300 << 10)),
        format!("{secret_header}data:\n  A: hush-1\n"),
        format!("{}data: {{A: hush-2}}\n", HEADER.replace("app", "fixed")),
        HEADER.replace("app", "App"),
        HEADER.replace("ConfigMap", "Configmap"),
        HEADER.replace("v1", "v1."),
        "# one\n---\nkind: ConfigMap\n".into(),
        "{\"apiVersion\": \"v1\",\n \"kind\": \"ConfigMap\",\n \
         \"metadata\": {\"name\": \"app\"},\n \"data\": {\"A\": 1}}"
            .into(),
        "hush\n".into(),
        String::new(),
    ];
    let errors = files.map(|file| {
        compare_with_apply(&context, APP, file.as_bytes(), "")
            .unwrap_or_else(|| panic!("accepted {file}"))
    });
    insta::assert_snapshot!(errors.concat());
}

#[test]
fn oversized_or_deeply_nested_input_is_rejected() {
    let context = TestContext::new();
    let alias_bomb: String = (1..30)
        .map(|level| format!("a{level}: &a{level} [*a{0}, *a{0}, *a{0}]\n", level - 1))
        .collect();
    let build_nested =
        |open: &str, close: &str| format!("{}{}", open.repeat(100_000), close.repeat(100_000));
    for (file, expected_error) in [
        (format!("a0: &a0 x\n{alias_bomb}"), "too many aliases"),
        (
            format!("{HEADER}data: {}", build_nested("[", "]")),
            "100 levels",
        ),
        (
            format!("{{\"a\": {}}}", build_nested("[", "]")),
            "100 levels",
        ),
        (build_nested("- ", ""), "100 levels"),
    ] {
        context.write_file("in.yaml", &file);
        let output = run_plugin(&context, "plan -f in.yaml");
        assert_eq!(output.exit_code, 2);
        assert_contains_all(&output.stderr, &["in.yaml:", expected_error]);
    }
    let output = run_script(
        &context,
        "yes '# endless' | kubectl configrollout plan -f -",
    );
    assert_contains_all(&output.stderr, &["over 32 MiB"]);
}

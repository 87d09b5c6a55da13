//! Reads the Kubernetes objects in files, directories and stdin.

use std::{
    fs,
    io::{self, Read},
    path::{Path, PathBuf},
};

use serde_json::value::RawValue;

use super::{
    Manifest,
    yaml::{FileLocation, parse_documents},
    yaml_node::{YamlNode, YamlValue},
};
use crate::plugin::Result;

const MAX_FILE_BYTES: u64 = 32 << 20;
const MANIFEST_EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DirectoryDepth {
    TopLevel,
    Recursive,
}

/// Calls `visit` for each object in `paths`, in kubectl's order. The path `-` is stdin.
pub fn read_manifests(
    paths: &[PathBuf],
    depth: DirectoryDepth,
    visit: &mut impl FnMut(Manifest) -> Result<()>,
) -> Result<()> {
    for path in paths {
        let file_name = path.display().to_string();
        let format_error = |error: io::Error| format!("cannot read {file_name}: {error}");
        if file_name.contains("://") {
            return Err(format!("{file_name} is a URL; download it, and pipe it to -f -").into());
        } else if path == Path::new("-") {
            let text = read_text(io::stdin()).map_err(format_error)?;
            parse_file("stdin", &text, visit)?;
        } else if path.is_dir() {
            let entries = list_directory(path, depth).map_err(format_error)?;
            read_manifests(&entries, depth, visit)?;
        } else {
            let text = fs::File::open(path).and_then(read_text);
            parse_file(&file_name, &text.map_err(format_error)?, visit)?;
        }
    }
    Ok(())
}

/// Returns the manifest files in `directory`, and its subdirectories if `depth` is recursive.
fn list_directory(directory: &Path, depth: DirectoryDepth) -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        let is_included = if path.is_dir() {
            // A symbolic link to a directory could form a cycle.
            depth == DirectoryDepth::Recursive && !path.is_symlink()
        } else {
            let extension = path.extension().unwrap_or_default();
            MANIFEST_EXTENSIONS.iter().any(|known| extension == *known)
        };
        if is_included {
            paths.push(path);
        }
    }
    paths.sort();
    Ok(paths)
}

/// Decodes UTF-8, or UTF-16 with a byte order mark.
fn read_text(reader: impl Read) -> io::Result<String> {
    let mut bytes = Vec::new();
    let byte_count = reader.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if byte_count as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other(format!(
            "it is over {} MiB; split it",
            MAX_FILE_BYTES >> 20
        )));
    }
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    Ok(text.into_owned())
}

fn parse_file(
    file_name: &str,
    text: &str,
    visit: &mut impl FnMut(Manifest) -> Result<()>,
) -> Result<()> {
    let mut file = FileLocation::new(file_name);
    let Some(json_values) = split_json_stream(text) else {
        return parse_documents(&file, text, |node| visit_objects(&file, node, visit));
    };
    let mut previous_offset = 0;
    for json in json_values {
        let offset = json.get().as_ptr().addr() - text.as_ptr().addr();
        file.line_offset += text[previous_offset..offset].matches('\n').count() as u64;
        previous_offset = offset;
        let yaml = escape_json_for_yaml(json.get());
        parse_documents(&file, &yaml, |node| visit_objects(&file, node, visit))?;
    }
    Ok(())
}

/// Returns `None` unless `text` is JSON. One JSON value is valid YAML, but a sequence of them, as
/// jq writes it, is not.
fn split_json_stream(text: &str) -> Option<Vec<&RawValue>> {
    if !text.trim_start().starts_with('{') {
        return None;
    }
    let values = serde_json::Deserializer::from_str(text).into_iter();
    values.collect::<Result<_, _>>().ok()
}

/// Escapes the characters that are valid in a JSON string but not in a YAML string.
fn escape_json_for_yaml(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for character in json.chars() {
        match character {
            '\u{7f}'..='\u{9f}' | '\u{fffe}' | '\u{ffff}' => {
                escaped += &format!("\\u{:04x}", u32::from(character));
            }
            _ => escaped.push(character),
        }
    }
    escaped
}

/// Calls `visit` for `node`, or for each of its `items` if it is a list.
fn visit_objects(
    file: &FileLocation,
    node: &YamlNode,
    visit: &mut impl FnMut(Manifest) -> Result<()>,
) -> Result<()> {
    match node.value {
        YamlValue::Null => return Ok(()),
        YamlValue::Map(_) => {}
        _ => return Err(file.build_error(node, "this is not a Kubernetes object")),
    }
    for field in ["apiVersion", "kind"] {
        if node.get_string(field).is_none_or(str::is_empty) {
            return Err(file.build_error(node, &format!("{field} is not set")));
        }
    }
    match node.get("items").map(|items| &items.value) {
        Some(YamlValue::List(items)) => items
            .iter()
            .try_for_each(|item| visit_objects(file, item, visit)),
        _ => visit(Manifest::parse(file, node)?),
    }
}

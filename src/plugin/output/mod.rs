//! Writes to stdout and stderr. All output passes through this module, which removes control
//! characters from it.

mod progress;
mod table;
mod text;
mod tree;

use std::io::{self, ErrorKind, Write};

use console::Term;
use serde::Serialize;
use serde_json::Value;

pub use self::{
    progress::ListProgress,
    table::{Cell, Row, Table},
    text::{Style, TextBuffer},
    tree::TreeNode,
};
use super::{Result, args::OutputFormat};
use crate::text::sanitize_and_truncate;

/// The limit for one line, cell or JSON string.
const MAX_TEXT_BYTES: usize = 2000;

/// The text format of a command's report. `Serialize` provides the JSON and YAML formats.
pub trait Render: Serialize {
    fn render(&self, buffer: &mut TextBuffer);
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StdoutState {
    Open,
    /// The reader has closed the pipe, as `head` does. That is not an error.
    Closed,
}

pub fn print_stdout(text: &str) -> Result<StdoutState> {
    let mut stdout = io::stdout();
    let result = stdout.write_all(text.as_bytes());
    match result.and_then(|()| stdout.flush()) {
        Ok(()) => Ok(StdoutState::Open),
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(StdoutState::Closed),
        Err(error) => Err(format!("cannot write the output: {error}").into()),
    }
}

/// Prints `label: text` as one line, which is wrapped on a terminal.
pub fn print_stderr(label: &str, text: &str) {
    let mut buffer = TextBuffer::new(&Term::stderr());
    buffer.write_line(Style::Plain, &format!("{label}: {text}"));
    let _ = io::stderr().write_all(buffer.into_string().as_bytes());
}

/// Prints `report` to stdout, and then `notes` to stderr.
pub fn print_report(
    report: &impl Render,
    format: Option<OutputFormat>,
    notes: &[String],
) -> Result<StdoutState> {
    let text = match format {
        Some(OutputFormat::Json) => {
            serde_json::to_string_pretty(&build_json(report, notes)?)? + "\n"
        }
        Some(OutputFormat::Yaml) => serde_saphyr::to_string(&build_json(report, notes)?)?,
        Some(OutputFormat::Wide) | None => {
            let mut buffer = TextBuffer::new(&Term::stdout());
            buffer.is_wide = format == Some(OutputFormat::Wide);
            report.render(&mut buffer);
            buffer.into_string()
        }
    };
    let state = print_stdout(&text)?;
    if state == StdoutState::Open {
        for note in notes {
            print_stderr("note", note);
        }
    }
    Ok(state)
}

fn build_json(report: &impl Serialize, notes: &[String]) -> Result<Value> {
    let mut value = serde_json::to_value(report)?;
    if !notes.is_empty() {
        value["notes"] = notes.into();
    }
    sanitize_strings(&mut value);
    Ok(value)
}

/// JSON escapes only some control characters, so all are removed first.
fn sanitize_strings(value: &mut Value) {
    match value {
        Value::String(text) => *text = sanitize_and_truncate(text, MAX_TEXT_BYTES),
        Value::Array(items) => {
            for item in items {
                sanitize_strings(item);
            }
        }
        Value::Object(fields) => {
            for field in fields.values_mut() {
                sanitize_strings(field);
            }
        }
        _ => {}
    }
}

/// Formats `1 Pod` or `2 Pods`.
pub fn pluralize(count: usize, noun: &str) -> String {
    let suffix = if count == 1 { "" } else { "s" };
    format!("{count} {noun}{suffix}")
}

/// Formats `namespace shop`, or `the cluster` if `namespace` is `None`.
pub fn format_scope(namespace: Option<&str>) -> String {
    match namespace {
        Some(namespace) => format!("namespace {namespace}"),
        None => "the cluster".into(),
    }
}

/// Formats every one of `items`, with `separator` between them.
pub fn join_items(items: impl IntoIterator<Item: ToString>, separator: &str) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    items.join(separator)
}

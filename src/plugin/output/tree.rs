//! Trees, drawn with box-drawing characters.

use super::text::{Style, TextBuffer};

pub struct TreeNode {
    style: Style,
    label: String,
    /// Lines between the label and the children.
    details: Vec<String>,
    children: Vec<TreeNode>,
}

impl TreeNode {
    pub fn new(style: Style, label: String) -> Self {
        Self {
            style,
            label,
            details: Vec::new(),
            children: Vec::new(),
        }
    }

    pub fn with_details(self, details: Vec<String>) -> Self {
        Self { details, ..self }
    }

    pub fn with_children(self, children: Vec<Self>) -> Self {
        Self { children, ..self }
    }

    pub fn render(&self, buffer: &mut TextBuffer) {
        self.render_indented(buffer, "", "");
    }

    /// `label_prefix` precedes the label, and `indent` every other line of this subtree.
    fn render_indented(&self, buffer: &mut TextBuffer, label_prefix: &str, indent: &str) {
        let detail_indent = if self.children.is_empty() {
            format!("{indent}  ")
        } else {
            format!("{indent}│ ")
        };
        buffer.write_wrapped(label_prefix, &detail_indent, self.style, &self.label);
        for detail in &self.details {
            buffer.write_wrapped(&detail_indent, &detail_indent, Style::Dim, detail);
        }
        if let Some((last_child, other_children)) = self.children.split_last() {
            for child in other_children {
                child.render_indented(buffer, &format!("{indent}├─ "), &format!("{indent}│  "));
            }
            last_child.render_indented(buffer, &format!("{indent}└─ "), &format!("{indent}   "));
        }
    }
}

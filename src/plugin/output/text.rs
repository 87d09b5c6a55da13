//! Styled lines of text, wrapped to the width of the terminal.

use console::{Term, measure_text_width};

use super::MAX_TEXT_BYTES;
use crate::text::sanitize_and_truncate;

/// Text is never wrapped to fewer columns than this.
pub(super) const MIN_WIDTH: usize = 20;

#[derive(Clone, Copy)]
pub enum Style {
    Plain,
    Success,
    Warning,
    Error,
    Dim,
}

impl Style {
    /// `console` adds the escape codes only if stdout is a terminal and `NO_COLOR` is unset.
    pub(super) fn apply_to(self, text: &str) -> String {
        let styled = console::style(text);
        match self {
            Self::Plain => styled,
            Self::Success => styled.green(),
            Self::Warning => styled.yellow(),
            Self::Error => styled.red(),
            Self::Dim => styled.dim(),
        }
        .to_string()
    }
}

pub struct TextBuffer {
    /// True with `-o wide`.
    pub is_wide: bool,
    /// `None` unless the output is a terminal.
    pub(super) terminal_width: Option<usize>,
    text: String,
}

impl TextBuffer {
    pub(super) fn new(terminal: &Term) -> Self {
        Self {
            is_wide: false,
            terminal_width: terminal.size_checked().map(|(_, columns)| columns.into()),
            text: String::new(),
        }
    }

    pub(super) fn into_string(self) -> String {
        self.text
    }

    pub fn write_line(&mut self, style: Style, text: &str) {
        self.write_wrapped("", "  ", style, text);
    }

    /// Does nothing at the start of the output, or after another blank line.
    pub fn write_blank_line(&mut self) {
        if !self.text.is_empty() && !self.text.ends_with("\n\n") {
            self.text.push('\n');
        }
    }

    /// Writes `text` after `first_prefix`, and its continuation lines after `continuation_prefix`.
    /// Lines break only between words, so that names and commands can be copied.
    pub fn write_wrapped(
        &mut self,
        first_prefix: &str,
        continuation_prefix: &str,
        style: Style,
        text: &str,
    ) {
        let prefix_width = measure_text_width(continuation_prefix);
        let text_width = self.terminal_width.map_or(usize::MAX, |width| {
            width.saturating_sub(prefix_width).max(MIN_WIDTH)
        });
        let options = textwrap::Options::new(text_width)
            .break_words(false)
            .word_splitter(textwrap::WordSplitter::NoHyphenation);
        let mut prefix = first_prefix;
        for line in textwrap::wrap(&sanitize_and_truncate(text, MAX_TEXT_BYTES), options) {
            self.write_unwrapped(prefix, style, &line);
            prefix = continuation_prefix;
        }
    }

    /// The caller must have sanitized `text`.
    pub(super) fn write_unwrapped(&mut self, prefix: &str, style: Style, text: &str) {
        self.text += &format!("{prefix}{}\n", style.apply_to(text));
    }
}

//! Tables, aligned as kubectl aligns them.

use console::{Alignment, measure_text_width, pad_str};

use super::{
    MAX_TEXT_BYTES,
    text::{MIN_WIDTH, Style, TextBuffer},
};
use crate::text::sanitize_and_truncate;

const COLUMN_SPACING: usize = 3;

pub struct Cell {
    text: String,
    style: Style,
}

impl Cell {
    pub fn new(text: impl ToString) -> Self {
        let text = text.to_string();
        Self {
            text: if text.is_empty() {
                "-".into()
            } else {
                sanitize_and_truncate(&text, MAX_TEXT_BYTES)
            },
            style: Style::Plain,
        }
    }

    pub fn with_style(self, style: Style) -> Self {
        Self { style, ..self }
    }
}

pub struct Row {
    /// One for each column of the table.
    pub cells: Vec<Cell>,
    /// A line below the row, which starts at the second column.
    pub detail: Option<String>,
}

impl From<Vec<Cell>> for Row {
    fn from(cells: Vec<Cell>) -> Self {
        Self {
            cells,
            detail: None,
        }
    }
}

pub struct Table {
    /// The first row is the header.
    rows: Vec<Row>,
}

impl Table {
    pub fn new(column_titles: &[&str]) -> Self {
        let header: Vec<_> = column_titles.iter().map(Cell::new).collect();
        Self {
            rows: vec![header.into()],
        }
    }

    pub fn add_row(&mut self, row: impl Into<Row>) {
        self.rows.push(row.into());
    }

    pub fn remove_first_column(&mut self) {
        for row in &mut self.rows {
            row.cells.remove(0);
        }
    }

    /// Wraps the last column, if the terminal leaves it at least [`MIN_WIDTH`].
    pub fn render(&self, buffer: &mut TextBuffer) {
        let widths = self.compute_column_widths();
        let last_column_indent = " ".repeat(widths[..widths.len() - 1].iter().sum());
        let detail_indent = " ".repeat(widths[0]);
        let can_wrap = buffer
            .terminal_width
            .is_some_and(|width| last_column_indent.len() + MIN_WIDTH <= width);
        for row in &self.rows {
            let Some((last_cell, leading_cells)) = row.cells.split_last() else {
                continue;
            };
            let mut prefix = String::new();
            for (cell, width) in leading_cells.iter().zip(&widths) {
                let padded = pad_str(&cell.text, *width, Alignment::Left, None);
                prefix += &cell.style.apply_to(&padded);
            }
            let Cell { text, style } = last_cell;
            if can_wrap {
                buffer.write_wrapped(&prefix, &last_column_indent, *style, text);
            } else {
                buffer.write_unwrapped(&prefix, *style, text);
            }
            if let Some(detail) = &row.detail {
                buffer.write_wrapped(&detail_indent, &detail_indent, Style::Dim, detail);
            }
        }
    }

    /// Each width includes [`COLUMN_SPACING`].
    fn compute_column_widths(&self) -> Vec<usize> {
        let mut widths = vec![0; self.rows[0].cells.len()];
        for row in &self.rows {
            for (cell, width) in row.cells.iter().zip(&mut widths) {
                *width = (measure_text_width(&cell.text) + COLUMN_SPACING).max(*width);
            }
        }
        widths
    }
}

//! The progress bar for slow list requests.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

/// Lists that finish sooner show no bar.
const DISPLAY_DELAY: Duration = Duration::from_millis(500);
const REDRAW_INTERVAL: Duration = Duration::from_millis(100);

/// A bar on stderr, if that is a terminal. It is erased on drop.
///
/// The API server reports no total for a filtered list, so the bar counts finished lists, and its
/// message counts objects.
pub struct ListProgress {
    bar: ProgressBar,
    object_count: Cell<usize>,
    next_draw_at: Cell<Instant>,
}

impl ListProgress {
    pub fn new(list_count: usize) -> Self {
        // `wide_msg` is truncated to the width of the terminal, so that the line does not wrap.
        let template =
            format!("Listing [{{bar:{list_count}}}] {{pos}}/{{len}} kinds, {{wide_msg}} ");
        let style = ProgressStyle::with_template(&template)
            .expect("the template is valid for any `list_count`")
            .progress_chars("= ");
        let bar =
            ProgressBar::with_draw_target(Some(list_count as u64), ProgressDrawTarget::hidden());
        Self {
            bar: bar.with_style(style),
            object_count: Cell::new(0),
            next_draw_at: Cell::new(Instant::now() + DISPLAY_DELAY),
        }
    }

    pub fn record_object(&self) {
        self.object_count.update(|count| count + 1);
        let now = Instant::now();
        if now < self.next_draw_at.get() {
            return;
        }
        self.next_draw_at.set(now + REDRAW_INTERVAL);
        if self.bar.is_hidden() {
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
        }
        self.bar
            .set_message(format!("{} objects", self.object_count.get()));
    }

    pub fn record_finished_list(&self) {
        self.bar.inc(1);
    }
}

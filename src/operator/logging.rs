//! Logging to stderr.

use tracing::Level;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

use crate::settings::LogFormat;

pub fn init_logging(format: LogFormat, level: Level) {
    let layer = fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false)
        .with_ansi(false);
    let layer = match format {
        LogFormat::Text => layer.boxed(),
        LogFormat::Json => layer.json().flatten_event(true).boxed(),
    };
    // Libraries' targets stay disabled: they repeat each failed request, and may quote a response.
    let filter = Targets::new().with_target("configrollout", level);
    tracing_subscriber::registry()
        .with(layer)
        .with(filter)
        .init();
}

//! Lists and watches.
//!
//! These do not use kube-runtime's `watcher`. It reports neither bookmarks nor the resumption of a
//! watch, which gap tracking and `WatchEvent::Synced` depend on, and it buffers whole list pages.

mod event_stream;
mod line_splitter;
mod list;
mod list_splitter;
mod replay;
mod request;
#[cfg(test)]
mod tests;
mod watcher;

pub use self::{list::list_objects, replay::replay_source, watcher::run_watcher};

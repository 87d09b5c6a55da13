//! `history`: lists the revisions in a source's stored ledger.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::Serialize;

use crate::{
    api::id::{SourceId, WorkloadId},
    intern::Name,
    ledger::{Ledger, Revision, codec::PersistedState},
    plugin::{
        ExitStatus, Result,
        args::{ResourceArgs, parse_source},
        output::{Cell, Render, Row, Table, TextBuffer, join_items},
        session::Session,
    },
    status::describe_reset,
};

/// How many keys or workloads a row names without `-o wide`.
const MAX_LISTED_ITEMS: usize = 3;

#[derive(Serialize)]
struct HistoryReport {
    source: SourceId,
    revisions: Vec<HistoryEntry>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct HistoryEntry {
    revision: u32,
    /// The first of the pruned revisions that were merged into this one.
    #[serde(skip_serializing_if = "Option::is_none")]
    from_revision: Option<u32>,
    time: Timestamp,
    manager: Option<Name>,
    /// Describes a revision that has no list of changed keys.
    #[serde(skip_serializing_if = "Option::is_none")]
    event: Option<&'static str>,
    added: Vec<Name>,
    changed: Vec<Name>,
    removed: Vec<Name>,
    #[serde(rename = "restarts")]
    restart_count: u32,
    /// The ledger records only the first few.
    #[serde(rename = "restarted")]
    restarted_workloads: Vec<WorkloadId>,
}

pub async fn run_history(session: &Session, args: &ResourceArgs) -> Result<ExitStatus> {
    let id = parse_source(&args.words)?;
    let config_rollout = session.fetch_config_rollout(&id).await?;
    let Some(encoded) = config_rollout.status.and_then(|status| status.ledger) else {
        return Err(format!("the operator has recorded nothing for {id} yet").into());
    };
    let state = PersistedState::decode(&encoded).map_err(|_| {
        format!("the history of {id} is corrupt, or from a newer release than this plugin")
    })?;
    if let Some(reason) = state.ledger.reset_reason {
        session.add_note(describe_reset(reason));
    }
    session.print_report(&HistoryReport {
        source: id,
        revisions: list_entries(&state.ledger),
    })?;
    Ok(ExitStatus::Success)
}

/// Returns the oldest revision first.
fn list_entries(ledger: &Ledger) -> Vec<HistoryEntry> {
    // The ledger stores reverse diffs from the current content. Telling a removed key from a
    // changed one requires the keys after each revision, so the loop starts at the latest revision.
    let mut keys: Option<BTreeSet<&str>> = ledger
        .get_content()
        .map(|content| content.iter().map(|(key, _)| key).collect());
    let mut entries = Vec::new();
    for (index, revision) in ledger.revisions.iter().enumerate().rev() {
        if revision.number == 0 {
            continue;
        }
        if revision.is_partial {
            keys = None;
        } else if revision.digest.is_none() {
            keys = Some(BTreeSet::new());
        }
        let mut entry = HistoryEntry::new(revision, ledger.revisions[..index].last());
        entry.classify_changes(revision, keys.as_mut());
        entries.push(entry);
    }
    entries.reverse();
    entries
}

impl HistoryEntry {
    fn new(revision: &Revision, previous: Option<&Revision>) -> Self {
        Self {
            revision: revision.number,
            from_revision: previous
                .map(|previous| previous.number + 1)
                .filter(|first_number| *first_number < revision.number),
            time: revision.written_at.to_timestamp(),
            manager: revision.manager.clone().filter(|name| !name.is_empty()),
            event: match previous {
                _ if revision.digest.is_none() => Some("deleted"),
                None => Some("first known"),
                Some(previous) if previous.digest.is_none() => Some("created"),
                Some(_) if revision.is_partial => Some("too many to record"),
                Some(_) => None,
            },
            restart_count: revision.restart_count,
            restarted_workloads: revision.restarted_workloads.clone(),
            ..Self::default()
        }
    }

    /// `keys` are the source's keys after `revision`, if they are known. On return, they are its
    /// keys before `revision`.
    fn classify_changes<'a>(
        &mut self,
        revision: &'a Revision,
        mut keys: Option<&mut BTreeSet<&'a str>>,
    ) {
        for change in revision.get_changes().unwrap_or_default() {
            let existed_before = change.previous_value.is_some();
            let exists_after = match &mut keys {
                None => true,
                Some(keys) if existed_before => !keys.insert(&change.key),
                Some(keys) => keys.remove(&*change.key),
            };
            match (existed_before, exists_after) {
                (false, true) => self.added.push(change.key.clone()),
                (true, true) => self.changed.push(change.key.clone()),
                (true, false) => self.removed.push(change.key.clone()),
                (false, false) => {}
            }
        }
    }

    fn build_row(&self, max_items: usize) -> Row {
        let revisions = match self.from_revision {
            Some(first_number) => format!("{first_number}-{}", self.revision),
            None => self.revision.to_string(),
        };
        let mut row = Row::from(vec![
            Cell::new(revisions),
            Cell::new(self.time),
            Cell::new(self.manager.as_deref().unwrap_or_default()),
            Cell::new(self.format_keys(max_items)),
        ]);
        if self.restart_count > 0 {
            let total_count = self.restart_count as usize;
            let workloads = format_list(&self.restarted_workloads, total_count, max_items);
            row.detail = Some(format!("restarted {workloads}"));
        }
        row
    }

    fn format_keys(&self, max_items: usize) -> String {
        if let Some(event) = self.event {
            return format!("({event})");
        }
        let mut keys: Vec<_> = self.changed.iter().map(Name::to_string).collect();
        keys.extend(self.added.iter().map(|key| format!("+{key}")));
        keys.extend(self.removed.iter().map(|key| format!("-{key}")));
        format_list(&keys, keys.len(), max_items)
    }
}

/// Formats up to `max_items` of `items`, which are the first of `total_count`.
fn format_list(items: &[impl std::fmt::Display], total_count: usize, max_items: usize) -> String {
    let listed_items = &items[..items.len().min(max_items)];
    let list = join_items(listed_items, ", ");
    match total_count.saturating_sub(listed_items.len()) {
        0 => list,
        omitted_count => format!("{list} and {omitted_count} more"),
    }
}

impl Render for HistoryReport {
    fn render(&self, buffer: &mut TextBuffer) {
        let max_items = if buffer.is_wide {
            usize::MAX
        } else {
            MAX_LISTED_ITEMS
        };
        let mut table = Table::new(&["REV", "TIME", "MANAGER", "KEYS"]);
        for entry in &self.revisions {
            table.add_row(entry.build_row(max_items));
        }
        table.render(buffer);
    }
}

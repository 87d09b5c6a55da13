//! Restart tokens, and what the token of a Pod proves about when it was created.

use std::collections::HashMap;

use crate::{
    digest::Digest,
    intern::Name,
    ledger::{Ledger, Revision},
    model::pod::Pod,
    staleness::{FollowedSource, TokenMatch},
};

/// How many earlier states of a workload's ledgers are compared with a token.
const MAX_SEARCH_STEPS: usize = 256;

/// The ledger id of one source, and the index of its latest revision under that id.
#[derive(Clone, Copy)]
struct LedgerState {
    id: Digest,
    revision_index: usize,
}

/// Matches the tokens of one workload's Pods with the states of its sources' ledgers.
pub(super) struct TokenMatcher<'a> {
    ledgers: Vec<&'a Ledger>,
    latest_target: Digest,
    latest_token: String,
    unknown_matches: Vec<TokenMatch>,
    latest_matches: Vec<TokenMatch>,
    earlier_matches: HashMap<&'a Name, Option<Vec<TokenMatch>>>,
}

impl<'a> TokenMatcher<'a> {
    pub fn new(sources: &[FollowedSource<'a>]) -> Self {
        let ledgers: Vec<_> = sources
            .iter()
            .map(|followed| &followed.source.ledger)
            .collect();
        let latest_target = compute_target(&ledgers, &list_latest_states(&ledgers));
        Self {
            unknown_matches: vec![TokenMatch::Unknown; ledgers.len()],
            latest_matches: vec![TokenMatch::Latest; ledgers.len()],
            ledgers,
            latest_target,
            latest_token: latest_target.to_string(),
            earlier_matches: HashMap::new(),
        }
    }

    /// The digest that a restart for the latest revisions has as its token.
    pub fn get_latest_target(&self) -> Digest {
        self.latest_target
    }

    /// One element for each source.
    pub fn match_pod(&mut self, pod: &'a Pod) -> &[TokenMatch] {
        let Some(token) = pod.get_restart_token() else {
            return &self.unknown_matches;
        };
        if **token == self.latest_token {
            return &self.latest_matches;
        }
        // An earlier token adds nothing where times already order the Pod and every revision.
        let is_unordered = |revision: &Revision| {
            revision.preceding_instances.is_none()
                && (revision.earliest_written_at..=revision.written_at).contains(&pod.created_at)
        };
        if !self
            .ledgers
            .iter()
            .any(|ledger| ledger.revisions[1..].iter().any(is_unordered))
        {
            return &self.unknown_matches;
        }
        let matches = self
            .earlier_matches
            .entry(token)
            .or_insert_with(|| match_earlier_states(&self.ledgers, token));
        matches.as_ref().unwrap_or(&self.unknown_matches)
    }
}

fn list_latest_states(ledgers: &[&Ledger]) -> Vec<LedgerState> {
    ledgers
        .iter()
        .map(|ledger| LedgerState {
            id: ledger.id,
            revision_index: ledger.get_latest_index(),
        })
        .collect()
}

fn compute_target(ledgers: &[&Ledger], states: &[LedgerState]) -> Digest {
    Digest::from_parts(ledgers.iter().zip(states).flat_map(|(ledger, state)| {
        let revision = &ledger.revisions[state.revision_index];
        [
            state.id.0,
            u64::from(revision.number).to_le_bytes(),
            revision.digest.unwrap_or_default().0,
        ]
    }))
}

/// For each ledger, the revision that `token` was computed from. It undoes the changes of the
/// ledger ids in the reverse order of their resourceVersions, which is the order in which a leader
/// saw them.
fn match_earlier_states(ledgers: &[&Ledger], token: &str) -> Option<Vec<TokenMatch>> {
    let mut steps = Vec::new();
    for (ledger_index, ledger) in ledgers.iter().enumerate() {
        steps.extend(
            ledger
                .superseded_ids
                .iter()
                .map(|superseded| (ledger_index, superseded)),
        );
    }
    steps.sort_by_key(|(_, superseded)| superseded.resource_version);

    let mut states = list_latest_states(ledgers);
    for (ledger_index, superseded) in steps.into_iter().rev().take(MAX_SEARCH_STEPS) {
        let revision_index = ledgers[ledger_index].find_revision_index(superseded.revision);
        states[ledger_index] = LedgerState {
            id: superseded.id,
            revision_index,
        };
        if compute_target(ledgers, &states).to_string() == token {
            return Some(
                states
                    .iter()
                    .map(|state| TokenMatch::Earlier {
                        revision_index: state.revision_index,
                    })
                    .collect(),
            );
        }
    }
    None
}

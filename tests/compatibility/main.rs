//! ConfigRollouts of each ledger version, with their sources and workloads, as `make stored`
//! captured them from a real cluster. The fixture of a released version never changes.

#[path = "../support/fake_cluster/mod.rs"]
mod fake_cluster;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    time::Duration,
};

use clap::Parser;
use configrollout::{
    api::crd::PackedLedger,
    client::digest_key,
    digest::SecretKey,
    ledger::{
        WorkloadAttempt,
        codec::{FORMAT_VERSION, PersistedState},
    },
    settings::Settings,
    time::Time,
};
use serde_json::{Value, json};

use crate::fake_cluster::{FakeCluster, ObjectId, Write};

/// The ConfigRollout of the ConfigMap `app`.
const APP: &str = "app";
/// The ConfigRollout of the Secret `vault`.
const VAULT: &str = "secret.vault";

/// A cluster with the objects of one fixture file.
struct Fixture {
    captured_at: Time,
    cluster: FakeCluster,
}

impl Fixture {
    /// The first line of the file has the capture time. Each other line maps a plural to an object.
    fn load(version: u32) -> Self {
        let path = format!("tests/compatibility/fixtures/ledger-v{version}.jsonl");
        let text = fs::read_to_string(path)
            .expect("each version of the ledger needs a fixture: run `make stored`");
        let mut entries = text
            .lines()
            .flat_map(|line| serde_json::from_str::<BTreeMap<String, Value>>(line).unwrap());
        let (_, timestamp) = entries.next().unwrap();
        let captured_at = timestamp.as_str().unwrap().parse().unwrap();

        let mut cluster = FakeCluster::new(captured_at);
        for (plural, object) in entries {
            let namespace = object["metadata"]["namespace"].as_str().unwrap();
            let name = object["metadata"]["name"].as_str().unwrap();
            cluster.load_object(&ObjectId::new(&plural, namespace, name), object);
        }
        Self {
            captured_at,
            cluster,
        }
    }

    fn get_object_id(&self, plural: &str, name: &str) -> ObjectId {
        let mut ids = self.cluster.list_objects().map(|(id, _)| id);
        let id = ids.find(|id| id.plural == plural && id.name == name);
        id.unwrap().clone()
    }

    fn get_object(&self, plural: &str, name: &str) -> &Value {
        let id = self.get_object_id(plural, name);
        self.cluster.find_object(&id).unwrap()
    }

    fn get_status(&self, name: &str) -> &Value {
        &self.get_object("configrollouts", name)["status"]
    }

    fn get_packed_ledger(&self, name: &str) -> PackedLedger {
        serde_json::from_value(self.get_status(name)["ledger"].clone()).unwrap()
    }

    /// Starts the current operator an hour after the capture, and applies its first writes, which
    /// must all be status updates or Events.
    fn run_operator(&mut self) {
        let key_text = &self.get_object("secrets", digest_key::NAME)["data"]["key"];
        let key = SecretKey::new(key_text.as_str().unwrap().as_bytes());
        let settings = Settings::parse_from(["configrollout", "--secrets", "--settle=0s"]);
        let start_time = self.captured_at + Duration::from_hours(1);

        let cluster = &mut self.cluster;
        cluster.now = start_time;
        cluster.start_controller(settings, Some(&key));
        cluster.elect_leader(Time::default());
        cluster.send_initial_lists();
        cluster.mark_all_watches_synced();
        let mut requests = Vec::new();
        for seconds in 0..5 {
            cluster.now = start_time + Duration::from_secs(seconds);
            requests.extend(cluster.process_all_due());
        }

        for request in requests {
            let write = request.write;
            assert!(
                matches!(write, Write::UpdateStatus { .. } | Write::CreateEvent),
                "unexpected write: {write:?}"
            );
            cluster.apply_write(&write).unwrap();
        }
    }

    /// The fields of the status of the ConfigRollout `name` that an upgrade must preserve.
    fn summarize_status(&self, name: &str) -> Value {
        let status = self.get_status(name);
        let workloads = status["workloads"].as_array().unwrap();
        let states: Value = workloads
            .iter()
            .map(|workload| {
                (
                    workload["name"].as_str().unwrap(),
                    workload["state"].clone(),
                )
            })
            .collect();
        json!({
            "revision": status["revision"],
            "changed": status["changedKeys"],
            "states": states,
            "notes": status["notes"],
        })
    }
}

/// Decodes the ledger of `name`. One of the current version must also encode to the same bytes.
fn decode_state(fixture: &Fixture, name: &str, version: u32) -> PersistedState {
    let packed = fixture.get_packed_ledger(name);
    let state =
        PersistedState::decode(&packed).expect("a change to the stored types needs a new version");
    assert_eq!(packed.version, version);
    if version == FORMAT_VERSION {
        let encoded = state.clone().encode(fixture.captured_at, BTreeSet::new);
        assert_eq!(
            encoded.packed.data, packed.data,
            "the encoding of {name} differs"
        );
    }
    state
}

fn assert_app_ledger(app: &PersistedState, captured_at: Time) {
    let ledger = &app.ledger;
    let keys: Vec<_> = ledger
        .get_content()
        .unwrap()
        .iter()
        .map(|(key, value)| (key, value.is_binary))
        .collect();
    assert_eq!(
        keys,
        [("A", false), ("B", false), ("BLOB", true), ("FIXED", false)]
    );

    let revisions: Vec<_> = ledger
        .revisions
        .iter()
        .map(|revision| {
            (
                revision.number,
                revision.may_change_key("A"),
                revision.may_change_key("B"),
                revision.restart_count,
            )
        })
        .collect();
    assert_eq!(
        revisions,
        [
            (1, false, false, 0),
            (2, false, true, 1),
            (3, true, false, 1)
        ]
    );
    for revision in &ledger.revisions {
        assert!(revision.written_at <= revision.observed_at);
        assert!(revision.observed_at < captured_at);
    }

    assert_eq!(ledger.verified_keys, ["B".into()].into());
    let rounds: Vec<_> = ledger
        .rounds
        .iter()
        .map(|round| (round.revision, round.has_canary_passed))
        .collect();
    assert_eq!(rounds, [(2, true), (3, false)]);
}

#[test]
fn every_ledger_version_decodes_completely() {
    for version in 1..=FORMAT_VERSION {
        let fixture = Fixture::load(version);

        let app = decode_state(&fixture, APP, version);
        assert_app_ledger(&app, fixture.captured_at);
        assert_eq!(app.annotations["configrollout.io/ignore-keys"], "BLOB");
        let [WorkloadAttempt { workload, attempt }] = &app.attempts[..] else {
            panic!("expected one attempt, got {:?}", app.attempts)
        };
        assert_eq!(&*workload.name, "api");
        assert!(attempt.get_halt_time().is_some());
        assert_eq!(attempt.revisions[0].canary_keys, ["A"]);
        assert!(app.digest_key_id.is_none());

        let vault = decode_state(&fixture, VAULT, version);
        assert!(vault.digest_key_id.is_some());
        assert_eq!(
            vault.ledger.find_cached_index(Some(&"node-1".into())),
            Some(0)
        );
    }
}

#[test]
fn upgrade_restarts_nothing_and_preserves_every_workload_state() {
    for version in 1..=FORMAT_VERSION {
        let mut fixture = Fixture::load(version);
        fixture.run_operator();

        let states = json!({"api": "RolloutFailed", "web": "Halted", "old": "Current"});
        assert_eq!(
            fixture.summarize_status(APP),
            json!({"revision": 3, "changed": ["A"], "states": states, "notes": null})
        );
        let states = json!({"frozen": "ImmutableCached"});
        assert_eq!(
            fixture.summarize_status(VAULT),
            json!({"revision": 3, "changed": ["C"], "states": states, "notes": null})
        );
    }
}

#[test]
fn corrupt_ledger_restarts_nothing_and_reports_unverified_workloads() {
    let mut fixture = Fixture::load(FORMAT_VERSION);
    let id = fixture.get_object_id("configrollouts", APP);
    let patch = json!({"status": {"ledger": {"data": "AAAA"}}});
    fixture.cluster.patch_object(&id, &patch);
    fixture.run_operator();

    let app = fixture.summarize_status(APP);
    assert_eq!(app["states"]["web"], "Unverified");
    assert_eq!(app["states"]["old"], "Current");
    assert!(app["notes"].to_string().contains("corrupt"), "{app}");
}

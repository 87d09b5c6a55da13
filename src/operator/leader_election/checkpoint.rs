//! The annotations that store a [`Checkpoint`] on the Lease.
//!
//! `renewTime` cannot serve as the checkpoint, because renewals continue while watches or status
//! writes fail.

use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;

use crate::controller::Checkpoint;

/// The time until which every change of a source is in the stored ledgers.
const RECORDED_UNTIL: &str = "configrollout.io/recorded-until";
/// The corresponding resourceVersion of each watch of sources, as a JSON object.
const RECORDED_VERSIONS: &str = "configrollout.io/recorded-versions";

/// A missing or invalid annotation yields the default value of its field.
pub fn read_checkpoint(lease: &Lease) -> Checkpoint {
    let get_annotation = |key| lease.annotations().get(key).map_or("", String::as_str);
    Checkpoint {
        time: get_annotation(RECORDED_UNTIL).parse().unwrap_or_default(),
        versions: serde_json::from_str(get_annotation(RECORDED_VERSIONS)).unwrap_or_default(),
    }
}

/// Stores `checkpoint` in `lease` if it is later than the one that `lease` has.
pub fn advance_checkpoint(lease: &mut Lease, checkpoint: &Checkpoint) -> serde_json::Result<()> {
    if checkpoint.time > read_checkpoint(lease).time {
        let versions = serde_json::to_string(&checkpoint.versions)?;
        let annotations = lease.annotations_mut();
        annotations.insert(RECORDED_UNTIL.into(), checkpoint.time.to_string());
        annotations.insert(RECORDED_VERSIONS.into(), versions);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::Time;

    #[test]
    fn only_a_later_checkpoint_replaces_the_stored_one() {
        let build_checkpoint = |millis, version| Checkpoint {
            time: Time::from_millis(millis),
            versions: [("configmaps".into(), version)].into(),
        };
        let mut lease = Lease::default();
        assert_eq!(read_checkpoint(&lease), Checkpoint::default());
        for (checkpoint, expected) in [
            (build_checkpoint(2000, 20), build_checkpoint(2000, 20)),
            (build_checkpoint(1000, 10), build_checkpoint(2000, 20)),
            (build_checkpoint(2000, 21), build_checkpoint(2000, 20)),
            (build_checkpoint(3000, 30), build_checkpoint(3000, 30)),
        ] {
            advance_checkpoint(&mut lease, &checkpoint).unwrap();
            assert_eq!(read_checkpoint(&lease), expected);
        }
    }
}

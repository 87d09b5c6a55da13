//! Short digests, which replace the values of sources everywhere after decoding.

use std::{
    fmt,
    hash::{DefaultHasher, Hash, Hasher},
};

use ring::{
    digest, hmac,
    rand::{SystemRandom, generate},
};
use serde::{Deserialize, Serialize};

/// The first 64 bits of a SHA-256. Digests are stored, so the algorithm must never change.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Digest(pub [u8; 8]);

impl Digest {
    pub fn from_bytes(bytes: impl AsRef<[u8]>) -> Self {
        Self::from_prefix(digest::digest(&digest::SHA256, bytes.as_ref()).as_ref())
    }

    /// The digest of a sequence. Each part is prefixed with its length, so boundaries matter.
    pub fn from_parts<P: AsRef<[u8]>>(parts: impl IntoIterator<Item = P>) -> Self {
        let mut context = digest::Context::new(&digest::SHA256);
        for part in parts {
            context.update(&(part.as_ref().len() as u64).to_le_bytes());
            context.update(part.as_ref());
        }
        Self::from_prefix(context.finish().as_ref())
    }

    fn from_prefix(full_digest: &[u8]) -> Self {
        Self(std::array::from_fn(|index| full_digest[index]))
    }
}

impl AsRef<[u8]> for Digest {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", u64::from_be_bytes(self.0))
    }
}

/// A fast hash for comparisons within this process. It is not stable, so never store it.
pub fn compute_fingerprint(value: &(impl Hash + ?Sized)) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// The HMAC key for the digests of Secrets, so that a reader of the ledger cannot verify a guessed
/// value.
#[derive(Clone)]
pub struct SecretKey(hmac::Key);

impl SecretKey {
    pub fn new(bytes: &[u8]) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, bytes))
    }

    /// Identifies the key without revealing it.
    pub fn get_id(&self) -> Digest {
        self.compute_digest("", b"")
    }

    /// `scope` identifies the Secret and its key. Without it, anyone who can create a Secret could
    /// obtain the digest of a guessed value.
    pub fn compute_digest(&self, scope: &str, value: &[u8]) -> Digest {
        let mut context = hmac::Context::with_key(&self.0);
        for part in [scope.as_bytes(), b"\0", value] {
            context.update(part);
        }
        Digest::from_prefix(context.sign().as_ref())
    }
}

/// 256 random bits, in hexadecimal.
pub fn generate_random_hex() -> String {
    let bytes: [u8; 32] = generate(&SystemRandom::new())
        .expect("the system has a source of randomness")
        .expose();
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

//! Interning: equal values share one allocation.

use std::{borrow::Borrow, cell::RefCell, collections::HashSet, hash::Hash, sync::Arc};

/// A string that is cheap to clone. It is half the size of an `Arc<str>`, and the index holds
/// several for each Pod.
pub type Name = arcstr::ArcStr;

/// An [`Interner`] grows by at least this many values between two garbage collections.
const MIN_GROWTH_BETWEEN_COLLECTIONS: usize = 64;

/// Returns the shared copy of `text`. Most names in a Pod template occur in many other templates.
pub fn intern_name(text: &str) -> Name {
    thread_local!(static NAMES: RefCell<Interner<Name>> = RefCell::default());
    NAMES.with_borrow_mut(|names| names.get(text).unwrap_or_else(|| names.insert(text.into())))
}

/// A reference-counted pointer.
pub trait RefCounted: Clone + Eq + Hash {
    fn is_unique(&self) -> bool;
}

impl<T: ?Sized + Eq + Hash> RefCounted for Arc<T> {
    fn is_unique(&self) -> bool {
        Self::strong_count(self) == 1
    }
}

impl RefCounted for Name {
    fn is_unique(&self) -> bool {
        Self::strong_count(self) == Some(1)
    }
}

/// A set of shared values that drops those to which nothing else refers.
#[derive(Debug)]
pub struct Interner<P> {
    values: HashSet<P>,
    /// The number of values that the last garbage collection kept.
    retained_count: usize,
}

impl<P> Default for Interner<P> {
    fn default() -> Self {
        Self {
            values: HashSet::new(),
            retained_count: 0,
        }
    }
}

impl<P: RefCounted> Interner<P> {
    /// Replaces `value` with the shared copy.
    pub fn intern(&mut self, value: &mut P) {
        *value = self
            .get(value)
            .unwrap_or_else(|| self.insert(value.clone()));
    }

    pub fn get<Q: ?Sized + Eq + Hash>(&self, value: &Q) -> Option<P>
    where
        P: Borrow<Q>,
    {
        self.values.get(value).cloned()
    }

    fn insert(&mut self, value: P) -> P {
        // Collecting each time the set has grown by a quarter keeps the amortized cost constant.
        let max_growth = self.retained_count / 4 + MIN_GROWTH_BETWEEN_COLLECTIONS;
        if self.values.len() > self.retained_count + max_growth {
            self.values.retain(|value| !value.is_unique());
            self.retained_count = self.values.len();
        }
        self.values.insert(value.clone());
        value
    }
}

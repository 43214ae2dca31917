//! Spares most requests the working out of a seal, by comparing the facts behind it with those that last went with it.

use parking_lot::Mutex;

use super::Status;

/// What a request reads to learn whether an index's seal is whole.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum SealCheck {
    Seal,
    SealAndWitness,
    Witness,
    /// The connection remembers the seal, and works it out only if a table has changed.
    Lasting,
    /// The caller will compare the stored seal with another server's.
    Elsewhere,
}

/// The stored seal and the witness, of the last snapshot in which one index's seal was seen to be whole.
#[derive(Default)]
pub(super) struct Witness(Mutex<Option<(String, String)>>);

impl Witness {
    pub fn next_check(&self) -> SealCheck {
        if self.0.lock().is_some() { SealCheck::Witness } else { SealCheck::SealAndWitness }
    }

    /// Whether a status that was read by [`SealCheck::Witness`] is sealed. If not, it may still be.
    pub fn vouches_for(&self, status: &Status) -> bool {
        let known = self.0.lock();
        known.as_ref().is_some_and(|(seal, facts)| *seal == status.seal && Some(facts) == status.witness.as_ref())
    }

    /// Takes a status that was read by [`SealCheck::SealAndWitness`].
    pub fn note(&self, status: &Status) {
        *self.0.lock() = status.witness.clone().filter(|_| status.is_sealed).map(|facts| (status.seal.clone(), facts));
    }
}

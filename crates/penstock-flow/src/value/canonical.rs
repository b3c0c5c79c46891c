//! The forms of a value from which stored hashes are derived. Stores hold those hashes, so these must never change.

use sha2::{Digest, Sha256};

use super::Value;

impl Value {
    /// The JSON that identifies a definition or a filter.
    pub(crate) fn to_canonical_json(&self) -> String {
        self.to_json()
    }

    /// Equal values hash alike, whatever the order of their keys.
    pub(crate) fn hash_into(&self, hash: &mut Sha256) {
        match self {
            Self::Array(items) => {
                hash.update("[");
                items.iter().for_each(|item| item.hash_into(hash));
            }
            Self::Object(object) => {
                hash.update("{");
                for (key, value) in object.sorted() {
                    Self::from(key.clone()).hash_into(hash);
                    value.hash_into(hash);
                }
            }
            scalar => hash.update(scalar.to_canonical_json()),
        }
        hash.update(";");
    }
}

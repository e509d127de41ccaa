//! The settings that a keyspace has of its own, and how the catalog stores them.

use crate::codec::{Decoder, Encode};
use crate::sstable::Compression;

/// Each stored option is a tag and then its bytes, so a later release can add another.
const COMPRESSION_TAG: u64 = 1;

/// Settings of one keyspace, for [`Database::create_keyspace`](crate::Database::create_keyspace).
///
/// They are stored in the database. One that is not set here keeps its stored value, or else follows
/// the [`Builder`](crate::Builder).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use = "options do nothing until they are given to `create_keyspace`"]
pub struct KeyspaceOptions {
    /// As its code, so that a build which lacks the codec keeps the choice for one that has it.
    compression: Option<u8>,
}

impl KeyspaceOptions {
    /// Sets nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// How the keyspace's rows are compressed in tables written from now on.
    /// [`compact`](crate::Database::compact) rewrites the others.
    pub fn compression(mut self, compression: Compression) -> Self {
        self.compression = Some(compression.code());
        self
    }

    /// `None` if none was chosen, or if this build lacks the codec.
    pub(crate) fn chosen_compression(&self) -> Option<Compression> {
        self.compression.and_then(Compression::from_code)
    }

    /// These options, with `stored` for those that are not set.
    pub(crate) fn or(&self, stored: &Self) -> Self {
        Self { compression: self.compression.or(stored.compression) }
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        if let Some(code) = self.compression {
            out.put_varint(COMPRESSION_TAG);
            out.put_bytes(&[code]);
        }
    }

    /// `None` if the bytes are malformed, or hold an option that this release does not know.
    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        let (mut options, mut decoder) = (Self::new(), Decoder(bytes));
        while !decoder.is_empty() {
            match (decoder.varint()?, decoder.bytes()?) {
                (COMPRESSION_TAG, &[code]) => options.compression = Some(code),
                _ => return None,
            }
        }
        Some(options)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_codec_that_this_build_lacks_stays_chosen() {
        let bytes = [1, 1, 200];
        let (stored, mut encoded) = (KeyspaceOptions::decode(&bytes).unwrap(), Vec::new());
        assert_eq!(stored.chosen_compression(), None);
        KeyspaceOptions::new().or(&stored).encode(&mut encoded);
        assert_eq!(encoded, bytes);
    }

    #[test]
    fn malformed_and_unknown_options_are_refused() {
        for bytes in [&[1][..], &[1, 0], &[1, 2, 0, 0], &[9, 1, 0]] {
            assert_eq!(KeyspaceOptions::decode(bytes), None);
        }
    }
}

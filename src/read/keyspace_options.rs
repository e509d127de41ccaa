//! The settings that a keyspace has of its own, and how the catalog stores them.

use crate::codec::{Decoder, Encode};
use crate::entry::Prefix;
use crate::error::Result;
use crate::sstable::Compression;

/// Each stored option is a tag and then its bytes, so a later release can add another.
const COMPRESSION_TAG: u64 = 1;
const PREFIX_TAG: u64 = 2;

/// Settings of one keyspace, for [`Database::create_keyspace`](crate::Database::create_keyspace).
///
/// They are stored in the database. One that is not set here keeps its stored value, or else follows
/// the [`Builder`](crate::Builder).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use = "options do nothing until they are given to `create_keyspace`"]
pub struct KeyspaceOptions {
    /// As its code, so that a build which lacks the codec keeps the choice for one that has it.
    compression: Option<u8>,
    prefix: Option<Prefix>,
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

    /// Gives each table a filter of the keys' prefixes. A scan that stays within one prefix then
    /// skips the tables that lack it, and starts in the others without a search. Every scan gives
    /// the same rows as it would with no prefix.
    ///
    /// The rule is fixed when the keyspace is created. Asking for another later is
    /// [`InvalidInput`](crate::Error::InvalidInput).
    ///
    /// ```
    /// use chastka::{KeyspaceOptions, Prefix};
    /// # let dir = tempfile::tempdir()?;
    /// # let db = chastka::Database::open(&dir)?;
    /// let mail = db.create_keyspace("mail", KeyspaceOptions::new().prefix(Prefix::Until(b'/')))?;
    /// mail.insert("ada/1", "Dear Ada")?;
    /// assert_eq!(mail.prefix("ada/").count(), 1);
    /// assert_eq!(mail.prefix("alan/").count(), 0);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn prefix(mut self, prefix: Prefix) -> Self {
        self.prefix = Some(prefix);
        self
    }

    /// Refuses options that no keyspace can have.
    pub(crate) fn check(&self) -> Result<()> {
        self.prefix.map_or(Ok(()), Prefix::check)
    }

    pub(crate) fn chosen_prefix(&self) -> Option<Prefix> {
        self.prefix
    }

    /// `None` if none was chosen, or if this build lacks the codec.
    pub(crate) fn chosen_compression(&self) -> Option<Compression> {
        self.compression.and_then(Compression::from_code)
    }

    /// These options, with `stored` for those that are not set.
    pub(crate) fn or(&self, stored: &Self) -> Self {
        Self {
            compression: self.compression.or(stored.compression),
            prefix: self.prefix.or(stored.prefix),
        }
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        if let Some(code) = self.compression {
            out.put_varint(COMPRESSION_TAG);
            out.put_bytes(&[code]);
        }
        if self.prefix.is_some() {
            let mut rule = Vec::new();
            Prefix::encode(self.prefix, &mut rule);
            out.put_varint(PREFIX_TAG);
            out.put_bytes(&rule);
        }
    }

    /// `None` if the bytes are malformed, or hold an option that this release does not know.
    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        let (mut options, mut decoder) = (Self::new(), Decoder(bytes));
        while !decoder.is_empty() {
            match (decoder.varint()?, decoder.bytes()?) {
                (COMPRESSION_TAG, &[code]) => options.compression = Some(code),
                (PREFIX_TAG, rule) => {
                    let mut rule = Decoder(rule);
                    options.prefix = Some(Prefix::decode(&mut rule)?.filter(|_| rule.is_empty())?);
                }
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
        for bytes in [
            &[1][..],
            &[1, 0],
            &[1, 2, 0, 0],
            &[9, 1, 0],
            &[2, 1, 0],
            &[2, 2, 1, 0],
            &[2, 3, 1, 4, 0],
            &[2, 2, 3, 4],
        ] {
            assert_eq!(KeyspaceOptions::decode(bytes), None);
        }
    }
}

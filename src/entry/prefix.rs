//! The rule that says which part of a key is its prefix.
//!
//! # Invariant
//! If a key has a prefix, every key that begins with those bytes has the same one. So a prefix's
//! keys are one range, and a filter of prefixes can answer for any range within that.

use super::{KeyRange, KeyspaceId, MAX_KEY_BYTES, common_prefix_len};
use crate::codec::{Decoder, Encode};
use crate::error::{Error, Result};

/// Which part of a key is its prefix, for [`KeyspaceOptions::prefix`](crate::KeyspaceOptions::prefix).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Prefix {
    /// The first so many bytes, from 1 to 65,535. A shorter key has no prefix.
    Bytes(usize),
    /// Everything up to and including the first such byte. A key without one has no prefix.
    Until(u8),
}

impl Prefix {
    const BYTES_CODE: u64 = 1;
    const UNTIL_CODE: u64 = 2;

    /// Refuses a length that no prefix can have.
    pub(crate) fn check(self) -> Result<()> {
        match self {
            Self::Bytes(len) if !(1..=MAX_KEY_BYTES).contains(&len) => Err(Error::invalid(
                format!("a prefix has from 1 to {MAX_KEY_BYTES} bytes, and not {len}"),
            )),
            _ => Ok(()),
        }
    }

    /// The prefix of a stored key, with the keyspace's id before it.
    #[inline]
    pub(crate) fn of(self, stored_key: &[u8]) -> Option<&[u8]> {
        let (_, key) = KeyspaceId::split(stored_key)?;
        let len = match self {
            Self::Bytes(len) => len,
            Self::Until(last) => key.iter().position(|&byte| byte == last)? + 1,
        };
        stored_key.get(..stored_key.len() - key.len() + len)
    }

    /// As [`Self::of`], unless the key before, with which it has `shared` bytes in common, has it too.
    #[inline]
    pub(crate) fn begun_by(self, stored_key: &[u8], shared: usize) -> Option<&[u8]> {
        self.of(stored_key).filter(|prefix| prefix.len() > shared)
    }

    /// The prefix that every key in `range` has, if there is one.
    #[inline]
    pub(crate) fn throughout(self, range: &KeyRange) -> Option<&[u8]> {
        let (prefix, end) = (self.of(&range.start)?, &range.end[..]);
        let shared = common_prefix_len(prefix, end);
        let is_within = match (&prefix[shared..], &end[shared..]) {
            ([], _) => true,
            // The range ends at the least key above the prefix's.
            ([byte, rest @ ..], &[last]) => {
                byte.checked_add(1) == Some(last) && rest.iter().all(|&byte| byte == 0xff)
            }
            _ => false,
        };
        is_within.then_some(prefix)
    }

    pub(crate) fn encode(rule: Option<Self>, out: &mut Vec<u8>) {
        let (code, number) = match rule {
            None => return out.put_varint(0),
            Some(Self::Bytes(len)) => (Self::BYTES_CODE, len as u64),
            Some(Self::Until(last)) => (Self::UNTIL_CODE, last.into()),
        };
        out.put_varint(code);
        out.put_varint(number);
    }

    /// The outer `None` means that the bytes are malformed.
    pub(crate) fn decode(decoder: &mut Decoder) -> Option<Option<Self>> {
        let rule = match decoder.varint()? {
            0 => return Some(None),
            Self::BYTES_CODE => Self::Bytes(decoder.narrow()?),
            Self::UNTIL_CODE => Self::Until(decoder.narrow()?),
            _ => return None,
        };
        rule.check().is_ok().then_some(Some(rule))
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Bound::{Excluded, Included, Unbounded};

    use super::*;

    #[test]
    fn a_range_has_a_prefix_exactly_if_all_its_keys_do() {
        const BYTES: [u8; 4] = [0, 1, 0xfe, 0xff];
        let longer = |keys: &Vec<Vec<u8>>| {
            let with_each_byte = |key: &Vec<u8>| BYTES.map(|byte| [key, &[byte][..]].concat());
            Some(keys.iter().flat_map(with_each_byte).collect())
        };
        let keys: Vec<_> = std::iter::successors(Some(vec![vec![]]), longer).take(4).collect();
        let keys = keys.concat();
        for id in [KeyspaceId(1), KeyspaceId(127), KeyspaceId(300)] {
            for rule in [Prefix::Bytes(1), Prefix::Bytes(2), Prefix::Until(1), Prefix::Until(0xff)]
            {
                for start in &keys {
                    let ends = keys.iter().filter(|end| *end > start).map(|end| Excluded(&end[..]));
                    for end in ends.chain([Unbounded]) {
                        let range = id.range(Included(start), end);
                        let holds_range = |prefix: &&[u8]| {
                            range.end <= id.prefix_range(&prefix[id.prefix_len()..]).end
                        };
                        let expected = rule.of(&range.start).filter(holds_range);
                        assert_eq!(rule.throughout(&range), expected, "{rule:?} {range:?}");
                    }
                }
            }
        }
    }
}

//! Raft's values as MessagePack with field names, so that a type may gain an optional field.
//!
//! MessagePack's lengths have 32 bits, and its encoder wraps longer ones without a word. A value that
//! is long enough to hold such a length is stored as CBOR, whose lengths have 64.

use std::any::type_name;
use std::io;

use chastka::Slice;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The one byte with which no MessagePack begins.
const CBOR_FOLLOWS: u8 = 0xc1;

pub fn encode(value: &impl Serialize) -> io::Result<Vec<u8>> {
    encode_with_limit(value, u32::MAX as usize)
}

fn encode_with_limit(value: &impl Serialize, message_pack_bytes: usize) -> io::Result<Vec<u8>> {
    let mut bytes = rmp_serde::to_vec_named(value).map_err(io::Error::other)?;
    if bytes.len() > message_pack_bytes {
        bytes.clear();
        bytes.push(CBOR_FOLLOWS);
        ciborium::into_writer(value, &mut bytes).map_err(io::Error::other)?;
    }
    Ok(bytes)
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    let decoded = match bytes {
        [CBOR_FOLLOWS, cbor @ ..] => ciborium::from_reader(cbor).map_err(|error| error.to_string()),
        _ => rmp_serde::from_slice(bytes).map_err(|error| error.to_string()),
    };
    decoded.map_err(|error| {
        let reason = format!("cannot read a stored {}: {error}", type_name::<T>());
        io::Error::new(io::ErrorKind::InvalidData, reason)
    })
}

/// The value of a row that holds its default until it is first written.
pub fn decode_or_default<T: DeserializeOwned + Default>(row: Option<Slice>) -> io::Result<T> {
    row.map_or_else(|| Ok(T::default()), |bytes| decode(&bytes))
}

#[cfg(test)]
mod tests {
    use openraft::alias::EntryOf;
    use openraft::entry::RaftEntry;
    use openraft::testing::log_id;

    use super::*;

    openraft::declare_raft_types!(Words: D = String, R = ());

    #[test]
    fn an_entry_past_the_limit_of_message_pack_is_read_back() -> io::Result<()> {
        let entry = EntryOf::<Words>::new_normal(log_id::<Words>(1, 2, 3), "long".repeat(5000));
        let usual = encode(&entry)?;
        assert_eq!(encode_with_limit(&entry, usual.len())?, usual);
        let long = encode_with_limit(&entry, usual.len() - 1)?;
        assert_eq!(long[0], CBOR_FOLLOWS);
        assert_eq!(decode::<EntryOf<Words>>(&long)?, entry);
        assert!(decode::<EntryOf<Words>>(&long[..long.len() - 1]).is_err());
        Ok(())
    }
}

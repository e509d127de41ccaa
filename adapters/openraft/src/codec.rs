//! Raft's values as MessagePack with field names, so that a type may gain an optional field.

use std::any::type_name;
use std::io;

use chastka::Slice;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub fn encode(value: &impl Serialize) -> io::Result<Vec<u8>> {
    rmp_serde::to_vec_named(value).map_err(io::Error::other)
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    rmp_serde::from_slice(bytes).map_err(|error| {
        let reason = format!("cannot read a stored {}: {error}", type_name::<T>());
        io::Error::new(io::ErrorKind::InvalidData, reason)
    })
}

/// The value of a row that holds its default until it is first written.
pub fn decode_or_default<T: DeserializeOwned + Default>(row: Option<Slice>) -> io::Result<T> {
    row.map_or_else(|| Ok(T::default()), |bytes| decode(&bytes))
}

//! Values, through serde.
//!
//! The format describes itself, so that a value of another type is an error and not a wrong answer,
//! a struct can gain optional fields, and serde's attributes that skip or flatten fields work.

use rmp_serde::decode::Error::InvalidMarkerRead;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Most values fit in this, and so take one allocation.
const USUAL_VALUE_BYTES: usize = 256;

/// A type of value: any that serde can write and read.
///
/// As in JSON, `Some(None)` and `Some(())` are read back as `None`.
pub trait Value: Serialize + DeserializeOwned {}

impl<T: Serialize + DeserializeOwned> Value for T {}

pub(super) fn encode(value: &impl Value) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::with_capacity(USUAL_VALUE_BYTES);
    rmp_serde::encode::write_named(&mut bytes, value).map_err(|error| error.to_string())?;
    Ok(bytes)
}

pub(super) fn decode<V: Value>(bytes: &[u8]) -> Result<V, String> {
    let mut decoder = rmp_serde::Deserializer::from_read_ref(bytes);
    let value = V::deserialize(&mut decoder).map_err(|error| error.to_string())?;
    // The decoder does not say where it is, but only at the end has it no marker to read.
    match bool::deserialize(&mut decoder) {
        Err(InvalidMarkerRead(_)) => Ok(value),
        _ => Err("bytes are left over".to_owned()),
    }
}

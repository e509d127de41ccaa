//! Values, through serde.
//!
//! The format describes itself, so that a value of another type is an error and not a wrong answer,
//! a struct can gain optional fields, and serde's attributes that skip or flatten fields work.

use rmp_serde::decode::Error::{DepthLimitExceeded, InvalidMarkerRead};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

use super::lossless::Lossless;

/// Most values fit in this, and so take one allocation.
const USUAL_VALUE_BYTES: usize = 256;
/// Decoding recurses, so deeper nesting could overflow a thread's stack.
const MAX_DEPTH: usize = 128;

/// A type of value: any that serde can write and read.
///
/// One that holds `Some(None)` or `Some(())` is refused, since those are stored as `None` is. Sequences,
/// maps, structs and variants with data may be nested 128 deep.
pub trait Value: Serialize + DeserializeOwned {}

impl<T: Serialize + DeserializeOwned> Value for T {}

pub(super) fn encode(value: &impl Value) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::with_capacity(USUAL_VALUE_BYTES);
    rmp_serde::encode::write_named(&mut bytes, &Lossless(value))
        .map_err(|error| error.to_string())?;
    check_depth(&bytes).map(|()| bytes)
}

pub(super) fn decode<V: Value>(bytes: &[u8]) -> Result<V, String> {
    check_depth(bytes)?;
    let mut decoder = rmp_serde::Deserializer::from_read_ref(bytes);
    let value = V::deserialize(&mut decoder).map_err(|error| error.to_string())?;
    // The decoder does not say where it is, but only at the end has it no marker to read.
    match bool::deserialize(&mut decoder) {
        Err(InvalidMarkerRead(_)) => Ok(value),
        _ => Err("bytes are left over".to_owned()),
    }
}

/// The decoder's own limit does not count enum variants, which skipping a value sees as maps.
#[inline]
fn check_depth(bytes: &[u8]) -> Result<(), String> {
    let may_open_a_level = |byte: &&u8| matches!(byte, 0x80..=0x9f | 0xdc..=0xdf);
    if bytes.len() <= MAX_DEPTH || bytes.iter().filter(may_open_a_level).count() <= MAX_DEPTH {
        return Ok(());
    }
    let mut decoder = rmp_serde::Deserializer::from_read_ref(bytes);
    decoder.set_max_depth(MAX_DEPTH + 1);
    match IgnoredAny::deserialize(&mut decoder) {
        Err(DepthLimitExceeded) => Err(format!("it is nested more than {MAX_DEPTH} deep")),
        skipped => skipped.map(drop).map_err(|error| error.to_string()),
    }
}

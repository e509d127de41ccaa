//! How record numbers become keys and values, and cheap building blocks for doing so.

use fastrand::Rng;

/// A family of numbered records. Each value is tied to its key, so every read can be checked.
pub trait Records: Sync {
    /// Replaces `key` with the key of record `number`.
    fn key(&self, number: u64, key: &mut Vec<u8>);

    /// Replaces `value` with a new value for `key`.
    fn value(&self, key: &[u8], rng: &mut Rng, value: &mut Vec<u8>);

    /// Whether `found` is a right answer to a read of `key`.
    fn accepts(&self, key: &[u8], found: Option<&[u8]>) -> bool;

    /// Whether an update changes only part of a value, and so has to read it first.
    fn updates_in_part(&self) -> bool {
        false
    }

    /// Replaces `value` with an update of `old`, a value that [`Records::accepts`] has passed.
    fn update(&self, key: &[u8], _old: &[u8], rng: &mut Rng, value: &mut Vec<u8>) {
        self.value(key, rng, value);
    }
}

/// Spreads numbers evenly over all 64 bits. No two numbers give the same result.
#[inline]
pub fn scramble(number: u64) -> u64 {
    let number = number.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let number = (number ^ (number >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let number = (number ^ (number >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    number ^ (number >> 31)
}

/// Eight printable bytes that depend on all of `key`. A value carries them to show whose it is.
#[inline]
pub fn stamp(key: &[u8]) -> [u8; 8] {
    let (words, rest) = key.as_chunks();
    let tail = match key.last_chunk() {
        Some(last) => u64::from_le_bytes(*last),
        None => rest.iter().fold(1, |tail, &byte| tail << 8 | u64::from(byte)),
    };
    let sum = words.iter().fold(tail, |sum, word| {
        sum.rotate_left(29).wrapping_mul(0x2545_f491_4f6c_dd1d) ^ u64::from_le_bytes(*word)
    });
    printable(scramble(sum))
}

/// Fills `bytes` with random printable characters, which LZ4 cannot shrink.
#[inline]
pub fn fill_printable(bytes: &mut [u8], rng: &mut Rng) {
    let (words, rest) = bytes.as_chunks_mut();
    for word in words {
        *word = printable(rng.u64(..));
    }
    for (byte, random) in rest.iter_mut().zip(printable(rng.u64(..))) {
        *byte = random;
    }
}

/// Maps six bits of each byte to one of the 64 characters from `0` to `o`.
#[inline]
fn printable(bits: u64) -> [u8; 8] {
    ((bits & 0x3f3f_3f3f_3f3f_3f3f) + 0x3030_3030_3030_3030).to_le_bytes()
}

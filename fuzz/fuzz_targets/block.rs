//! Any bytes as a block, as a compressed block with its dictionary, and as input to the compressor.
#![no_main]

use chastka::internals::block;
use chastka_fuzz::seed_corpus;

/// The bytes are a codec, the raw length, the dictionary's length, the dictionary and the payload.
fn compressed(bytes: &[u8]) -> Option<()> {
    let (&[codec, low, high, dictionary_len], rest) = bytes.split_first_chunk()?;
    let (dictionary, payload) = rest.split_at_checked(dictionary_len.into())?;
    block::round_trip(dictionary, payload);
    let raw_len = u16::from_le_bytes([low, high]).into();
    block::read(&block::decompress(codec % 2 == 1, dictionary, payload, raw_len)?)
}

fn seed() {
    // `a`, `ab` and `b`, with a value of one byte each.
    let plain = b"\x03\x01\x01\x03\x01\x00\x01\x01abbxyz";
    // `a` with an older version, and then a delete of `b`.
    let stamped = b"\x03\x55\x01\x02\x01\x00\x00\x01\x01\x01\x00\x01\x00\x00\x02\x01\x01\x01\x02\x01\x00\x00\x00abxy";
    let len = plain.len() as u8;
    let lz4 = [&[0, len, 0, 2, b'x', b'y', len << 4][..], plain].concat();
    let zstd = [&[1, len, 0, 0, 0x20, len, len << 3 | 1, 0, 0][..], plain].concat();
    assert!(
        block::read(plain)
            .and(block::read(stamped))
            .and(compressed(&lz4))
            .and(compressed(&zstd))
            .is_some()
    );
    for (name, bytes) in
        [("plain", &plain[..]), ("stamped", stamped), ("lz4", &lz4), ("zstd", &zstd)]
    {
        seed_corpus("block", name, bytes);
    }
}

libfuzzer_sys::fuzz_target!(init: seed(), |bytes: &[u8]| {
    block::read(bytes);
    compressed(bytes);
});

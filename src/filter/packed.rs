//! Arrays of fields of 1 to 63 bits, packed little-endian into bytes at any alignment.

/// The widest field that one 8-byte load holds wherever in a byte it starts.
pub const WINDOW_BITS: u32 = 57;

/// Zeros after the last field, so that a load at any field stays inside the array.
const PADDING_BYTES: usize = 8;

/// The size of an array of `fields` fields, a multiple of 64.
pub fn size_bytes(fields: usize, width: u32) -> usize {
    fields / 8 * width as usize + PADDING_BYTES
}

/// Resizes an array to `fields` fields, without the doubling that `Vec` would do.
pub fn resize(bytes: &mut Vec<u8>, fields: usize, width: u32) {
    let size = size_bytes(fields, width);
    bytes.reserve_exact(size.saturating_sub(bytes.len()));
    bytes.resize(size, 0);
}

/// A word whose `count` lowest bits are set. `count` is below 64.
#[inline(always)]
pub fn low_bits(count: u32) -> u64 {
    !(u64::MAX << count)
}

/// The eight bytes at `at`, or zero past the end.
#[inline(always)]
pub fn load(bytes: &[u8], at: usize) -> u64 {
    let word = bytes.get(at..at.wrapping_add(8)).and_then(|word| word.try_into().ok());
    word.map_or(0, u64::from_le_bytes)
}

#[inline(always)]
pub fn store(bytes: &mut [u8], at: usize, word: u64) {
    bytes[at..at + 8].copy_from_slice(&word.to_le_bytes());
}

/// At least [`WINDOW_BITS`] bits, starting with field `index`.
#[inline(always)]
pub fn window(bytes: &[u8], index: usize, width: u32) -> u64 {
    let bit = index.wrapping_mul(width as usize);
    load(bytes, bit / 8) >> (bit % 8)
}

/// Field `index`, or zero past the end.
#[inline(always)]
pub fn get(bytes: &[u8], index: usize, width: u32) -> u64 {
    let mut field = window(bytes, index, width);
    if width > WINDOW_BITS {
        let bit = index.wrapping_mul(width as usize);
        field |= load(bytes, bit / 8 + 1) << (8 - bit % 8);
    }
    field & low_bits(width)
}

pub fn clear(bytes: &mut [u8], index: usize, width: u32) {
    let bit = index * width as usize;
    let (at, mask) = (bit / 64 * 8, u128::from(low_bits(width)) << (bit % 64));
    store(bytes, at, load(bytes, at) & !(mask as u64));
    store(bytes, at + 8, load(bytes, at + 8) & !((mask >> 64) as u64));
}

/// Fields are packed and unpacked 64 at a time, which take a whole number of words.
pub type Block = [u64; 64];

/// `function::<WIDTH>` for each width from 1, so that every shift in it is a constant.
macro_rules! for_each_width {
    ($function:ident) => {
        for_each_width!($function: 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24
            25 26 27 28 29 30 31 32 33 34 35 36 37 38 39 40 41 42 43 44 45 46 47 48 49 50 51 52 53
            54 55 56 57 58 59 60 61 62 63)
    };
    ($function:ident: $($width:literal)*) => { [$($function::<$width>),*] };
}

/// Writes the low bits of `fields` as block number `block`, and zeros over the next few bytes.
#[inline(always)]
pub fn pack(bytes: &mut [u8], block: usize, width: u32, fields: &Block) {
    static PACK: [fn(&mut [u8], &Block); 63] = for_each_width!(pack_at_width);
    PACK[width as usize - 1](&mut bytes[block * 8 * width as usize..], fields);
}

/// Reads block number `block`, or zeros if the array ends early.
#[inline(always)]
pub fn unpack(bytes: &[u8], block: usize, width: u32, fields: &mut Block) {
    static UNPACK: [fn(&[u8], &mut Block); 63] = for_each_width!(unpack_at_width);
    match bytes.get(block * 8 * width as usize..).and_then(|rest| rest.get(..size_bytes(64, width)))
    {
        Some(bytes) => UNPACK[width as usize - 1](bytes, fields),
        None => fields.fill(0),
    }
}

/// Eight fields take `WIDTH` bytes.
fn pack_at_width<const WIDTH: usize>(bytes: &mut [u8], fields: &Block) {
    for (group, fields) in fields.as_chunks::<8>().0.iter().enumerate() {
        let mut words = [0; 9];
        for (index, field) in fields.iter().enumerate() {
            let bit = index * WIDTH;
            let field = u128::from(field & low_bits(WIDTH as u32)) << (bit % 64);
            words[bit / 64] |= field as u64;
            words[bit / 64 + 1] |= (field >> 64) as u64;
        }
        let bytes = &mut bytes[group * WIDTH..][..WIDTH.next_multiple_of(8)];
        for (bytes, word) in bytes.as_chunks_mut().0.iter_mut().zip(words) {
            *bytes = word.to_le_bytes();
        }
    }
}

fn unpack_at_width<const WIDTH: usize>(bytes: &[u8], fields: &mut Block) {
    for (group, fields) in fields.as_chunks_mut::<8>().0.iter_mut().enumerate() {
        let bytes = &bytes[group * WIDTH..][..WIDTH + PADDING_BYTES];
        for (index, field) in fields.iter_mut().enumerate() {
            *field = get(bytes, index, WIDTH as u32);
        }
    }
}

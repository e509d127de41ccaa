//! The codecs, each with a dictionary that its table shares.

mod lz4;
mod lz4_block;
mod train;
#[cfg(feature = "zstd")]
mod zstd;

use crate::error::Error;
use std::path::Path;

use super::block::SLACK_BYTES;
use crate::cache::Part;
use crate::entry::MAX_VALUE_BYTES;

/// How new tables compress their rows. It can change at any time, since every block says how it
/// was stored. Rows that do not shrink are stored as they are, and so are values over a sixteenth
/// of the memory budget.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compression {
    /// LZ4 on small blocks, which a get decodes in less time than a cache lookup would take.
    #[default]
    Lz4,
    /// Only the prefixes that neighbouring keys share are left out.
    None,
    /// zstd on larger blocks in the last level, and LZ4 above it. It takes about a third less disk
    /// than `Lz4`, and its gets are quick while their blocks are in the cache. It needs the cargo
    /// feature `zstd`, to write and to read.
    #[cfg(feature = "zstd")]
    Zstd,
}

impl Compression {
    /// The number that stands for it on disk.
    pub(crate) fn code(self) -> u8 {
        match self {
            Self::None => 0,
            Self::Lz4 => 1,
            #[cfg(feature = "zstd")]
            Self::Zstd => 2,
        }
    }

    /// `None` if this build lacks it.
    pub(crate) fn from_code(code: u8) -> Option<Self> {
        match code {
            0 => Some(Self::None),
            1 => Some(Self::Lz4),
            #[cfg(feature = "zstd")]
            2 => Some(Self::Zstd),
            _ => None,
        }
    }
}

/// A codec, whether or not this build has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    Lz4,
    Zstd,
}

impl Codec {
    pub const ALL: [Self; 2] = [Self::Lz4, Self::Zstd];

    /// The one that does most for the setting with this [code](Compression::code).
    pub fn of_setting(code: u8) -> Option<Self> {
        Self::ALL.get(usize::from(code.checked_sub(1)?)).copied()
    }

    /// The most that `stored_len` bytes can decompress to, so that a false length asks for little.
    pub fn max_raw_len(self, stored_len: usize) -> usize {
        let ratio = if self == Self::Lz4 { 255 } else { 1 << 16 };
        stored_len.saturating_mul(ratio).min(MAX_VALUE_BYTES)
    }
}

/// Whether compressing gained enough to be worth decoding.
pub fn pays(stored_len: usize, raw_len: usize) -> bool {
    stored_len + raw_len / 16 + 2 < raw_len
}

/// How hard to look for matches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effort {
    /// For tables that will soon be rewritten.
    Quick,
    Thorough,
}

/// Compresses frames, against one dictionary or none.
pub enum Compressor {
    Lz4(lz4::Encoder),
    #[cfg(feature = "zstd")]
    Zstd(zstd::Encoder),
}

impl Compressor {
    /// `dictionary` is empty, or what [`Self::train`] gave for the same codec.
    pub fn new(codec: Codec, dictionary: &[u8]) -> Self {
        match codec {
            Codec::Lz4 => Self::Lz4(lz4::Encoder::new(dictionary)),
            #[cfg(feature = "zstd")]
            Codec::Zstd => Self::Zstd(zstd::Encoder::new(dictionary)),
            #[cfg(not(feature = "zstd"))]
            Codec::Zstd => unreachable!("no setting chooses zstd without its feature"),
        }
    }

    /// A dictionary of about `size_bytes` for frames like `samples`. It may be empty.
    pub fn train(codec: Codec, samples: &[&[u8]], size_bytes: usize) -> Vec<u8> {
        let content = train::common_segments(samples, size_bytes.min(lz4::MAX_DICTIONARY_BYTES));
        match codec {
            #[cfg(feature = "zstd")]
            Codec::Zstd => zstd::add_entropy_tables(&content, samples),
            _ => content,
        }
    }

    /// Compresses `input` into the start of `out`, which it may grow. `None` if that failed.
    #[inline]
    pub fn compress(&mut self, input: &[u8], effort: Effort, out: &mut Vec<u8>) -> Option<Packed> {
        match self {
            Self::Lz4(encoder) => encoder.compress(input, effort, out),
            #[cfg(feature = "zstd")]
            Self::Zstd(encoder) => encoder.compress(input, out),
        }
    }
}

/// What came of compressing.
#[derive(Clone, Copy)]
pub struct Packed {
    pub len: usize,
    pub uses_dictionary: bool,
}

/// A table's dictionary for one codec, checked and ready for use.
pub enum Dictionary {
    /// With slack after it.
    Lz4(Box<[u8]>),
    #[cfg(feature = "zstd")]
    Zstd(zstd::Dictionary),
}

/// Why bytes could not be decompressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Undecodable {
    Malformed,
    /// This build lacks the cargo feature `zstd`.
    #[cfg(not(feature = "zstd"))]
    NoZstd,
}

impl Undecodable {
    #[cold]
    pub fn in_file(self, path: &Path, offset: u64) -> Error {
        match self {
            Self::Malformed => Error::corruption(path, offset, "the bytes do not decompress"),
            #[cfg(not(feature = "zstd"))]
            Self::NoZstd => Error::MissingFeature { path: path.to_owned(), feature: "zstd" },
        }
    }
}

impl Dictionary {
    pub fn new(codec: Codec, bytes: Vec<u8>) -> Result<Self, Undecodable> {
        match codec {
            Codec::Lz4 => Ok(Self::Lz4([&bytes[..], &[0; SLACK_BYTES]].concat().into())),
            #[cfg(feature = "zstd")]
            Codec::Zstd => {
                zstd::Dictionary::new(&bytes).map(Self::Zstd).ok_or(Undecodable::Malformed)
            }
            #[cfg(not(feature = "zstd"))]
            Codec::Zstd => Err(Undecodable::NoZstd),
        }
    }
}

impl Part for Dictionary {
    fn heap_bytes(&self) -> usize {
        match self {
            Self::Lz4(bytes) => bytes.len(),
            #[cfg(feature = "zstd")]
            Self::Zstd(dictionary) => dictionary.heap_bytes(),
        }
    }
}

/// Fills all of `out`.
#[inline]
pub fn decompress(
    codec: Codec,
    dictionary: Option<&Dictionary>,
    stored: &[u8],
    out: &mut [u8],
) -> Result<(), Undecodable> {
    let len = match (codec, dictionary) {
        (_, Some(Dictionary::Lz4(dictionary))) => {
            lz4::decompress(stored, &dictionary[..dictionary.len() - SLACK_BYTES], out)
        }
        (Codec::Lz4, None) => lz4::decompress(stored, &[], out),
        #[cfg(feature = "zstd")]
        (_, Some(Dictionary::Zstd(dictionary))) => zstd::decompress(stored, Some(dictionary), out),
        #[cfg(feature = "zstd")]
        (Codec::Zstd, None) => zstd::decompress(stored, None, out),
        #[cfg(not(feature = "zstd"))]
        (Codec::Zstd, None) => return Err(Undecodable::NoZstd),
    };
    if len == Some(out.len()) { Ok(()) } else { Err(Undecodable::Malformed) }
}

/// As [`decompress`], but quicker for a block: `stored` and `out` both end in [`SLACK_BYTES`] more.
#[inline]
pub fn decompress_with_slack(
    codec: Codec,
    dictionary: Option<&Dictionary>,
    stored: &[u8],
    out: &mut [u8],
) -> Result<(), Undecodable> {
    let dictionary = match (codec, dictionary) {
        (_, Some(Dictionary::Lz4(dictionary))) => dictionary,
        (Codec::Lz4, None) => &[0; SLACK_BYTES][..],
        _ => {
            let (stored_len, out_len) = (stored.len() - SLACK_BYTES, out.len() - SLACK_BYTES);
            return decompress(codec, dictionary, &stored[..stored_len], &mut out[..out_len]);
        }
    };
    lz4_block::decompress(stored, dictionary, out).ok_or(Undecodable::Malformed)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Compresses the inputs as one table would, checks that they come back, and returns the bytes stored.
    fn round_trip(
        codec: Codec,
        effort: Effort,
        inputs: &[Vec<u8>],
        dictionary_bytes: usize,
    ) -> usize {
        let samples = Vec::from_iter(inputs.iter().map(Vec::as_slice));
        let bytes = Compressor::train(codec, &samples, dictionary_bytes);
        let (mut compressor, mut stored) = (Compressor::new(codec, &bytes), Vec::new());
        let dictionary = Dictionary::new(codec, bytes.clone()).unwrap();
        let stored_len = |input: &Vec<u8>| {
            let Packed { len, uses_dictionary } =
                compressor.compress(input, effort, &mut stored).unwrap();
            assert!(input.len() <= codec.max_raw_len(len));
            let mut out = vec![0; input.len()];
            let dictionary = uses_dictionary.then_some(&dictionary);
            decompress(codec, dictionary, &stored[..len], &mut out).unwrap();
            assert!(out == *input);
            let mut out = vec![0; input.len() + SLACK_BYTES];
            let padded = [&stored[..len], &[0; SLACK_BYTES]].concat();
            decompress_with_slack(codec, dictionary, &padded, &mut out).unwrap();
            assert!(out.starts_with(input));
            len
        };
        bytes.len() + inputs.iter().map(stored_len).sum::<usize>()
    }

    fn codecs() -> impl Iterator<Item = Codec> {
        Codec::ALL.into_iter().take(1 + usize::from(cfg!(feature = "zstd")))
    }

    #[test]
    fn inputs_of_every_length_and_texture_come_back_with_any_dictionary() {
        let mut random = fastrand::Rng::with_seed(7);
        for round in 0..40 {
            let word = |_| (0..random.usize(1..400)).map(|_| random.u8(..=round * 6)).collect();
            let words: Vec<Vec<u8>> = (0..20).map(word).collect();
            let input = |_| {
                let lens =
                    [random.usize(..80), random.usize(..2000), (32 << 10) - 1 + random.usize(..3)];
                let len = lens[random.usize(..40).saturating_sub(18).div_ceil(20)];
                let words = std::iter::repeat_with(|| &words[random.usize(..20)]);
                words.flatten().copied().take(len).collect()
            };
            let inputs: Vec<_> = (0..[1, 3, 100][usize::from(round) % 3]).map(input).collect();
            let effort = [Effort::Quick, Effort::Thorough][usize::from(round) % 2];
            let dictionary_bytes = [0, 3, 700, 1 << 20][usize::from(round) / 2 % 4];
            codecs().for_each(|codec| _ = round_trip(codec, effort, &inputs, dictionary_bytes));
        }
    }

    #[test]
    fn a_dictionary_shrinks_short_inputs_that_are_alike() {
        let mut random = fastrand::Rng::with_seed(8);
        let row = |_| {
            format!(r#"{{"name":"user{}","status":"active","roles":["reader"]}}"#, random.u16(..))
        };
        let rows: Vec<_> = (0..2000).map(row).map(String::into_bytes).collect();
        for codec in codecs() {
            let [without, with] =
                [0, 1024].map(|size| round_trip(codec, Effort::Quick, &rows, size));
            assert!(with < without / 2, "{codec:?}: {with} against {without}");
        }
    }
}

//! zstd frames against a dictionary. They have no magic number, size or checksum of their own,
//! since the table's frame has those.

use std::cell::RefCell;

use zstd_safe::{CCtx, CParameter, DCtx, DDict, DParameter, FrameFormat, zstd_sys};

use super::Packed;

const LEVEL: i32 = 3;
/// Room for a dictionary's header and entropy tables.
const TABLES_BYTES: usize = 1 << 10;

pub struct Encoder {
    /// `None` if zstd refused to set one up, and then nothing is compressed.
    context: Option<CCtx<'static>>,
    uses_dictionary: bool,
}

impl Encoder {
    pub fn new(dictionary: &[u8]) -> Self {
        let set_up = |mut context: CCtx<'static>| {
            for parameter in [
                CParameter::CompressionLevel(LEVEL),
                CParameter::Format(FrameFormat::Magicless),
                CParameter::ContentSizeFlag(false),
                CParameter::DictIdFlag(false),
            ] {
                context.set_parameter(parameter).ok()?;
            }
            context.load_dictionary(dictionary).ok().map(|_| context)
        };
        Self {
            context: CCtx::try_create().and_then(set_up),
            uses_dictionary: !dictionary.is_empty(),
        }
    }

    pub fn compress(&mut self, input: &[u8], out: &mut Vec<u8>) -> Option<Packed> {
        out.clear();
        out.reserve_exact(zstd_safe::compress_bound(input.len()));
        let len = self.context.as_mut()?.compress2(out, input).ok()?;
        Some(Packed { len, uses_dictionary: self.uses_dictionary })
    }
}

/// Makes `content` a full dictionary, so that small frames need no entropy tables of their own.
/// It is empty if the samples are too few or too odd for that.
pub fn add_entropy_tables(content: &[u8], samples: &[&[u8]]) -> Vec<u8> {
    if content.is_empty() {
        return Vec::new();
    }
    let (joined, sizes) = (samples.concat(), Vec::from_iter(samples.iter().map(|s| s.len())));
    let mut dictionary = vec![0; content.len() + TABLES_BYTES];
    let settings =
        zstd_sys::ZDICT_params_t { compressionLevel: LEVEL, notificationLevel: 0, dictID: 0 };
    // SAFETY: each pointer comes with its buffer's length, and `sizes` add up to that of `joined`.
    let len = unsafe {
        zstd_sys::ZDICT_finalizeDictionary(
            dictionary.as_mut_ptr().cast(),
            dictionary.len(),
            content.as_ptr().cast(),
            content.len(),
            joined.as_ptr().cast(),
            sizes.as_ptr(),
            sizes.len() as _,
            settings,
        )
    };
    // An error is a huge number.
    dictionary.truncate(if len <= dictionary.len() { len } else { 0 });
    dictionary
}

pub struct Dictionary(DDict<'static>);

impl Dictionary {
    pub fn new(bytes: &[u8]) -> Option<Self> {
        DDict::try_create(bytes).map(Self)
    }

    pub fn heap_bytes(&self) -> usize {
        self.0.sizeof()
    }
}

/// Returns the bytes written.
pub fn decompress(stored: &[u8], dictionary: Option<&Dictionary>, out: &mut [u8]) -> Option<usize> {
    fn new_context() -> DCtx<'static> {
        let mut context = DCtx::create();
        context.set_parameter(DParameter::Format(FrameFormat::Magicless)).expect("it is valid");
        context
    }
    thread_local!(static CONTEXT: RefCell<DCtx<'static>> = RefCell::new(new_context()));
    let mut run = |context: &mut DCtx| match dictionary {
        Some(Dictionary(dictionary)) => context.decompress_using_ddict(out, stored, dictionary),
        None => context.decompress(out, stored),
    };
    // A thread that is ending may have dropped its context already.
    let outcome = CONTEXT.try_with(|context| run(&mut context.borrow_mut()));
    outcome.unwrap_or_else(|_| run(&mut new_context())).ok()
}

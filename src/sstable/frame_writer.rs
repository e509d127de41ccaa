//! Compresses a table's blocks and values, and writes them as frames.
//!
//! A dictionary must be there before what it compresses. So the first frames for each codec are
//! held back, the dictionary is trained on them, and then all are written in order. Data that does
//! not shrink is passed through, with a look now and then to see whether that has changed.

use std::ops::Range;

use smallvec::SmallVec;

use super::appender::Appender;
use super::compression::{Codec, Compressor, Effort, pays};
use super::footer::{Section, Tag};
use super::frame::{CRC_BYTES, Content, Header, MAX_COMPRESSED_BLOCK_BYTES, Packing, Salts};
use super::writer::Buffers;
use crate::codec::checksum;
use crate::error::Result;

/// This much tells whether data is worth compressing.
const TRIAL_BYTES: usize = 16 << 10;
const MAX_SKIPPED_BYTES: usize = 1 << 20;
/// A dictionary is trained on this much, and on no more than this of one frame.
const TRAINING_BYTES: usize = 512 << 10;
const MAX_SAMPLE_BYTES: usize = 8 << 10;
/// A dictionary is at most one part in this many of the frames that were held back.
const DICTIONARY_SHARE: usize = 64;
const MIN_DICTIONARY_BYTES: usize = 256;
/// A dictionary is tried on this many frames.
const TRIAL_FRAMES: usize = 32;
/// A payload this long is not copied beside its header.
const LONG_PAYLOAD_BYTES: usize = 8 << 10;

/// A block or a value, and how it is to be stored.
#[derive(Clone, Copy)]
pub struct NewFrame {
    pub content: Content,
    pub salt: u32,
    pub codec: Option<Codec>,
    pub effort: Effort,
}

#[derive(Default)]
struct CodecState {
    compressor: Option<Compressor>,
    is_trained: bool,
}

pub struct FrameWriter {
    out: Appender,
    salts: Salts,
    buffers: Buffers,
    codecs: [CodecState; 2],
    held: Vec<(NewFrame, Range<usize>)>,
    held_bytes: Vec<u8>,
    /// How much in a row has failed to shrink, and how much more is passed through untried.
    unshrunk_bytes: usize,
    skip_bytes: usize,
    packed: Vec<u8>,
    frame: Vec<u8>,
    /// Where each group starts.
    group_starts: Vec<u64>,
    is_in_group: bool,
    sections: Vec<Section>,
}

/// A table's frames, all written.
pub struct WrittenFrames {
    pub out: Appender,
    /// Where each group starts, and where the last one ends.
    pub group_edges: Vec<u64>,
    pub sections: Vec<Section>,
}

/// Whether compressing gained enough to be worth trying on what follows.
fn is_promising(stored_len: usize, raw_len: usize) -> bool {
    stored_len + raw_len / 8 < raw_len
}

impl FrameWriter {
    pub fn new(out: Appender, salts: Salts, buffers: Buffers) -> Self {
        Self {
            out,
            salts,
            buffers,
            codecs: Default::default(),
            held: Vec::new(),
            held_bytes: Vec::new(),
            unshrunk_bytes: 0,
            skip_bytes: 0,
            packed: Vec::new(),
            frame: Vec::new(),
            group_starts: Vec::new(),
            is_in_group: false,
            sections: Vec::new(),
        }
    }

    /// The bytes so far. Frames that are held back count at their raw size.
    #[inline]
    pub fn size_bytes(&self) -> u64 {
        self.out.position() + self.held_bytes.len() as u64
    }

    /// False while the data is not shrinking.
    pub fn is_compressing(&self) -> bool {
        self.unshrunk_bytes < TRIAL_BYTES
    }

    #[inline]
    pub fn add(&mut self, mut frame: NewFrame, raw: &[u8]) -> Result<()> {
        let longest = match frame.content {
            Content::Block => MAX_COMPRESSED_BLOCK_BYTES,
            _ => self.buffers.packed_value_bytes,
        };
        if self.skip_bytes > 0 || raw.len() > longest {
            frame.codec = None;
            self.skip_bytes = self.skip_bytes.saturating_sub(raw.len());
        }
        let is_ready = frame.codec.is_none_or(|codec| self.codecs[codec as usize].is_trained);
        if is_ready && self.held.is_empty() {
            return self.write(frame, raw);
        }
        self.hold(frame, raw)
    }

    /// Writes what is held back, and then the range deletes.
    pub fn finish(mut self, range_deletes: &[u8]) -> Result<WrittenFrames> {
        self.train_and_release()?;
        self.group_starts.push(self.out.position());
        self.write_section(Content::RangeDeletes, Tag::RANGE_DELETES, range_deletes)?;
        Ok(WrittenFrames { out: self.out, group_edges: self.group_starts, sections: self.sections })
    }

    fn hold(&mut self, frame: NewFrame, raw: &[u8]) -> Result<()> {
        let (start, limit) = (self.held_bytes.len(), self.buffers.sample_bytes);
        if start + raw.len() > limit {
            // After one huge value, the frames that follow make a better sample.
            if start >= limit / 2 { self.train_and_release() } else { self.release() }?;
            return self.write(frame, raw);
        }
        if start + raw.len() > self.held_bytes.capacity() {
            self.held_bytes.reserve_exact((3 * start + raw.len()).min(limit - start));
        }
        self.held_bytes.extend_from_slice(raw);
        self.held.push((frame, start..self.held_bytes.len()));
        if start < TRIAL_BYTES
            && let Some((codec, trial)) = frame.codec.zip(self.held_bytes.get(..TRIAL_BYTES))
        {
            let compressor = self.codecs[codec as usize].compressor(codec);
            let packed = compressor.compress(trial, Effort::Quick, &mut self.packed);
            if packed.is_some_and(|packed| is_promising(packed.len, trial.len())) {
                self.unshrunk_bytes = 0;
            } else {
                self.held.iter_mut().for_each(|(frame, _)| frame.codec = None);
                self.note_unshrunk(self.held_bytes.len());
                self.release()?;
            }
        }
        Ok(())
    }

    fn train_and_release(&mut self) -> Result<()> {
        for codec in Codec::ALL {
            let ours = self.held.iter().filter(|(frame, _)| frame.codec == Some(codec));
            let frames = Vec::from_iter(ours.map(|(_, extent)| &self.held_bytes[extent.clone()]));
            let state = &mut self.codecs[codec as usize];
            if !frames.is_empty()
                && !state.is_trained
                && let Some(dictionary) = state.train(codec, &frames)
            {
                self.write_section(
                    Content::Dictionary(codec),
                    Tag::dictionary(codec),
                    &dictionary,
                )?;
            }
        }
        self.release()?;
        self.held_bytes = Vec::new();
        Ok(())
    }

    fn release(&mut self) -> Result<()> {
        let mut bytes = std::mem::take(&mut self.held_bytes);
        for (frame, extent) in std::mem::take(&mut self.held) {
            self.write(frame, &bytes[extent])?;
        }
        bytes.clear();
        self.held_bytes = bytes;
        Ok(())
    }

    #[inline]
    fn write(&mut self, frame: NewFrame, raw: &[u8]) -> Result<()> {
        if !std::mem::replace(&mut self.is_in_group, frame.content != Content::Block) {
            self.group_starts.push(self.out.position());
        }
        let mut header = Header { content: frame.content, packing: None, stored_len: raw.len() };
        if let Some(codec) = frame.codec {
            let compressor = self.codecs[codec as usize].compressor(codec);
            let packed = compressor.compress(raw, frame.effort, &mut self.packed);
            if let Some(packed) = packed.filter(|packed| pays(packed.len, raw.len())) {
                let (uses_dictionary, raw_len) = (packed.uses_dictionary, raw.len());
                header.packing = Some(Packing { codec, uses_dictionary, raw_len });
                header.stored_len = packed.len;
            }
            match is_promising(header.stored_len, raw.len()) {
                true => self.unshrunk_bytes = 0,
                false => self.note_unshrunk(raw.len()),
            }
        }
        let payload =
            if header.packing.is_some() { &self.packed[..header.stored_len] } else { raw };
        write_frame(&mut self.out, &mut self.frame, header, frame.salt, payload)?;
        if raw.len() > MAX_COMPRESSED_BLOCK_BYTES {
            self.packed = Vec::new();
        }
        Ok(())
    }

    fn note_unshrunk(&mut self, size_bytes: usize) {
        self.unshrunk_bytes = self.unshrunk_bytes.saturating_add(size_bytes);
        if !self.is_compressing() {
            let most_bytes = MAX_SKIPPED_BYTES.max(size_bytes.saturating_mul(8));
            self.skip_bytes = (self.unshrunk_bytes - TRIAL_BYTES).min(most_bytes);
            self.unshrunk_bytes = self.unshrunk_bytes.saturating_add(self.skip_bytes);
        }
    }

    /// Writes a frame whose payload the footer lists too.
    fn write_section(&mut self, content: Content, tag: Tag, payload: &[u8]) -> Result<()> {
        let header = Header { content, packing: None, stored_len: payload.len() };
        write_frame(&mut self.out, &mut self.frame, header, self.salts.table(), payload)?;
        let at = self.out.position() - payload.len() as u64;
        self.sections.push(Section::new(tag, at, payload, self.salts));
        Ok(())
    }
}

impl CodecState {
    fn compressor(&mut self, codec: Codec) -> &mut Compressor {
        self.compressor.get_or_insert_with(|| Compressor::new(codec, &[]))
    }

    /// Starts using a dictionary, and returns it, if one saves more on `frames` than it takes.
    fn train(&mut self, codec: Codec, frames: &[&[u8]]) -> Option<Vec<u8>> {
        self.is_trained = true;
        let raw_bytes: usize = frames.iter().map(|frame| frame.len()).sum();
        let size_bytes =
            Some(raw_bytes / DICTIONARY_SHARE).filter(|&n| n >= MIN_DICTIONARY_BYTES)?;
        let samples = frames.iter().map(|frame| &frame[..frame.len().min(MAX_SAMPLE_BYTES)]);
        let sample_bytes: usize = samples.clone().map(<[u8]>::len).sum();
        let step = sample_bytes.div_ceil(TRAINING_BYTES);
        let dictionary =
            Compressor::train(codec, &Vec::from_iter(samples.clone().step_by(step)), size_bytes);

        let trials = samples.step_by(frames.len().div_ceil(TRIAL_FRAMES));
        let mut packed = Vec::new();
        let mut stored_bytes = |compressor: &mut Compressor| -> usize {
            let stored_len = |trial: &[u8]| {
                let packed = compressor.compress(trial, Effort::Quick, &mut packed);
                packed.map_or(trial.len(), |packed| packed.len.min(trial.len()))
            };
            trials.clone().map(stored_len).sum()
        };
        let mut trained = Compressor::new(codec, &dictionary);
        let saved = stored_bytes(self.compressor(codec)).checked_sub(stored_bytes(&mut trained))?;
        let tried: usize = trials.map(<[u8]>::len).sum();
        let pays = saved as f64 * sample_bytes as f64 > dictionary.len() as f64 * tried as f64;
        (pays && !dictionary.is_empty()).then(|| {
            self.compressor = Some(trained);
            dictionary
        })
    }
}

/// Writes one frame. `scratch` spares a short one a second call for its checksum.
#[inline]
pub fn write_frame(
    out: &mut Appender,
    scratch: &mut Vec<u8>,
    header: Header,
    salt: u32,
    payload: &[u8],
) -> Result<()> {
    if payload.len() >= LONG_PAYLOAD_BYTES {
        let mut head = SmallVec::<u8, 16>::new();
        header.encode(&mut head);
        let crc = checksum(checksum(salt, &head[CRC_BYTES..]), payload);
        head[..CRC_BYTES].copy_from_slice(&crc.to_le_bytes());
        out.append(&head)?;
        return out.append(payload);
    }
    scratch.clear();
    header.encode(scratch);
    scratch.extend_from_slice(payload);
    let crc = checksum(salt, &scratch[CRC_BYTES..]);
    scratch[..CRC_BYTES].copy_from_slice(&crc.to_le_bytes());
    out.append(scratch)
}

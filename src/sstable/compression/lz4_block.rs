//! Decodes a short LZ4 block that has slack after it, as have its dictionary and its output.
//!
//! A general decoder must take care near the ends of its buffers and with each match in the
//! dictionary, which in a short block is nearly always. With slack, every copy is of whole words.

use std::hint::select_unpredictable;

use crate::sstable::block::SLACK_BYTES;

const STEP: usize = 16;
const MIN_MATCH: usize = 4;
/// A length in half a token goes on in the bytes that follow if it is this.
const MORE: usize = 15;

/// Each slice is its content and then [`SLACK_BYTES`]. `None` unless `stored` fills `out` exactly.
pub fn decompress(stored: &[u8], dictionary: &[u8], out: &mut [u8]) -> Option<()> {
    const { assert!(SLACK_BYTES >= STEP + 2) };
    let stored_len = stored.len().checked_sub(SLACK_BYTES)?;
    let dictionary_len = dictionary.len().checked_sub(SLACK_BYTES)?;
    let out_len = out.len().checked_sub(SLACK_BYTES)?;
    let (mut read, mut written) = (0, 0);
    // Here `read <= stored_len + 1` and `written <= out_len`.
    loop {
        let token = usize::from(stored[read]);
        read += 1;
        let mut literals = token >> 4;
        if literals == MORE {
            literals = long_length(&stored[..stored_len], &mut read)?;
            (literals <= stored_len - read && literals <= out_len - written).then_some(())?;
        }
        // SAFETY: a long run was checked to fit, and a short one is one step, which the slack holds.
        unsafe {
            copy_in_steps(stored.as_ptr().add(read), out.as_mut_ptr().add(written), literals)
        };
        (read, written) = (read + literals, written + literals);
        if read >= stored_len {
            return (read == stored_len && written == out_len).then_some(());
        }
        let distance = usize::from(u16::from_le_bytes(*stored[read..].first_chunk()?));
        read += 2;
        let mut len = token % 16;
        if len == MORE {
            len = long_length(&stored[..stored_len], &mut read)?;
        }
        len += MIN_MATCH;
        (written + len <= out_len && distance <= written + dictionary_len).then_some(())?;
        // How far before the dictionary's end the match starts, if it starts there.
        let back = distance.wrapping_sub(written);
        let is_in_dictionary = distance > written;
        if len <= select_unpredictable(is_in_dictionary, back, distance) {
            let target = out.as_mut_ptr().wrapping_add(written);
            let source = select_unpredictable(
                is_in_dictionary,
                dictionary.as_ptr().wrapping_add(dictionary_len).wrapping_sub(back),
                target.cast_const().wrapping_sub(distance),
            );
            // SAFETY: the match lies within the dictionary or within what has been written, and its
            // copy within `out`, as was just checked. Less than a step more is touched after each.
            unsafe { copy_in_steps(source, target, len) };
        } else {
            copy_overlapping(
                &dictionary[..dictionary_len],
                &mut out[..written + len],
                written,
                distance,
            )?;
        }
        written += len;
    }
}

/// Copies at least `len` bytes, and at least one step.
///
/// # Safety
/// Both places must have room for that many bytes, rounded up to a whole step.
#[inline(always)]
unsafe fn copy_in_steps(source: *const u8, target: *mut u8, len: usize) {
    // SAFETY: promised by the caller.
    let step = |at: usize| unsafe {
        let bytes = source.add(at).cast::<[u8; STEP]>().read_unaligned();
        target.add(at).cast::<[u8; STEP]>().write_unaligned(bytes);
    };
    step(0);
    let mut done = STEP;
    while done < len {
        step(done);
        // Otherwise the loop becomes a call of `memmove`, which costs more than these few steps.
        done = std::hint::black_box(done + STEP);
    }
}

#[inline]
fn long_length(stored: &[u8], read: &mut usize) -> Option<usize> {
    let mut len = MORE;
    loop {
        let byte = *stored.get(*read)?;
        (*read, len) = (*read + 1, len.checked_add(byte.into()).filter(|&len| len < 1 << 30)?);
        if byte < u8::MAX {
            return Some(len);
        }
    }
}

/// Fills `out` from `at` on with a match that runs into its own copy, or past the dictionary's end.
#[inline(never)]
fn copy_overlapping(
    dictionary: &[u8],
    out: &mut [u8],
    mut at: usize,
    distance: usize,
) -> Option<()> {
    if let Some(back @ 1..) = distance.checked_sub(at) {
        out[at..at + back].copy_from_slice(&dictionary[dictionary.len() - back..]);
        at += back;
    }
    let start = at - Some(distance).filter(|&distance| distance > 0)?;
    if distance == 1 {
        let byte = out[start];
        out[at..].fill(byte);
        return Some(());
    }
    // What has been copied repeats too, so each copy can be twice as long as the last.
    while at < out.len() {
        let len = (at - start).min(out.len() - at);
        out.copy_within(start..start + len, at);
        at += len;
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_the_library_on_sound_and_damaged_blocks() {
        let (mut random, mut decoded) = (fastrand::Rng::with_seed(1), 0);
        let padded = |bytes: &[u8]| [bytes, &[0xa5; SLACK_BYTES]].concat();
        for round in 0..20_000 {
            let mut text = |len| {
                let (run, letters) = (random.usize(1..40), random.u8(1..));
                let runs =
                    std::iter::repeat_with(|| vec![random.u8(..letters); random.usize(..=run)]);
                Vec::from_iter(runs.flatten().take(len))
            };
            let (dictionary, mut input) = (text(round % 7 * 40), text(round % 300));
            input
                .splice(..0, dictionary.iter().skip(round % 250).cycle().take(round % 90).copied());
            let mut stored = lz4_flex::block::compress_with_dict(&input, &dictionary);
            let is_sound = round % 2 == 0;
            if !is_sound {
                let at = random.usize(..stored.len());
                stored[at] = random.u8(..);
            }
            let (mut ours, mut theirs) = (padded(&input), vec![0; input.len()]);
            ours.fill(0);
            let outcome = decompress(&padded(&stored), &padded(&dictionary), &mut ours);
            assert!(outcome.is_some() || !is_sound);
            if outcome.is_some() {
                let len =
                    lz4_flex::block::decompress_into_with_dict(&stored, &mut theirs, &dictionary);
                assert_eq!((len.unwrap(), &ours[..input.len()]), (input.len(), &theirs[..]));
                decoded += 1;
            }
        }
        assert!((11_000..19_000).contains(&decoded), "{decoded}");
    }
}

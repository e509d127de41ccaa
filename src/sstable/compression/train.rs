//! Chooses a dictionary's content: the stretches of the samples that cover most of what recurs.
//!
//! It counts in how many samples each short string occurs. A segment is worth the counts of its
//! strings that no chosen segment has yet, and the worthiest is chosen again and again.

use std::collections::BinaryHeap;

const STRING_BYTES: usize = 6;
const SEGMENT_BYTES: usize = 128;
const LEAST_HASH_BITS: u32 = 13;
const HASH_BITS: u32 = 17;

#[derive(Clone, Copy, Default)]
struct Tally {
    /// The samples that have the string, beyond the first.
    repeats: u16,
    /// The last sample or segment in which it was met, so that each counts it once.
    met_in: u16,
}

struct Tallies {
    by_hash: Vec<Tally>,
    visits: u16,
}

impl Tallies {
    /// Passes the tally of each distinct string of `bytes` to `visit`.
    fn visit(&mut self, bytes: &[u8], mut visit: impl FnMut(&mut Tally)) {
        self.visits = self.visits.checked_add(1).unwrap_or(1);
        for word in bytes.array_windows::<8>() {
            let string = u64::from_le_bytes(*word) << (64 - 8 * STRING_BYTES);
            let hash = string.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - HASH_BITS);
            let slot = hash as usize & (self.by_hash.len() - 1);
            let tally = &mut self.by_hash[slot];
            if tally.met_in != self.visits {
                visit(tally);
                tally.met_in = self.visits;
            }
        }
    }

    fn worth(&mut self, segment: &[u8]) -> u32 {
        let mut worth = 0;
        self.visit(segment, |tally| worth += u32::from(tally.repeats));
        worth
    }
}

/// At most `size_bytes`, with the best segment last, where matches are nearest.
pub fn common_segments(samples: &[&[u8]], size_bytes: usize) -> Vec<u8> {
    let sample_bytes: usize = samples.iter().map(|sample| sample.len()).sum();
    // The samples are a share of the memory budget, and the tallies take at most twice as much.
    let slots = 1 << (sample_bytes / 2).clamp(1 << LEAST_HASH_BITS, 1 << HASH_BITS).ilog2();
    let mut tallies = Tallies { by_hash: vec![Tally::default(); slots], visits: 0 };
    for sample in samples {
        tallies.visit(sample, |tally| {
            tally.repeats = tally.repeats.saturating_add((tally.met_in != 0).into());
        });
    }
    let segments = Vec::from_iter(samples.iter().flat_map(|sample| sample.chunks(SEGMENT_BYTES)));
    let mut queue: BinaryHeap<_> = segments
        .iter()
        .enumerate()
        .map(|(index, segment)| (tallies.worth(segment), index))
        .collect();
    let (mut chosen, mut room_bytes) = (Vec::new(), size_bytes);
    // A segment's worth only falls, so one that is still the best when asked again is the best.
    while let Some((1.., index)) = queue.pop()
        && segments[index].len() <= room_bytes
    {
        let worth = tallies.worth(segments[index]);
        if queue.peek().is_some_and(|&(next, _)| worth < next - next / 8) {
            queue.push((worth, index));
        } else if worth > 0 {
            tallies.visit(segments[index], |tally| tally.repeats = 0);
            room_bytes -= segments[index].len();
            chosen.push(segments[index]);
        }
    }
    chosen.reverse();
    chosen.concat()
}

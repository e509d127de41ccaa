//! Several merges at once with no thread, for a database on a simulated disk.
//!
//! Merges are left unfinished here, across calls, and go on a stage at a time in an order drawn from
//! the seed. So they overlap each other, and flushes and snapshots, as they would on threads, and a
//! failure repeats.

use fastrand::Rng;

use super::running::Started;

pub struct Interleaving {
    random: Rng,
    unfinished: Vec<Started>,
}

impl Interleaving {
    pub fn new(seed: u64) -> Self {
        Self { random: Rng::with_seed(seed), unfinished: Vec::new() }
    }

    pub fn leave(&mut self, merge: Started) {
        self.unfinished.push(merge);
    }

    pub fn take_any(&mut self) -> Option<Started> {
        let index = self.random.choice(0..self.unfinished.len())?;
        Some(self.unfinished.swap_remove(index))
    }

    /// As [`Self::take_any`], but now and then it leaves them all for a later call.
    pub fn take_by_chance(&mut self) -> Option<Started> {
        if self.random.u8(..4) == 0 { None } else { self.take_any() }
    }
}

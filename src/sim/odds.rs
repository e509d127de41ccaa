//! The seeded choices of what survives.

use std::ops::RangeInclusive;

use fastrand::Rng;

/// How likely unsynced things are to survive one event. Fair coins alone would hardly ever keep
/// all of a long write, none of it, or all but one sector, so the odds themselves are drawn.
pub struct Odds {
    rng: Rng,
    survivors_in_16: u8,
}

impl Odds {
    pub fn draw(rng: &mut Rng) -> Self {
        const ODDS: [u8; 8] = [0, 0, 2, 8, 8, 14, 15, 16];
        Self { survivors_in_16: ODDS[usize::from(rng.u8(..8))], rng: rng.fork() }
    }

    pub fn survives(&mut self) -> bool {
        self.rng.u8(..16) < self.survivors_in_16
    }

    pub fn one_in(&mut self, chances: u8) -> bool {
        self.rng.u8(..chances) == 0
    }

    pub fn length(&mut self, range: RangeInclusive<usize>) -> usize {
        self.rng.usize(range)
    }

    pub fn noise(&mut self, bytes: &mut [u8]) {
        self.rng.fill(bytes);
    }
}

//! The quotient filter of Bender et al. (2012), as plainly as possible: three bits a slot, scanned
//! one slot at a time. It shares no code with the library. Like it, it spills past the last slot
//! where the paper wraps round.

pub const OCCUPIED: u64 = 1;
pub const CONTINUATION: u64 = 2;
pub const SHIFTED: u64 = 4;
pub const FLAG_BITS: u32 = 3;

/// Each slot is a `Word`: a remainder above three flags.
#[derive(Clone)]
pub struct ThreeBitFilter<Word> {
    slots: Vec<Word>,
    remainder_bits: u32,
}

impl<Word: Copy + Default + Into<u64> + TryFrom<u64>> ThreeBitFilter<Word> {
    pub fn new(quotient_bits: u32, remainder_bits: u32) -> Self {
        Self { slots: vec![Word::default(); 1 << quotient_bits], remainder_bits }
    }

    pub fn slot(&self, index: usize) -> u64 {
        self.slots.get(index).map_or(0, |&word| word.into())
    }

    fn has(&self, index: usize, flags: u64) -> bool {
        self.slot(index) & flags != 0
    }

    fn set(&mut self, index: usize, word: u64) {
        if index == self.slots.len() {
            self.slots.push(Word::default());
        }
        self.slots[index] = Word::try_from(word).ok().expect("a remainder fits its slot");
    }

    fn split(&self, fingerprint: u64) -> (usize, u64) {
        ((fingerprint >> self.remainder_bits) as usize, fingerprint % (1 << self.remainder_bits))
    }

    fn cluster_start(&self, mut index: usize) -> usize {
        while self.has(index, SHIFTED) {
            index -= 1;
        }
        index
    }

    /// Walks back to the cluster's start, then forward one run for each occupied slot.
    fn run_start(&self, quotient: usize) -> usize {
        let cluster_start = self.cluster_start(quotient);
        let mut start = cluster_start;
        for home in cluster_start..quotient {
            if self.has(home, OCCUPIED) {
                start += 1;
                while self.has(start, CONTINUATION) {
                    start += 1;
                }
            }
        }
        start
    }

    pub fn contains(&self, fingerprint: u64) -> bool {
        let (quotient, remainder) = self.split(fingerprint);
        if !self.has(quotient, OCCUPIED) {
            return false;
        }
        let mut index = self.run_start(quotient);
        while self.slot(index) >> FLAG_BITS < remainder && self.has(index + 1, CONTINUATION) {
            index += 1;
        }
        self.slot(index) >> FLAG_BITS == remainder
    }

    pub fn insert(&mut self, fingerprint: u64) {
        let (quotient, remainder) = self.split(fingerprint);
        let has_run = self.has(quotient, OCCUPIED);
        let start = self.run_start(quotient);
        let mut index = start;
        while has_run
            && (index == start || self.has(index, CONTINUATION))
            && self.slot(index) >> FLAG_BITS <= remainder
        {
            index += 1;
        }
        let mut carried = remainder << FLAG_BITS;
        carried |= if index > start { CONTINUATION } else { 0 };
        carried |= if index > quotient { SHIFTED } else { 0 };
        loop {
            let displaced = self.slot(index);
            self.set(index, carried | displaced & OCCUPIED);
            if displaced == 0 {
                break;
            }
            carried = displaced & !OCCUPIED | SHIFTED;
            carried |= if has_run && index == start { CONTINUATION } else { 0 };
            index += 1;
        }
        self.set(quotient, self.slot(quotient) | OCCUPIED);
    }

    /// Empties the fingerprint's cluster, and puts the others back.
    pub fn remove(&mut self, fingerprint: u64) -> bool {
        if !self.contains(fingerprint) {
            return false;
        }
        let start = self.cluster_start(self.split(fingerprint).0);
        let end = (start + 1..).find(|&index| !self.has(index, SHIFTED)).unwrap();
        let mut homes = (start..end).filter(|&index| self.has(index, OCCUPIED));
        let (mut home, mut cluster) = (0, Vec::new());
        for index in start..end {
            if !self.has(index, CONTINUATION) {
                home = homes.next().unwrap() as u64;
            }
            cluster.push(home << self.remainder_bits | self.slot(index) >> FLAG_BITS);
        }
        self.slots[start..end].fill(Word::default());
        cluster.remove(cluster.binary_search(&fingerprint).unwrap());
        cluster.into_iter().for_each(|other| self.insert(other));
        true
    }
}

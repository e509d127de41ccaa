//! Measures the filter's false positives and space, and draws the pictures of `docs/filter.md`.
//!
//! `cargo run --release --example filter_figures -- docs`

mod diagram;
mod plot;
mod svg;

use std::path::PathBuf;

use chastka::filter::{FilterOptions, QuotientFilter};

const QUOTIENT_BITS: u32 = 17;
const LOADS: [f64; 6] = [0.1, 0.25, 0.5, 0.75, 0.9, 0.95];

/// The false positives of one filter.
struct Measurement {
    remainder_bits: u32,
    load: f64,
    probes: f64,
    accepted: f64,
    bits_per_key: f64,
}

fn predicted_rate(remainder_bits: u32, load: f64) -> f64 {
    1.0 - (-load / f64::from(remainder_bits).exp2()).exp()
}

impl Measurement {
    fn take(remainder_bits: u32, load: f64, seed: u64) -> chastka::Result<Self> {
        let options = FilterOptions::with_bits(QUOTIENT_BITS, remainder_bits).seed(seed);
        let mut filter: QuotientFilter = options.build()?;
        let keys = (load * filter.slots() as f64) as u64;
        (0..keys).try_for_each(|key| filter.insert(key.to_le_bytes()))?;
        let probes = (400.0 / predicted_rate(remainder_bits, load)).max(1e6) as u64;
        let accepted = (keys..keys + probes).filter(|key| filter.contains(key.to_le_bytes()));
        Ok(Self {
            remainder_bits,
            load,
            probes: probes as f64,
            accepted: accepted.count() as f64,
            bits_per_key: 8.0 * filter.size_bytes() as f64 / keys as f64,
        })
    }

    fn rate(&self) -> f64 {
        self.accepted / self.probes
    }

    /// How far the count is from the prediction, in standard deviations.
    fn deviation(&self) -> f64 {
        let rate = predicted_rate(self.remainder_bits, self.load);
        (self.accepted - self.probes * rate) / (self.probes * rate * (1.0 - rate)).sqrt()
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let directory = PathBuf::from(std::env::args_os().nth(1).ok_or("name a directory to draw in")?);
    std::fs::write(directory.join("filter-slots.svg"), diagram::draw()?)?;

    let cases = (4..=16).flat_map(|remainder_bits| LOADS.map(|load| (remainder_bits, load)));
    let measurements =
        cases.zip(0..).map(|((bits, load), seed)| Measurement::take(bits, load, seed));
    let measurements = measurements.collect::<Result<Vec<_>, _>>()?;
    std::fs::write(directory.join("filter-false-positives.svg"), plot::draw(&measurements))?;

    let worst = measurements.iter().map(|point| point.deviation().abs()).fold(0.0, f64::max);
    println!("{} filters; the worst is {worst:.1} standard deviations out\n", measurements.len());
    println!(" r  measured rate  bits a key  ideal Bloom filter");
    for full in measurements.iter().filter(|point| point.load == 0.95) {
        let (bits, one_in) = (full.remainder_bits, 1.0 / full.rate());
        let bloom = one_in.log2() / 2f64.ln();
        println!("{bits:2}  1 in {one_in:<8.0}  {:10.2}  {bloom:18.2}", full.bits_per_key);
    }
    Ok(())
}

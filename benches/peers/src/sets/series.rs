//! A time series, as a monitoring system would store it.

use fastrand::Rng;

use super::Rows;

const REGIONS: [&str; 4] = ["ap-south", "eu-central", "eu-west", "us-east"];
const SAMPLES_PER_METRIC: usize = 2000;
const FIRST_SECOND: u64 = 1_800_000_000;
const SECONDS_BETWEEN_SAMPLES: u64 = 10;

/// A gauge that takes a random walk from 0 to `most`, and is reported in multiples of `1 / scale`.
struct Metric {
    name: &'static str,
    most: f64,
    largest_step: f64,
    scale: f64,
}

const METRICS: [Metric; 8] = [
    Metric { name: "cpu.system", most: 30.0, largest_step: 0.5, scale: 10.0 },
    Metric { name: "cpu.user", most: 100.0, largest_step: 2.0, scale: 10.0 },
    Metric { name: "disk.used", most: 100.0, largest_step: 0.02, scale: 100.0 },
    Metric { name: "load", most: 16.0, largest_step: 0.1, scale: 100.0 },
    Metric { name: "memory.free", most: 65_536.0, largest_step: 20.0, scale: 1.0 },
    Metric { name: "net.received", most: 1e6, largest_step: 2000.0, scale: 1.0 },
    Metric { name: "sockets", most: 2000.0, largest_step: 3.0, scale: 1.0 },
    Metric { name: "temperature", most: 90.0, largest_step: 0.2, scale: 10.0 },
];

pub fn rows(count: usize) -> Rows {
    let (mut rows, mut rng) = (Rows::default(), Rng::with_seed(1));
    for (series, first_row) in (0..count).step_by(SAMPLES_PER_METRIC).enumerate() {
        let (host, metric) = (series / METRICS.len(), &METRICS[series % METRICS.len()]);
        let name = format!("{}/host-{host:04}/{}/", REGIONS[host % REGIONS.len()], metric.name);
        let start = FIRST_SECOND + rng.u64(..SECONDS_BETWEEN_SAMPLES);
        let mut level = rng.f64() * metric.most;
        for sample in 0..SAMPLES_PER_METRIC.min(count - first_row) as u64 {
            let time = start + sample * SECONDS_BETWEEN_SAMPLES;
            level = (level + (2.0 * rng.f64() - 1.0) * metric.largest_step).clamp(0.0, metric.most);
            let reported = (level * metric.scale).round() / metric.scale;
            rows.push(&[name.as_bytes(), &time.to_be_bytes()].concat(), &reported.to_le_bytes());
        }
    }
    rows
}

//! Measured false-positive rates, over the predicted curves.

use crate::svg::{BLUE, FAINT, ORANGE, Svg};
use crate::{LOADS, Measurement, predicted_rate};

fn place(load: f64, rate: f64) -> [f64; 2] {
    [80.0 + 560.0 * load, 60.0 + 80.0 * (-1.0 - rate.log10())]
}

pub fn draw(measurements: &[Measurement]) -> String {
    let title = "False-positive rate by load and remainder bits r";
    let mut svg = Svg::new(700, 520, title);
    svg.text([20.0, 24.0], "start", title);
    svg.line([[80.0, 42.0], [104.0, 42.0]], BLUE);
    svg.text([110.0, 46.0], "start", "predicted: 1 − exp(−α / 2^r)");
    svg.dot([330.0, 42.0], ORANGE);
    svg.text([340.0, 46.0], "start", "measured");
    for decade in 1..=6 {
        let rate = 0.1f64.powi(decade);
        let [x, y] = place(0.0, rate);
        svg.line([[x, y], place(1.0, rate)], FAINT);
        let decimals = (decade as usize).saturating_sub(2);
        svg.text([x - 8.0, y + 4.0], "end", format!("{:.decimals$}%", 100.0 * rate));
    }
    for load in LOADS {
        let [x, y] = place(load, 1e-6);
        svg.line([[x, y], [x, y + 5.0]], FAINT);
        svg.text([x, y + 20.0], "middle", load);
    }
    svg.text([360.0, 506.0], "middle", "load α");
    for series in measurements.chunk_by(|a, b| a.remainder_bits == b.remainder_bits) {
        let bits = series[0].remainder_bits;
        let predicted = |load| place(load, predicted_rate(bits, load));
        svg.line((2..=19).map(|step| predicted(f64::from(step) / 20.0)), BLUE);
        svg.text([646.0, predicted(0.95)[1] + 4.0], "start", format!("r = {bits}"));
        series.iter().for_each(|point| svg.dot(place(point.load, point.rate()), ORANGE));
    }
    svg.finish()
}

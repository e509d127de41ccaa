//! The slots of a real, small filter.

use chastka::filter::FilterOptions;

use crate::svg::{BLUE, INK, Svg};

const FINGERPRINTS: [u64; 9] = [0x13, 0x17, 0x25, 0x41, 0x48, 0x49, 0x52, 0xA6, 0xA6];
const SHOWN_SLOTS: usize = 13;
const CELL: [f64; 2] = [44.0, 28.0];
const RUN_FILLS: [&str; 2] = ["#dbe9f8", "#fde5cf"];

const OCCUPIEDS_Y: f64 = 70.0;
const REMAINDERS_Y: f64 = 140.0;
const RUNENDS_Y: f64 = REMAINDERS_Y + CELL[1];
const CLUSTERS_Y: f64 = 206.0;

fn left(slot: usize) -> f64 {
    110.0 + CELL[0] * slot as f64
}

fn middle(slot: usize) -> f64 {
    left(slot) + CELL[0] / 2.0
}

pub fn draw() -> chastka::Result<String> {
    let filter = FilterOptions::with_bits(4, 4).build_from_sorted(FINGERPRINTS)?;
    let runs: Vec<_> = filter.view().runs().collect();
    let listed = FINGERPRINTS.map(|fingerprint| format!("{fingerprint:X}")).join(" ");
    let mut svg = Svg::new(700, 245, "Nine fingerprints in a quotient filter");
    svg.text(
        [20.0, 24.0],
        "start",
        format!("Fingerprints {listed}: a hex digit of quotient, then one of remainder"),
    );
    let rows = [
        ("slot", OCCUPIEDS_Y - CELL[1]),
        ("occupieds", OCCUPIEDS_Y),
        ("remainders", REMAINDERS_Y),
        ("runends", RUNENDS_Y),
    ];
    rows.into_iter().for_each(|(name, y)| svg.text([100.0, y + 19.0], "end", name));

    for (index, slot) in filter.view().slots().enumerate().take(SHOWN_SLOTS) {
        svg.text([middle(index), OCCUPIEDS_Y - 9.0], "middle", format!("{index:X}"));
        let mut cell = |y, run: Option<usize>, text: String| {
            svg.cell([left(index), y], CELL, run.map_or("white", |run| RUN_FILLS[run % 2]));
            svg.text([middle(index), y + 19.0], "middle", text);
        };
        let at_home = runs.iter().position(|run| run.quotient == index);
        let lying_here = runs.iter().position(|run| run.slots.contains(&index));
        let ending = runs.iter().position(|run| run.slots.end == index + 1);
        let remainder = slot.entry.map(|entry| format!("{:X}", entry.remainder));
        cell(OCCUPIEDS_Y, at_home, u8::from(slot.is_occupied).to_string());
        cell(REMAINDERS_Y, lying_here, remainder.unwrap_or_default());
        cell(RUNENDS_Y, ending, u8::from(ending.is_some()).to_string());
    }
    for run in runs {
        let start = [middle(run.slots.start), REMAINDERS_Y];
        svg.line([[middle(run.quotient), OCCUPIEDS_Y + CELL[1]], start], BLUE);
        svg.dot(start, BLUE);
    }
    for cluster in filter.view().clusters() {
        let (from, to, y) = (left(cluster.start) + 4.0, left(cluster.end) - 4.0, CLUSTERS_Y);
        svg.line([[from, y - 4.0], [from, y + 2.0], [to, y + 2.0], [to, y - 4.0]], INK);
        svg.text([from.midpoint(to), y + 20.0], "middle", "cluster");
    }
    Ok(svg.finish())
}

//! Turning results into Markdown tables and a chart.

pub mod chart;
pub mod markdown;
mod verdict;

//! Turning results into Markdown tables and a chart.

pub mod chart;
mod lead;
pub mod markdown;
pub mod summary;

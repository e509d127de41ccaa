//! The public interface, used as applications use it. Each fault that other stores have shipped is
//! a case here, judged by counts and bytes rather than by time.

mod backup;
#[cfg(target_os = "linux")]
mod cold;
mod copies;
mod edges;
mod events;
mod expiry;
mod fairness;
mod feed;
mod filters;
mod followers;
mod gate;
mod growth;
mod large_values;
mod loads;
mod maps;
mod odd_rows;
mod packing;
mod pipeline;
mod prefixes;
mod processes;
mod races;
mod ranges;
mod rate_limit;
mod reads;
mod repair;
mod resuming;
#[cfg(unix)]
mod sandboxes;
mod savepoints;
mod scans;
mod shapes;
mod short_runs;
mod side_by_side;
mod stats;
mod support;
mod surroundings;
mod transactions;
mod twin;
#[cfg(feature = "typed")]
mod typed;
mod wakers;
#[cfg(windows)]
mod windows;

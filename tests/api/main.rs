//! The public interface, used as applications use it. Each fault that other stores have shipped is
//! a case here, judged by counts and bytes rather than by time.

mod repair;
mod support;

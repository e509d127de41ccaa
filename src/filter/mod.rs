//! Quotient filters.

//! The example as a user runs it: real processes, ports and directories.

mod processes;

mod kills;
mod mistakes;

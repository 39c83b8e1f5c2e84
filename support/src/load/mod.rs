//! Generated programs that load and unload a `VirtualHeap`, and what they show of its memory policy.
//!
//! A [`Program`] is drawn from a seed, and [`Program::run`] plays it with one `defragment` a frame.
//! It checks the guarantees by counts alone, so the tests, the soak and the benchmarks all use it.

mod player;
mod program;

pub use player::Totals;
pub use program::{Load, Program};

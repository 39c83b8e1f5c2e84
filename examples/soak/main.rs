//! Long runs that fail on any mismatch, validation message or growth in memory.
//!
//! `cargo xtask soak` runs them all.

mod device;
mod layout;
mod memory;
mod validation;

use clap::{Parser, ValueEnum};
use support::counting::CountingAllocator;

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

#[derive(Clone, Copy, ValueEnum)]
enum Subject {
    /// `VirtualHeap`, against the model of the tests.
    Layout,
    /// `Heap` on the back end that `WGPU_BACKEND` names, against a copy of every allocation.
    Device,
}

#[derive(Parser)]
struct Arguments {
    subject: Subject,
    /// How many operations to run. Memory needs 100,000 or so to level off.
    #[arg(value_parser = clap::value_parser!(u64).range(100_000..))]
    operations: u64,
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

fn main() -> anyhow::Result<()> {
    let Arguments { subject, operations, seed } = Arguments::parse();
    let random = fastrand::Rng::with_seed(seed);
    match subject {
        Subject::Layout => layout::run(operations, random),
        Subject::Device => device::run(operations, random),
    }
}

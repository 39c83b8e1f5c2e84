//! Long runs that fail on any mismatch, validation message or growth in memory.
//!
//! `cargo xtask soak` runs them all.

mod device;
mod layout;
mod memory;
mod programs;
mod validation;

use clap::{Args, Parser, Subcommand};
use support::counting::CountingAllocator;

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

#[derive(Parser)]
struct Arguments {
    #[command(subcommand)]
    subject: Subject,
    #[arg(long, global = true, default_value_t = 0)]
    seed: u64,
}

#[derive(Subcommand)]
enum Subject {
    /// `VirtualHeap`, against the model of the tests.
    Layout(Length),
    /// `Heap` on the back end that `WGPU_BACKEND` names, against a copy of every allocation.
    Device(Length),
    /// Generated programs, against the guarantees about memory.
    Programs {
        /// How many programs to run. The first has the seed, and each of the others the next one.
        #[arg(value_parser = clap::value_parser!(u64).range(1..))]
        count: u64,
    },
}

#[derive(Args)]
struct Length {
    /// How many operations to run. Memory needs 100,000 or so to level off.
    #[arg(value_parser = clap::value_parser!(u64).range(100_000..))]
    operations: u64,
}

fn main() -> anyhow::Result<()> {
    let Arguments { subject, seed } = Arguments::parse();
    let random = fastrand::Rng::with_seed(seed);
    match subject {
        Subject::Layout(Length { operations }) => layout::run(operations, random),
        Subject::Device(Length { operations }) => device::run(operations, random),
        Subject::Programs { count } => programs::run(count, seed),
    }
}

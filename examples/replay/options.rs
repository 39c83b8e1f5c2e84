//! The command line.

use std::path::PathBuf;

use bytesize::ByteSize;
use clap::{Parser, ValueEnum};
use wgpu_heap::{
    DefragmentationDescriptor, DefragmentationStrategy, HeapDescriptor, PoolDescriptor,
};

/// Replays an allocation trace on a wgpu device, defragments, and verifies the contents.
///
/// WGPU_BACKEND chooses the back end. The exit status is 1 if an allocation read back wrong, and 2
/// for any other error.
#[derive(Parser)]
#[command(name = "replay")]
pub struct Options {
    /// The trace, with one `a ID SIZE ALIGN`, `f ID` or `frame` on each line
    pub file: PathBuf,
    /// When to defragment
    #[arg(long, ignore_case = true, default_value = "end")]
    pub defrag: Defrag,
    /// How hard defragmentation tries
    #[arg(long, ignore_case = true, default_value = "balanced")]
    strategy: Strategy,
    /// When a freed range may be handed out again
    #[arg(long, ignore_case = true, default_value = "after-frame")]
    pub reuse: Reuse,
    /// The most bytes that one pass may move, such as 8MiB
    #[arg(long, value_name = "SIZE")]
    pass_limit: Option<ByteSize>,
    /// The most bytes that all pages may take, such as 2GiB
    #[arg(long, value_name = "SIZE")]
    budget: Option<ByteSize>,
    /// Use no device: replay the layout alone, and verify nothing
    #[arg(long = "virtual")]
    pub is_virtual: bool,
    /// Read every allocation back before it is freed, not only those that have moved
    #[arg(long, conflicts_with = "is_virtual")]
    pub verify_all: bool,
    /// Print the report as one JSON object
    #[arg(long)]
    pub json: bool,
    /// Write the final layout to this file, as JSON
    #[arg(long, value_name = "FILE")]
    pub snapshot: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Defrag {
    /// Never
    Off,
    /// One step of `defragment` at the end of each frame
    Frame,
    /// One whole process, pass by pass, after the last line
    End,
}

#[derive(Clone, Copy, ValueEnum)]
enum Strategy {
    Fast,
    Balanced,
    Full,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Reuse {
    AfterFrame,
    Immediate,
}

impl Options {
    pub fn heap(&self) -> HeapDescriptor {
        HeapDescriptor { budget: self.budget.map(|budget| budget.as_u64()), ..Default::default() }
    }

    pub fn pool(&self) -> PoolDescriptor<'static> {
        PoolDescriptor {
            label: Some("trace"),
            // This is the least that there is, so the trace's alignments are the only ones.
            alignment: 4,
            // No location is kept past a frame, so whatever was looked up may still move.
            rebinding: wgpu_heap::Rebinding::Manual,
            // Every allocation is filled at once.
            zeroed: false,
            reuse: match self.reuse {
                Reuse::AfterFrame => wgpu_heap::Reuse::AfterFrame,
                Reuse::Immediate => wgpu_heap::Reuse::Immediate,
            },
            ..Default::default()
        }
    }

    pub fn defragmentation(&self) -> DefragmentationDescriptor {
        DefragmentationDescriptor {
            strategy: match self.strategy {
                Strategy::Fast => DefragmentationStrategy::Fast,
                Strategy::Balanced => DefragmentationStrategy::Balanced,
                Strategy::Full => DefragmentationStrategy::Full,
            },
            max_bytes_to_move: self.pass_limit.map_or(0, |limit| limit.as_u64()),
            ..Default::default()
        }
    }
}

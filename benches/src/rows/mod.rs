//! The rows of the results, each with its workloads and targets.

mod allocation;
mod arena;
mod batch;
mod calls;
mod drawing;
mod encoding;
mod footprint;
mod host;
mod loads;
mod moves;
mod planning;
mod recovery;
mod shapes;
mod stalls;
mod streaming;
mod uploads;

use anyhow::Result;
use clap::ValueEnum;

use crate::bench::Bench;
use crate::report::Report;

// Each comment is both the row's help and its heading.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Row {
    /// Allocate and free: the time of a pair
    A,
    /// Planning a defragmentation: CPU time
    B,
    /// What defragmentation achieves
    C,
    /// Peak footprint on traces, without defragmentation
    D,
    /// A pass of moves: the time of each until the queue is idle
    E,
    /// Uploads: the time of each until the queue is idle
    F,
    /// Streaming 20,000 meshes, then unloading three quarters
    G,
    /// The host arena
    H,
    /// A draw list of 100,000 meshes, 500 replaced and 1,000 moved a frame: CPU time
    Draw,
    /// The memory that the heap's own records take
    Host,
    /// Getting a cached value that is still right
    Cached,
    /// The slowest single call, after three fifths of a heap are unloaded: CPU time
    Stalls,
    /// Memory, moves and pages under each kind of load: means of generated programs; no targets
    Loads,
    /// Rows A to C on other sizes, strides and counts; no targets
    Shapes,
    /// The other calls, in a heap and in one ten times as large; no targets
    Calls,
}

impl Row {
    /// Those that were `named`, or else the default ones.
    pub fn selected(named: &[Self], smoke: bool) -> impl Iterator<Item = Self> {
        let is_default = move |row: &Self| smoke || row.runs_by_default();
        let is_selected =
            move |row: &Self| if named.is_empty() { is_default(row) } else { named.contains(row) };
        Self::value_variants().iter().copied().filter(is_selected)
    }

    fn runs_by_default(self) -> bool {
        !matches!(self, Self::Shapes | Self::Calls)
    }

    pub fn heading(self) -> String {
        let value = self.to_possible_value().expect("no row is skipped");
        format!("{self:?}. {}", value.get_help().expect("each row has a comment"))
    }

    pub fn run(self, bench: &Bench, report: &mut Report) -> Result<()> {
        match self {
            Self::A => allocation::run(bench, report),
            Self::B => planning::run(bench, report),
            Self::C => recovery::run(bench, report),
            Self::D => footprint::run(bench, report),
            Self::E => moves::run(bench, report),
            Self::F => uploads::run(bench, report),
            Self::G => streaming::run(bench, report),
            Self::H => arena::run(bench, report),
            Self::Draw => drawing::run(bench, report),
            Self::Host => host::run(bench, report),
            Self::Cached => calls::run_cached(bench, report),
            Self::Stalls => stalls::run(bench, report),
            Self::Loads => loads::run(bench, report),
            Self::Shapes => shapes::run(bench, report),
            Self::Calls => calls::run(bench, report),
        }
    }
}

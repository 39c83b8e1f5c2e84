//! Watching that memory stays flat: no kind may peak much higher in the second half of a run.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use support::counting::Counter;

/// Random workloads set a new record now and then, which is no leak.
const TOLERANCE_PERCENT: u64 = 15;

pub struct Watch {
    operations: u64,
    tenths: u64,
    allocated: Counter,
    /// The highest level of each kind, in each half.
    peaks: BTreeMap<&'static str, [u64; 2]>,
}

impl Watch {
    /// Host allocations count from this call on, so make it before creating what is watched.
    pub fn new(operations: u64) -> Self {
        Self { operations, tenths: 0, allocated: Counter::start(), peaks: BTreeMap::new() }
    }

    /// Notes the host's levels and the `others` after `done` operations, and shows the progress.
    pub fn sample(&mut self, done: u64, others: &[(&'static str, u64)]) -> Result<()> {
        let resident = memory_stats::memory_stats().context("no figure for resident memory")?;
        let host = [
            ("host, allocated", self.allocated.counts().net_bytes.try_into()?),
            ("host, resident", resident.physical_mem as u64),
        ];
        for &(kind, level) in host.iter().chain(others) {
            let peak =
                &mut self.peaks.entry(kind).or_default()[usize::from(done > self.operations / 2)];
            *peak = level.max(*peak);
        }
        let tenths = done / (self.operations / 10);
        if std::mem::replace(&mut self.tenths, tenths) < tenths {
            eprintln!("{done} of {} operations", self.operations);
        }
        Ok(())
    }

    pub fn conclude(self) -> Result<()> {
        for (kind, &peaks) in &self.peaks {
            let [first, second] = peaks.map(ByteSize);
            println!("  {kind}: at most {first} in the first half, and {second} in the second");
        }
        for (kind, [first, second]) in self.peaks {
            ensure!(second <= first + first * TOLERANCE_PERCENT / 100, "memory grew ({kind})");
        }
        Ok(())
    }
}

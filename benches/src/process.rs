//! Timing a defragmentation pass by pass, in the same way for every allocator.

use anyhow::Result;

use crate::measure::timed;

/// What a whole defragmentation took, in nanoseconds, and what it achieved.
#[derive(Clone, Copy, Default)]
pub struct Process {
    pub time: f64,
    pub worst_pass: f64,
    pub bytes_moved: u64,
    pub reserved_bytes: u64,
}

impl Process {
    /// Calls `pass` until it returns true. The time of the `start` counts towards the first pass.
    pub fn time_passes(mut start: f64, mut pass: impl FnMut() -> Result<bool>) -> Result<Self> {
        let mut process = Self::default();
        loop {
            let (time, is_finished) = timed(&mut pass)?;
            let time = time + std::mem::take(&mut start);
            process.time += time;
            process.worst_pass = process.worst_pass.max(time);
            if is_finished {
                return Ok(process);
            }
        }
    }
}

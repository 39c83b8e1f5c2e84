//! What a replay found. The fields are those of the JSON object.

use std::fmt;

use bytesize::ByteSize;
use serde::Serialize;

#[derive(Debug, Default, Serialize)]
pub struct Report {
    /// The adapter and its back end, or nothing in a virtual replay.
    pub device: Option<String>,
    pub allocations: u64,
    pub frames: u64,
    pub peak_live_bytes: u64,
    pub peak_reserved_bytes: u64,
    /// After the last line, with the empty pages gone, and before `--defrag end` starts.
    pub trace_end_reserved_bytes: u64,
    pub final_allocations: u64,
    pub final_live_bytes: u64,
    pub final_reserved_bytes: u64,
    pub final_pages: u64,
    pub bytes_moved: u64,
    pub allocations_moved: u64,
    pub passes: u64,
    /// How many of the final allocations read back right.
    pub verified: u64,
    /// How many others did, just before they were freed.
    pub verified_before_free: u64,
    pub mismatches: u64,
    pub first_mismatch: Option<Mismatch>,
}

/// The first wrong byte of an allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Mismatch {
    /// The line that made the allocation.
    pub line: u64,
    pub offset: u64,
}

impl fmt::Display for Mismatch {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "the one from line {} differs at byte {}", self.line, self.offset)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { allocations, frames, final_allocations, allocations_moved, passes, .. } = self;
        let device = self.device.as_deref().unwrap_or("a virtual heap");
        writeln!(formatter, "Replayed {allocations} allocations in {frames} frames on {device}\n")?;

        writeln!(formatter, "{:<16}{:>12}{:>12}", "", "live", "reserved")?;
        for (moment, live, reserved) in [
            ("peak", self.peak_live_bytes, self.peak_reserved_bytes),
            ("end of trace", self.final_live_bytes, self.trace_end_reserved_bytes),
            ("final", self.final_live_bytes, self.final_reserved_bytes),
        ] {
            writeln!(formatter, "{moment:<16}{:>12}{:>12}", ByteSize(live), ByteSize(reserved))?;
        }

        let moved = ByteSize(self.bytes_moved);
        writeln!(formatter, "\nMoved {moved} in {allocations_moved} moves and {passes} passes")?;
        if self.device.is_none() {
            return writeln!(formatter, "Verified nothing: a virtual heap has no contents");
        }
        writeln!(
            formatter,
            "Verified {} of {final_allocations} live allocations, and {} before they were freed",
            self.verified, self.verified_before_free,
        )
    }
}

//! The replay itself: the operations, then defragmentation, then verification.

use std::collections::HashSet;

use anyhow::{Context, Result};
use bytesize::ByteSize;
use support::trace::{Operation, Trace};
use wgpu_heap::{Allocation, AllocationDescriptor, Move, Pool};

use crate::device::Live;
use crate::options::{Defrag, Options};
use crate::progress::Progress;
use crate::report::Report;
use crate::target::Target;

/// The final allocations are verified in this many parts at most, with progress between them.
const VERIFICATION_PARTS: usize = 100;

pub fn run(trace: &Trace, target: &mut Target, options: &Options) -> Result<Report> {
    let mut replay = Replay::new(trace, target, options)?;
    replay.play(trace)?;
    replay.finish()
}

pub struct Replay<'a> {
    pub target: &'a mut Target,
    options: &'a Options,
    pool: Pool,
    /// By the trace's slots.
    pub slots: Vec<Option<Live>>,
    /// The live allocations that have moved.
    moved: HashSet<Allocation>,
    report: Report,
    progress: Progress,
}

impl<'a> Replay<'a> {
    pub fn new(trace: &Trace, target: &'a mut Target, options: &'a Options) -> Result<Self> {
        let device = target.device().map(|device| device.name());
        Ok(Self {
            pool: target.create_pool(&options.pool())?,
            target,
            options,
            slots: vec![None; trace.slot_count],
            moved: HashSet::new(),
            report: Report { device, ..Default::default() },
            progress: Progress::start(),
        })
    }

    pub fn play(&mut self, trace: &Trace) -> Result<()> {
        let last = trace.lines.last().unwrap_or(&0);
        for (&operation, &line) in trace.operations.iter().zip(&trace.lines) {
            self.apply(operation, line as u64).with_context(|| format!("line {line}"))?;
            let (live, reserved) = self.measure();
            self.progress.show(format_args!("line {line} of {last}: {live} live in {reserved}"));
        }
        // What follows the last `frame` line is a frame too.
        if trace.operations.last().is_some_and(|&last| last != Operation::Frame) {
            self.end_frame()?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Report> {
        // Empty pages would go by themselves, so defragmentation gets no credit for them.
        self.target.trim();
        self.report.trace_end_reserved_bytes = self.target.statistics().reserved_bytes;
        if self.options.defrag == Defrag::End {
            self.defragment_to_the_end()?;
        }

        let live: Vec<Live> = self.slots.iter().flatten().copied().collect();
        for part in live.chunks(live.len() / VERIFICATION_PARTS + 1) {
            self.report.verified += self.verify(part)?;
            self.progress.show(format_args!("verified {} of {}", self.report.verified, live.len()));
        }
        let statistics = self.target.statistics();
        Ok(Report {
            final_allocations: statistics.allocation_count,
            final_live_bytes: statistics.live_bytes,
            final_reserved_bytes: statistics.reserved_bytes,
            final_pages: statistics.page_count,
            ..self.report
        })
    }

    fn apply(&mut self, operation: Operation, line: u64) -> Result<()> {
        match operation {
            Operation::Allocate { slot, size, alignment } => {
                let request =
                    AllocationDescriptor { size, alignment, tag: line, ..Default::default() };
                let live = Live { allocation: self.target.allocate(self.pool, &request)?, line };
                self.slots[slot] = Some(live);
                self.report.allocations += 1;
                self.target.device().map_or(Ok(()), |device| device.fill(live))
            }
            Operation::Free { slot } => {
                let live = self.slots[slot].take().expect("a trace frees only what is live");
                // Many traces free everything, which would leave no move to be checked at the end.
                if self.moved.remove(&live.allocation) || self.options.verify_all {
                    self.report.verified_before_free += self.verify(&[live])?;
                }
                self.target.free(live.allocation)
            }
            Operation::Frame => self.end_frame(),
        }
    }

    fn end_frame(&mut self) -> Result<()> {
        let step = (self.options.defrag == Defrag::Frame).then(|| self.options.defragmentation());
        let moves = self.target.end_frame(step.as_ref())?;
        if !moves.is_empty() {
            self.note_pass(&moves);
        }
        self.report.frames += 1;
        Ok(())
    }

    fn defragment_to_the_end(&mut self) -> Result<()> {
        self.target.begin_defragmentation(&self.options.defragmentation())?;
        loop {
            let moves = self.target.begin_defragmentation_pass()?;
            self.note_pass(&moves);
            if self.target.end_defragmentation_pass()? {
                return Ok(());
            }
            let (pass, (live, reserved)) = (self.report.passes, self.measure());
            self.progress.show(format_args!("pass {pass}: {live} live in {reserved}"));
        }
    }

    fn note_pass(&mut self, moves: &[Move]) {
        self.report.passes += 1;
        self.report.allocations_moved += moves.len() as u64;
        self.report.bytes_moved += moves.iter().map(|moved| moved.size).sum::<u64>();
        self.moved.extend(moves.iter().map(|moved| moved.allocation));
        self.measure();
    }

    /// Updates the peaks, and returns the live and the reserved bytes.
    fn measure(&mut self) -> (ByteSize, ByteSize) {
        let (now, report) = (self.target.statistics(), &mut self.report);
        report.peak_live_bytes = report.peak_live_bytes.max(now.live_bytes);
        report.peak_reserved_bytes = report.peak_reserved_bytes.max(now.reserved_bytes);
        (ByteSize(now.live_bytes), ByteSize(now.reserved_bytes))
    }

    /// Returns how many of `allocations` read back right, which without a device is none.
    fn verify(&mut self, allocations: &[Live]) -> Result<u64> {
        let Some(device) = self.target.device() else { return Ok(0) };
        let mismatches = device.verify(allocations)?;
        self.report.mismatches += mismatches.len() as u64;
        self.report.first_mismatch = self.report.first_mismatch.or(mismatches.first().copied());
        Ok((allocations.len() - mismatches.len()) as u64)
    }
}

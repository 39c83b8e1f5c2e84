//! The calls that defragment, and the moves that they report.

use std::assert_matches;
use std::collections::BTreeSet;

use wgpu_heap::{
    DefragmentationDescriptor, DefragmentationStrategy, Error, Move, MoveReport, VirtualLocation,
};

use super::operation::{Batch, Effort, Operation, Pick};
use super::ranges::{Range, Ranges};
use super::state::{Model, PoolRecord, Process, Record, Upkeep};

/// One `defragment` is sure to make this many freed ranges reusable.
const RELEASES_OF_A_CALL: usize = 4096;

/// Checks a pass against its limits. Returns the bytes that it copied.
fn check_limits(descriptor: &DefragmentationDescriptor, moves: &[Move]) -> u64 {
    let bytes = moves.iter().filter(|moved| !moved.volatile).map(|moved| moved.size).sum();
    let within = |amount, limit| limit == 0 || amount <= limit;
    assert!(within(bytes, descriptor.max_bytes_to_move), "{bytes} bytes for {descriptor:?}");
    assert!(within(moves.len() as u64, descriptor.max_allocations_to_move.into()));
    let chosen = |moved: &Move| descriptor.pool.is_none_or(|pool| pool == moved.allocation.pool());
    assert!(moves.iter().all(chosen), "a move in another pool");
    bytes
}

impl Model {
    /// For calls that may rightly make the heap reserve more.
    pub(super) fn note_demand(&mut self) {
        if let Some(process) = &mut self.process {
            process.ceiling = None;
        }
    }

    /// Checks the report of a change of place or size.
    pub(super) fn check_change(&self, moved: &Move, old: &Record, new: VirtualLocation) {
        let Record { location, descriptor, .. } = *old;
        assert_eq!((moved.old_page, moved.old_offset), (location.page, location.offset));
        assert_eq!((moved.new_page, moved.new_offset), (new.page, new.offset));
        assert_eq!(
            (moved.size, moved.new_size, moved.tag),
            (location.size, new.size, descriptor.tag)
        );
    }

    pub(super) fn check_move(&mut self, moved: &Move, old: &Record, new: VirtualLocation) {
        self.check_change(moved, old, new);
        assert!(!old.descriptor.pinned, "a pinned allocation moved");
        assert_ne!((old.location.page, old.location.offset), (new.page, new.offset));
        assert_eq!(moved.volatile, old.descriptor.volatile);
        self.tally.moves += 1;
    }

    /// Takes in the report of a call that ended the frame and then made moves.
    fn take_pass(&mut self, report: &MoveReport) {
        self.end_frame();
        self.take_moves(report, |model, range| model.taken.remove(range));
    }

    /// Replays moves in their order, so that one which lands on data yet to be moved is an overlap.
    pub(super) fn take_moves(&mut self, report: &MoveReport, vacate: fn(&mut Self, Range)) {
        let mut seen = BTreeSet::new();
        let (mut sources, mut departures) = (Ranges::default(), Ranges::default());
        for moved in &report.moves {
            assert!(seen.insert(moved.allocation), "{moved:?} is listed twice");
            let old = self.records[&moved.allocation];
            assert!(!old.descriptor.dedicated, "a dedicated allocation moved");
            let from = self.range(old.location);
            vacate(self, from);
            let new = self.occupy(moved.allocation, &old.descriptor);
            self.check_move(moved, &old, new);
            self.record(moved.allocation).location = new;
            self.pool(moved.allocation.pool()).relocated = true;

            // The transfer engine keeps only copies within one page in their order.
            let unordered = if from.page == new.page { &departures } else { &sources };
            assert!(!unordered.overlaps(self.range(new)), "{moved:?} races with another copy");
            sources.insert(from);
            if from.page != new.page {
                departures.insert(from);
            }
        }
        self.take_report(&report.frame);
    }

    pub(super) fn descriptor(&self, effort: Effort) -> DefragmentationDescriptor {
        let pool = self.pick_pool(effort.pool);
        DefragmentationDescriptor {
            strategy: effort.strategy(),
            max_bytes_to_move: effort.max_bytes(pool.map_or(0, |pool| self.pools[&pool].scale)),
            max_allocations_to_move: effort.max_moves(),
            pool: pool.filter(|_| effort.is_for_one_pool()),
        }
    }

    pub(super) fn defragment(&mut self, descriptor: DefragmentationDescriptor) {
        if self.process.is_some() {
            let result = self.heap.defragment(&descriptor);
            return assert_eq!(result, Err(Error::DefragmentationInProgress));
        }
        if self.pending.len() > RELEASES_OF_A_CALL {
            // The record could not tell which of them are still pending afterwards.
            self.apply(Operation::EndFrame);
        }
        let reserved = |model: &Self| model.pools.values().map(PoolRecord::reserved).collect();
        let upkeep = self.upkeep.take().filter(|upkeep| upkeep.descriptor == descriptor);
        let upkeep = upkeep.unwrap_or_else(|| Upkeep { descriptor, reserved: reserved(self) });
        let report = self.call().defragment(&descriptor).unwrap();
        check_limits(&descriptor, &report.moves);
        self.take_unused_pages(&report.frame);
        // A block that is held for a refused request can keep a replaced page for a few frames.
        let may_hold_page = !self.refused.is_empty();
        self.take_pass(&report);
        if self.heap.is_defragmenting() {
            self.upkeep = Some(upkeep);
        } else if !may_hold_page {
            let is_no_more =
                reserved(self).iter().zip(&upkeep.reserved).all(|(now, then)| now <= then);
            assert!(is_no_more, "defragment left more reserved than before");
        }
    }

    pub(super) fn defragment_to_rest(&mut self, effort: Effort) {
        let is_at_rest = (0..self.patience()).any(|_| {
            self.defragment(self.descriptor(effort));
            self.process.is_some() || !self.heap.is_defragmenting()
        });
        assert!(is_at_rest, "defragment does not come to rest");
    }

    /// The number of passes within which any work must end, in proportion to the size of the heap.
    pub(super) fn patience(&self) -> u64 {
        let pages: usize = self.pools.values().map(|pool| pool.pages.len()).sum();
        200 + 40 * (self.live.len() + pages) as u64
    }

    pub(super) fn begin(&mut self, effort: Effort) {
        let descriptor = self.descriptor(effort);
        if self.process.is_some() {
            let result = self.heap.begin_defragmentation(&descriptor);
            return assert_eq!(result, Err(Error::DefragmentationInProgress));
        }
        let estimate = self.heap.estimate_defragmentation(&descriptor).unwrap();
        self.call().begin_defragmentation(&descriptor).unwrap();
        self.process = Some(Process {
            descriptor,
            in_pass: false,
            estimate: Some(estimate),
            ceiling: Some(self.reserved_by_pools()),
            moved: BTreeSet::new(),
            totals: (0, 0, 0),
        });
    }

    /// Begins the next pass of the running process, or ends its open one.
    pub(super) fn advance(&mut self) {
        let Some(process) = &mut self.process else {
            return;
        };
        self.tally.calls += 1;
        process.in_pass = !process.in_pass;
        if !process.in_pass {
            let finished = self.heap.end_defragmentation_pass().unwrap();
            self.check_progress();
            if let Some(process) = self.process.take_if(|_| finished) {
                self.tally.processes += 1;
                let report = self.heap.defragmentation_report().unwrap();
                if let Some(estimate) = &process.estimate {
                    assert_eq!(report, estimate, "the dry run was wrong");
                    let released = process.ceiling.unwrap() - self.reserved_by_pools();
                    let everywhere = process.descriptor.pool.is_none();
                    assert!(report.bytes_released <= released);
                    assert!(report.bytes_released == released || !everywhere);
                }
            }
            return;
        }
        let report = self.heap.begin_defragmentation_pass().unwrap();
        process.totals.0 += 1;
        process.totals.1 += check_limits(&process.descriptor, &report.moves);
        process.totals.2 += report.moves.len() as u64;
        if process.descriptor.strategy == DefragmentationStrategy::Fast {
            let once = report.moves.iter().all(|moved| process.moved.insert(moved.allocation));
            assert!(once, "Fast moved an allocation again");
            assert!(report.moves.iter().all(|moved| moved.old_page != moved.new_page));
        }
        self.take_pass(&report);
    }

    fn check_progress(&mut self) {
        self.follow_pages();
        let process = self.process.as_ref().unwrap();
        let report = self.heap.defragmentation_report().unwrap();
        assert_eq!((report.passes, report.bytes_moved, report.allocations_moved), process.totals);
        let reserved = self.reserved_by_pools();
        assert!(reserved <= process.ceiling.unwrap_or(reserved), "more is reserved than before");
    }

    pub(super) fn cancel(&mut self) {
        let result = self.call().cancel_defragmentation();
        if self.process.is_none() {
            return assert_matches!(result, Err(Error::OutOfOrder { .. }));
        }
        assert_eq!(result.as_ref().ok(), self.heap.defragmentation_report());
        self.check_progress();
        self.process = None;
        assert!(!self.heap.is_defragmenting());
    }

    pub(super) fn call_out_of_order(&mut self) {
        let in_pass = self.process.as_ref().map(|process| process.in_pass);
        if in_pass != Some(false) {
            let result = self.heap.begin_defragmentation_pass();
            assert_matches!(result, Err(Error::OutOfOrder { .. }));
        }
        if in_pass != Some(true) {
            let result = self.heap.end_defragmentation_pass();
            assert_matches!(result, Err(Error::OutOfOrder { .. }));
        }
    }

    /// Runs the process to its end.
    fn finish(&mut self, mut meanwhile: impl FnMut(&mut Self)) {
        for _ in 0..self.patience() {
            if self.process.is_none() {
                return;
            }
            self.advance();
            meanwhile(self);
        }
        panic!("the process does not end");
    }

    pub(super) fn settle(&mut self, effort: Effort) {
        self.finish(|_| {});
        for _ in 0..2 {
            self.begin(effort);
            self.finish(|_| {});
        }
        let report = self.heap.defragmentation_report().unwrap();
        assert_eq!(report.allocations_moved, 0, "a second run moved something");
    }

    pub(super) fn finish_under_churn(&mut self, effort: Effort, batch: Batch) {
        self.begin(effort);
        let Some(pool) = self.pick_pool(effort.pool) else {
            return;
        };
        let descriptors: Vec<_> = batch.descriptors(self.pools[&pool].scale).collect();
        let mut descriptors = descriptors.into_iter().cycle();
        let mut random = fastrand::Rng::with_seed(self.tally.calls);
        self.finish(|model| {
            if model.allocate(pool, descriptors.next().unwrap()).is_ok() {
                model.with_one(Pick(random.u16(..)), Self::free);
            }
        });
    }
}

//! The defragmentation calls of a heap, and their order.

use super::pass::Pass;
use crate::backing::{Backing, Unbacked};
use crate::virtual_heap::lifecycle::{Context, Ledger, Sweep};
use crate::virtual_heap::pool::PoolState;
use crate::{
    Allocation, DefragmentationDescriptor, DefragmentationReport, Error, FrameReport, Move,
    MoveReport, Result, VirtualHeap,
};

/// The defragmentation that `begin_defragmentation` starts.
#[derive(Default)]
pub(in crate::virtual_heap) struct Process {
    stage: Stage,
    descriptor: DefragmentationDescriptor,
    /// So far, or of the last process if none is running.
    report: Option<DefragmentationReport>,
    /// The bytes of the pages that it destroyed, and the ledger's replacement bytes at its start.
    destroyed_bytes: u64,
    earlier_replacement_bytes: u64,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Idle,
    BetweenPasses,
    InPass,
}

impl Process {
    pub fn is_running(&self) -> bool {
        self.stage != Stage::Idle
    }

    fn expect(&self, stage: Stage) -> Result<()> {
        let reason = match (self.stage, stage) {
            (actual, expected) if actual == expected => return Ok(()),
            (_, Stage::Idle) => return Err(Error::DefragmentationInProgress),
            (Stage::Idle, _) => "no defragmentation is running; call begin_defragmentation first",
            (Stage::InPass, _) => "a pass is open; call end_defragmentation_pass first",
            (Stage::BetweenPasses, _) => "no pass is open; call begin_defragmentation_pass first",
        };
        Err(Error::OutOfOrder { reason })
    }
}

impl VirtualHeap {
    /// Ends the frame, and makes a few moves if waste is worth them. Call it in place of
    /// `end_frame`. It is an error while a process from `begin_defragmentation` runs.
    pub fn defragment(&mut self, descriptor: &DefragmentationDescriptor) -> Result<MoveReport> {
        self.check_start(descriptor)?;
        self.close_frame();
        let moves = self.step_on(&mut Unbacked, descriptor);
        Ok(self.report_moves(&mut Unbacked, moves))
    }

    /// Starts a process that runs to its end in passes. It takes over from `defragment`.
    pub fn begin_defragmentation(&mut self, descriptor: &DefragmentationDescriptor) -> Result<()> {
        self.check_start(descriptor)?;
        self.start_process(descriptor);
        Ok(())
    }

    /// Ends the frame and makes the next moves, within the process's limits.
    pub fn begin_defragmentation_pass(&mut self) -> Result<MoveReport> {
        self.check_begin_pass()?;
        self.release_frame(&mut Unbacked);
        let moves = self.begin_pass_on(&mut Unbacked);
        Ok(MoveReport { moves, frame: self.take_report() })
    }

    /// Destroys the pages that the pass emptied. Returns true when the process has finished.
    pub fn end_defragmentation_pass(&mut self) -> Result<bool> {
        self.check_end_pass()?;
        Ok(self.end_pass_on(&mut Unbacked))
    }

    /// Stops the process, also in the middle of a pass. What has moved stays moved.
    pub fn cancel_defragmentation(&mut self) -> Result<DefragmentationReport> {
        self.cancel_on(&mut Unbacked)
    }

    /// What the running process has done so far, or else what the last one did.
    pub fn defragmentation_report(&self) -> Option<&DefragmentationReport> {
        self.process.report.as_ref()
    }

    /// Whether a process is running, or `defragment` has more to do.
    pub fn is_defragmenting(&self) -> bool {
        self.process.is_running() || self.has_jobs()
    }

    /// A dry run: the report that a process started now would end with, if nothing else happened
    /// meanwhile. It changes nothing, and takes as long as planning the real one.
    pub fn estimate_defragmentation(
        &self,
        descriptor: &DefragmentationDescriptor,
    ) -> Result<DefragmentationReport> {
        self.estimate_without(descriptor, &[])
    }
}

impl VirtualHeap {
    /// A dry run in which the allocations `dropped` are freed first.
    pub(crate) fn estimate_without(
        &self,
        descriptor: &DefragmentationDescriptor,
        dropped: &[Allocation],
    ) -> Result<DefragmentationReport> {
        self.check_pool_of(descriptor)?;
        Ok(self.rehearse(descriptor, dropped))
    }

    fn has_jobs(&self) -> bool {
        self.pools.iter().any(|pool| pool.defragmenter.job.is_some())
    }

    fn check_pool_of(&self, descriptor: &DefragmentationDescriptor) -> Result<()> {
        descriptor.pool.map_or(Ok(()), |pool| self.pools.get(pool).map(drop))
    }

    pub(crate) fn check_start(&self, descriptor: &DefragmentationDescriptor) -> Result<()> {
        self.process.expect(Stage::Idle)?;
        self.check_pool_of(descriptor)
    }

    pub(crate) fn check_begin_pass(&self) -> Result<()> {
        self.process.expect(Stage::BetweenPasses)
    }

    pub(crate) fn check_end_pass(&self) -> Result<()> {
        self.process.expect(Stage::InPass)
    }

    /// One step of `defragment`. Only for when a frame has just ended.
    pub(crate) fn step_on(
        &mut self,
        backing: &mut dyn Backing,
        descriptor: &DefragmentationDescriptor,
    ) -> Vec<Move> {
        let mut pass = Pass::paced(descriptor);
        let ledger = &mut self.ledger;
        let context = &mut Context { ledger, backing };
        for pool in self.pools.chosen(descriptor.pool) {
            if pool.defragmenter.job.is_none() {
                if !pool.is_worth_a_job(context.ledger) {
                    continue;
                }
                pool.start_job();
            }
            pool.advance_job(&mut pass, context);
            if pool.defragmenter.job.is_none() {
                log::debug!("pool {:?}: defragmented", pool.name());
            }
        }
        pass.moves
    }

    fn start_process(&mut self, descriptor: &DefragmentationDescriptor) {
        self.pools.iter_mut().for_each(PoolState::abandon_job);
        self.pools.chosen(descriptor.pool).for_each(PoolState::start_job);
        self.process = Process {
            stage: Stage::BetweenPasses,
            descriptor: *descriptor,
            report: Some(DefragmentationReport::default()),
            destroyed_bytes: 0,
            earlier_replacement_bytes: self.ledger.replacement_bytes,
        };
    }

    /// Only for when the first half of ending a frame has just been carried out.
    pub(crate) fn begin_pass_on(&mut self, backing: &mut dyn Backing) -> Vec<Move> {
        self.release_for_process(backing);
        let mut pass = Pass::new(&self.process.descriptor);
        let ledger = &mut self.ledger;
        let context = &mut Context { ledger, backing };
        for pool in self.pools.iter_mut() {
            pool.advance_job(&mut pass, context);
        }
        self.process.stage = Stage::InPass;
        let report = self.process.report.get_or_insert_default();
        report.passes += 1;
        report.bytes_moved += pass.spent.bytes;
        report.allocations_moved += pass.spent.moves;
        pass.moves
    }

    pub(crate) fn end_pass_on(&mut self, backing: &mut dyn Backing) -> bool {
        self.process.stage = Stage::BetweenPasses;
        self.release_for_process(backing);
        let finished = !self.has_jobs();
        if finished {
            self.conclude("finished");
        }
        finished
    }

    pub(crate) fn cancel_on(&mut self, backing: &mut dyn Backing) -> Result<DefragmentationReport> {
        if !self.process.is_running() {
            self.process.expect(Stage::BetweenPasses)?;
        }
        self.pools.iter_mut().for_each(PoolState::abandon_job);
        self.release_for_process(backing);
        Ok(self.conclude("cancelled").clone())
    }

    /// Destroys the idle pages of the process's pools, to its credit, and the expired ones of the
    /// others.
    fn release_for_process(&mut self, backing: &mut dyn Backing) {
        let before = self.ledger.reserved;
        let ledger = &mut self.ledger;
        let context = &mut Context { ledger, backing };
        for pool in self.pools.chosen(self.process.descriptor.pool) {
            pool.destroy_idle_pages(Sweep::All, context);
        }
        let process = &mut self.process;
        process.destroyed_bytes += before - ledger.reserved;
        let created = ledger.replacement_bytes - process.earlier_replacement_bytes;
        let report = process.report.get_or_insert_default();
        report.bytes_released = process.destroyed_bytes.saturating_sub(created);
        self.expire(backing);
    }

    fn conclude(&mut self, outcome: &str) -> &DefragmentationReport {
        self.process.stage = Stage::Idle;
        let report = self.process.report.get_or_insert_default();
        for pool in self.pools.chosen(self.process.descriptor.pool) {
            report.left.extend(pool.leftovers());
            // What this process released itself is no reason for the next one to move anything.
            let more = self.ledger.headroom().saturating_add(1);
            pool.defragmenter
                .awaited_headroom
                .iter_mut()
                .for_each(|bytes| *bytes = more.max(*bytes));
        }
        if !self.ledger.rehearsal {
            log::info!(
                "defragmentation {outcome}: {} moves of {} bytes in {} passes released {} bytes",
                report.allocations_moved,
                report.bytes_moved,
                report.passes,
                report.bytes_released,
            );
        }
        report
    }

    /// Runs a whole process on a copy of the layout, so that its figures are the real planner's.
    pub(in crate::virtual_heap) fn rehearse(
        &self,
        descriptor: &DefragmentationDescriptor,
        dropped: &[Allocation],
    ) -> DefragmentationReport {
        let mut copy = Self {
            pools: self.pools.clone(),
            ledger: Ledger { report: FrameReport::default(), rehearsal: true, ..self.ledger },
            process: Process::default(),
            releasable: None,
        };
        dropped.iter().for_each(|&allocation| _ = copy.free(allocation));
        copy.start_process(descriptor);
        while copy.process.is_running() {
            copy.release_frame(&mut Unbacked);
            copy.begin_pass_on(&mut Unbacked);
            copy.end_pass_on(&mut Unbacked);
        }
        copy.process.report.take().unwrap_or_default()
    }
}

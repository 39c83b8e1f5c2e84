//! The calls that give the planners their passes: `defragment`, a process, and a dry run of one.

use super::Core;
use super::context::{Context, Sweep};
use super::pool::PoolState;
use super::process::{Process, Stage};
use crate::backing::{Backing, Unbacked};
use crate::layout::Usage;
use crate::planner::{Pass, Surroundings};
use crate::span::{WORD, bytes};
use crate::{
    Allocation, DefragmentationDescriptor, DefragmentationReport, Error, MoveReport, Pool, Result,
};

impl<B: Backing> Core<B> {
    pub fn defragment(&mut self, descriptor: &DefragmentationDescriptor) -> Result<MoveReport> {
        self.process.expect(Stage::Idle)?;
        self.check_pool_of(descriptor)?;
        self.close_frame();
        let (mut pass, mut left) = (Pass::new(descriptor, true), Vec::new());
        let may_move = self.prepare_tables().is_ok();
        for pool in self.pools.chosen(descriptor.pool).filter(|_| may_move) {
            if !pool.planner.has_job() {
                if !pool.is_worth_a_job(&self.context) {
                    continue;
                }
                pool.planner.start_job(&mut pool.layout);
            }
            pool.advance_job(&mut pass, &mut self.context);
            if !pool.planner.has_job() {
                log::debug!("pool {:?}: defragmented", pool.layout.name());
                pool.report_leftovers(&mut left);
            }
        }
        // Once the copies are submitted, the pages that they empty can go.
        self.update_tables();
        self.context.backing.submit();
        self.release_expired_pages();
        Ok(MoveReport { left, ..self.submit_changes() })
    }

    pub fn begin_process(&mut self, descriptor: &DefragmentationDescriptor) -> Result<()> {
        self.process.expect(Stage::Idle)?;
        self.check_pool_of(descriptor)?;
        self.stop_jobs();
        self.pools
            .chosen(descriptor.pool)
            .for_each(|pool| pool.planner.start_job(&mut pool.layout));
        self.process = Process {
            stage: Stage::BetweenPasses,
            descriptor: *descriptor,
            report: Some(DefragmentationReport::default()),
            destroyed_bytes: 0,
            created_earlier: self.context.created_by_planner,
        };
        Ok(())
    }

    /// Ends the frame and submits the next moves. The pages that they empty last until the pass ends.
    pub fn begin_pass(&mut self) -> Result<MoveReport> {
        self.process.expect(Stage::BetweenPasses)?;
        // This comes first so that failed pages do not count as released.
        self.remove_failed_pages();
        self.release_for_process(Self::close_frame);
        let mut pass = Pass::new(&self.process.descriptor, false);
        if self.prepare_tables().is_err() {
            self.stop_jobs();
        }
        self.pools.iter_mut().for_each(|pool| pool.advance_job(&mut pass, &mut self.context));
        self.process.stage = Stage::InPass;
        let report = self.process.report.get_or_insert_default();
        report.passes += 1;
        report.bytes_moved += pass.spent.bytes;
        report.allocations_moved += pass.spent.moves;
        Ok(self.submit_changes())
    }

    /// Ends a pass once `wait` has seen its copies finish. Returns whether the process is over.
    pub fn end_pass(&mut self, wait: impl FnOnce() -> Result<()>) -> Result<bool> {
        self.process.expect(Stage::InPass)?;
        wait()?;
        self.process.stage = Stage::BetweenPasses;
        self.release_for_process(|_| {});
        let is_over = !self.has_jobs();
        if is_over {
            self.conclude("finished");
        }
        Ok(is_over)
    }

    pub fn cancel_process(&mut self) -> Result<DefragmentationReport> {
        if !self.process.is_running() {
            self.process.expect(Stage::BetweenPasses)?;
        }
        self.release_for_process(Self::stop_jobs);
        Ok(self.conclude("cancelled").clone())
    }

    pub fn process_report(&self) -> Option<&DefragmentationReport> {
        self.process.report.as_ref()
    }

    pub fn is_defragmenting(&self) -> bool {
        self.process.is_running() || self.has_jobs()
    }

    fn has_jobs(&self) -> bool {
        self.pools.iter().any(|pool| pool.planner.has_job())
    }

    fn stop_jobs(&mut self) {
        self.pools.iter_mut().for_each(|pool| pool.planner.stop(&mut pool.layout));
    }

    fn check_pool_of(&self, descriptor: &DefragmentationDescriptor) -> Result<()> {
        descriptor.pool.map_or(Ok(()), |pool| self.pools.get(pool).map(drop))
    }

    /// Does `first`, and destroys the idle pages of the process's pools. All that those pools
    /// lose meanwhile counts as released by the process.
    fn release_for_process(&mut self, first: impl FnOnce(&mut Self)) {
        let only = self.process.descriptor.pool;
        let capacity = |core: &mut Self| -> u64 {
            core.pools.chosen(only).map(|pool| pool.reserved_bytes()).sum()
        };
        let before = capacity(self);
        first(self);
        self.pools.chosen(only).for_each(|pool| self.context.sweep(&mut pool.layout, Sweep::All));
        self.process.destroyed_bytes += before - capacity(self);
        let created = self.context.created_by_planner - self.process.created_earlier;
        let report = self.process.report.get_or_insert_default();
        report.bytes_released = self.process.destroyed_bytes.saturating_sub(created);
        self.sweep(Sweep::Expired);
    }

    fn conclude(&mut self, outcome: &str) -> &DefragmentationReport {
        self.process.stage = Stage::Idle;
        self.context.backing.trim();
        let report = self.process.report.get_or_insert_default();
        for pool in self.pools.chosen(self.process.descriptor.pool) {
            report.left.extend(pool.planner.leftovers(&pool.layout));
            // What this process released itself is no reason for the next one to move anything.
            pool.planner.await_more_than(self.context.headroom());
        }
        if !self.context.is_dry_run {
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

    /// Runs a whole process on a copy of the layout, so that its figures are the real planner's. The
    /// allocations in `freed` are freed there first.
    pub fn dry_run(
        &self,
        descriptor: &DefragmentationDescriptor,
        freed: &[Allocation],
    ) -> Result<DefragmentationReport> {
        self.check_pool_of(descriptor)?;
        let Context { budget, reserved, frame, .. } = self.context;
        let context =
            Context { reserved, frame, is_dry_run: true, ..Context::new(Unbacked, budget) };
        let mut copy = Core::from_parts(self.pools.clone(), context);
        copy.destroyed.clone_from(&self.destroyed);
        freed.iter().for_each(|&allocation| _ = copy.free(allocation));
        copy.begin_process(descriptor)?;
        while copy.process.is_running() {
            copy.begin_pass()?;
            copy.end_pass(|| Ok(()))?;
        }
        Ok(copy.process.report.take().unwrap_or_default())
    }

    /// The error for a request that needs a page for which the budget has no room.
    #[cold]
    pub(super) fn out_of_budget(&mut self, pool: Pool, requested: u64) -> Error {
        let pending = self.layout(pool).map_or(0, |layout| layout.usage().pending * WORD);
        let Context { budget, reserved, .. } = self.context;
        let reclaimable = pending.max(self.releasable_bytes());
        Error::OutOfBudget { requested, budget, reserved, pending, reclaimable }
    }

    /// What a default defragmentation would release.
    fn releasable_bytes(&mut self) -> u64 {
        let may_shrink = |PoolState { layout, .. }: &PoolState| {
            layout
                .pages()
                .find(|page| u64::from(page.size) <= 2 * layout.usage().unused())
                .is_some()
        };
        if !self.pools.iter().any(may_shrink) {
            return 0;
        }
        let sum = |count: fn(Usage) -> u64| {
            self.pools.iter().map(|pool| count(pool.layout.usage())).fold(0, u64::wrapping_add)
        };
        let mut now = Releasable {
            bytes: 0,
            basis: (self.context.frame, self.context.reserved, sum(|usage| usage.edits)),
            changes: sum(|usage| usage.changes + usage.reorderings),
            allocated_bytes: sum(|usage| usage.allocated_bytes),
        };
        if let Some(known) = self.releasable.filter(|known| known.basis == now.basis) {
            if known.changes == now.changes {
                return known.bytes;
            }
            if self.statistics().allocation_count > MAX_ALLOCATIONS_FOR_EXACT_FIGURES {
                // Things may pack differently now, by up to a page in each pool.
                let largest = self
                    .pools
                    .iter()
                    .filter_map(|pool| pool.layout.pages().iter().map(|(_, page)| page.size).max());
                let allocated = now.allocated_bytes.wrapping_sub(known.allocated_bytes);
                return known.bytes.saturating_sub(largest.map(bytes).sum::<u64>() + allocated);
            }
        }
        now.bytes = self.dry_run(&Default::default(), &[]).map_or(0, |run| run.bytes_released);
        self.releasable.insert(now).bytes
    }
}

/// With more allocations than this, a dry run is too slow to repeat for each refusal of a frame.
const MAX_ALLOCATIONS_FOR_EXACT_FIGURES: u64 = 4096;

/// The bytes that a dry run released, and the state of the heap when it ran.
#[derive(Clone, Copy)]
pub(super) struct Releasable {
    bytes: u64,
    /// The frame, the reserved bytes and the number of edits. If any differs, `bytes` is useless.
    basis: (u64, u64, u64),
    /// These differ after each allocation and free, which make `bytes` only a little wrong.
    changes: u64,
    allocated_bytes: u64,
}

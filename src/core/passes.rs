//! The process that a caller runs pass by pass, and a dry run of one.

use super::Core;
use super::context::Context;
use super::pool::Sweep;
use super::process::{Process, Stage};
use crate::backing::{Backing, Unbacked};
use crate::planner::{Pass, Surroundings};
use crate::{Allocation, DefragmentationDescriptor, DefragmentationReport, MoveReport, Result};

impl<B: Backing> Core<B> {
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
        self.release_for_process(|core| core.close_frame(usize::MAX));
        let mut pass = Pass::new(&self.process.descriptor, false);
        if self.prepare_tables().is_err() {
            self.stop_jobs();
        }
        self.pools
            .iter_mut()
            .for_each(|pool| _ = pool.advance_job(None, &mut pass, &mut self.context));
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
        let has_backlog = self.pools.iter().any(|pool| pool.layout.backlog_count() > 0);
        self.process.is_running() || self.has_jobs() || self.demands.any_needs_work() || has_backlog
    }

    fn has_jobs(&self) -> bool {
        self.pools.iter().any(|pool| pool.planner.has_job())
    }

    fn stop_jobs(&mut self) {
        self.forget_demands(|_| true);
        for pool in self.pools.iter_mut() {
            pool.layout.set_effort(u32::MAX);
            pool.planner.stop(&mut pool.layout);
            pool.policy.rest.end();
        }
    }

    pub(super) fn check_pool_of(&self, descriptor: &DefragmentationDescriptor) -> Result<()> {
        descriptor.pool.map_or(Ok(()), |pool| self.pools.get(pool).map(drop))
    }

    /// Does `first`, and destroys the idle pages of the process's pools. All that those pools
    /// lose meanwhile counts as released by the process.
    fn release_for_process(&mut self, first: impl FnOnce(&mut Self)) {
        let only = self.process.descriptor.pool;
        let capacity = |core: &mut Self| -> u64 {
            core.pools.chosen(only).map(|pool| pool.layout.reserved_bytes()).sum()
        };
        let before = capacity(self);
        first(self);
        self.pools.chosen(only).for_each(|pool| pool.sweep(&mut self.context, Sweep::Spare));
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
            pool.planner.await_more_than(self.context.headroom(&pool.layout));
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
        let Context { budget, ceiling, withheld, reserved, frame, .. } = self.context;
        let context = Context {
            ceiling,
            withheld,
            reserved,
            frame,
            is_dry_run: true,
            ..Context::new(Unbacked, budget)
        };
        let mut copy = Core::from_parts(self.pools.clone(), context);
        copy.destroyed.clone_from(&self.destroyed);
        copy.demands.list.clone_from(&self.demands.list);
        freed.iter().for_each(|&allocation| _ = copy.free(allocation));
        copy.begin_process(descriptor)?;
        while copy.process.is_running() {
            copy.begin_pass()?;
            copy.end_pass(|| Ok(()))?;
        }
        Ok(copy.process.report.take().unwrap_or_default())
    }
}

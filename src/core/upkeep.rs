//! `defragment`: deciding which pools get this frame's moves, and what for.
//!
//! Refused requests come first: those that need a hole in their own pool, and then those that need
//! room in the budget, from whichever pools have the most to give. What is left of the pass goes to
//! the pools that keep more than they may.

use super::Core;
use super::pool::{PoolState, Sweep};
use super::process::Stage;
use crate::backing::Backing;
use crate::layout::EFFORT_OF_A_CALL;
use crate::planner::Pass;
use crate::policy::{Demand, Goal, Route};
use crate::span::WORD;
use crate::{DefragmentationDescriptor, Leftover, MoveReport, Pool, Result};

/// One call's pass, and what it has done so far.
struct Upkeep {
    pass: Pass,
    /// The only pool that may be worked on, if the caller named one.
    only: Option<Pool>,
    left: Vec<Leftover>,
}

impl<B: Backing> Core<B> {
    pub fn defragment(&mut self, descriptor: &DefragmentationDescriptor) -> Result<MoveReport> {
        self.process.expect(Stage::Idle)?;
        self.check_pool_of(descriptor)?;
        let (quota, had_backlog) = (self.release_quota(), self.has_backlog());
        self.close_frame(quota);
        let upkeep = &mut Upkeep {
            pass: Pass::new(descriptor, true),
            only: descriptor.pool,
            left: Vec::new(),
        };
        // A call that works off a huge unload has time for only a little else.
        if had_backlog || self.has_backlog() {
            upkeep.pass.effort /= 8;
        }
        let effort = upkeep.pass.effort;
        if self.prepare_tables().is_ok() {
            if !self.demands.list.is_empty() || self.is_over_budget() {
                self.serve_demands(upkeep)?;
            }
            self.shrink_pools(upkeep)?;
        }
        if upkeep.pass.effort < effort || upkeep.pass.spent.moves > 0 {
            // Once the copies are submitted, the pages that they empty can go.
            self.update_tables();
            self.context.backing.submit();
            self.release_expired_pages();
        }
        if let Some(id) = descriptor.pool
            && !self.pools.get(id)?.planner.has_job()
        {
            // No call is making room in the other pools, so what still waits for it must lapse.
            let frame = self.context.frame;
            self.forget_demands(|demand| demand.has_lapsed(frame, frame));
        }
        if !self.demands.list.is_empty() {
            self.hold_room();
        }
        Ok(MoveReport { left: std::mem::take(&mut upkeep.left), ..self.submit_changes() })
    }

    /// How many freed ranges this call may make reusable.
    fn release_quota(&mut self) -> usize {
        let count = |(made, freed): (u32, u64), pool: &PoolState| {
            (made.wrapping_add(pool.layout.allocations_made()), freed + pool.layout.pending_count())
        };
        let (made, freed) = self.pools.iter().fold((0, 0), count);
        self.release_pace.quota(made, freed)
    }

    fn has_backlog(&self) -> bool {
        self.pools.iter().any(|pool| pool.layout.backlog_count() > 0)
    }

    fn is_over_budget(&self) -> bool {
        self.context.reserved + self.context.withheld > self.context.budget
    }

    fn serve_demands(&mut self, upkeep: &mut Upkeep) -> Result<()> {
        self.hold_room();
        let is_for_hole = |demand: &&Demand| demand.needs_work() && demand.route == Route::Hole;
        if let Some(&Demand { pool, shape, .. }) = self.demands.list.iter().find(is_for_hole) {
            let has_ended = self.work_on(pool, Some(Goal::Hole(shape)), upkeep)?;
            self.hold_room();
            if has_ended {
                self.forget_demands(|demand| {
                    (demand.pool, demand.shape) == (pool, shape) && demand.needs_work()
                });
            }
        }
        if self.shortfall() > 0 {
            // Destroying a page submits the moves that made the hole, and their entries go with them.
            self.update_tables();
            self.sweep(Sweep::Spare);
        }
        let mut shortfall = self.shortfall();
        if shortfall == 0 {
            return Ok(());
        }
        // A pool that is replacing a page goes first, since the others may need that page's room.
        let mut pools = Vec::new();
        self.outlook(|pool, outlook| pools.push((pool, outlook)));
        let is_in_round = |pool| self.pools.get(pool).is_ok_and(|pool| pool.planner.is_in_round());
        let has_backlog = |pool| self.layout(pool).is_ok_and(|layout| layout.backlog_count() > 0);
        pools.retain(|&(pool, outlook)| {
            outlook.possible > 0 || is_in_round(pool) || has_backlog(pool)
        });
        pools.sort_by_cached_key(|&(pool, outlook)| {
            (
                !is_in_round(pool),
                (u128::from(outlook.capacity) << 8) / u128::from(outlook.possible.max(1)),
            )
        });
        if pools.is_empty() {
            // Nothing more can be recovered, so the requests may have the reserve.
            self.demands.list.iter_mut().for_each(|demand| demand.reserve = None);
            self.hold_room();
            self.forget_demands(|demand| demand.needs_work() && demand.route != Route::Hole);
        }
        for (id, _) in pools {
            let capacity = self.layout(id)?.usage().capacity;
            let goal = Goal::Yield { capacity: capacity.saturating_sub(shortfall.div_ceil(WORD)) };
            self.work_on(id, Some(goal), upkeep)?;
            let pool = self.pools.get(id)?;
            let going: u64 = pool.spare_pages().map(|page| u64::from(page.size)).sum();
            let released = (capacity + going).saturating_sub(pool.layout.usage().capacity);
            shortfall = shortfall.saturating_sub(released * WORD);
            if shortfall == 0 || upkeep.pass.is_over() || pool.planner.is_in_round() {
                break;
            }
        }
        Ok(())
    }

    /// The bytes by which the pages have to shrink for the budget to hold, with every demand met.
    fn shortfall(&self) -> u64 {
        (self.context.reserved + self.context.withheld + self.demands.needed_bytes())
            .saturating_sub(self.context.budget)
    }

    /// Reserves a block for each demand that a hole now fits, and notes which have their room.
    fn hold_room(&mut self) {
        let (frame, latest) = (self.context.frame, self.demands.latest);
        self.forget_demands(|demand| demand.has_lapsed(frame, latest));
        let mut effort = EFFORT_OF_A_CALL;
        for demand in
            self.demands.list.iter_mut().filter(|demand| demand.can_share && demand.block.is_none())
        {
            if let Some(pool) = self.pools.get_mut(demand.pool).ok().filter(|_| effort > 0) {
                pool.layout.set_effort(effort);
                demand.block = pool.reserve_anywhere(demand.shape, false);
                effort = pool.layout.effort().saturating_sub(EFFORT_OF_A_CALL / 64);
                if demand.block.is_some() && demand.route == Route::Hole {
                    pool.policy.rest.end();
                }
            }
        }
        let has_pages = self.shortfall() == 0;
        for demand in &mut self.demands.list {
            let is_met = demand.block.is_some() || has_pages && demand.held_bytes() > 0;
            demand.met = is_met.then(|| demand.met.unwrap_or(frame));
        }
    }

    fn shrink_pools(&mut self, upkeep: &mut Upkeep) -> Result<()> {
        // Jobs that are under way go first, so that their pages do not stay closed for long.
        for has_job in [true, false] {
            for slot in 0..self.pools.slot_count() {
                let Some(pool) =
                    self.pools.at_mut(slot).filter(|pool| pool.planner.has_job() == has_job)
                else {
                    continue;
                };
                // A job whose demand has gone gets no goal, and only finishes its round.
                let (id, goal) =
                    (pool.layout.id, pool.shrink_goal(&self.context, &mut upkeep.pass));
                if has_job || goal.is_some() {
                    self.work_on(id, goal, upkeep)?;
                }
            }
        }
        Ok(())
    }

    /// Gives a pool its turn in the pass, unless it has had one. Returns whether its job has ended.
    fn work_on(&mut self, id: Pool, goal: Option<Goal>, upkeep: &mut Upkeep) -> Result<bool> {
        let pool = self.pools.get_mut(id)?;
        let is_allowed = upkeep.only.is_none_or(|only| only == id);
        if !is_allowed || pool.last_pass == self.context.frame || pool.layout.backlog_count() > 0 {
            return Ok(false);
        }
        if upkeep.pass.is_over() {
            pool.last_pass = self.context.frame;
            return Ok(false);
        }
        if !pool.planner.has_job() {
            pool.planner.start_job(&mut pool.layout);
        }
        let has_ended = pool.advance_job(goal, &mut upkeep.pass, &mut self.context);
        upkeep.pass.effort = upkeep.pass.effort.saturating_sub(EFFORT_OF_A_CALL / 256);
        if has_ended {
            log::debug!("pool {:?}: defragmented", pool.layout.name());
            pool.report_leftovers(&mut upkeep.left);
        }
        Ok(has_ended)
    }
}

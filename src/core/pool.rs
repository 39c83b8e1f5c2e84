//! One pool: its layout, with the planner and the policy that act on it.

use super::context::Context;
use crate::backing::{Backing, PageLimits};
use crate::layout::{Layout, Page, Role, Rules, Shape};
use crate::planner::{Pass, Planner, Surroundings};
use crate::policy::{PATIENCE_FRAMES, PageSizes, Policy, Trigger};
use crate::span::WORD;
use crate::{Leftover, LeftoverReason, Pool, PoolDescriptor, Result};

#[derive(Clone)]
pub(super) struct PoolState {
    pub layout: Layout,
    pub planner: Planner,
    pub policy: Policy,
    /// The last frame in which the planner was given a pass.
    last_pass: u64,
    /// Whether the log has said that bound allocations keep memory from coming back.
    has_warned: bool,
    /// The running total of freed bytes when the last frame ended.
    freed_before: u64,
}

impl PoolState {
    pub fn new(id: Pool, pool: &PoolDescriptor, limits: PageLimits, budget: u64) -> Result<Self> {
        let rules = Rules::new(pool, limits.default_alignment, limits.max_size.min(budget))?;
        let sizes = PageSizes::new(pool, &rules, limits.padded)?;
        Ok(Self {
            layout: Layout::new(id, pool.label, rules),
            planner: Planner::default(),
            policy: Policy { sizes, trigger: Trigger::default() },
            last_pass: 0,
            has_warned: false,
            freed_before: 0,
        })
    }

    /// The empty pages that no recorded command uses.
    pub fn idle_pages(&self) -> impl Iterator<Item = &Page> {
        self.layout.empty_pages().map(|(_, page)| page).filter(|page| page.idle_since.is_some())
    }

    /// Reserves a block if any free range of the pool fits, and reopens a closed page if need be.
    pub fn reserve_anywhere(&mut self, shape: Shape) -> Option<u32> {
        loop {
            if let Some(index) = self.layout.reserve_thoroughly(shape) {
                return Some(index);
            }
            if !self.planner.reopen_a_page(&mut self.layout, shape.size) {
                let fits = |page: &Page| page.role == Role::Closed && page.size >= shape.size;
                let (slot, _) = self.layout.empty_pages().find(|(_, page)| fits(page))?;
                self.layout.set_role(slot, Role::Open);
            }
        }
    }

    /// Makes the ranges that were freed in this frame reusable.
    #[inline]
    pub fn end_frame(&mut self, context: &mut Context<impl Backing>, in_process: bool) {
        self.policy.trigger.note_frame(self.layout.usage());
        if !in_process && self.planner.has_job() && context.frame - self.last_pass > PATIENCE_FRAMES
        {
            self.planner.stop(&mut self.layout);
        }
        self.freed_before = self.layout.usage().freed_bytes;
        self.layout.release_pending();
        context.list_clears(&mut self.layout);
        context.mark_idle(&mut self.layout);
    }

    pub fn is_worth_a_job(&self, context: &Context<impl Backing>) -> bool {
        let unblocked = self.planner.is_unblocked_by(context.headroom());
        self.policy.trigger.is_worth_a_job(self.layout.usage(), context.frame, unblocked)
    }

    /// Does one pass's worth of the pool's job, if it has one.
    pub fn advance_job(&mut self, pass: &mut Pass, context: &mut Context<impl Backing>) {
        self.last_pass = context.frame;
        let finished = self.planner.advance(&mut self.layout, &mut self.policy, pass, context);
        context.list_clears(&mut self.layout);
        context.mark_idle(&mut self.layout);
        if let Some(start_capacity) = finished {
            let usage = self.layout.usage();
            self.policy.trigger.note_finished_job(start_capacity, usage, context.frame);
        }
    }

    /// The size of the pool's buffers in bytes.
    pub fn reserved_bytes(&self) -> u64 {
        self.layout.usage().capacity * WORD
            + self.layout.pages().len() as u64 * self.layout.rules.tail
    }

    /// Whether recorded commands may use ranges that count as free.
    pub fn has_reusable_ranges_in_use(&self) -> bool {
        self.layout.rules.immediate && self.layout.usage().freed_bytes != self.freed_before
    }

    /// Lists the pages that a job of `defragment` has left, and says once if bindings are to blame.
    pub fn report_leftovers(&mut self, left: &mut Vec<Leftover>) {
        let is_held =
            |page: &Page| page.bound > 0 && page.pinned == 0 && page.free() >= page.size / 4;
        let pages = self.layout.pages();
        let held: Vec<_> = pages
            .iter()
            .filter(|(_, page)| is_held(page))
            .map(|(slot, _)| self.layout.page_id(slot))
            .collect();
        left.extend(
            self.planner.leftovers(&self.layout).filter(|one| {
                !pages.slot(one.page.number).is_some_and(|slot| is_held(&pages[slot]))
            }),
        );
        left.extend(held.iter().map(|&page| Leftover { page, reason: LeftoverReason::Bound }));
        if !held.is_empty() && !std::mem::replace(&mut self.has_warned, true) {
            log::warn!(
                "pool {:?}: memory cannot come back, because allocations that went through `binding` \
                 or `locate` stay in place; look them up through `Cached`, or use `Rebinding::Manual`",
                self.layout.name(),
            );
        }
    }

    /// Panics if an invariant is broken.
    pub fn check(&self) {
        self.layout.check();
        self.planner.check(&self.layout);
        let in_service = self.layout.pages().iter().filter(|(_, page)| page.is_in_service());
        assert!(in_service.count() <= self.policy.sizes.max_pages.unwrap_or(u32::MAX) as usize);
    }
}

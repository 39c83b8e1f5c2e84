//! One pool: its layout, with the planner and the policy that act on it.

use super::context::Context;
use crate::backing::{Backing, PageLimits};
use crate::layout::{EFFORT_OF_A_CALL, Layout, Page, Role, Rules, Sample, Shape, Usage};
use crate::planner::{Pass, Planner, Surroundings};
use crate::policy::{Goal, PATIENCE_FRAMES, PageSizes, Policy, PoolOutlook, Rest, Retention};
use crate::span::{WORD, bytes};
use crate::{DefragmentationStrategy, Leftover, LeftoverReason, Pool, PoolDescriptor, Result};

/// Which of a pool's idle pages to destroy.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sweep {
    /// Those that the policy has kept for long enough.
    Expired,
    /// Those that the pool can do without.
    Spare,
    All,
}

#[derive(Clone)]
pub(super) struct PoolState {
    pub layout: Layout,
    pub planner: Planner,
    pub policy: Policy,
    /// What the allocations were like, and the pool's count of changes at the time.
    sample: (Sample, u64),
    /// The last frame in which the planner was given a pass.
    pub last_pass: u64,
    /// Whether the log has said that bound allocations keep memory from coming back.
    has_warned: bool,
    /// Whether its last pass had the goal to shrink.
    is_shrinking: bool,
    /// The running total of freed bytes when the last frame ended.
    freed_before: u64,
}

impl PoolState {
    /// `unclaimed` is the part of the budget that pools with a page limit have not been sized for.
    pub fn new(
        id: Pool,
        pool: &PoolDescriptor,
        limits: PageLimits,
        budget: u64,
        unclaimed: u64,
    ) -> Result<Self> {
        let mut rules = Rules::new(pool, limits.default_alignment, limits.max_size, budget)?;
        let sizes = PageSizes::new(pool, &rules, limits.padded, budget, unclaimed)?;
        let unit = sizes.fixed.map_or(1, |size| size + rules.tail);
        rules.min_bytes = rules.min_bytes.checked_next_multiple_of(unit).unwrap_or(u64::MAX);
        Ok(Self {
            layout: Layout::new(id, pool.label, rules),
            planner: Planner::default(),
            policy: Policy { sizes, retention: Retention::default(), rest: Rest::default() },
            sample: Default::default(),
            last_pass: 0,
            has_warned: false,
            is_shrinking: false,
            freed_before: 0,
        })
    }

    /// The words of the live allocations.
    fn used(&self) -> u64 {
        let usage = self.layout.usage();
        usage.capacity - usage.unused()
    }

    /// The words of the empty pages.
    pub fn empty_size(&self) -> u64 {
        self.layout.empty_pages().map(|(_, page)| u64::from(page.size)).sum()
    }

    /// The empty pages that no recorded command uses, and that the pool can do without.
    pub fn spare_pages(&self) -> impl Iterator<Item = &Page> {
        let empty = self.layout.empty_pages().map(|(_, page)| page);
        empty.filter(|page| page.idle_since.is_some() && !self.policy.sizes.keeps(page))
    }

    /// Reserves a block in a page that exists. `may_reopen` allows one that is being emptied.
    pub fn reserve_anywhere(&mut self, shape: Shape, may_reopen: bool) -> Option<u32> {
        loop {
            if let Some(index) = self.layout.reserve_thoroughly(shape) {
                return Some(index);
            }
            if !(may_reopen
                && self.layout.effort() > 0
                && self.planner.reopen_a_page(&mut self.layout, shape.size))
            {
                return self.reserve_empty_page(shape);
            }
        }
    }

    /// Reserves the start of the smallest empty page that suits a request but is in no search.
    fn reserve_empty_page(&mut self, shape: Shape) -> Option<u32> {
        let Policy { sizes, retention, .. } = &self.policy;
        let suits = |page: &Page| match page.role {
            Role::Large => sizes.suits(page, shape.size, retention.load_repeats),
            _ => false,
        };
        let pages = self.layout.empty_pages().filter(|(_, page)| suits(page));
        let (slot, page) = pages.min_by_key(|(_, page)| page.size)?;
        let role = sizes.role_of(bytes(page.size));
        self.layout.set_effort(self.layout.effort().max(16));
        self.layout.set_role(slot, role);
        self.layout.reserve_in(self.layout.last_block_of(slot), shape)
    }

    /// Notes the end of a frame, and makes up to `quota` of its freed ranges reusable.
    #[inline]
    pub fn end_frame(
        &mut self,
        context: &mut Context<impl Backing>,
        quota: &mut usize,
        in_process: bool,
    ) {
        let peak = self.layout.end_use_of_pending();
        let usage = self.layout.usage();
        self.policy.retention.note_frame(usage, peak, context.frame);
        self.freed_before = usage.freed_bytes;
        if !in_process
            && self.planner.has_job()
            && context.frame - self.last_pass > PATIENCE_FRAMES
            && self.layout.backlog_count() == 0
        {
            self.layout.set_effort(EFFORT_OF_A_CALL);
            self.planner.stop(&mut self.layout);
        }
        if self.layout.backlog_count() > 0 {
            *quota -= self.layout.release_backlog(*quota);
            // A job gets no pass while there is a backlog, which is not its fault.
            if self.layout.backlog_count() > 0 {
                self.last_pass = context.frame;
            }
            context.list_clears(&mut self.layout);
        }
        self.mark_idle(context);
    }

    /// Makes reusable all the ranges that earlier frames freed. The pages that this empties are idle.
    pub fn release_whole_backlog(&mut self, context: &mut Context<impl Backing>) {
        self.layout.release_backlog(usize::MAX);
        context.list_clears(&mut self.layout);
        context.backing.submit();
        // Only a pool that reuses ranges at once has pages that were emptied in this very frame, and
        // it never has a backlog.
        self.mark_idle(context);
    }

    /// Notes that no recorded command uses the empty pages, as a frame has just ended.
    #[inline]
    fn mark_idle(&mut self, context: &Context<impl Backing>) {
        let (sizes, load_repeats) = (&self.policy.sizes, self.policy.retention.load_repeats);
        // The time starts afresh for a page that is not ready, so a retried `resize` still finds it.
        self.layout.mark_idle(
            context.frame,
            |page| !context.is_ready(page.buffer),
            |page| sizes.is_large(page, load_repeats),
        );
    }

    /// Destroys empty pages that no recorded command uses.
    #[inline]
    pub fn sweep(&mut self, context: &mut Context<impl Backing>, sweep: Sweep) {
        if self.layout.has_emptied_pages() {
            self.sweep_where(context, |policy, page, frames, usage| match sweep {
                Sweep::All => true,
                _ if policy.sizes.keeps(page) => false,
                Sweep::Spare => true,
                Sweep::Expired => policy.retention.has_expired(page, frames, usage),
            });
        }
    }

    /// Destroys the idle pages that are `chosen`, given for how many frames they have been idle.
    pub fn sweep_where(
        &mut self,
        context: &mut Context<impl Backing>,
        chosen: impl Fn(&Policy, &Page, u64, Usage) -> bool,
    ) {
        let (usage, now) = (self.layout.usage(), context.frame);
        context.destroy_empty_pages(&mut self.layout, |page| {
            page.idle_since.is_some_and(|since| chosen(&self.policy, page, now - since, usage))
        });
        if self.layout.usage().capacity < usage.capacity {
            self.policy.retention.note_release(self.used(), now);
        }
    }

    /// What the allocations are like. That is looked at again once many have changed, if the `effort`
    /// allows.
    pub fn sample(&mut self, effort: &mut u32) -> Sample {
        let changes = self.layout.usage().changes;
        // Among few allocations, a single new one can decide how well they pack.
        let tolerance = self.layout.allocation_count().saturating_sub(64) / 8;
        if *effort > 0 && changes.abs_diff(self.sample.1) > tolerance {
            self.layout.set_effort(*effort);
            self.sample = (Sample::of(&mut self.layout), changes);
            *effort = self.layout.effort();
        }
        self.sample.0
    }

    /// The words that alignment would leave between the allocations if they were packed.
    fn gaps(&self) -> u64 {
        ((self.sample.0.gap * self.layout.allocation_count() as f64) as u64)
            .min(self.layout.usage().unused())
    }

    pub fn outlook(&mut self, context: &Context<impl Backing>, effort: &mut u32) -> PoolOutlook {
        let sample = self.sample(effort);
        let (usage, headroom) = (self.layout.usage(), context.headroom(&self.layout));
        // A block that is held for a request may have been in the last job's way, and soon goes.
        let is_stuck = usage.destinations == 0
            && self.policy.rest.is_resting(usage, headroom, context.frame, true);
        PoolOutlook::new(&self.layout, &self.policy.sizes, sample, is_stuck)
    }

    /// What to shrink to, if the pool keeps more than it may or is already being shrunk.
    #[inline]
    pub fn shrink_goal(
        &mut self,
        context: &Context<impl Backing>,
        pass: &mut Pass,
    ) -> Option<Goal> {
        let (usage, used) = (self.layout.usage(), self.used());
        let is_excessive = |pool: &Self, capacity: u64| {
            let capacity = capacity.saturating_sub(pool.policy.sizes.smallest() / WORD);
            pool.policy.retention.is_excessive(capacity, used, pool.gaps(), context.frame)
        };
        if !(self.is_shrinking && self.planner.has_job()) {
            if used == 0
                || !is_excessive(self, usage.capacity)
                || self.policy.sizes.is_one_page() && !self.policy.retention.has_unloaded(used)
                || self.policy.rest.is_resting(
                    usage,
                    context.headroom(&self.layout),
                    context.frame,
                    false,
                )
            {
                return None;
            }
            // Empty pages go by themselves, when their time is up.
            let empty = self.empty_size();
            self.sample(&mut pass.effort);
            if !is_excessive(self, usage.capacity - empty) {
                return None;
            }
        }
        let (capacity, spare) = self.policy.retention.target(
            used,
            self.gaps(),
            pass.strategy == DefragmentationStrategy::Full,
        );
        Some(Goal::Shrink { capacity: capacity.max(self.policy.sizes.smallest() / WORD), spare })
    }

    /// Does one pass's worth of the pool's job, if it has one. Returns whether that has ended it.
    pub fn advance_job(
        &mut self,
        goal: Option<Goal>,
        pass: &mut Pass,
        context: &mut Context<impl Backing>,
    ) -> bool {
        self.last_pass = context.frame;
        self.is_shrinking = matches!(goal, Some(Goal::Shrink { .. }));
        let goal_and_gaps = (goal, self.gaps());
        let outcome = self.planner.advance(
            &mut self.layout,
            &self.policy.sizes,
            goal_and_gaps,
            pass,
            context,
        );
        context.list_clears(&mut self.layout);
        self.mark_idle(context);
        let Some(outcome) = outcome else { return false };
        if !outcome.is_met {
            let (usage, used) = (self.layout.usage(), self.used());
            let empty = self.empty_size();
            let has_gained =
                usage.capacity - empty + outcome.start_capacity / 64 < outcome.start_capacity;
            let is_urgent = !self.is_shrinking;
            if !has_gained {
                let seen = Usage { changes: outcome.changes_seen, ..usage };
                self.policy.rest.begin(seen, outcome.least_headroom, context.frame, is_urgent);
            }
            if !has_gained && outcome.has_moved && !is_urgent && !self.policy.sizes.is_one_page() {
                self.policy.retention.note_mistake(used, true);
            }
            if self.policy.sizes.is_one_page() && !is_urgent {
                self.policy.retention.note_unload(used);
            }
        }
        true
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

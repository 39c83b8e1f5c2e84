//! What to move next in one pool.
//!
//! A pool's defragmentation is a *job*, which lasts for many passes. The job is a series of
//! *rounds*, each of which is an [`evacuation`] or a [`compaction`] of some pages. For a process,
//! [`strategy`] chooses all the rounds that gain anything. For `defragment`, [`goals`] chooses only
//! those that the policy's goal needs.
//!
//! In one *cycle*, each kind of round is tried on each page once at most. There are few
//! cycles, so a job ends under any churn.

mod compaction;
mod evacuation;
mod goals;
mod history;
mod pass;
mod placement;
mod plan;
mod replacement;
mod round;
mod scope;
mod strategy;

pub(crate) use pass::Pass;
pub(crate) use scope::Surroundings;

use compaction::Compactions;
use evacuation::Evacuations;
use history::History;
use pass::Amount;
use scope::{Progress, Scope};

use crate::layout::{Layout, Role};
use crate::policy::{Goal, PageSizes};
use crate::{DefragmentationStrategy, Leftover, LeftoverReason};

/// A cycle during which the caller changed the pool is followed by another, up to this many.
const MAX_CYCLES: u32 = 3;
/// How many passes a job waits for the heap, since a growing pool may never be ready.
const MAX_WAITS: u32 = 64;
/// How many rounds in a row may come to nothing in one pass, which bounds its time.
const MAX_FRUITLESS_ROUNDS: u32 = 8;

#[derive(Clone, Default)]
pub(crate) struct Planner {
    job: Option<Job>,
    history: History,
    /// The conditions under which the last job found nothing more to do.
    settled: Option<Conditions>,
}

#[derive(Clone, Default)]
struct Job {
    /// The pool's capacity at the start, in words.
    start_capacity: u64,
    compactions: Compactions,
    evacuations: Evacuations,
    cycles: u32,
    waits: u32,
    least_headroom: Option<u64>,
    has_moved: bool,
    /// The conditions at the start of the current cycle, once there is one.
    cycle: Option<Conditions>,
    /// The last goal that it was given for the sake of the budget or of a refused request.
    urgent_goal: Option<Goal>,
}

/// How a job ended.
pub(crate) struct Outcome {
    /// The pool's capacity at the start, in words.
    pub start_capacity: u64,
    pub has_moved: bool,
    /// The least room that the budget had at the start of any pass, in bytes.
    pub least_headroom: u64,
    /// Whether the pool has met the goal that the job had last.
    pub is_met: bool,
    /// The pool's count of changes when the last cycle started. Later ones may have been missed.
    pub changes_seen: u64,
}

/// All that the outcome of a process depends on, besides the layout that the last job left.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Conditions {
    changes: u64,
    strategy: DefragmentationStrategy,
    limit: Amount,
}

impl Planner {
    pub fn has_job(&self) -> bool {
        self.job.is_some()
    }

    pub fn start_job(&mut self, layout: &mut Layout) {
        self.stop(layout);
        self.history.start_job();
        self.job = Some(Job { start_capacity: layout.usage().capacity, ..Job::default() });
    }

    /// Stops wherever the job is. What has moved stays moved.
    pub fn stop(&mut self, layout: &mut Layout) {
        self.withdraw_plans(layout);
        self.job = None;
    }

    /// Reopens the pages that were to be emptied, and gives back the destinations of their
    /// contents. Returns whether there were any.
    pub fn withdraw_plans(&mut self, layout: &mut Layout) -> bool {
        let history = &mut self.history;
        self.job.as_mut().is_some_and(|job| {
            job.compactions.withdraw(layout) | job.evacuations.withdraw_all(layout, history)
        })
    }

    /// Reopens one page that was to be emptied and has `size` words free, if there is one.
    pub fn reopen_a_page(&mut self, layout: &mut Layout, size: u32) -> bool {
        let history = &mut self.history;
        self.job.as_mut().is_some_and(|job| job.evacuations.withdraw_one(size, layout, history))
    }

    /// Whether the job is in the middle of a round.
    pub fn is_in_round(&self) -> bool {
        self.job
            .as_ref()
            .is_some_and(|job| !job.compactions.is_empty() || !job.evacuations.is_empty())
    }

    /// Does one pass's worth of the job, and returns how it ended if it has.
    ///
    /// `defragment` gives its present `goal`. Without one it only finishes the current round.
    pub fn advance(
        &mut self,
        layout: &mut Layout,
        sizes: &PageSizes,
        (goal, gaps): (Option<Goal>, u64),
        pass: &mut Pass,
        heap: &mut impl Surroundings,
    ) -> Option<Outcome> {
        let job = self.job.as_mut()?;
        assert_eq!(layout.pending_count(), 0, "moves are made between frames");
        layout.set_effort(if pass.automatic { pass.effort } else { u32::MAX });
        let (history, start_capacity) = (&mut self.history, job.start_capacity);
        let earlier_moves = pass.spent.moves;
        let least_headroom = heap.headroom(layout).min(job.least_headroom.unwrap_or(u64::MAX));
        job.least_headroom = Some(least_headroom);
        let scope = &mut Scope { layout, sizes, history, pass, heap, goal, gaps, start_capacity };
        let progress = match scope.layout.merge_free_space() {
            true => job.advance(scope, &mut self.settled),
            false => Progress::Paused,
        };
        job.has_moved |= scope.pass.spent.moves > earlier_moves;
        job.waits += u32::from(progress == Progress::Waiting);
        let is_met = goal.is_none_or(|goal| goals::is_met(scope, goal));
        let changes_seen = job.cycle.map_or(layout.usage().changes, |cycle| cycle.changes);
        let has_moved = job.has_moved;
        let outcome = Outcome { start_capacity, has_moved, least_headroom, is_met, changes_seen };
        let is_over = progress == Progress::Done
            || job.waits > MAX_WAITS
            || pass.automatic && is_met && !self.is_in_round();
        if is_over {
            self.stop(layout);
        }
        pass.effort = layout.effort();
        is_over.then_some(outcome)
    }

    /// Makes the planner wait for more than `headroom` bytes before it tries a blocked page again.
    pub fn await_more_than(&mut self, headroom: u64) {
        if let Some(awaited) = &mut self.history.awaited_headroom {
            *awaited = headroom.saturating_add(1).max(*awaited);
        }
    }

    /// The pages that the last cycle had to leave.
    pub fn leftovers(&self, layout: &Layout) -> impl Iterator<Item = Leftover> {
        layout.pages().iter().filter_map(|(slot, page)| {
            Some(Leftover { page: layout.page_id(slot), reason: self.history.of(slot, page).left? })
        })
    }

    /// Panics if a page that holds something is closed for no reason, and so would never reopen.
    pub fn check(&self, layout: &Layout) {
        for (slot, page) in layout.pages().iter() {
            let is_queued = |job: &Job| job.evacuations.contains(layout.pages()[slot].number);
            assert!(page.role != Role::Closed || page.used == 0 || self.job.iter().any(is_queued));
        }
    }
}

impl Job {
    fn advance(
        &mut self,
        scope: &mut Scope<impl Surroundings>,
        settled: &mut Option<Conditions>,
    ) -> Progress {
        let earlier_moves = scope.pass.spent.moves;
        for _ in 0..MAX_FRUITLESS_ROUNDS {
            let progress = if !self.compactions.is_empty() {
                self.compactions.advance(scope)
            } else if !self.evacuations.is_empty() {
                self.evacuations.advance(scope)
            } else if scope.layout.effort() == 0 {
                Progress::Paused
            } else if !scope.is_ready() {
                Progress::Waiting
            } else if self.start_round(scope) || self.start_cycle(scope, settled) {
                continue;
            } else {
                return Progress::Done;
            };
            if progress != Progress::Done {
                return progress;
            }
            // The next round may write to what this one vacated, or move the same allocation.
            if scope.pass.spent.moves > earlier_moves {
                break;
            }
        }
        Progress::Paused
    }

    /// Starts afresh for a new urgent goal, since what was tried for another says nothing about it.
    fn follow_goal(&mut self, goal: Option<Goal>) {
        let is_new = match (goal, self.urgent_goal) {
            (None | Some(Goal::Shrink { .. }), _) => false,
            (Some(Goal::Yield { .. }), Some(Goal::Yield { .. })) => false,
            (goal, earlier) => goal != earlier,
        };
        if is_new {
            (self.urgent_goal, self.cycle, self.cycles) = (goal, None, 0);
        }
    }

    /// Queues the next round of the current cycle. Returns false if there is none.
    fn start_round(&mut self, scope: &mut Scope<impl Surroundings>) -> bool {
        self.follow_goal(scope.goal);
        let next = |_| match scope.pass.automatic {
            true => goals::next_round(scope, scope.goal?),
            false => strategy::next_round(scope),
        };
        let Some(round) = self.cycle.and_then(next) else {
            return false;
        };
        round
            .compact
            .iter()
            .for_each(|&page| self.compactions.push(scope.layout, page, round.hole));
        round
            .evacuate
            .iter()
            .for_each(|&(page, kind)| self.evacuations.push(scope.layout, page, kind));
        true
    }

    /// Starts another cycle. Returns false instead if that could find nothing new.
    fn start_cycle(
        &mut self,
        scope: &mut Scope<impl Surroundings>,
        settled: &mut Option<Conditions>,
    ) -> bool {
        let is_met = scope.goal.is_none_or(|goal| goals::is_met(scope, goal));
        let Scope { layout, history, pass, heap, .. } = scope;
        let Pass { strategy, limit, automatic, .. } = **pass;
        let now = Conditions { changes: layout.usage().changes, strategy, limit };
        if self.cycle == Some(now) {
            // The device's memory may come back without any change to the pool.
            let mut left = layout.pages().iter().map(|(slot, page)| history.of(slot, page).left);
            let is_starved = left.any(|left| left == Some(LeftoverReason::OutOfMemory));
            *settled = (!is_starved && !automatic).then_some(now);
            return false;
        }
        let is_unblocked =
            history.awaited_headroom.is_some_and(|bytes| heap.headroom(layout) >= bytes);
        let is_done = match self.cycle {
            _ if automatic && is_met => true,
            None => !automatic && *settled == Some(now) && !is_unblocked,
            Some(_) => self.cycles == MAX_CYCLES,
        };
        if !is_done {
            history.start_cycle(layout);
            (*settled, self.cycle) = (None, Some(now));
            self.cycles += 1;
        }
        !is_done
    }
}

//! One pool's defragmentation, from pass to pass.
//!
//! It ends under any churn because each kind of round is tried on a page at most once in a lap,
//! pages made during a lap are exempt from it, and there are few laps.

use std::collections::VecDeque;

use super::compact::Slide;
use super::evacuate::Victim;
use super::pass::{Amount, Pass};
use super::trigger::Trigger;
use crate::virtual_heap::lifecycle::{Context, Ledger};
use crate::virtual_heap::pool::PoolState;
use crate::{DefragmentationStrategy, Leftover, LeftoverReason};

/// A lap during which the caller changed the pool is followed by another, up to this many.
const MAX_LAPS: u32 = 3;
/// How many passes a job waits for confirmations, which a growing pool may never be without.
const MAX_WAITS: u32 = 64;
/// How many plans in a row may come to nothing in one limited pass, which bounds its time.
const MAX_PLANS: u32 = 8;

/// What the current lap has done to a page.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::virtual_heap) struct Marks {
    pub(super) tried_evacuating: bool,
    pub(super) tried_making_room: bool,
    pub(super) tried_compacting: bool,
    pub(super) tried_swapping: bool,
    /// Allocations have moved here, in any lap of the job.
    pub(super) received: bool,
    pub(super) left: Option<LeftoverReason>,
}

impl Marks {
    pub const EXEMPT: Self = Self {
        tried_evacuating: true,
        tried_making_room: true,
        tried_compacting: true,
        tried_swapping: true,
        received: false,
        left: None,
    };
}

/// A pool's defragmentation state.
#[derive(Clone, Default)]
pub(in crate::virtual_heap) struct Defragmenter {
    pub(super) job: Option<Job>,
    /// The pages to compact. They come before the victims, which may need the room.
    pub(super) slides: VecDeque<Slide>,
    /// The closed pages, in the order in which they are emptied.
    pub(super) victims: VecDeque<Victim>,
    /// The words taken for the destinations of planned moves.
    pub planned_size: u64,
    /// Under what conditions the last job found nothing more to do.
    settled: Option<Conditions>,
    /// The headroom in the budget with which the last lap could have done more.
    pub(super) awaited_headroom: Option<u64>,
    pub(super) trigger: Trigger,
}

/// All that the outcome of a job depends on, besides the layout that the last job left.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Conditions {
    changes: u64,
    strategy: DefragmentationStrategy,
    limit: Amount,
    automatic: bool,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Job {
    /// The pool's capacity at the start. The job's own pages never leave it above that.
    pub capacity: u64,
    /// The last frame in which it was given a pass.
    pub frame: u64,
    /// How many evacuations, and attempts to make room for one, have failed in a row.
    pub failed_evacuations: u32,
    pub failed_room: u32,
    laps: u32,
    waits: u32,
    /// The conditions at the start of the lap, once there is one.
    lap: Option<Conditions>,
}

/// How far a piece of work got in this pass.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Progress {
    Done,
    /// The rest has to wait for the next pass.
    Paused,
}

impl PoolState {
    pub(super) fn start_job(&mut self) {
        self.abandon_job();
        self.space.pages.for_each_mut(|page| page.marks.received = false);
        self.defragmenter.job = Some(Job { capacity: self.space.capacity, ..Job::default() });
    }

    /// Stops wherever the job is. What has moved stays moved.
    pub fn abandon_job(&mut self) {
        self.withdraw_plans();
        self.defragmenter.slides.clear();
        self.defragmenter.job = None;
    }

    /// Does one pass's worth of the pool's job, if it has one. Only for when a frame has just
    /// ended.
    pub(super) fn advance_job(&mut self, pass: &mut Pass, context: &mut Context) {
        let Some(mut job) = self.defragmenter.job else {
            return;
        };
        job.frame = context.ledger.frame;
        self.space.drain_quick_lists();
        let progress = self.work(&mut job, pass, context);
        self.mark_idle(context);
        self.defragmenter.job = Some(job);
        if progress == Progress::Done {
            self.abandon_job();
            self.note_finished_job(job.frame, job.capacity);
        }
    }

    fn work(&mut self, job: &mut Job, pass: &mut Pass, context: &mut Context) -> Progress {
        let earlier_moves = pass.moves.len();
        for _ in 0..MAX_PLANS {
            let progress = if !self.defragmenter.slides.is_empty() {
                self.compact(job, pass, context)
            } else if !self.defragmenter.victims.is_empty() {
                self.evacuate(job, pass, context)
            } else if !self.is_confirmed(context) {
                return job.wait();
            } else if job.lap.is_some() && self.choose_round(job, pass, context) {
                Progress::Done
            } else if !self.start_lap(job, pass, context.ledger) {
                return Progress::Done;
            } else {
                Progress::Done
            };
            // The next round may write to what this one vacated, or move the same allocation.
            if progress == Progress::Paused || pass.moves.len() > earlier_moves {
                break;
            }
        }
        Progress::Paused
    }

    /// Starts another lap, unless it could find nothing new.
    fn start_lap(&mut self, job: &mut Job, pass: &Pass, ledger: &Ledger) -> bool {
        let now = Conditions {
            changes: self.changes(),
            strategy: pass.strategy,
            limit: pass.limit,
            automatic: pass.automatic,
        };
        if job.lap == Some(now) {
            // Memory may come back without any change to the pool.
            let starved = self.leftovers().any(|left| left.reason == LeftoverReason::OutOfMemory);
            self.defragmenter.settled = (!starved).then_some(now);
            return false;
        }
        let done = match job.lap {
            None => self.defragmenter.settled == Some(now) && !self.has_awaited_headroom(ledger),
            Some(_) => job.laps == MAX_LAPS || pass.automatic && !self.is_wasteful(),
        };
        if done {
            return false;
        }
        (self.defragmenter.settled, self.defragmenter.awaited_headroom) = (None, None);
        self.space.pages.for_each_mut(|page| {
            page.marks = Marks { received: page.marks.received, ..Marks::default() };
        });
        (job.failed_evacuations, job.failed_room) = (0, 0);
        job.laps += 1;
        job.lap = Some(now);
        true
    }

    pub(super) fn has_awaited_headroom(&self, ledger: &Ledger) -> bool {
        self.defragmenter.awaited_headroom.is_some_and(|awaited| ledger.headroom() >= awaited)
    }

    pub(super) fn is_confirmed(&self, context: &Context) -> bool {
        self.space.pages.iter().all(|(_, page)| context.backing.is_confirmed(page.buffer))
    }

    /// The pages that the last lap had to leave.
    pub(super) fn leftovers(&self) -> impl Iterator<Item = Leftover> {
        self.space.pages.iter().filter_map(|(slot, page)| {
            Some(Leftover { page: self.page_id(slot), reason: page.marks.left? })
        })
    }
}

impl Job {
    /// Sits this pass out, or gives up if that has happened too often.
    pub fn wait(&mut self) -> Progress {
        self.waits += 1;
        if self.waits > MAX_WAITS { Progress::Done } else { Progress::Paused }
    }
}

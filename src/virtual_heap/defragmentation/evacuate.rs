//! Evacuation: moving everything out of closed pages, and reopening them when that cannot be.

use super::job::{Job, Progress};
use super::pass::{Amount, Pass};
use crate::LeftoverReason;
use crate::handle::PageKey;
use crate::virtual_heap::blocks::{Block, NONE};
use crate::virtual_heap::lifecycle::Context;
use crate::virtual_heap::pages::Role;
use crate::virtual_heap::pool::PoolState;
use crate::virtual_heap::request::Shape;

/// A closed page that is to be emptied.
#[derive(Clone)]
pub(super) struct Victim {
    pub page: PageKey,
    pub plan: Plan,
}

#[derive(Clone)]
pub(super) enum Plan {
    /// Its contents are to go into holes.
    IntoHoles,
    /// What fits no hole is to go into a new, smaller page.
    Swap,
    Ready {
        /// The moves still to make, the next one last.
        steps: Vec<Step>,
        /// Their amount, if they must be made in a single pass.
        whole: Option<Amount>,
        /// The buffer that was created for them, whose confirmation they wait for.
        new_buffer: Option<u32>,
    },
}

/// A planned move, with what the allocation was like at the time.
#[derive(Clone, Copy)]
pub(super) struct Step {
    pub index: u32,
    stamp: u32,
    pub offset: u32,
    pub shape: Shape,
    /// A planned block, or [`NONE`].
    pub destination: u32,
}

impl Step {
    pub fn new(index: u32, block: &Block, shape: Shape) -> Self {
        Self { index, stamp: block.stamp, offset: block.offset, shape, destination: NONE }
    }
}

impl PoolState {
    pub(super) fn queue_victim(&mut self, page: u32) {
        self.close(page, Plan::IntoHoles);
    }

    pub(super) fn queue_swap(&mut self, page: u32) {
        self.space.pages[page].marks.tried_swapping = true;
        self.close(page, Plan::Swap);
    }

    fn close(&mut self, page: u32, plan: Plan) {
        self.space.pages[page].role = Role::Closed;
        let page = self.space.pages[page].key;
        self.defragmenter.victims.push_back(Victim { page, plan });
    }

    /// Works through the victims, planning at most one batch of them.
    pub(super) fn evacuate(
        &mut self,
        job: &mut Job,
        pass: &mut Pass,
        context: &mut Context,
    ) -> Progress {
        let mut planned = false;
        while let Some(victim) = self.defragmenter.victims.front_mut() {
            let key = victim.page;
            match &mut victim.plan {
                Plan::Ready { steps, whole, new_buffer } => {
                    if new_buffer.is_some_and(|buffer| !context.backing.is_confirmed(buffer)) {
                        return Progress::Paused;
                    }
                    let (mut steps, whole) = (std::mem::take(steps), *whole);
                    let progress = self.execute(key, &mut steps, whole, pass, context);
                    if progress == Progress::Paused {
                        self.defragmenter.victims[0].plan =
                            Plan::Ready { steps, whole, new_buffer: None };
                        return progress;
                    }
                    self.defragmenter.victims.pop_front();
                    let page = self.space.pages.slot(key);
                    if let Some(page) = page.filter(|&page| self.space.pages[page].used > 0) {
                        // Its vacated ranges must not become destinations in this pass.
                        self.reopen(page, &mut [], LeftoverReason::InUse);
                        return Progress::Paused;
                    }
                    (job.failed_evacuations, job.failed_room) = (0, 0);
                    continue;
                }
                _ if planned => break,
                Plan::IntoHoles | Plan::Swap => planned = true,
            }
            let swap = matches!(victim.plan, Plan::Swap);
            if !self.is_confirmed(context) {
                if job.wait() == Progress::Done {
                    self.withdraw_plans();
                }
                return Progress::Paused;
            } else if !swap {
                self.plan_batch(job, pass);
            } else if pass.moves.is_empty() {
                self.plan_swap(job, pass, context);
            } else {
                // The swap may need a whole pass, and must not create its page before it has one.
                return Progress::Paused;
            }
        }
        Progress::Done
    }

    /// Makes as many of a victim's planned moves as the pass admits.
    fn execute(
        &mut self,
        victim: PageKey,
        steps: &mut Vec<Step>,
        whole: Option<Amount>,
        pass: &mut Pass,
        context: &mut Context,
    ) -> Progress {
        if whole.is_some_and(|all| !pass.admits(all)) {
            return Progress::Paused;
        }
        let page = self.space.pages.slot(victim);
        pass.moves.reserve(steps.len().min(pass.pace.moves.try_into().unwrap_or(usize::MAX)));
        while let Some(&step) = steps.last() {
            let block = self.space.blocks[step.index];
            let destination = self.space.blocks[step.destination];
            // The caller may have freed, replaced, resized or pinned it since it was planned.
            let unchanged = (block.stamp, Some(block.page), block.offset, block.size)
                == (step.stamp, page, step.offset, step.shape.size);
            if unchanged && pass.can_move(&block) {
                let amount = Amount::of(&block);
                let admitted = match whole {
                    Some(_) => pass.spent.plus(amount).within(pass.limit),
                    None => pass.admits(amount),
                };
                if !admitted {
                    return Progress::Paused;
                }
                self.space.pages[destination.page].marks.received = true;
                pass.record(amount, self.relocate(step.index, step.destination, context.backing));
            } else {
                self.space.release(step.destination);
            }
            self.defragmenter.planned_size -= u64::from(step.shape.size);
            steps.pop();
        }
        Progress::Done
    }

    /// Gives back the destinations of planned moves.
    pub(super) fn unreserve(&mut self, steps: &mut [Step]) {
        for step in steps.iter_mut().filter(|step| step.destination != NONE) {
            self.space.release(std::mem::replace(&mut step.destination, NONE));
            self.defragmenter.planned_size -= u64::from(step.shape.size);
        }
    }

    /// Gives up on emptying a page that is no longer in the queue.
    pub(super) fn reopen(&mut self, page: u32, steps: &mut [Step], reason: LeftoverReason) {
        self.unreserve(steps);
        self.space.open(page);
        let page = &mut self.space.pages[page];
        page.marks.left = Some(if page.pinned > 0 { LeftoverReason::Pinned } else { reason });
    }

    fn withdraw(&mut self, victim: Victim) {
        let mut steps = match victim.plan {
            Plan::Ready { steps, .. } => steps,
            Plan::IntoHoles | Plan::Swap => Vec::new(),
        };
        match self.space.pages.slot(victim.page) {
            Some(page) => self.reopen(page, &mut steps, LeftoverReason::InUse),
            None => self.unreserve(&mut steps),
        }
    }

    /// Reopens every victim. Returns whether there was one.
    pub fn withdraw_plans(&mut self) -> bool {
        let victims = std::mem::take(&mut self.defragmenter.victims);
        let any = !victims.is_empty();
        victims.into_iter().for_each(|victim| self.withdraw(victim));
        any
    }

    /// Reopens the closed page that has been worked on least among those with enough free space.
    /// Returns whether there was one.
    pub fn reopen_a_page_for(&mut self, shape: Shape) -> bool {
        let pages = &self.space.pages;
        let roomy =
            |page: u32| pages[page].role == Role::Closed && pages[page].free() >= shape.size;
        let victims = &mut self.defragmenter.victims;
        let position =
            victims.iter().rposition(|victim| pages.slot(victim.page).is_some_and(roomy));
        if let Some(victim) = position.and_then(|position| victims.remove(position)) {
            self.withdraw(victim);
        } else if let Some(&page) = self.space.emptied.iter().find(|&&page| roomy(page)) {
            self.space.open(page);
        } else {
            return false;
        }
        true
    }

    #[cfg(any(test, feature = "testing"))]
    pub fn is_victim(&self, page: u32) -> bool {
        let key = self.space.pages[page].key;
        self.defragmenter.victims.iter().any(|victim| victim.page == key)
    }
}

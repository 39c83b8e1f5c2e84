//! What the parts of the planner work with during one pass over one pool.

use super::history::{History, PageHistory};
use super::pass::{Amount, Pass};
use crate::Result;
use crate::layout::{Layout, Relocation};
use crate::policy::Policy;

/// What the planner needs from the heap around the pool.
pub(crate) trait Surroundings {
    /// Carries out and reports a move that the planner has made in the layout.
    fn moved(&mut self, layout: &mut Layout, relocation: Relocation);

    /// Says that about `count` moves follow, so that the heap can make room to list them.
    fn expect_moves(&mut self, count: usize);

    /// The bytes that the budget has left.
    fn headroom(&self) -> u64;

    /// Adds an open page of `size` bytes that is to replace a larger one, and returns its slot.
    fn add_smaller_page(&mut self, layout: &mut Layout, size: u64) -> Result<u32>;

    /// Whether data can be copied into and out of a buffer yet.
    fn is_ready(&self, buffer: u32) -> bool;

    /// Whether data can be copied within a buffer yet. It is an error if that is impossible.
    fn prepare_copies_within(&mut self, buffer: u32) -> Result<bool>;
}

/// How far a piece of work got in this pass.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Progress {
    Done,
    /// The rest is for the next pass.
    Paused,
    /// The heap is not ready, and the next pass should try again.
    Waiting,
}

pub(super) struct Scope<'a, S> {
    pub layout: &'a mut Layout,
    pub policy: &'a mut Policy,
    pub history: &'a mut History,
    pub pass: &'a mut Pass,
    pub heap: &'a mut S,
    /// The pool's capacity when the job started. The job's own pages never leave it above that.
    pub start_capacity: u64,
}

impl<S: Surroundings> Scope<'_, S> {
    /// Counts a move against the pass, and hands it to the heap.
    #[inline(always)]
    pub fn record(&mut self, relocation: Relocation) {
        self.pass.spent = self.pass.spent.plus(Amount::of(&relocation.old));
        self.heap.moved(self.layout, relocation);
    }

    #[inline]
    pub fn history_of(&mut self, page: u32) -> &mut PageHistory {
        self.history.edit(self.layout, page)
    }

    /// Whether every page of the pool can take part in a move.
    pub fn is_ready(&self) -> bool {
        self.layout.pages().iter().all(|(_, page)| self.heap.is_ready(page.buffer))
    }

    /// The free words that the job must not count on.
    pub fn spare_room(&self) -> u64 {
        let trigger = &self.policy.trigger;
        if self.pass.automatic && trigger.refused.is_none() { trigger.working_room() } else { 0 }
    }
}

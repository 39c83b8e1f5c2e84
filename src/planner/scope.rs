//! What the parts of the planner work with during one pass over one pool.

use super::history::{History, PageHistory};
use super::pass::{Amount, Pass};
use crate::Result;
use crate::layout::{Layout, Relocation, Role};
use crate::policy::{Goal, PageSizes};

/// What the planner needs from the heap around the pool.
pub(crate) trait Surroundings {
    /// Carries out and reports a move that the planner has made in the layout.
    fn moved(&mut self, layout: &mut Layout, relocation: Relocation);

    /// Says that about `count` moves follow, so that the heap can make room to list them.
    fn expect_moves(&mut self, count: usize);

    /// The bytes that the budget has left for a pool.
    fn headroom(&self, layout: &Layout) -> u64;

    /// Adds a page of `size` bytes that is to replace a larger one, and returns its slot.
    fn add_smaller_page(&mut self, layout: &mut Layout, size: u64, role: Role) -> Result<u32>;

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
    pub sizes: &'a PageSizes,
    pub history: &'a mut History,
    pub pass: &'a mut Pass,
    pub heap: &'a mut S,
    /// What `defragment` wants now. A process has no goal, and does all that its strategy can.
    pub goal: Option<Goal>,
    /// The words that alignment is expected to leave between the pool's allocations.
    pub gaps: u64,
    /// The pool's capacity when the job started. A process never leaves it above that.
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

    /// What `words` of allocations take when they are packed.
    pub fn packed(&self, words: u32) -> u64 {
        let share = f64::from(words) / self.layout.usage().used.max(1) as f64;
        u64::from(words) + (share * self.gaps as f64).ceil() as u64
    }
}

//! What a job has tried, so that it never tries the same thing twice.

use crate::LeftoverReason;
use crate::layout::{Layout, Page};

bitflags::bitflags! {
    /// The kinds of round that can be tried on a page.
    #[derive(Clone, Copy, Debug, Default)]
    pub(super) struct Tried: u8 {
        const EVACUATING = 1;
        const MAKING_ROOM = 1 << 1;
        const COMPACTING = 1 << 2;
        const SHRINKING = 1 << 3;
        const MAKING_HOLE = 1 << 4;
    }
}

/// What the job has done to one page.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct PageHistory {
    /// The number of the page that this is about.
    number: u64,
    /// What the current cycle has tried.
    pub tried: Tried,
    /// Whether allocations have moved here, in any cycle.
    pub received: bool,
    /// Why the current cycle had to leave the page as it is.
    pub left: Option<LeftoverReason>,
}

#[derive(Clone, Default)]
pub(super) struct History {
    /// The entries by page slot. One whose number differs is about an earlier page.
    pages: Vec<PageHistory>,
    /// How many evacuations in a row have failed.
    pub failed_evacuations: u32,
    /// How many attempts in a row to make room for an evacuation have not led to one.
    pub failed_room: u32,
    /// The room in the budget, in bytes, with which this cycle could have done more.
    pub awaited_headroom: Option<u64>,
}

impl History {
    /// A page that was created during the cycle counts as tried in every way, so the cycle ends.
    pub fn of(&self, slot: u32, page: &Page) -> PageHistory {
        let new = PageHistory { number: page.number, tried: Tried::all(), ..Default::default() };
        *self.pages.get(slot as usize).filter(|known| known.number == page.number).unwrap_or(&new)
    }

    #[inline]
    pub fn edit(&mut self, layout: &Layout, slot: u32) -> &mut PageHistory {
        let (page, index) = (&layout.pages()[slot], slot as usize);
        if self.pages.get(index).is_none_or(|known| known.number != page.number) {
            self.pages.resize(self.pages.len().max(index + 1), PageHistory::default());
            self.pages[index] = self.of(slot, page);
        }
        &mut self.pages[index]
    }

    pub fn start_job(&mut self) {
        self.pages.iter_mut().for_each(|page| page.received = false);
    }

    pub fn start_cycle(&mut self, layout: &Layout) {
        for (slot, _) in layout.pages().iter() {
            let page = self.edit(layout, slot);
            (page.tried, page.left) = (Tried::empty(), None);
        }
        (self.failed_evacuations, self.failed_room, self.awaited_headroom) = (0, 0, None);
    }
}

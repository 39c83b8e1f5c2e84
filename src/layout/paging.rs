//! Adding and removing the pages of a layout, and keeping their free space zero.

use super::Layout;
use super::block::{Flags, State};
use super::pages::{FreeSpace, Page, Role};
use crate::Allocation;
use crate::span::Span;

/// Adding and removing pages.
impl Layout {
    /// Adds a page of `size` words, and returns its slot. A standby page counts as empty at once,
    /// and the caller puts any other to use.
    pub fn add_page(&mut self, size: u32, role: Role, buffer: u32) -> u32 {
        let page = self.space.add_page(size, role, buffer);
        if role == Role::Standby {
            self.space.note_empty(page);
        }
        page
    }

    /// Changes what a page is for. Only an open page is searched for holes.
    pub fn set_role(&mut self, page: u32, role: Role) {
        match role {
            Role::Open => self.space.open(page),
            _ => self.space.pages[page].role = role,
        }
    }

    /// Whether any page may be empty.
    #[inline]
    pub fn has_emptied_pages(&self) -> bool {
        !self.space.emptied.is_empty()
    }

    /// The empty pages with their slots.
    pub fn empty_pages(&self) -> impl Iterator<Item = (u32, &Page)> {
        let emptied = self.space.emptied.iter().map(|&slot| (slot, &self.space.pages[slot]));
        emptied.filter(|(_, page)| page.used == 0)
    }

    /// Notes that no recorded command uses the empty pages `now`. One that is already known to be
    /// idle keeps its earlier time, unless `restart` says otherwise. One that `is_large` gets that role.
    pub fn mark_idle(
        &mut self,
        now: u64,
        restart: impl Fn(&Page) -> bool,
        is_large: impl Fn(&Page) -> bool,
    ) {
        for &slot in &self.space.emptied {
            let page = &mut self.space.pages[slot];
            if page.used == 0 && (page.idle_since.is_none() || restart(page)) {
                page.idle_since = Some(now);
                if is_large(page) {
                    page.role = Role::Large;
                }
            }
        }
    }

    /// Offers each empty page to `destroy`, and removes those for which it returns true.
    pub fn remove_empty_pages(&mut self, mut destroy: impl FnMut(&Self, u32) -> bool) {
        let mut emptied = std::mem::take(&mut self.space.emptied);
        emptied.retain(|&slot| {
            let page = &mut self.space.pages[slot];
            page.listed = page.used == 0;
            if !page.listed {
                return false;
            }
            let destroyed = destroy(self, slot);
            if destroyed {
                self.space.remove_page(slot);
            }
            !destroyed
        });
        self.space.emptied = emptied;
    }

    /// Empties a page that turned out not to exist, and adds its allocations to `failed`. Their
    /// handles give `Error::PageFailed` from now on. No block may be reserved.
    pub fn fail_page(&mut self, page: u32, failed: &mut Vec<Allocation>) {
        assert_eq!(self.reserved_size, 0);
        self.space.drain_quick_lists();
        self.release_backlog(usize::MAX);
        self.to_clear.retain(|span| span.buffer != self.space.pages[page].buffer);
        self.pending.retain(|&index| self.space.blocks[index].page != page);
        let blocks: Vec<_> = self.blocks_of(page).map(|(index, block)| (index, *block)).collect();
        for (index, block) in blocks {
            if block.is(State::Live) {
                failed.push(self.handle(index));
                if block.has(Flags::IN_TABLE) {
                    self.freed_from_tables.push(self.handle(index));
                }
                self.freed.add(block.requested());
                let range = self.space.blocks.retire(index);
                self.space.blocks[index].set_state(State::Failed);
                self.space.release(range);
            } else if block.is(State::Pending) {
                self.pending_size -= u64::from(block.size);
                self.space.release(index);
            }
        }
    }
}

/// Keeping free space zero.
impl Layout {
    /// Notes that a range which held data is about to be free.
    #[inline]
    pub(super) fn vacate(&mut self, page: u32, offset: u32, size: u32) {
        let page = &mut self.space.pages[page];
        // A page that is not open is on its way out, so clearing it would be wasted.
        if !matches!(page.free_space, FreeSpace::Fresh | FreeSpace::Dirty)
            && page.role == Role::Open
        {
            self.to_clear.push(Span { buffer: page.buffer, offset, size });
        } else {
            page.free_space = FreeSpace::Dirty;
        }
    }

    /// Sees to it that a new allocation reads as zeros. Returns whether that takes clears.
    pub fn make_zero(&mut self, index: u32) -> bool {
        let new = *self.block(index);
        let page = &mut self.space.pages[new.page];
        let mut cursor = match std::mem::replace(&mut page.free_space, FreeSpace::KeptZero) {
            FreeSpace::Fresh | FreeSpace::KeptZero => return false,
            FreeSpace::Clearing(cursor) => cursor,
            FreeSpace::Dirty => Default::default(),
        };
        // A page of very many blocks is cleared a part at a time, over as many calls as that takes.
        let buffer = page.buffer;
        self.to_clear.push(Span { buffer, offset: new.offset, size: new.size });
        self.space.effort = super::EFFORT_OF_A_CALL;
        let is_done = self.space.walk(new.page, &mut cursor, |space, index| {
            let block = &space.blocks[index];
            if !block.is(State::Live) && !block.is(State::Pending) {
                self.to_clear.push(Span { buffer, offset: block.offset, size: block.size });
            }
            true
        });
        if !is_done {
            self.space.pages[new.page].free_space = FreeSpace::Clearing(cursor);
        }
        true
    }

    /// Hands over the ranges that the operations since the last call need cleared.
    pub fn take_clears(&mut self) -> impl Iterator<Item = Span> {
        self.to_clear.drain(..)
    }
}

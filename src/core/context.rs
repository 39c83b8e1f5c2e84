//! What the pools of a heap share: the backing, the budget, the clock and the stream of relocations.

use super::changes::Changes;
use crate::backing::Backing;
use crate::layout::{Flags, Layout, Page, Relocation, Role};
use crate::planner::Surroundings;
use crate::span::{WORD, bytes};
use crate::{FrameReport, Move, Result};

/// What becomes of the contents of an allocation whose place or size has changed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Contents {
    /// They follow it to its new place.
    Moved,
    /// They follow it by a copy that the caller records, and that alone.
    MovedByCaller,
    /// They stay where they are, and only its size changes.
    Kept,
    /// The caller supplies new ones.
    Replaced,
}

pub(super) struct Context<B> {
    pub backing: B,
    pub budget: u64,
    /// The budget for the planner's own pages. It is higher while a lowered budget is exceeded.
    pub ceiling: u64,
    /// What the pools' `min_bytes` keep of the budget, beyond the pages that those pools have.
    pub withheld: u64,
    /// The bytes of all pages.
    pub reserved: u64,
    /// The bytes of all pages that defragmentation ever created.
    pub created_by_planner: u64,
    /// The heap's one clock: how many frames have ended.
    pub frame: u64,
    pub changes: Changes,
    /// The events other than changes that the caller has not been told of yet.
    pub report: FrameReport,
    /// A dry run works on a copy of the heap, and logs nothing.
    pub is_dry_run: bool,
}

impl<B: Backing> Context<B> {
    pub fn new(backing: B, budget: u64) -> Self {
        Self {
            backing,
            budget,
            ceiling: budget,
            withheld: 0,
            reserved: 0,
            created_by_planner: 0,
            frame: 0,
            changes: Changes::default(),
            report: FrameReport::default(),
            is_dry_run: false,
        }
    }

    /// Takes in one change of an allocation's place or size. Every such change comes through here,
    /// and the copies, the reports, the epoch and the tables all follow from it.
    #[inline(always)]
    pub fn relocated(&mut self, layout: &mut Layout, relocation: Relocation, contents: Contents) {
        layout.epoch += 1;
        let Relocation { index, old } = relocation;
        let new = layout.block(index);
        let volatile = old.has(Flags::VOLATILE)
            && matches!(contents, Contents::Moved | Contents::MovedByCaller);
        if volatile && layout.rules.zeroed {
            self.backing.clear(layout.span(new));
        } else if !volatile && contents == Contents::Moved {
            self.backing.copy(layout.span(&old), layout.span(new));
        }
        let moved = Move {
            allocation: layout.handle(index),
            tag: layout.tag(index),
            size: old.requested(),
            new_size: new.requested(),
            old_page: layout.page_id(old.page),
            old_offset: bytes(old.offset),
            new_page: layout.page_id(new.page),
            new_offset: bytes(new.offset),
            volatile,
        };
        if B::HAS_CONTENTS {
            self.changes.note(layout, moved.allocation, old.has(Flags::IN_TABLE));
        }
        match contents {
            Contents::Replaced if B::HAS_CONTENTS => self.changes.replacements.push(moved),
            // The caller would take it for a copy to make.
            Contents::Replaced => {}
            _ => self.changes.moves.push(moved),
        }
    }

    /// Hands the backing the clears that a layout's latest operations need.
    pub fn list_clears(&mut self, layout: &mut Layout) {
        layout.take_clears().for_each(|span| self.backing.clear(span));
    }

    /// Adds a page of `size` bytes, and returns its slot. If the backing fails, nothing changes.
    pub fn create_page(&mut self, layout: &mut Layout, size: u64, role: Role) -> Result<u32> {
        let size_with_tail = size + layout.rules.tail;
        assert!(size_with_tail <= self.headroom(layout));
        let buffer = self.backing.create_page(layout.id, size_with_tail)?;
        layout.epoch += 1;
        self.reserved += size_with_tail;
        if !self.is_dry_run {
            log::debug!("pool {:?}: created a page of {size} bytes", layout.name());
        }
        self.withheld -= unused_minimum(layout).min(size_with_tail);
        Ok(layout.add_page((size / WORD) as u32, role, buffer))
    }

    /// Destroys the empty pages that are `chosen`.
    pub fn destroy_empty_pages(&mut self, layout: &mut Layout, chosen: impl Fn(&Page) -> bool) {
        let (before, minimum) = (layout.pages().len(), unused_minimum(layout));
        layout.remove_empty_pages(|layout, slot| {
            let page = &layout.pages()[slot];
            let is_chosen = chosen(page);
            if is_chosen {
                let size = bytes(page.size);
                self.backing.destroy_page(page.buffer);
                self.reserved -= size + layout.rules.tail;
                self.report.destroyed_pages.push(layout.page_id(slot));
                if !self.is_dry_run {
                    log::debug!("pool {:?}: released a page of {size} bytes", layout.name());
                }
            }
            is_chosen
        });
        layout.epoch += (before - layout.pages().len()) as u64;
        self.withheld += unused_minimum(layout) - minimum;
        if self.reserved <= self.budget {
            self.ceiling = self.budget;
        }
    }
}

/// The part of a pool's `min_bytes` that it has no pages for.
pub(super) fn unused_minimum(layout: &Layout) -> u64 {
    layout.rules.min_bytes.saturating_sub(layout.reserved_bytes())
}

impl<B: Backing> Surroundings for Context<B> {
    #[inline(always)]
    fn moved(&mut self, layout: &mut Layout, relocation: Relocation) {
        self.relocated(layout, relocation, Contents::Moved);
    }

    fn expect_moves(&mut self, count: usize) {
        self.changes.moves.reserve(count);
    }

    fn headroom(&self, layout: &Layout) -> u64 {
        let usable = self.ceiling.saturating_sub(self.reserved);
        usable
            .saturating_sub(self.withheld - unused_minimum(layout))
            .max(usable.min(unused_minimum(layout)))
    }

    fn add_smaller_page(&mut self, layout: &mut Layout, size: u64, role: Role) -> Result<u32> {
        self.create_page(layout, size, role)
            .inspect(|_| self.created_by_planner += size + layout.rules.tail)
    }

    fn is_ready(&self, buffer: u32) -> bool {
        self.backing.is_confirmed(buffer)
    }

    fn prepare_copies_within(&mut self, buffer: u32) -> Result<bool> {
        self.backing.prepare_copies_within(buffer)
    }
}

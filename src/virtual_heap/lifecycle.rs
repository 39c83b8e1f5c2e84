//! The life of a page: created, kept for a while when empty, destroyed.

use super::backing::Backing;
use super::blocks::{WORD, bytes};
use super::defragmentation::Marks;
use super::pages::{FreeSpace, Page, Role};
use super::pool::PoolState;
use crate::{FrameReport, Result};

/// An empty page outlives this many whole frames, so that a pool that hovers at a page boundary
/// does not create and destroy a buffer in each.
const KEEP_FRAMES: u64 = 4;

/// What the pools of a heap share.
#[derive(Clone)]
pub(super) struct Ledger {
    pub budget: u64,
    /// The bytes of all pages.
    pub reserved: u64,
    /// The bytes of all pages that defragmentation ever created.
    pub replacement_bytes: u64,
    /// How many frames have ended.
    pub frame: u64,
    /// What the caller has not been told yet.
    pub report: FrameReport,
    /// This is a copy made for a dry run, and logs nothing.
    pub rehearsal: bool,
}

impl Ledger {
    pub fn headroom(&self) -> u64 {
        self.budget - self.reserved
    }
}

/// What a pool needs in order to create, destroy or move anything.
pub(super) struct Context<'a> {
    pub ledger: &'a mut Ledger,
    pub backing: &'a mut dyn Backing,
}

/// Which of the idle pages to destroy.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sweep {
    /// Those that take no allocations, or have been kept long enough.
    Expired,
    All,
}

impl PoolState {
    /// Adds a page of `size` bytes, which the budget has room for. If the backing fails, nothing
    /// changes. The caller puts the page to use, or notes that it is empty.
    pub fn create_page(&mut self, size: u64, role: Role, context: &mut Context) -> Result<u32> {
        let buffer = context.backing.create_page(self.id, size)?;
        let space = &mut self.space;
        let words = (size / WORD) as u32;
        let page = space.pages.insert(|key, slot| Page {
            key,
            size: words,
            used: 0,
            role,
            free_space: FreeSpace::Fresh,
            anchor: space.blocks.add_ring(slot, words),
            buffer,
            pinned: 0,
            idle_since: None,
            listed: false,
            marks: Marks::EXEMPT,
        });
        space.file(space.last_block_of(page));
        space.capacity += u64::from(words);
        space.quick.scale_to(space.capacity);
        self.epoch += 1;
        context.ledger.reserved += size;
        if !context.ledger.rehearsal {
            log::debug!("pool {:?}: created a page of {size} bytes", self.name());
        }
        Ok(page)
    }

    /// Destroys an empty page, which the caller takes off the list of emptied ones.
    pub fn destroy_page(&mut self, page: u32, context: &mut Context) {
        let id = self.page_id(page);
        let Page { size, buffer, .. } = self.space.pages[page];
        self.space.remove_page(page);
        self.epoch += 1;
        context.backing.destroy_page(buffer);
        context.ledger.reserved -= bytes(size);
        context.ledger.report.destroyed_pages.push(id);
        if !context.ledger.rehearsal {
            log::debug!("pool {:?}: released a page of {} bytes", self.name(), bytes(size));
        }
    }

    /// Notes that no recorded command uses the empty pages. Only for when a frame has just ended.
    pub fn mark_idle(&mut self, context: &Context) {
        for &page in &self.space.emptied {
            let page = &mut self.space.pages[page];
            // Whoever waits for a page's confirmation must still find it there afterwards.
            let waiting = !context.backing.is_confirmed(page.buffer);
            if page.used == 0 && (page.idle_since.is_none() || waiting) {
                page.idle_since = Some(context.ledger.frame);
            }
        }
    }

    /// The empty pages that no recorded command uses.
    pub fn idle_pages(&self) -> impl Iterator<Item = &Page> {
        let emptied = self.space.emptied.iter().map(|&page| &self.space.pages[page]);
        emptied.filter(|page| page.used == 0 && page.idle_since.is_some())
    }

    pub fn destroy_idle_pages(&mut self, sweep: Sweep, context: &mut Context) {
        let mut emptied = std::mem::take(&mut self.space.emptied);
        emptied.retain(|&slot| {
            let page = &mut self.space.pages[slot];
            if page.used > 0 {
                page.listed = false;
                return false;
            }
            let due = page.idle_since.is_some_and(|since| {
                sweep == Sweep::All
                    || matches!(page.role, Role::Closed | Role::Dedicated)
                    || context.ledger.frame - since >= KEEP_FRAMES
            });
            if due {
                self.destroy_page(slot, context);
            }
            !due
        });
        self.space.emptied = emptied;
    }

    /// Removes a page that turned out not to exist, and marks its allocations as failed.
    #[cfg(feature = "gpu")]
    pub fn fail_page(&mut self, page: u32, context: &mut Context) {
        use super::blocks::{Block, State};

        self.withdraw_plans();
        self.space.drain_quick_lists();
        let blocks = &self.space.blocks;
        self.pending.blocks.retain(|&index| blocks[index].page != page);

        let used = |(index, block): (u32, &Block)| {
            (block.is(State::Live) || block.is(State::Pending)).then_some(index)
        };
        for mut index in self.space.blocks_of(page).filter_map(used).collect::<Vec<_>>() {
            let block = self.space.blocks[index];
            if block.is(State::Live) {
                context.ledger.report.failed_allocations.push(self.handle(index));
                self.freed.add(block.requested());
                let heir = self.space.blocks.retire(index);
                self.space.blocks[index].set_state(State::Failed);
                index = heir;
            } else {
                self.pending.size -= u64::from(block.size);
            }
            self.space.release(index);
        }
        self.space.emptied.retain(|&other| other != page);
        self.destroy_page(page, context);
    }
}

//! The pages of one pool.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};

use slab::Slab;

use super::block::Flags;
use super::blocks::Cursor;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// It takes new allocations.
    Open,
    /// It is being emptied, and takes no allocations.
    Closed,
    /// It is larger than the pages that allocations share, and is empty or holds one of about its size.
    Large,
    /// It belongs to one allocation, and goes with it.
    Dedicated,
    /// It was created to replace a dedicated page, or that of a one-page pool, and waits until the
    /// backing can copy into it.
    Standby,
    /// Another page has taken its place in a one-page pool, but recorded commands may still use it.
    Replaced,
}

/// What the free space of a page holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FreeSpace {
    /// It holds zeros, because no range has been vacated yet.
    Fresh,
    /// It holds zeros, because an allocation needed them and vacated ranges are cleared ever since.
    KeptZero,
    /// Like `KeptZero` below the cursor, and dirty from there on.
    Clearing(Cursor),
    /// It holds old contents. A page that is only ever filled by uploads never pays for a clear.
    Dirty,
}

/// One buffer of a pool. Sizes are in words.
#[derive(Clone, Debug)]
pub(crate) struct Page {
    /// A number that no other page of the pool ever has, unlike its slot.
    pub number: u64,
    pub size: u32,
    /// The size of its live, pending and reserved blocks.
    pub used: u32,
    pub role: Role,
    /// The backing's number for it.
    pub buffer: u32,
    /// How many of its allocations are pinned.
    pub pinned: u32,
    /// How many have [`Flags::BOUND`].
    pub bound: u32,
    /// For an empty page, the time from which no recorded command uses it. The core sets it, and
    /// the layout only forgets it when the page is emptied again.
    pub idle_since: Option<u64>,
    pub(super) free_space: FreeSpace,
    /// The block at which the list of its blocks starts and ends.
    pub(super) sentinel: u32,
    /// Whether it is in the list of pages that have become empty.
    pub(super) listed: bool,
    /// While it is being reopened: how far its free blocks have been put back in their bins.
    pub(super) reopening: Option<Cursor>,
}

impl Page {
    pub(super) fn new(number: u64, size: u32, role: Role, buffer: u32, sentinel: u32) -> Self {
        let free_space = FreeSpace::Fresh;
        let (used, pinned, bound, idle_since, listed) = (0, 0, 0, None, false);
        Self {
            number,
            size,
            used,
            role,
            buffer,
            pinned,
            bound,
            idle_since,
            free_space,
            sentinel,
            listed,
            reopening: None,
        }
    }

    /// Whether allocations can be in it, now or later.
    pub fn is_in_service(&self) -> bool {
        !matches!(self.role, Role::Standby | Role::Replaced)
    }

    /// Adds an allocation with these flags to the page's counts, or takes one off if `change` is -1.
    pub(super) fn count(&mut self, flags: Flags, change: i32) {
        let change = |flag| if flags.contains(flag) { change } else { 0 };
        self.pinned = self.pinned.strict_add_signed(change(Flags::PINNED));
        self.bound = self.bound.strict_add_signed(change(Flags::BOUND));
    }

    pub fn free(&self) -> u32 {
        self.size - self.used
    }
}

/// The pages by slot, which is how blocks name them.
#[derive(Clone, Default)]
pub(crate) struct Pages {
    pages: Slab<Page>,
    /// The slot of each page by its number.
    slots: BTreeMap<u64, u32>,
    /// How many pages there have ever been.
    created: u64,
}

impl Pages {
    /// Adds the page that `make` builds from a number and a slot, and returns the slot.
    pub(super) fn insert(&mut self, make: impl FnOnce(u64, u32) -> Page) -> u32 {
        self.created += 1;
        let page = make(self.created, self.pages.vacant_key() as u32);
        let slot = self.pages.insert(page) as u32;
        self.slots.insert(self.created, slot);
        slot
    }

    pub(super) fn remove(&mut self, slot: u32) {
        self.slots.remove(&self.pages.remove(slot as usize).number);
    }

    /// The slot of the page with this number, if it still exists.
    pub fn slot(&self, number: u64) -> Option<u32> {
        self.slots.get(&number).copied()
    }

    pub fn len(&self) -> usize {
        self.pages.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, &Page)> {
        self.pages.iter().map(|(slot, page)| (slot as u32, page))
    }

    /// The slot of the first page that is `wanted`.
    pub fn find(&self, wanted: impl Fn(&Page) -> bool) -> Option<u32> {
        self.iter().find(|(_, page)| wanted(page)).map(|(slot, _)| slot)
    }
}

impl Index<u32> for Pages {
    type Output = Page;

    #[inline(always)]
    fn index(&self, slot: u32) -> &Page {
        &self.pages[slot as usize]
    }
}

impl IndexMut<u32> for Pages {
    #[inline(always)]
    fn index_mut(&mut self, slot: u32) -> &mut Page {
        &mut self.pages[slot as usize]
    }
}

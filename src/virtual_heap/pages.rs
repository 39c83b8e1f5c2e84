//! The pages of one pool.

use std::ops::{Index, IndexMut};

use slotmap::{Key, SlotMap};

use super::defragmentation::Marks;
use crate::handle::PageKey;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// It takes new allocations.
    Open,
    /// Defragmentation is emptying it.
    Closed,
    /// It belongs to one allocation.
    Dedicated,
    /// It waits for its confirmation, to replace a dedicated page or that of a one-page pool.
    Successor,
}

/// What a page's free space holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FreeSpace {
    /// Zeros, because no range has been vacated yet.
    Fresh,
    /// Zeros, because an allocation needed them, and vacated ranges are cleared ever since.
    KeptZero,
    /// Old contents. A page that is only ever filled by uploads never pays for a clear.
    Dirty,
}

/// Sizes are in words.
#[derive(Clone, Debug)]
pub(super) struct Page {
    pub key: PageKey,
    pub size: u32,
    /// The size of its live, pending and planned blocks.
    pub used: u32,
    pub role: Role,
    pub free_space: FreeSpace,
    /// The block at which its ring starts and ends.
    pub anchor: u32,
    /// The backing's number for it.
    pub buffer: u32,
    /// How many of its allocations are pinned.
    pub pinned: u32,
    /// While it is empty: the first frame in which no recorded command can use it. `None` until
    /// a frame has ended.
    pub idle_since: Option<u64>,
    /// Whether it is in the pool's list of pages that may be empty.
    pub listed: bool,
    pub marks: Marks,
}

impl Page {
    pub fn free(&self) -> u32 {
        self.size - self.used
    }
}

/// The pages by key, and by slot alone, which is all that a block has room for.
///
/// The slotmap issues the keys. The records lie beside it, so that a look-up by slot is one step.
#[derive(Clone, Default)]
pub(super) struct Pages {
    keys: SlotMap<PageKey, ()>,
    records: Vec<Page>,
}

/// The slot number, which the slotmap keeps in the low half of a key.
fn slot_of(key: PageKey) -> u32 {
    key.data().as_ffi() as u32
}

impl Pages {
    pub fn insert(&mut self, make: impl FnOnce(PageKey, u32) -> Page) -> u32 {
        let key = self.keys.insert(());
        let slot = slot_of(key);
        let page = make(key, slot);
        self.records.resize(self.records.len().max(slot as usize + 1), page.clone());
        self[slot] = page;
        slot
    }

    pub fn remove(&mut self, slot: u32) {
        self.keys.remove(self[slot].key);
    }

    /// The slot of a page that still exists.
    pub fn slot(&self, key: PageKey) -> Option<u32> {
        self.keys.contains_key(key).then(|| slot_of(key))
    }

    pub fn len(&self) -> usize {
        self.keys.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, &Page)> {
        self.keys.keys().map(slot_of).map(|slot| (slot, &self[slot]))
    }

    pub fn for_each_mut(&mut self, mut change: impl FnMut(&mut Page)) {
        self.keys.keys().for_each(|key| change(&mut self.records[slot_of(key) as usize]));
    }
}

impl Index<u32> for Pages {
    type Output = Page;

    #[inline]
    fn index(&self, slot: u32) -> &Page {
        &self.records[slot as usize]
    }
}

impl IndexMut<u32> for Pages {
    #[inline]
    fn index_mut(&mut self, slot: u32) -> &mut Page {
        &mut self.records[slot as usize]
    }
}

//! The memory map: a snapshot as a picture. Nothing here needs a browser.

pub mod file;
mod layout;
mod paint;
#[cfg(test)]
mod tests;

pub use layout::{Layout, Metrics, Strip};
pub use paint::paint;
use wgpu_heap::{AllocationSnapshot, PageSnapshot, Snapshot};

/// A snapshot whose pages keep their places when it is replaced by a later one.
pub struct Map {
    pub snapshot: Snapshot,
    /// By pool.
    slots: Vec<Vec<Slot>>,
}

/// The place of a page. It outlasts the page, until a new one takes it.
#[derive(Clone, Copy)]
struct Slot {
    number: u64,
    size: u64,
    /// The page's index in its pool's snapshot.
    page: Option<usize>,
}

/// One byte of a map.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    pub pool: usize,
    pub slot: usize,
    pub offset: u64,
}

/// A range of a page, and what it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Region {
    pub offset: u64,
    pub size: u64,
    pub contents: Contents,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contents {
    Allocation(AllocationSnapshot),
    Pending,
    Hole,
}

impl Map {
    pub fn new(snapshot: Snapshot) -> Self {
        let mut map = Self { snapshot, slots: Vec::new() };
        map.assign_slots();
        map
    }

    pub fn update(&mut self, snapshot: Snapshot) {
        self.snapshot = snapshot;
        self.assign_slots();
    }

    fn assign_slots(&mut self) {
        self.slots.resize_with(self.snapshot.pools.len(), Vec::new);
        for (pool, slots) in self.snapshot.pools.iter().zip(&mut self.slots) {
            slots.iter_mut().for_each(|slot| slot.page = None);
            let mut new = Vec::new();
            for (index, page) in pool.pages.iter().enumerate() {
                match slots.iter_mut().find(|slot| slot.number == page.number) {
                    Some(slot) => slot.page = Some(index),
                    None => {
                        new.push(Slot { number: page.number, size: page.size, page: Some(index) })
                    }
                }
            }
            let mut new = new.into_iter();
            let vacant = slots.iter_mut().filter(|slot| slot.page.is_none());
            vacant.zip(&mut new).for_each(|(slot, page)| *slot = page);
            slots.extend(new);
        }
    }

    /// A byte of the page with this number, even if that page has just been destroyed.
    pub fn address(&self, pool: usize, number: u64, offset: u64) -> Option<Address> {
        let slot = self.slots.get(pool)?.iter().position(|slot| slot.number == number)?;
        Some(Address { pool, slot, offset })
    }

    /// `None` if the page has been destroyed.
    pub fn page(&self, address: Address) -> Option<&PageSnapshot> {
        let index = self.slots[address.pool][address.slot].page?;
        Some(&self.snapshot.pools[address.pool].pages[index])
    }

    pub fn pool_name(&self, pool: usize) -> String {
        self.snapshot.pools[pool].label.clone().unwrap_or_else(|| format!("pool {pool}"))
    }
}

/// The region of `page` that holds the byte at `offset`.
pub fn region_at(page: &PageSnapshot, offset: u64) -> Region {
    let allocation = |index: usize| {
        let &found @ AllocationSnapshot { offset, size, .. } = page.allocations.get(index)?;
        Some(Region { offset, size, contents: Contents::Allocation(found) })
    };
    let pending = |index: usize| {
        let &(offset, size) = page.pending.get(index)?;
        Some(Region { offset, size, contents: Contents::Pending })
    };
    let next_allocation = page.allocations.partition_point(|other| other.offset <= offset);
    let next_pending = page.pending.partition_point(|&(start, _)| start <= offset);
    let before = [
        next_allocation.checked_sub(1).and_then(allocation),
        next_pending.checked_sub(1).and_then(pending),
    ];
    let after = [allocation(next_allocation), pending(next_pending)];
    match before.into_iter().flatten().max_by_key(Region::end) {
        Some(region) if offset < region.end() => region,
        before => {
            let start = before.as_ref().map_or(0, Region::end);
            let end = after.into_iter().flatten().fold(page.size, |end, next| end.min(next.offset));
            Region { offset: start, size: end - start, contents: Contents::Hole }
        }
    }
}

impl Region {
    pub fn end(&self) -> u64 {
        self.offset + self.size
    }
}

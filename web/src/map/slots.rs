//! Giving each page a lasting place, so that the picture stays still as pages come and go.

use wgpu_heap::{PageSnapshot, Snapshot};

/// A snapshot whose pages keep their places when it is replaced by a later one.
pub struct Map {
    pub snapshot: Snapshot,
    /// By pool.
    pub(super) slots: Vec<Vec<Slot>>,
}

/// The place of a page. It outlasts the page, until a new one takes it.
#[derive(Clone, Copy)]
pub(super) struct Slot {
    number: u64,
    pub size: u64,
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

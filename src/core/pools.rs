//! The pools of a heap, by handle.

use std::sync::atomic::{AtomicU32, Ordering};

use super::pool::PoolState;
use crate::{Error, Pool, Result};

const MAX_POOLS: usize = 1 << 12;

#[derive(Clone)]
pub(super) struct Pools {
    /// The number that tells this heap's handles from those of others.
    heap: u32,
    slots: Vec<Option<Box<PoolState>>>,
    /// The handles that the vacant slots will have next.
    vacant: Vec<Pool>,
}

impl Pools {
    pub fn new() -> Self {
        static HEAPS: AtomicU32 = AtomicU32::new(0);
        Self { heap: HEAPS.fetch_add(1, Ordering::Relaxed), slots: Vec::new(), vacant: Vec::new() }
    }

    /// Adds the pool that `make` builds for a new handle. If that fails, nothing changes.
    pub fn insert(&mut self, make: impl FnOnce(Pool) -> Result<PoolState>) -> Result<Pool> {
        let id = match self.vacant.last() {
            Some(&id) => id,
            None if self.slots.len() == MAX_POOLS => {
                return Err(Error::LimitReached {
                    what: "pools in a heap",
                    limit: MAX_POOLS as u64,
                });
            }
            None => Pool::new(self.heap, 0, self.slots.len() as u16),
        };
        let pool = Some(Box::new(make(id)?));
        match self.vacant.pop() {
            Some(_) => self.slots[id.slot()] = pool,
            None => self.slots.push(pool),
        }
        Ok(id)
    }

    pub fn remove(&mut self, id: Pool) -> Result<Box<PoolState>> {
        self.get(id)?;
        // A slot that has run out of generations is never used again.
        if let Some(generation) = id.generation().checked_add(1) {
            self.vacant.push(Pool::new(self.heap, generation, id.slot() as u16));
        }
        self.slots[id.slot()].take().ok_or(Error::StaleHandle)
    }

    #[inline]
    pub fn get(&self, id: Pool) -> Result<&PoolState> {
        match self.slots.get(id.slot()) {
            Some(Some(pool)) if pool.layout.id == id => Ok(pool),
            _ => Err(unknown(self.heap, id)),
        }
    }

    #[inline]
    pub fn get_mut(&mut self, id: Pool) -> Result<&mut PoolState> {
        match self.slots.get_mut(id.slot()) {
            Some(Some(pool)) if pool.layout.id == id => Ok(pool),
            _ => Err(unknown(self.heap, id)),
        }
    }

    pub fn slot_count(&self) -> usize {
        self.slots.len()
    }

    pub fn at_mut(&mut self, slot: usize) -> Option<&mut PoolState> {
        self.slots[slot].as_deref_mut()
    }

    pub fn iter(&self) -> impl Iterator<Item = &PoolState> {
        self.slots.iter().filter_map(Option::as_deref)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut PoolState> {
        self.slots.iter_mut().filter_map(Option::as_deref_mut)
    }

    /// The pool `only`, or all of them.
    pub fn chosen(&mut self, only: Option<Pool>) -> impl Iterator<Item = &mut PoolState> {
        self.iter_mut().filter(move |pool| only.is_none_or(|id| id == pool.layout.id))
    }
}

#[inline]
fn unknown(heap: u32, id: Pool) -> Error {
    match id.heap() == heap {
        true => Error::StaleHandle,
        false => Error::ForeignHandle,
    }
}

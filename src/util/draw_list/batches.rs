//! The draw arguments of all meshes on the host, in one batch for each page.

use std::collections::BTreeMap;
use std::ops::Range;

use fixedbitset::FixedBitSet;
use slab::Slab;

use crate::PageId;
use crate::wgpu::util::DrawIndexedIndirectArgs as Arguments;

/// The draws of the meshes in one page, with no gaps and in no particular order.
pub(super) struct Batch {
    pub page: PageId,
    pub arguments: Vec<Arguments>,
    /// The slot of the mesh that each of the arguments draws.
    slots: Vec<u32>,
    /// The positions whose arguments have changed since they were uploaded.
    pub changed: FixedBitSet,
    /// The entries of the indirect buffer that are set aside for this batch.
    pub room: Range<usize>,
}

/// Where the arguments of a mesh are.
#[derive(Clone, Copy)]
pub(super) struct Place {
    batch: u32,
    position: u32,
}

#[derive(Default)]
pub(super) struct Batches {
    /// None of them is empty.
    batches: Slab<Batch>,
    keys: BTreeMap<PageId, usize>,
    /// The key of the batch that took the last draw, and is likely to take the next.
    last_key: usize,
}

impl Batches {
    pub fn iter(&self) -> impl Iterator<Item = &Batch> {
        self.batches.iter().map(|(_, batch)| batch)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Batch> {
        self.batches.iter_mut().map(|(_, batch)| batch)
    }

    /// Adds the draw of the mesh in a slot.
    #[inline]
    pub fn insert(&mut self, page: PageId, slot: u32, arguments: Arguments) -> Place {
        if self.batches.get(self.last_key).is_none_or(|batch| batch.page != page) {
            self.last_key = *self.keys.entry(page).or_insert_with(|| {
                let (arguments, slots, changed, room) = Default::default();
                self.batches.insert(Batch { page, arguments, slots, changed, room })
            });
        }
        let batch = &mut self.batches[self.last_key];
        let position = batch.slots.len();
        batch.slots.push(slot);
        batch.arguments.push(arguments);
        if batch.changed.len() <= position {
            batch.changed.grow(batch.slots.capacity());
        }
        batch.changed.insert(position);
        Place { batch: self.last_key as u32, position: position as u32 }
    }

    /// Changes a draw where it is, if it is in this page. Returns whether it is.
    #[inline]
    pub fn overwrite(&mut self, place: Place, page: PageId, arguments: Arguments) -> bool {
        let batch = &mut self.batches[place.batch as usize];
        if batch.page == page {
            batch.arguments[place.position as usize] = arguments;
            batch.changed.insert(place.position as usize);
        }
        batch.page == page
    }

    /// Takes a draw out. Returns the slot of the mesh whose draw has taken its place, if one has.
    #[inline]
    pub fn remove(&mut self, place: Place) -> Option<u32> {
        let (batch, position) = (&mut self.batches[place.batch as usize], place.position as usize);
        let (slot, arguments) = batch.slots.pop().zip(batch.arguments.pop())?;
        batch.changed.remove(batch.slots.len());
        if position < batch.slots.len() {
            (batch.slots[position], batch.arguments[position]) = (slot, arguments);
            batch.changed.insert(position);
            return Some(slot);
        }
        if batch.slots.is_empty() {
            self.keys.remove(&self.batches.remove(place.batch as usize).page);
        }
        None
    }
}

impl Batch {
    /// Gives it other entries of the indirect buffer, which hold none of its arguments yet.
    pub fn move_to(&mut self, room: Range<usize>) {
        self.room = room;
        self.changed.insert_range(..self.arguments.len());
    }
}

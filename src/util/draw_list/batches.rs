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
struct Place {
    batch: u32,
    position: u32,
}

/// The place of a slot that has no draw. An `Option` would make the list of places half as long again.
const NOWHERE: Place = Place { batch: u32::MAX, position: 0 };

#[derive(Default)]
pub(super) struct Batches {
    /// None of them is empty.
    batches: Slab<Batch>,
    keys: BTreeMap<PageId, usize>,
    /// The key of the batch that took the last draw, and is likely to take the next.
    last_key: usize,
    /// Indexed by the slot of the mesh.
    places: Vec<Place>,
}

impl Batches {
    pub fn iter(&self) -> impl Iterator<Item = &Batch> {
        self.batches.iter().map(|(_, batch)| batch)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Batch> {
        self.batches.iter_mut().map(|(_, batch)| batch)
    }

    /// The arguments of the mesh in a slot, if it has any.
    #[inline]
    pub fn get(&self, slot: u32) -> Option<Arguments> {
        let place = self.places.get(slot as usize)?;
        Some(self.batches.get(place.batch as usize)?.arguments[place.position as usize])
    }

    /// Gives the mesh in a slot its page and arguments, or with `None` takes it out.
    #[inline]
    pub fn set(&mut self, slot: u32, draw: Option<(PageId, Arguments)>) {
        if self.places.len() <= slot as usize {
            self.places.resize(slot as usize + 1, NOWHERE);
        }
        let place = self.places[slot as usize];
        if let Some(batch) = self.batches.get_mut(place.batch as usize) {
            if let Some((_, arguments)) = draw.filter(|&(page, _)| page == batch.page) {
                return batch.overwrite(place.position, slot, arguments);
            }
            self.remove(place);
        }
        self.places[slot as usize] =
            draw.map_or(NOWHERE, |(page, arguments)| self.push(page, slot, arguments));
    }

    #[inline]
    fn push(&mut self, page: PageId, slot: u32, arguments: Arguments) -> Place {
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

    /// Takes a draw out, and fills its place with the last one of its batch.
    #[inline]
    fn remove(&mut self, place: Place) {
        let batch = &mut self.batches[place.batch as usize];
        let (slot, arguments) =
            batch.slots.pop().zip(batch.arguments.pop()).expect("no batch is empty");
        batch.changed.remove(batch.slots.len());
        if (place.position as usize) < batch.slots.len() {
            batch.overwrite(place.position, slot, arguments);
            self.places[slot as usize] = place;
        } else if batch.slots.is_empty() {
            self.keys.remove(&self.batches.remove(place.batch as usize).page);
        }
    }
}

impl Batch {
    #[inline]
    fn overwrite(&mut self, position: u32, slot: u32, arguments: Arguments) {
        let position = position as usize;
        (self.slots[position], self.arguments[position]) = (slot, arguments);
        self.changed.insert(position);
    }

    /// Gives it other entries of the indirect buffer, which hold none of its arguments yet.
    pub fn move_to(&mut self, room: Range<usize>) {
        self.room = room;
        self.changed.insert_range(..self.arguments.len());
    }
}

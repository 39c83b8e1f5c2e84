//! The draw arguments of all meshes on the host, in one batch for each page.

use std::collections::BTreeMap;
use std::ops::Range;

use fixedbitset::FixedBitSet;

use crate::PageId;
use crate::wgpu::util::DrawIndexedIndirectArgs as Arguments;

/// The draws of the meshes in one page, with no gaps and in no particular order.
#[derive(Default)]
pub(super) struct Batch {
    pub arguments: Vec<Arguments>,
    /// The slot of the mesh that each of the arguments draws.
    slots: Vec<u32>,
    /// The positions whose arguments have changed since they were uploaded.
    pub changed: FixedBitSet,
    /// The entries of the indirect buffer that are set aside for this batch.
    pub room: Range<usize>,
}

#[derive(Default)]
pub(super) struct Batches {
    /// No batch is empty.
    pub by_page: BTreeMap<PageId, Batch>,
    /// For each slot, the page of its mesh and its position in that batch.
    places: Vec<Option<(PageId, u32)>>,
}

impl Batches {
    /// Gives the mesh in a slot its page and arguments, or with `None` takes it out.
    #[inline]
    pub fn set(&mut self, slot: usize, draw: Option<(PageId, Arguments)>) {
        if self.places.len() <= slot {
            self.places.resize(slot + 1, None);
        }
        if let Some((page, position)) = self.places[slot] {
            let batch = self.by_page.get_mut(&page).expect("a mesh's batch exists");
            if let Some((_, arguments)) = draw.filter(|&(new_page, _)| new_page == page) {
                batch.arguments[position as usize] = arguments;
                batch.changed.insert(position as usize);
                return;
            }
            if let Some(successor) = batch.swap_remove(position as usize) {
                self.places[successor as usize] = Some((page, position));
            } else if batch.slots.is_empty() {
                self.by_page.remove(&page);
            }
        }
        self.places[slot] = draw.map(|(page, arguments)| {
            (page, self.by_page.entry(page).or_default().push(slot as u32, arguments))
        });
    }
}

impl Batch {
    /// Returns the position of the new draw.
    fn push(&mut self, slot: u32, arguments: Arguments) -> u32 {
        let position = self.slots.len();
        self.slots.push(slot);
        self.arguments.push(arguments);
        if self.changed.len() <= position {
            self.changed.grow(self.slots.capacity());
        }
        self.changed.insert(position);
        position as u32
    }

    /// Returns the slot of the mesh that has taken the position, unless that was the last.
    fn swap_remove(&mut self, position: usize) -> Option<u32> {
        self.slots.swap_remove(position);
        self.arguments.swap_remove(position);
        self.changed.insert(position);
        self.changed.remove(self.slots.len());
        self.slots.get(position).copied()
    }

    /// Gives it other entries of the indirect buffer, which hold none of its arguments yet.
    pub fn move_to(&mut self, room: Range<usize>) {
        self.room = room;
        self.changed.insert_range(..self.arguments.len());
    }
}

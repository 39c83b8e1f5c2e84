//! An arena as uploads use it.

use super::MemoryArena;
use crate::Result;

/// Bytes packed tightly from a 64-byte boundary on, so that adjacent writes stay adjacent.
///
/// It keeps its arena to itself, as `allocate` relies on reservations being rounded and zeroed.
#[derive(Default)]
pub(crate) struct PackedArena(Option<MemoryArena>);

// SAFETY: an arena is not `Sync` because `allocate` changes it through `&self`. Here, all that
// takes `&self` only reads.
unsafe impl Sync for PackedArena {}

impl PackedArena {
    #[inline]
    pub fn used_bytes(&self) -> usize {
        self.0.as_ref().map_or(0, MemoryArena::used_bytes)
    }

    #[inline]
    pub fn capacity_bytes(&self) -> usize {
        self.0.as_ref().map_or(0, MemoryArena::capacity_bytes)
    }

    /// Reserves `length` bytes, neither rounded nor zeroed. Panics if there is no room.
    #[inline]
    pub fn extend(&mut self, length: usize) -> &mut [u8] {
        let start = self.used_bytes();
        assert!(length <= self.capacity_bytes() - start);
        self.0.iter().for_each(|arena| arena.used.set(start + length));
        &mut self.filled()[start..]
    }

    /// All bytes reserved since the last reset.
    #[inline]
    pub fn filled(&mut self) -> &mut [u8] {
        let Some(arena) = &mut self.0 else {
            return bytemuck::cast_slice_mut::<u32, u8>(&mut []);
        };
        // SAFETY: the bytes lie within the block and are initialised, and `&mut self` shows that
        // no other slice of it is alive.
        unsafe { std::slice::from_raw_parts_mut(arena.start.as_ptr(), arena.used_bytes()) }
    }

    pub fn reset(&mut self) {
        self.0.iter_mut().for_each(MemoryArena::reset);
    }

    /// An arena never grows, so a new one of `capacity` bytes takes over the contents.
    pub fn enlarge(&mut self, capacity: usize) -> Result<()> {
        let mut larger = Self(Some(MemoryArena::new(capacity.div_ceil(size_of::<f32>()))?));
        larger.extend(self.used_bytes()).copy_from_slice(self.filled());
        *self = larger;
        Ok(())
    }
}

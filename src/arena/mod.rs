//! A bump allocator of 64-byte-aligned host memory.

#[cfg(target_os = "linux")]
mod huge_pages;

use std::cell::Cell;
use std::fmt;
use std::ptr::NonNull;

use bytemuck::Pod;

use crate::{Error, Result};

/// A cache line, and the width of the widest SIMD loads.
pub(crate) const ALIGNMENT: usize = 64;

/// How many bytes are zeroed at once, at least. They stay in the first-level cache until used.
const ZERO_AHEAD: usize = 16 << 10;

/// One contiguous block of host memory that hands out zeroed, 64-byte-aligned slices.
///
/// The slices live side by side until [`reset`](Self::reset). The block never grows. Its capacity
/// and each slice round up to 64 bytes. An arena can be sent to another thread, but not shared.
///
/// ```
/// let mut arena = wgpu_heap::MemoryArena::new(1 << 20)?;
/// let positions = arena.allocate_floats(1000)?;
/// let indices = arena.allocate::<u16>(3)?;
/// positions[0] = 1.0;
/// indices.copy_from_slice(&[0, 1, 2]);
/// assert_eq!(arena.used_bytes(), 4032 + 64);
///
/// arena.reset();
/// assert_eq!(arena.allocate_floats(1000)?[0], 0.0);
/// # Ok::<(), wgpu_heap::Error>(())
/// ```
pub struct MemoryArena {
    /// The first of `capacity` initialised bytes, which `_owner` keeps alive and never touches.
    start: NonNull<u8>,
    capacity: usize,
    used: Cell<usize>,
    /// The bytes from `used` up to here are zero.
    zeroed: Cell<usize>,
    /// The bytes from here on were never handed out, so they are still zero.
    dirty: usize,
    huge_pages: bool,
    _owner: Owner,
}

#[expect(dead_code, reason = "the fields are only there to be dropped")]
enum Owner {
    Allocator(Vec<u8>),
    #[cfg(target_os = "linux")]
    Mapping(memmap2::MmapMut),
}

// SAFETY: the arena owns its memory, and every slice of it borrows the arena, so none is left
// behind on the old thread.
unsafe impl Send for MemoryArena {}

impl MemoryArena {
    /// Creates an arena with room for `floats` values of `f32`.
    pub fn new(floats: usize) -> Result<Self> {
        let capacity = rounded_size::<f32>(floats)?;
        // Zeroed memory of ordinary alignment comes from the system untouched, and so costs nothing
        // until it is used.
        let mut memory = bytemuck::allocation::try_zeroed_vec::<u8>(capacity + ALIGNMENT - 1)
            .map_err(|()| Error::HostOutOfMemory { requested: capacity })?;
        let offset = memory.as_ptr().addr().wrapping_neg() % ALIGNMENT;
        let start = NonNull::from(&mut memory[offset..]).cast();
        Ok(Self::on(Owner::Allocator(memory), start, capacity, false))
    }

    /// Like [`new`](Self::new), but asks for 2 MiB pages, which ease the pressure on the TLB.
    ///
    /// On Linux with transparent huge pages, this commits the whole block at once. Where there are
    /// none to be had, the arena has ordinary pages.
    pub fn with_huge_pages(floats: usize) -> Result<Self> {
        #[cfg(target_os = "linux")]
        if floats > 0 {
            let capacity = rounded_size::<f32>(floats)?;
            let (mut mapping, offset, huge) = huge_pages::map(capacity)
                .map_err(|_| Error::HostOutOfMemory { requested: capacity })?;
            let start = NonNull::from(&mut mapping[offset..]).cast();
            return Ok(Self::on(Owner::Mapping(mapping), start, capacity, huge));
        }
        Self::new(floats)
    }

    fn on(owner: Owner, start: NonNull<u8>, capacity: usize, huge_pages: bool) -> Self {
        Self {
            start,
            capacity,
            used: Cell::new(0),
            zeroed: Cell::new(capacity),
            dirty: 0,
            huge_pages,
            _owner: owner,
        }
    }

    /// Reserves `count` floats, all zero.
    #[inline]
    pub fn allocate_floats(&self, count: usize) -> Result<&mut [f32]> {
        self.allocate(count)
    }

    /// Reserves `count` values of any plain type, all zero.
    #[inline]
    #[expect(clippy::mut_from_ref, reason = "each call hands out different bytes")]
    pub fn allocate<T: Pod>(&self, count: usize) -> Result<&mut [T]> {
        let used = self.used.get();
        let skipped = match align_of::<T>() {
            ..=ALIGNMENT => 0,
            alignment => (self.start.addr().get() + used).wrapping_neg() % alignment,
        };
        let requested = rounded_size::<T>(count)? + skipped;
        if requested > self.zeroed.get() - used {
            self.zero_ahead(requested)?;
        }
        self.used.set(used + requested);
        // SAFETY: the range lies within the block, and is aligned for `T`. It lies beyond all that
        // was handed out since the last reset, which needs `&mut self` and so outlasts no slice.
        // Its bytes are initialised, and any bytes are a valid `Pod`.
        Ok(unsafe {
            let first = self.start.add(used + skipped).cast::<T>();
            std::slice::from_raw_parts_mut(first.as_ptr(), count)
        })
    }

    /// Zeroes the next `requested` bytes and some more, since one long fill beats many short ones.
    fn zero_ahead(&self, requested: usize) -> Result<()> {
        let (used, zeroed) = (self.used.get(), self.zeroed.get());
        let remaining = self.capacity - used;
        if requested > remaining {
            return Err(Error::ArenaExhausted { requested, remaining });
        }
        let end = (used + requested).max(zeroed + ZERO_AHEAD).min(self.dirty);
        // SAFETY: `used <= zeroed <= end <= dirty <= capacity`, since `zeroed` is at most `dirty`
        // unless it is the capacity. So the range lies within the block, and beyond every slice.
        unsafe { self.start.add(zeroed).write_bytes(0, end - zeroed) };
        self.zeroed.set(if end == self.dirty { self.capacity } else { end });
        Ok(())
    }

    /// Makes the whole capacity available again.
    pub fn reset(&mut self) {
        self.dirty = self.dirty.max(self.used.take());
        self.zeroed.set(0);
    }

    /// The bytes reserved since the last reset.
    pub fn used_bytes(&self) -> usize {
        self.used.get()
    }

    /// The size of the block.
    pub fn capacity_bytes(&self) -> usize {
        self.capacity
    }

    /// Whether the kernel confirmed, at creation, that huge pages back the whole block.
    pub fn used_huge_pages(&self) -> bool {
        self.huge_pages
    }
}

/// The size of `count` values, rounded up to the alignment.
#[inline]
fn rounded_size<T>(count: usize) -> Result<usize> {
    const MAX_BYTES: usize = isize::MAX as usize - (ALIGNMENT - 1);
    let element_size = size_of::<T>();
    if count > MAX_BYTES.checked_div(element_size).unwrap_or(usize::MAX) {
        return Err(Error::SizeOverflow { count, element_size });
    }
    Ok((count * element_size + ALIGNMENT - 1) & !(ALIGNMENT - 1))
}

impl fmt::Debug for MemoryArena {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("MemoryArena")
            .field("used_bytes", &self.used_bytes())
            .field("capacity_bytes", &self.capacity)
            .field("huge_pages", &self.huge_pages)
            .finish()
    }
}

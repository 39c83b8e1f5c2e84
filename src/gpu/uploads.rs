//! The writes that wait for a flush, and the arena that holds the small ones.

use bytemuck::Pod;

use super::IDLE_FRAMES;
use super::capabilities::Routes;
use super::overlap::{self, Origin, Write};
use crate::arena::{ALIGNMENT, PackedArena};
use crate::span::{Span, WORD, bytes};
use crate::{Error, Result};

const MIN_ARENA_BYTES: usize = 64 << 10;
/// What a write counts as at least, so that the limit bounds the list of writes too.
const MIN_WRITE_BYTES: u64 = 32;
/// Keeps offsets into the arena, and the numbers of staging chunks, small.
const MAX_LIMIT: u64 = 1 << 30;

pub(super) struct Uploads {
    writes: Vec<Write>,
    spare: Vec<Write>,
    /// The bytes of `writes`, and the most that may wait.
    pub staged_bytes: u64,
    pub limit: u64,
    /// The bytes that went past the arena in this frame: those sent, and those in this batch.
    large_sent: u64,
    large_staged: u64,
    pub arena: PackedArena,
    /// The most of the arena that was in use lately, and for how many frames that was tracked.
    peak: usize,
    frames: u64,
}

impl Uploads {
    pub fn new(limit: u64) -> Self {
        Self {
            writes: Vec::new(),
            spare: Vec::new(),
            staged_bytes: 0,
            limit: limit.min(MAX_LIMIT),
            large_sent: 0,
            large_staged: 0,
            arena: PackedArena::default(),
            peak: 0,
            frames: 0,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.writes.is_empty()
    }

    /// Whether `more` bytes would be too many to wait.
    #[inline]
    pub fn exceeds_limit_with(&self, more: u64) -> bool {
        let listed = MIN_WRITE_BYTES * self.writes.len() as u64;
        self.staged_bytes.max(listed).max(self.arena.used_bytes() as u64) + more > self.limit
    }

    /// Whether the batch should be sent now: it exceeds the limit, or waiting would slow it down.
    #[inline]
    pub fn is_due(&self, routes: &Routes) -> bool {
        self.exceeds_limit_with(0)
            || self.staged_bytes >= routes.max_batch
            || self.arena.used_bytes() as u64 > routes.max_arena
            || self.large_staged > routes.head_start.saturating_add(self.large_sent)
    }

    /// Whether the last write ends where `target` starts.
    pub fn ends_at(&self, target: Span) -> bool {
        let end = |last: &Write| (last.buffer, last.offset + last.size);
        self.writes.last().map(end) == Some((target.buffer, target.offset))
    }

    /// Notes a write whose bytes are at `at` words into `origin`.
    #[inline]
    pub fn push(&mut self, target: Span, origin: Origin, at: u32) {
        let Span { buffer, offset, size } = target;
        let order = self.writes.len() as u32;
        overlap::append(&mut self.writes, Write { buffer, offset, size, origin, at, order });
        self.staged_bytes += bytes(size);
        self.large_staged += if origin == Origin::Arena { 0 } else { bytes(size) };
    }

    /// Keeps `data` in the arena, padded with zeros to the size of `target`.
    #[inline]
    pub fn stage(&mut self, target: Span, data: &[u8]) -> Result<()> {
        let length = bytes(target.size) as usize;
        let arena = self.arena_with_room(length)?;
        let at = arena.used_bytes() / WORD as usize;
        let (contents, padding) = arena.extend(length).split_at_mut(data.len());
        contents.copy_from_slice(data);
        if !padding.is_empty() {
            padding.fill(0);
        }
        self.push(target, Origin::Arena, at as u32);
        Ok(())
    }

    /// Reserves a write of zeros in the arena, for the caller to fill. `T` is aligned to 64 bytes
    /// at most.
    pub fn stage_in_place<T: Pod>(&mut self, target: Span, count: usize) -> Result<&mut [T]> {
        let length = bytes(target.size) as usize;
        let arena = self.arena_with_room(length + ALIGNMENT)?;
        arena.extend(arena.used_bytes().wrapping_neg() % ALIGNMENT);
        let at = arena.used_bytes();
        arena.extend(length).fill(0);
        self.push(target, Origin::Arena, (at / WORD as usize) as u32);
        let filled = self.arena.filled();
        Ok(bytemuck::cast_slice_mut(&mut filled[at..at + count * size_of::<T>()]))
    }

    #[inline]
    fn arena_with_room(&mut self, length: usize) -> Result<&mut PackedArena> {
        let (needed, capacity) = (self.arena.used_bytes() + length, self.arena.capacity_bytes());
        if needed > capacity {
            let remaining = capacity - self.arena.used_bytes();
            // One large write in place has overfilled it, and is not worth copying.
            if self.arena.used_bytes() as u64 > self.limit {
                return Err(Error::ArenaExhausted { requested: length, remaining });
            }
            // Doubling stops near the limit, which writes overshoot by a little before they flush.
            let most = self.limit as usize + MIN_ARENA_BYTES;
            self.arena.enlarge((2 * capacity).clamp(MIN_ARENA_BYTES, most).max(needed))?;
        }
        Ok(&mut self.arena)
    }

    /// Hands the batch to `send` as sorted, disjoint writes with the arena's words, unless all of it
    /// is on the queue already, and ends it.
    pub fn drain(&mut self, send: impl FnOnce(&mut [Write], &[u32])) {
        if self.writes.iter().any(|write| write.origin != Origin::Queue) {
            overlap::resolve(&mut self.writes, &mut self.spare);
            send(&mut self.writes, bytemuck::cast_slice(self.arena.filled()));
        }
        self.peak = self.peak.max(self.arena.used_bytes());
        self.arena.reset();
        self.writes.clear();
        self.staged_bytes = 0;
        self.large_sent += std::mem::take(&mut self.large_staged);
    }

    /// Drops the writes to a page that failed.
    pub fn forget(&mut self, buffer: u32) {
        self.writes.retain(|write| write.buffer != buffer);
        for (order, write) in (0..).zip(&mut self.writes) {
            write.order = order;
        }
        if self.is_empty() {
            self.arena.reset();
        }
        self.staged_bytes = self.sizes().map(|(_, size)| size).sum();
    }

    /// The buffer and the bytes of each waiting write.
    pub fn sizes(&self) -> impl Iterator<Item = (u32, u64)> {
        self.writes.iter().map(|write| (write.buffer, bytes(write.size)))
    }

    /// Only for when nothing is waiting.
    pub fn end_frame(&mut self) {
        self.large_sent = 0;
        self.frames += 1;
        if self.frames >= IDLE_FRAMES {
            if self.peak == 0 || self.arena.capacity_bytes() > (4 * self.peak).max(MIN_ARENA_BYTES)
            {
                self.trim();
            }
            (self.peak, self.frames) = (0, 0);
        }
    }

    /// Gives the host memory back, unless writes are waiting.
    pub fn trim(&mut self) {
        if self.is_empty() {
            *self = Self::new(self.limit);
        }
    }
}

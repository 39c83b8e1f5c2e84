//! The list of the writes that wait for a flush, and the bound on its memory.

use super::arena::Arena;
use super::overlap::{self, Write};
use crate::arena::ALIGNMENT;
use crate::gpu::idle::LastUse;
use crate::gpu::transfer::{Backlog, Store};
use crate::span::{Span, bytes};
use crate::{Error, Result};

const MIN_ARENA_BYTES: usize = 64 << 10;
/// Each write counts as at least this many bytes, so that the limit bounds the list too.
const MIN_WRITE_BYTES: u64 = 32;
/// The highest limit, which keeps offsets into the arena and the numbers of staging chunks small.
const MAX_LIMIT: u64 = 1 << 30;

#[derive(Default)]
pub struct Batch {
    pub(super) writes: Vec<Write>,
    pub arena: Arena,
    /// The bytes of all waiting writes.
    pub waiting_bytes: u64,
    /// The most bytes that may wait.
    pub limit: u64,
    /// The bytes of the waiting writes that are not in the arena.
    direct_bytes: u64,
    /// The bytes of such writes that earlier batches of this frame have sent.
    direct_bytes_sent: u64,
    /// When a batch last needed an arena of about the present size.
    pub(super) arena_use: LastUse,
}

impl Batch {
    pub fn new(limit: u64) -> Self {
        Self { limit: limit.min(MAX_LIMIT), ..Self::default() }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.writes.is_empty()
    }

    /// The destination of each waiting write.
    pub fn targets(&self) -> impl DoubleEndedIterator<Item = Span> {
        self.writes.iter().map(|write| write.target)
    }

    /// Whether the last write ends where `target` starts.
    pub fn ends_at(&self, target: Span) -> bool {
        let end = |last: Span| (last.buffer, last.offset + last.size);
        self.targets().next_back().map(end) == Some((target.buffer, target.offset))
    }

    /// Lists a write whose words start at the offset `source` of `store`. `chunk` is the number of
    /// its staging chunk, or 0.
    #[inline]
    pub fn push(&mut self, target: Span, store: Store, chunk: u16, source: u32) {
        let order = self.writes.len() as u32;
        overlap::append(&mut self.writes, Write { target, store, chunk, source, order });
        self.waiting_bytes += bytes(target.size);
        self.direct_bytes += if store == Store::Arena { 0 } else { bytes(target.size) };
    }

    /// Lists a write, and keeps `data` in the arena, padded with zeros to the size of `target`.
    #[inline]
    pub fn push_copy(&mut self, target: Span, data: &[u8]) -> Result<()> {
        self.make_room(bytes(target.size) as usize)?;
        let (source, reserved) = self.arena.extend(target.size);
        let (contents, padding) = reserved.split_at_mut(data.len());
        contents.copy_from_slice(data);
        if !padding.is_empty() {
            padding.fill(0);
        }
        self.push(target, Store::Arena, 0, source);
        Ok(())
    }

    /// Lists a write of zeros, and returns its 64-byte-aligned place in the arena to be filled.
    /// The start of it also goes to each of `copies`.
    pub fn push_zeros(&mut self, target: Span, copies: &[Span]) -> Result<&mut [u8]> {
        self.make_room(bytes(target.size) as usize + ALIGNMENT)?;
        self.arena.align();
        for &span in copies.iter().chain([&target]) {
            self.push(span, Store::Arena, 0, self.arena.words().len() as u32);
        }
        let (_, reserved) = self.arena.extend(target.size);
        reserved.fill(0);
        Ok(reserved)
    }

    #[inline]
    fn make_room(&mut self, length: usize) -> Result<()> {
        let (used, capacity) = (self.arena.used_bytes(), self.arena.capacity_bytes());
        if used + length <= capacity {
            return Ok(());
        }
        // One large write in place has overfilled the arena, and is not worth copying.
        if used as u64 > self.limit {
            return Err(Error::ArenaExhausted { requested: length, remaining: capacity - used });
        }
        // Doubling stops near the limit, which writes overshoot by a little before they are sent.
        let most = self.limit as usize + MIN_ARENA_BYTES;
        self.arena.enlarge((2 * capacity).clamp(MIN_ARENA_BYTES, most).max(used + length))
    }

    /// Starts the next batch.
    pub fn clear(&mut self) {
        let used = self.arena.used_bytes();
        if used > 0 && self.arena.capacity_bytes() <= used.saturating_mul(4).max(MIN_ARENA_BYTES) {
            self.arena_use.set_to_now();
        }
        self.arena.reset();
        self.writes.clear();
        self.waiting_bytes = 0;
        self.direct_bytes_sent += std::mem::take(&mut self.direct_bytes);
    }

    pub fn start_frame(&mut self) {
        self.direct_bytes_sent = 0;
    }

    /// Drops the writes to a page that failed.
    pub fn forget(&mut self, buffer: u32) {
        self.writes.retain(|write| write.target.buffer != buffer);
        for (order, write) in (0..).zip(&mut self.writes) {
            write.order = order;
        }
        if self.is_empty() {
            self.arena.reset();
        }
        self.waiting_bytes = self.targets().map(|target| bytes(target.size)).sum();
    }
}

impl Backlog for Batch {
    #[inline]
    fn total_bytes(&self) -> u64 {
        self.waiting_bytes
    }

    #[inline]
    fn arena_bytes(&self) -> u64 {
        self.arena.used_bytes() as u64
    }

    #[inline]
    fn growth_bytes(&self) -> u64 {
        self.direct_bytes.saturating_sub(self.direct_bytes_sent)
    }

    #[inline]
    fn exceeds_limit_with(&self, more: u64) -> bool {
        let listed = MIN_WRITE_BYTES * self.writes.len() as u64;
        self.waiting_bytes.max(listed).max(self.arena_bytes()) + more > self.limit
    }
}

//! Writes, from the call that makes them to the transfer that lands them.
//!
//! A write waits in the [`batch`], with its bytes wherever the routes choose. A flush resolves the
//! batch to disjoint ranges in [`overlap`], and hands those to the transfer.

mod arena;
mod batch;
mod overlap;

use std::borrow::Cow;

use batch::Batch;
use overlap::Write;

use super::pages::{PageBuffer, PageBuffers};
use super::transfer::{Recorder, Region, Routes, Source, Store, Transfer};
use crate::span::{Span, WORD, bytes};

/// The most that one `write_buffer` takes, as wgpu or the browser stages all of it at once.
const MAX_QUEUE_WRITE_BYTES: u64 = 64 << 20;

#[derive(Default)]
pub(super) struct Uploads {
    pub batch: Batch,
    // The other fields are empty between flushes, and are kept for their capacity.
    spare_writes: Vec<Write>,
    /// The regions of one page whose words are in the arena.
    regions: Vec<Region>,
    /// The words of writes that are neighbours in a page, but not in the arena.
    joined_words: Vec<u32>,
    joined_regions: Vec<Region>,
}

impl Uploads {
    pub fn new(limit: u64) -> Self {
        Self { batch: Batch::new(limit), ..Self::default() }
    }

    /// Whether the waiting writes should be sent now.
    #[inline]
    pub fn is_due(&self, transfer: &Transfer) -> bool {
        transfer.routes.is_due(&self.batch)
    }

    /// Adds a write to the batch: `data`, padded with zeros to the size of `target`.
    #[inline]
    pub fn write(
        &mut self,
        target: Span,
        data: &[u8],
        pages: &PageBuffers,
        transfer: &mut Transfer,
    ) {
        let (size, batch) = (bytes(target.size), &self.batch);
        let store = || {
            let (page, staging) = (&pages[target.buffer], transfer.recorder.staging.is_available());
            transfer.routes.store(size, page, staging, batch.ends_at(target), batch)
        };
        let waits_in_arena = transfer.routes.is_small(size) || store() == Store::Arena;
        if size > 0 && !(waits_in_arena && self.batch.push_copy(target, data).is_ok()) {
            self.write_directly(target, data, pages, transfer);
        }
    }

    /// Copies a write straight to staging, or else to the queue, a piece at a time.
    fn write_directly(
        &mut self,
        mut target: Span,
        mut data: &[u8],
        pages: &PageBuffers,
        transfer: &mut Transfer,
    ) {
        let page = &pages[target.buffer];
        loop {
            let mut staged = None;
            if Routes::direct_store(page, transfer.recorder.staging.is_available())
                == Store::Staging
            {
                staged = transfer.recorder.stage(data, bytes(target.size));
                if staged.is_none() && transfer.recorder.submit_frees_staging() {
                    self.submit(pages, transfer);
                    staged = transfer.recorder.stage(data, bytes(target.size));
                }
            }
            let (store, chunk, source, size) = match staged {
                Some(staged) => (Store::Staging, staged.buffer as u16, staged.offset, staged.size),
                None => {
                    (Store::Queue, 0, 0, queue_piece(&mut transfer.recorder, page, target, data))
                }
            };
            self.batch.push(Span { size, ..target }, store, chunk, source);
            if size == target.size {
                return;
            }
            (target.offset, target.size) = (target.offset + size, target.size - size);
            data = data.get(bytes(size) as usize..).unwrap_or_default();
            if self.is_due(transfer) {
                self.submit(pages, transfer);
            }
        }
    }

    fn submit(&mut self, pages: &PageBuffers, transfer: &mut Transfer) {
        self.record(pages, transfer);
        transfer.recorder.submit();
    }

    /// Records the commands that land the waiting writes, and starts a new batch.
    #[inline]
    pub fn record(&mut self, pages: &PageBuffers, transfer: &mut Transfer) {
        if self.batch.is_empty() {
            return;
        }
        if self.batch.writes.iter().any(|write| write.store != Store::Queue) {
            overlap::resolve(&mut self.batch.writes, &mut self.spare_writes);
            self.stage_whole_arena(pages, transfer);
            // Staged writes come first, because the others may submit, which gives the chunks away.
            self.record_staged_writes(pages, &mut transfer.recorder);
            self.record_arena_writes(pages, transfer);
        }
        self.batch.clear();
    }

    /// If the routes say so, stages the arena in one piece for the writes that each take a command.
    fn stage_whole_arena(&mut self, pages: &PageBuffers, transfer: &mut Transfer) {
        let (writes, arena) =
            (&mut self.batch.writes, bytemuck::cast_slice(self.batch.arena.words()));
        let is_alone = |run: &[Write]| {
            matches!(run, [write] if write.store == Store::Arena
                && pages[write.target.buffer].is_confirmed())
        };
        let count = || writes.chunk_by(joins).filter(|run| is_alone(run)).count() as u64;
        let Recorder { staging, factory, .. } = &mut transfer.recorder;
        if transfer.routes.stages_whole_arena(size_of_val(arena) as u64, count)
            && let Some(staged) = staging.write_unbroken(factory, arena)
        {
            for run in writes.chunk_by_mut(joins).filter(|run| is_alone(run)) {
                let write = &mut run[0];
                // The arena may be longer than any chunk that could be had.
                if write.source + write.target.size <= staged.size {
                    (write.store, write.chunk) = (Store::Staging, staged.buffer as u16);
                    write.source += staged.offset;
                }
            }
        }
    }

    fn record_staged_writes(&self, pages: &PageBuffers, recorder: &mut Recorder) {
        let runs = self.batch.writes.chunk_by(Write::continues_with);
        for run in runs.filter(|run| run[0].store == Store::Staging) {
            let Write { target, chunk, source, .. } = run[0];
            let size = (run[run.len() - 1].end() - run[0].start()) as u32;
            let staged = Span { buffer: chunk.into(), offset: source, size };
            recorder.copy_staged(staged, &pages[target.buffer].checked.raw, bytes(target.offset));
        }
    }

    fn record_arena_writes(&mut self, pages: &PageBuffers, transfer: &mut Transfer) {
        let Self { batch, regions, joined_words, joined_regions, .. } = self;
        let arena = batch.arena.words();
        for writes in batch.writes.chunk_by(|low, high| low.target.buffer == high.target.buffer) {
            for run in writes.chunk_by(joins).filter(|run| run[0].store == Store::Arena) {
                if let [write] = run {
                    regions.push(write.region());
                    continue;
                }
                let source = joined_words.len() as u32;
                for write in run {
                    joined_words.extend_from_slice(write.region().words_in(arena));
                }
                let size = joined_words.len() as u32 - source;
                joined_regions.push(Region { source, size, ..run[0].region() });
            }
            let page = &pages[writes[0].target.buffer];
            transfer.record(Source::Host(arena), page, regions);
            transfer.record(Source::Host(joined_words), page, joined_regions);
            joined_words.clear();
        }
    }

    /// Releases an arena that has long been unused, or far too large.
    pub fn end_frame(&mut self, frame: u64) {
        self.batch.start_frame();
        if self.batch.arena_use.is_idle_after(frame) {
            self.trim();
        }
    }

    /// Gives the host memory back, unless writes are waiting.
    pub fn trim(&mut self) {
        if self.batch.is_empty() {
            *self = Self::new(self.batch.limit);
        }
    }
}

/// Whether two writes are neighbours that are copied together on the host.
fn joins(low: &Write, high: &Write) -> bool {
    low.is_followed_by(high) && Routes::joins(bytes(low.target.size.max(high.target.size)))
}

/// Puts the start of a write on the queue, and returns its size in words. That is a bounded piece
/// of `data`, or else its last bytes with the zeros that pad them to `target`.
fn queue_piece(recorder: &mut Recorder, page: &PageBuffer, target: Span, data: &[u8]) -> u32 {
    let _ignored = (!page.is_confirmed()).then(|| recorder.factory.device.ignore_errors());
    let whole_words = (data.len() as u64 / WORD * WORD).min(MAX_QUEUE_WRITE_BYTES);
    let mut piece = Cow::from(&data[..whole_words as usize]);
    if piece.is_empty() {
        piece = data.into();
        piece.to_mut().resize(bytes(target.size) as usize, 0);
    }
    recorder.write_buffer(&page.checked.raw, bytes(target.offset), &piece);
    (piece.len() as u64 / WORD) as u32
}

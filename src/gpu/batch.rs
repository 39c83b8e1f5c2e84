//! Turning the listed writes, copies and clears into merged ranges for the transfer engine.

use super::overlap::{Origin, Write};
use super::pages::PageBuffers;
use super::scatter::Range;
use super::transfer::{Source, Transfer};
use crate::span::{Span, WORD, bytes};

/// What a command, and a call that stages bytes, cost: as much as copying this many on the host.
const COMMAND_BYTES: u64 = 8 << 10;
const STAGING_CALL_BYTES: u64 = 1 << 10;

/// A move of words, which goes through scratch if `from` and `to` are the same buffer.
#[derive(Clone, Copy)]
struct Copy {
    from: u32,
    to: u32,
    range: Range,
}

#[derive(Default)]
pub(super) struct Batch {
    copies: Vec<Copy>,
    clears: Vec<Span>,
    /// For reuse: the ranges of one transfer, and a second list for the way back from scratch.
    ranges: Vec<Range>,
    returns: Vec<Range>,
    /// For reuse: the words of adjacent writes that are not adjacent in the arena.
    joined: Vec<u32>,
}

/// Extends `last` by `next` if that carries on from it at both ends.
fn merge(last: &mut Range, next: Range) -> bool {
    let adjacent = last.origin + last.size == next.origin && last.place + last.size == next.place;
    last.size += if adjacent { next.size } else { 0 };
    adjacent
}

fn append(ranges: &mut Vec<Range>, range: Range) {
    if !ranges.last_mut().is_some_and(|last| merge(last, range)) {
        ranges.push(range);
    }
}

/// Whether two writes are neighbours that are worth copying together on the host.
fn joins(low: &Write, high: &Write) -> bool {
    low.end() == high.start()
        && low.origin == high.origin
        && bytes(low.size.max(high.size)) <= COMMAND_BYTES
}

/// Stages the arena in one piece, for the writes that will each take a command, if that is cheaper
/// than staging them one by one.
fn stage_whole(writes: &mut [Write], arena: &[u32], pages: &PageBuffers, transfer: &mut Transfer) {
    let is_lone = |run: &[Write]| {
        run.len() == 1 && run[0].origin == Origin::Arena && pages[run[0].buffer].is_confirmed()
    };
    let length = size_of_val(arena) as u64;
    let lone = writes.chunk_by(joins).filter(|run| is_lone(run)).count() as u64;
    if lone * STAGING_CALL_BYTES <= length {
        return;
    }
    let Transfer { staging, factory, .. } = transfer;
    let Some(staged) = staging.write_unbroken(factory, bytemuck::cast_slice(arena)) else { return };
    for run in writes.chunk_by_mut(joins) {
        // The arena may be longer than any chunk that could be had.
        if is_lone(run) && bytes(run[0].at + run[0].size) <= staged.length {
            run[0].origin = Origin::Chunk(staged.chunk as u16);
            run[0].at += (staged.offset / WORD) as u32;
        }
    }
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.copies.is_empty() && self.clears.is_empty()
    }

    pub fn copy(&mut self, from: Span, to: Span) {
        let range = Range { origin: from.offset, place: to.offset, size: from.size };
        let (from, to) = (from.buffer, to.buffer);
        let last = self.copies.last_mut().filter(|last| (last.from, last.to) == (from, to));
        if !last.is_some_and(|last| merge(&mut last.range, range)) {
            self.copies.push(Copy { from, to, range });
        }
    }

    pub fn clear(&mut self, span: Span) {
        self.clears.push(span);
    }

    /// Sends sorted, disjoint writes.
    pub fn send_writes(
        &mut self,
        writes: &mut [Write],
        arena: &[u32],
        pages: &PageBuffers,
        transfer: &mut Transfer,
    ) {
        if !transfer.capabilities.compute {
            stage_whole(writes, arena, pages, transfer);
        }
        // These come first, because the submits that the others may cause give the chunks away.
        for run in writes.chunk_by(Write::continues_with) {
            if let Origin::Chunk(chunk) = run[0].origin {
                let Write { buffer, offset, at, .. } = run[0];
                let size = run[run.len() - 1].end() - run[0].start();
                let buffer = &pages[buffer].checked.raw;
                transfer.copy_staged(chunk.into(), bytes(at), buffer, bytes(offset), size * WORD);
            }
        }

        for writes in writes.chunk_by(|low, high| low.buffer == high.buffer) {
            for run in writes.chunk_by(joins).filter(|run| run[0].origin == Origin::Arena) {
                let Write { offset: place, size, at, .. } = run[0];
                if run.len() == 1 {
                    self.ranges.push(Range { origin: at, place, size });
                    continue;
                }
                let origin = self.joined.len() as u32;
                for write in run {
                    self.joined
                        .extend_from_slice(&arena[write.at as usize..][..write.size as usize]);
                }
                self.returns.push(Range { origin, place, size: self.joined.len() as u32 - origin });
            }
            let target = &pages[writes[0].buffer];
            transfer.transfer(Source::Host(arena), target, &self.ranges);
            transfer.transfer(Source::Host(&self.joined), target, &self.returns);
            self.ranges.clear();
            self.returns.clear();
            self.joined.clear();
        }
    }

    /// Sends the listed copies, and then the listed clears.
    pub fn send(&mut self, pages: &PageBuffers, transfer: &mut Transfer) {
        let mut copies = std::mem::take(&mut self.copies);
        // A stable sort, as the copies within one buffer must keep their order.
        copies.sort_by_key(|copy| (copy.from, copy.to));
        for group in copies.chunk_by(|low, high| (low.from, low.to) == (high.from, high.to)) {
            let Copy { from, to, .. } = group[0];
            if from == to {
                self.bounce(group, pages, transfer);
            } else {
                group.iter().for_each(|copy| append(&mut self.ranges, copy.range));
                transfer.transfer(Source::Buffer(&pages[from]), &pages[to], &self.ranges);
                self.ranges.clear();
            }
        }
        copies.clear();
        self.copies = copies;

        self.clears
            .sort_unstable_by_key(|span| (u64::from(span.buffer) << 32) + u64::from(span.offset));
        for group in self.clears.chunk_by(|low, high| low.buffer == high.buffer) {
            for &Span { offset, size, .. } in group {
                append(&mut self.ranges, Range { origin: offset, place: offset, size });
            }
            transfer.transfer(Source::Zeros, &pages[group[0].buffer], &self.ranges);
            self.ranges.clear();
        }
        self.clears.clear();
    }

    /// Makes copies within one buffer, which wgpu refuses, a scratchful at a time. Each goes to a
    /// lower offset or a separate range, so none overwrites what a later one has yet to read.
    fn bounce(&mut self, copies: &[Copy], pages: &PageBuffers, transfer: &mut Transfer) {
        let page = &pages[copies[0].from];
        let scratch = &pages[pages.scratch_for(copies[0].from)];
        let capacity = (scratch.checked.raw.size() / WORD) as u32;
        let mut filled = 0;
        for (number, copy) in copies.iter().enumerate() {
            let mut rest = copy.range;
            while rest.size > 0 {
                let size = rest.size.min(capacity - filled);
                append(&mut self.ranges, Range { origin: rest.origin, place: filled, size });
                append(&mut self.returns, Range { origin: filled, place: rest.place, size });
                rest = Range {
                    origin: rest.origin + size,
                    place: rest.place + size,
                    size: rest.size - size,
                };
                filled += size;
                if filled == capacity || number + 1 == copies.len() {
                    transfer.transfer(Source::Buffer(page), scratch, &self.ranges);
                    transfer.transfer(Source::Buffer(scratch), page, &self.returns);
                    self.ranges.clear();
                    self.returns.clear();
                    filled = 0;
                }
            }
        }
    }
}

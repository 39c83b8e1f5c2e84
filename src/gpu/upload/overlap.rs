//! Resolving a batch of writes to disjoint ranges, the last writer winning.
//!
//! Disjoint ranges can take different routes, and land in any order.

use std::collections::BinaryHeap;

use crate::gpu::transfer::{Region, Store};
use crate::span::Span;

/// A write that waits for a flush. One that is already on the queue is listed only because it hides
/// the earlier writes beneath it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Write {
    pub target: Span,
    pub store: Store,
    /// The number of its staging chunk, or 0 in another store.
    pub chunk: u16,
    /// The offset of its words in the arena or the chunk.
    pub source: u32,
    /// Later writes have higher numbers.
    pub order: u32,
}

impl Write {
    /// Where it starts, across all buffers.
    #[inline]
    pub fn start(&self) -> u64 {
        (u64::from(self.target.buffer) << 32) + u64::from(self.target.offset)
    }

    #[inline]
    pub fn end(&self) -> u64 {
        self.start() + u64::from(self.target.size)
    }

    /// Whether `next` starts where this write ends, and waits in the same memory.
    #[inline]
    pub fn is_followed_by(&self, next: &Self) -> bool {
        self.end() == next.start() && (self.store, self.chunk) == (next.store, next.chunk)
    }

    /// Whether `next` also follows this write in that memory, so that one copy can serve both.
    #[inline]
    pub fn continues_with(&self, next: &Self) -> bool {
        self.is_followed_by(next) && self.source + self.target.size == next.source
    }

    #[inline]
    pub fn region(&self) -> Region {
        Region { source: self.source, target: self.target.offset, size: self.target.size }
    }

    fn part(&self, start: u64, end: u64) -> Self {
        let (skipped, size) = ((start - self.start()) as u32, (end - start) as u32);
        let target = Span { offset: self.target.offset + skipped, size, ..self.target };
        Self { target, source: self.source + skipped, ..*self }
    }
}

/// Sorts `writes` by target, and cuts away all that a later write covers. `spare` is working memory.
pub(super) fn resolve(writes: &mut Vec<Write>, spare: &mut Vec<Write>) {
    let is_resolved = |writes: &[Write]| writes.is_sorted_by(|low, high| low.end() <= high.start());
    if is_resolved(writes) {
        return;
    }
    radsort::sort_by_key(writes, Write::start);
    if is_resolved(writes) {
        return;
    }
    std::mem::swap(writes, spare);
    writes.clear();
    // The writes that have started at or before `position`, the latest on top.
    let mut open = BinaryHeap::new();
    let mut position = 0;
    for next in 0..=spare.len() {
        let next_start = spare.get(next).map_or(u64::MAX, Write::start);
        while let Some(&(_, top)) = open.peek().filter(|_| position < next_start) {
            let winner: &Write = &spare[top];
            let end = winner.end().min(next_start);
            if position < end {
                append(writes, winner.part(position, end));
                position = end;
            } else {
                open.pop();
            }
        }
        position = next_start;
        open.extend(spare.get(next).map(|write| (write.order, next)));
    }
}

/// Adds a write, as part of the last one if it continues that.
#[inline]
pub(super) fn append(writes: &mut Vec<Write>, write: Write) {
    match writes.last_mut() {
        Some(last) if last.continues_with(&write) => last.target.size += write.target.size,
        _ => writes.push(write),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    /// For each word written, where its value comes from if the writes land in list order.
    fn outcome(writes: &[Write]) -> BTreeMap<(u32, u32), (Store, u32)> {
        let words = |write: &Write| {
            let Write { target: Span { buffer, offset, size }, store, source, .. } = *write;
            (0..size).map(move |word| ((buffer, offset + word), (store, source + word)))
        };
        let mut outcome = BTreeMap::new();
        outcome.extend(writes.iter().flat_map(words));
        outcome
    }

    fn write(offset: u32, size: u32, source: u32, order: u32) -> Write {
        let target = Span { buffer: 0, offset, size };
        Write { target, store: Store::Arena, chunk: 0, source, order }
    }

    #[test]
    fn the_last_writer_wins_every_word() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let mut writes: Vec<Write> = (0..random.u32(0..12))
                .map(|order| {
                    let mut write =
                        write(random.u32(0..30), random.u32(1..12), random.u32(0..20), order);
                    write.target.buffer = random.u32(0..2);
                    write.store = [Store::Arena, Store::Staging, Store::Queue][random.usize(0..3)];
                    write
                })
                .collect();
            let expected = outcome(&writes);
            resolve(&mut writes, &mut Vec::new());
            assert_eq!(outcome(&writes), expected);
            assert!(writes.iter().all(|write| write.target.size > 0));
            assert!(writes.windows(2).all(|pair| pair[0].end() <= pair[1].start()));
        }
    }

    #[test]
    fn a_write_that_hides_others_stays_in_one_piece() {
        let mut writes = vec![write(4, 2, 0, 0), write(10, 2, 2, 1), write(0, 20, 4, 2)];
        resolve(&mut writes, &mut Vec::new());
        assert_eq!(writes, [write(0, 20, 4, 2)]);
    }
}

//! Resolving a batch of writes to disjoint ranges, the last writer winning.
//!
//! Disjoint ranges can take different routes, and land in any order.

use std::collections::BinaryHeap;

/// Where the bytes of a write are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    Arena,
    /// In this staging chunk.
    Chunk(u16),
    /// Already on the queue. The write only hides the earlier ones beneath it.
    Queue,
}

/// Offsets and sizes are in words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Write {
    pub buffer: u32,
    pub offset: u32,
    pub size: u32,
    pub origin: Origin,
    /// The offset of its bytes in the origin.
    pub at: u32,
    /// Later writes have higher numbers.
    pub order: u32,
}

impl Write {
    /// Where it starts, across all buffers.
    #[inline]
    pub fn start(&self) -> u64 {
        (u64::from(self.buffer) << 32) + u64::from(self.offset)
    }

    #[inline]
    pub fn end(&self) -> u64 {
        self.start() + u64::from(self.size)
    }

    /// Whether `next` carries on from this write, both where it goes and where it comes from.
    #[inline]
    pub fn continues_with(&self, next: &Self) -> bool {
        self.end() == next.start() && self.origin == next.origin && self.at + self.size == next.at
    }

    fn part(&self, start: u64, end: u64) -> Self {
        let skipped = (start - self.start()) as u32;
        Self {
            offset: self.offset + skipped,
            size: (end - start) as u32,
            at: self.at + skipped,
            ..*self
        }
    }
}

/// Sorts `writes` by place, and cuts away all that a later write covers. `spare` is for reuse.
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
        Some(last) if last.continues_with(&write) => last.size += write.size,
        _ => writes.push(write),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    /// For each word written, where its value comes from if the writes land in list order.
    fn outcome(writes: &[Write]) -> BTreeMap<(u32, u32), (Origin, u32)> {
        let words = |write: &Write| {
            let Write { buffer, offset, size, origin, at, .. } = *write;
            (0..size).map(move |word| ((buffer, offset + word), (origin, at + word)))
        };
        let mut outcome = BTreeMap::new();
        outcome.extend(writes.iter().flat_map(words));
        outcome
    }

    fn write(offset: u32, size: u32, at: u32, order: u32) -> Write {
        Write { buffer: 0, offset, size, origin: Origin::Arena, at, order }
    }

    #[test]
    fn the_last_writer_wins_every_word() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let mut writes: Vec<Write> = (0..random.u32(0..12))
                .map(|order| Write {
                    buffer: random.u32(0..2),
                    origin: [Origin::Arena, Origin::Chunk(0), Origin::Queue][random.usize(0..3)],
                    ..write(random.u32(0..30), random.u32(1..12), random.u32(0..20), order)
                })
                .collect();
            let expected = outcome(&writes);
            resolve(&mut writes, &mut Vec::new());
            assert_eq!(outcome(&writes), expected);
            assert!(writes.iter().all(|write| write.size > 0));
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

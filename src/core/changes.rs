//! The changes of place and size that callers and tables have yet to learn of.

use std::collections::VecDeque;

use super::pools::Pools;
use crate::layout::Layout;
use crate::{Allocation, Move};

/// A pool's log keeps this many changes, plus one for every four allocations. A reader who has
/// missed more loses little by looking at every allocation instead.
const MIN_LOG_LENGTH: u64 = 4096;

#[derive(Default)]
pub(super) struct Changes {
    /// The changes that the present call has made.
    pub moves: Vec<Move>,
    /// The changes that `replace` has made since the last report, oldest first.
    pub replacements: Vec<Move>,
    /// How many of those were left after they were last pruned.
    pruned_length: usize,
    /// The changed allocations whose table entries are out of date.
    pub for_tables: Vec<Allocation>,
    /// The latest changes of each pool, by its slot.
    logs: Vec<Log>,
}

#[derive(Clone, Default)]
struct Log {
    /// The epoch that each change led to, and the index and stamp of its allocation.
    entries: VecDeque<(u64, u32, u32)>,
    /// The epoch of the last entry that was dropped.
    dropped: u64,
}

impl Changes {
    #[inline]
    pub fn note(&mut self, layout: &Layout, allocation: Allocation, is_in_table: bool) {
        self.for_tables.extend(is_in_table.then_some(allocation));
        let slot = layout.id.slot();
        if self.logs.len() <= slot {
            self.logs.resize(slot + 1, Log::default());
        }
        let log = &mut self.logs[slot];
        if log.entries.len() as u64 >= MIN_LOG_LENGTH + layout.allocation_count() / 4 {
            log.dropped = log.entries.pop_front().map_or(0, |(epoch, ..)| epoch);
        }
        log.entries.push_back((layout.epoch, allocation.index, allocation.stamp));
    }

    /// The live allocations of a pool that have changed since `epoch`, if the log reaches that far.
    #[cfg(feature = "gpu")]
    pub fn since(&self, layout: &Layout, epoch: u64) -> Option<impl Iterator<Item = Allocation>> {
        static EMPTY: Log = Log { entries: VecDeque::new(), dropped: 0 };
        let log = self.logs.get(layout.id.slot()).unwrap_or(&EMPTY);
        let entries = log.entries.range(log.entries.partition_point(|entry| entry.0 <= epoch)..);
        let handles =
            entries.map(|&(_, index, stamp)| Allocation { pool: layout.id, index, stamp });
        (epoch >= log.dropped).then(|| handles.filter(|&handle| layout.resolve(handle).is_ok()))
    }

    pub fn forget_log(&mut self, layout: &Layout) {
        if let Some(log) = self.logs.get_mut(layout.id.slot()) {
            *log = Log::default();
        }
    }

    /// Keeps the list of replacements bounded for a caller who takes no reports.
    pub fn bound_replacements(&mut self, pools: &Pools) {
        if self.replacements.len() > 2 * self.pruned_length + MIN_LOG_LENGTH as usize {
            self.prune(pools);
        }
    }

    /// Takes the latest change of each live allocation that has one.
    #[inline]
    pub fn take(&mut self, pools: &Pools) -> Vec<Move> {
        if !self.replacements.is_empty() {
            self.prune(pools);
            for moved in &self.moves {
                let same =
                    self.replacements.binary_search_by_key(&moved.allocation, |one| one.allocation);
                // No allocation is at this offset, so the entry is dropped below.
                same.into_iter().for_each(|at| self.replacements[at].new_offset = u64::MAX);
            }
            self.moves.extend(self.replacements.drain(..).filter(|one| one.new_offset != u64::MAX));
            self.pruned_length = 0;
        }
        std::mem::take(&mut self.moves)
    }

    /// Sorts the replacements by allocation, and keeps the last of each that is still live.
    fn prune(&mut self, pools: &Pools) {
        self.replacements.reverse();
        self.replacements.sort_by_key(|replacement| replacement.allocation);
        self.replacements.dedup_by_key(|replacement| replacement.allocation);
        self.replacements.retain_mut(|Move { allocation, tag, .. }| {
            let layout = pools.get(allocation.pool).map(|pool| &pool.layout);
            let layout = layout.ok().filter(|layout| layout.resolve(*allocation).is_ok());
            layout.map(|layout| *tag = layout.tag(allocation.index)).is_some()
        });
        self.pruned_length = self.replacements.len();
    }
}

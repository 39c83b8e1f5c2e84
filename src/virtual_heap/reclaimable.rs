//! What a refusal for want of budget says could be recovered.

use super::VirtualHeap;
use super::blocks::bytes;
use super::pool::PoolState;
use crate::{DefragmentationDescriptor, Error, Pool};

/// With more allocations than this, a dry run is too slow to repeat for each refusal of a frame.
const MAX_ALLOCATIONS_TO_REHEARSE_OFTEN: u64 = 4096;

/// The state of a heap, as far as it decides whether a dry run's figure still holds.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Version {
    /// These change with whatever could make the figure wrong by more than what was allocated.
    frame: u64,
    reserved: u64,
    edits: u64,
    /// These change with each allocation and free, and with what a refused one tidies up.
    changes: u64,
    allocated_bytes: u64,
}

/// The bytes that the last dry run released.
#[derive(Clone, Copy)]
pub(super) struct Releasable {
    version: Version,
    bytes: u64,
}

impl VirtualHeap {
    #[cold]
    pub(super) fn out_of_budget(&mut self, pool: Pool, requested: u64) -> Error {
        let pending = self.pool_statistics(pool).map_or(0, |totals| totals.pending_bytes);
        Error::OutOfBudget {
            requested,
            budget: self.ledger.budget,
            reserved: self.ledger.reserved,
            pending,
            reclaimable: pending.max(self.releasable_bytes()),
        }
    }

    /// What a default defragmentation would release.
    fn releasable_bytes(&mut self) -> u64 {
        let may_shrink = |pool: &PoolState| {
            let unused = pool.unused_size();
            pool.space.pages.iter().any(|(_, page)| u64::from(page.size) <= 2 * unused)
        };
        if !self.pools.iter().any(may_shrink) {
            return 0;
        }
        let version = self.version();
        self.releasable.and_then(|known| self.carry_over(known, version)).unwrap_or_else(|| {
            let bytes = self.rehearse(&DefragmentationDescriptor::default(), &[]).bytes_released;
            self.releasable = Some(Releasable { version, bytes });
            bytes
        })
    }

    fn version(&self) -> Version {
        let sum =
            |count: fn(&PoolState) -> u64| self.pools.iter().map(count).fold(0, u64::wrapping_add);
        Version {
            frame: self.ledger.frame,
            reserved: self.ledger.reserved,
            edits: sum(|pool| pool.edited),
            changes: sum(|pool| pool.changes() + pool.space.refilings),
            allocated_bytes: sum(|pool| pool.allocated.bytes),
        }
    }

    /// An earlier figure, if the heap is unchanged. In a large heap that has only had allocations
    /// and frees since, that figure less what was allocated, and less a page of each pool for the
    /// different way in which things may pack.
    fn carry_over(&self, known: Releasable, now: Version) -> Option<u64> {
        let then = known.version;
        if then == now {
            return Some(known.bytes);
        }
        let alike = (then.frame, then.reserved, then.edits) == (now.frame, now.reserved, now.edits);
        if !alike || self.statistics().allocation_count <= MAX_ALLOCATIONS_TO_REHEARSE_OFTEN {
            return None;
        }
        let largest_page =
            |pool: &PoolState| pool.space.pages.iter().map(|(_, page)| bytes(page.size)).max();
        let margin: u64 = self.pools.iter().filter_map(largest_page).sum();
        Some(
            known
                .bytes
                .saturating_sub(margin + now.allocated_bytes.wrapping_sub(then.allocated_bytes)),
        )
    }
}

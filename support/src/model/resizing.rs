//! The calls that give an allocation or a pool another size.

use std::assert_matches;

use wgpu_heap::{Allocation, AllocationDescriptor, Error, Move};

use super::operation::{Pick, Sizes};
use super::ranges::Range;
use super::state::{Model, Record};

impl Model {
    /// The record of an allocation, and its request at another size.
    fn resized(
        &mut self,
        allocation: Allocation,
        sizes: Sizes,
    ) -> (Record, AllocationDescriptor<'static>) {
        self.note_demand();
        if let Some(process) = &mut self.process {
            process.moved.remove(&allocation);
        }
        let old = self.records[&allocation];
        let size = sizes.first(self.pools[&allocation.pool()].scale);
        (old, AllocationDescriptor { size, ..old.descriptor })
    }

    fn commit_size(&mut self, allocation: Allocation, request: AllocationDescriptor<'static>) {
        let location = self.occupy(allocation, &request);
        let record = self.record(allocation);
        (record.location, record.descriptor) = (location, request);
        self.pool(allocation.pool()).relocated = true;
    }

    pub(super) fn replace(&mut self, allocation: Allocation, sizes: Sizes) {
        let (old, request) = self.resized(allocation, sizes);
        let (pool, planning) = (allocation.pool(), self.heap.is_defragmenting());
        let result = self.call().replace(allocation, request.size);
        if request.pinned && request.size.max(1) <= self.max_size(pool) {
            return assert_eq!(result, Err(Error::Pinned));
        }
        match result {
            Ok(()) => self.take_new_place(allocation, request, old, planning),
            Err(error) => self.check_refusal(pool, &request, error),
        }
    }

    fn take_new_place(
        &mut self,
        allocation: Allocation,
        request: AllocationDescriptor<'static>,
        old: Record,
        planning: bool,
    ) {
        let has_grown = self.check_growth(allocation, &request, planning);
        self.commit_size(allocation, request);
        self.give_up(self.range(old.location));
        self.follow_pages();
        if has_grown {
            self.check_new_page(allocation.pool());
        }
    }

    pub(super) fn resize(&mut self, allocation: Allocation, sizes: Sizes) {
        let (old, request) = self.resized(allocation, sizes);
        let (pool, planning) = (allocation.pool(), self.heap.is_defragmenting());
        let result = self.call().resize(allocation, request.size);
        if request.size.max(1) > self.max_size(pool) {
            return self.check_refusal(pool, &request, result.unwrap_err());
        }
        let (from, record) = (self.range(old.location), &self.pools[&pool]);
        let (old_end, end) =
            (from.offset + from.size, from.offset + record.footprint(request.size));
        let is_clear = !planning && !self.may_hold_room(pool, planning);
        let has_room = |(start, limit)| is_clear && start == old_end && limit >= end;
        let in_place =
            end <= old_end || self.taken.holes(from.page, record.pages[&from.page]).any(has_room);
        let report = match result {
            Ok(report) => report,
            Err(error) => {
                assert!(!in_place, "it fits where it is, but: {error}");
                return match request.pinned {
                    true => assert_eq!(error, Error::Pinned),
                    false => self.check_refusal(pool, &request, error),
                };
            }
        };
        let [moved] = report.moves[..] else { panic!("a resize reported {:?}", report.moves) };
        if (moved.new_page, moved.new_offset) == (from.page, from.offset) {
            self.taken.remove(from);
            self.commit_size(allocation, request);
            if end < old_end {
                let rest = Range { offset: end, size: old_end - end, ..from };
                self.taken.insert(rest);
                self.give_up(rest);
            }
            self.check_change(&moved, &old, self.records[&allocation].location);
            assert_matches!(moved, Move { volatile: false, .. });
        } else {
            assert!(!in_place, "it fits where it was, but: {moved:?}");
            self.take_new_place(allocation, request, old, planning);
            self.check_move(&moved, &old, self.records[&allocation].location);
        }
        self.take_report(&report.frame);
    }

    pub(super) fn resize_pool(&mut self, pick: Pick, share: u8) {
        let Some(pool) = self.pick_pool(pick) else {
            return;
        };
        let record = &self.pools[&pool];
        let size = record.footprint(record.scale * u64::from(share) / 64);
        let (one_page, limit) = (record.is_one_page(), self.max_size(pool));
        let old_page = record.in_service().find(|&(_, old_size)| old_size != size);
        let mut records: Vec<_> =
            self.allocations_of(pool).iter().map(|allocation| self.records[allocation]).collect();
        records.retain(|_| old_page.is_some());
        records.sort_by_key(|record| record.location.offset);
        let packed = records.iter().fold(0, |end: u64, record| {
            end.next_multiple_of(self.step(pool, &record.descriptor))
                + self.range(record.location).size
        });

        self.note_demand();
        let result = self.call().resize_pool(pool, size);
        if !one_page {
            assert_matches!(result, Err(Error::InvalidValue { name: "max_pages", .. }));
        } else if size > limit {
            assert_eq!(result, Err(Error::TooLarge { requested: size, limit }));
        } else if records.iter().any(|record| record.descriptor.pinned) {
            assert_eq!(result, Err(Error::Pinned));
        } else if packed > size {
            assert_eq!(result, Err(Error::TooLarge { requested: packed, limit: size }));
        } else if let Ok(report) = &result {
            assert_eq!(report.moves.len(), records.len());
            let record = self.pool(pool);
            record.descriptor.page_size = Some(size);
            record.replaced.extend(old_page.map(|(page, _)| page));
            record.relocated |= old_page.is_some();
            self.take_moves(report, Self::give_up);
            if !records.is_empty() {
                self.check_new_page(pool);
            }
        } else {
            self.check_out_of_budget((pool, size, 0), result.unwrap_err(), size, size);
        }
    }
}

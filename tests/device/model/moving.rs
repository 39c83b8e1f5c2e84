//! The steps that move allocations, and what their reports have to say.

use std::collections::HashSet;

use wgpu_heap::{DefragmentationDescriptor, Error, Fence, FrameReport, Move};

use super::contents::Contents;
use super::script::Limits;
use super::state::{Entry, Model};

/// Where the manual process is.
pub enum Stage {
    Idle,
    BetweenPasses(DefragmentationDescriptor),
    InPass(DefragmentationDescriptor, Fence),
}

impl Model<'_> {
    pub fn descriptor(&self, limits: Limits) -> DefragmentationDescriptor {
        let pool = limits.pool.map(|pool| self.pools[pool % self.pools.len()].id);
        DefragmentationDescriptor { pool, ..limits.descriptor }
    }

    /// Takes the heap's word for what moved. [`Model::check`] finds what it left out.
    /// Returns the entries that are not about an earlier `replace`.
    fn follow(&mut self, moves: &[Move], frame: &FrameReport) -> Vec<Move> {
        self.take_report(frame);
        let (mut seen, mut new) = (HashSet::new(), Vec::new());
        for moved in moves {
            assert!(seen.insert(moved.allocation), "{moved:?} is listed twice");
            let entry = self.live.iter_mut().find(|entry| entry.handle == moved.allocation);
            let Entry { pool, settings, place, contents, is_replaced, .. } =
                entry.expect("a live allocation");
            let (from, to) =
                ((moved.old_page, moved.old_offset), (moved.new_page, moved.new_offset));
            assert_eq!(moved.tag, settings.tag);
            if std::mem::take(is_replaced) && from != *place {
                assert_eq!((to, moved.new_size), (*place, settings.size));
                continue;
            }
            assert!(!settings.pinned || from == to, "a pinned allocation moved");
            assert_eq!((from, moved.size), (*place, settings.size));
            assert_eq!(moved.volatile, settings.volatile && from != to);
            *place = to;
            new.push(*moved);
            if moved.volatile {
                *contents = Contents::new(settings.size, self.pools[*pool].is_zeroed());
            }
            self.pools[*pool].rearranged = true;
        }
        assert!(!self.live.iter().any(|entry| entry.is_replaced), "a replacement went unreported");
        new
    }

    pub fn defragment(&mut self, limits: Limits) {
        self.submit();
        let descriptor = self.descriptor(limits);
        let result = self.heap.defragment(&descriptor);
        if !matches!(self.stage, Stage::Idle) {
            return assert_eq!(result, Err(Error::DefragmentationInProgress));
        }
        let report = result.unwrap();
        assert_within(&descriptor, &self.follow(&report.moves, &report.frame));
    }

    pub async fn advance(&mut self, limits: Limits) {
        self.stage = match std::mem::replace(&mut self.stage, Stage::Idle) {
            Stage::Idle => {
                let descriptor = self.descriptor(limits);
                self.heap.begin_defragmentation(&descriptor).unwrap();
                Stage::BetweenPasses(descriptor)
            }
            Stage::BetweenPasses(descriptor) => {
                self.submit();
                let pass = self.heap.begin_defragmentation_pass().unwrap();
                assert_within(&descriptor, &self.follow(pass.moves(), pass.frame()));
                Stage::InPass(descriptor, pass.fence())
            }
            // An encoder may be open here, and the pages that it uses have to survive.
            Stage::InPass(descriptor, fence) => {
                if crate::rig::IN_BROWSER {
                    fence.await;
                }
                match self.heap.end_defragmentation_pass().unwrap() {
                    true => Stage::Idle,
                    false => Stage::BetweenPasses(descriptor),
                }
            }
        };
    }

    pub async fn finish(&mut self, limits: Limits) {
        for _ in 0..10_000 {
            self.advance(limits).await;
            if matches!(self.stage, Stage::Idle) {
                return;
            }
        }
        panic!("defragmentation does not end");
    }

    pub fn cancel(&mut self) {
        let result = self.heap.cancel_defragmentation();
        match std::mem::replace(&mut self.stage, Stage::Idle) {
            Stage::Idle => assert!(matches!(result, Err(Error::OutOfOrder { .. }))),
            _ => _ = result.unwrap(),
        }
    }

    pub fn resize(&mut self, index: usize, size: u64) {
        let Entry { handle, pool, settings, .. } = self.live[index];
        let size = self.scaled(pool, size);
        let report = match self.heap.resize(handle, size) {
            Ok(report) => report,
            Err(Error::Pinned) if settings.pinned => return,
            Err(Error::WouldBlock { .. }) if self.confirms_late() => return,
            Err(Error::OutOfOrder { .. }) if self.pools[pool].is_immediate() => return,
            Err(Error::PageFailed) if self.conditions.failing => return,
            Err(error) => return self.assert_may_refuse(pool, &error),
        };
        let changes = self.follow(&report.moves, &report.frame);
        assert!(
            changes.iter().map(|change| (change.allocation, change.new_size)).eq([(handle, size)])
        );
        let entry = self.live.iter_mut().find(|entry| entry.handle == handle).unwrap();
        entry.settings.size = size;
        entry.contents.resize(size, self.pools[pool].is_zeroed());
    }

    pub fn resize_pool(&mut self, pool: usize, page_size: u64) {
        self.submit();
        let one_page = self.pools[pool].setup.max_pages == Some(1);
        let pinned = self.live.iter().any(|entry| entry.pool == pool && entry.settings.pinned);
        match self.heap.resize_pool(self.pools[pool].id, page_size) {
            Err(Error::InvalidValue { name: "max_pages", .. }) if !one_page => {}
            Err(Error::Pinned) if pinned => {}
            Err(Error::TooLarge { requested, .. }) if requested > page_size => {}
            Err(Error::WouldBlock { .. }) if self.confirms_late() => {}
            Err(error) => self.assert_may_refuse(pool, &error),
            Ok(report) => {
                self.follow(&report.moves, &report.frame);
                self.pools[pool].setup.page_size = Some(page_size);
                let report = self.heap.end_frame();
                self.take_report(&report);
                let mut pages = self.heap.pages(self.pools[pool].id).unwrap();
                assert!(one_page && pages.all(|(_, buffer)| buffer.size() == page_size));
            }
        }
    }
}

fn assert_within(descriptor: &DefragmentationDescriptor, moves: &[Move]) {
    let within = |amount, limit| limit == 0 || amount <= limit;
    let copied = moves.iter().filter(|moved| !moved.volatile).map(|moved| moved.size).sum();
    assert!(within(copied, descriptor.max_bytes_to_move));
    assert!(within(moves.len() as u64, descriptor.max_allocations_to_move.into()));
    let chosen = |moved: &Move| descriptor.pool.is_none_or(|pool| pool == moved.allocation.pool());
    assert!(moves.iter().all(chosen));
    assert!(
        moves.iter().all(|one| (one.old_page, one.old_offset) != (one.new_page, one.new_offset))
    );
}

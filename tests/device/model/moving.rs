//! The steps that move allocations, and what their reports have to say.

use std::collections::HashSet;

use wgpu_heap::{DefragmentationDescriptor, Error, Fence, Move};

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
    pub fn follow(&mut self, moves: &[Move]) -> Vec<Move> {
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
            } else if from != to {
                *contents = contents.duplicate();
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
        self.frame_ended(&report.frame);
        let moves = self.follow(&report.moves);
        assert_within(&descriptor, &moves);
        for moved in moves {
            let index = self.index_of(moved.allocation);
            assert!(!self.is_held_in_place(index), "`defragment` broke what the caller keeps");
            self.changed(index);
        }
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
                self.frame_ended(pass.frame());
                let moves = self.follow(pass.moves());
                assert_within(&descriptor, &moves);
                moves.iter().for_each(|moved| self.changed(self.index_of(moved.allocation)));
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

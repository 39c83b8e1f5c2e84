//! Row E: carrying out the moves of a pass.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use wgpu_heap::{
    DefragmentationDescriptor, DefragmentationStrategy, Heap, Move, PageId, PoolDescriptor,
};

use super::batch::Batch;
use crate::bench::Bench;
use crate::device::{Contents, Gpu, USAGE, mesh_pool};
use crate::measure::{race, time_each, timed};
use crate::report::{Line, Report};

/// Half of the blocks are freed, so that about half of the pages are emptied into the others.
const PAGES: usize = 16;

pub fn run(bench: &Bench, report: &mut Report) -> Result<()> {
    for gpu in &bench.gpus {
        for batch in Batch::all(bench, gpu) {
            let contents = Contents::new(bench.seed, batch.size);
            let pass = Pass { bench, gpu, batch, contents };
            // One heap serves every round, as it would a program, so its shader compiles once.
            let heap = &mut gpu.heap();
            let (_, moves) = pass.run_ours(heap, true)?;
            pass.run_copies(&moves, true)?;
            let ours = || Ok(pass.run_ours(heap, false)?.0);
            let copies = || pass.run_copies(&moves, false);
            let times = race(bench.rounds, &mut [Box::new(ours), Box::new(copies)])?;
            let line = Line::new(batch.label("moves"), times[0]);
            report.add(line.versus("one copy per move", times[1]).target(batch.target(3.0)));
        }
    }
    Ok(())
}

struct Pass<'a> {
    bench: &'a Bench,
    gpu: &'a Gpu,
    batch: Batch,
    contents: Contents,
}

impl Pass<'_> {
    /// About a quarter of all blocks will move. With one block a page, none would.
    fn blocks_per_page(&self) -> usize {
        (4 * self.batch.count).div_ceil(PAGES).max(2)
    }

    fn page_size(&self) -> u64 {
        self.blocks_per_page() as u64 * self.batch.size
    }

    /// Returns the time of a move, planning included, and the moves.
    fn run_ours(&self, heap: &mut Heap, verify: bool) -> Result<(f64, Vec<Move>)> {
        let page_size = Some(self.page_size());
        let pool = heap.create_pool(&PoolDescriptor { page_size, ..mesh_pool() })?;
        let mut live = Vec::new();
        for item in 0..PAGES * self.blocks_per_page() {
            let bytes = self.contents.of(item, self.batch.size);
            live.push((heap.allocate_init(pool, bytes)?, bytes));
        }
        self.bench.random().shuffle(&mut live);
        live.drain(live.len() / 2..).try_for_each(|(allocation, _)| heap.free(allocation))?;
        heap.end_frame();
        self.gpu.wait()?;

        // `Fast` moves nothing within a buffer, which a plain copy could not do.
        let strategy = DefragmentationStrategy::Fast;
        let (time, pass) = timed(|| {
            heap.begin_defragmentation(&DefragmentationDescriptor {
                strategy,
                ..Default::default()
            })?;
            let pass = heap.begin_defragmentation_pass()?;
            self.gpu.wait()?;
            Ok(pass)
        })?;
        heap.cancel_defragmentation()?;
        ensure!(!pass.moves().is_empty(), "the pass moved nothing");

        if verify {
            self.gpu.verify_heap(heap, live.iter().copied())?;
        }
        live.into_iter().try_for_each(|(allocation, _)| heap.free(allocation))?;
        heap.destroy_pool(pool)?;
        self.gpu.wait()?;
        Ok((time / pass.moves().len() as f64, pass.moves().to_vec()))
    }

    /// Makes the same moves between plain buffers. The plan is a gift, and costs no time.
    fn run_copies(&self, moves: &[Move], verify: bool) -> Result<f64> {
        let mut pages: HashMap<PageId, _> = HashMap::new();
        for page in moves.iter().flat_map(|moved| [moved.old_page, moved.new_page]) {
            let seed = pages.len() as u64;
            pages.entry(page).or_insert_with(|| {
                let buffer = self.gpu.buffer(self.page_size(), USAGE);
                let bytes = support::pattern::bytes(seed, self.page_size() as usize);
                self.gpu.queue.write_buffer(&buffer, 0, &bytes);
                (buffer, bytes)
            });
        }
        self.gpu.finish(None)?;
        let ends = |moved: &Move| (&pages[&moved.old_page], &pages[&moved.new_page].0, *moved);
        let copies: Vec<_> = moves.iter().map(ends).collect();

        let time = time_each(moves.len(), || {
            let mut encoder = self.gpu.encoder();
            for &((source, _), target, Move { old_offset, new_offset, size, .. }) in &copies {
                encoder.copy_buffer_to_buffer(source, old_offset, target, new_offset, size);
            }
            self.gpu.finish(Some(encoder))
        })?;
        if verify {
            self.gpu.verify(copies.iter().map(|&((_, bytes), target, moved)| {
                let bytes = &bytes[moved.old_offset as usize..][..moved.size as usize];
                (target, moved.new_offset, bytes)
            }))?;
        }
        Ok(time)
    }
}

//! What a few of a pool's allocations tell about how tightly all of them can be packed.

use super::Layout;
use super::block::State;
use super::pages::Role;

const MAX_PAGES: usize = 8;
const MAX_BLOCKS: usize = 256;

/// Sizes are in words.
#[derive(Clone, Copy, Default)]
pub(crate) struct Sample {
    /// The gap that alignment leaves before an allocation, on average, when they are packed.
    pub gap: f64,
    /// The largest allocation that was seen.
    pub largest: u32,
}

impl Sample {
    /// Looks at the first blocks of a few shared pages, spread over the pool.
    pub fn of(layout: &mut Layout) -> Self {
        let step = layout.pages().len().div_ceil(MAX_PAGES).max(1);
        let shared = layout
            .pages()
            .iter()
            .filter(|(_, page)| matches!(page.role, Role::Open | Role::Closed));
        let blocks_per_page = MAX_BLOCKS / layout.pages().len().clamp(1, MAX_PAGES);
        let (mut gaps, mut count, mut largest) = (0, 0, 0);
        for (page, _) in shared.step_by(step) {
            let mut end = 0;
            for (_, block) in layout.blocks_of(page).take(blocks_per_page) {
                if block.is(State::Live) {
                    let shape = layout.rules.shape_of(block);
                    gaps += u64::from(shape.gap(end));
                    (end, count, largest) =
                        (shape.end_after(end), count + 1, largest.max(block.size));
                }
            }
        }
        layout.spend(2 * count);
        Self { gap: gaps as f64 / f64::from(count.max(1)), largest }
    }
}

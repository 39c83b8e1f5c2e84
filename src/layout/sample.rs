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
    /// How much larger that gap could be in another order, which is 0 if all are aligned alike.
    pub doubt: f64,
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
        let (mut worst_gaps, mut first_alignment, mut is_mixed) = (0, None, false);
        // The first block of a page counts as if it followed the last one that was seen.
        let mut end = 0;
        for (page, _) in shared.step_by(step) {
            let mut is_first = true;
            for (_, block) in layout.blocks_of(page).take(blocks_per_page) {
                if block.is(State::Live) {
                    let shape = layout.rules.shape_of(block);
                    gaps += u64::from(shape.gap(end));
                    worst_gaps += u64::from(shape.alignment - 1);
                    is_mixed |= *first_alignment.get_or_insert(shape.alignment) != shape.alignment;
                    end = if is_first { block.size } else { shape.end_after(end) };
                    is_first = false;
                    (count, largest) = (count + 1, largest.max(block.size));
                }
            }
        }
        layout.spend(2 * count);
        let mean = |total: u64| total as f64 / f64::from(count.max(1));
        Self {
            gap: mean(gaps),
            doubt: if is_mixed { mean(worst_gaps - gaps) } else { 0.0 },
            largest,
        }
    }
}

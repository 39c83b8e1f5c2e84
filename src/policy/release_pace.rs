//! How many freed ranges one `defragment` makes reusable, so that a huge unload does not stall it.

/// The most that one call releases, unless that would take longer than [`MAX_FRAMES`].
const USUAL_QUOTA: u64 = 4096;
/// The most frames over which one unload is spread.
const MAX_FRAMES: u64 = 96;

#[derive(Default)]
pub(crate) struct ReleasePace {
    /// The running total of allocations at the last call, and how many that frame made.
    made: (u32, u32),
    /// The share of each frame in the ranges that are waiting.
    share: u64,
}

impl ReleasePace {
    /// `made` is the running total of allocations, and `waiting` the number of freed ranges.
    pub fn quota(&mut self, made: u32, waiting: u64) -> usize {
        let in_frame = made.wrapping_sub(self.made.0);
        // A program that replaces this many in every frame has to get as many back in each.
        let habitual = in_frame.min(self.made.1);
        self.made = (made, in_frame);
        self.share = if waiting > USUAL_QUOTA { self.share.max(waiting / MAX_FRAMES) } else { 0 };
        (USUAL_QUOTA.max(self.share) + u64::from(habitual)).try_into().unwrap_or(usize::MAX)
    }
}

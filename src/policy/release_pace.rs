//! How many freed ranges one `defragment` makes reusable, so that a huge unload does not stall it.

/// The most that one call releases, unless that would take longer than [`MAX_FRAMES`].
const USUAL_QUOTA: u64 = 4096;
/// The most frames over which one unload is spread.
const MAX_FRAMES: u64 = 96;
/// The busiest frame is remembered for one to two periods of this many calls.
const PERIOD_CALLS: u64 = 128;

#[derive(Default)]
pub(crate) struct ReleasePace {
    calls: u64,
    /// The running total of allocations at the last call.
    made: u32,
    /// The most allocations in one frame, in this period and in the last.
    busiest: [u32; 2],
    /// The share of each frame in the ranges that are waiting.
    share: u64,
}

impl ReleasePace {
    /// `made` is the running total of allocations, and `waiting` the number of freed ranges.
    pub fn quota(&mut self, made: u32, waiting: u64) -> usize {
        let in_frame = made.wrapping_sub(std::mem::replace(&mut self.made, made));
        // A program that replaces this many again and again has to get as many back each time.
        let habitual = in_frame.min(self.busiest[0].max(self.busiest[1]));
        self.calls += 1;
        self.busiest = match self.calls.is_multiple_of(PERIOD_CALLS) {
            true => [in_frame, self.busiest[0]],
            false => [in_frame.max(self.busiest[0]), self.busiest[1]],
        };
        self.share = if waiting > USUAL_QUOTA { self.share.max(waiting / MAX_FRAMES) } else { 0 };
        (USUAL_QUOTA.max(self.share) + u64::from(habitual)).try_into().unwrap_or(usize::MAX)
    }
}

//! When `defragment` should start a job in a pool. Sizes are in words.

use crate::layout::Usage;
use crate::span::WORD;

/// Growth within this many frames of a job shows that the job released what was still needed.
const REGROWTH_FRAMES: u64 = 32;
/// The shortest and the longest rest between jobs in a pool whose usage has not fallen.
const MIN_REST_FRAMES: u64 = 64;
const MAX_REST_FRAMES: u64 = 1 << 14;

#[derive(Clone, Default)]
pub(crate) struct Trigger {
    /// The size of an allocation that was refused although the pool had that much unused.
    pub refused: Option<u32>,
    /// The most that was in use since the last job.
    peak: u64,
    /// The size of the last page that allocations added. Its free space is only room to grow.
    newest_page: u64,
    /// The running total of allocated bytes when the last frame ended.
    allocated_bytes: u64,
    /// How much each of the last two frames allocated.
    turnover: [u64; 2],
    last_job: Option<LastJob>,
    backoff: Option<Backoff>,
}

/// How much more patient a pool is after jobs whose pages it needed again at once.
#[derive(Clone, Copy)]
struct Backoff {
    /// The frames for which the pool rests between jobs.
    rest: u64,
    /// The pool's lowest usage after such a job. A new job starts early only well below it.
    lowest_usage: u64,
}

impl Backoff {
    const NONE: Self = Self { rest: MIN_REST_FRAMES, lowest_usage: u64::MAX };
}

#[derive(Clone, Copy)]
struct LastJob {
    frame: u64,
    usage: Usage,
    /// The capacity at which half of what the job released is back.
    undone_at: u64,
    undone: bool,
}

impl Trigger {
    /// Notes that a block of `size` was refused. Returns whether that calls for a new job.
    pub fn note_refusal(&mut self, size: u32, usage: Usage) -> bool {
        let calls_for_job = usage.unused() >= size.into() && self.refused.is_none();
        self.refused = self.refused.or(calls_for_job.then_some(size));
        calls_for_job
    }

    /// Notes that compaction will make a hole of `size`. Returns the refused size that this serves.
    pub fn note_hole(&mut self, size: u32) -> Option<u32> {
        self.refused.take_if(|refused| *refused <= size)
    }

    /// Notes the end of a frame, before its frees take effect.
    #[inline]
    pub fn note_frame(&mut self, usage: Usage) {
        self.peak = self.peak.max(usage.used - usage.destinations);
        let earlier = std::mem::replace(&mut self.allocated_bytes, usage.allocated_bytes);
        self.turnover = [usage.allocated_bytes.wrapping_sub(earlier) / WORD, self.turnover[0]];
    }

    /// Notes that allocations have made the pool add a page of `size`.
    pub fn note_growth(&mut self, size: u64, usage: Usage, frame: u64) {
        self.peak = self.peak.max(usage.used);
        self.newest_page = size;
        if let Some(last) = &mut self.last_job
            && !last.undone
            && usage.capacity >= last.undone_at
        {
            last.undone = true;
            let Backoff { rest, lowest_usage } = self.backoff.unwrap_or(Backoff::NONE);
            // Regrowth after one job may be chance, so the first time only lengthens the rest.
            let usage = if rest == MIN_REST_FRAMES { u64::MAX } else { last.usage.used };
            self.backoff = (frame - last.frame <= REGROWTH_FRAMES).then(|| Backoff {
                rest: (4 * rest).min(MAX_REST_FRAMES),
                lowest_usage: lowest_usage.min(usage),
            });
        }
    }

    pub fn note_finished_job(&mut self, earlier_capacity: u64, usage: Usage, frame: u64) {
        let lasted = |last: LastJob| !last.undone && frame - last.frame > REGROWTH_FRAMES;
        if self.last_job.is_some_and(lasted) {
            self.backoff = None;
        }
        let undone_at = earlier_capacity.midpoint(usage.capacity);
        self.last_job = Some(LastJob { frame, usage, undone_at, undone: false });
        (self.refused, self.peak, self.newest_page) = (None, usage.used, 0);
    }

    /// The free space that `defragment` leaves, so that the next frames need not grow the pool
    /// again: they allocate before their frees take effect. One busy frame alone does not count.
    pub fn working_room(&self) -> u64 {
        2 * self.turnover[0].min(self.turnover[1])
    }

    pub fn is_wasteful(&self, usage: Usage) -> bool {
        (usage.capacity - usage.used).saturating_sub(self.working_room()) >= usage.capacity / 4
    }

    /// Whether the pool's waste is worth the copying. `unblocked` says that the budget now has the
    /// room that the last job lacked.
    pub fn is_worth_a_job(&self, usage: Usage, frame: u64, unblocked: bool) -> bool {
        if self.refused.is_some() {
            return true;
        }
        let Usage { capacity, used, .. } = usage;
        // Room that was never needed yet is not waste: a growing pool is about to fill it.
        let fallen = self.peak.saturating_sub(used);
        let excess = fallen.max((capacity - used).saturating_sub(self.newest_page));
        if used == 0 || !self.is_wasteful(usage) || excess < capacity / 8 {
            return false;
        }
        self.last_job.is_none_or(|last| {
            let Backoff { rest, lowest_usage } = self.backoff.unwrap_or(Backoff::NONE);
            let unloaded = fallen >= self.peak / 4 && used <= lowest_usage - lowest_usage / 4;
            let changed = last.usage.changes != usage.changes || unblocked;
            changed && (unloaded || frame - last.frame >= rest)
        })
    }
}

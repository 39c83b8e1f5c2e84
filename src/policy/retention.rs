//! How much memory a pool may keep beyond what it uses. Sizes are in words.
//!
//! A pool may keep a quarter more than it *needs*. At first it needs only what it uses now, so
//! memory comes back at once. If it then has to grow again, releasing was a mistake, and the pool
//! turns *cautious*: it needs the most that it has used in the last 80 frames. If it has to grow
//! again even under that same load, its allocations need more slack, and it may keep another quarter.
//! All of this is forgotten when the load falls or stops, so the past delays nothing for longer.

use crate::layout::{Page, Role, Usage};
use crate::span::WORD;

/// An empty page outlives this many frames, so that a pool that hovers at a page boundary does not
/// create and destroy a buffer in each.
const KEEP_FRAMES: u64 = 4;
/// Peaks are remembered for [`PERIODS`] periods of this length, the present one included.
const PERIOD_FRAMES: u64 = 16;
const PERIODS: usize = 5;
/// What counts as lately.
const MEMORY_FRAMES: u64 = PERIOD_FRAMES * (PERIODS as u64 - 1);
/// The most quarters that mistakes can add to what a pool may keep.
const MAX_EXTRA_QUARTERS: u64 = 8;

#[derive(Clone, Default)]
pub(crate) struct Retention {
    /// The most that was in use in each of the latest periods.
    peaks: [u64; PERIODS],
    /// The running total of allocated bytes when the last frame ended.
    allocated_bytes: u64,
    /// How much each of the last two frames allocated.
    turnover: [u64; 2],
    /// The last frame that allocated anything.
    last_busy: u64,
    /// The highest usage since the pool last shrank, and the frame that reached it.
    high: (u64, u64),
    /// The size of the last page that allocations added. It is room to grow until there is an unload.
    newest_page: u64,
    /// The frame in which the pool last shrank and what it needed then, unless it has grown since.
    last_release: Option<(u64, u64)>,
    caution: Option<Caution>,
    /// The last frame that used more than any of those before it that are remembered.
    last_rise: u64,
    /// Whether the pool is cautious, and has set no such record lately.
    pub load_repeats: bool,
}

#[derive(Clone, Copy)]
struct Caution {
    /// The highest usage since the last mistake, or shortly before it.
    peak: u64,
    extra_quarters: u64,
}

impl Retention {
    /// Notes the end of a frame, in which at most `peak` was in use.
    #[inline]
    pub fn note_frame(&mut self, usage: Usage, peak: u64, frame: u64) {
        let recent = self.recent_peak();
        if peak > recent + recent / 64 {
            self.last_rise = frame;
        }
        self.load_repeats = self.is_cautious() && frame - self.last_rise > MEMORY_FRAMES;
        let recorded = &mut self.peaks[(frame / PERIOD_FRAMES) as usize % PERIODS];
        *recorded = if frame.is_multiple_of(PERIOD_FRAMES) { peak } else { peak.max(*recorded) };
        let earlier = std::mem::replace(&mut self.allocated_bytes, usage.allocated_bytes);
        self.turnover = [usage.allocated_bytes.wrapping_sub(earlier) / WORD, self.turnover[0]];
        if self.turnover[0] > 0 {
            self.last_busy = frame;
        }
        if peak > self.high.0 + self.high.0 / 256 {
            self.high = (peak, frame);
        }
        let (recent, has_stopped) = (self.recent_peak(), frame - self.last_busy > MEMORY_FRAMES);
        self.caution.take_if(|caution| {
            caution.peak = caution.peak.max(peak);
            recent < caution.peak / 4 * 3 || has_stopped
        });
    }

    /// Notes that allocations have made the pool add a page of `size`, while it used `used`.
    pub fn note_growth(&mut self, size: u64, used: u64, frame: u64) {
        self.newest_page = size;
        if let Some((then, needed)) = self.last_release.take() {
            let is_same_load = used <= needed + needed / 8;
            if is_same_load || frame - then <= MEMORY_FRAMES {
                self.note_mistake(used, is_same_load);
            }
        }
    }

    /// Notes that the pool has released memory that it needed, or has moved data in vain.
    pub fn note_mistake(&mut self, used: u64, needs_more_slack: bool) {
        let raised = |caution: Caution| caution.extra_quarters + u64::from(needs_more_slack);
        let extra_quarters = self.caution.map_or(0, raised).min(MAX_EXTRA_QUARTERS);
        self.caution = Some(Caution { peak: self.recent_peak().max(used), extra_quarters });
    }

    /// Notes that the pool has released a page.
    pub fn note_release(&mut self, used: u64, frame: u64) {
        self.last_release = Some((frame, self.needed(used)));
        self.note_unload(used);
        self.newest_page = 0;
    }

    /// Whether a pool that grows to `capacity` may keep its idle pages, which must not raise its peak.
    pub fn may_keep_idle(&self, capacity: u64) -> bool {
        self.load_repeats && capacity <= self.with_slack(self.recent_peak(), 0)
    }

    fn is_cautious(&self) -> bool {
        self.caution.is_some()
    }

    /// Whether the pool needs much less than it once did. Only that is a reason to compact a
    /// one-page pool unasked, since doing so releases nothing.
    pub fn has_unloaded(&self, used: u64) -> bool {
        self.needed(used) < self.high.0 - self.high.0 / 8
    }

    /// Notes that a fall in usage has been dealt with, so that only a further one counts.
    pub fn note_unload(&mut self, used: u64) {
        self.high.0 = self.high.0.min(self.needed(used));
    }

    fn recent_peak(&self) -> u64 {
        self.peaks.into_iter().fold(0, u64::max)
    }

    /// What a pool that uses `used` between frames needs, apart from the gaps of alignment.
    fn needed(&self, used: u64) -> u64 {
        // The next frames allocate before their frees take effect. One busy frame does not count.
        let habitual = used + 2 * self.turnover[0].min(self.turnover[1]);
        let peak = self.recent_peak().max(used);
        if self.is_cautious() { peak } else { peak.min(habitual) }
    }

    /// What `needed` comes to with `eighths` on top, and with what mistakes have added.
    fn with_slack(&self, needed: u64, eighths: u64) -> u64 {
        needed
            + needed * (eighths + 2 * self.caution.map_or(0, |caution| caution.extra_quarters)) / 8
    }

    /// Whether `capacity` is more than the pool may keep. `gaps` is what alignment takes.
    #[inline]
    pub fn is_excessive(&self, capacity: u64, used: u64, gaps: u64, frame: u64) -> bool {
        // A pool that has just been growing may dip further before that counts as an unload.
        let ((high, since), needed) = (self.high, self.needed(used));
        let dip = if frame - since < MEMORY_FRAMES { high / 8 } else { high / 32 };
        let room_to_grow = if needed + dip >= high { self.newest_page } else { 0 };
        capacity > self.with_slack(needed + gaps, 2) + room_to_grow
    }

    /// The capacity to shrink to, and how much of it has to stay free.
    pub fn target(&self, used: u64, gaps: u64, is_tight: bool) -> (u64, u64) {
        let needed = self.needed(used) + gaps;
        (self.with_slack(needed, u64::from(!is_tight)), self.with_slack(needed, 0) - used - gaps)
    }

    /// Whether a page that has been idle for `frames` should be destroyed.
    pub fn has_expired(&self, page: &Page, frames: u64, usage: Usage) -> bool {
        match page.role {
            Role::Closed | Role::Dedicated | Role::Replaced => true,
            _ if !self.is_cautious() => frames >= KEEP_FRAMES,
            _ => {
                frames > MEMORY_FRAMES
                    && usage.capacity > self.with_slack(self.needed(usage.used), 2)
            }
        }
    }
}

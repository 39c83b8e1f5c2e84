//! Playing a program, and holding the heap to its guarantees.

use std::collections::VecDeque;

use fastrand::Rng;
use wgpu_heap::{
    Allocation, AllocationDescriptor, HeapDescriptor, Pool, PoolDescriptor, Remedy, VirtualHeap,
};

use super::program::{Load, Phase, PoolSettings, Program, log_uniform};

/// What one `defragment` moves at most, unless it is a single allocation.
const PACE: (u64, u64) = (4 << 20, 1024);
/// The frames that a refused request may wait, besides those in which `defragment` is copying.
const MAX_IDLE_WAIT: u64 = 16;

/// What a run came to.
#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub frames: u64,
    /// The sums over all frames.
    pub reserved_bytes: u64,
    pub live_bytes: u64,
    pub allocated_bytes: u64,
    pub moved_bytes: u64,
    pub pages_created: u64,
    /// The same two for the last quarter of the last phase.
    pub late_moved_bytes: u64,
    pub late_pages_created: u64,
    /// The requests that had to wait, and the most frames that one did.
    pub refusals: u64,
    pub longest_wait: u64,
}

/// A request, with the most bytes that it can take once it is aligned.
#[derive(Clone, Copy, Debug)]
struct Request {
    size: u64,
    stride: u64,
    footprint: u64,
}

struct Waiting {
    request: Request,
    /// The frames that it has waited, and those of them in which nothing was moved.
    frames: u64,
    idle_frames: u64,
    moved_before: u64,
    allocated_before: u64,
}

struct PoolState {
    id: Pool,
    settings: PoolSettings,
    /// The allocations with their footprints, oldest first, and the sum of those.
    live: VecDeque<(Allocation, u64)>,
    bytes: u64,
    /// The refused request that is repeated in each frame. The pool makes no other meanwhile.
    waiting: Option<Waiting>,
    /// The bytes that are due to be replaced.
    churn: f64,
}

struct Player<'a> {
    program: &'a Program,
    heap: VirtualHeap,
    pools: Vec<PoolState>,
    random: Rng,
    totals: Totals,
}

impl Program {
    /// Plays the phases, and then unloads most of what is left.
    ///
    /// # Errors
    ///
    /// Says which guarantee the heap has broken.
    pub fn run(&self) -> Result<Totals, String> {
        let mut heap =
            VirtualHeap::new(&HeapDescriptor { budget: self.budget, ..Default::default() });
        let pools = self.pools.iter().map(|settings| {
            let PoolSettings { reuse, alignment, pages, .. } = *settings;
            let (max_pages, page_size) = pages.unzip();
            let id = heap.create_pool(&PoolDescriptor {
                reuse,
                alignment,
                max_pages,
                page_size,
                ..Default::default()
            });
            let (id, settings) = (id.expect("valid settings"), settings.clone());
            PoolState { id, settings, live: VecDeque::new(), bytes: 0, waiting: None, churn: 0.0 }
        });
        let (pools, random) = (pools.collect(), Rng::with_seed(self.seed));
        let mut player = Player { program: self, heap, pools, random, totals: Totals::default() };
        let outcome = self.phases.iter().try_for_each(|phase| player.play(phase));
        let totals = player.totals;
        let outcome = outcome.and_then(|()| player.unload());
        for (allocation, _) in player.pools.iter().flat_map(|pool| &pool.live) {
            player.heap.free(*allocation).expect("it is live");
        }
        let frame = player.totals.frames;
        outcome
            .map(|()| totals)
            .map_err(|fault| format!("seed {}, frame {frame}: {fault}", self.seed))
    }
}

impl Player<'_> {
    fn play(&mut self, phase: &Phase) -> Result<(), String> {
        let mut early = self.totals;
        for frame in 0..phase.frames {
            if frame == phase.frames / 4 * 3 {
                early = self.totals;
            }
            let wanted = |index: usize| (phase.bytes[index] as f64 * phase.level(frame)) as u64;
            for index in 0..self.pools.len() {
                self.pools[index].churn += phase.churn * wanted(index) as f64;
                while self.pools[index].bytes > wanted(index) || self.pools[index].churn > 0.0 {
                    let Some(freed) = self.free_one(index, phase.load == Load::FirstInFirstOut)
                    else {
                        break;
                    };
                    self.pools[index].churn =
                        (self.pools[index].churn - freed as f64).max(-(freed as f64));
                }
            }
            (0..self.pools.len()).try_for_each(|index| self.fill(index, wanted(index)))?;
            self.end_frame()?;
        }
        self.heap.check();
        self.totals.late_moved_bytes = self.totals.moved_bytes - early.moved_bytes;
        self.totals.late_pages_created = self.totals.pages_created - early.pages_created;
        Ok(())
    }

    /// Frees the oldest allocation of a pool or a random one, and returns its footprint.
    fn free_one(&mut self, index: usize, oldest: bool) -> Option<u64> {
        let pool = &mut self.pools[index];
        let position = if oldest { 0 } else { self.random.usize(..pool.live.len().max(1)) };
        let (allocation, footprint) = pool.live.swap_remove_front(position)?;
        self.heap.free(allocation).expect("it is live");
        pool.bytes -= footprint;
        Some(footprint)
    }

    /// Allocates until a pool has about `wanted` bytes, or is refused.
    fn fill(&mut self, index: usize, wanted: u64) -> Result<(), String> {
        let waiting =
            |pool: &PoolState| pool.waiting.as_ref().map_or(0, |one| one.request.footprint);
        let mut total: u64 = self.pools.iter().map(|pool| pool.bytes + waiting(pool)).sum();
        loop {
            let pool = &self.pools[index];
            let request = match &pool.waiting {
                Some(waiting) => waiting.request,
                None => {
                    let request = draw_request(&mut self.random, &pool.settings);
                    total += request.footprint;
                    if pool.bytes + request.footprint > wanted || total > self.program.limit {
                        return Ok(());
                    }
                    request
                }
            };
            let mut outcome = self.attempt(index, request);
            // Past 85%, a promise holds only while other requests do not take the room for it.
            let is_overtaken = |waiting: &mut Waiting| {
                outcome != Err(Remedy::Later)
                    && self.totals.allocated_bytes > waiting.allocated_before
                    && total > self.program.promised
            };
            self.pools[index].waiting.take_if(is_overtaken);
            if let Err(Remedy::Free { bytes }) = outcome
                && total > self.program.promised
                && self.pools[index].waiting.is_none()
            {
                let target = self.heap.statistics().live_bytes.saturating_sub(bytes);
                while self.heap.statistics().live_bytes > target {
                    let index = self.random.usize(..self.pools.len());
                    total -= self.free_one(index, false).unwrap_or(0);
                }
                // That makes room for this request, and the pool asks for no more in this frame.
                outcome = self.attempt(index, request);
                if outcome.is_ok() {
                    return Ok(());
                }
            }
            match outcome {
                Ok(()) => {}
                Err(Remedy::Later) => {
                    let waiting = &mut self.pools[index].waiting;
                    self.totals.refusals += u64::from(waiting.is_none());
                    let (moved_before, allocated_before) =
                        (self.totals.moved_bytes, self.totals.allocated_bytes);
                    waiting.get_or_insert(Waiting {
                        request,
                        frames: 0,
                        idle_frames: 0,
                        moved_before,
                        allocated_before,
                    });
                    return Ok(());
                }
                Err(remedy) => {
                    let kind = if self.pools[index].waiting.is_some() {
                        "promised"
                    } else if total > self.program.promised {
                        "paid for"
                    } else {
                        "fitting"
                    };
                    return Err(format!("a {kind} request got {remedy:?}: {request:?}"));
                }
            }
        }
    }

    fn attempt(&mut self, index: usize, request: Request) -> Result<(), Remedy> {
        let (pool, Request { size, stride, footprint }) = (&mut self.pools[index], request);
        let descriptor = AllocationDescriptor { size, stride, ..Default::default() };
        let allocation =
            self.heap.allocate_with(pool.id, &descriptor).map_err(|error| error.remedy())?;
        pool.live.push_back((allocation, footprint));
        (pool.bytes, pool.waiting) = (pool.bytes + footprint, None);
        self.totals.allocated_bytes += size;
        Ok(())
    }

    fn end_frame(&mut self) -> Result<(), String> {
        let report =
            self.heap.defragment(&Default::default()).map_err(|error| error.to_string())?;
        let (moves, moved) =
            (report.moves.len() as u64, report.moves.iter().map(|one| one.size).sum::<u64>());
        if moves > 1 && (moved > PACE.0 || moves > PACE.1) {
            return Err(format!("one call made {moves} moves of {moved} bytes"));
        }
        let (statistics, totals) = (self.heap.statistics(), &mut self.totals);
        totals.frames += 1;
        totals.moved_bytes += moved;
        totals.reserved_bytes += statistics.reserved_bytes;
        totals.live_bytes += statistics.live_bytes;
        let newest =
            |pool: &PoolState| self.heap.pages(pool.id).ok()?.map(|(page, _)| page.number()).max();
        // Pages are numbered in the order of their creation.
        totals.pages_created = totals.pages_created.max(self.pools.iter().filter_map(newest).sum());

        for waiting in self.pools.iter_mut().filter_map(|pool| pool.waiting.as_mut()) {
            waiting.frames += 1;
            waiting.idle_frames += u64::from(moves == 0);
            totals.longest_wait = totals.longest_wait.max(waiting.frames);
            let moved = totals.moved_bytes - waiting.moved_before;
            if waiting.idle_frames > MAX_IDLE_WAIT || moved > 2 * self.program.limit {
                let Waiting { request, frames, .. } = waiting;
                return Err(format!(
                    "{request:?} is still refused after {frames} frames and {moved} bytes moved"
                ));
            }
        }
        Ok(())
    }

    /// Frees a part of each pool, and checks that the memory comes back in time.
    fn unload(&mut self) -> Result<(), String> {
        for index in 0..self.pools.len() {
            self.pools[index].waiting = None;
            let kept = (self.pools[index].bytes as f64 * 0.9 * self.random.f64()) as u64;
            while self.pools[index].bytes > kept {
                self.free_one(index, false);
            }
        }
        let statistics = self.heap.statistics();
        let time_to_copy =
            (statistics.live_bytes / PACE.0).max(statistics.allocation_count / PACE.1);
        (0..120 + time_to_copy).try_for_each(|_| self.end_frame())?;
        self.heap.check();
        self.pools.iter().filter(|pool| pool.settings.pages.is_none()).try_for_each(|pool| {
            let reserved = self.heap.pool_statistics(pool.id).expect("a live pool").reserved_bytes;
            let is_back = reserved <= pool.bytes / 4 * 5 + (1 << 20);
            is_back
                .then_some(())
                .ok_or(format!("a pool reserves {reserved} bytes for {}", pool.bytes))
        })
    }
}

fn draw_request(random: &mut Rng, settings: &PoolSettings) -> Request {
    let stride = settings.strides[random.usize(..settings.strides.len())];
    let size = log_uniform(random, settings.sizes).next_multiple_of(stride.max(1));
    let multiples = (1..).map(|factor| factor * settings.alignment);
    let step = multiples.into_iter().find(|step| step % stride.max(1) == 0).expect("a multiple");
    let footprint = size.next_multiple_of(settings.alignment) + step - settings.alignment;
    Request { size, stride, footprint }
}

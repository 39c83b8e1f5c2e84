//! Drawing a program: its budget, its pools and its phases of load.

use fastrand::Rng;
use wgpu_heap::Reuse;

/// How the bytes that a program wants change from frame to frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Load {
    /// They stay the same, and random allocations are replaced.
    Steady,
    /// They fall to a fifth and come back, every few frames.
    Swinging,
    /// They stay the same, and the oldest allocations are replaced.
    FirstInFirstOut,
    /// They rise from a tenth.
    Growing,
    /// They double for a single frame now and then.
    Bursts,
}

impl Load {
    pub const ALL: [Self; 5] =
        [Self::Steady, Self::Swinging, Self::FirstInFirstOut, Self::Growing, Self::Bursts];
}

#[derive(Clone, Debug)]
pub(super) struct PoolSettings {
    pub reuse: Reuse,
    pub alignment: u64,
    /// Each allocation has one of these, where 0 is none.
    pub strides: Vec<u64>,
    /// Sizes are log-uniform between these two.
    pub sizes: (u64, u64),
    /// The most pages that the pool may have, and their size.
    pub pages: Option<(u32, u64)>,
}

impl PoolSettings {
    /// Gives the pool `count` pages, of which `bytes` are 85%.
    fn limit_pages(&mut self, count: u32, bytes: u64) {
        let page = (bytes * 100 / 85 / u64::from(count) + 1).next_multiple_of(256);
        // The end of each page may be too short for an allocation, which must not add up to much.
        let largest = self.sizes.1.min(page / if count == 1 { 8 } else { 16 });
        (self.pages, self.sizes) = (Some((count, page)), (self.sizes.0.min(largest), largest));
    }
}

#[derive(Clone, Debug)]
pub(super) struct Phase {
    pub load: Load,
    pub frames: u64,
    /// The frames between two swings or bursts.
    pub period: u64,
    /// The most bytes that each pool wants.
    pub bytes: Vec<u64>,
    /// The share of those that is replaced in each frame.
    pub churn: f64,
}

impl Phase {
    /// The share of their bytes that the pools want in a frame of this phase.
    pub fn level(&self, frame: u64) -> f64 {
        match self.load {
            Load::Steady | Load::FirstInFirstOut => 1.0,
            Load::Swinging => [1.0, 0.2][(frame / self.period % 2) as usize],
            Load::Growing => 0.1 + 0.9 * frame as f64 / self.frames as f64,
            Load::Bursts => [0.5, 1.0][usize::from(frame.is_multiple_of(2 * self.period))],
        }
    }
}

#[derive(Clone, Debug)]
pub struct Program {
    pub(super) seed: u64,
    pub(super) budget: Option<u64>,
    /// The live bytes and the requests that wait never add up to more than this.
    pub(super) limit: u64,
    /// While they are within this, every request has to be placed without any free.
    pub(super) promised: u64,
    pub(super) pools: Vec<PoolSettings>,
    pub(super) phases: Vec<Phase>,
}

pub(super) fn log_uniform(random: &mut Rng, (low, high): (u64, u64)) -> u64 {
    (low as f64 * (high as f64 / low as f64).powf(random.f64())) as u64
}

impl Program {
    /// A program of a few phases of any kind. Three in four have a budget, and in the others some
    /// pools have a page limit.
    pub fn new(seed: u64) -> Self {
        let random = &mut Rng::with_seed(seed);
        let scale = log_uniform(random, (4 << 20, 1 << 30));
        let pool_count =
            if random.u8(..16) == 0 { random.usize(9..60) } else { random.usize(1..7) };
        let pools = (0..pool_count).map(|_| draw_pool(random, scale)).collect();
        let budget = (random.u8(..4) > 0).then_some(scale);
        // Some programs ask for more than fits, and free what the remedy says.
        let promised = scale / 100 * 85;
        let limit =
            if budget.is_some() && random.u8(..3) == 0 { scale / 10 * 11 } else { promised };
        let mut program = Self { seed, budget, limit, promised, pools, phases: Vec::new() };
        for _ in 0..random.usize(2..5) {
            let (load, frames) = (Load::ALL[random.usize(..Load::ALL.len())], random.u64(30..200));
            program.phases.push(program.draw_phase(random, load, frames));
        }
        for (index, pool) in program.pools.iter_mut().enumerate() {
            if budget.is_none() && random.bool() {
                let most = program.phases.iter().map(|phase| phase.bytes[index]).fold(0, u64::max);
                pool.limit_pages(random.u32(1..5), most);
            }
        }
        program
    }

    /// A program of one long phase with no budget, in pools that hold hundreds of allocations or more.
    pub fn with_load(seed: u64, load: Load, frames: u64) -> Self {
        let mut program = Self { budget: None, ..Self::new(seed) };
        let random = &mut Rng::with_seed(!seed);
        program.pools.truncate(3);
        program.pools.iter_mut().for_each(|pool| pool.pages = None);
        program.limit = program.promised;
        program.phases = vec![program.draw_phase(random, load, frames)];
        for (pool, &bytes) in program.pools.iter_mut().zip(&program.phases[0].bytes) {
            let largest = pool.sizes.1.clamp(bytes / 1000, bytes / 64).max(8);
            pool.sizes = (pool.sizes.0.clamp(bytes / 4000, largest).max(8), largest);
        }
        program
    }

    fn draw_phase(&self, random: &mut Rng, load: Load, frames: u64) -> Phase {
        let weights: Vec<f64> = self.pools.iter().map(|_| 0.02 + random.f64().powi(2)).collect();
        let total =
            self.limit as f64 * (0.6 + 0.8 * random.f64()).min(1.0) / weights.iter().sum::<f64>();
        let bytes = weights.iter().map(|weight| (weight * total) as u64).collect();
        Phase { load, frames, period: random.u64(3..30), bytes, churn: 0.03 * random.f64().powi(2) }
    }
}

fn draw_pool(random: &mut Rng, scale: u64) -> PoolSettings {
    let smallest = log_uniform(random, (scale / 16_000, scale / 200));
    let strides: &[u64] = match random.u8(..6) {
        0 => &[36],
        1 => &[0, 12, 20, 36],
        _ => &[0],
    };
    PoolSettings {
        reuse: if random.u8(..4) == 0 { Reuse::Immediate } else { Reuse::AfterFrame },
        alignment: [4, 16, 32, 256][random.usize(..4)],
        strides: strides.to_vec(),
        pages: None,
        sizes: (smallest, log_uniform(random, (2 * smallest, scale / 8))),
    }
}

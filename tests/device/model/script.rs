//! The settings and the calls of a run, as plain data.
//!
//! A step names pools, allocations and ranges by numbers that wrap around, so that it stays
//! meaningful when shrinking removes the steps before it.

use fastrand::Rng;
use test_driver::BufferKind;
use wgpu_heap::{
    DefragmentationDescriptor, DefragmentationStrategy, HeapDescriptor, Rebinding, Reuse,
};

#[derive(Clone, Copy, Debug, Default)]
pub struct Conditions {
    /// Whether [`Step::Fail`] has an effect.
    pub failing: bool,
    /// Whether pages and batches are large, and many steps are on hundreds of small allocations.
    /// A heap uses the scatter shader only for such batches.
    pub crowded: bool,
}

#[derive(Clone, Debug)]
pub struct Setup {
    pub heap: HeapDescriptor,
    pub pools: Vec<PoolSetup>,
    /// Whether the caller ever calls `flush` or `submit`.
    pub flushes: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct PoolSetup {
    pub data: Data,
    pub stride: u64,
    pub page_size: Option<u64>,
    pub max_pages: Option<u32>,
    pub zeroed: bool,
    pub reuse: Reuse,
    pub rebinding: Rebinding,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Data {
    Shader,
    Vertex,
    Index,
}

/// How an allocation gets its first contents.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Filling {
    Nothing,
    /// Its first half, through the descriptor.
    Half,
    Whole,
    /// `allocate_init`, with elements of 12 bytes.
    Elements,
    /// Nothing, and at once a `queue.write_buffer`.
    Direct,
}

/// Allocations of sizes up to `max_size`. One in `rarity` gets each of the unusual settings.
#[derive(Clone, Copy, Debug)]
pub struct Burst {
    pub pool: usize,
    pub count: u32,
    pub max_size: u64,
    pub filling: Filling,
    pub rarity: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Writer {
    Heap,
    InPlace,
    Queue,
    Gpu,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reader {
    Heap,
    HeapInEncoder,
    Gpu,
}

/// How the caller finds an allocation in later frames.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Keeper {
    /// A bind group of `binding`, or indirect arguments from `locate`.
    Plain,
    /// A bind group or a bundle in a `Cached`.
    Cached,
    Table,
}

/// `seed` decides the sizes, ranges and bytes of a step.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    Allocate {
        burst: Burst,
        seed: u64,
    },
    Free {
        percent: u32,
        seed: u64,
    },
    /// `count` writes, to any of `spread` allocations from `which` on.
    Write {
        writer: Writer,
        which: usize,
        spread: usize,
        count: u32,
        seed: u64,
    },
    Read {
        reader: Reader,
        which: usize,
        seed: u64,
    },
    Replace {
        which: usize,
        size: u64,
    },
    Resize {
        which: usize,
        size: u64,
        in_encoder: bool,
    },
    /// Keeps a way to draw each of `count` allocations from `which` on.
    Keep {
        keeper: Keeper,
        which: usize,
        count: usize,
    },
    /// Records draws with what was kept. With a `seed`, it then writes and submits with no look-up.
    Draw {
        which: usize,
        seed: Option<u64>,
    },
    ResizePool {
        pool: usize,
        page_size: u64,
    },
    /// Destroys a pool if it is empty, and creates one like it.
    RenewPool {
        pool: usize,
    },
    Own {
        which: usize,
    },
    SetPinned {
        which: usize,
        pinned: bool,
    },
    SetVolatile {
        which: usize,
        volatile: bool,
    },
    SetTag {
        which: usize,
        tag: u64,
    },
    UseStaleHandle {
        which: usize,
    },
    Flush,
    AwaitFence,
    /// Submits the encoder that the GPU's writes and reads were recorded in.
    Submit,
    EndFrames {
        count: u32,
    },
    Trim,
    Defragment {
        limits: Limits,
    },
    /// Makes the next call of a manual process.
    Advance {
        limits: Limits,
    },
    /// Runs a manual process to its end.
    Finish {
        limits: Limits,
    },
    Cancel,
    Fail {
        kind: BufferKind,
        after: u32,
    },
    /// Makes the calls that only look.
    Inspect {
        limits: Limits,
    },
    Verify,
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub descriptor: DefragmentationDescriptor,
    pub pool: Option<usize>,
}

pub fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

impl Setup {
    pub fn random(random: &mut Rng, conditions: Conditions) -> Self {
        let mut heap = HeapDescriptor {
            budget: pick(random, &[None, None, Some(192 << 10), Some(1 << 20)]),
            max_pending_upload_bytes: pick(random, &[16 << 20, 16 << 20, 40_000, 1000, 0]),
        };
        let mut pools: Vec<_> = (0..random.u32(1..4)).map(|_| PoolSetup::random(random)).collect();
        if conditions.crowded {
            heap.max_pending_upload_bytes = heap.max_pending_upload_bytes.max(40_000);
            pools
                .iter_mut()
                .for_each(|pool| pool.page_size = pool.page_size.map(|size| size.max(64 << 10)));
        }
        // Only a flush tells the model which buffers have failed.
        Self { heap, pools, flushes: conditions.failing || random.u32(..3) > 0 }
    }
}

impl PoolSetup {
    fn random(random: &mut Rng) -> Self {
        let max_pages = pick(random, &[None, None, None, Some(1), Some(3)]);
        let page_size = pick(random, &[Some(4 << 10), Some(16 << 10), Some(64 << 10), None]);
        Self {
            data: pick(random, &[Data::Shader, Data::Shader, Data::Vertex, Data::Index]),
            stride: pick(random, &[0, 0, 0, 12]),
            page_size: page_size.or(max_pages.map(|_| 128 << 10)),
            max_pages,
            zeroed: random.u32(..5) > 0,
            reuse: if random.u32(..7) > 0 { Reuse::AfterFrame } else { Reuse::Immediate },
            rebinding: pick(
                random,
                &[Rebinding::Automatic, Rebinding::Automatic, Rebinding::Manual],
            ),
        }
    }
}

impl Limits {
    fn random(random: &mut Rng) -> Self {
        use DefragmentationStrategy::{Balanced, Fast, Full};
        let descriptor = DefragmentationDescriptor {
            strategy: pick(random, &[Fast, Balanced, Full]),
            max_bytes_to_move: pick(random, &[0, 0, 3000, 40_000]),
            max_allocations_to_move: pick(random, &[0, 0, 3, 20]),
            pool: None,
        };
        Self { descriptor, pool: pick(random, &[None, None, None, Some(0), Some(1)]) }
    }
}

impl Step {
    pub fn random(random: &mut Rng, conditions: Conditions) -> Self {
        use BufferKind::{Page, Readback, Scratch, Staging, Table};
        use Filling::{Direct, Elements, Half, Nothing, Whole};

        let (seed, which, pool) = (random.u64(..1000), random.usize(..1000), random.usize(..6));
        // Steps often meet in the same allocation, so that one acts on what another has recorded.
        let which = pick(random, &[which, which % 3]);
        let (count, max_size) = match conditions.crowded && random.u32(..3) == 0 {
            true => (400, 60),
            false => {
                pick(random, &[(1, 8), (1, 90_000), (3, 9000), (8, 1500), (20, 600), (50, 100)])
            }
        };
        let size = random.u64(..=max_size);
        match random.u32(..125) {
            0..18 => {
                let filling = pick(random, &[Nothing, Half, Whole, Whole, Elements, Direct]);
                let rarity = pick(random, &[6, 50, 1000]);
                Self::Allocate { burst: Burst { pool, count, max_size, filling, rarity }, seed }
            }
            18..27 => Self::Free { percent: pick(random, &[5, 10, 30, 50, 70, 100]), seed },
            27..45 => {
                let writer = pick(random, &[Writer::Heap, Writer::Heap, Writer::InPlace]);
                let other = pick(random, &[Writer::Queue, Writer::Gpu]);
                let (writer, count) =
                    pick(random, &[(writer, count), (writer, 4), (other, 1), (other, 3)]);
                Self::Write { writer, which, spread: pick(random, &[1, 3, 100, 1000]), count, seed }
            }
            45..51 => {
                let reader = pick(random, &[Reader::Heap, Reader::HeapInEncoder, Reader::Gpu]);
                Self::Read { reader, which, seed }
            }
            51..54 => Self::Replace { which, size },
            54..58 => Self::Resize { which, size, in_encoder: false },
            58..60 => Self::ResizePool { pool, page_size: random.u64(1..64) << 11 },
            60 => Self::RenewPool { pool },
            61..63 => Self::Own { which },
            63 => Self::SetPinned { which, pinned: random.bool() },
            64 => Self::SetVolatile { which, volatile: random.bool() },
            65 => Self::UseStaleHandle { which },
            66 => Self::SetTag { which, tag: seed % 3 },
            67 => Self::Flush,
            68..70 => Self::AwaitFence,
            70..72 => Self::Submit,
            72..76 => Self::EndFrames { count: pick(random, &[1, 1, 1, 1, 6, 70]) },
            76 => Self::Trim,
            77..82 => Self::Defragment { limits: Limits::random(random) },
            82..90 => Self::Advance { limits: Limits::random(random) },
            90..92 => Self::Finish { limits: Limits::random(random) },
            92..94 => Self::Cancel,
            94 => Self::Inspect { limits: Limits::random(random) },
            95..98 => {
                let kind = pick(random, &[Page, Page, Scratch, Staging, Table, Readback]);
                Self::Fail { kind, after: pick(random, &[0, 0, 1, 2]) }
            }
            98..100 => Self::Verify,
            100..108 => Self::Resize { which, size, in_encoder: true },
            108..115 => {
                let keeper = pick(random, &[Keeper::Plain, Keeper::Cached, Keeper::Table]);
                Self::Keep { keeper, which, count: pick(random, &[1, 3, 20]) }
            }
            _ => Self::Draw { which, seed: (random.u32(..3) == 0).then_some(seed) },
        }
    }
}

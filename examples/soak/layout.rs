//! The soak of `VirtualHeap`: several heaps whose pools swell and drain for the whole run.

use anyhow::Result;
use arbitrary::{Arbitrary, Unstructured};
use fastrand::Rng;
use support::model::{Model, Operation, Setup};

use crate::memory::Watch;

const HEAPS: usize = 12;
/// The operations between two audits of a heap.
const TURN: usize = 2000;
/// A heap swells to at most this many allocations in a turn.
const MAX_ALLOCATIONS: u64 = 3000;

fn generate<T: for<'a> Arbitrary<'a>>(random: &mut Rng) -> Result<T> {
    let mut bytes = [0; 24];
    random.fill(&mut bytes);
    Ok(Unstructured::new(&bytes).arbitrary()?)
}

fn is_wanted(operation: Operation, crowded: bool, random: &mut Rng) -> bool {
    match operation {
        // A new pool would hide what the old one had leaked.
        Operation::DestroyPool(..) => false,
        Operation::FreeShare(_) | Operation::Splinter(..) => crowded,
        // These take time in proportion to the heap, and would crowd out the rest.
        Operation::Begin(_)
        | Operation::Settle(_)
        | Operation::FinishUnderChurn(..)
        | Operation::ResizePool(..) => random.u8(..32) == 0,
        _ => true,
    }
}

pub fn run(operations: u64, mut random: Rng) -> Result<()> {
    let mut watch = Watch::new(operations);
    let random = &mut random;
    let models = (0..HEAPS).map(|_| generate::<Setup>(random).map(Model::new));
    let mut models = models.collect::<Result<Vec<_>>>()?;
    let total = |models: &[Model], count: fn(&Model) -> u64| models.iter().map(count).sum::<u64>();
    let mut done = 0;
    while done < operations {
        let model = &mut models[random.usize(..HEAPS)];
        let crowd = random.u64(..MAX_ALLOCATIONS);
        for _ in 0..TURN {
            let statistics = model.heap.statistics();
            // A heap with a budget is crowded long before it has that many.
            let crowded = statistics.allocation_count > crowd || random.u8(..32) == 0;
            let operation = generate(random)?;
            if is_wanted(operation, crowded, random) {
                model.apply(operation);
            }
        }
        model.audit();
        done = total(&models, |model| model.tally.calls);
        watch.sample(done, &[])?;
    }
    println!(
        "VirtualHeap: {done} calls, {} moves, {} processes and {} refusals, all as the model says",
        total(&models, |model| model.tally.moves),
        total(&models, |model| model.tally.processes),
        total(&models, |model| model.tally.refusals),
    );
    watch.conclude()
}

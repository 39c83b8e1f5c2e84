//! Recorded workloads, in a form that costs next to nothing to replay.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use support::trace::{self, Operation};

use crate::allocators::Allocator;

/// Why a line that needs these inputs was not measured.
pub const NO_TRACES: &str = "--traces names no folder with such files";

/// The files of the folder that `--traces` names.
#[derive(Default)]
pub struct Inputs {
    pub traces: Vec<Trace>,
    /// The name of each scene, with the sizes of its arrays.
    pub scenes: Vec<(String, Vec<u64>)>,
}

impl Inputs {
    pub fn read(folder: &Path) -> Result<Self> {
        let list = || folder.read_dir()?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>();
        let mut paths = list().with_context(|| format!("cannot list {}", folder.display()))?;
        paths.sort();
        let mut inputs = Self::default();
        for path in paths {
            inputs.add(&path).with_context(|| format!("cannot use {}", path.display()))?;
        }
        let is_empty = inputs.traces.is_empty() && inputs.scenes.is_empty();
        ensure!(!is_empty, "{} has no .trace or .sizes file", folder.display());
        Ok(inputs)
    }

    fn add(&mut self, path: &Path) -> Result<()> {
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let extension = path.extension().unwrap_or_default();
        if extension.eq_ignore_ascii_case("trace") {
            self.traces.push(Trace::new(name, &trace::read(path)?)?);
        } else if extension.eq_ignore_ascii_case("sizes") {
            let sizes: Vec<u64> = trace::read_sizes(path)?.iter().map(|block| block.size).collect();
            ensure!(sizes.iter().any(|&size| size > 0), "it lists no bytes");
            sizes.iter().try_for_each(|&size| narrow(size).map(drop))?;
            self.scenes.push((name, sizes));
        }
        Ok(())
    }
}

fn narrow(bytes: u64) -> Result<u32> {
    bytes.try_into().with_context(|| format!("{bytes} bytes is past the peers' limit of 4 GiB"))
}

#[derive(Clone, Copy)]
enum Step {
    Allocate { slot: u32, size: u32, alignment: u32 },
    Free { slot: u32 },
    EndFrame,
}

/// A trace that ends with everything freed, so that it can be repeated.
#[derive(Default)]
pub struct Trace {
    pub name: String,
    pub allocations: usize,
    pub largest_alignment: u64,
    pub peak_live_bytes: u64,
    /// The most blocks that are live, or wait for the end of their frame, at one time.
    pub most_held: usize,
    steps: Vec<Step>,
}

impl Trace {
    fn new(name: String, recorded: &trace::Trace) -> Result<Self> {
        ensure!(recorded.slot_count > 0, "it allocates nothing");
        let mut trace = Self { name, allocations: recorded.slot_count, ..Self::default() };
        // Slots are reused, so that the table of handles stays as small as a program's would.
        let (mut vacant, mut freed, mut live_bytes) = (Vec::new(), Vec::new(), 0);
        let mut blocks: Vec<Option<(u32, u64)>> = Vec::new();
        let leftovers = (0..recorded.slot_count).map(|slot| Operation::Free { slot });
        let ending = leftovers.chain([Operation::Frame]);
        for operation in recorded.operations.iter().copied().chain(ending) {
            let step = match operation {
                Operation::Allocate { size, alignment, .. } => {
                    let slot = vacant.pop().unwrap_or(trace.most_held as u32);
                    let step =
                        Step::Allocate { slot, size: narrow(size)?, alignment: narrow(alignment)? };
                    blocks.push(Some((slot, size)));
                    live_bytes += size;
                    trace.most_held = trace.most_held.max(slot as usize + 1);
                    trace.peak_live_bytes = trace.peak_live_bytes.max(live_bytes);
                    trace.largest_alignment = trace.largest_alignment.max(alignment);
                    step
                }
                Operation::Free { slot } => {
                    let Some((slot, size)) = blocks[slot].take() else { continue };
                    live_bytes -= size;
                    freed.push(slot);
                    Step::Free { slot }
                }
                Operation::Frame => {
                    vacant.append(&mut freed);
                    Step::EndFrame
                }
            };
            trace.steps.push(step);
        }
        Ok(trace)
    }

    pub fn prepare<A: Allocator>(&self, allocator: &A) -> Replay<A> {
        let mut steps = self.steps.clone();
        for step in &mut steps {
            if let Step::Allocate { size, .. } = step {
                *size = allocator.units((*size).into()) as u32;
            }
        }
        Replay { steps, handles: (0..self.most_held).map(|_| None).collect() }
    }
}

/// A trace in the units of one allocator.
pub struct Replay<A: Allocator> {
    steps: Vec<Step>,
    handles: Vec<Option<A::Handle>>,
}

impl<A: Allocator> Replay<A> {
    /// Calls `observe` after each allocation.
    #[inline(never)]
    pub fn run(
        &mut self,
        allocator: &mut A,
        mut observe: impl FnMut(&A) -> Result<()>,
    ) -> Result<()> {
        for &step in &self.steps {
            match step {
                Step::Allocate { slot, size, alignment } => {
                    let handle = allocator.allocate(size.into(), alignment.into());
                    self.handles[slot as usize] = Some(handle);
                    observe(allocator)?;
                }
                Step::Free { slot } => {
                    allocator.free(self.handles[slot as usize].take().expect("it was allocated"));
                }
                Step::EndFrame => allocator.end_frame(),
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::allocators::Ours;

    #[test]
    fn a_trace_that_leaves_blocks_live_can_be_repeated() {
        let recorded =
            trace::parse("a 1 100 4\na 2 50 16\nf 1\na 3 70 4\nframe\na 4 40 4").unwrap();
        let trace = Trace::new("test".into(), &recorded).unwrap();
        assert_eq!((trace.peak_live_bytes, trace.most_held, trace.largest_alignment), (160, 3, 16));

        let mut ours = Ours::on_offsets(&Default::default()).unwrap();
        let (mut replay, mut live) = (trace.prepare(&ours), Vec::new());
        for _ in 0..2 {
            let observe = |ours: &Ours<wgpu_heap::VirtualHeap>| {
                live.push(ours.heap.statistics().live_bytes);
                Ok(())
            };
            replay.run(&mut ours, observe).unwrap();
        }
        assert_eq!(live, [100, 150, 120, 160].repeat(2));
    }
}

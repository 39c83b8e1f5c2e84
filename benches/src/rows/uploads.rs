//! Row F: uploading many items, until the queue is idle.

use std::num::NonZeroU64;

use anyhow::Result;
use wgpu_heap::wgpu;
use wgpu_heap::wgpu::util::{BufferInitDescriptor, DeviceExt, StagingBelt};

use super::batch::{Batch, NEVER_SLOWER};
use crate::allocators::{Ours, free_all};
use crate::bench::Bench;
use crate::device::{Gpu, USAGE, mesh_pool};
use crate::measure::{Contender, race, time_each};
use crate::report::{Line, Report};
use crate::sizes::MIB;

const BELT: &str = "StagingBelt";

pub fn run(bench: &Bench, report: &mut Report) -> Result<()> {
    for gpu in &bench.gpus {
        for batch in Batch::all(bench, gpu) {
            compare(bench, report, gpu, batch)?;
        }
    }
    Ok(())
}

fn compare(bench: &Bench, report: &mut Report, gpu: &Gpu, batch: Batch) -> Result<()> {
    let total = batch.count as u64 * batch.size;
    // Every second slot, so that no two destinations touch.
    let mut slots: Vec<usize> = (0..2 * batch.count).step_by(2).collect();
    bench.random().shuffle(&mut slots);
    let bytes = support::pattern::bytes(bench.seed, total as usize + 4 * bench.rounds);
    let work = &Uploads { gpu, batch, slots, bytes, last_round: bench.rounds };

    let mut contenders = [
        work.scattered()?,
        work.fresh()?,
        work.staging_belt(MIB),
        work.staging_belt(total),
        work.write_buffer(),
        work.create_buffer_init(),
    ];
    let times = race(bench.rounds, &mut contenders)?;
    // The belt gets the better of two chunk sizes.
    let belt = if times[2].value < times[3].value { times[2] } else { times[3] };
    let mut peers = [(BELT, belt), ("write_buffer", times[4]), ("create_buffer_init", times[5])];
    peers.sort_by(|left, right| left.1.value.total_cmp(&right.1.value));

    let ways = [("scattered writes", times[0], 3.0), ("allocate_init", times[1], 10.0)];
    for (what, ours, gain) in ways {
        for (rank, &(peer, time)) in peers.iter().enumerate() {
            let must_gain = peer == BELT && batch.must_gain();
            let target = if must_gain {
                Some(batch.target(gain))
            } else {
                (rank == 0).then_some(NEVER_SLOWER)
            };
            report.add(Line::new(batch.label(what), ours).versus(peer, time).target(target));
        }
    }
    Ok(())
}

struct Uploads<'a> {
    gpu: &'a Gpu,
    batch: Batch,
    /// Where each item goes.
    slots: Vec<usize>,
    bytes: Vec<u8>,
    last_round: usize,
}

impl<'a> Uploads<'a> {
    /// Hands `upload` other items in each round, and says in the last that it should verify them.
    fn contender(
        &'a self,
        mut upload: impl FnMut(&[&'a [u8]], bool) -> Result<f64> + 'a,
    ) -> Contender<'a> {
        let mut next_round = 0;
        Box::new(move || {
            let round = next_round;
            next_round += 1;
            let items = self.bytes[4 * round..].chunks_exact(self.batch.size as usize);
            upload(&items.take(self.batch.count).collect::<Vec<_>>(), round == self.last_round)
        })
    }

    fn scattered(&'a self) -> Result<Contender<'a>> {
        let Ours { mut heap, pool } = Ours::on_device(self.gpu, &mesh_pool())?;
        let zeros = vec![0_u8; self.batch.size as usize];
        let all = (0..2 * self.batch.count).map(|_| heap.allocate_init(pool, &zeros));
        let all = all.collect::<Result<Vec<_>, _>>()?;
        let targets: Vec<_> = self.slots.iter().map(|&slot| all[slot]).collect();
        heap.flush().wait()?;
        Ok(self.contender(move |items, verify| {
            let writes = || targets.iter().copied().zip(items.iter().copied());
            let time = time_each(items.len(), || {
                writes().try_for_each(|(target, item)| heap.write(target, 0, item))?;
                heap.flush();
                heap.end_frame();
                self.gpu.wait()
            })?;
            if verify {
                self.gpu.verify_heap(&heap, writes())?;
            }
            Ok(time)
        }))
    }

    /// The pages of one round are empty, but still there, in the next.
    fn fresh(&'a self) -> Result<Contender<'a>> {
        let mut ours = Ours::on_device(self.gpu, &mesh_pool())?;
        Ok(self.contender(move |items, verify| {
            let mut live = Vec::with_capacity(items.len());
            let time = time_each(items.len(), || {
                for item in items {
                    live.push(ours.heap.allocate_init(ours.pool, item)?);
                }
                ours.heap.flush();
                ours.heap.end_frame();
                self.gpu.wait()
            })?;
            if verify {
                self.gpu
                    .verify_heap(&ours.heap, live.iter().copied().zip(items.iter().copied()))?;
            }
            free_all(&mut ours, live);
            self.gpu.wait()?;
            Ok(time)
        }))
    }

    fn staging_belt(&'a self, chunk_size: u64) -> Contender<'a> {
        let mut belt = StagingBelt::new(self.gpu.device.clone(), chunk_size);
        let size = NonZeroU64::new(self.batch.size).expect("no item is empty");
        self.on_one_buffer(move |buffer, writes| {
            let mut encoder = self.gpu.encoder();
            for &(offset, item) in writes {
                belt.write_buffer(&mut encoder, buffer, offset, size).copy_from_slice(item);
            }
            belt.finish_and_recall_on_submit(&encoder);
            Some(encoder)
        })
    }

    fn write_buffer(&'a self) -> Contender<'a> {
        self.on_one_buffer(|buffer, writes| {
            for &(offset, item) in writes {
                self.gpu.queue.write_buffer(buffer, offset, item);
            }
            None
        })
    }

    /// A peer that writes to the slots of one buffer. `record` returns what is left to submit.
    fn on_one_buffer(
        &'a self,
        mut record: impl FnMut(&wgpu::Buffer, &[(u64, &[u8])]) -> Option<wgpu::CommandEncoder> + 'a,
    ) -> Contender<'a> {
        // With contents from the start, wgpu has no unwritten gaps to keep track of.
        let buffer = self.create(&vec![0; 2 * self.batch.count * self.batch.size as usize]);
        self.contender(move |items, verify| {
            let offsets = self.slots.iter().map(|&slot| slot as u64 * self.batch.size);
            let writes: Vec<_> = offsets.zip(items.iter().copied()).collect();
            let time = time_each(items.len(), || self.gpu.finish(record(&buffer, &writes)))?;
            if verify {
                self.gpu.verify(writes.iter().map(|&(offset, item)| (&buffer, offset, item)))?;
            }
            Ok(time)
        })
    }

    fn create_buffer_init(&'a self) -> Contender<'a> {
        self.contender(|items, verify| {
            let mut buffers = Vec::with_capacity(items.len());
            let time = time_each(items.len(), || {
                buffers.extend(items.iter().map(|item| self.create(item)));
                self.gpu.finish(None)
            })?;
            if verify {
                // Each buffer takes a readback of its own, so a sample has to do.
                let sample = buffers.iter().zip(items).step_by(100);
                self.gpu.verify(sample.map(|(buffer, &item)| (buffer, 0, item)))?;
            }
            // Destroying them must not fall into another contender's time.
            drop(buffers);
            self.gpu.finish(None)?;
            Ok(time)
        })
    }

    fn create(&self, contents: &[u8]) -> wgpu::Buffer {
        let descriptor = BufferInitDescriptor { label: None, contents, usage: USAGE };
        self.gpu.device.create_buffer_init(&descriptor)
    }
}

//! Taking a step on both the heap and the model.

use fastrand::Rng;
use support::pattern;
use test_driver::BufferKind;
use wgpu_heap::{AllocationDescriptor, DetailedStatistics, Error};

use super::contents::Contents;
use super::script::{Burst, Data, Filling, Limits, Reader, Step, Writer, pick};
use super::state::{Command, Entry, Model, PoolModel, Read};
use crate::rig::{Region, peek};

impl Model<'_> {
    pub async fn take(&mut self, step: Step) {
        match step {
            Step::Allocate { burst, seed } => {
                let random = &mut Rng::with_seed(seed);
                (0..burst.count).for_each(|_| self.allocate(burst, random));
            }
            Step::Free { percent, seed } => self.free(percent, &mut Rng::with_seed(seed)),
            Step::Write { writer, which, spread, count, seed } => {
                if matches!(writer, Writer::Queue | Writer::Gpu) {
                    self.settle().await;
                }
                let random = &mut Rng::with_seed(seed);
                for _ in 0..count {
                    let which = which + random.usize(..spread);
                    self.with(which, |model, index| model.write(writer, index, random));
                }
            }
            Step::Read { reader, which, seed } => {
                if reader != Reader::Heap {
                    self.settle().await;
                }
                self.with(which, |model, index| model.read(reader, index, seed));
            }
            Step::Replace { which, size } => {
                self.with(which, |model, index| model.replace(index, size));
            }
            Step::Resize { which, size, in_encoder } => {
                self.with(which, |model, index| model.resize(index, size, in_encoder));
            }
            Step::Keep { keeper, which, count } => {
                self.settle().await;
                for which in which..which + count {
                    self.with(which, |model, index| model.keep(keeper, index));
                }
            }
            Step::Draw { which, seed } => {
                self.settle().await;
                let drawn = self.draw(which);
                if let Some((index, seed)) = drawn.zip(seed) {
                    self.write(Writer::Heap, index, &mut Rng::with_seed(seed));
                    self.submit();
                }
            }
            Step::ResizePool { pool, page_size } => {
                self.resize_pool(pool % self.pools.len(), page_size);
            }
            Step::RenewPool { pool } => self.renew_pool(pool % self.pools.len()),
            Step::Own { which } => self.with(which, |model, index| {
                let Entry { handle, owner, .. } = &mut model.live[index];
                owner.get_or_insert_with(|| model.heap.own(*handle).unwrap());
            }),
            Step::SetPinned { which, pinned } => self.with(which, |model, index| {
                model.heap.set_pinned(model.live[index].handle, pinned).unwrap();
                model.live[index].settings.pinned = pinned;
            }),
            Step::SetVolatile { which, volatile } => self.with(which, |model, index| {
                model.heap.set_volatile(model.live[index].handle, volatile).unwrap();
                model.live[index].settings.volatile = volatile;
            }),
            Step::SetTag { which, tag } => self.with(which, |model, index| {
                model.heap.set_tag(model.live[index].handle, tag).unwrap();
                model.live[index].settings.tag = tag;
            }),
            Step::UseStaleHandle { which } => self.use_stale_handle(which),
            Step::Flush => self.flush(),
            Step::AwaitFence if self.flushes => self.heap.flush().await,
            Step::AwaitFence => self.rig.idle().await,
            Step::Submit => self.submit(),
            Step::EndFrames { count } => {
                self.submit();
                for _ in 0..count {
                    let report = self.heap.end_frame();
                    self.frame_ended(&report);
                }
            }
            Step::Trim => _ = self.heap.trim(),
            Step::Defragment { limits } => self.defragment(limits),
            Step::Advance { limits } => self.advance(limits).await,
            Step::Finish { limits } => self.finish(limits).await,
            Step::Cancel => self.cancel(),
            Step::Fail { kind, after } if self.conditions.failing => {
                self.rig.monitor().fail_buffer(kind, after);
            }
            Step::Fail { .. } => {}
            Step::Inspect { limits } => self.inspect(limits),
            Step::Verify => self.verify().await,
        }
    }

    /// Acts on the index of a live allocation, if there is any.
    fn with(&mut self, which: usize, act: impl FnOnce(&mut Self, usize)) {
        if let Some(index) = which.checked_rem(self.live.len()) {
            act(self, index);
        }
    }

    /// Keeps the index buffers of WebGL2 small, as reading them takes a draw for each index.
    pub fn scaled(&self, pool: usize, size: u64) -> u64 {
        let drawn = self.rig.is_webgl2() && self.pools[pool].setup.data == Data::Index;
        if drawn { size % 64 } else { size }
    }

    /// Whether the heap may write to a pool. If not, `result` has to say so.
    pub fn is_writable<T>(&self, pool: usize, result: &Result<T, Error>) -> bool {
        let refused = matches!(result, Err(Error::UnsupportedUsage { .. }));
        assert_eq!(refused, self.pools[pool].is_immediate());
        !refused
    }

    fn allocate(&mut self, burst: Burst, random: &mut Rng) {
        let pool = burst.pool % self.pools.len();
        let PoolModel { id, setup, .. } = self.pools[pool];
        let size = self.scaled(pool, random.u64(..=burst.max_size));
        let (alignment, stride) = (pick(random, &[1, 16, 512]), pick(random, &[2, 36, 44]));
        let mut rarely = || random.u32(..burst.rarity) == 0;
        self.last_tag += 1;
        let mut settings = AllocationDescriptor {
            size,
            alignment: if rarely() { alignment } else { 0 },
            stride: if rarely() { stride } else { 0 },
            tag: self.last_tag,
            pinned: rarely(),
            volatile: rarely(),
            dedicated: rarely() && setup.max_pages != Some(1),
            contents: None,
        };
        let length = match burst.filling {
            Filling::Nothing | Filling::Direct => None,
            Filling::Half => Some(size / 8 * 4),
            Filling::Whole => Some(size),
            Filling::Elements => Some(size / 12 * 12),
        };
        let data = length.map(|length| pattern::bytes(self.last_tag, length as usize));
        let result = match data.as_deref() {
            Some(data) if burst.filling == Filling::Elements => {
                let stride = if setup.data == Data::Shader { 0 } else { 12 };
                let size = data.len() as u64;
                settings = AllocationDescriptor { size, stride, ..Default::default() };
                self.heap.allocate_init::<[u8; 12]>(id, bytemuck::cast_slice(data))
            }
            contents => self.heap.allocate_with(id, &AllocationDescriptor { contents, ..settings }),
        };
        if data.is_some() && !self.is_writable(pool, &result) {
            return;
        }
        let handle = match result {
            Ok(handle) => handle,
            Err(error) => return self.assert_may_refuse(pool, &error),
        };

        if settings.stride == 0 {
            settings.stride = setup.stride;
        }
        let contents = Contents::new(settings.size, self.pools[pool].is_zeroed());
        if let Some(data) = data {
            contents.write(0, &data);
            self.staged.insert(handle);
        }
        let place = self.place_of(handle);
        let (owner, is_replaced, sources, kept) = Default::default();
        self.live.push(Entry {
            handle,
            owner,
            pool,
            settings,
            place,
            contents,
            is_replaced,
            sources,
            kept,
        });
        if burst.filling == Filling::Direct && !self.conditions.failing {
            self.write(Writer::Queue, self.live.len() - 1, random);
        }
    }

    fn free(&mut self, percent: u32, random: &mut Rng) {
        self.live.retain(|entry| {
            if random.u32(..100) >= percent {
                return true;
            }
            if entry.owner.is_some() {
                self.dropped.push(entry.handle);
            } else {
                self.heap.free(entry.handle).unwrap();
                self.stale.push(entry.handle);
            }
            false
        });
    }

    fn write(&mut self, writer: Writer, index: usize, random: &mut Rng) {
        let Entry { handle, pool, settings, ref contents, .. } = self.live[index];
        let contents = contents.clone();
        let words = settings.size / 4;
        let first = random.u64(..=words) * u64::from(random.bool());
        let longest = pick(random, &[4, 200, words, words]).min(words - first);
        let (offset, mut length) = (4 * first, 4 * random.u64(..=longest));
        if matches!(writer, Writer::Heap | Writer::InPlace) && random.u32(..4) == 0 {
            length = settings.size - offset;
        }
        let data = pattern::bytes(random.u64(..), length as usize);

        let result = match writer {
            Writer::Heap => self.heap.write(handle, offset, &data),
            Writer::InPlace => self.heap.write_in_place(handle, offset, data.len()).map(|lent| {
                assert!(lent == vec![0u8; data.len()], "the lent bytes are not zeros");
                lent.copy_from_slice(&data);
            }),
            // It would overtake the recorded commands of the range's last owner.
            Writer::Queue if self.pools[pool].is_immediate() => return,
            Writer::Queue => {
                // The copy of a `resize_in` would undo it.
                if !self.live[index].sources.is_empty() {
                    self.submit();
                }
                if self.staged.contains(&handle) {
                    self.flush();
                }
                let at = peek(&self.heap, handle).unwrap();
                let _own = self.rig.unmonitored();
                self.rig.queue.write_buffer(at.buffer, at.offset + offset, &data);
                return contents.write(offset, &data);
            }
            Writer::Gpu if data.is_empty() => return,
            Writer::Gpu => {
                let (encoder, usage) = (self.recording.encoder(self.rig), self.pools[pool].usage);
                self.rig.record_write(encoder, (&self.heap, usage), handle, offset, &data);
                return self.recording.commands.push((contents, Command::Write(offset, data)));
            }
        };
        let is_refused =
            self.conditions.failing && matches!(result, Err(Error::OutOfMemory { .. }));
        if !is_refused && self.is_writable(pool, &result) {
            result.unwrap();
            contents.write(offset, &data);
            for (source, size) in self.live[index].sources.iter().filter(|(_, size)| offset < *size)
            {
                source.write(offset, &data[..length.min(size - offset) as usize]);
            }
            self.staged.insert(handle);
        }
    }

    fn read(&mut self, reader: Reader, index: usize, seed: u64) {
        let Entry { handle, settings, ref contents, .. } = self.live[index];
        let (contents, region) = (contents.clone(), Region::of(&self.heap, handle));
        let random = &mut Rng::with_seed(seed);
        let start = random.u64(..=settings.size / 2);
        let range = start..random.u64(start..=settings.size);
        let index_only = self.rig.is_index_only(&region.buffer);
        let doomed = self.conditions.failing
            && self.rig.monitor().planned_failure() == Some((BufferKind::Readback, 0));
        let result = match reader {
            // A buffer that fails late takes the encoder that it is in down with it.
            Reader::HeapInEncoder if doomed && self.confirms_late() => return,
            Reader::Heap => self.heap.read(handle, range.clone()),
            Reader::HeapInEncoder => {
                self.heap.read_in(self.recording.encoder(self.rig), handle, range.clone())
            }
            Reader::Gpu if index_only => return,
            Reader::Gpu => {
                let probe = self.rig.record_probe(self.recording.encoder(self.rig), &[region]);
                return self.recording.commands.push((contents, Command::Read(Read::Probe(probe))));
            }
        };
        let read = match result {
            Err(Error::UnsupportedUsage { .. }) if index_only => return,
            Err(Error::OutOfMemory { .. } | Error::PageFailed) if self.conditions.failing => return,
            result => Read::Readback(result.unwrap(), range),
        };
        match reader {
            Reader::Heap => self.reads.push((read, contents.now())),
            _ => self.recording.commands.push((contents, Command::Read(read))),
        }
    }

    fn renew_pool(&mut self, pool: usize) {
        let result = self.heap.destroy_pool(self.pools[pool].id);
        match self.live.iter().filter(|entry| entry.pool == pool).count() as u64 {
            0 => self.take_report(&result.unwrap()),
            allocations => return assert_eq!(result, Err(Error::PoolInUse { allocations })),
        }
        self.replace_pool(pool);
    }

    fn inspect(&mut self, limits: Limits) {
        let before = self.heap.snapshot();
        let estimate = self.heap.estimate_defragmentation(&self.descriptor(limits)).unwrap();
        assert_eq!(self.heap.snapshot(), before);

        let DetailedStatistics { total, pools, .. } = self.heap.detailed_statistics();
        assert!(estimate.bytes_released <= total.reserved_bytes);
        let staged_bytes: u64 = pools.iter().map(|pool| pool.total.staged_bytes).sum();
        assert_eq!(staged_bytes, total.staged_bytes);
        for entry in self.live.iter().filter(|entry| entry.settings.size > 0) {
            let slice = self.heap.slice(entry.handle).unwrap();
            assert_eq!((slice.offset(), slice.size()), (entry.place.1, entry.settings.size));
        }
    }

    fn use_stale_handle(&mut self, which: usize) {
        let Some(index) = which.checked_rem(self.stale.len()) else {
            return;
        };
        let (handle, stale) = (self.stale[index], Some(Error::StaleHandle));
        assert_eq!(self.heap.write(handle, 0, &[1u32]).err(), stale);
        assert_eq!(self.heap.locate(handle).err(), stale);
        assert_eq!(self.heap.free(handle).err(), stale);
    }
}

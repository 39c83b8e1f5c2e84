//! Reading buffers with plain wgpu, so that no fault of the heap can hide another.

use std::sync::mpsc;

use wgpu_heap::{Allocation, Cached, Error, Heap, Location, Table, wgpu};

use super::{Rig, Usages};

/// The whole words that an allocation had at some moment.
#[derive(Clone, Debug, PartialEq)]
pub struct Region {
    pub buffer: wgpu::Buffer,
    pub offset: u64,
    pub size: u64,
}

/// Where an allocation is now. Unlike `Heap::locate`, this does not hold it in place.
pub fn peek(heap: &Heap, allocation: Allocation) -> Result<Location<'_>, Error> {
    Cached::new().get(heap, |at| at.locate(allocation)).copied()
}

/// What a table should say of an allocation.
pub fn entry_of(heap: &Heap, allocation: Allocation) -> [u32; 4] {
    let at = peek(heap, allocation).unwrap();
    [heap.page_index(at.page).unwrap(), at.offset as u32, at.size as u32, at.stride as u32]
}

pub fn table_slice(heap: &Heap, table: Table) -> wgpu::BufferSlice<'_> {
    *Cached::new().get(heap, |at| at.table_slice(table)).unwrap()
}

impl Region {
    #[track_caller]
    pub fn of(heap: &Heap, allocation: Allocation) -> Self {
        let at = peek(heap, allocation).unwrap();
        Self { buffer: at.buffer.clone(), offset: at.offset, size: at.size.next_multiple_of(4) }
    }
}

impl Rig {
    /// Whether a buffer can exchange data with index buffers only.
    pub fn is_index_only(&self, buffer: &wgpu::Buffer) -> bool {
        buffer.usage().contains(Usages::INDEX) && self.is_webgl2()
    }

    /// The bytes of each region, after all that has been submitted.
    pub async fn read(&self, regions: &[Region]) -> Vec<Vec<u8>> {
        let _own = self.unmonitored();
        let mut encoder = self.encoder();
        let (drawn, copied): (Vec<_>, Vec<_>) =
            regions.iter().cloned().partition(|region| self.is_index_only(&region.buffer));
        let probe = self.record_probe(&mut encoder, &copied);
        self.submit(encoder);
        let sources = [self.map(&probe).await, self.draw_indices(&drawn).await];
        let mut rests = sources.each_ref().map(Vec::as_slice);
        let take = |region: &Region| {
            let rest = &mut rests[usize::from(self.is_index_only(&region.buffer))];
            rest.split_off(..region.size as usize).unwrap().to_vec()
        };
        regions.iter().map(take).collect()
    }

    /// Records copies of the regions, one after another, to a new buffer for [`Self::map`].
    pub fn record_probe(
        &self,
        encoder: &mut wgpu::CommandEncoder,
        regions: &[Region],
    ) -> wgpu::Buffer {
        let _own = self.unmonitored();
        let probe = self.mappable(regions.iter().map(|region| region.size).sum());
        let mut filled = 0;
        for Region { buffer, offset, size } in regions {
            encoder.copy_buffer_to_buffer(buffer, *offset, &probe, filled, *size);
            filled += size;
        }
        probe
    }

    pub fn mappable(&self, size: u64) -> wgpu::Buffer {
        let _own = self.unmonitored();
        self.device.create_buffer(&wgpu::BufferDescriptor {
            label: Some("probe"),
            size,
            usage: Usages::MAP_READ | Usages::COPY_DST,
            mapped_at_creation: false,
        })
    }

    /// The bytes of a probe, which this uses up.
    pub async fn map(&self, probe: &wgpu::Buffer) -> Vec<u8> {
        if probe.size() == 0 {
            return Vec::new();
        }
        let (sender, receiver) = mpsc::channel();
        probe.map_async(wgpu::MapMode::Read, .., move |result| _ = sender.send(result));
        self.until(|| receiver.try_recv().ok()).await.expect("a mapped probe");
        let bytes = probe.get_mapped_range(..).unwrap().to_vec();
        probe.destroy();
        bytes
    }
}

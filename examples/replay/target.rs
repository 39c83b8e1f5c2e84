//! One face for `Heap` and `VirtualHeap`, so that the replay is written once.

use anyhow::Result;
use wgpu_heap::{
    Allocation, AllocationDescriptor, DefragmentationDescriptor, Move, Pool, PoolDescriptor,
    Snapshot, Statistics, VirtualHeap,
};

use crate::device::Device;
use crate::options::Options;

pub enum Target {
    Virtual(Box<VirtualHeap>),
    Device(Box<Device>),
}

/// Makes a call that both heaps have.
macro_rules! on_heap {
    ($target:expr, $($call:tt)+) => {
        match $target {
            Target::Virtual(heap) => heap.$($call)+,
            Target::Device(device) => device.heap.$($call)+,
        }
    };
}

impl Target {
    pub fn new(options: &Options) -> Result<Self> {
        Ok(match options.is_virtual {
            true => Self::Virtual(Box::new(VirtualHeap::new(&options.heap()))),
            false => Self::Device(Box::new(Device::open(options)?)),
        })
    }

    pub fn device(&mut self) -> Option<&mut Device> {
        match self {
            Self::Virtual(_) => None,
            Self::Device(device) => Some(device),
        }
    }

    pub fn create_pool(&mut self, descriptor: &PoolDescriptor) -> Result<Pool> {
        Ok(on_heap!(self, create_pool(descriptor))?)
    }

    pub fn allocate(&mut self, pool: Pool, request: &AllocationDescriptor) -> Result<Allocation> {
        Ok(on_heap!(self, allocate_with(pool, request))?)
    }

    pub fn free(&mut self, allocation: Allocation) -> Result<()> {
        Ok(on_heap!(self, free(allocation))?)
    }

    /// Ends the frame, with a step of defragmentation if one is described.
    pub fn end_frame(&mut self, step: Option<&DefragmentationDescriptor>) -> Result<Vec<Move>> {
        self.device().map_or(Ok(()), Device::submit_direct_writes)?;
        match step {
            Some(descriptor) => Ok(on_heap!(self, defragment(descriptor))?.moves),
            None => {
                on_heap!(self, end_frame());
                Ok(Vec::new())
            }
        }
    }

    pub fn trim(&mut self) {
        on_heap!(self, trim());
    }

    pub fn begin_defragmentation(&mut self, descriptor: &DefragmentationDescriptor) -> Result<()> {
        Ok(on_heap!(self, begin_defragmentation(descriptor))?)
    }

    pub fn begin_defragmentation_pass(&mut self) -> Result<Vec<Move>> {
        Ok(match self {
            Self::Virtual(heap) => heap.begin_defragmentation_pass()?.moves,
            Self::Device(device) => device.heap.begin_defragmentation_pass()?.moves().to_vec(),
        })
    }

    pub fn end_defragmentation_pass(&mut self) -> Result<bool> {
        Ok(on_heap!(self, end_defragmentation_pass())?)
    }

    pub fn statistics(&self) -> Statistics {
        on_heap!(self, statistics())
    }

    pub fn snapshot(&self) -> Snapshot {
        on_heap!(self, snapshot())
    }
}

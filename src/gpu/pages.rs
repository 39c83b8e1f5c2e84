//! The buffers of the pages, and the scratch buffers through which data moves within one.

use std::ops::Index;
use std::sync::atomic::AtomicBool;

use super::buffers::{BufferKind, CheckedBuffer, Factory, Status};
use super::capabilities::Capabilities;
use crate::{Error, Result, wgpu};

const SCRATCH_BYTES: u64 = 1 << 20;

pub(super) struct PageBuffer {
    pub checked: CheckedBuffer,
    /// See [`Capabilities::is_index_only`].
    pub index_only: bool,
    /// Whether the caller has had it as a whole page, and so may use it even while it is empty.
    pub lent: AtomicBool,
}

impl PageBuffer {
    /// Whether it can take part in commands.
    #[inline]
    pub fn is_confirmed(&self) -> bool {
        self.checked.status == Status::Confirmed
    }
}

/// Buffers by number, which is how the layout and the transfer lists name them.
#[derive(Default)]
pub(super) struct PageBuffers {
    buffers: slab::Slab<PageBuffer>,
    /// The pages that may be unconfirmed.
    unconfirmed: Vec<u32>,
    /// The scratch buffer for ordinary pages, and that for index-only ones.
    scratch: [Option<u32>; 2],
    /// Lent pages that are gone from the layout, and that recorded commands may still use.
    retired: Vec<wgpu::Buffer>,
}

impl PageBuffers {
    pub fn insert(&mut self, checked: CheckedBuffer, index_only: bool) -> u32 {
        let unconfirmed = checked.status == Status::Unconfirmed;
        let number =
            self.buffers.insert(PageBuffer { checked, index_only, lent: false.into() }) as u32;
        self.unconfirmed.extend(unconfirmed.then_some(number));
        number
    }

    /// Frees the memory now: in a browser, dropping would leave that to the garbage collector. A
    /// lent page waits for [`Self::destroy_retired`].
    pub fn destroy(&mut self, number: u32) {
        let PageBuffer { checked, lent, .. } = self.buffers.remove(number as usize);
        if checked.status == Status::Unconfirmed {
            self.unconfirmed.retain(|&other| other != number);
        }
        match lent.into_inner() {
            true => self.retired.push(checked.raw),
            false => checked.raw.destroy(),
        }
    }

    /// Only for when all recorded commands have been submitted.
    pub fn destroy_retired(&mut self) {
        self.retired.drain(..).for_each(|buffer| buffer.destroy());
    }

    pub fn destroy_all(&mut self) {
        self.destroy_scratch();
        self.destroy_retired();
        self.buffers.drain().for_each(|buffer| buffer.checked.raw.destroy());
        self.unconfirmed.clear();
    }

    /// Takes in the confirmations that have arrived. Returns the pages that failed.
    pub fn settle(&mut self) -> Vec<u32> {
        let mut failed = Vec::new();
        self.unconfirmed.retain(|&number| {
            let status = self.buffers[number as usize].checked.update();
            if status == Status::Failed && !self.scratch.contains(&Some(number)) {
                failed.push(number);
            }
            status == Status::Unconfirmed
        });
        failed
    }

    /// Creates the scratch buffer for a page if need be. Returns whether it is confirmed.
    pub fn prepare_scratch(
        &mut self,
        page: u32,
        factory: &mut Factory,
        capabilities: &Capabilities,
    ) -> Result<bool> {
        let index_only = self[page].index_only;
        let size = SCRATCH_BYTES.min(capabilities.limits.max_buffer_size & !3);
        let scratch = match self.scratch[usize::from(index_only)] {
            Some(scratch) => scratch,
            None => {
                let usage = capabilities.with_transfers(match index_only {
                    true => wgpu::BufferUsages::INDEX,
                    false => wgpu::BufferUsages::empty(),
                });
                let buffer =
                    factory.create(BufferKind::Scratch, "wgpu-heap scratch", size, usage)?;
                self.insert(buffer, index_only)
            }
        };
        let status = self[scratch].checked.status;
        self.scratch[usize::from(index_only)] = (status != Status::Failed).then_some(scratch);
        if status == Status::Failed {
            self.destroy(scratch);
            return Err(Error::OutOfMemory { requested: size });
        }
        Ok(status == Status::Confirmed)
    }

    /// The scratch buffer that was prepared for a page.
    pub fn scratch_for(&self, page: u32) -> u32 {
        self.scratch[usize::from(self[page].index_only)].expect("a bounce is prepared first")
    }

    pub fn destroy_scratch(&mut self) {
        for scratch in std::mem::take(&mut self.scratch).into_iter().flatten() {
            self.destroy(scratch);
        }
    }

    pub fn scratch_bytes(&self) -> u64 {
        self.scratch.iter().flatten().map(|&scratch| self[scratch].checked.raw.size()).sum()
    }
}

impl Index<u32> for PageBuffers {
    type Output = PageBuffer;

    #[inline]
    fn index(&self, number: u32) -> &PageBuffer {
        &self.buffers[number as usize]
    }
}

//! The buffers of the pages, and the scratch buffers through which data moves within one.

use std::ops::Index;
use std::sync::atomic::AtomicBool;

use super::capabilities::Capabilities;
use super::confirmation::{Checked, Factory, Status};
use super::idle::LastUse;
use crate::{Error, Result, wgpu};

const SCRATCH_BYTES: u64 = 1 << 20;

pub struct PageBuffer {
    pub(super) checked: Checked<wgpu::Buffer>,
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
    scratch_use: LastUse,
    /// Lent pages that are gone from the layout, and that recorded commands may still use.
    deferred: Vec<wgpu::Buffer>,
}

impl PageBuffers {
    /// Creates a buffer with `usage` and what transfers need, and returns its number.
    pub fn create(
        &mut self,
        label: &str,
        size: u64,
        usage: wgpu::BufferUsages,
        factory: &mut Factory,
        capabilities: &Capabilities,
    ) -> Result<u32> {
        let checked = factory.create_buffer(label, size, capabilities.with_transfers(usage))?;
        let index_only = capabilities.is_index_only(usage);
        let unconfirmed = checked.status == Status::Unconfirmed;
        let number =
            self.buffers.insert(PageBuffer { checked, index_only, lent: false.into() }) as u32;
        self.unconfirmed.extend(unconfirmed.then_some(number));
        Ok(number)
    }

    /// Frees the memory now: in a browser, dropping would leave that to the garbage collector. A
    /// lent page waits for [`Self::destroy_deferred`].
    pub fn destroy(&mut self, number: u32) {
        let PageBuffer { checked, lent, .. } = self.buffers.remove(number as usize);
        if checked.status == Status::Unconfirmed {
            self.unconfirmed.retain(|&other| other != number);
        }
        match lent.into_inner() {
            true => self.deferred.push(checked.raw),
            false => checked.raw.destroy(),
        }
    }

    /// Destroys the lent pages that were kept until the caller had submitted its commands.
    pub fn destroy_deferred(&mut self) {
        self.deferred.drain(..).for_each(|buffer| buffer.destroy());
    }

    pub fn destroy_all(&mut self) {
        self.destroy_scratch();
        self.destroy_deferred();
        self.buffers.drain().for_each(|buffer| buffer.checked.raw.destroy());
        self.unconfirmed.clear();
    }

    /// Takes in the confirmations that have arrived. Returns the pages that failed.
    pub fn take_failed(&mut self) -> Vec<u32> {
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
        self.scratch_use.set_to_now();
        let index_only = self[page].index_only;
        let size = SCRATCH_BYTES.min(capabilities.limits.max_buffer_size & !3);
        let scratch = match self.scratch[usize::from(index_only)] {
            Some(scratch) => scratch,
            None => {
                let mut usage = wgpu::BufferUsages::empty();
                usage.set(wgpu::BufferUsages::INDEX, index_only);
                self.create("wgpu-heap scratch", size, usage, factory, capabilities)?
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
    pub fn scratch_for(&self, page: u32) -> &PageBuffer {
        let scratch = self.scratch[usize::from(self[page].index_only)];
        &self[scratch.expect("copies within a page are prepared first")]
    }

    pub fn end_frame(&mut self, frame: u64) {
        if self.scratch_use.is_idle_after(frame) {
            self.destroy_scratch();
        }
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

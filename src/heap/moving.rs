//! The calls that defragment, and those that say what may move.

use super::owned::Notice;
use crate::layout::Flags;
use crate::{
    Allocation, DefragmentationDescriptor, DefragmentationReport, Fence, FrameReport, Heap, Move,
    MoveReport, Result,
};

/// One pass of a defragmentation. Its copies are on the queue, and its moves are in effect.
#[derive(Clone, Debug)]
pub struct DefragmentationPass {
    report: MoveReport,
    fence: Fence,
}

impl DefragmentationPass {
    /// Exactly what moved, each allocation at most once.
    pub fn moves(&self) -> &[Move] {
        &self.report.moves
    }

    /// Completes when the GPU has made the copies.
    pub fn fence(&self) -> Fence {
        self.fence.clone()
    }

    /// The report of the frame that beginning the pass ended.
    pub fn frame(&self) -> &FrameReport {
        &self.report.frame
    }
}

impl Heap {
    /// Ends the frame, with [`end_frame`](Self::end_frame)'s promise, and makes a few moves if the
    /// waste is worth them. Call it once a frame, in place of `end_frame`.
    ///
    /// It works on a pool that reserves a quarter more than it needs, and wherever that is cheapest
    /// when a request has been refused. Otherwise it costs next to nothing. Its work is bounded, it
    /// never waits for its copies, and the pages that it empties are destroyed in the same call.
    ///
    /// It moves only what the heap can keep right. In a default pool, an allocation that went
    /// through [`binding`](Self::binding) or [`locate`](Self::locate) stays in place, and
    /// [`MoveReport::left`] says when that keeps memory from coming back.
    ///
    /// # Errors
    ///
    /// While a process from [`begin_defragmentation`](Self::begin_defragmentation) runs, this
    /// does not end the frame, and gives [`Error::DefragmentationInProgress`](crate::Error).
    pub fn defragment(&mut self, descriptor: &DefragmentationDescriptor) -> Result<MoveReport> {
        self.take_notices();
        self.core.defragment(descriptor)
    }

    /// Starts a defragmentation that you run to its end, pass by pass. It takes over from
    /// [`defragment`](Self::defragment). Every other call stays allowed meanwhile.
    ///
    /// A pass hands you its moves, so it also moves what went through [`binding`](Self::binding) or
    /// [`locate`](Self::locate), and you have to rebind that.
    ///
    /// ```no_run
    /// # async fn run(heap: &mut wgpu_heap::Heap) -> Result<(), wgpu_heap::Error> {
    /// heap.begin_defragmentation(&Default::default())?;
    /// loop {
    ///     let pass = heap.begin_defragmentation_pass()?;
    ///     // Rebind what `pass.moves()` lists, and draw as many frames as you like.
    ///     pass.fence().await; // Only a browser needs this.
    ///     if heap.end_defragmentation_pass()? {
    ///         break;
    ///     }
    /// }
    /// # Ok(()) }
    /// ```
    pub fn begin_defragmentation(&mut self, descriptor: &DefragmentationDescriptor) -> Result<()> {
        self.core.begin_process(descriptor)
    }

    /// Ends the frame, with [`end_frame`](Self::end_frame)'s promise, and submits the next moves.
    ///
    /// The moves take effect now: look their locations up again before you record anything. A
    /// pass may have no moves, and the last one has none.
    pub fn begin_defragmentation_pass(&mut self) -> Result<DefragmentationPass> {
        self.take_notices();
        let report = self.core.begin_pass()?;
        let fence = self.gpu_mut().fence();
        self.pass_fence = Some(fence.clone());
        Ok(DefragmentationPass { report, fence })
    }

    /// Waits for the pass's fence, and destroys the pages that it emptied, which the next
    /// [`FrameReport`] lists. Returns true when the process has finished, which also releases
    /// the staging and scratch memory.
    ///
    /// In a browser, gives [`Error::WouldBlock`](crate::Error) until the fence is complete.
    pub fn end_defragmentation_pass(&mut self) -> Result<bool> {
        self.core.end_pass(|| self.pass_fence.as_ref().map_or(Ok(()), Fence::wait))
    }

    /// Stops the process without waiting, also in the middle of a pass. What has moved stays moved.
    pub fn cancel_defragmentation(&mut self) -> Result<DefragmentationReport> {
        self.core.cancel_process()
    }

    /// What the running process has done so far, or else what the last one did.
    pub fn defragmentation_report(&self) -> Option<&DefragmentationReport> {
        self.core.process_report()
    }

    /// Whether a process is running, or [`defragment`](Self::defragment) has more to do.
    pub fn is_defragmenting(&self) -> bool {
        self.core.is_defragmenting()
    }

    /// A dry run: the report that a process started now would end with, if nothing else happened
    /// meanwhile. It changes nothing, and takes as long as planning the real one.
    pub fn estimate_defragmentation(
        &self,
        descriptor: &DefragmentationDescriptor,
    ) -> Result<DefragmentationReport> {
        // The queue cannot be read in place, so one caller at a time takes its notices out and puts
        // them back.
        let _turn = self.dry_run_lock.lock();
        let mut dropped = Vec::new();
        for notice in std::iter::from_fn(|| self.notices.pop()).collect::<Vec<_>>() {
            self.notices.push(notice);
            if let Notice::Dropped(allocation) = notice {
                dropped.push(allocation);
            }
        }
        self.core.dry_run(descriptor, &dropped)
    }

    /// An allocation's tag, which tells whose it is when [`changed_since`](Self::changed_since) lists it.
    #[inline]
    pub fn tag(&self, allocation: Allocation) -> Result<u64> {
        let layout = self.core.layout(allocation.pool)?;
        layout.resolve(allocation).map(|_| layout.tag(allocation.index))
    }

    /// Changes the number that comes back in an allocation's moves and in snapshots.
    pub fn set_tag(&mut self, allocation: Allocation, tag: u64) -> Result<()> {
        self.core.set_tag(allocation, tag)
    }

    /// Forbids or allows moving an allocation. While it is pinned, defragmentation leaves it alone, and
    /// `replace` or a resize that would move it gives [`Error::Pinned`](crate::Error::Pinned).
    pub fn set_pinned(&mut self, allocation: Allocation, pinned: bool) -> Result<()> {
        self.core.set_flag(allocation, Flags::PINNED, pinned)
    }

    /// Says whether an allocation may move without its contents.
    pub fn set_volatile(&mut self, allocation: Allocation, volatile: bool) -> Result<()> {
        self.core.set_flag(allocation, Flags::VOLATILE, volatile)
    }
}

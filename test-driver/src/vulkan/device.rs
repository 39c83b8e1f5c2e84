//! The calls on a device, its queue and its command buffers that are counted or made to fail.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::sync::{Arc, OnceLock, RwLock};

use ash::vk::{self, Handle};

use super::control::{Driver, Moment};
use crate::{BufferKind, Counts};

const LOST: vk::Result = vk::Result::ERROR_DEVICE_LOST;
const OUT_OF_MEMORY: vk::Result = vk::Result::ERROR_OUT_OF_DEVICE_MEMORY;

/// The device that each device, queue and command buffer handle belongs to.
static OWNERS: RwLock<BTreeMap<u64, Arc<Device>>> = RwLock::new(BTreeMap::new());

struct Device {
    real: ash::Device,
    driver: Driver,
    /// The semaphore that wgpu signals with the index of each submission.
    timeline: OnceLock<vk::Semaphore>,
}

pub(super) fn register(real: ash::Device, driver: Driver) {
    let device = Arc::new(Device { real, driver, timeline: OnceLock::new() });
    device.adopt(device.real.handle());
}

impl Device {
    fn of(handle: impl Handle) -> Arc<Self> {
        Arc::clone(&OWNERS.read().unwrap()[&handle.as_raw()])
    }

    fn adopt(self: &Arc<Self>, handle: impl Handle) {
        OWNERS.write().unwrap().insert(handle.as_raw(), Arc::clone(self));
    }

    fn count(&self, note: impl FnOnce(&mut Counts)) {
        self.driver.monitor().count(note);
    }

    /// Whether a call that comes at `moment` finds the device lost.
    fn is_lost(&self, moment: Moment) -> bool {
        let mut state = self.driver.state();
        if state.planned_loss.take_if(|plan| [Moment::Now, moment].contains(plan)).is_some() {
            // wgpu frees a lost device's resources at once, so lavapipe has to be done with them.
            if let (Some(&timeline), false) = (self.timeline.get(), state.lost) {
                let (semaphores, values) = ([timeline], [state.submitted]);
                let info = vk::SemaphoreWaitInfo::default().semaphores(&semaphores).values(&values);
                // SAFETY: wgpu keeps its semaphore for as long as it submits, waits or queries.
                unsafe { self.real.wait_semaphores(&info, u64::MAX) }.expect("lavapipe finishes");
            }
            state.lost = true;
        }
        state.lost
    }

    /// # Safety
    ///
    /// The pointers in `submit` must be valid.
    unsafe fn note_submit(&self, submit: &vk::SubmitInfo) {
        self.count(|counts| counts.add_submit(submit.command_buffer_count));
        // SAFETY: Each structure in the chain starts with its type, and the arrays have the lengths
        // that are given beside them.
        unsafe {
            let first = submit.p_next.cast::<vk::BaseInStructure>().as_ref();
            let chain = std::iter::successors(first, |link| link.p_next.as_ref());
            let wanted = vk::StructureType::TIMELINE_SEMAPHORE_SUBMIT_INFO;
            for link in chain.filter(|link| link.s_type == wanted) {
                let info = &*std::ptr::from_ref(link).cast::<vk::TimelineSemaphoreSubmitInfo>();
                for index in 0..info.signal_semaphore_value_count as usize {
                    // wgpu gives its binary semaphores the largest value.
                    let value = *info.p_signal_semaphore_values.add(index);
                    if value != u64::MAX {
                        self.timeline.get_or_init(|| *submit.p_signal_semaphores.add(index));
                        self.driver.state().submitted = value;
                    }
                }
            }
        }
    }

    /// Notes a wait for a submission, and returns its result unless that is up to lavapipe.
    fn intercept_wait(&self, submission: u64, timeout: u64) -> Option<vk::Result> {
        let blocks = timeout > 0;
        if blocks {
            self.count(|counts| {
                (counts.waits, counts.last_awaited) = (counts.waits + 1, submission)
            });
        }
        if self.is_lost(if blocks { Moment::NextWait } else { Moment::Now }) {
            return Some(LOST);
        }
        let mut state = self.driver.state();
        state.held_after.filter(|&last| submission > last)?;
        if !blocks {
            return Some(vk::Result::TIMEOUT);
        }
        self.count(|counts| counts.waits_for_held_work += 1);
        if timeout < u64::MAX && state.timeouts > 0 {
            state.timeouts -= 1;
            return Some(vk::Result::TIMEOUT);
        }
        state.held_after = None;
        None
    }
}

fn kind_of(buffer: &vk::BufferCreateInfo) -> Option<BufferKind> {
    use vk::BufferUsageFlags as Usage;
    let drawn =
        Usage::VERTEX_BUFFER | Usage::INDEX_BUFFER | Usage::UNIFORM_BUFFER | Usage::INDIRECT_BUFFER;
    let usages = [drawn, Usage::STORAGE_BUFFER, Usage::TRANSFER_SRC, Usage::TRANSFER_DST];
    let [drawn, storage, source, target] = usages.map(|usage| buffer.usage.intersects(usage));
    BufferKind::of(buffer.size, drawn, storage, source, target)
}

/// Checks that a function has one of Vulkan's function types, and gives it the type that the loader
/// takes. It needs an `unsafe` block, as the function may only be called with its own type.
macro_rules! erase {
    ($function:ident: $type:ident) => {
        std::mem::transmute::<vk::$type, unsafe extern "system" fn()>($function)
    };
}
pub(super) use erase;

/// Defines [`replacement`] from a list of Vulkan functions. Each body gets the [`Device`], and a
/// closure that makes the same call on lavapipe.
macro_rules! replacements {
    ($(
        $names:pat => $type:ident, $table:ident.$function:ident
        ($handle:ident: $handle_type:ty $(, $argument:ident: $argument_type:ty)* $(,)?)
        $(-> $result:ty)?, |$device:ident, $forward:ident| $body:expr;
    )*) => {
        /// This driver's version of a device's function, if it has one.
        pub(super) fn replacement(name: &CStr) -> vk::PFN_vkVoidFunction {
            match name.to_bytes() {
                $($names => {
                    unsafe extern "system" fn $function(
                        $handle: $handle_type, $($argument: $argument_type),*
                    ) $(-> $result)? {
                        let $device = Device::of($handle);
                        // SAFETY: Vulkan requires the caller's arguments to be valid.
                        unsafe {
                            let real = $device.real.$table().$function;
                            let $forward = || real($handle, $($argument),*);
                            $body
                        }
                    }
                    // SAFETY: The loader casts the function to the type of its name.
                    Some(unsafe { erase!($function: $type) })
                })*
                _ => None,
            }
        }
    };
}

replacements! {
    b"vkDestroyDevice" => PFN_vkDestroyDevice, fp_v1_0.destroy_device(
        handle: vk::Device, allocator: *const vk::AllocationCallbacks,
    ), |device, forward| {
        OWNERS.write().unwrap().retain(|_, owner| !Arc::ptr_eq(owner, &device));
        forward()
    };

    b"vkGetDeviceQueue" => PFN_vkGetDeviceQueue, fp_v1_0.get_device_queue(
        handle: vk::Device, family: u32, index: u32, out: *mut vk::Queue,
    ), |device, forward| {
        forward();
        device.adopt(*out)
    };

    b"vkAllocateCommandBuffers" => PFN_vkAllocateCommandBuffers, fp_v1_0.allocate_command_buffers(
        handle: vk::Device, info: *const vk::CommandBufferAllocateInfo, out: *mut vk::CommandBuffer,
    ) -> vk::Result, |device, forward| {
        let result = forward();
        if result == vk::Result::SUCCESS {
            (0..(*info).command_buffer_count as usize).for_each(|at| device.adopt(*out.add(at)));
        }
        result
    };

    b"vkCreateBuffer" => PFN_vkCreateBuffer, fp_v1_0.create_buffer(
        handle: vk::Device, info: *const vk::BufferCreateInfo,
        allocator: *const vk::AllocationCallbacks, out: *mut vk::Buffer,
    ) -> vk::Result, |device, forward| {
        let kind = kind_of(&*info);
        if device.driver.monitor().admit_buffer(kind) { forward() } else { OUT_OF_MEMORY }
    };

    b"vkAllocateMemory" => PFN_vkAllocateMemory, fp_v1_0.allocate_memory(
        handle: vk::Device, info: *const vk::MemoryAllocateInfo,
        allocator: *const vk::AllocationCallbacks, out: *mut vk::DeviceMemory,
    ) -> vk::Result, |device, forward| {
        if device.driver.monitor().admit_memory() { forward() } else { OUT_OF_MEMORY }
    };

    b"vkCreateComputePipelines" => PFN_vkCreateComputePipelines, fp_v1_0.create_compute_pipelines(
        handle: vk::Device, cache: vk::PipelineCache, count: u32,
        infos: *const vk::ComputePipelineCreateInfo, allocator: *const vk::AllocationCallbacks,
        out: *mut vk::Pipeline,
    ) -> vk::Result, |device, forward| {
        device.count(|counts| counts.compute_pipelines += u64::from(count));
        if !device.driver.state().pipelines_fail {
            return forward();
        }
        out.write_bytes(0, count as usize);
        OUT_OF_MEMORY
    };

    b"vkCmdCopyBuffer" => PFN_vkCmdCopyBuffer, fp_v1_0.cmd_copy_buffer(
        commands: vk::CommandBuffer, from: vk::Buffer, to: vk::Buffer, count: u32,
        regions: *const vk::BufferCopy,
    ), |device, forward| {
        device.count(|counts| counts.copies += 1);
        forward()
    };

    b"vkCmdFillBuffer" => PFN_vkCmdFillBuffer, fp_v1_0.cmd_fill_buffer(
        commands: vk::CommandBuffer, buffer: vk::Buffer, offset: u64, size: u64, word: u32,
    ), |device, forward| {
        device.count(|counts| counts.fills += 1);
        forward()
    };

    b"vkCmdDispatch" => PFN_vkCmdDispatch, fp_v1_0.cmd_dispatch(
        commands: vk::CommandBuffer, x: u32, y: u32, z: u32,
    ), |device, forward| {
        device.count(|counts| counts.dispatches += 1);
        forward()
    };

    b"vkCmdPipelineBarrier" => PFN_vkCmdPipelineBarrier, fp_v1_0.cmd_pipeline_barrier(
        commands: vk::CommandBuffer, before: vk::PipelineStageFlags, after: vk::PipelineStageFlags,
        flags: vk::DependencyFlags, memory_count: u32, memory: *const vk::MemoryBarrier,
        buffer_count: u32, buffers: *const vk::BufferMemoryBarrier,
        image_count: u32, images: *const vk::ImageMemoryBarrier,
    ), |device, forward| {
        device.count(|counts| counts.barriers += 1);
        forward()
    };

    b"vkQueueSubmit" => PFN_vkQueueSubmit, fp_v1_0.queue_submit(
        queue: vk::Queue, count: u32, submits: *const vk::SubmitInfo, fence: vk::Fence,
    ) -> vk::Result, |device, forward| {
        if device.is_lost(Moment::NextSubmit) {
            return LOST;
        }
        (0..count as usize).for_each(|at| device.note_submit(&*submits.add(at)));
        forward()
    };

    b"vkQueueWaitIdle" => PFN_vkQueueWaitIdle, fp_v1_0.queue_wait_idle(
        queue: vk::Queue,
    ) -> vk::Result, |device, forward| {
        device.intercept_wait(device.driver.last_submitted(), u64::MAX).unwrap_or_else(forward)
    };

    // Lavapipe has timeline semaphores, so wgpu uses one of those and no `VkFence`.
    b"vkWaitSemaphores" | b"vkWaitSemaphoresKHR" => PFN_vkWaitSemaphores, fp_v1_2.wait_semaphores(
        handle: vk::Device, info: *const vk::SemaphoreWaitInfo, timeout: u64,
    ) -> vk::Result, |device, forward| {
        device.intercept_wait(*(*info).p_values, timeout).unwrap_or_else(forward)
    };

    b"vkGetSemaphoreCounterValue" | b"vkGetSemaphoreCounterValueKHR"
    => PFN_vkGetSemaphoreCounterValue, fp_v1_2.get_semaphore_counter_value(
        handle: vk::Device, semaphore: vk::Semaphore, out: *mut u64,
    ) -> vk::Result, |device, forward| {
        if device.is_lost(Moment::Now) {
            return LOST;
        }
        let result = forward();
        *out = (*out).min(device.driver.state().held_after.unwrap_or(u64::MAX));
        result
    };
}

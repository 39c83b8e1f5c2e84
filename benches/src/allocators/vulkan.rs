//! VMA and gpu-allocator, on a Vulkan device of their own.

use anyhow::{Context, Result};
use ash::vk;
use gpu_allocator::vulkan::{AllocationCreateDesc, AllocationScheme, AllocatorCreateDesc};
use vk_mem::Alloc;
use wgpu_heap::DefragmentationDescriptor;

use super::interface::Allocator;
use crate::measure::timed;
use crate::process::Process;

pub struct Vulkan {
    instance: ash::Instance,
    physical_device: vk::PhysicalDevice,
    device: ash::Device,
    /// Keeps the loader's library in memory.
    _entry: ash::Entry,
}

impl Vulkan {
    pub fn open() -> Result<Self> {
        let application = vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_1);
        let instance_info = vk::InstanceCreateInfo::default().application_info(&application);
        let queues = [vk::DeviceQueueCreateInfo::default().queue_priorities(&[1.0])];
        let device_info = vk::DeviceCreateInfo::default().queue_create_infos(&queues);
        // SAFETY: this loads the system's Vulkan loader, and asks for no layer, extension or
        // feature. Every device has queue family 0.
        unsafe {
            let entry = ash::Entry::load()?;
            let instance = entry.create_instance(&instance_info, None)?;
            let physical_device =
                *instance.enumerate_physical_devices()?.first().context("no Vulkan device")?;
            let device = instance.create_device(physical_device, &device_info, None)?;
            Ok(Self { instance, physical_device, device, _entry: entry })
        }
    }
}

impl Drop for Vulkan {
    fn drop(&mut self) {
        // SAFETY: the allocators borrow `self`, so they are gone, and nothing was submitted.
        unsafe {
            self.device.destroy_device(None);
            self.instance.destroy_instance(None);
        }
    }
}

/// Sizes are whole multiples of the alignment, as a driver reports them. Otherwise VMA leaves a
/// sliver after each block, and then spends seconds searching those.
#[inline(always)]
fn requirements(size: u64, alignment: u64) -> vk::MemoryRequirements {
    let alignment = alignment.max(1);
    let size = size.max(1).next_multiple_of(alignment);
    vk::MemoryRequirements { size, alignment, memory_type_bits: 1 }
}

/// VMA with real blocks of device memory, and its locks turned off.
pub struct Vma<'a> {
    inner: vk_mem::Allocator,
    _vulkan: &'a Vulkan,
}

impl<'a> Vma<'a> {
    pub fn new(vulkan: &'a Vulkan, block_size: u64) -> Result<Self> {
        let mut info = vk_mem::AllocatorCreateInfo::new(
            &vulkan.instance,
            &vulkan.device,
            vulkan.physical_device,
        );
        info.flags = vk_mem::AllocatorCreateFlags::EXTERNALLY_SYNCHRONIZED;
        info.preferred_large_heap_block_size = block_size;
        // SAFETY: the borrow keeps the device alive, and only one thread uses the allocator.
        Ok(Self { inner: unsafe { vk_mem::Allocator::new(info)? }, _vulkan: vulkan })
    }

    pub fn reserved_bytes(&self) -> Result<u64> {
        Ok(self.inner.get_heap_budgets()?.iter().map(|heap| heap.statistics.blockBytes).sum())
    }

    /// Plans a whole defragmentation in Fast mode, within the limits of `descriptor`.
    pub fn defragment(&mut self, descriptor: &DefragmentationDescriptor) -> Result<Process> {
        const ALGORITHM_FAST: u32 = 1;
        /// vk-mem does not export the type of its settings, so it has to be inferred.
        unsafe fn zeroed_argument<T, R>(_: &impl Fn(&T) -> R) -> T {
            // SAFETY: the caller vouches for `T`.
            unsafe { std::mem::zeroed() }
        }
        // SAFETY: no resource is bound to any allocation, so they may move without a copy.
        let begin = |info: &_| unsafe { self.inner.begin_defragmentation(info) };
        // SAFETY: the settings are a C struct of numbers and nullable pointers.
        let mut info = unsafe { zeroed_argument(&begin) };
        info.flags = ALGORITHM_FAST;
        info.maxBytesPerPass = descriptor.max_bytes_to_move;
        info.maxAllocationsPerPass = descriptor.max_allocations_to_move;

        let (start, context) = timed(|| Ok(begin(&info)?))?;
        let mut process = Process::time_passes(start, || Ok(!context.begin_pass(|_| ())))?;
        process.bytes_moved = context.end().bytesMoved;
        process.reserved_bytes = self.reserved_bytes()?;
        Ok(process)
    }
}

impl Allocator for Vma<'_> {
    type Handle = vk_mem::Allocation;

    #[inline(always)]
    fn allocate(&mut self, size: u64, alignment: u64) -> Self::Handle {
        let requirements = requirements(size, alignment);
        // SAFETY: the size is not 0, the alignment is a power of two, and memory type 0 exists.
        unsafe { self.inner.allocate_memory(&requirements, &Default::default()) }
            .expect("VMA has room")
    }

    #[inline(always)]
    fn free(&mut self, mut handle: Self::Handle) {
        // SAFETY: workloads free each handle once, with the allocator that made it.
        unsafe { self.inner.free_memory(&mut handle) }
    }
}

/// VMA's algorithm alone, on offsets, with the strategy that takes the least time.
pub struct VmaVirtual(vk_mem::VirtualBlock);

impl VmaVirtual {
    pub fn new() -> Result<Self> {
        let info = vk_mem::VirtualBlockCreateInfo { size: 1 << 32, ..Default::default() };
        Ok(Self(vk_mem::VirtualBlock::new(info)?))
    }
}

impl Allocator for VmaVirtual {
    type Handle = vk_mem::VirtualAllocation;

    #[inline(always)]
    fn allocate(&mut self, size: u64, alignment: u64) -> Self::Handle {
        let flags =
            vk_mem::VirtualAllocationCreateFlags::VMA_VIRTUAL_ALLOCATION_CREATE_STRATEGY_MIN_TIME_BIT;
        let size = size.max(1);
        let info = vk_mem::VirtualAllocationCreateInfo { size, alignment, user_data: 0, flags };
        // SAFETY: the size is not 0, and the alignment is 0 or a power of two.
        unsafe { self.0.allocate(info) }.expect("VMA's virtual block has room").0
    }

    #[inline(always)]
    fn free(&mut self, mut handle: Self::Handle) {
        // SAFETY: workloads free each handle once, with the block that made it.
        unsafe { self.0.free(&mut handle) }
    }
}

pub struct GpuAllocator<'a> {
    inner: gpu_allocator::vulkan::Allocator,
    _vulkan: &'a Vulkan,
}

impl<'a> GpuAllocator<'a> {
    pub fn new(vulkan: &'a Vulkan) -> Result<Self> {
        let inner = gpu_allocator::vulkan::Allocator::new(&AllocatorCreateDesc {
            instance: vulkan.instance.clone(),
            device: vulkan.device.clone(),
            physical_device: vulkan.physical_device,
            debug_settings: Default::default(),
            buffer_device_address: false,
            allocation_sizes: Default::default(),
        })?;
        Ok(Self { inner, _vulkan: vulkan })
    }
}

impl Allocator for GpuAllocator<'_> {
    type Handle = gpu_allocator::vulkan::Allocation;

    fn allocate(&mut self, size: u64, alignment: u64) -> Self::Handle {
        let descriptor = AllocationCreateDesc {
            name: "",
            requirements: requirements(size, alignment).memory_type_bits(u32::MAX),
            location: gpu_allocator::MemoryLocation::GpuOnly,
            linear: true,
            allocation_scheme: AllocationScheme::GpuAllocatorManaged,
        };
        self.inner.allocate(&descriptor).expect("gpu-allocator has room")
    }

    fn free(&mut self, handle: Self::Handle) {
        self.inner.free(handle).expect("the handle is live");
    }
}

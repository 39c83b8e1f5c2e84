//! The entry points that the Vulkan loader calls, and the calls on physical devices.
//!
//! A test's process holds two copies of this crate: the shared library, and the one that the test
//! links. The test redirects the first to the second, so that it shares plain Rust values with the
//! code that handles its calls. In any other program, the shared library handles them itself.

use std::ffi::{CStr, c_char};
use std::sync::{LazyLock, OnceLock};

use ash::vk;
use libloading::Library;

use super::control::{DeviceType, Driver, NEXT};
use super::device::{self, erase};

/// The variable in which `cargo xtask test-driver` gives the path of the shared library.
const LIBRARY_VARIABLE: &str = "WGPU_HEAP_TEST_DRIVER";

static LAVAPIPE: LazyLock<Library> = LazyLock::new(|| {
    // SAFETY: Lavapipe is made to be loaded at any time.
    unsafe { Library::new("libvulkan_lvp.so") }.expect("lavapipe; `cargo xtask setup` installs it")
});

/// Lavapipe's functions, which are the same for all of its instances.
static REAL: OnceLock<ash::Instance> = OnceLock::new();

/// Where the shared library sends the loader's look-ups, if it does not answer them itself.
static REDIRECTION: OnceLock<vk::PFN_vkGetInstanceProcAddr> = OnceLock::new();

impl Driver {
    /// Whether this process was started on the test driver.
    pub fn is_selected() -> bool {
        std::env::var_os(LIBRARY_VARIABLE).is_some()
    }

    /// Returns the controls of the next device that this thread creates. Call it before creating
    /// the instance.
    ///
    /// # Panics
    ///
    /// Panics if the process was not started on the test driver.
    pub fn for_next_device(device_type: DeviceType) -> Self {
        // The library stays loaded, as it would forget the redirection otherwise.
        static SHARED: LazyLock<Library> = LazyLock::new(|| {
            let path = std::env::var_os(LIBRARY_VARIABLE);
            let path = path.expect("this test needs the driver: run `cargo xtask test-driver`");
            // SAFETY: The library is this crate, so the type is that of the function below.
            unsafe {
                let library = Library::new(path).expect("the test driver's shared library");
                type Redirect = extern "system" fn(vk::PFN_vkGetInstanceProcAddr);
                library.get::<Redirect>("test_driver_redirect").unwrap()(instance_function);
                library
            }
        });
        LazyLock::force(&SHARED);
        let driver = Self::new(device_type);
        NEXT.set(driver.clone());
        driver
    }
}

#[unsafe(no_mangle)]
extern "system" fn test_driver_redirect(to: vk::PFN_vkGetInstanceProcAddr) {
    REDIRECTION.get_or_init(|| to);
}

#[unsafe(export_name = "vk_icdNegotiateLoaderICDInterfaceVersion")]
unsafe extern "system" fn negotiate(version: *mut u32) -> vk::Result {
    type Negotiate = unsafe extern "system" fn(*mut u32) -> vk::Result;
    // SAFETY: The loader's interface gives the function this type, and the pointer is the loader's.
    unsafe {
        LAVAPIPE.get::<Negotiate>("vk_icdNegotiateLoaderICDInterfaceVersion").unwrap()(version)
    }
}

#[unsafe(export_name = "vk_icdGetInstanceProcAddr")]
unsafe extern "system" fn entry(
    instance: vk::Instance,
    name: *const c_char,
) -> vk::PFN_vkVoidFunction {
    // SAFETY: The arguments are the loader's.
    unsafe { REDIRECTION.get().copied().unwrap_or(instance_function)(instance, name) }
}

unsafe extern "system" fn instance_function(
    instance: vk::Instance,
    name: *const c_char,
) -> vk::PFN_vkVoidFunction {
    // SAFETY: The arguments are the loader's, and each replacement has the type of its name.
    unsafe {
        let get_instance_proc_addr = *LAVAPIPE.get("vk_icdGetInstanceProcAddr").unwrap();
        let lavapipe = ash::StaticFn { get_instance_proc_addr };
        let real = (lavapipe.get_instance_proc_addr)(instance, name)?;
        if instance != vk::Instance::null() {
            REAL.get_or_init(|| ash::Instance::load(&lavapipe, instance));
        }
        Some(match CStr::from_ptr(name).to_bytes() {
            b"vkGetPhysicalDeviceProperties" => {
                erase!(properties: PFN_vkGetPhysicalDeviceProperties)
            }
            b"vkGetPhysicalDeviceProperties2" | b"vkGetPhysicalDeviceProperties2KHR" => {
                erase!(properties2: PFN_vkGetPhysicalDeviceProperties2)
            }
            b"vkCreateDevice" => erase!(create_device: PFN_vkCreateDevice),
            b"vkGetDeviceProcAddr" => erase!(device_function: PFN_vkGetDeviceProcAddr),
            _ => real,
        })
    }
}

fn real() -> &'static ash::Instance {
    REAL.get().expect("the loader looks an instance's functions up before it calls them")
}

fn reported_type() -> vk::PhysicalDeviceType {
    match NEXT.with_borrow(|driver| driver.device_type) {
        DeviceType::DiscreteGpu => vk::PhysicalDeviceType::DISCRETE_GPU,
        DeviceType::Cpu => vk::PhysicalDeviceType::CPU,
    }
}

unsafe extern "system" fn properties(
    physical: vk::PhysicalDevice,
    out: *mut vk::PhysicalDeviceProperties,
) {
    // SAFETY: Vulkan requires the caller's arguments to be valid.
    unsafe {
        (real().fp_v1_0().get_physical_device_properties)(physical, out);
        (*out).device_type = reported_type();
    }
}

unsafe extern "system" fn properties2(
    physical: vk::PhysicalDevice,
    out: *mut vk::PhysicalDeviceProperties2,
) {
    // SAFETY: Vulkan requires the caller's arguments to be valid.
    unsafe {
        (real().fp_v1_1().get_physical_device_properties2)(physical, out);
        (*out).properties.device_type = reported_type();
    }
}

unsafe extern "system" fn create_device(
    physical: vk::PhysicalDevice,
    info: *const vk::DeviceCreateInfo,
    allocator: *const vk::AllocationCallbacks,
    out: *mut vk::Device,
) -> vk::Result {
    // SAFETY: Vulkan requires the caller's arguments to be valid, and success sets `out`.
    unsafe {
        let result = (real().fp_v1_0().create_device)(physical, info, allocator, out);
        if result == vk::Result::SUCCESS {
            device::register(ash::Device::load(real().fp_v1_0(), *out), NEXT.take());
        }
        result
    }
}

unsafe extern "system" fn device_function(
    device: vk::Device,
    name: *const c_char,
) -> vk::PFN_vkVoidFunction {
    // SAFETY: The arguments are the loader's.
    unsafe {
        let real = real().get_device_proc_addr(device, name)?;
        device::replacement(CStr::from_ptr(name)).or(Some(real))
    }
}

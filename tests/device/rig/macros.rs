//! Attributes that make a test for each of some platforms, out of `async fn name(rig: &Rig)` or of
//! one with `&mut Rig`. Write them as `#[apply(device_test)]`.

/// Runs everywhere.
macro_rules! device_test {
    ($($test:tt)*) => { $crate::rig::test_on! { [native webgpu webgl2] $($test)* } };
}

/// Runs on the test driver. Plain `cargo test` lists it as ignored.
#[cfg(not(target_family = "wasm"))]
macro_rules! driver_test {
    ($($test:tt)*) => { $crate::rig::test_on! { [driver] $($test)* } };
}

/// Runs where there is a monitor: on the test driver, and on WebGPU.
macro_rules! monitored_test {
    ($($test:tt)*) => { $crate::rig::test_on! { [driver webgpu] $($test)* } };
}

/// Runs on WebGPU, which alone confirms buffers late and uploads without staging.
#[cfg(target_family = "wasm")]
macro_rules! webgpu_test {
    ($($test:tt)*) => { $crate::rig::test_on! { [webgpu] $($test)* } };
}

/// Runs on WebGL2, which alone has staging buffers and cannot wait for them.
#[cfg(target_family = "wasm")]
macro_rules! webgl2_test {
    ($($test:tt)*) => { $crate::rig::test_on! { [webgl2] $($test)* } };
}

macro_rules! test_on {
    (
        [$($platform:ident)*]
        $(#[$attribute:meta])* async fn $name:ident($($parameter:tt)*) $body:block
    ) => {
        $(#[$attribute])*
        async fn $name($($parameter)*) $body

        mod $name {
            use $crate::rig::{Platform, Rig};

            async fn run(platform: Platform) {
                let rig = &mut Rig::open(platform, |limits| limits).await;
                super::$name(rig).await;
                rig.finish().await;
            }

            $($crate::rig::test_on! { $platform })*
        }
    };
    (native) => {
        #[cfg(not(target_family = "wasm"))]
        #[test]
        fn native() {
            pollster::block_on(run(Platform::native()));
        }
    };
    (driver) => {
        #[cfg(not(target_family = "wasm"))]
        #[test]
        #[ignore = "`cargo xtask test-driver` runs it"]
        fn driver() {
            pollster::block_on(run(Platform::driver()));
        }
    };
    ($browser:ident) => {
        #[cfg(target_family = "wasm")]
        #[wasm_bindgen_test::wasm_bindgen_test]
        async fn $browser() {
            run(Platform::$browser()).await;
        }
    };
}

#[cfg(not(target_family = "wasm"))]
pub(crate) use driver_test;
pub(crate) use {device_test, monitored_test, test_on};
#[cfg(target_family = "wasm")]
pub(crate) use {webgl2_test, webgpu_test};

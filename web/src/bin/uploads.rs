//! The upload benchmark's page. `cargo xtask web --bench` builds and runs it.

fn main() {
    #[cfg(target_family = "wasm")]
    web::page::launch(web::uploads::run());
}

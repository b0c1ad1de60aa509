/// Rendering and reading objects is mostly small allocations, which are slower in glibc.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    offshoot::cli::main()
}

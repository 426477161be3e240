/// It serves librdkafka too, which allocates each message on one thread and frees it on another.
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

/// - Batches move between threads, so with many arenas or large thread caches much memory would lie idle.
/// - A cache-oblivious layout adds a page to each large block, and gains no speed here.
/// - Large slabs keep neighbouring Kafka messages side by side, which saves a tenth of a Kafka job's time.
/// - A checkpoint frees large buffers, which the default decay of 10 s would add to the peak of a large state.
/// - Without the background thread, a job that has gone quiet would never give memory back.
// SAFETY: jemalloc reads a pointer to a C string under this name.
#[unsafe(export_name = "malloc_conf")]
static ALLOCATOR_OPTIONS: &u8 =
    &c"narenas_ratio:0.5,tcache_max:4096,cache_oblivious:false,slab_sizes:192-1024:32,background_thread:true,dirty_decay_ms:1000"
        .to_bytes()[0];

fn main() -> std::process::ExitCode {
    eddy_host::cli::main()
}

//! Hints that bring memory into the cache before it is used. They change no result, and do nothing except on x86-64.

/// How many lookups are prefetched together, where each has a chain of cache misses and so needs several passes.
pub const PREFETCH_GROUP_LENGTH: usize = 32;
/// How many random accesses ahead a loop prefetches.
const PREFETCH_DISTANCE: usize = 12;
const LINE_BYTES: usize = 64;
/// How far ahead of a sequential pass the hints are.
const LOOKAHEAD_BYTES: usize = 1024;
/// Enough to keep up with a pass that advances by one record of the usual size.
const LOOKAHEAD_LINE_COUNT: usize = 4;

/// Pairs each item with the later one, if any, that a loop should prefetch while it handles the item.
#[inline(always)]
pub fn iter_with_lookahead<T>(items: &[T]) -> impl ExactSizeIterator<Item = (&T, Option<&T>)> {
    items.iter().enumerate().map(|(index, item)| (item, items.get(index + PREFETCH_DISTANCE)))
}

#[inline(always)]
pub fn prefetch_for_read(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch accesses nothing, and ignores an invalid address.
    unsafe {
        std::arch::asm!("prefetcht0 [{}]", in(reg) address.addr(), options(nomem, nostack, preserves_flags));
    }
    _ = address;
}

/// Covers each line of `value`, but not what it points to.
#[inline(always)]
pub fn prefetch_value<T>(value: &T) {
    let start = std::ptr::from_ref(value).cast::<u8>();
    for line in 0..=size_of::<T>().div_ceil(LINE_BYTES) {
        prefetch_for_read(start.wrapping_add((line * LINE_BYTES).min(size_of::<T>().saturating_sub(1))));
    }
}

#[inline(always)]
fn prefetch_for_write(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: as above. A processor that does not implement the instruction treats it as a no-op.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) address.addr(), options(nomem, nostack, preserves_flags));
    }
    _ = address;
}

#[inline(always)]
fn list_lookahead_lines(address: *const u8) -> impl Iterator<Item = *const u8> {
    (0..LOOKAHEAD_LINE_COUNT).map(move |line| address.wrapping_add(LOOKAHEAD_BYTES + line * LINE_BYTES))
}

/// For a pass that has reached `remaining`. Batches move between threads, so another core usually holds their lines, and
/// each access would otherwise wait for it.
#[inline(always)]
pub fn prefetch_ahead(remaining: &[u8]) {
    list_lookahead_lines(remaining.as_ptr()).for_each(prefetch_for_read);
}

/// The same for a pass that appends to `output`.
#[inline(always)]
pub fn prefetch_for_append(output: &[u8]) {
    list_lookahead_lines(output.as_ptr_range().end).for_each(prefetch_for_write);
}

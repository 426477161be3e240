//! Vectors of large state, backed by transparent huge pages on Linux. With 4 KiB pages, filling one takes a page fault for
//! each, and nearly every random access misses the TLB.

/// A smaller allocation has few whole huge pages, which would only add to the memory of a small job.
const MIN_HUGE_BYTES: usize = 4 << 20;

/// Like [`Vec::reserve`].
#[inline]
pub fn reserve_huge_pages<T>(vector: &mut Vec<T>, additional: usize) {
    if vector.capacity() - vector.len() < additional {
        grow_vector(vector, additional);
    }
}

#[cold]
fn grow_vector<T>(vector: &mut Vec<T>, additional: usize) {
    let capacity = (vector.len() + additional).max(2 * vector.len());
    if capacity * size_of::<T>() < MIN_HUGE_BYTES {
        return vector.reserve(additional);
    }
    // The advice must precede the copy, which touches the pages.
    let mut grown = Vec::<T>::with_capacity(capacity);
    #[cfg(target_os = "linux")]
    {
        const HUGE_PAGE_BYTES: usize = 2 << 20;
        let start = grown.as_mut_ptr().cast::<u8>();
        let offset = start.align_offset(HUGE_PAGE_BYTES);
        let length = (capacity * size_of::<T>()).saturating_sub(offset) / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES;
        // SAFETY: the range is inside the allocation, and this advice changes no contents. It fails only if the kernel has
        // no huge pages.
        unsafe { libc::madvise(start.wrapping_add(offset).cast(), length, libc::MADV_HUGEPAGE) };
    }
    grown.append(vector);
    *vector = grown;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn growth_past_the_threshold_keeps_the_items() {
        let mut vector = Vec::new();
        for item in 0..1_000_000_u64 {
            reserve_huge_pages(&mut vector, 1);
            assert!(vector.capacity() > vector.len() && vector.capacity() <= 2 * vector.len() + 4);
            vector.push(item);
        }
        assert!(vector.into_iter().eq(0..1_000_000));
    }
}

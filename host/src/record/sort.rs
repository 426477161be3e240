//! Sorts keys without comparing their bytes one pair at a time.

use crate::formats::same_bytes;

/// Equal keys are ordered by index. It compares the 8 bytes after the common prefix as an integer.
pub fn sort_by_bytes<'a>(indices: &mut [u32], get_bytes: impl Fn(u32) -> &'a [u8]) {
    let Some(&first) = indices.first() else { return };
    let prefix = indices.iter().fold(get_bytes(first), |prefix, &index| match get_bytes(index) {
        other if other.get(..prefix.len()).is_some_and(|start| same_bytes(start, prefix)) => prefix,
        other => &prefix[..prefix.iter().zip(other).take_while(|(left, right)| left == right).count()],
    });
    let create_sort_key = |&index: &u32| {
        let leading_bytes = (0..8).zip(&get_bytes(index)[prefix.len()..]);
        let integer = leading_bytes.fold(0, |integer, (offset, &byte)| integer | u64::from(byte) << (56 - 8 * offset));
        u128::from(integer) << 32 | u128::from(index)
    };
    let mut sort_keys: Vec<_> = indices.iter().map(create_sort_key).collect();
    sort_keys.sort_unstable();
    for tied in sort_keys.chunk_by_mut(|left, right| left >> 32 == right >> 32).filter(|tied| tied.len() > 1) {
        tied.sort_by_key(|&sort_key| get_bytes(sort_key as u32));
    }
    indices.iter_mut().zip(sort_keys).for_each(|(index, sort_key)| *index = sort_key as u32);
}

#[cfg(test)]
mod tests {
    #[test]
    fn sort_by_bytes_matches_a_stable_sort() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let prefix = vec![7; random.usize(..12)];
            let mut generate_key =
                || [prefix.clone(), (0..random.usize(..12)).map(|_| random.u8(..20) / 18).collect()].concat();
            let keys: Vec<_> = (0..30).map(|_| generate_key()).collect();
            let mut expected: Vec<u32> = (0..30).collect();
            let mut sorted = expected.clone();
            expected.sort_by_key(|&index| &keys[index as usize]);
            super::sort_by_bytes(&mut sorted, |index| &keys[index as usize]);
            assert_eq!(sorted, expected);
        }
    }
}

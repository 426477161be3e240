//! Maps, sets and lists in a native unit test, against the standard library's collections.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound;

use eddy_sdk::prelude::*;

#[data(key)]
#[derive(Eq, PartialOrd, Ord)]
struct Visit {
    page: String,
    time: Timestamp,
    is_new: bool,
}

#[test]
fn keys_sort_as_ord_does() {
    let (mut map, mut expected) = (MapState::<(Visit, i8), u32>::default(), BTreeMap::new());
    let pages = ["b", "", "a\0b", "a", "a\0", "a\u{1}", "é"];
    for index in 0..420u32 {
        let time = Timestamp::from_unix_micros([i64::MAX, -1, 0, 256, i64::MIN][index as usize % 5]);
        let visit = Visit { page: pages[index as usize % 7].into(), time, is_new: index % 2 == 0 };
        let key = (visit, [1, i8::MIN, -1][index as usize % 3]);
        assert_eq!(map.insert(&key, &index), expected.insert(key, index).is_none());
    }
    assert_eq!(map.iter().collect::<Vec<_>>(), Vec::from_iter(expected));
}

#[test]
fn scans_cover_their_bounds_once_from_both_ends() {
    let mut set = SetState::<u16>::default();
    assert!((0..3000).all(|member| set.insert(&member)));
    assert!(set.range(5..=2500).eq(5..=2500));
    assert!(set.range((Bound::Excluded(5), Bound::Excluded(2500))).rev().eq((6..2500).rev()));
    assert_eq!(set.range((Bound::Included(9), Bound::Excluded(3))).next(), None);
    for end in [0, 1, 4, 5, 9, 100] {
        let (mut scan, mut expected) = (set.range(..end), 0..end);
        for _ in 0..end.max(1) {
            assert_eq!((scan.next(), scan.next_back()), (expected.next(), expected.next_back()));
        }
    }
}

#[test]
fn map_updates_and_removes_entries() {
    let mut counts = MapState::<String, i64>::default();
    let totals = ["b", "a", "b", "c"].map(|word| counts.update(word, |count| *count += 2));
    assert_eq!(totals, [2, 2, 4, 2]);
    assert_eq!((counts.pop_first(), counts.pop_last()), (Some(("a".into(), 2)), Some(("c".into(), 2))));
    assert_eq!((counts.remove("a"), counts.get("b"), counts.remove("b"), counts.len()), (false, Some(4), true, 0));
}

#[test]
fn list_behaves_as_a_deque() {
    let (mut list, mut expected) = (ListState::<u64>::default(), VecDeque::new());
    for step in 0..200u64 {
        match step * step % 11 {
            0 | 1 => (list.push_back(&step), expected.push_back(step)).0,
            3 => (list.push_front(&step), expected.push_front(step)).0,
            4 => assert_eq!(list.pop_front(), expected.pop_front()),
            5 => assert_eq!(list.pop_back(), expected.pop_back()),
            _ => assert_eq!(list.get(step % 7), expected.get(step as usize % 7).copied()),
        }
    }
    list.set(1, &1000);
    expected[1] = 1000;
    assert_eq!(list.iter().collect::<VecDeque<_>>(), expected);
}

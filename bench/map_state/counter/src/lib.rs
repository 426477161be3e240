//! Counts the occurrences of each id, in one map.

#[eddy_sdk::plugin]
mod counter {
    #[data]
    struct Item {
        id: i64,
    }

    #[data]
    struct CountId;

    #[process]
    impl CountId {
        fn record(item: Item, #[state] counts: &mut MapState<i64, i64>) -> i64 {
            counts.update(&item.id, |count| *count += 1)
        }
    }
}

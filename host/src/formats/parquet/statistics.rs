//! Merges the statistics of the blocks that form one column chunk.

use std::cmp::Ordering;

use parquet::basic::SortOrder;
use parquet::data_type::{ByteArray, FixedLenByteArray};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::statistics::{Statistics, ValueStatistics};

/// `None` unless every chunk has statistics.
pub fn merge_statistics(chunks: &[&ColumnChunkMetaData]) -> Option<Statistics> {
    let statistics: Vec<_> = chunks.iter().map(|chunk| chunk.statistics()).collect::<Option<_>>()?;
    let is_unsigned = chunks.first()?.column_descr().sort_order() == SortOrder::UNSIGNED;
    macro_rules! merge {
        ($variant:ident, $compare:expr) => {{
            let typed = statistics.iter().map(|it| if let Statistics::$variant(it) = it { Some(it) } else { None });
            Statistics::$variant(merge_typed(&typed.collect::<Option<Vec<_>>>()?, $compare))
        }};
    }
    Some(match statistics[0] {
        Statistics::Boolean(_) => merge!(Boolean, bool::cmp),
        Statistics::Int32(_) if is_unsigned => merge!(Int32, |a: &i32, b: &i32| (*a as u32).cmp(&(*b as u32))),
        Statistics::Int32(_) => merge!(Int32, i32::cmp),
        Statistics::Int64(_) if is_unsigned => merge!(Int64, |a: &i64, b: &i64| (*a as u64).cmp(&(*b as u64))),
        Statistics::Int64(_) => merge!(Int64, i64::cmp),
        Statistics::Float(_) => merge!(Float, f32::total_cmp),
        Statistics::Double(_) => merge!(Double, f64::total_cmp),
        Statistics::ByteArray(_) => merge!(ByteArray, |a: &ByteArray, b: &ByteArray| a.data().cmp(b.data())),
        Statistics::FixedLenByteArray(_) => merge!(FixedLenByteArray, compare_wide_decimals),
        Statistics::Int96(_) => return None,
    })
}

fn compare_wide_decimals(left: &FixedLenByteArray, right: &FixedLenByteArray) -> Ordering {
    let to_integer = |decimal: &FixedLenByteArray| decimal.data().try_into().map(i128::from_be_bytes).ok();
    to_integer(left).cmp(&to_integer(right))
}

/// A block of only nulls or NaNs has no bounds.
fn merge_typed<T: Clone>(parts: &[&ValueStatistics<T>], compare: impl Fn(&T, &T) -> Ordering) -> ValueStatistics<T> {
    let minimums = parts.iter().filter_map(|part| Some((part.min_opt()?, part.min_is_exact())));
    let maximums = parts.iter().filter_map(|part| Some((part.max_opt()?, part.max_is_exact())));
    let (min, is_min_exact) = minimums.min_by(|left, right| compare(left.0, right.0)).unzip();
    let (max, is_max_exact) = maximums.max_by(|left, right| compare(left.0, right.0)).unzip();
    let null_count = parts.iter().map(|part| part.null_count_opt()).sum();
    ValueStatistics::new(min.cloned(), max.cloned(), None, null_count, false)
        .with_min_is_exact(is_min_exact == Some(true))
        .with_max_is_exact(is_max_exact == Some(true))
}

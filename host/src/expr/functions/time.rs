//! Functions of timestamps and dates. They use UTC, unless `timezone` converts a timestamp first.

use jiff::civil::{Date, DateTime};
use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::{Offset, TimeZone};

use super::{Body, Function, PrepareError, PrepareResult, create_kernel, define, get_constant_text};
use crate::expr::temporal::{Interval, MICROS_PER_DAY, to_datetime, to_micros};
use crate::expr::value::{DataType, Result, Value};
use crate::formats::{TimeFormat, ValueError, to_epoch_days};

/// Monday, 3 January 2000: the origin of buckets that are not in months.
const BUCKET_ORIGIN_MICROS: i64 = 10_959 * MICROS_PER_DAY;

macro_rules! define_part {
    ($name:literal, $description:literal) => {
        Function::new(
            concat!($name, "(time timestamp) -> bigint"),
            $description,
            concat!($name, "('2024-05-31 14:30:05')"),
            Body::Prepared(|_| prepare_part($name, 0)),
        )
    };
}

pub const FUNCTIONS: &[Function] = &[
    define(
        "to_timestamp(seconds double) -> timestamp",
        "The time of Unix seconds.",
        "to_timestamp(1717165805)",
        |args, _| check_timestamp((args[0].get_float() * 1e6).round_ties_even() as i64),
    ),
    define(
        "epoch(time json) -> double",
        "Unix seconds, or the seconds of an interval.",
        "epoch('2024-05-31')",
        |args, arena| {
            let micros = match args[0] {
                Value::Interval(interval) => interval.to_micros() as f64,
                time => time.coerce(DataType::Timestamp, arena)?.get_integer() as f64,
            };
            Ok(Value::Float(micros / 1e6))
        },
    ),
    define(
        "epoch_ms(time json) -> json",
        "A timestamp's Unix milliseconds, or the timestamp of an integer.",
        "epoch_ms(1717165805000)",
        |args, arena| match args[0] {
            Value::Integer(millis) => check_timestamp(millis.saturating_mul(1000)),
            time => {
                let micros = time.coerce(DataType::Timestamp, arena)?.get_integer();
                Ok(Value::Integer(micros.saturating_add(500 * micros.signum()) / 1000))
            }
        },
    )
    .with_result_type(|argument_type| match argument_type {
        DataType::Any => DataType::Any,
        DataType::Integer => DataType::Timestamp,
        _ => DataType::Integer,
    }),
    define("epoch_us(time timestamp) -> bigint", "Unix microseconds.", "epoch_us('1970-01-02')", |args, _| {
        Ok(Value::Integer(args[0].get_integer()))
    }),
    define(
        "make_timestamp(micros bigint) -> timestamp",
        "The time of Unix microseconds.",
        "make_timestamp(0)",
        |args, _| check_timestamp(args[0].get_integer()),
    ),
    define(
        "make_date(year bigint, month bigint, day bigint) -> date",
        "The date.",
        "make_date(2024, 5, 31)",
        |args, _| {
            let [year, month, day] = [0, 1, 2].map(|index| args[index].get_integer());
            let date = (|| Date::new(year.try_into().ok()?, month.try_into().ok()?, day.try_into().ok()?).ok())();
            let date = date.ok_or_else(|| ValueError::new(format_args!("{year}-{month}-{day} is not a date")))?;
            Ok(Value::Date(to_epoch_days(date)))
        },
    ),
    Function::new(
        "date_part(part text, time timestamp) -> bigint",
        "`extract(part from time)`. A part is the name of a function below, or `doy`, `dow`, `isoyear`, `millisecond` \
         or `microsecond`.",
        "date_part('hour', '2024-05-31 14:30:05')",
        Body::Prepared(|constants| prepare_part(get_constant_text(constants, 0)?, 1)),
    ),
    define_part!("year", "The year."),
    define_part!("quarter", "1 to 4."),
    define_part!("month", "1 to 12."),
    define_part!("week", "The ISO week."),
    define_part!("day", "The day of the month."),
    define_part!("dayofyear", "1 to 366."),
    define_part!("dayofweek", "0 for Sunday to 6."),
    define_part!("isodow", "1 for Monday to 7."),
    define_part!("hour", "0 to 23."),
    define_part!("minute", "0 to 59."),
    define_part!("second", "0 to 59."),
    Function::new(
        "date_trunc(unit text, time timestamp) -> timestamp",
        "The start of the time's `year`, `quarter`, `month`, `week`, `day`, `hour`, `minute`, `second` or `millisecond`.",
        "date_trunc('hour', '2024-05-31 14:30:05')",
        Body::Prepared(|constants| {
            let unit = get_unit(constants, 0)?;
            create_kernel(move |args, _| find_bucket_start(unit, args[1].get_integer()))
        }),
    ),
    define(
        "time_bucket(width interval, time timestamp) -> timestamp",
        "The start of the time's bucket. Buckets count from 3 January 2000, or from that month.",
        "time_bucket(interval 15 minute, '2024-05-31 14:40:05')",
        |args, _| find_bucket_start(args[0].get_interval(), args[1].get_integer()),
    ),
    Function::new(
        "date_diff / datediff(unit text, start timestamp, end timestamp) -> bigint",
        "How many boundaries of `unit` lie between the two times.",
        "date_diff('day', '2024-05-31 23:00:00', '2024-06-01 01:00:00')",
        Body::Prepared(prepare_difference),
    ),
    Function::new(
        "strftime(time timestamp, format text) -> text",
        "Formats the time. `%f` is microseconds, and `%g` milliseconds.",
        "strftime('2024-05-31 14:30:05', '%d/%m/%Y')",
        Body::Prepared(prepare_format),
    ),
    Function::new(
        "strptime(string text, format text) -> timestamp",
        "Parses a time, with any `format` that a source's `time` takes.",
        "strptime('31/05/2024', '%d/%m/%Y')",
        Body::Prepared(|constants| {
            let pattern = translate_format(get_constant_text(constants, 1)?);
            let format = TimeFormat::new(&pattern, "UTC").map_err(|cause| (1, cause))?;
            create_kernel(move |args, _| format.parse(args[0].get_bytes()).map(Value::Timestamp))
        }),
    ),
    Function::new(
        "timezone(zone text, time timestamp) -> timestamp",
        "`time at time zone zone`: what a clock in that zone shows.",
        "hour(timezone('Europe/Paris', '2024-05-31 14:30:05'))",
        Body::Prepared(|constants| {
            let zone = TimeZone::get(get_constant_text(constants, 0)?).map_err(|error| (0, error.to_string()))?;
            create_kernel(move |args, _| {
                let instant = jiff::Timestamp::from_microsecond(args[1].get_integer()).map_err(ValueError::new)?;
                Ok(Value::Timestamp(to_micros(zone.to_datetime(instant))))
            })
        }),
    ),
];

pub const OPERATORS: &[Function] = &[Function::new(
    "interval(count any, unit text) -> interval",
    "",
    "",
    Body::Prepared(|constants| {
        let unit = get_unit(constants, 1)?;
        create_kernel(move |args, _| {
            let interval = args[0].get_str().trim().parse().ok().and_then(|count| unit.checked_multiply(count));
            interval
                .map(Value::Interval)
                .ok_or_else(|| ValueError::new(format_args!("{} is not an integer in range", args[0])))
        })
    }),
)];

fn check_timestamp(micros: i64) -> Result<Value<'static>> {
    to_datetime(micros).map(|_| Value::Timestamp(micros))
}

fn get_unit(constants: &[Option<Value>], index: usize) -> std::result::Result<Interval, PrepareError> {
    let unit = get_constant_text(constants, index)?;
    Interval::from_unit(unit)
        .ok_or_else(|| (index, format!("`{unit}` is not a unit of time, such as `day` or `minute`")))
}

/// `time_index` is the index of the timestamp among the arguments.
fn prepare_part(part: &str, time_index: usize) -> PrepareResult {
    let get_part: fn(DateTime) -> i64 = match part.to_ascii_lowercase().trim_end_matches('s') {
        "year" => |time| time.year().into(),
        "isoyear" => |time| time.iso_week_date().year().into(),
        "quarter" => |time| i64::from(time.month() + 2) / 3,
        "month" => |time| time.month().into(),
        "week" => |time| time.iso_week_date().week().into(),
        "day" => |time| time.day().into(),
        "dayofyear" | "doy" => |time| time.day_of_year().into(),
        "dayofweek" | "dow" => |time| time.weekday().to_sunday_zero_offset().into(),
        "isodow" => |time| time.weekday().to_monday_one_offset().into(),
        "hour" => |time| time.hour().into(),
        "minute" => |time| time.minute().into(),
        "second" => |time| time.second().into(),
        "millisecond" => |time| to_micros(time).rem_euclid(60_000_000) / 1000,
        "microsecond" => |time| to_micros(time).rem_euclid(60_000_000),
        _ => return Err((0, format!("`{part}` is not a part of a time, such as `year` or `hour`"))),
    };
    create_kernel(move |args, _| to_datetime(args[time_index].get_integer()).map(get_part).map(Value::Integer))
}

fn count_months_since_2000(micros: i64) -> Result<i32> {
    to_datetime(micros).map(|time| (i32::from(time.year()) - 2000) * 12 + i32::from(time.month()) - 1)
}

fn find_bucket_start(width: Interval, micros: i64) -> Result<Value<'static>> {
    match width {
        Interval { months: 1.., days: 0, micros: 0 } => {
            let months = count_months_since_2000(micros)?.div_euclid(width.months) * width.months;
            let origin = to_micros(DateTime::constant(2000, 1, 1, 0, 0, 0, 0));
            Interval { months, ..Interval::default() }.add_to_timestamp(origin).map(Value::Timestamp)
        }
        Interval { months: 0, .. } if width.to_micros() > 0 => {
            let remainder = (i128::from(micros) - i128::from(BUCKET_ORIGIN_MICROS)).rem_euclid(width.to_micros());
            check_timestamp(i64::try_from(i128::from(micros) - remainder).unwrap_or(i64::MIN))
        }
        _ => Err(ValueError::new(format_args!(
            "the width `{width}` must be positive, and not mix months with other units"
        ))),
    }
}

fn prepare_difference(constants: &[Option<Value>]) -> PrepareResult {
    let unit = get_unit(constants, 0)?;
    // Weeks are the exception: they count whole periods of seven days.
    let (unit, divisor) = if unit.days == 7 { (Interval { days: 1, ..unit }, 7) } else { (unit, 1) };
    let count_units = move |time: Value| match unit.months {
        0 => Ok(time.get_integer().div_euclid(unit.to_micros() as i64)),
        months => count_months_since_2000(time.get_integer()).map(|count| count.div_euclid(months).into()),
    };
    create_kernel(move |args, _| {
        let difference = count_units(args[2])?.checked_sub(count_units(args[1])?);
        difference.map(|difference| Value::Integer(difference / divisor)).ok_or_else(|| ValueError::new("overflow"))
    })
}

/// Rewrites the specifiers for fractions of a second as `jiff` has them.
fn translate_format(format: &str) -> String {
    format.split("%%").map(|part| part.replace("%f", "%6f").replace("%g", "%3f")).collect::<Vec<_>>().join("%%")
}

fn prepare_format(constants: &[Option<Value>]) -> PrepareResult {
    let format = translate_format(get_constant_text(constants, 1)?);
    let write_time = move |micros, out: &mut Vec<u8>| {
        let mut time = BrokenDownTime::from(to_datetime(micros)?);
        time.set_offset(Some(Offset::UTC));
        time.format(&format, out).map_err(ValueError::new)
    };
    write_time(0, &mut Vec::new()).map_err(|cause| (1, format!("invalid format: {cause}")))?;
    create_kernel(move |args, arena| {
        crate::expr::json::build_bytes(arena, |out| write_time(args[0].get_integer(), out)).map(Value::Text)
    })
}

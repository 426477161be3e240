//! The arithmetic, text and postcard of `Decimal` and `Date`.

use eddy_sdk::{Data, Date, Decimal, Timestamp};

type Money = Decimal<6, 2>;

fn parse_money(text: &str) -> Money {
    text.parse().unwrap()
}

#[test]
fn decimal_text_is_exact_or_rejected() {
    for (text, expected) in [("-0.5", "-0.50"), ("12", "12.00"), ("9999.99000", "9999.99"), ("-0", "0.00")] {
        assert_eq!(parse_money(text).to_string(), expected);
    }
    for text in ["", "-", ".", "1.005", "10000", "1.-5", "1e2", "1.2.3", "NaN"] {
        assert!(text.parse::<Money>().is_err(), "{text}");
    }
    assert_eq!(eddy_sdk::serde_json::from_str::<[Money; 2]>(r#"[1.5, "1.5"]"#).unwrap(), [parse_money("1.5"); 2]);
}

#[test]
fn decimal_arithmetic_rounds_half_away_from_zero_and_reports_overflow() {
    let half: Decimal<4, 4> = "0.5".parse().unwrap();
    assert_eq!(parse_money("0.1") + parse_money("0.2") - parse_money("0.3"), Money::ZERO);
    assert_eq!(parse_money("-0.05").try_mul(half), Ok(parse_money("-0.03")));
    assert_eq!(parse_money("1").try_div(parse_money("-3")), Ok(parse_money("-0.33")));
    assert_eq!(parse_money("2.5").rescale(), Decimal::<1, 0>::from_integer(3));
    assert_eq!(parse_money("9999.99").try_add(parse_money("0.01")).unwrap_err(), "the value overflows decimal(6,2)");
    assert!(parse_money("1").try_div(Money::ZERO).is_err());
    let largest: Decimal<38, 0> = "9".repeat(38).parse().unwrap();
    assert!(largest.try_add(largest).is_err() && largest.try_mul(largest).is_err());
}

#[test]
fn decimal_has_the_postcard_of_its_unscaled_value() {
    for unscaled in (0..=38).map(|digit_count| 10_i128.pow(digit_count) - 1).flat_map(|it| [it, -it]) {
        let (decimal, mut bytes) = (Decimal::<38, 10>::from_unscaled(unscaled).unwrap(), Vec::new());
        decimal.write(&mut bytes).unwrap();
        assert_eq!(bytes, postcard::to_allocvec(&unscaled).unwrap());
        assert_eq!(Decimal::read(&mut &bytes[..]), Ok(decimal));
    }
}

#[test]
fn date_converts_between_days_fields_and_text() {
    let leap_day = Date::from_ymd(2024, 2, 29).unwrap();
    assert_eq!((leap_day.to_unix_days(), "2024-02-29".parse()), (19_782, Ok(leap_day)));
    assert_eq!(leap_day.add_days(1).unwrap().to_ymd(), (2024, 3, 1));
    assert_eq!(Date::from_timestamp(leap_day.to_timestamp()), Ok(leap_day));
    assert_eq!(Date::from_timestamp(Timestamp::from_unix_micros(-1)).unwrap().to_string(), "1969-12-31");
    assert!(Date::from_ymd(2023, 2, 29).is_err());
    assert!(Date::from_ymd(9999, 12, 31).unwrap().add_days(1).is_err());
    assert!(Date::from_ymd(-9999, 1, 1).unwrap().add_days(-1).is_err());
}

//! The typed path must mean what `serde_json` and `postcard` would.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde::{Deserialize, Serialize};

use super::*;

#[derive(Debug, Serialize, Deserialize)]
struct Sample {
    id: String,
    small: u8,
    tiny: i8,
    short: i16,
    count: u32,
    seq: u64,
    delta: i64,
    value: f64,
    narrow: f32,
    on: bool,
    note: Option<String>,
    #[serde(default = "one")]
    factor: f64,
    points: Vec<Point>,
    tags: BTreeMap<String, i32>,
    mode: Mode,
}

#[derive(Debug, Serialize, Deserialize)]
struct Point {
    #[serde(rename = "x \"é\"")]
    x: f64,
    y: Option<u16>,
}

#[derive(Debug, Serialize, Deserialize)]
enum Mode {
    Off,
    Level(u32),
}

fn one() -> f64 {
    1.0
}

fn sample_format() -> Format {
    let point = record(json!({"x \"é\"": "f64", "y": {"option": "u16"}}));
    typed(record(json!({
        "id": "string", "small": "u8", "tiny": "i8", "short": "i16", "count": "u32", "seq": "u64", "delta": "i64",
        "value": "f64", "narrow": "f32", "on": "bool", "note": {"option": "string"}, "factor": ["f64", 1.0],
        "points": {"list": point}, "tags": {"map": "i32"},
        "mode": {"enum": {"name": "Mode", "variants": [{"name": "Off"}, {"name": "Level", "type": "u32"}]}},
    })))
}

struct Writer(Rng);

impl Writer {
    fn pick(&mut self, choices: &[&str]) -> String {
        choices[self.0.usize(..choices.len())].to_owned()
    }

    fn digits(&mut self, most: usize) -> String {
        (0..self.0.usize(1..=most)).map(|_| self.0.digit(10)).collect()
    }

    fn integer(&mut self, min: i128, max: i128) -> String {
        match self.0.u8(..100) {
            0 => (min - 1).to_string(),
            1 => (max + 1).to_string(),
            2..20 => min.to_string(),
            20..40 => max.to_string(),
            _ => (self.0.i128(min..=max) >> self.0.u32(..40)).to_string(),
        }
    }

    fn float(&mut self) -> String {
        let whole = self.0.u64(..) >> self.0.u32(..64);
        let fraction = if self.0.u8(..4) > 0 { format!(".{}", self.digits(20)) } else { String::new() };
        let exponent = if self.0.u8(..6) == 0 { format!("e{}", self.0.i32(-330..25)) } else { String::new() };
        format!("{}{whole}{fraction}{exponent}", self.pick(&["", "-"]))
    }

    fn string(&mut self) -> String {
        let pieces = ["a", "sensor-", " ", "!", "#", "é", "漢", "😀", "\x7f", r"\n", r#"\""#, r"\\", r"\/", r"\u0001"];
        let length = if self.0.u8(..20) == 0 { 100 } else { self.0.usize(..8) };
        let text: String = (0..length).map(|_| self.pick(&pieces)).collect();
        format!("\"{text}{}\"", self.pick(&["", r"\ud83d\ude00"]))
    }

    fn anything(&mut self) -> String {
        self.pick(&["null", "true", "-0", "1.0", "1e999", "\"x\"", "{}", r#"{"a":[1,{"b":null}],"c":"}"}"#])
    }

    /// With members shuffled, dropped, repeated, mistyped or added, now and then.
    fn object(&mut self, mut members: Vec<(&str, String)>) -> String {
        let index = self.0.usize(..members.len());
        match self.0.u8(..30) {
            0 => _ = members.remove(index),
            1 => members.push(members[index].clone()),
            2 => members[index].1 = self.anything(),
            3..15 => members.insert(index, ("extra", self.anything())),
            _ => {}
        }
        if self.0.bool() {
            self.0.shuffle(&mut members);
        }
        let gap = self.pick(&["", "", " ", "\r\n\t"]);
        let members: Vec<_> =
            members.iter().map(|(name, value)| format!("{gap}\"{name}\"{gap}:{gap}{value}")).collect();
        format!("{{{}{gap}}}", members.join(","))
    }

    fn point(&mut self) -> String {
        let members = vec![(r#"x \"\u00e9\""#, self.float()), ("y", self.integer(0, u16::MAX.into()))];
        self.object(members)
    }

    fn sample(&mut self) -> String {
        let mut points: Vec<_> = (0..self.0.usize(..3)).map(|_| self.point()).collect();
        if self.0.u8(..20) == 0 {
            points.resize(200, r#"{"x \"é\"":0}"#.to_owned());
        }
        let members = vec![
            ("id", self.string()),
            ("small", self.integer(0, u8::MAX.into())),
            ("tiny", self.integer(i8::MIN.into(), i8::MAX.into())),
            ("short", self.integer(i16::MIN.into(), i16::MAX.into())),
            ("count", self.integer(0, u32::MAX.into())),
            ("seq", self.integer(0, u64::MAX.into())),
            ("delta", self.integer(i64::MIN.into(), i64::MAX.into())),
            ("value", self.float()),
            ("narrow", self.float()),
            ("on", self.pick(&["true", "false"])),
            ("note", if self.0.bool() { self.string() } else { "null".to_owned() }),
            ("factor", self.float()),
            ("points", format!("[{}]", points.join(" ,"))),
            ("tags", self.pick(&["{}", r#"{"a":-1,"b\t":2}"#])),
            ("mode", self.pick(&["\"Off\"", r#"{"Off":null}"#, r#"{"Level":7}"#, r#"{ "Level" : 300 }"#])),
        ];
        self.object(members)
    }
}

#[test]
fn json_to_postcard_and_back() {
    let format = sample_format();
    let mut accepted = 0;
    for seed in 0..4000 {
        let json = Writer(Rng::with_seed(seed)).sample();
        match (convert(&Format::Json, &format, &json), serde_json::from_str::<Sample>(&json)) {
            (Ok(ours), Ok(theirs)) => {
                assert_eq!(ours, postcard::to_stdvec(&theirs).unwrap(), "seed {seed}: {json}");
                let printed = String::from_utf8(convert(&format, &Format::Json, ours).unwrap()).unwrap();
                assert_eq!(printed, serde_json::to_string(&theirs).unwrap(), "seed {seed}");
                accepted += 1;
            }
            (Err(_), Err(_)) => {}
            (ours, theirs) => panic!("seed {seed}: {json}\n{ours:?}\n{theirs:?}"),
        }
    }
    assert!((2000..3800).contains(&accepted), "{accepted} accepted");
}

#[test]
fn damaged_json_is_valid_exactly_when_serde_says_so() {
    let mut valid = 0;
    for seed in 0..6000 {
        let mut writer = Writer(Rng::with_seed(seed));
        let mut json = writer.sample().replace(r"\ud83d\ude00", "").into_bytes();
        let at = writer.0.usize(..json.len());
        match writer.0.u8(..3) {
            0 => _ = json.remove(at),
            1 => json[at] = writer.0.u8(..),
            _ => json.insert(at, *writer.0.choice(b"{}[]\",:\\.-+e0 \n\0").unwrap()),
        }
        let theirs =
            str::from_utf8(&json).is_ok_and(|text| serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok());
        let ours = Scanner::new(&Format::Json, &[], None).scan(&json, &mut Vec::new());
        assert_eq!(ours.is_ok(), theirs, "seed {seed}: {}", String::from_utf8_lossy(&json));
        valid += usize::from(theirs);
    }
    assert!((1000..5000).contains(&valid), "{valid} valid");
}

/// A scanner that has learnt a layout must do as a new one does, whatever follows the value in memory.
#[test]
fn a_template_changes_nothing() {
    let view = schema(record(json!({"n": "u64", "id": "string", "d": "i64", "v": "f64", "w": ["u32", 7]})));
    let paths = ["id", "n", "extra.a", "extra", "absent"].map(FieldPath::parse);
    let (mut projected_count, mut rejected_count, mut shortcut_count) = (0, 0, 0);
    for seed in 0..300 {
        let mut writer = Writer(Rng::with_seed(seed));
        let mut names = vec!["id", "n", "d", "v", "extra", "a name that is longer than a window"];
        names.extend([(seed % 3 == 0).then_some("w"), (seed % 7 == 0).then_some("extra")].into_iter().flatten());
        names.extend((seed % 2 == 0).then_some("a name of two windows"));
        writer.0.shuffle(&mut names);
        let (gap, view) = (writer.pick(&["", "", " "]), Some(&view).filter(|_| seed % 5 > 0));
        let mut taught = Scanner::new(&Format::Json, &paths, view);
        let mut two_field_scanner = Scanner::new(&Format::Json, &paths[..2], view);
        for row in 0..60 {
            // Now and then another layout: with a member more or fewer, or in another order.
            let mut names = names.clone();
            match writer.0.u8(..10) {
                0 => _ = names.pop(),
                1 => names.push("more"),
                2 => names.swap(2, 3),
                _ => {}
            }
            let value = |name: &&str| match (*name, writer.0.u8(..40)) {
                ("extra", _) | (_, 0) => writer.anything(),
                ("n", _) => (writer.0.u64(..) >> writer.0.u32(..64)).to_string(),
                ("w", _) => writer.integer(0, u32::MAX.into()),
                ("d", _) => (writer.0.i64(..) >> writer.0.u32(..64)).to_string(),
                ("v", ..10) => writer.float(),
                ("v", _) => format!("{}.{}", writer.0.i32(..) >> writer.0.u32(..32), writer.digits(10)),
                (_, ..10) => writer.string(),
                (_, ..20) => format!("\"{}\"", writer.digits(200)),
                _ => format!("\"{}\"", writer.digits(40)),
            };
            let values: Vec<_> = names.iter().map(value).collect();
            let members: Vec<_> =
                names.iter().zip(values).map(|(name, value)| format!("\"{name}\":{gap}{value}")).collect();
            let mut json = format!("{{{}}}", members.join(&format!(",{gap}"))).into_bytes();
            let (at, stray) = (writer.0.usize(..json.len()), *writer.0.choice(b"{}\",:\\.-e0 \n\0\xff").unwrap());
            let mut length = json.len();
            match writer.0.u8(..12) {
                0 => json[at] = stray,
                1 => _ = json.remove(at),
                2 => json.insert(at, stray),
                3 => length = at,
                _ => {}
            }
            length = length.min(json.len());
            json.extend(writer.pick(&["", "}", "\n{\"id\":\"the next row\"}", "0000000000000000000"]).bytes());
            let mut new = Scanner::new(&Format::Json, &paths, view);
            let (mut ours, mut expected) = (vec![1], vec![1]);
            let outcome = new.scan(&json[..length], &mut expected);
            let case = format!("seed {seed}, row {row}: {}", String::from_utf8_lossy(&json[..length]));
            let (mut projection, shortcut) = (vec![1], two_field_scanner.get_known_layout_scanner());
            if let Some(texts) = shortcut.and_then(|mut shortcut| shortcut.scan(&json, length, &mut projection)) {
                assert_eq!((&outcome, &expected), (&Ok(true), &projection), "{case}");
                assert_eq!(texts.map(Some), [new.field(0), new.field(1)], "{case}");
                shortcut_count += 1;
            }
            _ = two_field_scanner.scan_start(&json, length, &mut Vec::new());
            assert_eq!((&taught.scan_start(&json, length, &mut ours), ours), (&outcome, expected), "{case}");
            for index in (0..paths.len()).filter(|_| outcome.is_ok()) {
                assert_eq!(taught.field(index), new.field(index), "{case}");
            }
            (projected_count, rejected_count) =
                (projected_count + usize::from(outcome == Ok(true)), rejected_count + usize::from(outcome.is_err()));
        }
    }
    assert!(projected_count > 7000 && rejected_count > 2000, "{projected_count} projected, {rejected_count} rejected");
    assert!(shortcut_count > 1000, "{shortcut_count} rows took the shortcut");
}

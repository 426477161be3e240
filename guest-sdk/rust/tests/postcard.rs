//! Holds the SDK's postcard against the `postcard` crate.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use eddy_sdk::{Data, data};

#[data]
struct Celsius(f32);

#[data]
enum Choice {
    Nothing,
    One(Box<Celsius>),
    Two { small: i16, medium: i32 },
}

#[data]
struct Sample {
    flag: bool,
    byte: i8,
    unsigned: u64,
    narrow: u16,
    signed: i64,
    text: String,
    maybe: Option<f64>,
    choices: Vec<Choice>,
    queue: VecDeque<u32>,
    set: BTreeSet<u8>,
    map: BTreeMap<String, String>,
}

struct Random(u64);

impl Random {
    /// Of any width.
    fn number(&mut self) -> i64 {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        self.0.rotate_left(32) as i64 >> (self.0 >> 58)
    }

    fn below(&mut self, limit: u64) -> u64 {
        self.number();
        (self.0 >> 33) % limit
    }

    fn text(&mut self) -> String {
        let letters = 0..self.below(80);
        letters.map(|_| if self.below(40) == 0 { '水' } else { char::from(b'a' + self.below(26) as u8) }).collect()
    }

    fn sample(&mut self) -> Sample {
        let two = Choice::Two { small: self.number() as i16, medium: self.number() as i32 };
        let choices = [Choice::One(Box::new(Celsius(self.number() as f32))), two, Choice::Nothing];
        Sample {
            flag: self.below(2) == 0,
            byte: self.number() as i8,
            unsigned: self.number() as u64,
            narrow: self.number() as u16,
            signed: self.number(),
            text: self.text(),
            maybe: (self.below(2) == 0).then(|| self.number() as f64),
            choices: choices[..self.below(4) as usize].to_vec(),
            queue: (0..self.below(3)).map(|_| self.number() as u32).collect(),
            set: (0..self.below(3)).map(|_| self.number() as u8).collect(),
            map: (0..self.below(3)).map(|_| (self.text(), self.text())).collect(),
        }
    }
}

#[test]
fn values_have_postcards_bytes_and_come_back() {
    let mut random = Random(7);
    for _ in 0..2000 {
        let (sample, mut bytes) = (random.sample(), Vec::new());
        sample.write(&mut bytes).unwrap();
        assert_eq!(bytes, postcard::to_allocvec(&sample).unwrap(), "{sample:?}");
        assert_eq!(Sample::read(&mut &bytes[..]).as_ref(), Ok(&sample));
        assert!(Sample::read(&mut &bytes[..random.below(bytes.len() as u64) as usize]).is_err());
    }
}

#[test]
fn a_string_that_is_not_utf8_is_refused_wherever_the_bad_byte_is() {
    for length in 1..80u8 {
        for bad in 1..=length {
            let mut bytes = vec![b'a'; usize::from(length) + 1];
            (bytes[0], bytes[usize::from(bad)]) = (length, 0xff);
            assert!(String::read(&mut &bytes[..]).is_err(), "byte {bad} of {length}");
        }
    }
}

#[test]
fn varints_of_each_length_match_postcard_with_and_without_following_bytes() {
    for number in (0..64).flat_map(|bit| [1u64 << bit, (1 << bit) - 1, u64::MAX >> bit]) {
        let mut bytes = Vec::new();
        number.write(&mut bytes).unwrap();
        assert_eq!(bytes, postcard::to_allocvec(&number).unwrap(), "{number}");
        for suffix in [&[][..], &[0xff; 8], &[0; 8]] {
            let mut input = &[&bytes[..], suffix].concat()[..];
            assert_eq!((u64::read(&mut input), input), (Ok(number), suffix));
        }
    }
}

//! Calls a plugin's exports natively, for the parts of the contract that a job's output does not show.

use eddy_sdk::glue::Component;
use eddy_sdk::glue::bindings::eddy::plugin::types::{Column, Records};
use eddy_sdk::glue::bindings::exports::eddy::plugin::{convert, functions, process};
use eddy_sdk::serde_json::{self, Value, json};

#[eddy_sdk::plugin]
mod sample {
    #[data(rename_all = "camelCase")]
    pub struct Shape {
        #[default(3)]
        pub corner_count: u8,
        pub r#type: Kind,
    }

    #[data]
    pub enum Kind {
        #[default]
        Plain,
        #[rename("round")]
        Circle(f32),
        Labelled {
            #[default("none")]
            label: String,
        },
    }

    #[convert(name = "same")]
    fn identity(shape: Shape, #[config(parse)] address: &std::net::Ipv4Addr) -> Option<Shape> {
        address.is_loopback().then_some(shape)
    }

    #[ports]
    enum Parity {
        Odd(Keyed<String>),
        #[main]
        Even(String),
    }

    #[convert]
    fn nested(_: &str) -> Keyed<[Parity; 3]> {
        let odd = Parity::Odd(Keyed::new("inner", "1".into()));
        Keyed::new("outer", [Parity::Even("0".into()), odd, Parity::Even("2".into())])
    }

    #[data]
    struct Holder {
        inner: Json<Vec<u8>>,
    }

    #[convert]
    fn hold(holder: Holder) -> Holder {
        holder
    }

    #[data]
    struct Level {
        #[default(1)]
        value: u8,
    }

    #[process]
    impl Level {
        fn record(&mut self, bytes: &[u8]) {
            self.value = bytes[0];
        }
    }
}

type Plugin = Component<sample::EddyPlugin>;

fn column(cells: &[&[u8]]) -> Column {
    let ends = (1..=cells.len()).map(|count| cells[..count].concat().len() as u32).collect();
    Column { data: cells.concat(), ends }
}

fn records(cells: &[&[u8]]) -> Records {
    Records { values: column(cells), extra: None }
}

fn open(name: &str, config: &[u8]) -> Result<u32, String> {
    <Plugin as functions::Guest>::open(name.to_owned(), config.to_vec())
}

fn describe(name: &str) -> Value {
    let manifest: Value = serde_json::from_str(&<Plugin as functions::Guest>::describe()).unwrap();
    manifest["functions"].as_array().unwrap().iter().find(|function| function["name"] == name).unwrap().clone()
}

#[test]
fn the_schema_and_serde_agree_on_names_and_defaults() {
    let labelled = json!({"name": "Labelled", "fields": [{"name": "label", "type": "string", "default": "none"}]});
    let variants = json!([{"name": "Plain"}, {"name": "round", "type": "f32"}, {"name": "Labelled", "type": {"struct": labelled}}]);
    let fields = json!([
        {"name": "cornerCount", "type": "u8", "default": 3},
        {"name": "type", "type": {"enum": {"name": "Kind", "variants": variants}}},
    ]);
    assert_eq!(describe("same")["input"]["schema"]["struct"]["fields"], fields);

    let shape: sample::Shape = serde_json::from_value(json!({"type": {"Labelled": {}}})).unwrap();
    assert_eq!(json!(shape), json!({"cornerCount": 3, "type": {"Labelled": {"label": "none"}}}));
}

#[test]
fn only_a_function_that_can_set_a_key_declares_it() {
    assert_eq!(describe("nested")["writes"], json!(["key"]));
    assert_eq!(describe("same")["writes"], Value::Null);
}

#[test]
fn a_config_that_does_not_parse_names_its_field() {
    assert!(open("same", b"\x09127.0.0.1").is_ok());
    assert_eq!(open("same", b"\x01x"), Err("`address`: invalid IPv4 address syntax".to_owned()));
}

#[test]
fn the_innermost_wrapper_wins() {
    let outputs = <Plugin as convert::Guest>::run(open("nested", b"").unwrap(), records(&[b""]));
    let extra: Vec<_> = outputs.records.extra.unwrap().into_iter().map(|named| (named.name, named.cells)).collect();
    let keys = column(&[b"\x01outer", b"\x01inner", b"\x01outer"]);
    assert_eq!(extra, [("key".to_owned(), keys), ("port".to_owned(), column(&[b"", b"\x01", b""]))]);
}

#[test]
fn a_bad_json_field_fails_its_row_with_the_cause() {
    let outputs = <Plugin as convert::Guest>::run(open("hold", b"").unwrap(), records(&[b"\x04true", b"\x03[1]"]));
    assert_eq!((outputs.rows, outputs.records.extra), (vec![1], None));
    assert!(outputs.failures[0].message.contains("expected a sequence"), "{:?}", outputs.failures);
}

#[test]
fn only_changed_states_are_reported_and_the_default_is_empty() {
    let events = process::Events {
        records: records(&[&[1], &[5], &[5], &[1], &[7]]),
        kinds: vec![0x80; 5],
        slots: vec![0, 0, 0, 0, 1],
        states: column(&[&[], &[7]]),
    };
    let changes = <Plugin as process::Guest>::run(open("level", b"").unwrap(), events);
    assert_eq!((changes.state_rows, changes.states), (vec![1, 3], column(&[&[5], &[]])));
}

#[test]
#[should_panic(expected = "contains itself")]
fn a_recursive_type_is_refused() {
    #[eddy_sdk::data]
    struct Tree {
        children: Vec<Tree>,
    }
    <Tree as eddy_sdk::Data>::schema();
}

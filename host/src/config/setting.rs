//! A job file as a tree in which every value remembers where it was written.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Setting {
    pub value: Value,
    pub place: Place,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Place {
    Line(usize),
    /// Given with `--set`.
    Flag,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Value {
    Bool(bool),
    Integer(i64),
    Float(f64),
    Text(String),
    /// From `--set` or a variable: text, a number or a boolean, whichever its field needs.
    Bare(String),
    List(Vec<Setting>),
    Table(Vec<(String, Setting)>),
    /// Stands in for a value whose validation error has been reported, so that the rest can still be checked.
    Hole,
    /// A float literal with more digits than an `f64` preserves, which a decimal field may need.
    LongFloat(String),
}

impl Setting {
    pub fn table(place: Place) -> Self {
        Self { value: Value::Table(Vec::new()), place }
    }

    pub fn entries(&self) -> &[(String, Setting)] {
        if let Value::Table(entries) = &self.value { entries } else { &[] }
    }

    pub fn child(&self, name: &str) -> Option<&Setting> {
        match &self.value {
            Value::List(items) => items.get(name.parse::<usize>().ok()?),
            _ => self.entries().iter().find(|(key, _)| key == name).map(|(_, child)| child),
        }
    }

    /// What lies at the end of a path of names.
    pub fn descend(&self, path: impl IntoIterator<Item = impl AsRef<str>>) -> Option<&Setting> {
        path.into_iter().try_fold(self, |setting, name| setting.child(name.as_ref()))
    }

    /// Where a dotted path is written or, if it is not, the nearest table around it.
    pub fn place_of(&self, path: &str) -> Place {
        let mut nearest = self;
        for name in path.split('.') {
            let Some(child) = nearest.child(name) else { break };
            nearest = child;
        }
        nearest.place
    }

    /// Puts a value at a path, making tables on the way, or removes what is there. False if the path leads nowhere.
    pub fn replace(&mut self, path: &[impl AsRef<str>], new: Option<Setting>) -> bool {
        let Some((name, rest)) = path.split_first() else {
            self.value = Value::Hole;
            new.into_iter().for_each(|new| *self = new);
            return true;
        };
        let name = name.as_ref();
        match &mut self.value {
            Value::List(items) => {
                let item = name.parse().ok().and_then(|index: usize| items.get_mut(index));
                item.is_some_and(|item| item.replace(rest, new))
            }
            Value::Table(entries) if rest.is_empty() && new.is_none() => {
                entries.retain(|(key, _)| key != name);
                true
            }
            Value::Table(entries) => {
                let index = entries.iter().position(|(key, _)| key == name).unwrap_or_else(|| {
                    entries.push((name.to_owned(), Setting::table(new.as_ref().map_or(self.place, |new| new.place))));
                    entries.len() - 1
                });
                entries[index].1.replace(rest, new)
            }
            _ => false,
        }
    }
}

pub fn join(path: &str, name: &str) -> String {
    match (path, name) {
        ("", only) | (only, "") => only.to_owned(),
        _ => format!("{path}.{name}"),
    }
}

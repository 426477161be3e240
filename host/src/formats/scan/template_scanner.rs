//! Scans JSON objects by a template of earlier ones, which takes half the work of reading them.

use super::field::{ExtractedField, FieldMatch, match_member};
use super::template::{Node, Template};
use crate::formats::convert::fill_missing;
use crate::formats::json::Scratch;
use crate::formats::path::below;
use crate::formats::schema::{Field, Schema};
use crate::formats::typed::wire;
use crate::formats::value::Value;

/// It learns from this many values, and then from one more for so many that it has served. So an input with no
/// usual layouts loses little.
const INITIAL_SAMPLE_COUNT: usize = 4;
const HITS_PER_SAMPLE: usize = 32;

pub(super) struct TemplateScanner {
    template: Template,
    /// By layout.
    bindings: Vec<LayoutBinding>,
    hit_count: usize,
    sample_count: usize,
}

/// The template nodes that hold the projected and extracted fields, for one layout.
struct LayoutBinding {
    members: Vec<usize>,
    /// For each field of the projection.
    field_sources: Vec<FieldSource>,
    /// The members of a projection whose fields are all present and untyped. Empty for any other.
    untyped_members: Vec<usize>,
    /// For each extracted field: the member that has its name or, failing that, those that may hold it.
    candidates: Vec<Result<usize, Vec<usize>>>,
    /// The members that have the names of the first two extracted fields. `None` unless all fields are among those.
    named_members: Option<[Option<usize>; 2]>,
}

enum FieldSource {
    Member(usize),
    /// Postcard, for a field that the objects lack.
    Default(Vec<u8>),
}

impl TemplateScanner {
    pub fn new() -> Self {
        Self { template: Template::new(), bindings: Vec::new(), hit_count: 0, sample_count: 0 }
    }

    /// `sample` has been projected, so it has no field twice, and lacks only those that it may.
    pub fn learn(&mut self, sample: &[u8], fields: &[Field], extracted: &[ExtractedField], scratch: &mut Scratch) {
        if self.sample_count >= INITIAL_SAMPLE_COUNT + self.hit_count / HITS_PER_SAMPLE {
            return;
        }
        self.sample_count += 1;
        let Some((layout, members)) = self.template.add(sample, scratch) else { return };
        let names = || members.iter().map(|&node| (node, &self.template.nodes()[node].name[..]));
        let named = |name: &str| names().rfind(|(_, other)| *other == name.as_bytes()).map(|(node, _)| node);
        let field_source = |field: &Field| {
            let mut default = Vec::new();
            match named(&field.name) {
                Some(member) => Some(FieldSource::Member(member)),
                None => fill_missing(field, scratch, &mut default).ok().map(|()| FieldSource::Default(default)),
            }
        };
        let candidate = |ExtractedField { path, .. }: &ExtractedField| {
            let holds = |&(_, name): &(_, _)| below(path.as_str().as_bytes(), name).is_some();
            named(path.as_str()).ok_or_else(|| names().filter(holds).map(|(member, _)| member).collect())
        };
        if layout == self.bindings.len() {
            let field_sources: Option<_> = fields.iter().map(field_source).collect();
            let find_untyped =
                |field: &Field| named(&field.name).filter(|_| field.is_untyped() && !field.has_time_parsers());
            let untyped_members: Option<_> = fields.iter().map(find_untyped).collect();
            let untyped_members = untyped_members.unwrap_or_default();
            let names = extracted.iter().map(|field| named(field.path.as_str()));
            let named_members = names.collect::<Option<Vec<_>>>().filter(|members| members.len() <= 2);
            self.bindings.extend(field_sources.map(|field_sources| LayoutBinding {
                members: members.clone(),
                field_sources,
                untyped_members,
                named_members: named_members.map(|members| [0, 1].map(|index| members.get(index).copied())),
                candidates: extracted.iter().map(candidate).collect(),
            }));
        }
    }

    /// False if the value must be read in full. `out` may then end in a partial projection.
    #[inline(always)]
    pub fn scan(
        &mut self,
        (data, length): (&[u8], usize),
        projection: Option<&Schema>,
        extracted: &mut [ExtractedField],
        scratch: &mut Scratch,
        out: &mut Vec<u8>,
    ) -> bool {
        let layout = self.template.match_layout(data, length, scratch);
        let Some(binding) = layout.and_then(|layout| self.bindings.get(layout)) else { return false };
        self.hit_count += 1;
        let members = self.template.nodes();
        for (field, candidate) in extracted.iter_mut().zip(&binding.candidates) {
            field.text.clear();
            match candidate {
                Ok(member) if members[*member].value.append_text(data, &mut field.text) => {
                    field.found = FieldMatch::Named
                }
                _ => seek(
                    field,
                    candidate.as_ref().map_or_else(|many| &many[..], std::slice::from_ref),
                    &self.template,
                    data,
                ),
            }
        }
        binding.append_projection(members, data, projection, scratch, out)
    }

    /// Like [`Self::scan`], but returns the text of up to two extracted fields where it is. `None` also if a field is
    /// anything but a plain string or a short number at the top level.
    #[inline(always)]
    pub fn scan_in_place<'a>(
        &mut self,
        (data, length): (&'a [u8], usize),
        projection: &Schema,
        scratch: &mut Scratch,
        out: &mut Vec<u8>,
    ) -> Option<[&'a [u8]; 2]> {
        let binding = self.bindings.get(self.template.match_layout(data, length, scratch)?)?;
        let ([first_member, second_member], members) = (binding.named_members?, self.template.nodes());
        let get_text = |member: Option<usize>| match member {
            Some(member) => members[member].value.get_text(data),
            None => Some(&data[..0]),
        };
        let texts = [get_text(first_member)?, get_text(second_member)?];
        self.hit_count += 1;
        binding.append_projection(members, data, Some(projection), scratch, out).then_some(texts)
    }
}

impl LayoutBinding {
    /// False if a member does not fit its field.
    #[inline(always)]
    fn append_projection(
        &self,
        members: &[Node],
        data: &[u8],
        projection: Option<&Schema>,
        scratch: &mut Scratch,
        out: &mut Vec<u8>,
    ) -> bool {
        let Self { members: member_indices, field_sources, untyped_members, .. } = self;
        if !untyped_members.is_empty() {
            let start = out.len();
            // `Iterator::all` would not be inlined.
            let mut are_appended = true;
            for &member in untyped_members {
                are_appended &= members[member].value.append_untyped(data, out);
            }
            if are_appended {
                return true;
            }
            out.truncate(start);
        }
        let fields = match projection {
            Some(Schema::Struct(shape)) => &shape.fields,
            Some(Schema::Map(item)) => return append_entries(members, member_indices, data, item, scratch, out),
            _ => return true,
        };
        for (field, field_source) in fields.iter().zip(field_sources) {
            let is_appended = match field_source {
                FieldSource::Member(member) if field.has_time_parsers() => {
                    field.write_timestamps(Value::from_json(members[*member].value.json(data)), out).is_ok()
                }
                FieldSource::Member(member) => members[*member].value.append_typed(data, &field.schema, scratch, out),
                FieldSource::Default(bytes) => {
                    out.extend_from_slice(bytes);
                    true
                }
            };
            if !is_appended {
                return false;
            }
        }
        true
    }
}

/// Appends the members at `indices` as a map. False if one does not fit `item`.
#[inline(never)]
fn append_entries(
    nodes: &[Node],
    indices: &[usize],
    data: &[u8],
    item: &Schema,
    scratch: &mut Scratch,
    out: &mut Vec<u8>,
) -> bool {
    wire::put_varint(indices.len() as u64, out);
    indices.iter().all(|&index| {
        wire::put_bytes(&nodes[index].name, out);
        nodes[index].value.append_typed(data, item, scratch, out)
    })
}

#[inline(never)]
fn seek(field: &mut ExtractedField, candidates: &[usize], template: &Template, data: &[u8]) {
    field.found = FieldMatch::Nothing;
    for member in candidates.iter().map(|&index| &template.nodes()[index]) {
        match_member(std::slice::from_mut(field), &member.name, member.value.json(data));
    }
}

//! `TrtTable { dict: [KeyValue { key: string, value: string }] }`, as a FlatBuffer.

#![allow(unsafe_code, reason = "`flatbuffers` reads without checks what it has verified")]

use flatbuffers::{
    FlatBufferBuilder, ForwardsUOffset as Offset, InvalidFlatbuffer, Table, VOffsetT, Vector,
    Verifiable, Verifier, VerifierOptions,
};
use pumice_core::{Result, error};

use super::{extras::is_extra, format::Entries, text};

const DICT: VOffsetT = 4;
const KEY: VOffsetT = 4;
const VALUE: VOffsetT = 6;

type List<'a, T> = Offset<Vector<'a, Offset<T>>>;

struct TrtTable;
struct KeyValue;

impl Verifiable for TrtTable {
    fn run_verifier(verifier: &mut Verifier, at: usize) -> Result<(), InvalidFlatbuffer> {
        verifier.visit_table(at)?.visit_field::<List<KeyValue>>("dict", DICT, true)?.finish();
        Ok(())
    }
}

impl Verifiable for KeyValue {
    fn run_verifier(verifier: &mut Verifier, at: usize) -> Result<(), InvalidFlatbuffer> {
        let entry = verifier.visit_table(at)?.visit_field::<Offset<&str>>("key", KEY, true)?;
        entry.visit_field::<Offset<&str>>("value", VALUE, true)?.finish();
        Ok(())
    }
}

pub fn decode(bytes: &[u8]) -> Result<Entries> {
    let pairs =
        pairs(bytes).ok_or_else(|| error!(BadOption, "the FlatBuffers table is damaged"))?;
    let entry = |(name, value): (&str, &str)| {
        let bad =
            || error!(BadOption, "tensor {name:?} has the range {value:?}, which is no number");
        let numbers = match is_extra(name) {
            true => value.split(' ').map(|number| number.parse().ok()).collect(),
            false => text::range(value).map(|range| vec![range]),
        };
        Ok((name.into(), numbers.ok_or_else(bad)?))
    };
    pairs.into_iter().map(entry).collect()
}

fn pairs(bytes: &[u8]) -> Option<Vec<(&str, &str)>> {
    // Entries can share strings, and so stand for far more text than the file has.
    let limits = VerifierOptions { max_apparent_size: 4 * bytes.len(), ..Default::default() };
    Offset::<TrtTable>::run_verifier(&mut Verifier::new(&limits, bytes), 0).ok()?;
    // SAFETY: the verifier has just found that each of these fields has this type.
    unsafe {
        let dict = flatbuffers::root_unchecked::<Table>(bytes).get::<List<Table>>(DICT, None)?;
        let field = |entry, slot| Table::get::<Offset<&str>>(&entry, slot, None);
        dict.iter().map(|entry| field(entry, KEY).zip(field(entry, VALUE))).collect()
    }
}

pub fn encode(entries: &Entries) -> Vec<u8> {
    let mut builder = FlatBufferBuilder::new();
    let entry = |(name, numbers): &(String, Vec<f32>)| {
        let numbers: Vec<_> = numbers.iter().map(f32::to_string).collect();
        let [key, value] = [name, &numbers.join(" ")].map(|text| builder.create_string(text));
        let start = builder.start_table();
        builder.push_slot_always(KEY, key);
        builder.push_slot_always(VALUE, value);
        builder.end_table(start)
    };
    let entries: Vec<_> = entries.iter().map(entry).collect();
    let (dict, start) = (builder.create_vector(&entries), builder.start_table());
    builder.push_slot_always(DICT, dict);
    let root = builder.end_table(start);
    builder.finish_minimal(root);
    builder.finished_data().into()
}

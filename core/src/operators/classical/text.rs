//! Operators on text.

use alloc::{collections::BTreeMap, string::String, sync::Arc, vec, vec::Vec};

use super::{
    strings::broadcast,
    tables::{AnyTensor, length, total_length, vector},
};
use crate::{
    Result,
    composite::Value,
    ensure, error,
    graph::{Like, Var},
    operators::{Op, common::under_rule, item::Item, selection::true_positions},
    primitive::{Classical, Ngrams, Pattern, Primitive, ReduceOp, Splitter, View},
    tensor::{DType, Strings},
};

pub fn concat(op: Op) -> Result<Item> {
    let operands @ [a, _, b, _] = broadcast(op.any_tensor(0)?, op.any_tensor(1)?)?;
    Ok(AnyTensor::made(Classical::Join, &operands, total_length(a) + total_length(b)).into())
}

pub fn regex_full_match(op: Op) -> Result<Item> {
    let step = Classical::Match(Pattern::new(op.required("pattern", Op::text)?)?);
    Ok(Item::Tensor(op.builder.apply(Primitive::Classical(step), &op.any_tensor(0)?.strings()?)))
}

pub fn murmur_hash(op: Op) -> Result<Item> {
    let (x, step) = (op.any_tensor(0)?, Classical::Hash(op.int("seed", 0)? as u32));
    let hashes = x.elements.apply(Primitive::Classical(step), x.text.as_slice());
    let dtype = if op.flag("positive", true)? { DType::U32 } else { DType::I32 };
    Ok(Item::Tensor(hashes.apply(Primitive::View(View::Reinterpret(dtype)), &[])))
}

pub fn normalizer(op: Op) -> Result<Item> {
    let actions = [("NONE", None), ("LOWER", Some(false)), ("UPPER", Some(true))];
    let to_upper = op.choice("case_change_action", &actions)?;
    // Letters change as Unicode has it for any language.
    op.text("locale")?;
    let (mut x, is_case_sensitive) = (op.any_tensor(0)?, op.flag("is_case_sensitive", false)?);
    if let Some(Value::Strings(mut words)) = op.table("stopwords")? {
        let mut sought = x;
        if !is_case_sensitive {
            let lower = |word| -> String {
                String::from_utf8_lossy(word)
                    .chars()
                    .flat_map(|it| it.to_lowercase().next())
                    .collect()
            };
            words = Strings::new(words.shape(), words.iter().map(lower))?;
            sought = in_case(x, false)?;
        }
        let count = words.shape().count() as i64;
        let is_kept = sought.find_in(&Value::Strings(words))?.equals(count);
        x = x.moved(|x| {
            let row = under_rule(x, "input must be one row", |x| x.reshape(x.dim(-1)));
            let kept = row.gather(true_positions(is_kept), 0);
            // One empty string stands for none.
            let count = kept.dim(0).max(1);
            kept.padded_to(0, count).reshape_to(&[x.dims(0, -1), count])
        });
    }
    Ok(to_upper.map_or(Ok(x), |to_upper| in_case(x, to_upper))?.into())
}

fn in_case(x: AnyTensor, to_upper: bool) -> Result<AnyTensor> {
    let bytes = total_length(x.elements) * 3 / 2;
    Ok(AnyTensor::made(Classical::ChangeCase { to_upper }, &x.strings()?, bytes))
}

pub fn split(op: Op) -> Result<Vec<Item>> {
    let delimiter = op.text("delimiter")?.unwrap_or_default().into();
    let splits = op.maybe_int("maxsplit")?.and_then(|splits| usize::try_from(splits).ok());
    let most = splits.map_or(usize::MAX, |splits| splits.saturating_add(1));
    let x = op.any_tensor(0)?;
    let [tokens, counts] = tokens(x, Splitter::Delimiter { delimiter, most })?;
    Ok(vec![x.moved(|_| tokens).into(), Item::Tensor(counts)])
}

/// The spans of each string's tokens along a new axis, and their number. A first pass counts them.
fn tokens(x: AnyTensor, splitter: Splitter) -> Result<[Var; 2]> {
    let ([spans, text], splitter) = (x.strings()?, Arc::new(splitter));
    let step = Primitive::Classical(Classical::Split(splitter));
    let split = |width| spans.builder().apply_many(step.clone(), &[spans, text, width]);
    let counts = split([0].like(spans))[1];
    let width = counts.reshape([-1]).reduce(ReduceOp::Max, [0], true).max(0);
    Ok([split(width)[0], counts])
}

pub fn tokenizer(op: Op) -> Result<Item> {
    let (least, is_marked) = (op.positive("mincharnum")? as usize, op.flag("mark", false)?);
    let splitter = match (op.table("separators")?, op.text("tokenexp")?) {
        (Some(Value::Strings(all)), _) if all.iter().eq([b""]) => Splitter::Characters,
        (Some(Value::Strings(all)), _) => {
            let patterns = all.iter().map(|source| Pattern::new(&String::from_utf8_lossy(source)));
            Splitter::Separators { patterns: patterns.collect::<Result<_>>()?, least }
        }
        (_, Some(".")) => Splitter::Characters,
        (_, source) => {
            let source = source.ok_or_else(|| error!(InvalidModel, "`tokenexp` is missing"))?;
            Splitter::Matches { pattern: Pattern::new(source)?, least }
        }
    };
    // The padding, and the marks for the start and the end, go in front of the text.
    let extras = Strings::new(&[3], [op.required("pad_value", Op::text)?, "\x02", "\x03"])?;
    let [extras, prefix] = AnyTensor::constant(op.builder, &Value::Strings(extras))?.strings()?;
    let x = op.any_tensor(0)?;
    let [mut tokens, counts] = tokens(x, splitter)?;
    let (counts, width) = (counts.unsqueeze([-1]), tokens.dim(-1));
    tokens = tokens + prefix.dim(0) * Strings::START;
    if is_marked {
        let start = extras.gather([1], 0).expand(counts.shape());
        let marked = op.builder.concat(&[start, tokens, start], -1);
        let marked = marked.positions(-1).equals(counts + 1).select(extras.gather([2], 0), marked);
        // With no token at all there are no marks.
        tokens = marked.slice(-1, [0], width + width.min(1) * 2);
    }
    let is_token = tokens.dim(-1).iota().less(counts + 2 * i64::from(is_marked));
    let text = op.builder.concat(&[prefix, x.strings()?[1]], 0);
    Ok(AnyTensor { elements: is_token.select(tokens, extras.gather([0], 0)), text: Some(text) }
        .into())
}

pub fn tf_idf_vectorizer(op: Op) -> Result<Item> {
    let pool = op.required_table(&["pool_strings", "pool_int64s"])?;
    let columns = op.required("ngram_indexes", Op::ints)?;
    let fits = columns.iter().all(|&column| (0..i32::MAX.into()).contains(&column));
    ensure!(fits, InvalidModel, "`ngram_indexes` is out of range");
    let ngrams = Ngrams {
        most_skipped: op.int("max_skip_count", 0)?.clamp(0, i32::MAX.into()) as usize,
        columns: columns.iter().max().map_or(0, |&last| last as usize + 1),
    };
    let x = op.any_tensor(0)?;
    let tokens = x.find_in(&pool)?;
    let rows =
        tokens.reshape_to(&[tokens.dims(0, -1).product(), tokens.dims(-1, i64::MAX).product()]);
    let [edges, ends] = trie(&op, &pool, columns)?.map(|table| vector(op.builder, &table));
    let counts = rows.apply(Primitive::Classical(Classical::CountNgrams(ngrams)), &[edges?, ends?]);
    let counts = counts.reshape_to(&[tokens.dims(0, -1), counts.dim(1)]);
    let weights = op.float_vector("weights")?.unwrap_or(1.like(counts));
    let scores = [("TF", counts), ("IDF", counts.min(1) * weights), ("TFIDF", counts * weights)];
    Ok(Item::Tensor(op.choice("mode", &scores)?))
}

/// The tables of [`Classical::CountNgrams`]. A token is its last position in the `pool`.
fn trie(op: &Op, pool: &Value, columns: &[i64]) -> Result<[Vec<i64>; 2]> {
    fn positions<K: Ord>(keys: impl Iterator<Item = K> + Clone) -> Vec<i64> {
        let last: BTreeMap<K, i64> = keys.clone().zip(0..).collect();
        keys.map(|key| last[&key]).collect()
    }
    let tokens = match pool {
        Value::Strings(strings) => positions(strings.iter()),
        _ => positions(op.numbers::<i64>(&["pool_int64s"])?.into_iter()),
    };
    let wanted = op.positive("min_gram_length")?..=op.positive("max_gram_length")?;
    let starts = op.required("ngram_counts", Op::ints)?;
    let ends = starts.iter().skip(1).copied().chain([length(pool) as i64]);
    // Each n-gram that is still to be entered: the node that it is at, its other tokens, its column.
    let (mut open, mut columns) = (Vec::new(), columns.iter());
    for ((&start, end), size) in starts.iter().zip(ends).zip(1_usize..) {
        let tokens = tokens.get(start as usize..end as usize).filter(|it| it.len() % size == 0);
        let tokens =
            tokens.ok_or_else(|| error!(InvalidModel, "`ngram_counts` misses the pool"))?;
        for ngram in tokens.chunks(size) {
            let column =
                columns.next().ok_or_else(|| error!(InvalidModel, "an n-gram has no index"));
            open.extend(wanted.contains(&(size as i64)).then_some((0, ngram, *column?)));
        }
    }
    // A level's nodes come after those of the level before, so its edges sort after theirs.
    let (mut edges, mut ends) = (Vec::new(), Vec::new());
    while !open.is_empty() {
        let edge = |&(node, ngram, _): &(usize, &[i64], i64)| Ngrams::edge(node, ngram[0]);
        open.sort_unstable_by_key(edge);
        open.retain_mut(|entry| {
            if edges.last() != Some(&edge(entry)) {
                edges.push(edge(entry));
                ends.push(-1);
            }
            (entry.0, entry.1) = (edges.len(), &entry.1[1..]);
            if entry.1.is_empty() {
                ends[edges.len() - 1] = entry.2;
            }
            !entry.1.is_empty()
        });
    }
    Ok([edges, ends])
}

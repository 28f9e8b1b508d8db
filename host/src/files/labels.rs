//! The names of a classifier's classes.

use std::{
    collections::{BTreeMap, BTreeSet},
    iter::zip,
    ops::Range,
    path::Path,
};

use pumice_core::{Result, bail, ensure, error};
use serde_json::Value;

use crate::system;

/// Reads the file at `path`, in UTF-8, UTF-16 or Latin-1, as [`parse_labels`] does.
pub fn read_labels(path: &Path) -> Result<BTreeMap<usize, String>> {
    parse_labels(&system::read_text(path)?).map_err(|error| error.at(path.display()))
}

/// Class names by index, from any of:
///
/// - a name on each line, the first for class 0;
/// - an index and a name on each line, as in `0 person`, `0: person` or `0,person`, below any heading;
/// - such a table with more columns, of which the heading or the contents show the one of names;
/// - a table that starts with another column, if it has one of indices or one that is headed as names;
/// - a JSON list, a JSON object keyed by index, or a `config.json` with such an `id2label`.
pub fn parse_labels(text: &str) -> Result<BTreeMap<usize, String>> {
    let labels = match serde_json::from_str(text) {
        Ok(json @ (Value::Array(_) | Value::Object(_))) => from_json(&json).ok_or_else(|| {
            error!(BadInput, "the JSON is not a list of names, nor names by index")
        })?,
        Err(why) if looks_like_json(text) => return Err(error!(BadInput, "bad JSON: {why}")),
        _ => from_lines(text)?,
    };
    ensure!(!labels.is_empty(), BadInput, "there are no labels");
    Ok(labels)
}

/// Unlike a first label such as `[PAD]`.
fn looks_like_json(text: &str) -> bool {
    let rest = text.trim_start().strip_prefix(['[', '{']);
    rest.is_some_and(|rest| rest.trim_start().starts_with('"'))
}

fn from_json(json: &Value) -> Option<BTreeMap<usize, String>> {
    // Keras gives each class as `["n01440764", "tench"]`.
    let name = |value: &Value| {
        Some(value.as_array().map_or(Some(value), |parts| parts.last())?.as_str()?.to_owned())
    };
    match json.get("id2label").unwrap_or(json) {
        Value::Array(names) => (0..).zip(names).map(|(at, each)| Some((at, name(each)?))).collect(),
        Value::Object(names) => {
            names.iter().map(|(at, each)| Some((at.parse().ok()?, name(each)?))).collect()
        }
        _ => None,
    }
}

fn from_lines(text: &str) -> Result<BTreeMap<usize, String>> {
    let text = text.replace("\r\n", "\n");
    let lines: Vec<_> = text.trim_end().split(['\n', '\r']).map(str::trim).collect();
    let rows = || (1..).zip(&lines).filter(|(_, line)| line.chars().any(char::is_alphanumeric));
    let mut entries: Vec<_> = rows().filter_map(|(_, line)| numbered(line)).collect();
    // Names can start with a number too, but hardly most of them, counting from 0 or 1.
    let indices: Vec<_> = entries.iter().map(|entry| entry.0).collect();
    let is_table = entries.len() * 2 > rows().count()
        && (indices[0] <= 1 && indices.is_sorted_by(|a, b| a < b) || counts_rows(&indices));
    let filled: Vec<_> = rows().map(|(_, line)| *line).collect();
    if is_table {
        let mut body = rows().skip_while(|(_, heading)| numbered(heading).is_none());
        if let Some((number, line)) = body.find(|(_, line)| numbered(line).is_none()) {
            bail!(BadInput, "line {number} is `{line}`, not an index and a name as the others are");
        }
        if let Some(names) = column_of_names(&filled, entries.len()) {
            let named = entries.iter().map(|entry| entry.0).zip(names);
            return Ok(named.filter(|(_, name)| !name.is_empty()).collect());
        }
    } else if let Some(labels) = b",;\t".iter().find_map(|&it| from_any_columns(&filled, it)) {
        return Ok(labels);
    } else {
        entries = lines.iter().copied().enumerate().collect();
    }
    let named = entries.into_iter().filter(|(_, name)| !name.is_empty());
    Ok(named.map(|(index, name)| (index, unquote(name).into())).collect())
}

/// The names in the last `count` of these `lines`, if those have more columns than an index and a name.
fn column_of_names(lines: &[&str], count: usize) -> Option<Vec<String>> {
    let (headings, rows) = lines.split_at(lines.len() - count);
    let after_index =
        rows[0].trim_start_matches(|c: char| c.is_ascii_digit() || "\"|. ".contains(c));
    let delimiter = match after_index.as_bytes().first() {
        _ if rows[0].starts_with('|') || rows[0].contains(" | ") => b'|',
        Some(&own @ (b',' | b';' | b'\t')) => own,
        _ if rows[0].contains('|') => b'|',
        _ => return without_codes(rows),
    };
    let titles = headings.last().map(|line| cells(line, delimiter)).unwrap_or_default();
    let table: Vec<_> = rows.iter().map(|line| cells(line, delimiter)).collect();
    // Names with commas of their own, and no quotes, make rows of different lengths.
    let width = table[0].len();
    if width < 3 || table.iter().any(|row| row.len() != width) {
        return None;
    }
    let column = likeliest_names(&titles, &table, 1..width)?;
    Some(table.into_iter().map(|mut row| row.swap_remove(column)).collect())
}

/// The labels of a table whose rows do not start with an index, if these `lines` are clearly one.
fn from_any_columns(lines: &[&str], delimiter: u8) -> Option<BTreeMap<usize, String>> {
    let mut table: Vec<_> = lines.iter().map(|line| cells(line, delimiter)).collect();
    let width = table.first()?.len();
    if width < 2 || table.iter().any(|row| row.len() != width) {
        return None;
    }
    let is_title = |cell: &String| {
        let cell = cell.to_lowercase();
        matches!(cell.rsplit(['_', ' ']).next(), Some("name" | "label")) || cell == "class"
    };
    let titles = if table[0].iter().any(is_title) { table.remove(0) } else { Vec::new() };
    let indices = (0..width).find_map(|column| {
        let numbers: Option<Vec<_>> = table.iter().map(|row| row[column].parse().ok()).collect();
        numbers.filter(|numbers| counts_rows(numbers))
    });
    let indices = indices.or_else(|| (!titles.is_empty()).then(|| (0..table.len()).collect()))?;
    let column = likeliest_names(&titles, &table, 0..width)?;
    Some(zip(indices, table).map(|(index, mut row)| (index, row.swap_remove(column))).collect())
}

/// Whether these are all the numbers from 0 or 1 on, in any order.
fn counts_rows(indices: &[usize]) -> bool {
    let sorted = BTreeSet::from_iter(indices.iter().copied());
    [0, 1].iter().any(|&first| sorted.iter().copied().eq(first..first + indices.len()))
}

fn cells(line: &str, delimiter: u8) -> Vec<String> {
    let (mut reader, line) = (csv::ReaderBuilder::new(), line.trim_matches('|').as_bytes());
    let reader = reader.has_headers(false).delimiter(delimiter).from_reader(line);
    let record = reader.into_records().next().and_then(Result::ok).unwrap_or_default();
    record.iter().map(|cell| unquote(cell.trim()).into()).collect()
}

fn likeliest_names(titles: &[String], table: &[Vec<String>], among: Range<usize>) -> Option<usize> {
    among.rev().max_by_key(|&column| {
        let title = titles.get(column).map(|title| title.to_lowercase()).unwrap_or_default();
        let words = table.iter().filter(|row| !is_code(&row[column])).count();
        (2 * words > table.len(), title.contains("name"), title.contains("label"))
    })
}

/// The names in `rows` that have only spaces between columns, if a code comes before each.
fn without_codes(rows: &[&str]) -> Option<Vec<String>> {
    let name = |row: &&str| {
        let (code, name) = numbered(row)?.1.split_once(char::is_whitespace)?;
        (is_code(code) && code.starts_with(|c: char| c != '"' && c != '\''))
            .then(|| unquote(name.trim()).into())
    };
    // "10 km/h" and "20 km/h" are names.
    let codes: BTreeSet<_> =
        rows.iter().filter_map(|row| numbered(row)?.1.split_whitespace().next()).collect();
    let are_codes = codes.len() == rows.len() && codes.iter().all(|code| code.len() > 4);
    rows.iter().map(name).collect::<Option<_>>().filter(|_| are_codes)
}

/// Unlike a name: `n01440764`, `/m/09x0r`, `#ff0000`, a count or nothing.
fn is_code(cell: &str) -> bool {
    let is_one_word = !cell.contains(char::is_whitespace);
    let has_marks = cell.starts_with(['/', '#']) || cell.contains(|c: char| c.is_ascii_digit());
    !cell.contains(char::is_alphabetic) || is_one_word && has_marks
}

/// The index and the name of a row of a table, or of a Python dictionary.
fn numbered(line: &str) -> Option<(usize, &str)> {
    let is_separator = |c: char| c.is_whitespace() || ":,;|{}".contains(c);
    let (index, name) = line.trim_matches(is_separator).split_once(is_separator)?;
    // Spreadsheets write 3 as 3.0.
    let index: f64 = unquote(index).parse().ok()?;
    (index >= 0.0 && index.fract() == 0.0)
        .then(|| (index as usize, name.trim_matches(is_separator)))
}

fn unquote(name: &str) -> &str {
    let inside = |quote| name.strip_prefix(quote)?.strip_suffix(quote);
    inside('"').or_else(|| inside('\'')).unwrap_or(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(text: &str) -> Vec<String> {
        parse_labels(text).unwrap().into_values().collect()
    }

    #[test]
    fn a_table_of_more_columns_gives_the_one_of_names() {
        let tables = [
            "0,n01440764,tench\n1,n01484850,white shark",
            "0 n01440764 tench\n1 n01484850 white shark",
            "0\ttench\t#ff0000\r\n1\twhite shark\t#00ff00\r\n",
            "index,mid,display_name\n0,/m/09x0r,tench\n1,/m/0ytgt,\"white shark\"",
            "id;supercategory;name\n0;fish;tench\n1;fish;white shark",
            "\"0\",\"tench\",\"fish\"\n\"1\",\"white shark\",\"fish\"",
            "| id | label | count |\n|---|---|---|\n| 0 | tench | 1300 |\n| 1 | white shark | 12 |",
            "1,white shark\n0,tench",
            "1,n01484850,white shark\n0,n01440764,tench",
            "white shark,1\ntench,0",
            "class_name;id\nwhite shark;2\ntench;1",
            "name,r,g,b\ntench,64,128,64\nwhite shark,192,0,128",
        ];
        for table in tables {
            assert_eq!(names(table), ["tench", "white shark"], "{table}");
        }
    }

    #[test]
    fn a_name_keeps_its_own_commas_and_numbers() {
        assert_eq!(
            names("0: tench, Tinca tinca\n1: ray, skate"),
            ["tench, Tinca tinca", "ray, skate"]
        );
        assert_eq!(names("0,tench, Tinca tinca\n1,ray"), ["tench, Tinca tinca", "ray"]);
        assert_eq!(names("0,a,\"x, y\"\n1,b,z"), ["a", "b"]);
        assert_eq!(names("tench, Tinca\nray, skate"), ["tench, Tinca", "ray, skate"]);
        assert_eq!(names("0 20 km/h\n1 30 km/h"), ["20 km/h", "30 km/h"]);
    }
}

//! Keeps the table in `docs/operators.md` equal to the one in the code.

use std::{collections::BTreeMap, env, fs};

use pumice_core::operators::Operator;

use crate::repository;

const START: &str = "<!-- generated: UPDATE_DOCS=1 cargo test --test operators documentation -->\n";
const END: &str = "<!-- end of generated -->\n";

fn table() -> String {
    let mut rows = BTreeMap::<_, Vec<_>>::new();
    for operator in Operator::all() {
        let initial = operator.domain.is_empty().then(|| &operator.name[..1]);
        rows.entry((operator.domain, initial)).or_default().push(operator.name);
    }
    let mut table = String::from("| Domain | Operators |\n| --- | --- |\n");
    for ((domain, initial), mut names) in rows {
        names.sort_unstable_by_key(|name| name.to_lowercase());
        let heading = initial.map_or(domain.into(), |initial| format!("ai.onnx, {initial}"));
        table += &format!("| {heading} | {} |\n", names.join(", "));
    }
    table
}

#[test]
fn the_manual_lists_exactly_the_operators_that_load() {
    let path = repository("docs/operators.md");
    let page = fs::read_to_string(&path).unwrap();
    let (before, rest) = page.split_once(START).unwrap();
    let (listed, after) = rest.split_once(END).unwrap();
    if env::var_os("UPDATE_DOCS").is_some() {
        fs::write(path, [before, START, &table(), END, after].concat()).unwrap();
    } else {
        assert_eq!(listed, table(), "run this test with UPDATE_DOCS=1");
    }
}

#[test]
fn no_operator_is_listed_twice() {
    let mut names: Vec<_> = Operator::all().map(|known| (known.domain, known.name)).collect();
    names.sort_unstable();
    assert_eq!(names.windows(2).find(|pair| pair[0] == pair[1]), None);
}

//! Regular expressions in RE2's syntax, as ONNX has them.

use alloc::{string::String, sync::Arc, vec::Vec};
use core::{fmt, ops::Range};

use regex_automata::{
    Anchored, Input, MatchKind,
    hybrid::dfa::{Cache, DFA},
    nfa::thompson::{self, WhichCaptures},
    util::syntax,
};
use spin::mutex::SpinMutex;

use crate::{Result, error, heap};

/// The most heap that each of an expression's automata may take, and that its states may.
const MAX_BYTES: usize = 2 << 20;

/// A compiled expression. A search takes time in proportion to the text, at worst times its size.
#[derive(Clone)]
pub struct Pattern(Arc<Compiled>);

struct Compiled {
    source: String,
    /// One for each [`Search`].
    automata: [DFA; 3],
    /// The states that searches have worked out, for the next ones.
    idle: SpinMutex<Vec<[Cache; 3]>>,
}

#[derive(Clone, Copy)]
enum Search {
    /// For the end of the first match.
    First,
    /// From there back to its start.
    Back,
    /// From a start to the furthest end.
    Longest,
}

/// A [`Pattern`] with the memory for searching.
pub struct Matcher<'a> {
    compiled: &'a Compiled,
    /// `None` only while it is dropped.
    caches: Option<[Cache; 3]>,
}

impl Pattern {
    /// Compiles `source`.
    pub fn new(source: &str) -> Result<Self> {
        heap::ensure_room(source.len().saturating_mul(1024).saturating_add(4 * MAX_BYTES))?;
        let refuse = |why: &dyn fmt::Display| {
            error!(Unsupported, "the expression {source:?} cannot be used: {why}")
        };
        let parsed = syntax::parse(&translated(source)).map_err(|why| refuse(&why))?;
        let build = |kind, is_reversed| {
            let config = thompson::Config::new().which_captures(WhichCaptures::None);
            let config = config.nfa_size_limit(Some(MAX_BYTES)).reverse(is_reversed);
            let machine = thompson::Compiler::new().configure(config).build_from_hir(&parsed);
            let config = DFA::config().match_kind(kind).cache_capacity(MAX_BYTES);
            let mut builder = DFA::builder();
            builder.configure(config.skip_cache_capacity_check(true));
            builder.build_from_nfa(machine.map_err(|why| refuse(&why))?).map_err(|why| refuse(&why))
        };
        let (first, all) = (MatchKind::LeftmostFirst, MatchKind::All);
        let automata = [build(first, false)?, build(all, true)?, build(all, false)?];
        Ok(Self(Arc::new(Compiled { source: source.into(), automata, idle: SpinMutex::default() })))
    }

    /// Takes the memory of an earlier matcher, or else new.
    pub fn matcher(&self) -> Matcher<'_> {
        let idle = self.0.idle.lock().pop();
        let caches = idle.unwrap_or_else(|| self.0.automata.each_ref().map(DFA::create_cache));
        Matcher { compiled: &self.0, caches: Some(caches) }
    }
}

impl Matcher<'_> {
    /// The longest of the first matches in `text` that start at `from` or later.
    pub fn find(&mut self, text: &str, from: usize) -> Option<Range<usize>> {
        let end = self.search(Search::First, text, from..text.len())?;
        let start = self.search(Search::Back, text, from..end)?;
        Some(start..self.search(Search::Longest, text, start..text.len())?)
    }

    /// Whether all of `text` matches.
    pub fn matches(&mut self, text: &str) -> bool {
        self.search(Search::Longest, text, 0..text.len()) == Some(text.len())
    }

    fn search(&mut self, search: Search, text: &str, within: Range<usize>) -> Option<usize> {
        let automaton = &self.compiled.automata[search as usize];
        let cache = &mut self.caches.as_mut()?[search as usize];
        let input = Input::new(text).range(within);
        let found = match search {
            Search::First => automaton.try_search_fwd(cache, &input),
            Search::Back => automaton.try_search_rev(cache, &input.anchored(Anchored::Yes)),
            Search::Longest => automaton.try_search_fwd(cache, &input.anchored(Anchored::Yes)),
        };
        Some(found.expect("no automaton is told to give up")?.offset())
    }
}

impl Drop for Matcher<'_> {
    fn drop(&mut self) {
        self.compiled.idle.lock().extend(self.caches.take());
    }
}

/// `source` in the syntax of Rust's expressions. In RE2 the classes of Perl are ASCII's, `\Q` quotes,
/// and within brackets no sign but `^`, `-` and `]` means anything.
fn translated(source: &str) -> String {
    let (mut text, mut rest) = (String::new(), source);
    // Where the first member of the open brackets is in `text`.
    let mut first_member = None;
    let literal = |text: &mut String, sign: char| {
        text.extend((sign.is_ascii_punctuation() && !"<>".contains(sign)).then_some('\\'));
        text.push(sign);
    };
    let next = |rest: &mut &str| rest.chars().next().inspect(|it| *rest = &rest[it.len_utf8()..]);
    while let Some(sign) = next(&mut rest) {
        match (sign, first_member) {
            ('\\', _) => match next(&mut rest) {
                Some('d') => text += "[0-9]",
                Some('D') => text += "[^0-9]",
                Some('s') => text += r"[\t\n\f\r ]",
                Some('S') => text += r"[^\t\n\f\r ]",
                Some('w') => text += "[0-9A-Za-z_]",
                Some('W') => text += "[^0-9A-Za-z_]",
                Some('b') => text += r"(?-u:\b)",
                Some('B') => text += r"(?-u:\B)",
                Some('Q') => {
                    let quoted;
                    (quoted, rest) = rest.split_once(r"\E").unwrap_or((rest, ""));
                    quoted.chars().for_each(|sign| literal(&mut text, sign));
                }
                Some(sign) if !sign.is_ascii_alphanumeric() => literal(&mut text, sign),
                other => text.extend(['\\'].into_iter().chain(other)),
            },
            ('[', None) => {
                text.push('[');
                text.extend(rest.starts_with('^').then(|| next(&mut rest)).flatten());
                first_member = Some(text.len());
            }
            ('[', Some(_))
                if rest.starts_with(':')
                    && let Some(end) = rest.find(":]") =>
            {
                text.extend(["[", &rest[..end + 2]]);
                rest = &rest[end + 2..];
            }
            (']', Some(first)) if text.len() > first => {
                text.push(']');
                first_member = None;
            }
            // After a class, or another dash, it makes no range.
            ('-', Some(_)) if text.ends_with([']', '-']) => literal(&mut text, sign),
            ('[' | ']' | '&' | '~', Some(_)) => literal(&mut text, sign),
            _ => text.push(sign),
        }
    }
    text
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.0.source == other.0.source
    }
}

impl fmt::Debug for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.source.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expressions_mean_what_they_do_in_re2() {
        for (source, text, found) in [
            (r"\w+", "déjà", Some("d")),
            (r"[\w-.]+", " a-b.c ", Some("a-b.c")),
            (r"a|ab|abc", "xabcd", Some("abc")),
            (r"[]a[&&~]+", "x]a[&~", Some("]a[&~")),
            (r"[^[:digit:]]+", "12ab3", Some("ab")),
            (r"\Qa.+\E\<", "aa a.+<", Some("a.+<")),
            (r"(?i)\p{Lu}É\b", "xé", None),
            (r"(?i)\pLÉ", " xé", Some("xé")),
        ] {
            let range = Pattern::new(source).unwrap().matcher().find(text, 0);
            assert_eq!(range.map(|range| &text[range]), found, "{source}");
        }
    }
}

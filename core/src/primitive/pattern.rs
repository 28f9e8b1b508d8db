//! Regular expressions in RE2's syntax, as ONNX has them.

use alloc::{string::String, sync::Arc};
use core::{fmt, ops::Range};

use regex_automata::{
    Anchored, Input, MatchKind,
    nfa::thompson::{
        self, WhichCaptures,
        pikevm::{Cache, PikeVM},
    },
    util::syntax,
};

use crate::{Result, error, heap};

/// The most heap that a compiled expression may take.
const MAX_BYTES: usize = 8 << 20;

/// A compiled expression. A search takes time in proportion to its size times the text's.
#[derive(Clone)]
pub struct Pattern(Arc<Compiled>);

struct Compiled {
    source: String,
    /// Finds where the first match starts.
    first: PikeVM,
    /// Finds how far it can reach from there.
    longest: PikeVM,
}

/// A [`Pattern`] with the memory for searching.
pub struct Matcher<'a> {
    compiled: &'a Compiled,
    caches: [Cache; 2],
}

impl Pattern {
    /// Compiles `source`.
    pub fn new(source: &str) -> Result<Self> {
        heap::ensure_room(MAX_BYTES)?;
        let refuse = |why: &dyn fmt::Display| {
            error!(Unsupported, "the expression {source:?} cannot be used: {why}")
        };
        let parsed = syntax::parse(&translated(source)).map_err(|why| refuse(&why))?;
        let config = thompson::Config::new()
            .nfa_size_limit(Some(MAX_BYTES))
            .which_captures(WhichCaptures::Implicit);
        let machine = thompson::Compiler::new().configure(config).build_from_hir(&parsed);
        let machine = machine.map_err(|why| refuse(&why))?;
        let build = |kind| {
            let mut builder = PikeVM::builder();
            builder.configure(PikeVM::config().match_kind(kind));
            builder.build_from_nfa(machine.clone()).map_err(|why| refuse(&why))
        };
        let (first, longest) = (build(MatchKind::LeftmostFirst)?, build(MatchKind::All)?);
        Ok(Self(Arc::new(Compiled { source: source.into(), first, longest })))
    }

    /// Takes the heap for searches.
    pub fn matcher(&self) -> Matcher<'_> {
        let caches = [&self.0.first, &self.0.longest].map(PikeVM::create_cache);
        Matcher { compiled: &self.0, caches }
    }
}

impl Matcher<'_> {
    /// The longest of the first matches in `text` that start at `from` or later.
    pub fn find(&mut self, text: &str, from: usize) -> Option<Range<usize>> {
        let rest = Input::new(text).range(from..);
        let start = self.compiled.first.find(&mut self.caches[0], rest)?.start();
        Some(start..self.reach(text, start)?)
    }

    /// Whether all of `text` matches.
    pub fn matches(&mut self, text: &str) -> bool {
        self.reach(text, 0) == Some(text.len())
    }

    fn reach(&mut self, text: &str, start: usize) -> Option<usize> {
        let rest = Input::new(text).range(start..).anchored(Anchored::Yes);
        Some(self.compiled.longest.find(&mut self.caches[1], rest)?.end())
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

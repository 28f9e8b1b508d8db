//! Protobuf's text format, read without a schema.

use std::{iter::Peekable, str::Chars};

use pumice::{Error, Result};
use pumice_core::{bail, ensure, error};

const MAX_DEPTH: usize = 32;

/// Fields by name, in order. A list is the same field several times.
#[derive(Default)]
pub struct Message(Vec<(String, Field)>);

enum Field {
    /// A number, an identifier or the content of a string.
    Scalar(String),
    Message(Message),
}

impl Message {
    pub fn parse(text: &str) -> Result<Self> {
        let mut parser = Parser { rest: text.chars().peekable(), line: 1 };
        parser.message(None, 0).map_err(|why| why.at(format_args!("line {}", parser.line)))
    }

    pub fn scalars(&self, name: &'static str) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(move |(own, field)| match field {
            Field::Scalar(text) if own == name => Some(&**text),
            _ => None,
        })
    }

    pub fn messages(&self, name: &'static str) -> impl Iterator<Item = &Self> {
        self.0.iter().filter_map(move |(own, field)| match field {
            Field::Message(message) if own == name => Some(message),
            _ => None,
        })
    }

    pub fn scalar(&self, name: &'static str) -> Option<&str> {
        self.scalars(name).last()
    }

    pub fn message(&self, name: &'static str) -> Option<&Self> {
        self.messages(name).last()
    }
}

struct Parser<'a> {
    rest: Peekable<Chars<'a>>,
    line: usize,
}

impl Parser<'_> {
    /// The fields up to the bracket at their `end`, or else to the end of the text.
    fn message(&mut self, end: Option<char>, depth: usize) -> Result<Message> {
        ensure!(depth <= MAX_DEPTH, InvalidModel, "it is nested over {MAX_DEPTH} deep");
        let mut message = Message::default();
        while self.peek() != end {
            let name = self.word("a field's name")?;
            self.take(':');
            if self.take('[') {
                while !self.take(']') {
                    message.0.push((name.clone(), self.field(depth)?));
                    self.take(',');
                }
            } else {
                message.0.push((name, self.field(depth)?));
            }
            let _ = self.take(',') || self.take(';');
        }
        self.rest.next();
        Ok(message)
    }

    fn field(&mut self, depth: usize) -> Result<Field> {
        for (start, end) in [('{', '}'), ('<', '>')] {
            if self.take(start) {
                return self.message(Some(end), depth + 1).map(Field::Message);
            }
        }
        if !matches!(self.peek(), Some('"' | '\'')) {
            return self.word("a value").map(Field::Scalar);
        }
        // Strings that follow one another are one.
        let mut text = String::new();
        while let Some(quote @ ('"' | '\'')) = self.peek() {
            self.rest.next();
            self.string(quote, &mut text)?;
        }
        Ok(Field::Scalar(text))
    }

    /// An escape stands for the character after its backslash, which is enough for names and options.
    fn string(&mut self, quote: char, text: &mut String) -> Result<()> {
        loop {
            match self.rest.next() {
                None | Some('\n') => bail!(InvalidModel, "a string does not end"),
                Some('\\') => text.extend(self.rest.next()),
                Some(last) if last == quote => return Ok(()),
                Some(other) => text.push(other),
            }
        }
    }

    fn word(&mut self, what: &str) -> Result<String> {
        let (first, mut word) = (self.peek(), String::new());
        let belongs = |c: &char| c.is_ascii_alphanumeric() || "_-+.".contains(*c);
        word.extend(std::iter::from_fn(|| self.rest.next_if(belongs)));
        if word.is_empty() { Err(unexpected(what, first)) } else { Ok(word) }
    }

    fn take(&mut self, mark: char) -> bool {
        self.peek() == Some(mark) && self.rest.next().is_some()
    }

    /// The next character, past space and comments.
    fn peek(&mut self) -> Option<char> {
        let mut is_comment = false;
        while let Some(c) = self.rest.next_if(|&c| is_comment || c == '#' || c.is_whitespace()) {
            is_comment = c == '#' || (is_comment && c != '\n');
            self.line += usize::from(c == '\n');
        }
        self.rest.peek().copied()
    }
}

fn unexpected(what: &str, found: Option<char>) -> Error {
    match found {
        Some(found) => error!(InvalidModel, "expected {what}, found {found:?}"),
        None => error!(InvalidModel, "expected {what}, but the file ends"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_of_a_field_is_read() {
        let text = r#"a: 'x#\'' "y" # b: 1 }
            b [ { c: [1, -2.5e+3] }, < c: KIND_GPU; > ], b: { }"#;
        let message = Message::parse(text).unwrap();
        assert_eq!((message.scalar("a"), message.messages("b").count()), (Some("x#'y"), 3));
        let inner = message.messages("b").flat_map(|b| b.scalars("c"));
        assert!(inner.eq(["1", "-2.5e+3", "KIND_GPU"]));
    }

    #[test]
    fn a_mistake_is_refused_with_its_line() {
        for mistake in ["a {", "a: [1,", "a: \"b\n\"", "}", "a:", "a { b: 1 >", &"a {".repeat(999)]
        {
            let error = Message::parse(&format!("# first\n{mistake}")).err().unwrap();
            assert!(error.to_string().starts_with("line 2: "), "{error}");
        }
    }
}

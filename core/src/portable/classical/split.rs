//! Splitting strings into tokens, which are spans of the same text.

use alloc::vec::Vec;

use super::call::Call;
use crate::{
    Interrupt, Result,
    primitive::{Matcher, Pattern, Splitter},
    tensor::Strings,
};

/// The rough cycles of a search for each byte that it may look at.
const SEARCH_CYCLES: usize = 64;

pub fn split(
    call: &Call,
    splitter: &Splitter,
    spans: &mut [i64],
    counts: &mut [i64],
) -> Result<()> {
    let mut matchers: Vec<_> = match splitter {
        Splitter::Matches { pattern, .. } => [pattern.matcher()].into(),
        Splitter::Separators { patterns, .. } => patterns.iter().map(Pattern::matcher).collect(),
        _ => Vec::new(),
    };
    let (width, origin) = (spans.len() / counts.len(), call.operands[1].as_ptr().addr());
    spans.fill(0);
    for (row, (text, count)) in call.texts(0).zip(counts).enumerate() {
        let (text, mut places) = (text?, spans[row * width..][..width].iter_mut());
        *count = 0;
        let take = &mut |token: &str| {
            if let (Some(place), 1..) = (places.next(), token.len()) {
                let start = token.as_ptr().addr() - origin;
                *place = Strings::span(start..start + token.len());
            }
            *count += 1;
        };
        match *splitter {
            _ if text.is_empty() => {}
            Splitter::Delimiter { ref delimiter, most } if delimiter.is_empty() => {
                words(text, most, take)
            }
            Splitter::Delimiter { ref delimiter, most } => {
                text.splitn(most, delimiter.as_str()).for_each(take)
            }
            Splitter::Characters => text.split_inclusive(|_| true).for_each(take),
            Splitter::Matches { least, .. } => {
                matches(text, &mut matchers[0], least, call.interrupt, take)?
            }
            Splitter::Separators { least, .. } => {
                between(text, &mut matchers, least, call.interrupt, take)?
            }
        }
    }
    Ok(())
}

type Take<'a> = &'a mut dyn FnMut(&str);

fn words(text: &str, most: usize, take: Take) {
    let mut rest = text.trim();
    for left in (0..most).rev() {
        let end = rest.find(char::is_whitespace).filter(|_| left > 0).unwrap_or(rest.len());
        if end == 0 {
            return;
        }
        take(&rest[..end]);
        rest = rest[end..].trim_start();
    }
}

fn matches(
    text: &str,
    matcher: &mut Matcher,
    least: usize,
    interrupt: &Interrupt,
    take: Take,
) -> Result<()> {
    let mut from = Some(0);
    while let Some(found) = from.and_then(|from| matcher.find(text, from)) {
        interrupt.spend((text.len() - found.start).saturating_mul(SEARCH_CYCLES))?;
        from = after_character(text, found.start);
        if is_long(&text[found.clone()], least) {
            from = Some(found.end);
            take(&text[found]);
        }
    }
    Ok(())
}

fn between(
    text: &str,
    matchers: &mut [Matcher],
    least: usize,
    interrupt: &Interrupt,
    take: Take,
) -> Result<()> {
    let mut tokens = Vec::from([text]);
    for matcher in matchers {
        for text in core::mem::take(&mut tokens) {
            let mut from = Some(0);
            while let Some(start) = from {
                interrupt.spend((text.len() - start).saturating_mul(SEARCH_CYCLES))?;
                let found = matcher.find(text, start);
                let token = &text[start..found.as_ref().map_or(text.len(), |it| it.start)];
                crate::heap::reserve(&mut tokens, 1)?;
                tokens.extend(is_long(token, least).then_some(token));
                from = found.and_then(|found| match found.is_empty() {
                    true => after_character(text, found.start),
                    false => Some(found.end),
                });
            }
        }
    }
    tokens.into_iter().for_each(take);
    Ok(())
}

fn is_long(token: &str, least: usize) -> bool {
    token.chars().take(least).count() == least
}

fn after_character(text: &str, at: usize) -> Option<usize> {
    text[at..].chars().next().map(|character| at + character.len_utf8())
}

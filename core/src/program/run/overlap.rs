//! Finds where the caller's memory for a run's outputs overlaps, without comparing every pair.

use alloc::vec::Vec;
use core::ops::Range;

/// The memory that is bound to outputs, by address. A context keeps the list to spare the heap.
#[derive(Default)]
pub struct OutputSpans(Vec<OutputSpan>);

struct OutputSpan {
    span: Range<usize>,
    output: usize,
    /// How many inputs have a part in it.
    inputs: usize,
}

impl OutputSpans {
    /// Takes in one run's addresses. Fails with the position of an output that overlaps an earlier.
    pub fn survey(
        &mut self,
        inputs: impl Iterator<Item = Range<usize>>,
        outputs: impl Iterator<Item = Range<usize>>,
    ) -> Result<(), usize> {
        let outputs = outputs.enumerate().filter(|(_, span)| !span.is_empty());
        self.0.clear();
        let untouched = |(output, span)| OutputSpan { span, output, inputs: 0 };
        self.0.extend(outputs.map(untouched));
        self.0.sort_unstable_by_key(|target| target.span.start);
        if let Some([a, b]) = self.0.array_windows().find(|[a, b]| b.span.start < a.span.end) {
            return Err(a.output.max(b.output));
        }
        for input in inputs {
            let touched = self.touched_by(input);
            self.0[touched].iter_mut().for_each(|target| target.inputs += 1);
        }
        Ok(())
    }

    /// How many inputs have a part in the output at `span`.
    pub fn inputs_in(&self, span: Range<usize>) -> usize {
        self.0[self.touched_by(span)].iter().map(|target| target.inputs).sum()
    }

    fn touched_by(&self, span: Range<usize>) -> Range<usize> {
        if span.is_empty() {
            return 0..0;
        }
        self.0.partition_point(|target| target.span.end <= span.start)
            ..self.0.partition_point(|target| target.span.start < span.end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_input_marks_the_outputs_that_it_overlaps_and_not_those_that_it_abuts() {
        let (outputs, mut targets) =
            ([30..40, 0..10, 15..15, 20..30, 10..20], OutputSpans::default());
        let inputs = [19..30, 5..5, 40..50];
        assert_eq!(targets.survey(inputs.into_iter(), outputs.iter().cloned()), Ok(()));
        assert_eq!(outputs.map(|span| targets.inputs_in(span)), [0, 0, 0, 1, 1]);
    }

    #[test]
    fn the_later_of_two_outputs_that_overlap_is_named() {
        let outputs = [25..26, 0..10, 20..30, 40..50];
        assert_eq!(OutputSpans::default().survey([].into_iter(), outputs.into_iter()), Err(2));
    }
}

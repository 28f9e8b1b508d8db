//! What each channel of a product's input holds over the samples.

/// The fewest samples that can show a channel to be large whatever the input.
const FEWEST_SAMPLES: usize = 8;
/// A channel is steady if its peak in every sample is at least this share of its highest.
const STEADY: f32 = 0.5;
/// No more than the channels above this share of them count as outliers.
const ORDINARY: f32 = 0.9;
/// The room that a channel is given above the highest value that it was seen to have.
const MARGIN: f32 = 1.25;
/// A smaller gain in the size of a step is not worth a factor for each channel.
const WORTHWHILE: f32 = 1.5;
/// With fewer values than this for each channel, its peak says too little of what is to come.
const ENOUGH_VALUES: f32 = 1000.0;
const MOST_HEADROOM: f32 = 2.0;

#[derive(Clone, Copy)]
struct Channel {
    ends: [f32; 2],
    /// The least of its largest magnitudes in each sample.
    least_peak: f32,
    sum: f64,
}

impl Channel {
    fn peak(&self) -> f32 {
        self.ends[1].max(-self.ends[0])
    }
}

/// A tensor whose channels are not known has one.
#[derive(Clone, Default)]
pub struct Channels {
    all: Vec<Channel>,
    samples: usize,
    /// For each channel.
    values: usize,
}

impl Channels {
    /// Takes in one sample, whose `values` are runs of `length` for each of `count` channels in turn.
    pub fn add(&mut self, values: &[[u8; 4]], count: usize, length: usize) {
        self.all.resize(count, Channel { ends: [0.0; 2], least_peak: f32::INFINITY, sum: 0.0 });
        let mut peaks = vec![0_f32; count];
        for round in values.chunks_exact(count * length) {
            let runs = round.chunks_exact(length).zip(&mut peaks);
            for (channel, (run, peak)) in self.all.iter_mut().zip(runs) {
                for x in run.iter().map(|&x| f32::from_le_bytes(x)) {
                    channel.ends = [channel.ends[0].min(x), channel.ends[1].max(x)];
                    (channel.sum, *peak) = (channel.sum + f64::from(x), peak.max(x.abs()));
                }
            }
        }
        self.all
            .iter_mut()
            .zip(peaks)
            .for_each(|(it, peak)| it.least_peak = it.least_peak.min(peak));
        self.samples += 1;
        self.values += values.len() / count;
    }

    pub fn means(&self) -> Vec<f32> {
        self.all.iter().map(|channel| (channel.sum / self.values as f64) as f32).collect()
    }

    /// What brings the outliers among the channels down to the others; empty if there are none.
    ///
    /// Only a channel that is large in every sample counts. One that a single picture excites says
    /// that any of the others may be as large for a picture that was not seen.
    pub fn divisors(&self) -> Vec<f32> {
        if self.samples < FEWEST_SAMPLES {
            return Vec::new();
        }
        let mut peaks: Vec<_> = self.all.iter().map(Channel::peak).collect();
        peaks.sort_by(f32::total_cmp);
        let ordinary = MARGIN * peaks[(ORDINARY * peaks.len() as f32) as usize];
        let unsteady = self.all.iter().filter(|it| it.least_peak < STEADY * it.peak());
        let common = unsteady.map(Channel::peak).fold(ordinary, f32::max);
        if !common.is_normal() || peaks[peaks.len() - 1] < WORTHWHILE * common {
            return Vec::new();
        }
        self.all.iter().map(|it| (MARGIN * it.peak() / common).clamp(1.0, f32::MAX)).collect()
    }

    /// The lowest and the highest value after these `divisors`, or zero if none is on that side.
    pub fn ends(&self, divisors: &[f32]) -> [f32; 2] {
        let each = self.all.iter().enumerate();
        let each = each.map(|(at, it)| it.ends.map(|end| end / divisors.get(at).unwrap_or(&1.0)));
        each.fold([0.0; 2], |[lowest, highest], [low, high]| [lowest.min(low), highest.max(high)])
    }

    /// How far beyond what was seen a range should reach. The largest of `n` values from a long tail
    /// grows as their logarithm.
    pub fn headroom(&self) -> f32 {
        (ENOUGH_VALUES.ln() / (self.values as f32).ln()).clamp(1.0, MOST_HEADROOM)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of twenty channels, the last of which is ten times the others in the samples that are `loud`.
    fn observed(samples: usize, loud: impl Fn(usize) -> bool) -> Channels {
        let mut channels = Channels::default();
        for sample in 0..samples {
            let value = |at| if at == 19 && loud(sample) { -10_f32 } else { 1.0 };
            channels.add(&(0..20).map(|at| value(at).to_le_bytes()).collect::<Vec<_>>(), 20, 1);
        }
        channels
    }

    #[test]
    fn only_a_channel_that_is_large_in_each_of_many_samples_is_divided() {
        let steady = observed(10, |_| true);
        assert_eq!(steady.divisors(), [&[1.0; 19][..], &[10.0]].concat());
        assert_eq!(
            (steady.ends(&steady.divisors()), steady.ends(&[])),
            ([-1.0, 1.0], [-10.0, 1.0])
        );
        assert_eq!(steady.means()[18..], [1.0, -10.0]);
        assert!(observed(10, |sample| sample != 3).divisors().is_empty());
        assert!(observed(2, |_| true).divisors().is_empty());
    }
}

//! Runs a chain of steps depth first: a band of lines goes through all of them before the next begins.
//!
//! What passes between the steps then stays in the cache, and takes only a band's memory. That suits
//! an expansion with its depthwise convolution and projection, a convolution with its pool, and the
//! two layers of a perceptron. Lines that two bands' windows share are computed for both.

use alloc::{sync::Arc, vec, vec::Vec};
use core::ops::Range;

use super::{
    actions::{Action, Call, Place},
    lifetimes,
    offsets::Temp,
};
use crate::{
    Result,
    device::{Kernel, Layouts},
    primitive::{AxisWindow, Conv, Padding, Primitive},
    program::prepare::Task,
    tensor::{Layout, PerAxis},
};

/// The most steps of a chain.
const LONGEST_CHAIN: usize = 4;
/// Bands grow where a chain would have more than about so many, which bounds the size of a plan.
const MOST_BANDS: usize = 256;
/// A band has at least so many lines for each that it shares with the next.
const LINES_FOR_EACH_SHARED: usize = 16;
/// It has more where that keeps the repeated work under so many multiplications for each element.
const REPEATED_MULTIPLICATIONS: usize = 4;

/// Cuts the chains whose first result exceeds `band_bytes`, unless that would raise their most bytes
/// that are live at once. `make_room` is told of the layouts of each action that is added.
pub fn cut_chains(
    tasks: &[Task],
    (actions, temps): (&mut Vec<Action>, &mut Vec<Temp>),
    (band_bytes, lean): (usize, bool),
    make_room: &mut dyn FnMut(&[Layout]) -> Result<()>,
) -> Result<()> {
    if temps.iter().all(|temp| temp.bytes <= band_bytes) {
        return Ok(());
    }
    lifetimes::measure(actions, temps);
    let live = lifetimes::live_bytes(temps, actions.len());
    let (mut edits, mut time) = (Vec::new(), 0);
    while time < actions.len() {
        let links = links_from(time, actions, tasks, temps, band_bytes);
        let cut = (2..=links.len()).rev().find_map(|length| {
            let cut = Cut::new(&links[..length], band_bytes)?;
            let most_live = live[time..time + length].iter().copied().max()?;
            (cut.live_bytes(live[time]) <= most_live).then_some(cut)
        });
        let length = cut.as_ref().map_or(1, |cut| cut.links.len());
        if let Some(cut) = cut {
            edits.push((time..time + length, cut.actions(temps, lean, make_room)?));
        }
        time += length;
    }
    let (mut old, mut taken) = (core::mem::take(actions).into_iter(), 0);
    for (replaced, banded) in edits {
        actions.extend(old.by_ref().take(replaced.start - taken).chain(banded));
        old.nth(replaced.len() - 1);
        taken = replaced.end;
    }
    actions.extend(old);
    Ok(())
}

/// The longest chain that starts at `time`, in which each step alone reads the last one's result.
fn links_from<'a>(
    time: usize,
    actions: &'a [Action],
    tasks: &[Task],
    temps: &[Temp],
    band_bytes: usize,
) -> Vec<Link<'a>> {
    let mut links: Vec<Link> = Vec::new();
    if actions[time].layouts[actions[time].operand_count].dense_bytes() <= band_bytes {
        return links;
    }
    for (at, action) in actions.iter().enumerate().skip(time).take(LONGEST_CHAIN) {
        let Some(link) = Link::new(action, &tasks[action.task].node.primitive) else { break };
        let follows = |last: &Link| {
            let made @ Place::Temp(temp) = last.action.places[last.action.operand_count] else {
                return false;
            };
            temps[temp].life() == (at - 1..=at)
                && temps[temp].bytes == last.output().dense_bytes()
                && action.places.iter().rposition(|&place| place == made) == Some(0)
                && (&action.layouts[0], link.axis) == (last.output(), last.axis)
        };
        if !links.last().is_none_or(follows) {
            break;
        }
        links.push(link);
    }
    links
}

/// A step that can make some lines of its output from some lines of its first operand.
struct Link<'a> {
    action: &'a Action,
    /// The axis along which lines are counted. If it is not the first, that one counts images.
    axis: usize,
    /// Along that axis and each after it; none for a matrix product.
    windows: PerAxis<AxisWindow>,
}

impl<'a> Link<'a> {
    fn new(action: &'a Action, primitive: &Primitive) -> Option<Self> {
        let (operands, [output]) = action.layouts.split_at(action.operand_count) else {
            return None;
        };
        let has_packed_weights = action.places.get(1) == Some(&Place::Nowhere);
        let input = &operands.first().filter(|_| !action.is_copy)?.shape;
        let (axis, windows) = match primitive {
            Primitive::MatMul if has_packed_weights => ((input.len() > 2).into(), PerAxis::new()),
            Primitive::Conv(conv @ Conv { transposed: None, .. }) if has_packed_weights => {
                (2, conv.axes(input, &operands[1].shape, &output.shape))
            }
            Primitive::Pool(pool) => (2, pool.axes(input, &output.shape)),
            _ => return None,
        };
        let link = Self { action, axis, windows };
        let lines = link.lines();
        // Every band must read some of the input.
        let reaches = lines.tap(0, lines.kernel - 1) >= 0
            && lines.tap(lines.output - 1, 0) < lines.input as isize
            && input.count() > 0;
        (reaches && link.kernel_for(0..lines.output).is_some()).then_some(link)
    }

    fn output(&self) -> &'a Layout {
        &self.action.layouts[self.action.operand_count]
    }

    fn lines(&self) -> AxisWindow {
        let count = self.output().shape[self.axis];
        let rows = AxisWindow { input: count, output: count, ..AxisWindow::UNIT };
        self.windows.first().copied().unwrap_or(rows)
    }

    /// Its packed weights, and the multiplications for each element of its output.
    fn weights(&self) -> Option<(&'a Layout, usize)> {
        let weights = (self.action.operand_count > 1).then(|| &self.action.layouts[1])?;
        let channels = if self.windows.is_empty() { weights.rank() - 1 } else { 0 };
        Some((weights, weights.count() / weights.shape[channels]))
    }

    /// The lines under the windows of these `lines` of the output, with those of the padding.
    fn reach(&self, lines: &Range<usize>) -> Range<isize> {
        let window = self.lines();
        window.tap(lines.start, 0)..window.tap(lines.end - 1, window.kernel - 1) + 1
    }

    /// Those of them that the input has.
    fn reads(&self, lines: &Range<usize>) -> Range<usize> {
        let reach = self.reach(lines);
        reach.start.max(0) as usize..self.lines().input.min(reach.end as usize)
    }

    /// The kernel that makes `lines` of the output, given only the lines that it reads.
    fn kernel_for(&self, lines: Range<usize>) -> Option<Arc<dyn Kernel>> {
        let Some(window) = self.windows.first() else { return Some(self.action.kernel.clone()) };
        let amounts = |it: &AxisWindow| (it.pad_before as usize, it.pad_after as usize);
        let (mut pads, reach): (PerAxis<_>, _) =
            (self.windows.iter().map(amounts).collect(), self.reach(&lines));
        let after = (reach.end - window.input as isize).clamp(0, window.pad_after);
        pads[0] = (reach.start.min(0).unsigned_abs(), after as usize);
        self.action.kernel.with_padding(Padding::Explicit(pads))
    }
}

/// Some lines of some images.
#[derive(Clone)]
struct Band {
    images: Range<usize>,
    lines: Range<usize>,
}

impl Band {
    fn of(&self, layout: &Layout, axis: usize) -> Layout {
        let lines = layout.sliced(axis, self.lines.start, self.lines.len(), 1);
        if axis == 0 { lines } else { lines.sliced(0, self.images.start, self.images.len(), 1) }
    }

    /// As [`Self::of`], where the band is all that a temporary holds.
    fn alone(&self, layout: &Layout, axis: usize) -> Layout {
        Layout { offset: 0, ..self.of(layout, axis) }
    }
}

/// A chain, and the bands of its last output.
struct Cut<'a> {
    links: &'a [Link<'a>],
    bands: Vec<Band>,
    /// The bytes of the largest band that each link but the last makes.
    passed: Vec<usize>,
}

impl<'a> Cut<'a> {
    /// `None` if one band would be all, or some kernel cannot take a band's layouts.
    fn new(links: &'a [Link<'a>], band_bytes: usize) -> Option<Self> {
        let (last, earlier) = links.split_last()?;
        let (images, height) =
            (if last.axis == 0 { 1 } else { last.output().shape[0] }, last.lines().output);
        let largest = earlier.iter().map(|link| link.output().dense_bytes()).max()?;
        // Each band reads all the weights again.
        let weights = links.iter().filter_map(Link::weights).map(|(all, _)| all.dense_bytes());
        let band_bytes = band_bytes.max(weights.sum()).max(largest / MOST_BANDS);
        let line_bytes = largest.div_ceil(images * height);
        let lines = (band_bytes / line_bytes).max(fewest_lines(links));
        let (together, lines) = ((band_bytes / line_bytes / height).max(1), lines.min(height));
        let parts = |count: usize, size: usize| {
            (0..count).step_by(size).map(move |start| start..count.min(start + size))
        };
        let of_images = |images: Range<usize>| {
            parts(height, lines).map(move |lines| Band { images: images.clone(), lines })
        };
        let bands: Vec<_> = parts(images, together).flat_map(of_images).collect();

        let mut cut = Self { links, bands, passed: vec![0; earlier.len()] };
        for band in &cut.bands {
            for (at, (link, made)) in links.iter().zip(made_for(links, band)).enumerate() {
                let (layouts, kernel) = (layouts_of(links, at, &made), &link.action.kernel);
                let (output, operands) = layouts.split_last()?;
                let is_read = |(index, layout)| {
                    link.action.places[index] == Place::Nowhere
                        || kernel.required_order(index, layout).is_none()
                };
                (operands.iter().enumerate().all(is_read) && kernel.can_write(output))
                    .then_some(())?;
                if let Some(most) = cut.passed.get_mut(at) {
                    *most = output.byte_span().end.max(*most);
                }
            }
        }
        (cut.bands.len() > 1).then_some(cut)
    }

    /// What is live throughout, given what was during the first link.
    fn live_bytes(&self, at_first: usize) -> usize {
        let [first, last] = [0, self.passed.len()].map(|at| self.links[at].output().dense_bytes());
        self.passed
            .iter()
            .fold(at_first - first, |all, &it| all.saturating_add(it))
            .saturating_add(last)
    }

    fn actions(
        &self,
        temps: &mut Vec<Temp>,
        lean: bool,
        make_room: &mut dyn FnMut(&[Layout]) -> Result<()>,
    ) -> Result<Vec<Action>> {
        for (Link { action, .. }, &bytes) in self.links.iter().zip(&self.passed) {
            if let Place::Temp(temp) = action.places[action.operand_count] {
                temps[temp].bytes = bytes;
            }
        }
        let mut actions = Vec::new();
        for band in &self.bands {
            for (at, (link, made)) in self.links.iter().zip(made_for(self.links, band)).enumerate()
            {
                let (whole, layouts) = (link.action, layouts_of(self.links, at, &made));
                make_room(&layouts)?;
                let kernel = link.kernel_for(made.lines).expect("a link takes any padding");
                let (operands, outputs) = layouts.split_at(whole.operand_count);
                let given = Layouts { operands, arguments: &whole.arguments, outputs, lean };
                let launch = kernel.clone().plan(&given)?;
                let (workspace, bytes) = (Place::Temp(temps.len()), launch.workspace_bytes());
                temps.push(Temp { bytes, is_workspace: true, ..Temp::default() });
                let call = Call { launch: launch.into(), kernel, layouts, ..(*whole.call).clone() };
                let (call, places) = (Arc::new(call), whole.places.clone());
                actions.push(Action { call, task: whole.task, places, workspace });
            }
        }
        Ok(actions)
    }
}

/// The fewest lines of the last output that repay computing the shared lines twice.
fn fewest_lines(links: &[Link]) -> usize {
    // The lines of each link's output that a band moves on by, and that it shares with the next.
    let (mut step, mut shared, mut fewest) = (1usize, 0usize, 1);
    for pair in links.windows(2).rev() {
        let window = pair[1].lines();
        let reach = shared
            .saturating_mul(window.stride)
            .saturating_add((window.kernel - 1) * window.dilation + 1);
        (step, shared) = (step.saturating_mul(window.stride), reach.saturating_sub(window.stride));
        let cost = pair[0].weights().map_or(0, |(_, each)| each / REPEATED_MULTIPLICATIONS);
        fewest = fewest.max(shared.saturating_mul(cost.max(LINES_FOR_EACH_SHARED)).div_ceil(step));
    }
    fewest
}

/// What each link makes for a `band` of the last.
fn made_for(links: &[Link], band: &Band) -> Vec<Band> {
    let mut made = vec![band.clone(); links.len()];
    for at in (1..links.len()).rev() {
        made[at - 1].lines = links[at].reads(&made[at].lines);
    }
    made
}

/// Those of the link at `at` when it has `made` to make.
fn layouts_of(links: &[Link], at: usize, made: &Band) -> Vec<Layout> {
    let link @ &Link { action, axis, .. } = &links[at];
    let read = Band { images: made.images.clone(), lines: link.reads(&made.lines) };
    let part = |(index, whole): (usize, &Layout)| match index {
        0 if at > 0 => read.alone(whole, axis),
        0 => read.of(whole, axis),
        _ if action.places[index] == Place::Nowhere => whole.clone(),
        _ if index == action.operand_count && at + 1 < links.len() => made.alone(whole, axis),
        _ => made.of(whole, axis),
    };
    action.layouts.iter().enumerate().map(part).collect()
}

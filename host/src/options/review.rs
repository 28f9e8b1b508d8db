//! What options come to together: those that cannot hold, and those that would do nothing.

use pumice_core::{Result, ensure};

use super::{DeviceChoice, Options, setting::OptionKey, values::check_runs};
use crate::device::gpu::VendorLibraries;

/// A key, whether it is set, and what keeps it from having an effect, if anything does.
type Review<'a> = (&'a OptionKey, bool, Option<&'a str>);

impl Options {
    /// Refuses, before any device is opened, what no single key or builder could.
    pub(crate) fn check_together(&self) -> Result<()> {
        ensure!(
            self.budget.is_none() || *self.mem_limit == usize::MAX,
            BadOption,
            "{} cannot be set beside a shared budget, which has its own limit",
            self.mem_limit
        );
        let runs = &self.reserve_runs;
        check_runs(**runs).map_err(|why| why.at(format_args!("option {runs}")))?;
        for (switch, path) in [(&self.loads, &self.load_from), (&self.saves, &self.save_to)] {
            ensure!(!**switch || path.is_some(), BadOption, "option {switch} needs {path}");
        }
        self.caller_allocator().map(drop)
    }

    /// Whether some option shows that the caller counts on a GPU, if there is one.
    pub(crate) fn count_on_gpu(&self) -> bool {
        self.idle_warnings(false).len() > self.idle_warnings(true).len()
    }

    /// A warning for each option that would have no effect, so that none is ignored without a word.
    pub(crate) fn idle_warnings(&self, has_gpu: bool) -> Vec<String> {
        let no_gpu = unless(has_gpu, "without a GPU");
        let portable = unless(*self.device != DeviceChoice::Portable, "on `portable`");
        let prefers_libraries = *self.vendor_libraries == VendorLibraries::Prefer;
        let may_tune_them =
            *self.vendor_libraries == VendorLibraries::Auto && self.uses_tuning_results();
        let no_miopen = unless(has_gpu && (prefers_libraries || may_tune_them), "without MIOpen");
        let has_helpers = || portable.is_none() && self.thread_count() > 1;
        let one_thread = self.cpu_affinity.and_then(|_| unless(has_helpers(), "on one thread"));
        let [no_load, no_save] =
            [&self.loads, &self.saves].map(|switch| format!("without {switch}"));
        let mut all = warnings(&[
            (self.load_from.key, self.load_from.is_some(), unless(*self.loads, &no_load)),
            (self.save_to.key, self.save_to.is_some(), unless(*self.saves, &no_save)),
            (self.vendor_libraries.key, prefers_libraries, no_gpu),
            (self.miopen_max_workspace.key, !*self.miopen_max_workspace, no_miopen),
            (self.cpu_affinity.key, self.cpu_affinity.is_some(), one_thread),
            (self.device_id.key, *self.device_id != 0, no_gpu),
            (self.hip_graph.key, self.hip_graph.is_given && *self.hip_graph, no_gpu),
            (self.matrix_unit.key, !*self.matrix_unit, no_gpu),
            (self.stream.key, self.caller_stream().is_some(), no_gpu),
            (self.allocate.key, self.allocate.is_some(), no_gpu),
            (self.separate_copies.key, *self.separate_copies, no_gpu),
            (self.kernel_cache.key, self.kernel_cache.is_some(), no_gpu),
            (self.cpu_fallback.key, !*self.cpu_fallback, no_gpu),
            (self.cpu_isa.key, self.cpu_isa.is_some(), portable),
            (self.threads.key, *self.threads > 1, portable),
        ]);
        all.extend(self.idle_tuning_warnings(has_gpu));
        all
    }

    /// As [`Self::idle_warnings`], of the tuning options alone.
    pub(crate) fn idle_tuning_warnings(&self, has_gpu: bool) -> Vec<String> {
        let (path, uses_results) = (&self.tuning_results_path, &self.use_tuning_results);
        let [no_path, no_use, no_tuning] =
            [path.key, uses_results.key, self.tune.key].map(|key| format!("without {key}"));
        let no_compiling = format!("while {} is off", self.recompile);
        let no_search = unless(self.tunes(), &no_tuning).or(unless(*self.recompile, &no_compiling));
        let no_miopen = unless(self.searches_miopen(), "without MIOpen").or(no_search);
        let reviews = [
            (uses_results.key, **uses_results, unless(path.is_some() || self.tunes(), &no_path)),
            (path.key, path.is_some(), unless(self.uses_tuning_results(), &no_use)),
            (self.tune.key, *self.tune, no_search),
            (self.tune_exhaustively.key, *self.tune_exhaustively, no_search),
            (self.tuning_limit_ms.key, self.tuning_limit_ms.is_some(), no_search),
            (self.tuning_shapes.key, !self.tuning_shapes.is_empty(), no_search),
            (self.miopen_search.key, *self.miopen_search, no_miopen),
        ];
        let no_gpu = unless(has_gpu, "without a GPU");
        warnings(&reviews.map(|(key, is_set, obstacle)| (key, is_set, no_gpu.or(obstacle))))
    }
}

fn unless(is_met: bool, obstacle: &str) -> Option<&str> {
    (!is_met).then_some(obstacle)
}

fn warnings(reviews: &[Review]) -> Vec<String> {
    let warning = |&(key, is_set, obstacle): &Review| {
        Some(format!("option {key} has no effect {}", obstacle.filter(|_| is_set)?))
    };
    reviews.iter().filter_map(warning).collect()
}

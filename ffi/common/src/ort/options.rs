//! The options of sessions and of runs, and how they become Pumice's.

use std::{
    collections::BTreeMap,
    env,
    ffi::{CStr, CString},
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use pumice::{DeviceChoice, Options, Result};
use pumice_core::{ensure, error};

use super::{Provider, ProviderDevice, Settings, providers::amd_device};
use crate::boundary::c_string;

/// Gives options, as `KEY=VALUE;KEY=VALUE`, to programs that cannot be changed.
const VARIABLE: &str = "PUMICE_OPTIONS";
/// A configuration entry whose key starts so sets the Pumice option named by the rest.
const OWN_PREFIX: &str = "pumice.";
/// ONNX Runtime's entries that are Pumice options, and their keys here.
const TRANSLATED: [(&str, &str); 2] = [
    ("session.disable_cpu_ep_fallback", "disable_cpu_ep_fallback"),
    ("session.model_external_initializers_file_folder_path", "external_data_dir"),
];
const SHARED_ALLOCATORS: &str = "session.use_env_allocators";
const SAVED_WEIGHTS: &str = "session.optimized_model_external_initializers_file_name";
/// A run's entry that names arenas to shrink afterwards. Any name shrinks them all.
const SHRINK: &str = "memory.enable_memory_arena_shrinkage";
const URGENT: &str = "pumice.urgent";
/// The CPU provider's settings that only steer how ONNX Runtime itself works.
const CPU_HINTS: [&str; 2] = ["use_arena", "enable_cpu_mem_arena"];
/// The severity from which a log has no warnings.
const ERRORS_ONLY: i32 = 3;

#[derive(Clone, Default)]
pub struct SessionOptions {
    /// In order of preference.
    pub(super) providers: Vec<(Provider, Settings)>,
    /// What was found to drive the GPU, when the last of AMD's providers was appended.
    amd_device: Option<DeviceChoice>,
    /// The sizes that the caller fixed for named axes.
    pub(super) axis_sizes: Vec<(String, usize)>,
    pub configuration: BTreeMap<String, String>,
    /// Zero or less leaves it to Pumice.
    pub threads: i32,
    pub uses_global_threads: bool,
    pub log_severity: i32,
    /// How the name of a profile's file starts, if one is to be written.
    pub profile_prefix: Option<PathBuf>,
    pub optimized_model_path: Option<PathBuf>,
    /// Another thread sets this while a session is being created. Clones share it, as in ONNX Runtime.
    pub cancels_load: Arc<AtomicBool>,
}

impl SessionOptions {
    /// Fails as ONNX Runtime does where the provider cannot load, so that programs take their way out.
    ///
    /// # Safety
    /// Any address among the `settings` is fit for [`Options::set_trusted`].
    pub unsafe fn append(&mut self, provider: Provider, mut settings: Settings) -> Result<()> {
        settings.retain(|(key, _)| provider != Provider::Cpu || !CPU_HINTS.contains(&key.as_str()));
        for (key, _) in settings.iter_mut().filter(|(key, _)| key == "cache_dir") {
            // The name that it has in AMD's plug-in.
            *key = "migraphx_model_cache_dir".into();
        }
        Self::check(&settings)?;
        if provider != Provider::Cpu {
            let index = settings.iter().rfind(|(key, _)| key == "device_id");
            let index = index.and_then(|(_, index)| index.trim().parse().ok());
            self.amd_device = Some(amd_device(index.unwrap_or(0))?);
        }
        self.providers.push((provider, settings));
        Ok(())
    }

    /// As [`Self::append`], on one `device`.
    ///
    /// # Safety
    /// The same.
    pub unsafe fn append_device(
        &mut self,
        device: &ProviderDevice,
        mut settings: Settings,
    ) -> Result<()> {
        if device.provider != Provider::Cpu {
            settings.push(("device_id".into(), device.index.to_string()));
        }
        // SAFETY: by the contract.
        unsafe { self.append(device.provider, settings) }
    }

    /// Appends the provider that an `OrtExecutionProviderDevicePolicy` comes to.
    pub fn follow_policy(&mut self, policy: i32) -> Result<()> {
        const PREFER_GPU: i32 = 3;
        const MAX_PERFORMANCE: i32 = 4;
        ensure!((0..=6).contains(&policy), BadOption, "there is no policy {policy}");
        if let PREFER_GPU | MAX_PERFORMANCE = policy {
            self.providers.extend(Provider::available().take(1).map(|it| (it, Settings::new())));
        }
        Ok(())
    }

    /// Whether the CPU provider knows this `key`.
    pub fn is_cpu_setting(key: &str) -> bool {
        CPU_HINTS.contains(&key) || key != "device" && Options::key(key).is_ok()
    }

    /// Fails unless a provider may have these `settings`.
    pub fn check(settings: &Settings) -> Result<()> {
        let names_device = settings.iter().any(|(key, _)| key == "device");
        ensure!(
            !names_device,
            BadOption,
            "a provider is its own `device`; `device_id` picks the GPU"
        );
        set_all(&mut Options::new(), settings)
    }

    /// # Safety
    /// As for [`Self::append`].
    pub unsafe fn configure(&mut self, key: &str, value: &str) -> Result<()> {
        ensure!(!key.is_empty(), BadOption, "a configuration entry must have a key");
        own_key(key).map_or(Ok(()), |key| set(&mut Options::new(), key, value))?;
        self.configuration.insert(key.into(), value.into());
        Ok(())
    }

    pub fn fix_axis(&mut self, name: &str, size: i64) -> Result<()> {
        let size =
            usize::try_from(size).map_err(|_| error!(BadOption, "`{name}` cannot be {size}"))?;
        self.axis_sizes.push((name.into(), size));
        Ok(())
    }

    /// Whether the session asks for the environment's arenas, and so for its memory limit.
    pub(super) fn shares_allocators(&self) -> bool {
        self.configuration.get(SHARED_ALLOCATORS).is_some_and(|value| value == "1")
    }

    /// The name of the file for the weights of the optimised model.
    pub(super) fn saved_weights(&self) -> Option<&str> {
        self.configuration.get(SAVED_WEIGHTS).map(String::as_str)
    }

    pub(super) fn names_gpu(&self) -> bool {
        self.providers.iter().any(|(provider, _)| *provider != Provider::Cpu)
    }

    /// Pumice's options: these, over those of the environment variable, over any of a shared `arena`.
    pub(super) fn resolve(&self, global_threads: i32, arena: &Settings) -> Result<Options> {
        let mut options = Options::new().device(DeviceChoice::Cpu);
        set_all(&mut options, arena)?;
        set_from_variable(&mut options).map_err(|why| why.at(VARIABLE))?;
        if let threads @ 1.. = if self.uses_global_threads { global_threads } else { self.threads }
        {
            options = options.threads(threads as usize);
        }
        // Programs list MIGraphX and then ROCm for one GPU. Both count, and the first wins.
        for (provider, settings) in self.providers.iter().rev() {
            set_all(&mut options, settings)?;
            options = match provider {
                // Alone it is no choice: programs that know of no GPU name it all the same.
                Provider::Cpu if !self.names_gpu() => options,
                Provider::Cpu => options.device(DeviceChoice::Cpu),
                Provider::MiGraphX | Provider::Rocm => {
                    options.device(self.amd_device.unwrap_or(DeviceChoice::Rocm))
                }
            };
        }
        for (key, value) in &self.configuration {
            match own_key(key) {
                Some(key) => set(&mut options, key, value)?,
                None if [SHARED_ALLOCATORS, SAVED_WEIGHTS].contains(&key.as_str()) => {}
                None if self.log_severity >= ERRORS_ONLY => {}
                None => log::warn!("the configuration entry `{key}` has no effect in Pumice"),
            }
        }
        Ok(options)
    }
}

fn own_key(key: &str) -> Option<&str> {
    let translated = TRANSLATED.iter().find(|(theirs, _)| *theirs == key);
    key.strip_prefix(OWN_PREFIX).or(translated.map(|(_, own)| *own))
}

fn set_from_variable(options: &mut Options) -> Result<()> {
    let text = env::var_os(VARIABLE).unwrap_or_default();
    let text = text.to_str().ok_or_else(|| error!(BadOption, "it is not UTF-8"))?;
    text.split(';').filter(|pair| !pair.trim().is_empty()).try_for_each(|pair| {
        let pair =
            pair.split_once('=').ok_or_else(|| error!(BadOption, "`{pair}` is not KEY=VALUE"));
        pair.and_then(|(key, value)| options.set(key, value))
    })
}

fn set_all(options: &mut Options, settings: &Settings) -> Result<()> {
    settings.iter().try_for_each(|(key, value)| set(options, key, value))
}

fn set(options: &mut Options, key: &str, value: &str) -> Result<()> {
    // SAFETY: only what `append` and `configure` were given is ever used.
    unsafe { options.set_trusted(key, value) }
}

/// Accepts a setting that only steers how ONNX Runtime itself works, and changes no result.
pub fn hint(setting: &str) {
    log::info!("the setting of {setting} has no effect in Pumice");
}

#[derive(Default)]
pub struct RunOptions {
    pub is_terminated: AtomicBool,
    configuration: BTreeMap<String, CString>,
}

impl RunOptions {
    pub fn configure(&mut self, key: &str, value: &str) -> Result<()> {
        ensure!(!key.is_empty(), BadOption, "a configuration entry must have a key");
        if key == URGENT {
            ensure!(["0", "1"].contains(&value), BadOption, "`{key}` is 0 or 1, not `{value}`");
        } else if key != SHRINK {
            log::warn!("the run's configuration entry `{key}` has no effect in Pumice");
        }
        self.configuration.insert(key.into(), c_string(value));
        Ok(())
    }

    pub fn entry(&self, key: &str) -> Option<&CStr> {
        self.configuration.get(key).map(CString::as_c_str)
    }

    /// Says whether a run should go on.
    pub(super) fn poll(&self) -> Result<()> {
        ensure!(!self.is_terminated.load(Relaxed), Cancelled, "the run was terminated");
        Ok(())
    }

    pub(super) fn is_urgent(&self) -> bool {
        self.entry(URGENT) == Some(c"1")
    }

    pub(super) fn shrinks(&self) -> bool {
        self.entry(SHRINK).is_some_and(|arenas| !arenas.is_empty())
    }
}

//! The allocators that an environment shares among its sessions.

use std::{any::Any, ffi::c_int, ptr, sync::Arc};

use ort_sys::{OrtAllocator, OrtApi};
use pumice::Result;
use pumice_core::error;

use super::{
    allocator::{Allocator, OwnAllocator, default_allocator},
    devices::Device,
    entry::{Handle, Out, entry},
    layouts::ArenaSettings,
    pairs::{Pairs, Texts},
};
use crate::ort::{Environment, Location, MemoryInfo, SharedArena};

pub fn install(api: &mut OrtApi) {
    api.CreateAndRegisterAllocator = entry(register_arena);
    api.CreateAndRegisterAllocatorV2 = entry(
        |it: &Environment,
         _provider: &str,
         memory: &MemoryInfo,
         settings: Option<&ArenaSettings>,
         _: Texts,
         _: Texts,
         _: usize| { register_arena(it, memory, settings) },
    );
    api.RegisterAllocator = entry(|environment: &Environment, allocator: Allocator| {
        let (memory, settings) = (allocator.info()?.clone(), Vec::new());
        environment.register(SharedArena {
            memory,
            settings,
            allocator: Some(Arc::new(allocator)),
            handle: None,
        })
    });
    api.UnregisterAllocator = entry(Environment::unregister);
    api.CreateSharedAllocator = entry(create);
    api.GetSharedAllocator =
        entry(|it: &Environment, memory: &MemoryInfo, out: Out<_>| out.set(find(it, memory)?));
    api.ReleaseSharedAllocator =
        entry(|environment: &Environment, device: &Device, kind: c_int| {
            // It is no error if there is none.
            _ = device.memory(kind).map(|memory| environment.unregister(memory));
        });
}

fn register_arena(
    environment: &Environment,
    memory: &MemoryInfo,
    settings: Option<&ArenaSettings>,
) -> Result<()> {
    let own = OwnAllocator::new(memory.clone(), environment.runtime_for(memory)?, None);
    let settings = settings.map(|settings| settings.0.clone()).unwrap_or_default();
    environment.register(SharedArena {
        memory: memory.clone(),
        settings,
        allocator: None,
        handle: Some(Arc::new(own)),
    })
}

/// Replaces any that there is for that memory.
fn create(
    environment: &Environment,
    device: &Device,
    kind: c_int,
    _allocator_type: c_int,
    options: Option<&Pairs>,
    out: *mut *mut OrtAllocator,
) -> Result<()> {
    let memory =
        device.memory(kind).ok_or_else(|| error!(BadInput, "the device has no such memory"))?;
    let mut named = Vec::new();
    for (key, value) in options.into_iter().flat_map(Pairs::iter) {
        let number =
            value.parse::<i128>().map_err(|_| error!(BadOption, "`{key}` cannot be `{value}`"));
        let key = key.trim_start_matches("arena.");
        named.push((
            if key == "extend_strategy" { "arena_extend_strategy" } else { key },
            number? as isize,
        ));
    }
    _ = environment.unregister(memory);
    register_arena(environment, memory, Some(&ArenaSettings(SharedArena::settings(named))))?;
    super::type_info::fill(
        out,
        usize::from(!out.is_null()),
        [find(environment, memory)?].into_iter(),
    )
}

/// The environment keeps what this points to. The host always has one.
fn find(environment: &Environment, memory: &MemoryInfo) -> Result<*mut OrtAllocator> {
    let arenas = environment.arenas()?;
    let shared = arenas.iter().find(|arena| arena.memory.is_same_as(memory));
    let given = shared
        .and_then(|arena| (arena.allocator.as_deref()? as &dyn Any).downcast_ref::<Allocator>());
    let own = shared.and_then(|arena| arena.handle.as_ref()?.downcast_ref::<OwnAllocator>());
    let own = own.or((memory.location == Location::Host).then(default_allocator));
    Ok(given
        .map(|it| it.as_raw())
        .or(own.map(|it| it.as_raw().cast_mut()))
        .unwrap_or(ptr::null_mut()))
}

//! A DLPack tensor is refused or described as it is, and survives being exported.

#![no_main]

use std::{ffi::c_void, ptr, rc::Rc};

use libfuzzer_sys::arbitrary::{self, Unstructured};
use pumice_common::{
    boundary::Memory,
    dlpack::{DLManagedTensor, DLManagedTensorVersioned, Described, Managed},
};

/// `DLTensor` of `dlpack.h`, with its inner structs spelt out.
#[repr(C)]
#[derive(Clone, Copy)]
struct Tensor {
    data: *mut c_void,
    device_type: i32,
    device_id: i32,
    ndim: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

#[repr(C)]
struct Versioned([u32; 2], [usize; 2], u64, Tensor);

#[repr(C)]
struct Unversioned(Tensor, [usize; 2]);

libfuzzer_sys::fuzz_target!(|choices: &[u8]| {
    let _ = check(&mut Unstructured::new(choices));
});

/// Mostly one of the `usual`, and sometimes any.
fn pick<'a, T: Copy + arbitrary::Arbitrary<'a>>(
    choices: &mut Unstructured<'a>,
    usual: &[T],
) -> arbitrary::Result<T> {
    if choices.int_in_range(0..=15)? == 15 {
        choices.arbitrary()
    } else {
        choices.choose(usual).copied()
    }
}

fn check(choices: &mut Unstructured) -> arbitrary::Result<()> {
    let ndim: i32 = pick(choices, &[2, 0, 1, 3, 4, 12, 13])?;
    let sizes = [2, 1, 3, 0, 1 << 20, 1 << 31, 1 << 62, -1];
    let shape = (0..ndim.clamp(0, 16)).map(|_| pick(choices, &sizes));
    let shape: Box<[i64]> = shape.collect::<Result<_, _>>()?;
    let dense = |axis: usize| shape[axis + 1..].iter().fold(1_i64, |all, &it| all.wrapping_mul(it));
    let strides = (0..shape.len()).map(|axis| pick(choices, &[dense(axis)]));
    let strides: Box<[i64]> = strides.collect::<Result<_, _>>()?;
    let tensor = Tensor {
        // Nothing reads the elements.
        data: ptr::without_provenance_mut(pick(choices, &[4096, 0])?),
        device_type: pick(choices, &[1, 2, 3, 7, 10, 11, 4])?,
        device_id: pick(choices, &[0])?,
        ndim,
        code: pick(choices, &[2, 0, 1, 4, 5, 6, 10, 14, 17])?,
        bits: pick(choices, &[32, 8, 16, 64, 4])?,
        lanes: pick(choices, &[1])?,
        shape: *choices.choose(&[shape.as_ptr(), shape.as_ptr(), shape.as_ptr(), ptr::null()])?,
        strides: *choices.choose(&[strides.as_ptr(), ptr::null()])?,
        byte_offset: pick(choices, &[0, 64])?,
    };
    let versioned = Versioned([pick(choices, &[1])?, 0], [0; 2], choices.arbitrary()?, tensor);
    // SAFETY: the layouts are DLPack's, and a rank that can be taken has its shape and strides.
    let (new, old) = unsafe {
        let new = (*ptr::from_ref(&versioned).cast::<DLManagedTensorVersioned>()).describe();
        (new, (*ptr::from_ref(&Unversioned(tensor, [0; 2])).cast::<DLManagedTensor>()).describe())
    };
    assert_eq!(new.is_ok(), old.is_ok() && versioned.0[0] == 1);
    let Ok((described, is_writable)) = new else { return Ok(()) };

    assert_eq!(is_writable, versioned.2 & 1 == 0);
    assert_eq!((described.dtype.size() * 8, tensor.lanes), (tensor.bits.into(), 1));
    assert!(described.shape.iter().map(|&size| size as i64).eq(shape.iter().copied()));
    assert!(described.shape.count().checked_mul(described.dtype.size()).is_some());
    if !tensor.strides.is_null() && described.shape.count() > 0 {
        assert!((0..shape.len()).all(|axis| shape[axis] == 1 || strides[axis] == dense(axis)));
    }
    if described.memory == Memory::Host && !described.data.is_null() {
        survives::<DLManagedTensorVersioned>(&described);
        survives::<DLManagedTensor>(&described);
    }
    Ok(())
}

fn survives<M: Managed>(tensor: &Described) {
    let owner = Rc::new(());
    let exported = Box::new(M::export(tensor, true, None, Box::new(owner.clone())).unwrap());
    // SAFETY: it was exported just now, and is deleted once.
    unsafe {
        let (again, _) = exported.describe().unwrap();
        assert!(again.dtype == tensor.dtype && again.shape == tensor.shape);
        assert!(again.data == tensor.data || tensor.shape.count() == 0);
        exported.deleter().unwrap()(Box::into_raw(exported));
    }
    assert_eq!(Rc::strong_count(&owner), 1);
}

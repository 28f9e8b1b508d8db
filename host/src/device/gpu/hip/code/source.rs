//! The kernels' sources, and the lines that specialise them for a recipe.

use std::{io, sync::LazyLock};

use lzma_rust2::LzmaReader;
use pumice_core::{Result, error};

use super::formula::{self, type_name};
use crate::device::gpu::{
    chip::{MatrixUnit, Target},
    launch::{Definition, Recipe, Template},
};

/// The folder `sources`, as `build.rs` has packed it: each file's name and text, each before a NUL.
const PACKED: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/hip.lzma"));

/// What every kernel may use, each after those that it needs.
const HEADERS: &[&str] = &[
    "platform.h",
    "types.h",
    "arithmetic.h",
    "indexing.h",
    "elementwise.h",
    "left_operand.h",
    "quantized.h",
    "product.h",
    "tile.h",
    "attention.h",
    "interpolation.h",
];

/// Each file holds one kernel. The number is how long it takes to compile, where a simple one takes 1.
const FILES: &[(&str, usize)] = &[
    ("append.hip", 1),
    ("attention_rows.hip", 2),
    ("attention_tiles.hip", 6),
    ("prefix_sum.hip", 1),
    ("depthwise.hip", 2),
    ("determinant.hip", 1),
    ("fourier.hip", 2),
    ("frame.hip", 1),
    ("gather.hip", 1),
    ("grid_sample.hip", 2),
    ("grouped_rows.hip", 1),
    ("iota.hip", 1),
    ("map.hip", 1),
    ("matrix_attention.hip", 6),
    ("matrix_product.hip", 6),
    ("non_zero.hip", 1),
    ("normalize.hip", 2),
    ("pack.hip", 1),
    ("pad.hip", 1),
    ("partial_sums.hip", 1),
    ("pool.hip", 1),
    ("product.hip", 6),
    ("quantized_gather.hip", 1),
    ("quantized_rows.hip", 3),
    ("random.hip", 1),
    ("recurrent.hip", 2),
    ("reduce.hip", 1),
    ("region_pool.hip", 1),
    ("resize.hip", 2),
    ("scatter.hip", 1),
    ("scatter_combine.hip", 1),
    ("softmax.hip", 1),
    ("nms.hip", 1),
    ("top_k.hip", 1),
    ("transpose.hip", 1),
];

/// A kernel's file, with the lines of a recipe to put in front of it.
pub struct Specialised {
    file: &'static str,
    definitions: String,
    /// See [`FILES`].
    pub effort: usize,
}

impl Specialised {
    pub fn new(recipe: &Recipe) -> Result<Self> {
        let found = FILES.iter().find(|(file, _)| file.strip_suffix(".hip") == Some(recipe.file));
        let &(file, effort) =
            found.ok_or_else(|| error!(Unsupported, "there is no {}.hip", recipe.file))?;
        let definitions = recipe.definitions.iter().map(|each| line(each) + "\n").collect();
        Ok(Self { file, definitions, effort })
    }
}

/// What a definition gives its name to, as C++ spells it.
fn meaning(definition: &Definition) -> String {
    match definition {
        Definition::Element(_, dtype) => type_name(*dtype),
        Definition::Template(_, Template(name, parameters)) if parameters.is_empty() => {
            name.to_string()
        }
        Definition::Template(_, Template(name, parameters)) => {
            format!("{name}<{}>", parameters.iter().map(meaning).collect::<Vec<_>>().join(", "))
        }
        Definition::Number(_, value) => value.to_string(),
        Definition::Flag(_, value) => value.to_string(),
        Definition::Choice { among, value, .. } => format!("{among}::{value}"),
        &Definition::Neutral { dtype, bits } => formula::constant(dtype, bits),
        Definition::Formula { expr, results, operands } => {
            formula::definition(expr, results, operands)
        }
    }
}

fn line(definition: &Definition) -> String {
    let meaning = meaning(definition);
    match definition {
        Definition::Element(name, _) | Definition::Template(name, _) => {
            format!("using {name} = {meaning};")
        }
        Definition::Number(name, _) => format!("constexpr int {name} = {meaning};"),
        Definition::Flag(name, _) => format!("constexpr bool {name} = {meaning};"),
        Definition::Choice { name, among, .. } => format!("constexpr {among} {name} = {meaning};"),
        &Definition::Neutral { dtype, .. } => {
            format!("DEVICE {} NEUTRAL() {{ return {meaning}; }}", type_name(dtype))
        }
        Definition::Formula { .. } => meaning,
    }
}

/// The text of a source file, after a line that names it to the compiler.
fn contents(file: &str) -> String {
    static ALL: LazyLock<String> = LazyLock::new(|| {
        let reader = LzmaReader::new_mem_limit(PACKED, u32::MAX, None);
        reader.and_then(io::read_to_string).expect("the archive is whole")
    });
    let text = ALL.split('\0').skip_while(|&name| name != file).nth(1);
    format!("#line 1 \"{file}\"\n{}", text.expect("the file is in `sources`"))
}

/// The headers, and then each of the named `kernels` in a namespace of its own.
pub fn translation_unit(target: &Target, kernels: &[(&str, &Specialised)]) -> String {
    // These select a branch of `tile.h`.
    let unit_macro = match MatrixUnit::of(target) {
        None | Some(MatrixUnit::Cooperative) => "NO_UNIT",
        Some(MatrixUnit::Mixed) => "UNIT_MIXED",
        Some(MatrixUnit::Dot) => "UNIT_DOT",
        Some(MatrixUnit::WmmaRdna3) => "UNIT_WMMA_RDNA3",
        Some(MatrixUnit::WmmaRdna4) => "UNIT_WMMA_RDNA4",
        Some(MatrixUnit::Mma) => "UNIT_MMA",
    };
    let mut text = format!(
        "#define WAVE_SIZE {}\n#define {unit_macro}\nnamespace pumice {{\n",
        target.wave_size()
    );
    for header in HEADERS {
        text += &contents(header);
    }
    for (name, Specialised { file, definitions, .. }) in kernels {
        text += &format!("\nnamespace in_{name} {{\n#define KERNEL_NAME {name}\n{definitions}");
        text += &(contents(file) + "#undef KERNEL_NAME\n}\n");
    }
    text + "}\n"
}

//! The kernels' sources, and the lines that specialise them for a recipe.

use pumice_core::{Result, error};

use super::formula::{self, type_name};
use crate::device::gpu::{
    chip::{MatrixUnit, Target},
    launch::{Definition, Recipe, Template},
};

#[derive(Clone, Copy)]
struct SourceFile {
    name: &'static str,
    text: &'static str,
}

macro_rules! source {
    ($name:expr) => {
        SourceFile { name: $name, text: include_str!(concat!("../sources/", $name)) }
    };
}

/// What every kernel may use, each after those that it needs.
const HEADERS: &[SourceFile] = &[
    source!("platform.h"),
    source!("types.h"),
    source!("arithmetic.h"),
    source!("indexing.h"),
    source!("elementwise.h"),
    source!("left_operand.h"),
    source!("quantized.h"),
    source!("product.h"),
    source!("tile.h"),
    source!("attention.h"),
    source!("interpolation.h"),
];

/// Each file holds one kernel. The number is how long it takes to compile, where a simple one takes 1.
const FILES: &[(SourceFile, usize)] = &[
    (source!("append.hip"), 1),
    (source!("attention_rows.hip"), 2),
    (source!("attention_tiles.hip"), 6),
    (source!("prefix_sum.hip"), 1),
    (source!("depthwise.hip"), 2),
    (source!("determinant.hip"), 1),
    (source!("fourier.hip"), 2),
    (source!("frame.hip"), 1),
    (source!("gather.hip"), 1),
    (source!("grid_sample.hip"), 2),
    (source!("grouped_rows.hip"), 1),
    (source!("iota.hip"), 1),
    (source!("map.hip"), 1),
    (source!("matrix_attention.hip"), 6),
    (source!("matrix_product.hip"), 6),
    (source!("non_zero.hip"), 1),
    (source!("normalize.hip"), 2),
    (source!("pack.hip"), 1),
    (source!("pad.hip"), 1),
    (source!("partial_sums.hip"), 1),
    (source!("pool.hip"), 1),
    (source!("product.hip"), 6),
    (source!("quantized_gather.hip"), 1),
    (source!("quantized_rows.hip"), 3),
    (source!("random.hip"), 1),
    (source!("recurrent.hip"), 2),
    (source!("reduce.hip"), 1),
    (source!("region_pool.hip"), 1),
    (source!("resize.hip"), 2),
    (source!("scatter.hip"), 1),
    (source!("scatter_combine.hip"), 1),
    (source!("softmax.hip"), 1),
    (source!("nms.hip"), 1),
    (source!("top_k.hip"), 1),
    (source!("transpose.hip"), 1),
];

/// A kernel's file, with the lines of a recipe to put in front of it.
pub struct Specialised {
    file: SourceFile,
    definitions: String,
    /// See [`FILES`].
    pub effort: usize,
}

impl Specialised {
    pub fn new(recipe: &Recipe) -> Result<Self> {
        let found =
            FILES.iter().find(|(file, _)| file.name.strip_suffix(".hip") == Some(recipe.file));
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
        text += &format!("#line 1 \"{}\"\n{}", header.name, header.text);
    }
    for (name, Specialised { file, definitions, .. }) in kernels {
        text += &format!("\nnamespace in_{name} {{\n#define KERNEL_NAME {name}\n{definitions}");
        text += &format!("#line 1 \"{}\"\n{}#undef KERNEL_NAME\n}}\n", file.name, file.text);
    }
    text + "}\n"
}

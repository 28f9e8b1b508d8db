//! What a file says of its model, whether or not the model can run.

use alloc::{format, string::String, vec, vec::Vec};

use hashbrown::HashSet;

use super::{Dimension, Role, Signature, TensorSpec};
use crate::{
    CLASSICAL, LoadOptions, Result, ensure, heap,
    onnx::{self, Dim, ExternalData, Type, ValueInfo},
    operators::Usage,
    signature::{specs_bytes, text_bytes},
    tensor::{Bytes, DType, MAX_RANK},
};

const UNTYPED: &str = "a value of no declared type";

/// A summary of an ONNX file.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Description {
    /// The program that wrote the file, and its version.
    pub producer: String,
    /// What the author calls the model, and says of it.
    pub identity: Identity,
    /// The version of each operator domain. The default domain is `""`.
    pub opsets: Vec<(String, i64)>,
    /// The author's keys and values.
    pub metadata: Vec<(String, String)>,
    /// How many nodes use each operator, by name, those of subgraphs and functions included.
    pub operators: Vec<(String, usize)>,
    /// The inputs and outputs that the file declares with a known type.
    pub declared: Signature,
    /// The weights that the file also lists as inputs, which `weights_as_inputs` can make so.
    pub overridable: Vec<TensorSpec>,
    /// The operator sets, operators, inputs and outputs that keep the model from loading.
    pub unsupported: Vec<String>,
}

/// The fields of an ONNX file that name and explain its model. Any may be empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Identity {
    /// The program that wrote the file, without its version.
    pub producer_name: String,
    /// The namespace that the model is in, such as `org.example`.
    pub domain: String,
    /// The author's version of the model.
    pub version: i64,
    /// What the author says of the model.
    pub documentation: String,
    /// The name of the main graph.
    pub graph_name: String,
    /// What the author says of that graph.
    pub graph_documentation: String,
}

impl Description {
    /// Describes any well-formed ONNX file.
    pub fn read(
        bytes: &Bytes,
        external: &mut dyn ExternalData,
        options: &LoadOptions,
    ) -> Result<Self> {
        Self::of(&onnx::read_model(bytes, external, options)?, options)
    }

    /// A bound on the heap that a copy takes.
    pub fn heap_bytes(&self) -> usize {
        let Identity {
            producer_name, domain, documentation, graph_name, graph_documentation, ..
        } = &self.identity;
        let texts =
            [&self.producer, producer_name, domain, documentation, graph_name, graph_documentation]
                .into_iter()
                .chain(self.opsets.iter().map(|(domain, _)| domain))
                .chain(self.metadata.iter().flat_map(|(key, value)| [key, value]))
                .chain(self.operators.iter().map(|(name, _)| name));
        let specs = self.declared.heap_bytes() + specs_bytes(&self.overridable);
        texts.map(|text| text_bytes(text)).sum::<usize>() + specs
    }

    pub(super) fn of(file: &onnx::Model, options: &LoadOptions) -> Result<Self> {
        heap::ensure_room(bytes_to_describe(file))?;
        let metadata = file.metadata.iter().map(|&(key, value)| (key.into(), value.into()));
        let mut description = Self {
            producer: format!("{} {}", file.producer, file.producer_version).trim().into(),
            identity: Identity {
                producer_name: file.producer.into(),
                domain: file.domain.into(),
                version: file.version,
                documentation: file.documentation.into(),
                graph_name: file.graph.name.into(),
                graph_documentation: file.graph.documentation.into(),
            },
            opsets: file.opsets.iter().map(|&(domain, version)| (domain.into(), version)).collect(),
            metadata: metadata.collect(),
            ..Self::default()
        };
        let graph = &file.graph;
        let mut weights: HashSet<&str> = graph.initializers.iter().map(|&(name, _)| name).collect();
        weights.extend(graph.unsupported_initializers.iter().map(|&(name, _)| name));
        weights.extend(graph.strings.iter().map(|&(name, _)| name));
        for name in options.weights_as_inputs {
            let is_listed = graph.inputs.iter().any(|input| input.name == name);
            let is_weight = weights.remove(name.as_str());
            ensure!(is_listed && is_weight, BadOption, "no weight `{name}` is listed as an input");
        }
        for input in &graph.inputs {
            match declared_specs(input) {
                // Before IR version 4, every weight had to be listed.
                specs if weights.contains(input.name) => {
                    let specs = specs.into_iter().flatten().filter(|_| file.ir_version >= 4);
                    description.overridable.extend(specs);
                }
                Ok(specs) => description.declared.inputs.extend(specs),
                Err(what) => {
                    description.unsupported.push(format!("input `{}` ({what})", input.name))
                }
            }
        }
        let outputs = graph.outputs.iter().flat_map(declared_specs).flatten();
        description.declared.outputs.extend(outputs);
        description.add_usage(Usage::of(file, options.interrupt)?, options);
        Ok(description)
    }

    fn add_usage(&mut self, Usage { operators, newer_opsets }: Usage, options: &LoadOptions) {
        let mut unsupported = Vec::new();
        let refused = newer_opsets.into_iter().filter(|_| !options.allow_newer_opsets);
        for (domain, version, newest) in refused {
            let domain = if domain.is_empty() { "ai.onnx" } else { domain };
            unsupported.push(format!(
                "opset {version} of {domain} (the newest known is {newest}; \
                 `allow_newer_opsets=1` tries anyway)"
            ));
        }
        for ([domain, name], (count, is_supported)) in operators {
            let name = if domain.is_empty() { name.into() } else { [domain, name].join(".") };
            unsupported.extend((!is_supported).then(|| name.clone()));
            self.operators.push((name, count));
        }
        self.unsupported.splice(..0, unsupported);
    }
}

/// A bound on the heap that describing `file` takes, apart from its operators.
fn bytes_to_describe(file: &onnx::Model) -> usize {
    let graph = &file.graph;
    let texts = [file.domain, file.documentation, graph.name, graph.documentation]
        .into_iter()
        .chain([[file.producer, file.producer_version]; 4].into_iter().flatten())
        .chain(file.opsets.iter().map(|&(domain, _)| domain))
        .chain(file.metadata.iter().flat_map(|&(key, value)| [key, value]));
    let specs = graph.inputs.iter().chain(&graph.outputs).map(declared_bytes);
    let weights =
        graph.initializers.len() + graph.strings.len() + graph.unsupported_initializers.len();
    texts.map(text_bytes).chain(specs).sum::<usize>() + weights * 4 * size_of::<&str>()
}

/// A bound on the heap that making the specs of a declared value takes.
pub(super) fn declared_bytes(info: &ValueInfo) -> usize {
    let (mut declared, mut copies) = (info.value_type.as_ref(), 1);
    while let Some(Type::Sequence(content) | Type::Optional(content)) = declared {
        (declared, copies) = (Some(&**content), 8);
    }
    if let Some(Type::Strings(_) | Type::Map { .. }) = declared {
        copies = 8;
    }
    let dims = declared.and_then(Type::dims).unwrap_or_default();
    let names = dims.iter().map(|dim| if let Dim::Named(name) = *dim { name } else { "" });
    let axes: usize = names.map(text_bytes).sum();
    // The list doubles as it grows, and an unsupported one is named in a message.
    copies * (3 * size_of::<TensorSpec>() + 3 * text_bytes(info.name) + axes)
}

/// The tensors of a declared value, or else what the value is.
fn declared_specs(info: &ValueInfo) -> Result<Vec<TensorSpec>, &'static str> {
    specs(info.name, info.value_type.as_ref().ok_or(UNTYPED)?)
}

fn specs(name: &str, declared: &Type) -> Result<Vec<TensorSpec>, &'static str> {
    let spec = |dtype, dims| TensorSpec { name: name.into(), dtype, dims, role: Role::Elements };
    let dim = |dim: &Dim| match *dim {
        Dim::Fixed(size) => Dimension::Fixed(size),
        Dim::Named(name) => Dimension::Named(name.into()),
        Dim::Unknown => Dimension::Open,
    };
    let dims = declared.dims().map(|dims| dims.iter().map(dim).collect());
    let open = |dtype, rank| spec(dtype, Some(vec![Dimension::Open; rank]));
    // The values of a tensor type with `rank` open axes, and then any text.
    let reshaped = |content: &Type, rank| match content {
        Type::Tensor { .. } | Type::Strings(_) => specs(name, content).map(|mut parts| {
            parts[0] = open(parts[0].dtype, rank);
            parts
        }),
        _ => Err("a sequence or a map of other things than tensors"),
    };
    let map = |has_text_keys: bool, values, rank, role| {
        let text = has_text_keys.then(|| open(DType::U8, 1).part(Role::KeyText));
        let keys = [open(DType::I64, 1).part(role)].into_iter().chain(text);
        Ok(reshaped(values, rank)?.into_iter().chain(keys).collect())
    };
    match declared {
        Type::Tensor { dtype, .. } => Ok(vec![spec(dtype.ok_or(UNTYPED)?, dims)]),
        Type::Strings(_) | Type::Map { .. } if !CLASSICAL => Err("strings or a map"),
        Type::Strings(_) => Ok(vec![spec(DType::I64, dims), open(DType::U8, 1).part(Role::Text)]),
        Type::Map { has_text_keys, values } => map(*has_text_keys, values, 1, Role::Keys),
        Type::Sequence(content) => match &**content {
            Type::Map { has_text_keys, values } if CLASSICAL => {
                map(*has_text_keys, values, 2, Role::Columns)
            }
            content => reshaped(content, 1).map(|mut parts| {
                let dims = vec![Dimension::Open, Dimension::Fixed(MAX_RANK)];
                parts.insert(1, spec(DType::I64, Some(dims)).part(Role::Shapes));
                parts
            }),
        },
        Type::Optional(content) if matches!(**content, Type::Optional(_)) => {
            Err("a nested optional")
        }
        Type::Optional(content) => {
            let presence = spec(DType::Bool, Some(Vec::new())).part(Role::Presence);
            Ok([specs(name, content)?, vec![presence]].concat())
        }
        Type::Unsupported(what) => Err(what),
    }
}

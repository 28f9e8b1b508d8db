//! What the protocol says of a model's inputs and outputs.

use pumice::{DType, Dimension, ElementType, FRAME_FORMATS, Result, Role, TensorSpec};
use pumice_core::{error, primitive::Frame};
use serde::{Deserialize, Serialize};

use super::{datatypes, parts::Part};

/// One named tensor.
#[derive(Serialize, Deserialize)]
pub struct Metadata {
    pub name: String,
    pub datatype: String,
    /// An open size is -1.
    pub shape: Vec<i64>,
    /// The protocol cannot say this, so `shape` is then `[-1]`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    any_rank: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    role: Option<RoleJson>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    frame: Option<FrameJson>,
}

/// What an input that takes a camera's frames makes of them, as the options `frame_*` say it.
#[derive(Serialize, Deserialize)]
struct FrameJson {
    format: String,
    size: [usize; 2],
    letterbox: Option<u8>,
}

impl FrameJson {
    fn of(role: Role) -> Option<Self> {
        let Role::Frame(Frame { pixels, size, letterbox }) = role else { return None };
        let &(format, _) = FRAME_FORMATS.iter().find(|(_, named)| *named == Some(pixels))?;
        Some(Self { format: format.into(), size, letterbox })
    }

    fn into_role(self) -> Result<Role> {
        let Self { format, size, letterbox } = self;
        let pixels = FRAME_FORMATS.iter().find(|(name, _)| *name == format).and_then(|it| it.1);
        let pixels = pixels.ok_or_else(|| error!(Unsupported, "`{format}` is no frame format"))?;
        Ok(Role::Frame(Frame { pixels, size, letterbox }))
    }
}

/// What a tensor is to the value that the tensors before it began.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum RoleJson {
    Shapes,
    Keys,
    /// The keys of each of a sequence of maps.
    Columns,
    Present,
    /// A frame's crop, which may be left out.
    Crop,
}

impl Metadata {
    pub fn of(part: &Part) -> Self {
        let (spec, size) = (&part.spec, |dim: &Dimension| dim.size().map_or(-1, |it| it as i64));
        let role = match spec.role {
            Role::Elements | Role::Text | Role::KeyText | Role::Frame(_) => None,
            Role::Crop => Some(RoleJson::Crop),
            Role::Shapes => Some(RoleJson::Shapes),
            Role::Keys => Some(RoleJson::Keys),
            Role::Columns => Some(RoleJson::Columns),
            Role::Presence => Some(RoleJson::Present),
        };
        Self {
            name: spec.name.clone(),
            datatype: datatypes::name_of(part.element).into(),
            shape: spec.dims.as_ref().map_or(vec![-1], |axes| axes.iter().map(size).collect()),
            any_rank: spec.dims.is_none(),
            role,
            frame: FrameJson::of(spec.role),
        }
    }

    /// The specs that it has in the model's signature.
    pub fn into_specs(self) -> Result<Vec<TensorSpec>> {
        let dim = |&size: &i64| usize::try_from(size).map_or(Dimension::Open, Dimension::Fixed);
        let dims = (!self.any_rank).then(|| self.shape.iter().map(dim).collect());
        let (role, text_role) = match self.role {
            None => (Role::Elements, Role::Text),
            Some(RoleJson::Shapes) => (Role::Shapes, Role::Text),
            Some(RoleJson::Keys) => (Role::Keys, Role::KeyText),
            Some(RoleJson::Columns) => (Role::Columns, Role::KeyText),
            Some(RoleJson::Crop) => (Role::Crop, Role::Text),
            Some(RoleJson::Present) => (Role::Presence, Role::Text),
        };
        let role = self.frame.map_or(Ok(role), FrameJson::into_role)?;
        let spec = TensorSpec { name: self.name, dtype: DType::I64, dims, role };
        Ok(match datatypes::parse(&self.datatype)? {
            ElementType::Number(dtype) => vec![TensorSpec { dtype, ..spec }],
            ElementType::String => {
                let (name, dims) = (format!("{}.text", spec.name), Some(vec![Dimension::Open]));
                vec![spec, TensorSpec { name, dtype: DType::U8, dims, role: text_role }]
            }
        })
    }
}

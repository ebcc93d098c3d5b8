//! What a litdata item holds: its leaves, their names, and how each is serialised.

use std::ops::Range;

use serde::Deserialize;

use crate::base::tokens::Dtype;
use crate::format::shard_list::ChunkConfig;
use crate::format::table::{Column, Holds, Size, Undecodable, array_of_shape};
use crate::format::values::{Element, JsonList, Values};

const LONGEST_SPEC: usize = 1 << 20;

/// PyTorch's description of nested dictionaries and lists.
#[derive(Deserialize)]
struct Tree {
    /// `None` for a leaf.
    #[serde(rename = "type")]
    kind: Option<String>,
    /// For a dictionary, its keys as JSON.
    context: serde_json::Value,
    children_spec: Vec<Tree>,
}

/// A column for each leaf. That of a bare array has no name.
pub fn columns(config: &ChunkConfig, size: Size) -> Result<Vec<Column>, String> {
    let mut names = Vec::new();
    match &config.data_spec {
        Some(spec) if spec.len() <= LONGEST_SPEC => {
            let (_version, tree): (u64, Tree) = serde_json::from_str(spec)
                .map_err(|cause| format!("whose data_spec is unreadable ({cause})"))?;
            tree.name_leaves("", &mut names);
        }
        Some(_) => return Err("whose data_spec is over the limit of 1 MiB".to_owned()),
        None => names.push(String::new()),
    }
    let formats = &config.data_format;
    if names.len() != formats.len() {
        return Err(format!("with {} leaves but {} formats", names.len(), formats.len()));
    }
    let column = |(name, encoding): (String, &String)| {
        let holds = match encoding.split(':').next().unwrap_or_default() {
            "no_header_numpy" | "no_header_tensor" | "numpy" | "tensor" | "bytes" => Holds::Array,
            "int" | "float" | "bool" | "str" => Holds::Scalar,
            _ => Holds::Other,
        };
        Column { name, encoding: encoding.clone(), size, holds }
    };
    Ok(names.into_iter().zip(formats).map(column).collect())
}

impl Tree {
    /// A leaf has the name of its key, or the number of its place in a list.
    fn name_leaves(&self, name: &str, names: &mut Vec<String>) {
        if self.kind.is_none() {
            names.push(name.to_owned());
            return;
        }
        let keys = self.context.as_str().and_then(|keys| serde_json::from_str(keys).ok());
        let keys: Vec<String> = keys.unwrap_or_default();
        for (place, child) in self.children_spec.iter().enumerate() {
            child.name_leaves(keys.get(place).unwrap_or(&place.to_string()), names);
        }
    }
}

pub fn decode(encoding: &str, head: &[u8], bytes: Range<u64>) -> Result<Values, Undecodable> {
    if let Some(element) = element_of_bare(encoding) {
        return Ok(Values::Array(element, bytes));
    }
    // An array of another rank has its type code, its rank and its shape in front, as u32.
    let words = head.as_chunks().0.iter().copied();
    let (words, element_of): (Vec<_>, fn(u32) -> _) = match encoding {
        "bytes" => return Ok(Values::Untyped(bytes)),
        "json" => return Ok(Values::Json(JsonList { bytes, is_gzipped: false })),
        "numpy" => (words.map(u32::from_le_bytes).collect(), element_of_numpy),
        // Early versions wrote these little-endian. A code is small, and that of a float is refused.
        "tensor" if head.first() != Some(&0) => {
            (words.map(u32::from_le_bytes).collect(), element_of_torch)
        }
        "tensor" => (words.map(u32::from_be_bytes).collect(), element_of_torch),
        _ => return Err(Undecodable::Unknown),
    };
    let [code, rank, ref rest @ ..] = words[..] else { return Err(Undecodable::Damaged) };
    let element = element_of(code).ok_or(Undecodable::Unknown)?;
    let shape = rest.get(..rank as usize).ok_or(Undecodable::Damaged)?;
    let header_len = 4 * (2 + u64::from(rank));
    array_of_shape(element, shape.iter().copied().map(u64::from), header_len, bytes)
}

/// The type of a leaf that is nothing but its elements.
pub fn element_of_bare(encoding: &str) -> Option<Element> {
    let (serialiser, code) = encoding.split_once(':')?;
    match serialiser {
        "no_header_numpy" => element_of_numpy(code.parse().ok()?),
        "no_header_tensor" => element_of_torch(code.parse().ok()?),
        _ => None,
    }
}

fn element_of_numpy(code: u32) -> Option<Element> {
    match code {
        0..=3 => Dtype::of_width(1 << code, true).map(Element::Integer),
        4..=7 => Dtype::of_width(1 << (code - 4), false).map(Element::Integer),
        9 => Some(Element::Float32),
        10 => Some(Element::Float64),
        13 => Some(Element::Integer(Dtype::Uint8)),
        _ => None,
    }
}

fn element_of_torch(code: u32) -> Option<Element> {
    Some(match code {
        0 | 1 => Element::Float32,
        2 | 3 => Element::Float64,
        11 | 19 => Element::Integer(Dtype::Uint8),
        12 => Element::Integer(Dtype::Int8),
        13 | 14 => Element::Integer(Dtype::Int16),
        15 | 16 => Element::Integer(Dtype::Int32),
        17 | 18 => Element::Integer(Dtype::Int64),
        20 => Element::Integer(Dtype::Uint16),
        _ => return None,
    })
}

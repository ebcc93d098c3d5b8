//! litdata's token chunks: the number of items n, n + 1 offsets (all u32), and then the items' bare
//! tokens. The `index.json` beside them gives the type.

use std::path::Path;

use serde_json::Value;

use super::header::Header;
use super::index::{Array, COPY_AGAIN, Ends, Index, Numbers};
use super::kind::Format;
use super::recogniser::{Hints, Recognised, Recogniser};
use crate::base::Result;
use crate::base::tokens::Dtype;
use crate::storage::{Blob, ReadAt};

pub const RECOGNISER: Recogniser =
    Recogniser { notes: &["/index.json"], ..Recogniser::new(&[], recognise) };

fn recognise(file: &Blob, hints: &Hints) -> Result<Option<Recognised>> {
    let [items, offset] = file.words(0)?.unwrap_or_default();
    let end = if offset == 4 * (items + 2) { file.words(offset - 4)? } else { None };
    let is_whole = end == Some([file.len()]);

    let list =
        hints.shard_lists.of(file.path().parent().unwrap_or(Path::new("")), &hints.lookup)?;
    let name = Path::new(file.path().file_name().unwrap_or_default());
    let entry =
        list.as_ref().and_then(|it| Some((it.config.as_ref()?, it.chunk_tokens.get(name)?)));
    let Some((config, &listed_tokens)) = entry else {
        let problem = "is a litdata chunk, but no index.json beside it lists it; restore that file";
        return if is_whole { Err(file.error(problem)) } else { Ok(None) };
    };
    let dtype = dtype_of(config).map_err(|found| {
        file.error(format!(
            "is a litdata chunk {found}, which cannot be read in place; write plain integer \
             tokens with TokensLoader"
        ))
    })?;
    let Some([end]) = end else {
        return Err(file.error(format!("does not begin as a litdata chunk does; {COPY_AGAIN}")));
    };
    let tokens = listed_tokens.unwrap_or(end.saturating_sub(offset) / dtype.width());
    let described = u128::from(offset) + u128::from(tokens) * u128::from(dtype.width());
    if !is_whole || described != end.into() {
        return Err(file.wrong_size("its index", if is_whole { described } else { end.into() }));
    }
    let ends = Numbers::Narrow(Array { offset: 8, len: items });
    let ends =
        Ends { ends, origin: offset, scale: dtype.width(), tokens, places: None, notes: None };
    let header = Header { offset, ..Header::bare(Format::Litdata, dtype, tokens) };
    Ok(Some(header.with_index(file.clone(), Index::Ends(ends)).into()))
}

fn dtype_of(config: &Value) -> Result<Dtype, String> {
    if let Some(kind) = config["compression"].as_str() {
        return Err(format!("that is compressed with {kind}"));
    } else if !config["encryption"].is_null() {
        return Err("that is encrypted".to_owned());
    } else if config["item_loader"].as_str().is_some_and(|loader| loader != "TokensLoader") {
        return Err(format!("for {}", config["item_loader"]));
    }
    let formats = &config["data_format"];
    Ok(match formats[0].as_str().filter(|_| formats[1].is_null()).unwrap_or_default() {
        "no_header_tensor:13" | "no_header_tensor:14" => Dtype::Int16,
        "no_header_numpy:5" | "no_header_tensor:20" => Dtype::Uint16,
        "no_header_numpy:2" | "no_header_tensor:15" | "no_header_tensor:16" => Dtype::Int32,
        "no_header_numpy:6" => Dtype::Uint32,
        "no_header_numpy:3" | "no_header_tensor:17" | "no_header_tensor:18" => Dtype::Int64,
        _ => return Err(format!("of {formats}")),
    })
}

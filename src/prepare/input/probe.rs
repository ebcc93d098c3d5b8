//! Reading each file's first record, so that a stray file fails now and not hours from now.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::file::{Input, SeekPoints};
use super::schema::Schema;
use super::{json, parquet};
use crate::base::message::warn_of;
use crate::base::progress::Heartbeat;
use crate::base::text::bad_line;
use crate::base::{Error, Result};
use crate::prepare::syntax::Syntax;
use crate::storage::{Access, Blob, Compression, Lines};

struct Probed {
    input: Input,
    /// That of its first record, if it has one.
    schema: Option<Schema>,
}

/// Gives the files, each once, and the schema that they share. There must be a file.
pub fn probe_all(
    files: &[PathBuf],
    field: Option<&str>,
    heartbeat: &Heartbeat,
) -> Result<(Vec<Input>, Schema)> {
    let all = heartbeat.map(files, |path| path.display().to_string(), |path| probe(path, field))?;
    let mut seen = HashSet::new();
    let (probed, repeated): (Vec<_>, Vec<_>) =
        all.into_iter().partition(|file| seen.insert(file.input.identity));
    let names = repeated.iter().map(|file| file.input.name());
    warn_of("named more than once, but read only once", names);

    let schema = shared_schema(&probed)?;
    let empty = probed.iter().filter(|file| file.schema.is_none());
    warn_of("inputs with no text", empty.map(|file| file.input.name()));

    let inputs: Vec<_> = probed.into_iter().map(|file| file.input).collect();
    if inputs.iter().any(|input| input.syntax != Syntax::PlainText) {
        let plain = inputs.iter().filter(|input| input.syntax == Syntax::PlainText);
        warn_of("read as plain text, unlike the other inputs", plain.map(Input::name));
    }
    Ok((inputs, schema))
}

fn shared_schema(files: &[Probed]) -> Result<Schema> {
    let mut with_text = files.iter().filter_map(|file| Some((&file.input, file.schema.as_ref()?)));
    let Some((first, schema)) = with_text.next() else {
        let problem = "there is no text in the input; check the path";
        return Err(Error::file(&files[0].input.path, problem));
    };
    if let Some((other, other_schema)) = with_text.find(|(_, other)| *other != schema) {
        return Err(Error::settings(format!(
            "{} holds {schema}, but {} holds {other_schema}; prepare them apart, or name a key \
             that both have with --field",
            first.name(),
            other.name()
        )));
    }
    Ok(schema.clone())
}

fn probe(path: &Path, field: Option<&str>) -> Result<Probed> {
    if path.to_str().is_none() {
        return Err(Error::file(path, "the name is not valid UTF-8; rename the file"));
    }
    let file = Blob::open(path, Access::Header)?;
    let head = file.head(4)?;
    let syntax = if head == parquet::MAGIC {
        Syntax::Parquet
    } else {
        Syntax::by_name(path).unwrap_or(Syntax::JsonLines)
    };
    let (seek_points, schema) = if syntax == Syntax::Parquet {
        parquet::probe(&file, field)?
    } else if Compression::of(&head).is_some() {
        (SeekPoints::OnlyTheStart, schema_of_first_line(path, syntax, field)?)
    } else {
        (SeekPoints::Anywhere, schema_of_first_line(path, syntax, field)?)
    };
    Ok(Probed { input: Input::new(&file, syntax, seek_points)?, schema })
}

fn schema_of_first_line(
    path: &Path,
    syntax: Syntax,
    field: Option<&str>,
) -> Result<Option<Schema>> {
    let mut lines = Lines::open(path)?;
    let Some((number, line)) = lines.next()? else { return Ok(None) };
    if syntax == Syntax::PlainText {
        return Ok(Some(Schema::text(field)));
    }
    let schema = json::keys(line).and_then(|keys| Schema::among(&keys, field));
    schema.map(Some).map_err(|problem| bad_line(path, number, problem))
}

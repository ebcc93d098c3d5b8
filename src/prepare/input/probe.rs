//! Reading each file's first record, so that a stray file fails now and not hours from now.

use std::collections::{BTreeSet, HashSet};
use std::io::Read;
use std::path::{Path, PathBuf};

use super::arrow_stream::{CONTINUATION, FILE_MAGIC};
use super::chunk::{LongRecordLock, Problem};
use super::file::{Input, SeekPoints};
use super::position::{LineCounter, Position};
use super::raw_records::{RecordReader, is_blank};
use super::schema::{Layout, Schema};
use super::schema_choice::{Found, SchemaChoice};
use super::text::unreadable;
use super::{arrow, json, parquet};
use crate::base::message::warn_of;
use crate::base::progress::Heartbeat;
use crate::base::{Error, ErrorKind, Result};
use crate::prepare::syntax::Syntax;
use crate::settings::{Settings, TextUnit};
use crate::storage::{Access, Blob, Compression, open_text};

/// The bytes of text from which a file's syntax and layout are judged.
const HEAD_LEN: u64 = 4096;

struct Probed {
    input: Input,
    contents: Contents,
}

#[derive(Default)]
struct Contents {
    /// That of its first usable record, if it has one.
    schema: Option<Schema>,
    /// All keys of that record.
    keys: Vec<String>,
    /// What is wrong with its first record, if none is usable.
    problem: Option<Error>,
    /// Whether it is read by lines, and looks as if it should not be.
    has_paragraphs: bool,
}

struct Prober<'a> {
    settings: &'a Settings,
    choice: SchemaChoice,
    heartbeat: &'a Heartbeat,
    long_records: LongRecordLock,
}

/// Gives the files, each once, and the schema that they share. There must be a file.
pub fn probe_all(
    files: &[PathBuf],
    settings: &Settings,
    heartbeat: &Heartbeat,
) -> Result<(Vec<Input>, Schema)> {
    let prober = Prober::new(settings, SchemaChoice::of(settings)?, heartbeat);
    let all = heartbeat.map(files, |path| path.display().to_string(), |path| prober.probe(path))?;
    let mut seen = HashSet::new();
    let (probed, repeated): (Vec<_>, Vec<_>) =
        all.into_iter().partition(|file| seen.insert(file.input.identity));
    warn_of_files("named more than once, but read only once", &repeated, |_| true);

    let schema = shared_schema(&probed)?;
    warn_of_files("inputs with no text", &probed, |file| file.contents.schema.is_none());
    let is_plain = |file: &Probed| file.input.syntax.is_plain();
    if !probed.iter().all(is_plain) {
        warn_of_files("read as plain text, unlike the other inputs", &probed, is_plain);
    }
    if settings.text_unit.is_none() {
        let what = "each line becomes a document, and its line break is dropped; to keep the \
                    paragraphs of these, give --text-unit paragraph or file";
        warn_of_files(what, &probed, |file| file.contents.has_paragraphs);
    }
    let keys: BTreeSet<_> = probed.iter().flat_map(|file| &file.contents.keys).collect();
    prober.choice.warn_of_surprises(&schema, keys.into_iter().map(String::as_str).collect());
    Ok((probed.into_iter().map(|file| file.input).collect(), schema))
}

/// Whether the file's records are tokenized already. What is wrong with it is for its reader to
/// say.
pub fn holds_tokens(path: &Path, settings: &Settings, heartbeat: &Heartbeat) -> Result<bool> {
    let probed = Prober::new(settings, SchemaChoice::of(settings)?, heartbeat).probe(path);
    let schema = probed.ok().and_then(|probed| probed.contents.schema);
    Ok(schema.is_some_and(|schema| schema.layout == Layout::Tokens))
}

pub fn probe_for_entries(path: &Path, most_bad: u64, heartbeat: &Heartbeat) -> Result<Input> {
    let settings = Settings { max_bad_records: most_bad, ..Settings::default() };
    let input = Prober::new(&settings, SchemaChoice::of_entries(), heartbeat).probe(path)?.input;
    if input.syntax.is_plain() {
        let problem = "this is plain text; for --as-records, expected JSON, Parquet or Arrow";
        return Err(Error::file(path, problem));
    }
    Ok(input)
}

fn warn_of_files(what: &str, files: &[Probed], is_meant: impl Fn(&Probed) -> bool) {
    warn_of(what, files.iter().filter(|file| is_meant(file)).map(|file| file.input.name()));
}

fn shared_schema(files: &[Probed]) -> Result<Schema> {
    let mut with_text =
        files.iter().filter_map(|file| Some((&file.input, file.contents.schema.as_ref()?)));
    let Some((first, schema)) = with_text.next() else {
        let problem = files.iter().find_map(|file| file.contents.problem.clone());
        let no_text = "there is no text in the input; check the path";
        return Err(problem.unwrap_or_else(|| Error::file(&files[0].input.path, no_text)));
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

impl<'a> Prober<'a> {
    fn new(settings: &'a Settings, choice: SchemaChoice, heartbeat: &'a Heartbeat) -> Self {
        Self { settings, choice, heartbeat, long_records: LongRecordLock::default() }
    }

    fn probe(&self, path: &Path) -> Result<Probed> {
        if path.to_str().is_none() {
            return Err(Error::file(path, "the name is not valid UTF-8; rename the file"));
        }
        let file = Blob::open(path, Access::Header)?;
        let magic = file.head(FILE_MAGIC.len() as u64)?;
        if magic.starts_with(parquet::MAGIC) || Syntax::by_name(path) == Some(Syntax::Parquet) {
            let table = parquet::probe(&file, &self.choice)?;
            let input = Input::new(&file, Syntax::Parquet, SeekPoints::RowGroups(table.groups))?;
            let contents =
                Contents { schema: table.schema, keys: table.names, ..Contents::default() };
            return Ok(Probed { input, contents });
        }
        let is_arrow = magic == FILE_MAGIC || magic.starts_with(&CONTINUATION);
        if is_arrow || Syntax::by_name(path) == Some(Syntax::Arrow) {
            let (keys, schema) = arrow::probe(&file, &self.choice)?;
            let input = Input::new(&file, Syntax::Arrow, SeekPoints::OnlyTheStart)?;
            let contents = Contents { schema: Some(schema), keys, ..Contents::default() };
            return Ok(Probed { input, contents });
        }

        let head = text_at_start(path)?;
        let syntax = match (Syntax::by_name(path), self.settings.text_unit) {
            (Some(Syntax::PlainText), Some(TextUnit::Paragraph)) => Syntax::Paragraphs,
            (Some(Syntax::PlainText), Some(TextUnit::File)) => Syntax::WholeText,
            (Some(Syntax::PlainText), _) => Syntax::PlainText,
            _ if json::begins_an_array(&head) => Syntax::JsonArray,
            _ => Syntax::JsonLines,
        };
        let is_by_lines = matches!(syntax, Syntax::JsonLines | Syntax::PlainText);
        let seek_points = if is_by_lines && Compression::of(&magic).is_none() {
            SeekPoints::Anywhere
        } else {
            SeekPoints::OnlyTheStart
        };
        let mut contents = self.first_usable_record(path, syntax)?;
        contents.has_paragraphs = syntax == Syntax::PlainText && has_paragraphs(&head);
        Ok(Probed { input: Input::new(&file, syntax, seek_points)?, contents })
    }

    /// It passes over no more bad records than the job may skip. They are counted later.
    fn first_usable_record(&self, path: &Path, syntax: Syntax) -> Result<Contents> {
        let mut reader = RecordReader::new(open_text(path)?, syntax, 0, &self.long_records);
        let mut usable = None;
        let mut first_problem = None;
        let mut bad_records = 0;
        loop {
            let records = reader.read(HEAD_LEN).map_err(|cause| unreadable(path, &cause))?;
            records.for_each_text(&mut |position, text| {
                if usable.is_some() {
                    return Ok(());
                }
                match text.and_then(|text| self.contents_of(text, syntax)) {
                    Ok(contents) => usable = Some(contents),
                    Err(Problem::Fatal(problem)) => {
                        return Err(self.error(path, position, &problem));
                    }
                    Err(Problem::Skippable(problem)) => {
                        bad_records += 1;
                        let first = first_problem
                            .get_or_insert_with(|| self.error(path, position, &problem));
                        if bad_records > self.settings.max_bad_records {
                            return Err(first.clone());
                        }
                    }
                }
                Ok(())
            })?;
            if usable.is_some() || records.is_last {
                return Ok(
                    usable.unwrap_or(Contents { problem: first_problem, ..Contents::default() })
                );
            }
            self.heartbeat.beat()?;
        }
    }

    fn contents_of(&self, record: &str, syntax: Syntax) -> Result<Contents, Problem> {
        if syntax.is_plain() {
            return Ok(Contents {
                schema: Some(self.choice.for_plain_text()),
                ..Contents::default()
            });
        }
        let keys = json::keys(record).map_err(|problem| {
            if syntax == Syntax::JsonArray {
                return json::in_array(problem, record);
            }
            Problem::Skippable(format!(
                "{problem}; expected a JSON object on each line, one JSON array of objects, or \
                 plain text in a file named *.txt"
            ))
        })?;
        let schema = self
            .choice
            .among(&Found { names: &keys, is_nested: &|key| json::is_nested(record, key) })
            .map_err(Problem::Skippable)?;
        Ok(Contents { schema: Some(schema), keys, ..Contents::default() })
    }

    fn error(&self, path: &Path, position: Position, problem: &str) -> Error {
        match LineCounter::new(path).describe(position, self.heartbeat) {
            Ok(place) => Error::new(ErrorKind::File, problem).context(place),
            Err(error) => error,
        }
    }
}

fn text_at_start(path: &Path) -> Result<String> {
    let mut head = Vec::new();
    let read = open_text(path)?.take(HEAD_LEN).read_to_end(&mut head);
    read.map_err(|cause| unreadable(path, &cause))?;
    Ok(String::from_utf8_lossy(&head).into_owned())
}

/// Whether some lines follow each other, and a blank one parts others.
fn has_paragraphs(text: &str) -> bool {
    let blanks: Vec<_> = text.trim().lines().map(is_blank).collect();
    blanks.contains(&true) && blanks.windows(2).any(|pair| pair == [false, false])
}

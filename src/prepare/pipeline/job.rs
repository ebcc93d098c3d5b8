//! All that decides the output's bytes, as rank 0 finds it.

use std::collections::HashSet;
use std::path::PathBuf;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_128;

use super::input::Input;
use super::origin::{self, Origin};
use super::shape::Shape;
use super::stream::Stream;
use crate::base::message::warn_of;
use crate::base::progress::Heartbeat;
use crate::base::threads::thread_pool;
use crate::base::{Error, Result};
use crate::discovery;
use crate::prepare::syntax::{self, Syntax};
use crate::prepare::{Inputs, is_input};
use crate::settings::Settings;

/// Raise this when the same request would give other bytes, so that caches are not mistaken.
const REVISION: u32 = 1;
/// Enough to hide the latency of a network file system.
const SURVEY_THREADS: usize = 16;

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub inputs: Vec<Input>,
    pub shape: Shape,
    pub tokenizer: String,
    /// Large, so it stays with rank 0 unless there turns out to be work.
    #[serde(skip)]
    pub tokenizer_json: String,
    tokenizer_hash: u128,
    pub bos_token: Option<u32>,
    pub eod_token: Option<Eod>,
}

#[derive(Serialize, Deserialize)]
pub enum Eod {
    Given(u32),
    /// The tokenizer's own, by its text if the tokenizer's configuration has that.
    Own(Option<String>),
}

impl Job {
    pub fn survey(settings: &Settings, inputs: Inputs, heartbeat: &Heartbeat) -> Result<Self> {
        let tokenizer = origin::name_in(settings)?.to_owned();
        let (inputs, shape) = survey_inputs(&list(inputs, heartbeat)?, settings, heartbeat)?;
        let origin = Origin::of(&tokenizer, settings)?;
        let tokenizer_json = origin.tokenizer_json(heartbeat)?;
        let eod_token = match settings.eod_token {
            _ if !settings.append_eod => None,
            Some(token) => Some(Eod::Given(token)),
            None => Some(Eod::Own(origin.end_token(heartbeat)?)),
        };
        let (tokenizer_hash, bos_token) =
            (XxHash3_128::oneshot(tokenizer_json.as_bytes()), settings.bos_token);
        Ok(Self { inputs, shape, tokenizer, tokenizer_json, tokenizer_hash, bos_token, eod_token })
    }

    /// The same for two jobs only if their outputs are.
    pub fn key(&self) -> String {
        let inputs: Vec<_> = self.inputs.iter().map(|input| input.identity).collect();
        format!("{:032x}", hash_of(&(self.recipe(), inputs)))
    }

    /// The output's name in a cache.
    pub fn name(&self) -> String {
        let first = self.inputs[0].path.file_name().unwrap_or_default().to_string_lossy();
        let hint: String = first.chars().take_while(|&it| it != '.').take(40).collect();
        format!("{hint}-{}", self.key())
    }

    pub fn input_bytes(&self) -> u64 {
        self.inputs.iter().map(|input| input.len).sum()
    }

    /// The text in a piece. A small job still has pieces for many threads, and a huge one has no
    /// more than every rank can keep a list of. As a power of two it seldom changes with one input.
    pub fn piece_len(&self) -> u64 {
        let all = self.input_bytes().next_power_of_two();
        (all >> 6).clamp(16 << 10, 2 << 20).max(all >> 18).min(64 << 20)
    }

    /// In the order of the output.
    pub fn streams(&self) -> Vec<Stream<'_>> {
        let (recipe, piece_len) = (self.recipe(), self.piece_len());
        self.inputs.iter().flat_map(|input| Stream::all_of(input, recipe, piece_len)).collect()
    }

    /// Finds an input that has been written to since the survey.
    pub fn check_dates(&self, heartbeat: &Heartbeat) -> Result<()> {
        let check = |input: &Input| heartbeat.on(input.name(), || input.check_date());
        self.inputs.iter().try_for_each(|input| check(input).and(heartbeat.beat()))
    }

    fn recipe(&self) -> u128 {
        hash_of(&(REVISION, self.tokenizer_hash, &self.shape, self.bos_token, &self.eod_token))
    }
}

pub fn hash_of(value: &impl Serialize) -> u128 {
    XxHash3_128::oneshot(&serde_json::to_vec(value).expect("plain data"))
}

fn list(inputs: Inputs, heartbeat: &Heartbeat) -> Result<Vec<PathBuf>> {
    let files = match inputs {
        Inputs::Listed(files) => files,
        Inputs::Named(names) => heartbeat.on("--input".into(), || {
            discovery::Finder { lookup: &Default::default(), heartbeat }.files(
                &names,
                is_input,
                syntax::EXPECTED,
            )
        })?,
    };
    if files.is_empty() {
        return Err(Error::settings("there is nothing to prepare; give --input"));
    }
    Ok(files)
}

/// Reads each file's first record, so that a stray file fails now and not hours from now.
fn survey_inputs(
    files: &[PathBuf],
    settings: &Settings,
    heartbeat: &Heartbeat,
) -> Result<(Vec<Input>, Shape)> {
    let survey = |path: &PathBuf| {
        heartbeat.beat()?;
        heartbeat.on(path.display().to_string(), || Input::survey(path, settings.field.as_deref()))
    };
    let pool = thread_pool(files.len().min(SURVEY_THREADS))?;
    let surveyed: Vec<_> = pool.install(|| files.par_iter().map(survey).collect());
    let (surveyed, mut seen) = (surveyed.into_iter().collect::<Result<Vec<_>>>()?, HashSet::new());
    let (once, again): (Vec<_>, Vec<_>) =
        surveyed.into_iter().partition(|(input, _)| seen.insert(input.identity));
    warn_of("named more than once, but read only once", again.iter().map(|it| it.0.name()));
    let (inputs, shapes): (Vec<_>, Vec<_>) = once.into_iter().unzip();

    let all = || inputs.iter().zip(&shapes);
    let mut shaped = all().filter_map(|(input, shape)| Some((input, shape.as_ref()?)));
    let Some((first, shape)) = shaped.next() else {
        return Err(Error::file(&files[0], "there is no text in the input; check the path"));
    };
    if let Some((other, other_shape)) = shaped.find(|(_, other)| *other != shape) {
        return Err(Error::settings(format!(
            "{} holds {shape}, but {} holds {other_shape}; prepare them apart, or name a key that \
             both have with --field",
            first.name(),
            other.name()
        )));
    }
    warn_of("inputs with no text", all().filter(|it| it.1.is_none()).map(|it| it.0.name()));
    if inputs.iter().any(|input| input.syntax != Syntax::PlainText) {
        let plain = inputs.iter().filter(|input| input.syntax == Syntax::PlainText);
        warn_of("read as plain text, unlike the other inputs", plain.map(Input::name));
    }
    let shape = shape.clone();
    Ok((inputs, shape))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Under other keys, what a release has prepared, or begun to, would not be recognised.
    #[test]
    fn a_job_and_its_streams_keep_their_released_keys() {
        let job = r#"{
            "inputs": [{
                "path": "/data/web.jsonl", "len": 20000, "syntax": "JsonLines",
                "entries": "Anywhere", "identity": 7, "sample_hash": 8, "modified": [9, 10]
            }],
            "shape": {"keys": ["text"]}, "tokenizer": "words.json", "tokenizer_hash": 11,
            "bos_token": 1, "eod_token": {"Own": "</s>"}
        }"#;
        let job: Job = serde_json::from_str(job).unwrap();
        let streams: Vec<_> = job.streams().iter().map(|stream| stream.key).collect();
        assert_eq!(job.name(), "web-1118ba639e775171730eaba7ff0b65d2");
        assert_eq!(streams, [18_393_282_494_625_415_350, 17_494_573_610_729_699_625]);
    }
}

//! `find --tokens` and `find --text`: which documents hold a phrase, as a list for `--exclude`.

use std::path::PathBuf;
use std::time::Instant;

use indicatif::HumanBytes;
use pretrain_loader::comm::{self, Comm, SharedSetting};
use pretrain_loader::prepare::Tokenizer;
use pretrain_loader::{Phrase, Preview, Result, printable};
use serde::Serialize;

use crate::cli::Invocation;
use crate::errors::bad_settings;
use crate::find::{PASSES_BY_DEFAULT, steps_that_train_on};
use crate::launch::open_preview;
use crate::output::{self, count, si};
use crate::progress::Progress;

const STEPS_PRINTED: usize = 10;
const DOCUMENTS_AT_ONCE: usize = 1 << 16;

#[derive(Serialize)]
struct Answer {
    documents: Vec<Holder>,
    /// That of the checkpoint.
    saved_step: Option<u64>,
    bytes: u64,
    seconds: f64,
}

#[derive(Serialize)]
struct Holder {
    source: String,
    document: u64,
    file: PathBuf,
    is_training_data: bool,
    steps: Vec<u64>,
    is_complete: bool,
}

/// Every rank must call this.
pub fn search(mut call: Invocation, comm: &dyn Comm) -> Result<()> {
    let options = &call.options;
    let question = format!("{:?}", (&options.tokens, &options.text, &options.source));
    comm::agree(comm, &[SharedSetting::new("--tokens, --text and --source", question)])?;
    let phrase = comm::settle(comm, phrase_of(&call))?;
    let opened = open_preview(&mut call, |settings| Preview::on_ranks(settings, comm));
    let (mut preview, state) = comm::settle(comm, opened)?;

    let started = Instant::now();
    let mut bytes = 0;
    let mut progress = None;
    let found = preview.search(phrase, call.options.source.as_deref(), comm, |done, total| {
        let start = || Progress::new("MiB", "bytes", 0, total >> 20, comm);
        progress.get_or_insert_with(start).update(done >> 20, done);
        bytes = done;
    })?;
    drop(progress);
    let seconds = started.elapsed().as_secs_f64();
    // The others need not wait for the steps to be found, which may take longer than the timeout.
    if comm.rank() > 0 {
        return Ok(());
    }

    let found: Vec<_> = found.into_iter().map(|(name, number)| (name.to_owned(), number)).collect();
    let most_passes = call.options.max_passes.unwrap_or(PASSES_BY_DEFAULT);
    let documents = holders(&mut preview, &found, most_passes)?;
    let rate = si(bytes as f64 / seconds);
    log::info!(
        "searched {} at {rate}bytes/s: {}",
        HumanBytes(bytes),
        count(found.len(), "document")
    );
    let answer = Answer { documents, saved_step: state.map(|state| state.step()), bytes, seconds };
    if call.options.json {
        return output::print(output::json(&answer));
    }
    for holder in &answer.documents {
        if !output::print_to_reader(holder.line(answer.saved_step))? {
            break;
        }
    }
    Ok(())
}

fn phrase_of(call: &Invocation) -> Result<Phrase> {
    if let Some(text) = &call.options.text {
        if call.settings.tokenizer.is_none() {
            return Err(bad_settings("--text needs the data's tokenizer; give --tokenizer"));
        }
        return Phrase::of_text(text, Tokenizer::open(&call.settings)?);
    }
    let words = call.options.tokens.iter().flat_map(|list| list.split([',', ' ']));
    let id_of = |word: &str| {
        let problem = format!("--tokens has {word:.40?}; give token ids, such as 464,2068,7586");
        word.parse().map_err(|_| bad_settings(problem))
    };
    let ids = words.filter(|word| !word.is_empty()).map(id_of).collect::<Result<Vec<_>>>()?;
    Phrase::of_tokens(&ids)
}

fn holders(
    preview: &mut Preview,
    found: &[(String, u64)],
    most_passes: u64,
) -> Result<Vec<Holder>> {
    let mut holders = Vec::new();
    for own in found.chunk_by(|a, b| a.0 == b.0).flat_map(|own| own.chunks(DOCUMENTS_AT_ONCE)) {
        let source = &own[0].0;
        let numbers: Vec<_> = own.iter().map(|(_, number)| *number).collect();
        let places = preview.find_all(Some(source), &numbers, most_passes)?;
        holders.extend(numbers.into_iter().zip(places).map(|(document, place)| Holder {
            source: source.clone(),
            document,
            steps: steps_that_train_on(&place),
            file: place.file,
            is_training_data: place.is_training_data,
            is_complete: place.is_complete,
        }));
    }
    Ok(holders)
}

impl Holder {
    fn line(&self, saved_step: Option<u64>) -> String {
        let note = match saved_step {
            _ if !self.is_training_data => "held out of training".to_owned(),
            None => format!("in {}", list_of(&self.steps)),
            Some(saved) => {
                let (past, future) =
                    self.steps.split_at(self.steps.partition_point(|&n| n < saved));
                format!("trained on in {}; to come in {}", list_of(past), list_of(future))
            }
        };
        let limit = if self.is_complete { "" } else { ", within --max-passes" };
        format!("{} {}  # {note}{limit}", printable(&self.source), self.document)
    }
}

fn list_of(steps: &[u64]) -> String {
    let first: Vec<_> = steps.iter().take(STEPS_PRINTED).map(u64::to_string).collect();
    match steps.len() {
        0 => "no step".to_owned(),
        1 => format!("step {}", first[0]),
        2..=STEPS_PRINTED => format!("steps {}", first.join(", ")),
        all => format!("steps {} and {} more", first.join(", "), all - STEPS_PRINTED),
    }
}

//! Joining the parts into the output's files. Each part's place in every file follows from the
//! counts of those before it, so all threads of all ranks write at once.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use rayon::prelude::*;

use super::Launch;
use super::journal::{Body, Counts, Stored};
use super::output::OutputFormat;
use crate::base::progress::Heartbeat;
use crate::base::tokens::Dtype;
use crate::base::{Error, Result};
use crate::prepare::provenance::{self, Provenance};

/// A thread syncs after this many, so that no sync takes long and the disk works all along.
const PARTS_BETWEEN_SYNCS: usize = 16;
const MEGATRON_HEADER_LEN: u64 = 34;

/// Bytes for the file with a suffix, at an offset.
type Write<'a> = &'a mut dyn FnMut(&str, u64, &[u8]) -> io::Result<()>;

#[derive(Default)]
pub struct Drafts {
    /// Each with the counts of all before it.
    parts: Vec<(Stored, Counts)>,
    pub all: Counts,
}

impl Drafts {
    pub fn new(parts: Vec<Stored>) -> Self {
        let mut drafts = Self::default();
        for part in parts {
            drafts.parts.push((part, drafts.all));
            drafts.all = drafts.all + part.counts;
        }
        drafts
    }

    /// For one rank. The files get their full size now, so that no host's write extends them.
    pub fn create(&self, launch: &Launch) -> Result<()> {
        let Counts { documents, sequences, tokens } = self.all;
        if tokens == 0 {
            let problem = "no text in the input gives a token; check the path and --field";
            return Err(Error::file(&launch.job.inputs[0].path, problem));
        }
        let provenance = self.provenance(launch);
        let (width, json) = (provenance.dtype.width(), serde_json::to_string_pretty(&provenance));
        let whole = |suffix, text: String| (suffix, text.len() as u64, text.into_bytes());
        let mut files = vec![whole(provenance::SUFFIX, json.expect("plain data") + "\n")];
        match launch.output.format {
            OutputFormat::Megatron => {
                let len = MEGATRON_HEADER_LEN + 12 * sequences + 8 * (documents + 1);
                files.push((".idx", len, megatron_header(provenance.dtype, self.all)));
                files.push((".bin", tokens * width, Vec::new()));
            }
            OutputFormat::Datatrove => files.extend([
                whole(".ds.metadata", datatrove_metadata(&provenance)),
                (".ds.index", 8 * documents, Vec::new()),
                (".ds.loss", tokens, Vec::new()),
                (".ds", tokens * width, Vec::new()),
            ]),
        }
        let create = |(suffix, len, head): (&str, u64, Vec<u8>)| {
            let file = File::create_new(launch.workshop.draft(suffix))?;
            file.set_len(len).and_then(|()| file.write_all_at(&head, 0))?;
            file.sync_all()
        };
        files.into_iter().try_for_each(create).map_err(|it| launch.workshop.cannot_write(&it))
    }

    /// Copies this rank's share of the parts.
    pub fn fill(&self, launch: &Launch, heartbeat: &Heartbeat) -> Result<()> {
        let cut = |place| self.parts.len() * place / launch.folder_group.size;
        let own = &self.parts[cut(launch.folder_group.place)..cut(launch.folder_group.place + 1)];
        let copy = |body: &mut Body, run| self.copy(run, body, launch, heartbeat);
        let runs = own.par_chunks(PARTS_BETWEEN_SYNCS);
        let copy_all = || launch.pool.install(|| runs.try_for_each_init(Body::default, copy));
        heartbeat.on(launch.workshop.name(), copy_all)
    }

    fn copy(
        &self,
        run: &[(Stored, Counts)],
        body: &mut Body,
        launch: &Launch,
        heartbeat: &Heartbeat,
    ) -> Result<()> {
        let Launch { workshop, output, encoder, .. } = launch;
        let failed = |cause| workshop.cannot_write(&cause);
        let suffixes = output.format.suffixes();
        // Write-only, or an NFS client might send back whole pages, with stale parts of others'.
        let open = |suffix: &&str| File::options().write(true).open(workshop.draft(suffix));
        let files: Vec<_> = suffixes.iter().map(open).collect::<io::Result<_>>().map_err(failed)?;
        let write: Write<'_> = &mut |suffix, offset, bytes| {
            let place = suffixes.iter().position(|it| *it == suffix).expect("one of the format's");
            files[place].write_all_at(bytes, offset)
        };
        for (part, before) in run {
            workshop.read(part, body)?;
            let written = match output.format {
                OutputFormat::Megatron => {
                    write_megatron(body, encoder.dtype, *before, self.all, write)
                }
                OutputFormat::Datatrove => write_datatrove(body, encoder.dtype, *before, write),
            };
            written.map_err(failed)?;
            heartbeat.advance(body.tokens.len() as u64)?;
        }
        files.iter().try_for_each(File::sync_data).map_err(failed)
    }

    fn provenance(&self, Launch { job, encoder, output, .. }: &Launch) -> Provenance {
        Provenance {
            version: provenance::VERSION,
            tokenizer: job.tokenizer.clone(),
            tokenizer_fingerprint: format!("{:016x}", encoder.tokenizer.fingerprint),
            vocab_size: encoder.tokenizer.vocab_size,
            bos_token: encoder.bos_token,
            eod_token: encoder.eod_token,
            fields: job.shape.keys.clone(),
            dtype: encoder.dtype,
            tokens: self.all.tokens,
            documents: self.all.documents,
            empty_documents: self.all.documents - self.all.sequences,
            made_from: output.key.clone(),
        }
    }
}

fn megatron_header(dtype: Dtype, all: Counts) -> Vec<u8> {
    let code = if dtype == Dtype::Uint16 { 8 } else { 4 };
    let [version, sequences, edges] = [1, all.sequences, all.documents + 1].map(u64::to_le_bytes);
    [&b"MMIDIDX\0\0"[..], &version, &[code], &sequences, &edges].concat()
}

/// A document is one sequence, or none if it is empty.
fn write_megatron(
    body: &Body,
    dtype: Dtype,
    before: Counts,
    all: Counts,
    write: Write<'_>,
) -> io::Result<()> {
    let (mut lengths, mut starts, mut edges) = (Vec::new(), Vec::new(), Vec::new());
    let Counts { mut sequences, mut tokens, .. } = before;
    for len in body.lengths() {
        if len > 0 {
            lengths.extend((len as i32).to_le_bytes());
            starts.extend((tokens * dtype.width()).to_le_bytes());
            (sequences, tokens) = (sequences + 1, tokens + len);
        }
        edges.extend(sequences.to_le_bytes());
    }
    write(".idx", MEGATRON_HEADER_LEN + 4 * before.sequences, &lengths)?;
    write(".idx", MEGATRON_HEADER_LEN + 4 * all.sequences + 8 * before.sequences, &starts)?;
    write(".idx", MEGATRON_HEADER_LEN + 12 * all.sequences + 8 * (before.documents + 1), &edges)?;
    write(".bin", before.tokens * dtype.width(), &body.tokens)
}

fn write_datatrove(body: &Body, dtype: Dtype, before: Counts, write: Write<'_>) -> io::Result<()> {
    let ends = body.lengths().scan(before.tokens, |end, len| {
        *end += len;
        Some(end.to_le_bytes())
    });
    write(".ds.index", 8 * before.documents, ends.collect::<Vec<_>>().as_flattened())?;
    write(".ds.loss", before.tokens, &body.mask)?;
    write(".ds", before.tokens * dtype.width(), &body.tokens)
}

/// Its last line is for people, in datatrove's style: `10.6 kT`.
fn datatrove_metadata(Provenance { tokenizer, dtype, tokens, .. }: &Provenance) -> String {
    let thousands = (tokens.ilog10() / 3).min(4);
    let scaled = *tokens as f64 / 1000_f64.powi(thousands as i32);
    let decimals = 2_usize.saturating_sub(scaled.log10() as usize);
    let prefix = ["", "k", "M", "G", "T"][thousands as usize];
    format!("{tokenizer}|{}\n{tokens}\n{scaled:.decimals$} {prefix}T", dtype.width())
}

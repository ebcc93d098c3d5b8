//! Every setting of the loader, declared once for Rust callers, flags, plan files and Python.
//!
//! The comment on a field is also its flag's line in `--help`, and its row in
//! `docs/reference/settings.md`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;
use smart_default::SmartDefault;

use super::choices::{
    Balance, Fetch, Io, Order, OutputDtype, Packing, SplitBy, TextUnit, TooLong, TrainOn,
};
use super::data_path::{DataPath, one_or_many};
use super::key_names::KeyNames;
use super::seed::Seed;
use super::split::Split;
use super::step_set::StepSet;
use super::tables::{SourceSettings, Stage};
use crate::base::tokens::Dtype;

#[cfg(feature = "cli")]
const DATA: &str = "Data";
#[cfg(feature = "cli")]
const RECORDS: &str = "Records";
#[cfg(feature = "cli")]
const TEXT: &str = "Text and conversations";
#[cfg(feature = "cli")]
const PLAN: &str = "What each step holds";
#[cfg(feature = "cli")]
const DOCUMENTS: &str = "Documents";
#[cfg(feature = "cli")]
const LAYOUT: &str = "Who reads it, and how";
#[cfg(feature = "cli")]
const STORES: &str = "Object stores";

/// How a [`Loader`](crate::Loader) is set up. Start from [`Settings::default`] or
/// [`Settings::from_file`], and assign fields.
///
/// Each field is also a flag of the binary (`seq_length` is `--seq-length`), which is how error
/// messages spell it, and a key of a plan file.
#[derive(Clone, Debug, SmartDefault, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::Args), command(about = None, long_about = None))]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Settings {
    /// Token files, prefixes, folders, globs or brace ranges, as paths or URLs, read as one stream;
    /// or a mixture of such sources, as WEIGHT PATH WEIGHT PATH...
    #[cfg_attr(feature = "cli", arg(long, value_name = "PATH", help_heading = DATA))]
    #[cfg_attr(feature = "cli", arg(num_args = 1..))]
    #[serde(deserialize_with = "one_or_many")]
    pub data_path: Vec<DataPath>,

    /// Instead of `data_path`: the sources of a mixture, by name.
    #[cfg_attr(feature = "cli", arg(skip))]
    pub source: BTreeMap<String, SourceSettings>,

    /// Changes of weights, of the global batch size and of the length in the course of the run.
    #[cfg_attr(feature = "cli", arg(skip))]
    pub stage: Vec<Stage>,

    /// Instead of --data-path, as in Megatron: data that is all for training, with no --split
    #[cfg_attr(feature = "cli", arg(long, value_name = "PATH", help_heading = DATA))]
    #[cfg_attr(feature = "cli", arg(num_args = 1..))]
    #[serde(deserialize_with = "one_or_many")]
    pub train_data_path: Vec<DataPath>,

    /// Instead of --data-path, as in Megatron: a file that holds its weights and paths
    #[cfg_attr(feature = "cli", arg(long, value_name = "FILE", help_heading = DATA))]
    pub data_args_path: Option<PathBuf>,

    /// Instead of --data-path and --valid-data-path, as in Megatron: a JSON file with the keys
    /// "train" and "valid"
    #[cfg_attr(feature = "cli", arg(long, value_name = "FILE", help_heading = DATA))]
    pub per_split_data_args_path: Option<PathBuf>,

    /// Validation data, named as --data-path is
    #[cfg_attr(feature = "cli", arg(long, value_name = "PATH", help_heading = DATA))]
    #[cfg_attr(feature = "cli", arg(num_args = 1..))]
    #[serde(deserialize_with = "one_or_many")]
    pub valid_data_path: Vec<DataPath>,

    /// Cut each shard into training, validation and held-out parts, such as 99,1 or 969,30,1
    #[cfg_attr(feature = "cli", arg(long, value_name = "PARTS", help_heading = DATA))]
    pub split: Option<Split>,

    /// Which documents --split holds out
    #[default(SplitBy::Position)]
    #[cfg_attr(feature = "cli", arg(long, value_enum, value_name = "WAY", help_heading = DATA))]
    #[cfg_attr(feature = "cli", arg(default_value_t = Settings::default().split_by))]
    pub split_by: SplitBy,

    /// The token type of files that do not record it
    #[cfg_attr(feature = "cli", arg(long, value_name = "TYPE", help_heading = DATA))]
    pub dtype: Option<Dtype>,

    /// The manifests of NeMo tars, named as --data-path is; the tars then give records, not tokens
    #[cfg_attr(feature = "cli", arg(long, value_name = "PATH", help_heading = RECORDS))]
    #[cfg_attr(feature = "cli", arg(num_args = 1..))]
    #[serde(deserialize_with = "one_or_many")]
    pub manifest: Vec<DataPath>,

    /// The manifests of the tars in --valid-data-path
    #[cfg_attr(feature = "cli", arg(long, value_name = "PATH", help_heading = RECORDS))]
    #[cfg_attr(feature = "cli", arg(num_args = 1..))]
    #[serde(deserialize_with = "one_or_many")]
    pub valid_manifest: Vec<DataPath>,

    /// Leave out, and count, the members of a tar that no line of its manifest names
    #[cfg_attr(feature = "cli", arg(long, help_heading = RECORDS))]
    pub skip_missing_manifest_entries: bool,

    /// Leave out, and count, the records whose "duration" is under this many seconds
    #[cfg_attr(feature = "cli", arg(long, value_name = "S", help_heading = RECORDS))]
    pub min_duration: Option<f64>,

    /// Leave out, and count, the records whose "duration" is over this many seconds
    #[cfg_attr(feature = "cli", arg(long, value_name = "S", help_heading = RECORDS))]
    pub max_duration: Option<f64>,

    /// The tar member or MDS column that holds the tokens, or the key that holds the text
    #[cfg_attr(feature = "cli", arg(long, value_name = "NAME", help_heading = DATA))]
    pub field: Option<String>,

    /// Where fetched shards, tokenized text and indexes are kept (unless set, in the user's cache)
    #[cfg_attr(feature = "cli", arg(long, value_name = "DIR", help_heading = DATA))]
    pub cache_dir: Option<PathBuf>,

    /// A tokenizer.json, a folder with one, or a name on the Hugging Face hub
    #[cfg_attr(feature = "cli", arg(long, value_name = "NAME", help_heading = TEXT))]
    pub tokenizer: Option<String>,

    /// End each document with the tokenizer's end token, or with --eod-token
    #[cfg_attr(feature = "cli", arg(long, help_heading = TEXT))]
    pub append_eod: bool,

    /// What a document of a .txt file is (unless set, a line)
    #[cfg_attr(feature = "cli", arg(long, value_enum, value_name = "UNIT", help_heading = TEXT))]
    pub text_unit: Option<TextUnit>,

    /// Skip up to N unusable records in all, with a warning that names file and line
    #[cfg_attr(feature = "cli", arg(long, value_name = "N", default_value_t = 0, help_heading = TEXT))]
    pub max_bad_records: u64,

    /// A file with the Jinja template that renders conversations (unless set, the tokenizer's own)
    #[cfg_attr(feature = "cli", arg(long, value_name = "FILE", help_heading = TEXT))]
    pub chat_template: Option<PathBuf>,

    /// Which turns of a conversation are targets (unless set, the assistant's)
    #[cfg_attr(feature = "cli", arg(long, value_enum, value_name = "TURNS", help_heading = TEXT))]
    pub train_on: Option<TrainOn>,

    /// The data's own names for the keys that are expected, such as prompt=question,response=answer
    #[cfg_attr(feature = "cli", arg(long, value_name = "KEY=NAME,...", help_heading = TEXT))]
    pub keys: Option<KeyNames>,

    /// Give each line or row of JSON, Parquet or Arrow data as a record, and tokenize nothing
    #[cfg_attr(feature = "cli", arg(long, help_heading = RECORDS))]
    pub as_records: bool,

    /// Accept data that was prepared with different tokenizers or settings
    #[cfg_attr(feature = "cli", arg(long, help_heading = TEXT))]
    pub allow_mixed_tokenizers: bool,

    /// Make any token outside 0..V an error
    #[cfg_attr(feature = "cli", arg(long, value_name = "V", help_heading = DATA))]
    pub vocab_size: Option<u64>,

    /// Input tokens in a sample; at most 2^26
    #[default(2048)]
    #[cfg_attr(feature = "cli", arg(long, value_name = "L", help_heading = PLAN))]
    #[cfg_attr(feature = "cli", arg(default_value_t = Settings::default().seq_length))]
    pub seq_length: usize,

    /// Samples in a step, over all ranks; at most 2^30
    #[default(64)]
    #[cfg_attr(feature = "cli", arg(long, value_name = "G", help_heading = PLAN))]
    #[cfg_attr(feature = "cli", arg(default_value_t = Settings::default().global_batch_size))]
    pub global_batch_size: u64,

    /// A whole number, or "random". Rank 0's is used by all, logged and saved
    #[default(Seed::Fixed(1234))]
    #[cfg_attr(feature = "cli", arg(long, value_name = "N|random", help_heading = PLAN))]
    #[cfg_attr(feature = "cli", arg(default_value_t = Settings::default().seed))]
    pub seed: Seed,

    /// The order of the samples in each pass over the data
    #[default(Order::Shuffle)]
    #[cfg_attr(feature = "cli", arg(long, value_enum, help_heading = PLAN))]
    #[cfg_attr(feature = "cli", arg(default_value_t = Settings::default().order))]
    pub order: Order,

    /// How tokens are cut into samples
    #[default(Packing::Windows)]
    #[cfg_attr(feature = "cli", arg(long, value_enum, help_heading = PLAN))]
    #[cfg_attr(feature = "cli", arg(default_value_t = Settings::default().packing))]
    pub packing: Packing,

    /// Passes over the data, each reshuffled and cut into whole steps (1 if no length is set)
    #[cfg_attr(feature = "cli", arg(long, value_name = "E", help_heading = PLAN))]
    pub epochs: Option<u64>,

    /// End each epoch with a padded step instead of leaving samples over
    #[cfg_attr(feature = "cli", arg(long, help_heading = PLAN))]
    pub no_drop_last: bool,

    /// Instead of epochs: N steps of one unbroken stream. 0 only validates
    #[cfg_attr(feature = "cli", arg(long, value_name = "N", help_heading = PLAN))]
    pub train_iters: Option<u64>,

    /// Under --order megatron, instead of --train-iters: the samples in the run
    #[cfg_attr(feature = "cli", arg(long, value_name = "N", help_heading = PLAN))]
    pub train_samples: Option<u64>,

    /// Under --order megatron, instead of --start-step: the samples already used
    #[cfg_attr(feature = "cli", arg(long, value_name = "N", help_heading = PLAN))]
    pub consumed_samples: Option<u64>,

    /// Under --order megatron: how much more than its share a blend asks of each source (unless
    /// set, 0.005)
    #[cfg_attr(feature = "cli", arg(long, value_name = "F", help_heading = PLAN))]
    pub mid_level_dataset_surplus: Option<f64>,

    /// Multiply each source's weight by its training tokens to this power, from -8 to 8; 1 weighs
    /// by size
    #[cfg_attr(feature = "cli", arg(long, value_name = "A", default_value_t = 0.0, help_heading = PLAN))]
    pub size_exponent: f64,

    /// Retire a source once it has given E passes; the others then share its weight
    #[cfg_attr(feature = "cli", arg(long, value_name = "E", help_heading = PLAN))]
    pub max_epochs: Option<f64>,

    /// Steps to leave out, such as 5-7,20; later ones keep their numbers
    #[cfg_attr(feature = "cli", arg(long, value_name = "STEPS", help_heading = PLAN))]
    #[cfg_attr(feature = "cli", arg(default_value_t, hide_default_value = true))]
    pub skip_steps: StepSet,

    /// Begin at this step
    #[default(0)]
    #[cfg_attr(feature = "cli", arg(long, value_name = "N", help_heading = PLAN))]
    #[cfg_attr(feature = "cli", arg(default_value_t = Settings::default().start_step))]
    pub start_step: u64,

    /// Stop before this step
    #[cfg_attr(feature = "cli", arg(long, value_name = "N", help_heading = PLAN))]
    pub stop_step: Option<u64>,

    /// Validate on a fixed, seeded subset of at most N samples of each source
    #[cfg_attr(feature = "cli", arg(long, value_name = "N", help_heading = PLAN))]
    pub eval_samples: Option<u64>,

    /// Restart position ids, and attention, at each document
    #[cfg_attr(feature = "cli", arg(long, help_heading = DOCUMENTS))]
    pub reset_position_ids: bool,

    /// Mask the labels that begin a document
    #[cfg_attr(feature = "cli", arg(long, help_heading = DOCUMENTS))]
    pub eod_mask_loss: bool,

    /// The token that ends a document; without this or --bos-token, the index says where they end
    #[cfg_attr(feature = "cli", arg(long, value_name = "ID", help_heading = DOCUMENTS))]
    pub eod_token: Option<u32>,

    /// The token that begins a document
    #[cfg_attr(feature = "cli", arg(long, value_name = "ID", help_heading = DOCUMENTS))]
    pub bos_token: Option<u32>,

    /// Keep each run of K documents side by side in one micro-batch
    #[default(1)]
    #[cfg_attr(feature = "cli", arg(long, value_name = "K", help_heading = DOCUMENTS))]
    #[cfg_attr(feature = "cli", arg(default_value_t = Settings::default().group_size))]
    pub group_size: u64,

    /// Under --packing documents: what becomes of a document that is longer than a row
    #[default(TooLong::Truncate)]
    #[cfg_attr(feature = "cli", arg(long, value_enum, value_name = "WAY", help_heading = DOCUMENTS))]
    #[cfg_attr(feature = "cli", arg(default_value_t = Settings::default().too_long))]
    pub too_long: TooLong,

    /// A file of lines SOURCE DOCUMENT. Those documents' inputs become 0, and they have no targets
    #[cfg_attr(feature = "cli", arg(long, value_name = "FILE", help_heading = DOCUMENTS))]
    pub exclude: Option<PathBuf>,

    /// Give no targets to a training row in which a run of 1 to 13 tokens comes 32 times on end
    #[cfg_attr(feature = "cli", arg(long, help_heading = DOCUMENTS))]
    pub mask_repeats: bool,

    /// Deal each step to the ranks by this cost
    #[cfg_attr(feature = "cli", arg(long, value_enum, help_heading = DOCUMENTS))]
    pub balance: Option<Balance>,

    /// Rows in a micro-batch; at most 2^20, and at most 2^28 tokens in all
    #[default(1)]
    #[cfg_attr(feature = "cli", arg(long, value_name = "M", help_heading = LAYOUT))]
    #[cfg_attr(feature = "cli", arg(default_value_t = Settings::default().micro_batch_size))]
    pub micro_batch_size: usize,

    /// Under --packing documents, instead of --micro-batch-size: make each micro-batch one row of
    /// whole documents, of at most T tokens. T is at most 2^28
    #[cfg_attr(feature = "cli", arg(long, value_name = "T", help_heading = LAYOUT))]
    pub max_tokens_per_micro_batch: Option<usize>,

    /// Under --max-tokens-per-micro-batch: pad each row's length up to a multiple of N
    #[cfg_attr(feature = "cli", arg(long, value_name = "N", help_heading = LAYOUT))]
    pub pad_to_multiple_of: Option<usize>,

    /// For records, instead of --micro-batch-size: keep a micro-batch's count times its longest
    /// "duration" within this many seconds
    #[cfg_attr(feature = "cli", arg(long, value_name = "S", help_heading = LAYOUT))]
    pub batch_duration: Option<f64>,

    /// Add padding rows where a step does not divide evenly among the ranks
    #[cfg_attr(feature = "cli", arg(long, help_heading = LAYOUT))]
    pub allow_padding: bool,

    /// Ranks that share a replica's tensors, and so its batches
    #[default(1)]
    #[cfg_attr(feature = "cli", arg(long, value_name = "N", help_heading = LAYOUT))]
    #[cfg_attr(feature = "cli", arg(default_value_t = Settings::default().tensor_model_parallel_size))]
    pub tensor_model_parallel_size: usize,

    /// Ranks that share a replica's sequences; each gets the whole rows
    #[default(1)]
    #[cfg_attr(feature = "cli", arg(long, value_name = "N", help_heading = LAYOUT))]
    #[cfg_attr(feature = "cli", arg(default_value_t = Settings::default().context_parallel_size))]
    pub context_parallel_size: usize,

    /// Pipeline stages in a replica; each gets its batches
    #[default(1)]
    #[cfg_attr(feature = "cli", arg(long, value_name = "N", help_heading = LAYOUT))]
    #[cfg_attr(feature = "cli", arg(default_value_t = Settings::default().pipeline_model_parallel_size))]
    pub pipeline_model_parallel_size: usize,

    /// Threads that fill batches, at most 256 (unless set, this rank's share of the cores, from 1
    /// to 4). 0 fills them on the caller's thread
    #[cfg_attr(feature = "cli", arg(long, value_name = "N", help_heading = LAYOUT))]
    pub threads: Option<usize>,

    /// Micro-batches to keep ready, or steps under a token budget; at most 65,536 and 32 GiB
    /// (unless set, as many as fill 4 MiB at the stored width, up to 1,024, and at least 2 a
    /// thread)
    #[cfg_attr(feature = "cli", arg(long, value_name = "N", help_heading = LAYOUT))]
    pub prefetch: Option<usize>,

    /// The type of a batch's tokens and labels
    #[default(OutputDtype::Int64)]
    #[cfg_attr(feature = "cli", arg(long, value_enum, value_name = "TYPE", help_heading = LAYOUT))]
    #[cfg_attr(feature = "cli", arg(default_value_t = Settings::default().output_dtype))]
    pub output_dtype: OutputDtype,

    /// For a session's option: make a batch's tokens, and its labels, one array each with no gaps.
    #[cfg_attr(feature = "cli", arg(skip))]
    #[serde(skip)]
    pub(crate) contiguous: bool,

    /// How token files are read
    #[default(Io::Mmap)]
    #[cfg_attr(feature = "cli", arg(long, value_enum, help_heading = LAYOUT))]
    #[cfg_attr(feature = "cli", arg(default_value_t = Settings::default().io))]
    pub io: Io,

    /// MiB of mapped pages and page tables that a rank may hold before it releases them
    #[default(4096)]
    #[cfg_attr(feature = "cli", arg(long, value_name = "MIB", help_heading = LAYOUT))]
    #[cfg_attr(feature = "cli", arg(default_value_t = Settings::default().map_budget_mib))]
    pub map_budget_mib: u64,

    /// Seconds to wait for other ranks, or for a read, before ending the job
    #[default(600.0)]
    #[cfg_attr(feature = "cli", arg(long, value_name = "S", help_heading = LAYOUT))]
    #[cfg_attr(feature = "cli", arg(default_value_t = Settings::default().timeout))]
    pub timeout: f64,

    /// How data at a URL is read
    #[default(Fetch::Ranges)]
    #[cfg_attr(feature = "cli", arg(long, value_enum, value_name = "WAY", help_heading = STORES))]
    #[cfg_attr(feature = "cli", arg(default_value_t = Settings::default().fetch))]
    pub fetch: Fetch,

    /// The most requests that a rank has under way; at most 4,096
    #[default(256)]
    #[cfg_attr(feature = "cli", arg(long, value_name = "N", help_heading = STORES))]
    #[cfg_attr(feature = "cli", arg(default_value_t = Settings::default().max_requests))]
    pub max_requests: usize,

    /// Send no credentials, and look for none
    #[cfg_attr(feature = "cli", arg(long, help_heading = STORES))]
    pub anonymous: bool,
}

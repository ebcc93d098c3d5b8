//! Every setting of the loader, declared once for Rust callers, flags, plan files and Python.

mod check;
mod choices;
mod data_path;
mod derived;
mod row_kind;
mod seed;
mod sources;
mod split;
mod step_set;

use std::collections::BTreeMap;
use std::path::PathBuf;

use clap::{Args, FromArgMatches};
use serde::Deserialize;

pub use self::choices::{Balance, Io, Order, OutputDtype, Packing};
pub use self::derived::Phase;
pub use self::row_kind::RowKind;
pub use self::sources::{Named, SourceSettings, Stage, check_count};
pub use self::{data_path::DataPath, seed::Seed, split::Split, step_set::StepSet};
use crate::base::tokens::Dtype;

const DATA: &str = "Data";
const PLAN: &str = "What each step holds";
const DOCUMENTS: &str = "Documents";
const LAYOUT: &str = "Who reads it, and how";

/// How a [`Loader`](crate::Loader) is set up. Start from [`Settings::default`] and assign fields.
///
/// Each field is also a flag of the binary (`seq_length` is `--seq-length`), which is how error
/// messages spell it, and a key of a plan file.
#[derive(Args, Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[command(about = None, long_about = None)]
#[non_exhaustive]
pub struct Settings {
    /// Token files, prefixes, folders, globs or brace ranges, read as one stream; or a mixture of
    /// such sources, as WEIGHT PATH WEIGHT PATH...
    #[arg(long, value_name = "PATH", num_args = 1.., help_heading = DATA)]
    #[serde(deserialize_with = "data_path::one_or_many")]
    pub data_path: Vec<DataPath>,

    /// Instead of `data_path`: the sources of a mixture, by name.
    #[arg(skip)]
    pub source: BTreeMap<String, SourceSettings>,

    /// Changes of weights and of the global batch size in the course of the run.
    #[arg(skip)]
    pub stage: Vec<Stage>,

    /// Validation data, named in the same ways
    #[arg(long, value_name = "PATH", num_args = 1.., help_heading = DATA)]
    #[serde(deserialize_with = "data_path::one_or_many")]
    pub valid_data_path: Vec<DataPath>,

    /// Cut each shard into training, validation and held-out parts, such as 99,1 or 969,30,1
    #[arg(long, value_name = "PARTS", help_heading = DATA)]
    pub split: Option<Split>,

    /// The token type of files that do not record it
    #[arg(long, value_name = "TYPE", help_heading = DATA)]
    pub dtype: Option<Dtype>,

    /// The manifests of NeMo tars, named as --data-path is; the tars then give records, not tokens
    #[arg(long, value_name = "PATH", num_args = 1.., help_heading = DATA)]
    #[serde(deserialize_with = "data_path::one_or_many")]
    pub manifest: Vec<DataPath>,

    /// The manifests of the tars in --valid-data-path
    #[arg(long, value_name = "PATH", num_args = 1.., help_heading = DATA)]
    #[serde(deserialize_with = "data_path::one_or_many")]
    pub valid_manifest: Vec<DataPath>,

    /// The tar member or MDS column that holds the tokens, or the key that holds the text
    #[arg(long, value_name = "NAME", help_heading = DATA)]
    pub field: Option<String>,

    /// Where fetched shards, tokenized text and indexes are kept (unless set, in the user's cache)
    #[arg(long, value_name = "DIR", help_heading = DATA)]
    pub cache_dir: Option<PathBuf>,

    /// For text: a tokenizer.json, a folder with one, or a name on the Hugging Face hub
    #[arg(long, value_name = "NAME", help_heading = DATA)]
    pub tokenizer: Option<String>,

    /// For text: end each document with the tokenizer's end token, or with --eod-token
    #[arg(long, help_heading = DATA)]
    pub append_eod: bool,

    /// Accept data that was prepared with different tokenizers or settings
    #[arg(long, help_heading = DATA)]
    pub allow_mixed_tokenizers: bool,

    /// Make any token outside 0..V an error
    #[arg(long, value_name = "V", help_heading = DATA)]
    pub vocab_size: Option<u64>,

    /// Input tokens in a sample
    #[arg(long, value_name = "L", default_value_t = 2048, help_heading = PLAN)]
    pub seq_length: usize,

    /// Samples in a step, over all ranks
    #[arg(long, value_name = "G", default_value_t = 64, help_heading = PLAN)]
    pub global_batch_size: u64,

    /// A whole number, or "random"; rank 0's is used by all
    #[arg(long, value_name = "N|random", default_value = "1234", help_heading = PLAN)]
    pub seed: Seed,

    /// The order of the samples in each pass over the data
    #[arg(long, value_enum, default_value_t = Order::Shuffle, help_heading = PLAN)]
    pub order: Order,

    /// How tokens are cut into samples
    #[arg(long, value_enum, default_value_t = Packing::Windows, help_heading = PLAN)]
    pub packing: Packing,

    /// Passes over the data, each reshuffled and cut into whole steps (1 if no length is set)
    #[arg(long, value_name = "E", help_heading = PLAN)]
    pub epochs: Option<u64>,

    /// End each epoch with a padded step instead of leaving samples over
    #[arg(long, help_heading = PLAN)]
    pub no_drop_last: bool,

    /// Instead of epochs: N steps of one unbroken stream. 0 only validates
    #[arg(long, value_name = "N", help_heading = PLAN)]
    pub train_iters: Option<u64>,

    /// Under --order megatron, instead of --train-iters: the samples in the run
    #[arg(long, value_name = "N", help_heading = PLAN)]
    pub train_samples: Option<u64>,

    /// Under --order megatron, instead of --start-step: the samples already used
    #[arg(long, value_name = "N", help_heading = PLAN)]
    pub consumed_samples: Option<u64>,

    /// Steps to leave out, such as 5-7,20; later ones keep their numbers
    #[arg(long, value_name = "STEPS", default_value = "", hide_default_value = true, help_heading = PLAN)]
    pub skip_steps: StepSet,

    /// Begin at this step
    #[arg(long, value_name = "N", default_value_t = 0, help_heading = PLAN)]
    pub start_step: u64,

    /// Stop before this step
    #[arg(long, value_name = "N", help_heading = PLAN)]
    pub stop_step: Option<u64>,

    /// Validate on a fixed, seeded subset of at most N samples of each source
    #[arg(long, value_name = "N", help_heading = PLAN)]
    pub eval_samples: Option<u64>,

    /// Restart position ids, and attention, at each document
    #[arg(long, help_heading = DOCUMENTS)]
    pub reset_position_ids: bool,

    /// Mask the labels that begin a document
    #[arg(long, help_heading = DOCUMENTS)]
    pub eod_mask_loss: bool,

    /// The token that ends a document; without this or --bos-token, the index says where they end
    #[arg(long, value_name = "ID", help_heading = DOCUMENTS)]
    pub eod_token: Option<u32>,

    /// The token that begins a document
    #[arg(long, value_name = "ID", help_heading = DOCUMENTS)]
    pub bos_token: Option<u32>,

    /// Keep each run of K documents side by side in one micro-batch
    #[arg(long, value_name = "K", default_value_t = 1, help_heading = DOCUMENTS)]
    pub group_size: u64,

    /// Deal each step to the ranks by this cost
    #[arg(long, value_enum, help_heading = DOCUMENTS)]
    pub balance: Option<Balance>,

    /// Rows in a micro-batch
    #[arg(long, value_name = "M", default_value_t = 1, help_heading = LAYOUT)]
    pub micro_batch_size: usize,

    /// Add padding rows where a step does not divide evenly among the ranks
    #[arg(long, help_heading = LAYOUT)]
    pub allow_padding: bool,

    /// Ranks that share a replica's tensors, and so its batches
    #[arg(long, value_name = "N", default_value_t = 1, help_heading = LAYOUT)]
    pub tensor_model_parallel_size: usize,

    /// Ranks that share a replica's sequences; each gets the whole rows
    #[arg(long, value_name = "N", default_value_t = 1, help_heading = LAYOUT)]
    pub context_parallel_size: usize,

    /// Pipeline stages in a replica; each gets its batches
    #[arg(long, value_name = "N", default_value_t = 1, help_heading = LAYOUT)]
    pub pipeline_model_parallel_size: usize,

    /// Threads that fill batches (unless set, this rank's share of the cores, up to 4). 0 fills
    /// them on the caller's thread
    #[arg(long, value_name = "N", help_heading = LAYOUT)]
    pub threads: Option<usize>,

    /// Micro-batches to keep ready (unless set, about 4 MiB of them)
    #[arg(long, value_name = "N", help_heading = LAYOUT)]
    pub prefetch: Option<usize>,

    /// The type of a batch's tokens and labels
    #[arg(long, value_enum, value_name = "TYPE", default_value_t = OutputDtype::Int64, help_heading = LAYOUT)]
    pub output_dtype: OutputDtype,

    /// For the Python binding: make a batch's tokens, and its labels, one array each with no gaps.
    #[arg(skip)]
    #[serde(skip)]
    #[doc(hidden)]
    pub contiguous: bool,

    /// How token files are read
    #[arg(long, value_enum, default_value_t = Io::Mmap, help_heading = LAYOUT)]
    pub io: Io,

    /// MiB of mapped pages and page tables that a rank may hold before it releases them
    #[arg(long, value_name = "MIB", default_value_t = 4096, help_heading = LAYOUT)]
    pub map_budget_mib: u64,

    /// Seconds to wait for other ranks, or for a read, before ending the job
    #[arg(long, value_name = "S", default_value_t = 600.0, help_heading = LAYOUT)]
    pub timeout: f64,
}

impl Default for Settings {
    /// The defaults of the flags, so that they are stated only once.
    fn default() -> Self {
        let no_flags = Self::augment_args(clap::Command::new("")).get_matches_from([""]);
        Self::from_arg_matches(&no_flags).expect("no setting is required")
    }
}

//! The settings that take one of a few names. The comment on each name is its line in `--help`.

use serde::{Deserialize, Serialize};

pub use crate::order::Order;
pub use crate::order::packing::Packing;

/// What a row costs, when a step is dealt to the ranks by cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Balance {
    /// Its real input tokens
    Tokens,
    /// The sum of the squared lengths of its documents
    Attention,
}

/// The type of a batch's tokens and labels. A token that it cannot hold is an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum OutputDtype {
    /// What PyTorch's losses take
    Int64,
    /// Half the memory
    Int32,
    /// The narrowest of uint16, int32, uint32 and int64 that holds the type of every file
    #[cfg_attr(feature = "cli", value(alias = "as-stored"))]
    #[serde(alias = "as-stored")]
    Stored,
}

/// How token files are read. The batches are the same either way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Io {
    /// Map them into memory, and use plain reads where that is refused or does not pay
    Mmap,
    /// Plain positioned reads
    Read,
}

/// How data in an object store is read. The batches are the same either way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Fetch {
    /// Only the bytes of the coming rows, and nothing to the disk
    Ranges,
    /// Copy it to the cache first, for small data that is passed over many times
    Whole,
}

/// What a document of a `.txt` file is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum TextUnit {
    /// Each line that is not blank
    Line,
    /// The lines between two blank ones, with the line breaks among them
    Paragraph,
    /// The whole file, with its inner line breaks
    File,
}

/// Which turns of a conversation are targets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum TrainOn {
    /// Each of the assistant's turns, with the token that ends it
    Assistant,
    /// Only the assistant's last turn
    Last,
    /// Every token
    All,
}

/// What becomes of a document that is longer than its row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum TooLong {
    /// Cut off its end, and count the tokens
    Truncate,
    /// Make padding of it and of the rest of its group, and count them
    Drop,
    /// End the job, and name it
    Error,
}

/// Which documents a split holds out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum SplitBy {
    /// Those at the end of each shard
    Position,
    /// A random choice of whole documents or groups, the same for every seed
    Random,
}

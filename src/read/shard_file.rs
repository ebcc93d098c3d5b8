//! Numbering the files of a job's shards.

use crate::catalogue::Shard;
use crate::storage::{Access, PinnedFile};

/// The tokens, the index or the mask of one shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ShardFile(pub usize);

const PER_SHARD: usize = 3;
const TOKENS: usize = 0;
const INDEX: usize = 1;
const MASK: usize = 2;

impl ShardFile {
    pub fn tokens(shard: usize) -> Self {
        Self(PER_SHARD * shard + TOKENS)
    }

    pub fn index(shard: usize) -> Self {
        Self(PER_SHARD * shard + INDEX)
    }

    pub fn mask(shard: usize) -> Self {
        Self(PER_SHARD * shard + MASK)
    }

    /// The tokens and the masks of all `shards`.
    pub fn all_with_rows(shards: &[Shard]) -> impl Iterator<Item = Self> {
        let masks = (0..shards.len()).filter(|&shard| shards[shard].mask.is_some());
        (0..shards.len()).map(Self::tokens).chain(masks.map(Self::mask))
    }

    /// One more than the greatest number that a file of `shards` can have.
    pub fn count(shards: &[Shard]) -> usize {
        PER_SHARD * shards.len()
    }

    /// The shard must have such a file.
    #[inline]
    pub fn pinned(self, shards: &[Shard]) -> &PinnedFile {
        let shard = &shards[self.0 / PER_SHARD];
        let file = match self.0 % PER_SHARD {
            TOKENS => Some(&shard.file),
            INDEX => shard.index.as_ref().map(|(file, _)| file),
            _ => shard.mask.as_ref(),
        };
        file.expect("the shard has this file")
    }

    pub fn access(self) -> Access {
        if self.0 % PER_SHARD == INDEX { Access::Index } else { Access::Tokens }
    }
}

//! The lines of one manifest for several tars, sorted by tar. It may be larger than memory.

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;

use super::manifest::Line;
use crate::base::text::bad_line;
use crate::base::{Error, Result};
use crate::format::allowance::{MOST_HELD, MOST_HELD_IN_WORDS};
use crate::format::spool::Spool;

/// Lines are gathered up to this size, so that each tar's lie in few pieces.
const MOST_PENDING: usize = 16 << 20;

pub struct LinesByTar {
    /// By shard id.
    tars: HashMap<u64, OfTar>,
    pending_bytes: usize,
    spool: Spool,
}

/// Each line is kept as its number, a space, its text and a line break.
#[derive(Default)]
struct OfTar {
    spooled: Vec<Range<u64>>,
    pending: String,
    /// What all its lines will take when they are parsed.
    memory: u64,
}

impl LinesByTar {
    pub fn new(spool: Spool) -> Self {
        Self { tars: HashMap::new(), pending_bytes: 0, spool }
    }

    /// A `line` of the manifest at `path`, for the tar with this shard `id`.
    pub fn add(&mut self, path: &Path, id: u64, line: &Line) -> Result<()> {
        let tar = self.tars.entry(id).or_default();
        tar.memory += line.memory();
        if tar.memory > MOST_HELD {
            return Err(too_many_lines(path, line));
        }
        let kept = format!("{} {}\n", line.number, line.text);
        tar.pending += &kept;
        self.pending_bytes += kept.len();
        if self.pending_bytes > MOST_PENDING {
            self.flush()?;
        }
        Ok(())
    }

    /// Call this after the last line.
    pub fn flush(&mut self) -> Result<()> {
        for tar in self.tars.values_mut().filter(|tar| !tar.pending.is_empty()) {
            tar.spooled.push(self.spool.push(std::mem::take(&mut tar.pending).as_bytes())?);
        }
        self.pending_bytes = 0;
        Ok(())
    }

    /// Passes `each` the lines of one tar, in order.
    pub fn read(
        &self,
        path: &Path,
        id: u64,
        mut each: impl FnMut(Line) -> Result<()>,
    ) -> Result<()> {
        let Some(tar) = self.tars.get(&id) else { return Ok(()) };
        for place in &tar.spooled {
            for kept in String::from_utf8_lossy(&self.spool.get(place)?).lines() {
                let (number, text) = kept.split_once(' ').unwrap_or_default();
                each(Line::parse(path, number.parse().unwrap_or(0), text)?)?;
            }
        }
        Ok(())
    }
}

/// The error for the `line` with which one tar's no longer fit in memory.
pub fn too_many_lines(path: &Path, line: &Line) -> Error {
    let problem = format!("the lines of one tar take over {MOST_HELD_IN_WORDS}; write more tars");
    bad_line(path, line.number, problem)
}

//! A file's records as they are, for `--as-records`.

use std::path::Path;

use super::chunk::{LongRecordLock, Problem, Record};
use super::position::LineCounter;
use super::probe::probe_for_entries;
use super::reader::open_split;
use super::schema::Schema;
use super::split::Split;
use crate::base::progress::Heartbeat;
use crate::base::{Error, ErrorKind, Result};

const CHUNK_LEN: u64 = 2 << 20;
/// Of the bad records in one file. The rest are only counted.
const MOST_NAMED: u64 = 10;

/// Passes `each` the JSON of every record, on one line. Gives the number of unusable ones, of which
/// there may be `most_bad`.
pub fn read_entries(
    path: &Path,
    most_bad: u64,
    heartbeat: &Heartbeat,
    mut each: impl FnMut(&str) -> Result<()>,
) -> Result<u64> {
    let input = probe_for_entries(path, most_bad, heartbeat)?;
    let schema = Schema::entries();
    let long_records = LongRecordLock::default();
    let mut lines = LineCounter::new(path);
    let mut bad = 0;
    let mut visit = |position, record: Result<Record<'_>, Problem>| {
        let problem = match record {
            Ok(Record::Entry(json)) => return each(&json),
            Ok(_) => unreachable!("the schema is that of entries"),
            Err(Problem::Fatal(problem)) => problem,
            Err(Problem::Skippable(problem)) if bad < most_bad => {
                bad += 1;
                if bad <= MOST_NAMED {
                    log::warn!("skipped {}: {problem}", lines.describe(position, heartbeat)?);
                }
                return heartbeat.beat();
            }
            Err(Problem::Skippable(problem)) => {
                format!("{problem}; correct or remove it, or raise --max-bad-records to skip it")
            }
        };
        Err(Error::new(ErrorKind::File, problem).context(lines.describe(position, heartbeat)?))
    };
    for split in Split::all_of(&input, 0, CHUNK_LEN) {
        let mut reader = open_split(&split, &schema, &long_records)?;
        loop {
            let chunk = reader.next()?;
            chunk.records.for_each(&mut visit)?;
            heartbeat.beat()?;
            if chunk.is_last {
                break;
            }
        }
    }
    input.check_date()?;
    Ok(bad)
}

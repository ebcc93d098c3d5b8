//! Taking tokens out of a row in place, so that every other token stays where it was.

mod exclusions;
mod list;
mod repeats;

pub use self::exclusions::Exclusions;
pub use self::list::MOST_DOCUMENTS as MOST_EXCLUDED;
pub use self::repeats::is_repetitive;

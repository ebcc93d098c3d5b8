//! Questions about a run, answered on one process without running it.

mod fetch_cost;
mod find;
mod lengths;
mod phrase;
mod plan;
mod search;
mod show;

pub use self::fetch_cost::FetchCost;
pub use self::find::{Appearance, FoundDocument};
pub use self::lengths::Fit;
pub use self::phrase::Phrase;
pub use self::plan::{Change, Preview};
pub use self::show::{ShownStep, Span};

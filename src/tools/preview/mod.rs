//! Questions about a run, answered on one process without running it.

mod find;
mod lengths;
mod plan;
mod show;

pub use self::find::{Appearance, FoundDocument};
pub use self::lengths::Fit;
pub use self::plan::Preview;
pub use self::show::{ShownStep, Span};

//! What a user can set, and how it is read from text and checked. [`Settings`] is in `fields.rs`.

mod budget;
mod check;
mod choices;
mod data_path;
mod derived;
mod fields;
mod key_names;
mod keys;
mod overrides;
mod plan_file;
mod row_kind;
mod seed;
mod sources;
mod split;
mod steering;
mod step_set;
mod tables;

pub use self::budget::{Budget, nanoseconds_in};
pub use self::choices::{
    Balance, Fetch, Io, Order, OutputDtype, Packing, SplitBy, TextUnit, TooLong, TrainOn,
};
pub use self::data_path::DataPath;
pub use self::derived::Phase;
pub use self::fields::Settings;
pub use self::key_names::KeyNames;
pub use self::plan_file::PlanFile;
pub use self::row_kind::RowKind;
pub use self::seed::Seed;
pub use self::sources::{Named, check_count};
pub use self::split::Split;
pub use self::step_set::StepSet;
pub use self::tables::{SourceSettings, Stage};

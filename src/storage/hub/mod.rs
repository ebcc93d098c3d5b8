//! Small files of a model on the Hugging Face hub, under the variables that `huggingface_hub` uses.

mod cache;
mod client;
mod environment;
mod model;

pub use self::cache::Hub;
pub use self::client::MOST_BYTES;
pub use self::model::Model;

//! From a conversation to its text, and to where the answers lie in that.
//!
//! The text is what transformers' `apply_chat_template` gives. To find the answers, the template
//! renders the conversation once more, with [`marks`] in the messages. If it has `{% generation %}`
//! tags, those say where the answers are. Otherwise a [`frame`] does, which is what the template
//! was seen to put around the answers of a made-up conversation.

mod answers;
mod conversation;
mod files;
mod frame;
mod marks;
mod python;
mod renderer;
mod template;

pub use self::conversation::{ASSISTANT, Conversation, Message};
pub use self::files::ChatFiles;
pub use self::renderer::{Chat, Rendered};

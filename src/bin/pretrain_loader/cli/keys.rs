//! The keys that a plan file may have, and what to say of one that it may not.

use serde::de::value::Error;
use serde::de::{DeserializeOwned, Deserializer, Error as _, Visitor};

/// As for a mistyped flag.
const LEAST_SIMILARITY: f64 = 0.7;

pub fn unknown_key(key: &str, known: &[&str]) -> String {
    let scored = known.iter().map(|name| (strsim::jaro(key, name), name));
    match scored.max_by(|a, b| a.0.total_cmp(&b.0)).filter(|best| best.0 > LEAST_SIMILARITY) {
        Some((_, nearest)) => format!("unknown key `{key}`; did you mean `{nearest}`?"),
        None => format!("unknown key `{key}`; the keys are the flags of --help, in snake_case"),
    }
}

/// The fields of a struct, which serde tells to whatever is asked to read one.
pub fn keys_of<T: DeserializeOwned>() -> &'static [&'static str] {
    let mut keys: &[&str] = &[];
    let _ = T::deserialize(Listener(&mut keys));
    keys
}

struct Listener<'a>(&'a mut &'static [&'static str]);

impl<'de> Deserializer<'de> for Listener<'_> {
    type Error = Error;

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        *self.0 = fields;
        self.deserialize_any(visitor)
    }

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
        Err(Error::custom("it only listens"))
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

#[cfg(test)]
mod tests {
    use clap::Args;
    use pretrain_loader::Settings;

    use super::*;

    #[test]
    fn every_setting_is_both_a_flag_and_a_key_unless_it_is_a_table() {
        let flags = Settings::augment_args(clap::Command::new(""));
        let flags: Vec<_> = flags.get_arguments().map(|flag| flag.get_id().as_str()).collect();
        let mut keys = keys_of::<Settings>().to_vec();
        keys.retain(|key| !["source", "stage"].contains(key));
        assert_eq!(keys, flags);
    }

    #[test]
    fn only_a_near_miss_gets_a_suggestion() {
        let known = ["seed", "seq_length", "checkpoint"];
        assert!(unknown_key("seq-len", &known).ends_with("did you mean `seq_length`?"));
        assert!(unknown_key("optimizer", &known).ends_with("in snake_case"));
    }
}

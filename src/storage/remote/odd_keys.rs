//! Taking out of a listing the keys that `object_store` cannot name, such as `web//log.txt` or
//! macOS's `Icon\r`. For one of them it would refuse the whole page.

use object_store::path::Path as Key;

use crate::base::message::warn_of;

/// The elements that are entries, each with the one that has its key: those of S3 and Google, and
/// then Azure's.
const ENTRIES: [(&str, &str); 4] =
    [("Contents", "Key"), ("CommonPrefixes", "Prefix"), ("Blob", "Name"), ("BlobPrefix", "Name")];

pub fn without_odd_keys(page: &str) -> String {
    let mut page = page.to_owned();
    let mut odd_keys = Vec::new();
    for (entry, key) in ENTRIES {
        let mut kept = String::new();
        let mut rest = page.as_str();
        while let Some((before, inside, after)) = split_at_element(rest, entry) {
            match split_at_element(inside, key) {
                Some((_, key, _)) if is_odd(key) => {
                    odd_keys.push(key.escape_debug().to_string());
                    kept += before;
                }
                _ => kept += &rest[..rest.len() - after.len()],
            }
            rest = after;
        }
        page = kept + rest;
    }
    warn_of("passed over, since no URL can name such a key", odd_keys.iter());
    page
}

/// What comes before the first element of that `name`, what is inside it, and what follows.
fn split_at_element<'a>(xml: &'a str, name: &str) -> Option<(&'a str, &'a str, &'a str)> {
    let (before, rest) = xml.split_once(&format!("<{name}>"))?;
    let (inside, after) = rest.split_once(&format!("</{name}>"))?;
    Some((before, inside, after))
}

fn is_odd(escaped_key: &str) -> bool {
    !quick_xml::escape::unescape(escaped_key).is_ok_and(|key| Key::parse(key).is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_odd_keys_are_taken_out() {
        let file = |key| format!("<Contents><Key>{key}</Key><Size>1</Size></Contents>");
        let folder = |key| format!("<CommonPrefixes><Prefix>{key}</Prefix></CommonPrefixes>");
        let kept = ["<Prefix>w/</Prefix>".into(), file("w/a&amp;b"), folder("w/x/"), "</L>".into()];
        let odd = [file("w/Icon&#13;"), folder("w//"), folder("w/../"), String::new()];
        let page: String = kept.iter().zip(odd).map(|(kept, odd)| kept.clone() + &odd).collect();
        assert_eq!(without_odd_keys(&page), kept.concat());
    }
}

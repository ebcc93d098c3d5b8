//! Brace expansion as a shell does it: `{0..9}`, `{000..127..2}`, `{web,code}`, several in a name
//! and one inside another. Braces that are none of these stay as they are.

/// More shards than any real corpus has.
const MOST_NAMES: usize = 1_000_000;
/// Linux's `PATH_MAX`, which also bounds the depth of the recursion.
const LONGEST_PATTERN: usize = 4096;

pub fn expand(pattern: &str) -> Result<Vec<String>, String> {
    if pattern.len() > LONGEST_PATTERN {
        return Err(format!("is longer than the {LONGEST_PATTERN} bytes that a path can have"));
    }
    let mut names = Vec::new();
    let mut unfinished = vec![pattern.to_owned()];
    while let Some(name) = unfinished.pop() {
        match first_group(&name) {
            Some((before, choices, after)) => unfinished
                .extend(choices.iter().rev().map(|choice| format!("{before}{choice}{after}"))),
            None => names.push(name),
        }
        if names.len() + unfinished.len() > MOST_NAMES {
            return Err(format!("expands to more than {MOST_NAMES} names; check its ranges"));
        }
    }
    Ok(names)
}

/// The text before the first group, the group's choices, and the text after it.
fn first_group(name: &str) -> Option<(&str, Vec<String>, &str)> {
    name.match_indices('{').find_map(|(open, _)| {
        let (parts, after) = split_group(&name[open + 1..])?;
        let choices = match parts[..] {
            [only] => range(only)?,
            _ => parts.into_iter().map(str::to_owned).collect(),
        };
        Some((&name[..open], choices, after))
    })
}

/// Cuts `text` at its outermost commas, up to the brace that closes it.
fn split_group(text: &str) -> Option<(Vec<&str>, &str)> {
    let (mut parts, mut start, mut depth) = (Vec::new(), 0, 0);
    for (at, character) in text.char_indices() {
        match character {
            '{' => depth += 1,
            '}' if depth > 0 => depth -= 1,
            ',' | '}' if depth == 0 => {
                parts.push(&text[start..at]);
                start = at + 1;
                if character == '}' {
                    return Some((parts, &text[start..]));
                }
            }
            _ => {}
        }
    }
    None
}

fn range(text: &str) -> Option<Vec<String>> {
    let (first, last, step) = match text.split("..").collect::<Vec<_>>()[..] {
        [first, last] => (first, last, 1),
        [first, last, step] => (first, last, step.parse().ok().filter(|&step| step > 0)?),
        _ => return None,
    };
    let is_padded = [first, last].iter().any(|end| end.len() > 1 && end.starts_with('0'));
    let width = if is_padded { first.len().max(last.len()) } else { 0 };
    let (first, last): (u64, u64) = (first.parse().ok()?, last.parse().ok()?);
    let distances = (0..=first.abs_diff(last)).step_by(step).take(MOST_NAMES + 1);
    let numbers = distances.map(|by| if first <= last { first + by } else { first - by });
    Some(numbers.map(|number| format!("{number:0width$}")).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expands_as_bash_does() {
        for (pattern, expected) in [
            ("plain", "plain"),
            ("p_{8..10}", "p_8 p_9 p_10"),
            ("p_{008..10}.bin", "p_008.bin p_009.bin p_010.bin"),
            ("{3..1}", "3 2 1"),
            ("{0..10..5}", "0 5 10"),
            ("{a,b}/{0..1}", "a/0 a/1 b/0 b/1"),
            ("x{a,b{1,2},}", "xa xb1 xb2 x"),
            ("a,b{7}{1,2}", "a,b{7}1 a,b{7}2"),
            ("é{{1..2}", "é{1 é{2"),
        ] {
            assert_eq!(expand(pattern).unwrap().join(" "), expected);
        }
    }

    #[test]
    fn a_runaway_range_is_refused() {
        assert!(expand("{0..18446744073709551615}").unwrap_err().contains("more than"));
    }
}

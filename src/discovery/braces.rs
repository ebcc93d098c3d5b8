//! Brace expansion as a shell does it: `{0..9}`, `{000..127..2}`, `{web,code}`, several in a name
//! and one inside another. Braces that are none of these stay as they are, and so do those after a
//! backslash, which is then taken away.

/// More shards than any real corpus has.
const MOST_NAMES: usize = 1_000_000;
const MOST_BYTES: usize = 128 << 20;
/// Linux's `PATH_MAX`.
const LONGEST_PATTERN: usize = 4096;
/// Each is looked at again for every name, so their number multiplies the time.
const MOST_BRACES: usize = 64;

/// The names that `pattern` stands for, or what is wrong with it.
pub fn expand(pattern: &str) -> Result<Vec<String>, String> {
    expand_unless_after(&['\\'], pattern)
}

/// The same for a shell command, in which `${` begins a variable.
pub fn expand_command(command: &str) -> Result<Vec<String>, String> {
    expand_unless_after(&['\\', '$'], command)
}

fn expand_unless_after(escapes: &[char], pattern: &str) -> Result<Vec<String>, String> {
    if pattern.len() > LONGEST_PATTERN {
        return Err(format!("is longer than the {LONGEST_PATTERN} bytes that a path can have"));
    }
    if pattern.matches('{').count() > MOST_BRACES {
        return Err(format!(
            "has more than {MOST_BRACES} pairs of braces; write it as several names"
        ));
    }
    let mut names = Vec::new();
    let mut unfinished = vec![pattern.to_owned()];
    let mut bytes = pattern.len();
    while let Some(name) = unfinished.pop() {
        let opens = name.match_indices('{').map(|(open, _)| open);
        let mut plain = opens.filter(|&open| !name[..open].ends_with(escapes));
        let Some(group) = plain.find_map(|open| Group::at(&name, open)) else {
            names.push(without_escapes(name));
            continue;
        };
        bytes -= name.len();
        let first = unfinished.len();
        for choice in group.choices {
            let name = format!("{}{choice}{}", group.before, group.after);
            bytes += name.len();
            unfinished.push(name);
            if names.len() + unfinished.len() > MOST_NAMES {
                return Err(format!("expands to more than {MOST_NAMES} names; check its ranges"));
            }
            if bytes > MOST_BYTES {
                return Err(format!(
                    "expands to more than {} MiB; check its ranges",
                    MOST_BYTES >> 20
                ));
            }
        }
        unfinished[first..].reverse();
    }
    Ok(names)
}

/// Takes the backslash from before each group. Others stay, since a command may need them.
fn without_escapes(mut name: String) -> String {
    let escaped: Vec<_> = name.rmatch_indices("\\{").map(|(backslash, _)| backslash).collect();
    for backslash in escaped {
        if Group::at(&name, backslash + 1).is_some() {
            name.remove(backslash);
        }
    }
    name
}

/// A list or a range, with the rest of its name.
struct Group<'a> {
    before: &'a str,
    choices: Box<dyn Iterator<Item = String> + 'a>,
    after: &'a str,
}

impl<'a> Group<'a> {
    /// The one that the brace at `open` begins, if it begins any.
    fn at(name: &'a str, open: usize) -> Option<Self> {
        let (parts, after) = split_group(&name[open + 1..])?;
        let choices: Box<dyn Iterator<Item = _>> = match parts[..] {
            [only] => Box::new(range(only)?),
            _ => Box::new(parts.into_iter().map(str::to_owned)),
        };
        Some(Self { before: &name[..open], choices, after })
    }
}

/// Cuts `text` at its outermost commas, up to the brace that closes it. Also gives what follows.
fn split_group(text: &str) -> Option<(Vec<&str>, &str)> {
    let mut parts = Vec::new();
    let mut start = 0;
    let mut depth = 0;
    for (place, character) in text.char_indices() {
        match character {
            '{' => depth += 1,
            '}' if depth > 0 => depth -= 1,
            ',' | '}' if depth == 0 => {
                parts.push(&text[start..place]);
                start = place + 1;
                if character == '}' {
                    return Some((parts, &text[start..]));
                }
            }
            _ => {}
        }
    }
    None
}

/// The numbers of `FIRST..LAST` or `FIRST..LAST..STEP`, if `text` is that.
fn range(text: &str) -> Option<impl Iterator<Item = String>> {
    let (first, last, step) = match text.split("..").collect::<Vec<_>>()[..] {
        [first, last] => (first, last, 1),
        [first, last, step] => (first, last, step.parse().ok().filter(|&step| step > 0)?),
        _ => return None,
    };
    let is_padded = [first, last].iter().any(|end| end.len() > 1 && end.starts_with('0'));
    let width = if is_padded { first.len().max(last.len()) } else { 0 };
    let first: u64 = first.parse().ok()?;
    let last: u64 = last.parse().ok()?;
    let distances = (0..=first.abs_diff(last)).step_by(step);
    let numbers = distances
        .map(move |distance| if first <= last { first + distance } else { first - distance });
    Some(numbers.map(move |number| format!("{number:0width$}")))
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
        let long = format!("{}{{0..999999}}", "x".repeat(4000));
        assert!(expand(&long).unwrap_err().contains("128 MiB"));
        let crowded = format!("{}{{0..999999}}", "{".repeat(100));
        assert!(expand(&crowded).unwrap_err().contains("64 pairs"));
    }

    #[test]
    fn a_backslash_or_a_variable_keeps_its_braces() {
        for (command, expected) in [
            (r"cat 'a\{b,c}.bin'", "cat 'a{b,c}.bin'"),
            (r"cat ${F,,}_{0..1}", "cat ${F,,}_0|cat ${F,,}_1"),
            (r"cat ${D}/\{0..9}/{a,b}", "cat ${D}/{0..9}/a|cat ${D}/{0..9}/b"),
            (r"sed 's/a\{2\}//;s/b\\{2,3\}//'", r"sed 's/a\{2\}//;s/b\{2,3\}//'"),
        ] {
            assert_eq!(expand_command(command).unwrap().join("|"), expected);
        }
    }
}

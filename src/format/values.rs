//! A list of numbers in one field of a sample, however it is stored.

use std::io::{BufRead, BufReader, Read};
use std::ops::Range;

use flate2::read::MultiGzDecoder;
use serde::de::{Deserialize, DeserializeOwned, Deserializer, Error as _};
use serde_untagged::UntaggedEnumVisitor;

use crate::base::Result;
use crate::base::tokens::{Dtype, widen};
use crate::storage::{Blob, ReadAt};

/// Of text, after any gzip is undone. It is enough for four million tokens.
const LONGEST_LIST: u64 = 32 << 20;

/// The type of an array's elements. A bool is a `Uint8`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Element {
    Integer(Dtype),
    Float32,
    Float64,
}

impl Element {
    /// The integer type that is as wide.
    pub fn bits(self) -> Dtype {
        match self {
            Self::Integer(dtype) => dtype,
            Self::Float32 => Dtype::Uint32,
            Self::Float64 => Dtype::Int64,
        }
    }

    pub fn width(self) -> u64 {
        self.bits().width()
    }
}

/// Where the numbers lie in a file.
#[derive(Clone)]
pub enum Values {
    Array(Element, Range<u64>),
    /// Integers of a type that is not recorded.
    Untyped(Range<u64>),
    Json(JsonList),
}

#[derive(Clone)]
pub struct JsonList {
    pub bytes: Range<u64>,
    pub is_gzipped: bool,
}

/// The numbers of an array, which must be whole. The caller has checked its size.
pub fn read_array(file: &Blob, element: Element, bytes: &Range<u64>) -> Result<Vec<i64>> {
    let mut stored = vec![0; (bytes.end - bytes.start) as usize];
    file.read_into(bytes.start, &mut stored)?;
    let mut numbers = vec![0i64; stored.len() / element.width() as usize];
    widen(element.bits(), &stored, &mut numbers);
    for number in &mut numbers {
        let float = match element {
            Element::Integer(_) => break,
            Element::Float32 => f32::from_bits(*number as u32).into(),
            Element::Float64 => f64::from_bits(*number as u64),
        };
        *number = whole(float).map_err(|problem| file.error(problem))?;
    }
    Ok(numbers)
}

fn whole(number: f64) -> Result<i64, String> {
    if number.fract() == 0.0 {
        return Ok(number as i64);
    }
    Err(format!("found {number}; expected whole numbers, since weights cannot be applied"))
}

/// A whole number or a bool, in JSON.
pub struct Whole(pub i64);

impl<'de> Deserialize<'de> for Whole {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        UntaggedEnumVisitor::new()
            .bool(|flag| Ok(Self(flag.into())))
            .i64(|number| Ok(Self(number)))
            .f64(|number| whole(number).map(Self).map_err(serde_untagged::de::Error::custom))
            .deserialize(deserializer)
    }
}

impl JsonList {
    /// The first mark inside the list, if it is one. It tells what the list holds, even if there
    /// is a bad number further on.
    pub fn first_mark(&self, file: &Blob) -> Option<u8> {
        let bytes = self.text(file).bytes().map_while(Result::ok);
        let mut marks = bytes.filter(|byte| !byte.is_ascii_whitespace());
        marks.next().filter(|&mark| mark == b'[')?;
        marks.next()
    }

    /// The error says only what was found.
    pub fn parse<T: DeserializeOwned>(&self, file: &Blob) -> Result<Vec<T>, String> {
        let mut text = Vec::new();
        self.text(file).read_to_end(&mut text).map_err(|cause| cause.to_string())?;
        if text.len() as u64 > LONGEST_LIST {
            return Err(format!("its text is over the limit of {} MiB", LONGEST_LIST >> 20));
        }
        serde_json::from_slice(&text).map_err(|cause| format!("{:.200}", cause.to_string()))
    }

    fn text(&self, file: &Blob) -> impl BufRead + use<> {
        let stored = file.stream(self.bytes.clone());
        let text: Box<dyn Read> =
            if self.is_gzipped { Box::new(MultiGzDecoder::new(stored)) } else { Box::new(stored) };
        BufReader::new(text.take(LONGEST_LIST + 1))
    }
}

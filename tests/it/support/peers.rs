//! Writers of the peers' formats. The conformance tests hold the readers to the peers' own files.

use std::io::Write;

use pretrain_loader::Dtype;
use serde_json::{Value, json};

use super::{Folder, stored};

pub type Documents<'a> = &'a [Vec<i64>];

pub fn npy(descr: &str, fortran: bool, shape: &str, data: &[u8]) -> Vec<u8> {
    let fortran = if fortran { "True" } else { "False" };
    let header = format!("{{'descr': '{descr}', 'fortran_order': {fortran}, 'shape': {shape}, }}");
    [b"\x93NUMPY\x01\0\x76\0", format!("{header:117}\n").as_bytes(), data].concat()
}

pub fn npy_of(tokens: &[i64]) -> Vec<u8> {
    npy("<i4", false, &format!("({},)", tokens.len()), &stored(Dtype::Int32, tokens.to_vec()))
}

pub fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

pub fn zstd(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    zstd::encode_all(bytes.as_ref(), 1).unwrap()
}

/// Of MDS or litdata, when every column's size varies: their sizes, and then the columns.
pub fn sample_of(columns: &[Vec<u8>]) -> Vec<u8> {
    let sizes = stored(Dtype::Uint32, columns.iter().map(|column| column.len() as i64));
    [sizes, columns.concat()].concat()
}

/// An MDS shard whose `columns`, which are names and encodings, all vary in size.
pub fn mds_of(columns: &[(&str, &str)], samples: &[Vec<u8>]) -> Vec<u8> {
    let (names, encodings): (Vec<_>, Vec<_>) = columns.iter().copied().unzip();
    let sizes = vec![Value::Null; columns.len()];
    let schema =
        json!({"column_names": names, "column_encodings": encodings, "column_sizes": sizes});
    with_offsets(schema.to_string().as_bytes(), samples)
}

/// The `config` of litdata items that are dictionaries, with these keys and formats.
pub fn litdata_dictionary(leaves: &[(&str, &str)]) -> Value {
    let (keys, formats): (Vec<_>, Vec<_>) = leaves.iter().copied().unzip();
    let children = vec![json!({"type": null, "context": null, "children_spec": []}); leaves.len()];
    let keys = json!(keys).to_string();
    let spec = json!([1, {"type": "builtins.dict", "context": keys, "children_spec": children}]);
    json!({"data_format": formats, "data_spec": spec.to_string(), "item_loader": "PyTreeLoader"})
}

/// A litdata chunk whose items are compressed two at a time.
pub fn litdata_batches(items: &[Vec<u8>]) -> Vec<u8> {
    let frames: Vec<_> = items.chunks(2).map(|batch| zstd(batch.concat())).collect();
    let counts = stored(Dtype::Uint32, [items.len() as i64, 2, frames.len() as i64]);
    let offsets = stored(Dtype::Uint32, ends([0].into_iter().chain(items.iter().map(Vec::len))));
    let mut chunk = [&b"LDFZ01\0\0\x01\0\0\0"[..], &counts, &offsets].concat();
    let mut start = chunk.len() + 24 * frames.len();
    for (number, (frame, batch)) in frames.iter().zip(items.chunks(2)).enumerate() {
        let entry = [2 * number, batch.len(), start, 0, frame.len(), batch.concat().len()];
        chunk.extend(stored(Dtype::Uint32, entry.map(|number| number as i64)));
        start += frame.len();
    }
    [chunk, frames.concat()].concat()
}

fn ends(lengths: impl Iterator<Item = usize>) -> impl Iterator<Item = i64> {
    lengths.scan(0, |end, len| {
        *end += len as i64;
        Some(*end)
    })
}

/// The number of items, their offsets, `between`, and the items: how MDS and litdata lay files out.
pub fn with_offsets(between: &[u8], items: &[Vec<u8>]) -> Vec<u8> {
    let first = 4 * (items.len() + 2) + between.len();
    let offsets = ends([first].into_iter().chain(items.iter().map(Vec::len)));
    let table = stored(Dtype::Uint32, [items.len() as i64].into_iter().chain(offsets));
    [table, between.to_vec(), items.concat()].concat()
}

impl Folder {
    pub fn tar(&self, name: &str, members: &[(impl AsRef<str>, impl AsRef<[u8]>)]) {
        let mut builder = tar::Builder::new(Vec::new());
        for (name, bytes) in members {
            let mut header = tar::Header::new_gnu();
            header.set_size(bytes.as_ref().len() as u64);
            builder.append_data(&mut header, name.as_ref(), bytes.as_ref()).unwrap();
        }
        self.write(name, builder.into_inner().unwrap());
    }

    /// Each sample has the member that `encode` gives, between two others.
    pub fn webdataset(
        &self,
        name: &str,
        field: &str,
        documents: Documents<'_>,
        encode: fn(&[i64]) -> Vec<u8>,
    ) {
        let members = documents.iter().enumerate().flat_map(|(nth, tokens)| {
            let key = format!("{}.v1/{nth}", "long".repeat(30));
            [("meta.json", b"{}".to_vec()), (field, encode(tokens)), ("txt", b"words".to_vec())]
                .map(|(field, bytes)| (format!("{key}.{field}"), bytes))
        });
        self.tar(name, &members.collect::<Vec<_>>());
    }

    pub fn fairseq(&self, prefix: &str, documents: Documents<'_>) {
        self.megatron(
            prefix,
            Dtype::Uint32,
            &documents.iter().map(Vec::as_slice).collect::<Vec<_>>(),
        );
        let index = self.read(&format!("{prefix}.idx"));
        self.write(
            &format!("{prefix}.idx"),
            [&index[..26], &index[34..][..12 * documents.len()]].concat(),
        );
    }

    pub fn llmc(&self, name: &str, tokens: &[i64]) {
        self.raw(name, Dtype::Int32, [20_240_801, 7, tokens.len() as i64]);
        self.patch(name, 1024, &stored(Dtype::Uint32, tokens.to_vec()));
    }

    pub fn litgpt(&self, name: &str, tokens: &[i64]) {
        let number = |number: usize| (number as u64).to_le_bytes();
        let tokens_stored = stored(Dtype::Int32, tokens.to_vec());
        self.write(
            name,
            [&b"LITPKDS"[..], &number(1), &[4], &number(tokens.len()), &tokens_stored].concat(),
        );
    }

    /// One `chunk`, with its `index.json`.
    pub fn litdata_chunk(&self, folder: &str, config: Value, chunk: Vec<u8>) {
        self.write(&format!("{folder}/chunk-0-0.bin"), chunk);
        let list = json!({"chunks": [{"filename": "chunk-0-0.bin"}], "config": config});
        self.write(&format!("{folder}/index.json"), list.to_string());
    }

    pub fn olmo(&self, prefix: &str, documents: Documents<'_>) {
        self.raw(&format!("{prefix}.npy"), Dtype::Uint32, documents.concat());
        let mut rows = String::new();
        let mut start = 0;
        for tokens in documents {
            let end = start + tokens.len();
            rows += &format!("{start},{end},\"a,\nb\",x\r\n");
            start = end;
        }
        self.write(&format!("{prefix}.csv.gz"), gzip(rows));
    }

    pub fn datatrove(&self, prefix: &str, documents: Documents<'_>) {
        self.raw(&format!("{prefix}.ds"), Dtype::Uint32, documents.concat());
        self.raw(
            &format!("{prefix}.ds.index"),
            Dtype::Uint64,
            ends(documents.iter().map(Vec::len)),
        );
        self.write(
            &format!("{prefix}.ds.metadata"),
            format!("a|b|4\n{}\nmany", documents.concat().len()),
        );
    }

    pub fn litdata(&self, folder: &str, documents: Documents<'_>) {
        let mut chunks = Vec::new();
        // The names fall, so that only the index gives the order.
        for (number, part) in (0..10).rev().zip(documents.chunks(documents.len().div_ceil(2))) {
            let items: Vec<_> =
                part.iter().map(|item| stored(Dtype::Int64, item.clone())).collect();
            self.write(&format!("{folder}/chunk-0-{number}.bin"), with_offsets(b"", &items));
            chunks.push(
                json!({"filename": format!("chunk-0-{number}.bin"), "dim": part.concat().len()}),
            );
        }
        let config = json!({"data_format": ["no_header_tensor:18"], "item_loader": "TokensLoader"});
        self.write(
            &format!("{folder}/index.json"),
            json!({"chunks": chunks, "config": config}).to_string(),
        );
    }

    /// The tokens are `int32`, after a column of a fixed size and perhaps one of text.
    pub fn mds(&self, name: &str, encoding: &str, has_text: bool, documents: Documents<'_>) {
        let sample = |(nth, tokens): (usize, &Vec<i64>)| {
            let len = tokens.len();
            let shape =
                if len < 256 { vec![4, len as u8] } else { vec![5, len as u8, (len >> 8) as u8] };
            let head = match encoding {
                "ndarray" => [vec![33], shape].concat(),
                "bytes" => Vec::new(),
                _ => shape,
            };
            let text = vec![b'x'; nth % 3];
            let column = [head, stored(Dtype::Int32, tokens.clone())].concat();
            let varying = if has_text { vec![text, column] } else { vec![column] };
            [
                stored(Dtype::Uint32, varying.iter().map(|column| column.len() as i64)),
                vec![7; 8],
                varying.concat(),
            ]
            .concat()
        };
        let columns = [("id", "int", Some(8)), ("text", "str", None), ("tokens", encoding, None)];
        let columns = || columns.iter().filter(|column| has_text || column.0 != "text");
        let schema = json!({
            "column_names": columns().map(|(name, _, _)| name).collect::<Vec<_>>(),
            "column_encodings": columns().map(|(_, encoding, _)| encoding).collect::<Vec<_>>(),
            "column_sizes": columns().map(|(_, _, size)| size).collect::<Vec<_>>(),
        });
        let samples: Vec<_> = documents.iter().enumerate().map(sample).collect();
        self.write(name, with_offsets(schema.to_string().as_bytes(), &samples));
    }

    /// `audio_N.tar` of 4 members whose bytes spell their names, `manifest_N.json` with their lines
    /// in reverse, and all the lines in `all.json`.
    pub fn nemo(&self, tars: usize) {
        let mut all = String::new();
        for id in 0..tars {
            let members: Vec<_> = (0..4)
                .map(|nth| format!("s{id}_{nth}.wav"))
                .map(|name| (name.clone(), name.repeat(100 + id)))
                .collect();
            self.tar(&format!("audio_{id}.tar"), &members);
            let line = |(name, _): &(String, _)| {
                json!({"audio_filepath": name, "shard_id": id, "text": "é"}).to_string() + "\n"
            };
            let lines: String = members.iter().rev().map(line).collect();
            self.write(&format!("manifest_{id}.json"), &lines);
            all.insert_str(0, &lines);
        }
        self.write("all.json", all);
    }
}

//! Formats, paths and splits.

use clap::ValueEnum;
use pretrain_loader::comm::Solo;
use pretrain_loader::{DataSummary, Dtype, Io, Loader, Order, Result};

use crate::support::*;

#[test]
fn every_integer_type_reads_back_with_and_without_an_index() {
    let folder = Folder::new();
    for &dtype in Dtype::value_variants() {
        let bits = dtype.width() * 8 - u64::from(dtype.to_string().starts_with("int"));
        let greatest = i64::MAX >> (63 - bits.min(63));
        let tokens: Vec<_> = (0..100).map(|below| greatest - below).collect();
        folder.megatron("pair", dtype, &[&tokens[..7], &[], &tokens[7..]]);
        folder.raw("raw.bin", dtype, tokens.clone());

        let mut settings = folder.validating(&["pair"]);
        // The index's type wins over --dtype.
        settings.dtype = Some(Dtype::Int8);
        assert_eq!(validation_tokens(&settings).unwrap(), tokens, "{dtype}");
        (settings.valid_data_path, settings.dtype) = (folder.names(&["raw.bin"]), Some(dtype));
        assert_eq!(validation_tokens(&settings).unwrap(), tokens, "{dtype}");
    }
}

#[test]
fn rows_run_across_tiny_empty_and_mixed_shards() {
    let folder = Folder::new();
    folder.megatron("a", Dtype::Uint16, &[&[0, 1, 2, 3, 4, 5]]);
    folder.megatron("b", Dtype::Int64, &[&[6]]);
    folder.megatron("c", Dtype::Uint16, &[]);
    folder.raw("d.bin", Dtype::Uint32, 7..30);
    let mut settings = folder.validating(&["."]);
    settings.dtype = Some(Dtype::Uint32);
    assert_eq!(validation_tokens(&settings).unwrap(), (0..30).collect::<Vec<_>>());
}

#[test]
fn every_way_to_name_shards_gives_its_order() {
    let folder = Folder::new();
    for part in [1, 2, 10] {
        folder.megatron(&format!("data/v1.5_part_{part}"), Dtype::Uint16, &[&[part, part]]);
    }
    folder.write("data/README.md", "notes");
    folder.write("data/._v1.5_part_1.bin", "resource fork");
    folder.megatron("odd [1] {a,b}/x", Dtype::Uint16, &[&[7, 7]]);

    let cases: [(&[&str], &[i64]); 13] = [
        (&["data"], &[1, 2, 10]),
        (&["data/"], &[1, 2, 10]),
        (&["d*"], &[1, 2, 10]),
        (&["data/*.bin"], &[1, 2, 10]),
        (&["data/v1.5_*"], &[1, 2, 10]),
        (&["data/*_part_?"], &[1, 2]),
        (&["data/v1.5_part_{2..1}"], &[2, 1]),
        (&["data/v1.5_part_{10,1}.idx"], &[10, 1]),
        (&["data/v1.5_part_10", "data/v1.5_part_2.bin", "data/v1.5_part_1.idx"], &[10, 2, 1]),
        (&["data/v1.5_part_2.bin", "data/v1.5_part_2.idx", "./data/v1.5_part_2"], &[2]),
        (&["odd [1] {a,b}"], &[7]),
        (&["odd [1] {a,b}/x"], &[7]),
        (&["**/x.idx"], &[7]),
    ];
    for (names, expected) in cases {
        let mut shards = validation_tokens(&folder.validating(names)).unwrap();
        shards.dedup();
        assert_eq!(shards, expected, "{names:?}");
    }
}

#[test]
fn natural_order_is_pinned() {
    let folder = Folder::new();
    let names = ["B1", "a", "a1", "a01", "a2", "a2b9", "a2b10", "a10", "a_1", "b1"];
    names.iter().for_each(|name| folder.megatron(name, Dtype::Uint8, &[&[1]]));
    let summary = DataSummary::read(&folder.validating(&["."])).unwrap();
    let found = summary.valid_shards.iter().map(|shard| shard.path.file_stem().unwrap());
    assert_eq!(found.collect::<Vec<_>>(), names);
}

#[test]
fn a_split_cuts_each_shard_between_sequences_or_else_tokens() {
    let folder = Folder::new();
    // Half of 5 sequences rounds to 2, and three quarters to 4.
    folder.megatron("a", Dtype::Uint16, &[&[0], &[1, 2], &[3, 4, 5], &[6, 7], &[8]]);
    folder.raw("b.bin", Dtype::Uint16, 100..108);
    let mut settings = folder.settings();
    (settings.data_path, settings.dtype) = (folder.names(&["a", "b.bin"]), Some(Dtype::Uint16));
    (settings.split, settings.order) = ("2,1,1".parse().ok(), Order::Sequential);
    (settings.seq_length, settings.global_batch_size) = (6, 1);

    assert_eq!(validation_tokens(&settings).unwrap(), [3, 4, 5, 6, 7, 104, 105]);
    let mut loader = Loader::new(&settings, &Solo).unwrap();
    assert_eq!(loader.data().held_out_tokens(), 3);
    let batches = drain(&mut loader, &Solo);
    assert_eq!(batches[0].rows().next().unwrap().labels, [1, 2, 100, 101, 102, 103]);
}

#[test]
fn tokens_across_2_and_4_gib_read_exactly() {
    let folder = Folder::new();
    let marked: Vec<i64> = (1..=9).collect();
    for edge in [1 << 31, 1 << 32, 1 << 33] {
        folder.patch("sparse.bin", edge - 8, &stored(Dtype::Uint16, marked.clone()));
    }
    for (edge, io) in
        [1u64 << 31, 1 << 32, 1 << 33].into_iter().flat_map(|e| [(e, Io::Mmap), (e, Io::Read)])
    {
        let mut settings = folder.settings();
        (settings.data_path, settings.dtype) = (folder.names(&["sparse.bin"]), Some(Dtype::Uint16));
        (settings.order, settings.global_batch_size, settings.io) = (Order::Sequential, 1, io);
        (settings.start_step, settings.stop_step) = (edge / 8 - 1, Some(edge / 8 + 1));
        let batches = drain(&mut Loader::new(&settings, &Solo).unwrap(), &Solo);
        let labels: Vec<_> =
            batches.iter().flat_map(|batch| batch.rows().next().unwrap().labels).collect();
        assert!(labels.into_iter().eq(&marked[1..]), "{edge}, {io:?}");
    }
}

#[test]
fn bad_files_are_refused_by_name() {
    type Damage = fn(&Folder);
    let cases: [(&str, Damage, &[&str]); 17] = [
        ("absent", |_| (), &["absent", "no such file"]),
        ("absent*", |_| (), &["absent*", "no file matches"]),
        ("{corpus,other}", |_| (), &["other", "no such file"]),
        (
            "empty",
            |f| f.write("empty/notes.txt", ""),
            &["empty", "expected token files", "notes.txt"],
        ),
        ("corpus", |f| f.resize("corpus.bin", 198), &["corpus.bin", "198 bytes", "describes 200"]),
        ("corpus", |f| f.resize("corpus.bin", 202), &["corpus.bin", "202 bytes", "describes 200"]),
        ("corpus", |f| f.resize("corpus.idx", 100), &["corpus.idx", "100 bytes", "truncated"]),
        ("corpus", |f| f.resize("corpus.idx", 0), &["corpus.idx", "truncated"]),
        ("corpus", |f| f.patch("corpus.idx", 0, b"TNTIDX\0\0"), &["corpus.idx", "TNTIDX"]),
        ("corpus", |f| f.patch("corpus.idx", 9, &[2]), &["corpus.idx", "version 2"]),
        ("corpus", |f| f.patch("corpus.idx", 17, &[7]), &["corpus.idx", "float"]),
        ("corpus", |f| f.patch("corpus.idx", 18, &[255; 8]), &["corpus.idx", "header calls for"]),
        ("corpus", |f| std::fs::remove_file(f.path("corpus.bin")).unwrap(), &["corpus.bin"]),
        ("odd.bin", |f| f.write("odd.bin", [0; 7]), &["odd.bin", "7 bytes", "--dtype"]),
        ("a.npy", |f| f.write("a.npy", b"\x93NUMPY\x01\0"), &["a.npy", "NumPy"]),
        ("a.jsonl", |f| f.write("a.jsonl", "{}"), &["a.jsonl", "text"]),
        ("pipe.bin", |f| make_fifo(f, "pipe.bin"), &["pipe.bin", "not a regular file"]),
    ];
    for (name, damage, parts) in cases {
        let folder = Folder::with_corpus(100);
        damage(&folder);
        let mut settings = folder.validating(&[name]);
        settings.dtype = Some(Dtype::Uint16);
        assert_mentions(validation_tokens(&settings).unwrap_err(), parts);
    }
}

fn make_fifo(folder: &Folder, name: &str) {
    nix::unistd::mkfifo(&folder.path(name), nix::sys::stat::Mode::S_IRWXU).unwrap();
}

#[test]
fn a_width_is_never_guessed() {
    let folder = Folder::new();
    folder.raw("train.bin", Dtype::Uint16, 0..100);
    let read: Result<_> = validation_tokens(&folder.validating(&["train.bin"]));
    assert_mentions(read.unwrap_err(), &["train.bin", "train.idx", "--dtype"]);
}

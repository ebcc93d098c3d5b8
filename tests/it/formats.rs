//! The peers' token formats: each gives what Megatron's does, and none is ever misread.

use pretrain_loader::comm::Solo;
use pretrain_loader::verify::{Options, verify};
use pretrain_loader::{DataSummary, Dtype, ErrorKind, Io, Loader, Order, Packing, Settings};
use proptest::prelude::*;
use proptest::sample::Index;
use serde_json::json;

use crate::support::*;

on_both_backends!(
    every_format_gives_megatrons_rows_under_every_packing,
    verify_sees_each_token_once_where_blocks_cut_through_tokens,
    headers_are_passed_over_and_a_row_of_an_array_is_a_document,
    a_loss_mask_masks_its_own_tokens_label_and_is_counted_over_ranks,
    the_field_chooses_among_members_and_is_part_of_the_data,
    what_cannot_be_read_in_place_is_refused_by_name,
    a_lit_gpt_header_gives_the_type_and_is_not_data,
    every_integer_type_of_litdata_is_read,
    a_packed_shard_and_its_unpacked_copy_are_one,
    a_negative_token_is_an_error_with_no_vocabulary,
    damage_is_refused_or_stays_within_one_token,
);

type Writer = fn(&Folder, Documents<'_>);

fn json_of(tokens: &[i64]) -> Vec<u8> {
    serde_json::to_vec(tokens).unwrap()
}

/// Those that know their documents. Each writes into the folder `d`.
const WRITERS: [(&str, Writer); 17] = [
    ("fairseq", |folder, all| folder.fairseq("d/a", all)),
    ("olmo", |folder, all| folder.olmo("d/a", all)),
    ("datatrove", |folder, all| folder.datatrove("d/a", all)),
    ("litdata", |folder, all| folder.litdata("d", all)),
    ("mds", |folder, all| folder.mds("d/a.mds", "ndarray:int32", false, all)),
    ("mds", |folder, all| folder.mds("d/a.mds", "ndarray", true, all)),
    ("mds", |folder, all| folder.mds("d/a.bin", "ndarray:int32", true, all)),
    ("webdataset", |folder, all| folder.webdataset("d/a.tar", "Tokens.npy", all, npy_of)),
    ("webdataset", |folder, all| folder.webdataset("d/a.tar", "json", all, json_of)),
    ("webdataset", |folder, all| {
        folder.webdataset("d/a.bin", "json.gz", all, |tokens| gzip(json_of(tokens)))
    }),
    ("mds", |folder, all| packed_mds(folder, "zstd", all, zstd)),
    ("mds", |folder, all| packed_mds(folder, "gz", all, gzip)),
    ("mds", |folder, all| packed_mds(folder, "snappy", all, snappy)),
    ("litdata", |folder, all| litdata_of_arrays(folder, None, all)),
    ("litdata", |folder, all| litdata_of_arrays(folder, Some("chunk"), all)),
    ("litdata", |folder, all| litdata_of_arrays(folder, Some("batch"), all)),
    ("litdata", |folder, all| litdata_of_arrays(folder, Some("sample"), all)),
];

fn snappy(bytes: Vec<u8>) -> Vec<u8> {
    snap::raw::Encoder::new().compress_vec(&bytes).unwrap()
}

/// Only the compressed shard, as MosaicML's writer leaves it.
fn packed_mds(folder: &Folder, suffix: &str, all: Documents<'_>, pack: fn(Vec<u8>) -> Vec<u8>) {
    folder.mds("plain/a.mds", "ndarray:int32", true, all);
    folder.write(&format!("d/a.mds.{suffix}"), pack(folder.read("plain/a.mds")));
    let shard = json!({
        "raw_data": {"basename": "a.mds"},
        "zip_data": {"basename": format!("a.mds.{suffix}")},
    });
    folder.write("d/index.json", json!({"shards": [shard]}).to_string());
}

/// Without `TokensLoader`, and compressed at the given `level`.
fn litdata_of_arrays(folder: &Folder, level: Option<&str>, all: Documents<'_>) {
    let item = |tokens: &Vec<i64>| sample_of(&[stored(Dtype::Int32, tokens.clone())]);
    let items: Vec<_> = all.iter().map(item).collect();
    let chunk = match level {
        None => with_offsets(b"", &items),
        Some("chunk") => zstd(with_offsets(b"", &items)),
        Some("batch") => litdata_batches(&items),
        Some(_) => with_offsets(b"", &items.iter().map(zstd).collect::<Vec<_>>()),
    };
    let config = json!({
        "data_format": ["no_header_numpy:2"],
        "item_loader": "PyTreeLoader",
        "compression": level.map(|_| "zstd"),
        "compression_level": level,
    });
    folder.litdata_chunk("d", config, chunk);
}

fn documents(lengths: &[usize]) -> Vec<Vec<i64>> {
    let mut tokens = 70_000..;
    lengths.iter().map(|&len| tokens.by_ref().take(len).collect()).collect()
}

fn rows(settings: &Settings) -> Vec<[Vec<i64>; 3]> {
    let batches = drain(&mut Loader::new(settings, &Solo).unwrap(), &Solo);
    let rows = batches.iter().flat_map(|batch| batch.rows());
    let arrays = rows.map(|row| [row.tokens, row.labels, row.position_ids.unwrap_or(&[])]);
    arrays.map(|arrays| arrays.map(<[i64]>::to_vec)).collect()
}

fn every_format_gives_megatrons_rows_under_every_packing(backend: Backend) {
    let all = documents(&[5, 0, 300, 1, 7, 7, 7, 0, 0, 40, 2, 9]);
    for (format, write) in WRITERS {
        let folder = Folder::on(backend);
        write(&folder, &all);
        let shard_len =
            if folder.path("d/chunk-0-9.bin").exists() { all.len() / 2 } else { all.len() };
        for (nth, part) in all.chunks(shard_len).enumerate() {
            folder.megatron(
                &format!("m/{nth}"),
                Dtype::Int32,
                &part.iter().map(Vec::as_slice).collect::<Vec<_>>(),
            );
        }
        let before = folder.list("d");
        for (packing, order, io) in [
            (Packing::Windows, Order::Shuffle, Io::Mmap),
            (Packing::Windows, Order::Megatron, Io::Read),
            (Packing::ShuffledDocuments, Order::Shuffle, Io::Read),
            (Packing::Documents, Order::Shuffle, Io::Mmap),
        ] {
            let mut settings = folder.settings();
            settings.packing = packing;
            settings.order = order;
            settings.io = io;
            settings.reset_position_ids = true;
            settings.eod_mask_loss = true;
            settings.seq_length = 11;
            settings.global_batch_size = 2;
            settings.split = "5,1".parse().ok();
            let [found, expected] = ["d", "m"].map(|name| {
                settings.data_path = folder.names(&[name]);
                rows(&settings)
            });
            assert!(found == expected && found.len() >= 8, "{format}, {packing:?}, {order:?}");
        }
        let mut settings = folder.validating(&["d/*"]);
        assert_eq!(
            DataSummary::read(&settings).unwrap().valid_shards[0].format.to_string(),
            format
        );
        settings.vocab_size = Some(70_370);
        let report = verify(&settings, &Options::default(), &Solo, |_, _| ()).unwrap();
        assert_eq!((report.problem_count, report.max_token), (8, 70_377), "{format}");
        assert_eq!(folder.list("d"), before);
    }
}

fn verify_sees_each_token_once_where_blocks_cut_through_tokens(backend: Backend) {
    let all: Vec<_> = (0..9).map(|nth| vec![900 + nth; 60_001]).collect();
    for (format, write) in [WRITERS[3], WRITERS[5], WRITERS[7]] {
        let folder = Folder::on(backend);
        write(&folder, &[&all[..], &all[..]].concat());
        let mut settings = folder.validating(&["d"]);
        settings.vocab_size = Some(901);
        let report = verify(&settings, &Options::default(), &Solo, |_, _| ()).unwrap();
        assert_eq!((report.problem_count, report.max_token), (16 * 60_001, 908), "{format}");
    }
}

fn headers_are_passed_over_and_a_row_of_an_array_is_a_document(backend: Backend) {
    let folder = Folder::on(backend);
    let tokens = (70_000..70_024).collect::<Vec<_>>();
    folder.llmc("a.bin", &tokens[..6]);
    folder.write("b.raw", npy_of(&tokens[6..12]));
    folder
        .write("c.npy", npy("<u4", false, "(3, 4)", &stored(Dtype::Uint32, tokens[12..].to_vec())));
    assert_eq!(validation_tokens(&folder.validating(&["."])).unwrap(), tokens);

    let mut settings = folder.settings();
    settings.data_path = folder.names(&["c.npy"]);
    settings.packing = Packing::Documents;
    settings.order = Order::Sequential;
    settings.seq_length = 3;
    settings.global_batch_size = 3;
    assert_eq!(rows(&settings)[1][..2], [&tokens[16..19], &tokens[17..20]]);
}

fn a_lit_gpt_header_gives_the_type_and_is_not_data(backend: Backend) {
    let folder = Folder::on(backend);
    let tokens: Vec<_> = (70_000..70_024).collect();
    folder.litgpt("a.bin", &tokens);
    let mut settings = folder.validating(&["a.bin"]);
    for dtype in [None, Some(Dtype::Uint16)] {
        settings.dtype = dtype;
        assert_eq!(validation_tokens(&settings).unwrap(), tokens);
    }
    for (offset, byte, found) in [(7, 2, "version 2"), (15, 6, "float"), (16, 25, "describes 124")]
    {
        folder.litgpt("a.bin", &tokens);
        folder.patch("a.bin", offset, &[byte]);
        assert_mentions(validation_tokens(&settings).unwrap_err(), &["a.bin", found]);
    }
}

fn every_integer_type_of_litdata_is_read(backend: Backend) {
    use Dtype::*;
    let of_numpy = (0..).zip([Int8, Int16, Int32, Int64, Uint8, Uint16, Uint32, Uint64]);
    let of_torch = [(11, Uint8), (12, Int8), (13, Int16), (16, Int32), (17, Int64), (20, Uint16)];
    let of_numpy = of_numpy.map(|(code, dtype)| (format!("no_header_numpy:{code}"), dtype));
    let of_torch = of_torch.map(|(code, dtype)| (format!("no_header_tensor:{code}"), dtype));
    let folder = Folder::on(backend);
    let tokens: Vec<_> = (1..=24).collect();
    let check = |format: &str, loader: Option<&str>, item: Vec<u8>, dtype| {
        let config = json!({"data_format": [format], "item_loader": loader});
        folder.litdata_chunk("d", config, with_offsets(b"", &[item]));
        let settings = folder.validating(&["d"]);
        assert_eq!(DataSummary::read(&settings).unwrap().valid_shards[0].dtype, dtype, "{format}");
        assert_eq!(validation_tokens(&settings).unwrap(), tokens, "{format}");
    };
    for (format, dtype) in of_numpy.chain(of_torch) {
        check(&format, Some("TokensLoader"), stored(dtype, tokens.clone()), dtype);
    }
    let array = stored(Int32, tokens.clone());
    // Early versions did not name the loader.
    check("no_header_numpy:2", None, array.clone(), Int32);
    check("no_header_numpy:2", None, sample_of(std::slice::from_ref(&array)), Int32);
    let of_rank_2 = [
        ("numpy", [2, 2, 1, 24].map(u32::to_le_bytes)),
        ("tensor", [16, 2, 1, 24].map(u32::to_be_bytes)),
    ];
    for (format, header) in of_rank_2 {
        let item = sample_of(&[[header.as_flattened(), &array].concat()]);
        check(format, Some("PyTreeLoader"), item, Int32);
    }
}

fn a_packed_shard_and_its_unpacked_copy_are_one(backend: Backend) {
    let folder = Folder::on(backend);
    let all = documents(&[50, 60]);
    packed_mds(&folder, "zstd", &all, zstd);
    let mut settings = folder.settings();
    settings.data_path = folder.names(&["d"]);
    let mut loader = Loader::new(&settings, &Solo).unwrap();
    drain(&mut loader, &Solo);

    folder.write("d/a.mds", folder.read("plain/a.mds"));
    Loader::new(&settings, &Solo).unwrap().resume(&loader.state()).unwrap();
    assert_eq!(validation_tokens(&folder.validating(&["d/a.*"])).unwrap(), all.concat());
}

fn a_negative_token_is_an_error_with_no_vocabulary(backend: Backend) {
    for (dtype, token, shown) in [
        (Dtype::Int8, -1, "token -1 at position 700 (byte 700)"),
        (Dtype::Int16, -100, "token -100 at position 700 (byte 1400)"),
        (Dtype::Int32, -100, "token -100 at position 700 (byte 2800)"),
        (Dtype::Int64, i64::MIN, "token -9223372036854775808 at position 700 (byte 5600)"),
        (Dtype::Uint64, i64::MIN, "token 9223372036854775808 at position 700 (byte 5600)"),
    ] {
        let folder = Folder::on(backend);
        let mut tokens = vec![1; 2000];
        tokens[700] = token;
        folder.megatron("a", dtype, &[&tokens]);
        let mut settings = folder.validating(&["a"]);
        settings.seq_length = 1999;
        let error = validation_tokens(&settings).unwrap_err();
        assert_mentions(error, &["a.bin", shown, "in no vocabulary"]);
    }
}

#[test]
fn a_wrong_dtype_gets_a_warning_that_names_the_likely_one() {
    let folder = Folder::new();
    let tokens: Vec<_> = (0..400).map(|nth| nth * 7919 % 50_257).collect();
    folder.raw("wide.bin", Dtype::Uint32, tokens.clone());
    folder.raw("narrow.ds", Dtype::Uint16, tokens.clone());
    let samples: Vec<_> =
        tokens.chunks(2).map(|pair| sample_of(&[stored(Dtype::Int64, pair.to_vec())])).collect();
    folder.write("a.mds", mds_of(&[("tokens", "bytes")], &samples));
    for (name, written, given) in [
        ("wide.bin", "uint32", "uint16"),
        ("narrow.ds", "uint16", "uint32"),
        ("a.mds", "int64", "int32"),
        // This time its index is in the cache.
        ("a.mds", "int64", "int32"),
    ] {
        let log = |dtype| {
            folder.alone(&format!("inspect --data-path {name} --dtype {dtype}")).finish().stderr
        };
        assert_mentions(log(given), &["warning", name, &format!("look like {written}")]);
        assert!(!log(written).contains("warning"), "{name}");
    }
}

fn a_loss_mask_masks_its_own_tokens_label_and_is_counted_over_ranks(backend: Backend) {
    let folder = Folder::on(backend);
    folder.datatrove("a", &documents(&[10, 15, 8]));
    folder.write("a.ds.loss", (0..33).map(|at| u8::from(at % 5 != 0)).collect::<Vec<_>>());
    folder.datatrove("b", &[(80_000..80_016).collect()]);
    for eod_mask_loss in [false, true] {
        let mut settings = folder.settings();
        settings.data_path = folder.names(&["a", "b.ds"]);
        settings.eod_mask_loss = eod_mask_loss;
        settings.order = Order::Sequential;
        settings.seq_length = 8;
        settings.global_batch_size = 6;
        let batches: Vec<_> = drain_ranks(3, &settings).into_iter().flatten().collect();
        let labels =
            batches.iter().flat_map(|batch| batch.rows()).flat_map(|row| row.labels.to_vec());
        let is_masked =
            |token: i64| token < 80_000 && token % 5 == 0 || eod_mask_loss && token == 80_000;
        let expected: Vec<_> = (70_001..70_033)
            .chain(80_000..80_016)
            .map(|token| if is_masked(token) { -100 } else { token })
            .collect();
        assert_eq!(labels.collect::<Vec<_>>(), expected);
        assert!(
            batches.iter().all(|batch| batch.global_targets() == 42 - u64::from(eod_mask_loss))
        );
    }
}

#[test]
fn a_document_that_is_cut_within_its_prompt_is_counted() {
    let folder = Folder::new();
    folder.datatrove("a", &documents(&[10]));
    folder.write("a.ds.loss", [0, 0, 0, 0, 0, 0, 0, 0, 1, 1]);
    let flags = "--data-path a --packing documents --seq-length 4 --global-batch-size 1 --json";
    let finished = folder.alone(flags).finish();
    assert_eq!(finished.json(0)["truncated_tokens"], 5);
    assert_mentions(finished.stderr, &["cut before its first target"]);
}

#[test]
fn a_prepared_file_that_has_lost_its_mask_is_refused() {
    let folder = Folder::new();
    folder.raw("a.ds", Dtype::Uint16, vec![1; 87_339]);
    let record = include_str!("stored/text-v1.prepared");
    folder.write("a.prepared", record.replace("\"text\"", "\"chosen\", \"rejected\""));
    let inspect = || folder.alone("inspect --data-path a --dtype uint16").finish();
    inspect().fails(1, &["a.ds", ".ds.loss"]);
    folder.write("a.ds.loss", [1; 87_339]);
    assert_mentions(inspect().stderr, &["warning", "--group-size 2"]);
}

fn the_field_chooses_among_members_and_is_part_of_the_data(backend: Backend) {
    let folder = Folder::on(backend);
    let members = [("0.a.npy", npy_of(&[1; 40])), ("0.b.npy", npy_of(&[2; 40]))];
    folder.tar("corpus", &members);
    let mut settings = folder.settings();
    let refusal = Loader::new(&settings, &Solo).err().unwrap();
    assert_mentions(refusal, &["corpus", "--field is not set", "a.npy, b.npy"]);

    settings.field = Some("b".into());
    let mut loader = Loader::new(&settings, &Solo).unwrap();
    assert_eq!(drain(&mut loader, &Solo)[0].rows().next().unwrap().tokens, [2; 4]);
    settings.field = Some("a.npy".into());
    let resumed = Loader::new(&settings, &Solo).unwrap().resume(&loader.state());
    assert_mentions(resumed.unwrap_err(), &["training data"]);
}

#[test]
fn a_cached_index_is_kept_until_its_file_changes() {
    let folder = Folder::new();
    folder.webdataset("a.tar", "npy", &documents(&[3, 9]), npy_of);
    let inspect = || folder.alone("inspect --data-path a.tar --json").finish();
    assert_eq!([inspect(), inspect()].map(|job| job.stderr.contains("indexing")), [true, false]);
    folder.webdataset("a.tar", "npy", &documents(&[4, 9]), npy_of);
    assert_eq!(inspect().json(0)["tokens"], 13);

    for name in folder.list(".cache/pretrain_loader") {
        folder.resize(&format!(".cache/pretrain_loader/{name}"), 30);
    }
    inspect().fails(1, &[".index", "damaged; delete it"]);
    folder
        .alone("inspect --data-path a.tar --cache-dir a.tar/x")
        .finish()
        .fails(1, &["--cache-dir"]);
}

fn what_cannot_be_read_in_place_is_refused_by_name(backend: Backend) {
    fn edit(folder: &Folder, name: &str, old: &str, new: &str) {
        folder.write(name, String::from_utf8(folder.read(name)).unwrap().replace(old, new));
    }
    type Write<'a> = &'a dyn Fn(&Folder);
    let all = documents(&[5, 7]);
    let mds_index = br#"{"shards": [{"raw_data": {"basename": "s.mds"}, "zip_data": {"basename": "s.mds.bz2"}}]}"#;
    let cases: [(Write<'_>, &[&str]); 31] = [
        (
            &|folder| folder.tar("d/a.tar", &[("0.tags.json", "[1]"), ("0.words.json", "[-1]")]),
            &["--field is not set"],
        ),
        (
            &|folder| folder.tar("d/a.tar", &[("0.json", "[1]"), ("0.npz", "PK")]),
            &["--field is not set"],
        ),
        (
            &|folder| {
                folder.tar("d/a.tar", &[("0.a.json", "[1]")]);
                folder.tar("d/b.tar", &[("0.b.json", "[1]")])
            },
            &["a.json", "b.json", "--field"],
        ),
        (
            &|folder| {
                folder.tar("d/a.tar", &[("0.json", "[1]")]);
                folder.resize("d/a.tar", 30_720)
            },
            &["never written"],
        ),
        (&|folder| folder.write("d/a.bin", b"BZh51AY&SY"), &["a.bin", "bzip2"]),
        (&|folder| folder.write("d/a.bin", "Error: access denied"), &["a.bin", "is text"]),
        (
            &|folder| folder.write("d/a.npy", npy(">u2", false, "(2,)", &[0; 4])),
            &["a.npy", "big-endian"],
        ),
        (
            &|folder| folder.write("d/a.npy", npy("<f4", false, "(2,)", &[0; 8])),
            &["a.npy", "floats"],
        ),
        (
            &|folder| folder.write("d/a.npy", npy("<u2", true, "(2, 2)", &[0; 8])),
            &["Fortran order"],
        ),
        (
            &|folder| folder.write("d/a.npy", npy("<u2", false, "(2, 2, 1)", &[0; 8])),
            &["[2, 2, 1]"],
        ),
        (
            &|folder| folder.write("d/a.npy", npy("<u2", false, "(9,)", &[0; 8])),
            &["136 bytes", "146"],
        ),
        (
            &|folder| folder.write("d/a.npy", npy("<u2", false, "(9999999999, 9999999999)", &[])),
            &["header"],
        ),
        (&|folder| folder.write("d/a.npy", b"\x93NUMPY\x02\0\xff\xff\xff\xff{"), &["header"]),
        (&|folder| folder.write("d/a.tar", gzip("anything")), &["a.tar", "compressed"]),
        (
            &|folder| folder.write("d/a.bin", "<?xml version='1.0'?><Error/>\n"),
            &["a.bin", "is text"],
        ),
        (&|folder| folder.tar("d/a.tar", &[("0.wav", "RIFF")]), &["a.tar", "wav", "--manifest"]),
        (
            &|folder| folder.tar("d/a.tar", &[("0.json", "[1]"), ("1.json", "[-1]")]),
            &["1.json", "-1"],
        ),
        (
            &|folder| folder.tar("d/a.tar", &[("0.json", "[1]"), ("1.txt", "[1]")]),
            &["no member 1.json"],
        ),
        (
            &|folder| folder.tar("d/a.tar", &[("0.json", "[1]"), ("0.json", "[1]")]),
            &["0.json comes twice"],
        ),
        (
            &|folder| {
                folder.tar("d/a.tar", &[("0.json", "[1]")]);
                folder.write("d/a.tar", folder.read("d/a.tar").repeat(2))
            },
            &["joined"],
        ),
        (&|folder| folder.mds("d/a.mds", "ndarray:float32", false, &all), &["a.mds", "floats"]),
        (&|folder| folder.mds("d/a.mds", "bytes", false, &all), &["column tokens", "--dtype"]),
        (
            &|folder| {
                folder.write("d/index.json", mds_index);
                folder.write("d/s.mds.bz2", "BZh9")
            },
            &["s.mds.bz2", "compressed with bz2"],
        ),
        (
            &|folder| {
                folder.write(
                    "d/a.mds",
                    mds_of(&[("tokens", "ndarray:uint8")], &[sample_of(&[vec![4, 2, 7, 7, 7]])]),
                )
            },
            &["a.mds", "sample 0", "damaged"],
        ),
        (
            &|folder| folder.write("d/a.mds.zstd", zstd([0; 8].repeat(99))),
            &["a.mds.zstd", "one whole shard"],
        ),
        (
            &|folder| folder.write("d/a.mds.zstd", zstd(mds_of(&[("text", "str")], &[]))),
            &["a.mds.zstd (unpacked)", "text (str)"],
        ),
        (
            &|folder| {
                folder.litdata("d", &all);
                edit(folder, "d/index.json", "\"item_", "\"compression\": \"lz4\", \"item_")
            },
            &["lz4"],
        ),
        (
            &|folder| {
                folder.litdata("d", &all);
                edit(folder, "d/index.json", "TokensL", "ParquetL")
            },
            &["ParquetLoader"],
        ),
        (
            &|folder| {
                folder.litdata("d", &all);
                edit(folder, "d/index.json", "chunk-0-8", "../x")
            },
            &["outside its folder"],
        ),
        (
            &|folder| {
                folder.datatrove("d/a", &all);
                folder.write("d/a.ds.loss", [1; 11])
            },
            &["a.ds.loss", "11 bytes", "12"],
        ),
        (
            &|folder| {
                folder.olmo("d/a", &all);
                folder.write("d/a.csv.gz", gzip("0,5\n6,12\n"))
            },
            &["a.csv.gz", "line 2", "6,12"],
        ),
    ];
    for (write, parts) in cases {
        let folder = Folder::on(backend);
        write(&folder);
        assert_mentions(validation_tokens(&folder.validating(&["d"])).unwrap_err(), parts);
    }
}

/// Whether the two differ in no more than one token, or in the two that a JSON list makes of one.
fn differ_in_one_place(found: &[i64], written: &[i64], is_text: bool) -> bool {
    let longer = found.len().max(written.len());
    let is_same = |(one, other): &(&i64, &i64)| one == other;
    let same_start = found.iter().zip(written).take_while(is_same).count();
    let same_end = found.iter().rev().zip(written.iter().rev()).take_while(is_same).count();
    if is_text {
        same_start + same_end + 2 >= longer
    } else {
        found.len() == written.len() && same_start + same_end + 1 >= longer
    }
}

/// One byte of a file is overwritten, or else the file is cut short there.
fn damage_is_refused_or_stays_within_one_token(backend: Backend) {
    // Small numbers and near misses pass more of the checks than other bytes do.
    let flip = prop_oneof![Just(1u8), Just(4), Just(8), 1..=u8::MAX];
    let damage =
        (0..WRITERS.len(), any::<Index>(), any::<Index>(), prop::option::weighted(0.8, flip));
    proptest!(seeded(300), |((writer, file, place, flip) in damage)| {
        let folder = Folder::on(backend);
        let written = documents(&[5, 0, 30, 1, 7]);
        let (format, write) = WRITERS[writer];
        write(&folder, &written);
        let written = written.concat();
        let name = format!("d/{}", file.get(&folder.list("d")));
        let bytes = folder.read(&name);
        let offset = place.index(bytes.len());
        match flip {
            Some(flip) => folder.patch(&name, offset as u64, &[bytes[offset] ^ flip]),
            None => folder.resize(&name, offset as u64),
        }

        let mut settings = folder.validating(&["d"]);
        let report = verify(&settings, &Options::default(), &Solo, |_, _| ());
        let is_clean = report.as_ref().is_ok_and(|report| report.problem_count == 0);
        let tokens = validation_tokens(&settings);
        settings.packing = Packing::Documents;
        let by_document =
            Loader::new(&settings, &Solo).and_then(|loader| validation_batches(&loader, &Solo));

        for error in [report.err(), tokens.clone().err(), by_document.err()].into_iter().flatten() {
            // A panic on another thread comes back as the job's error.
            prop_assert_ne!(error.kind(), ErrorKind::Job, "{}", error);
            prop_assert!(error.to_string().contains("/d"), "no file is named: {}", error);
            prop_assert!(!is_clean, "verify finds nothing, but a run ends with: {}", error);
        }
        // A byte of compressed data can stand for many, and these writers add no checksum.
        let has_magic = |magic: &[u8]| bytes.windows(4).any(|word| word == magic);
        let is_unchecked = name.ends_with("snappy") || has_magic(&[0x28, 0xb5, 0x2f, 0xfd]);
        match (tokens, flip) {
            (Ok(tokens), None) => prop_assert_eq!(tokens, written),
            (Ok(tokens), Some(_)) if is_unchecked => prop_assert_eq!(tokens.len(), written.len()),
            (Ok(tokens), Some(_)) => {
                let is_text = format == "webdataset" && !bytes.contains(&0x93);
                let is_close = differ_in_one_place(&tokens, &written, is_text);
                prop_assert!(is_close, "byte {} of {} gives {:?}", offset, name, tokens);
            }
            (Err(_), _) => {}
        }
    });
}

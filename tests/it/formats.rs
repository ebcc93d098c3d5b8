//! The peers' token formats: each gives what Megatron's does, and none is ever misread.

use pretrain_loader::comm::Solo;
use pretrain_loader::verify::{Options, verify};
use pretrain_loader::{DataSummary, Dtype, Io, Loader, Order, Packing, Settings};
use proptest::prelude::*;

use crate::support::*;

type Writer = fn(&Folder, Documents<'_>);

fn json_of(tokens: &[i64]) -> Vec<u8> {
    serde_json::to_vec(tokens).unwrap()
}

/// Those that know their documents. Each writes into the folder `d`.
const WRITERS: [(&str, Writer); 10] = [
    ("fairseq", |f, all| f.fairseq("d/a", all)),
    ("olmo", |f, all| f.olmo("d/a", all)),
    ("datatrove", |f, all| f.datatrove("d/a", all)),
    ("litdata", |f, all| f.litdata("d", all)),
    ("mds", |f, all| f.mds("d/a.mds", "ndarray:int32", false, all)),
    ("mds", |f, all| f.mds("d/a.mds", "ndarray", true, all)),
    ("mds", |f, all| f.mds("d/a.bin", "ndarray:int32", true, all)),
    ("webdataset", |f, all| f.webdataset("d/a.tar", "Tokens.npy", all, npy_of)),
    ("webdataset", |f, all| f.webdataset("d/a.tar", "json", all, json_of)),
    ("webdataset", |f, all| f.webdataset("d/a.bin", "json.gz", all, |it| gzip(json_of(it)))),
];

fn documents(lengths: &[usize]) -> Vec<Vec<i64>> {
    let mut tokens = 70_000..;
    lengths.iter().map(|&len| tokens.by_ref().take(len).collect()).collect()
}

fn rows(settings: &Settings) -> Vec<[Vec<i64>; 3]> {
    let batches = drain(&mut Loader::new(settings, &Solo).unwrap(), &Solo);
    let rows = batches.iter().flat_map(|batch| batch.rows());
    rows.map(|it| [it.tokens, it.labels, it.position_ids.unwrap_or(&[])].map(<[i64]>::to_vec))
        .collect()
}

#[test]
fn every_format_gives_megatrons_rows_under_every_packing() {
    let all = documents(&[5, 0, 300, 1, 7, 7, 7, 0, 0, 40, 2, 9]);
    for (format, write) in WRITERS {
        let folder = Folder::new();
        write(&folder, &all);
        let shard_len = if format == "litdata" { all.len() / 2 } else { all.len() };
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
            (settings.packing, settings.order, settings.io) = (packing, order, io);
            (settings.reset_position_ids, settings.eod_mask_loss) = (true, true);
            (settings.seq_length, settings.global_batch_size) = (11, 2);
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

#[test]
fn verify_sees_each_token_once_where_blocks_cut_through_tokens() {
    let all: Vec<_> = (0..9).map(|nth| vec![900 + nth; 60_001]).collect();
    for (format, write) in [WRITERS[3], WRITERS[5], WRITERS[7]] {
        let folder = Folder::new();
        write(&folder, &[&all[..], &all[..]].concat());
        let mut settings = folder.validating(&["d"]);
        settings.vocab_size = Some(901);
        let report = verify(&settings, &Options::default(), &Solo, |_, _| ()).unwrap();
        assert_eq!((report.problem_count, report.max_token), (16 * 60_001, 908), "{format}");
    }
}

#[test]
fn headers_are_passed_over_and_a_row_of_an_array_is_a_document() {
    let (folder, tokens) = (Folder::new(), (70_000..70_024).collect::<Vec<_>>());
    folder.llmc("a.bin", &tokens[..6]);
    folder.write("b.raw", npy_of(&tokens[6..12]));
    folder
        .write("c.npy", npy("<u4", false, "(3, 4)", &stored(Dtype::Uint32, tokens[12..].to_vec())));
    assert_eq!(validation_tokens(&folder.validating(&["."])).unwrap(), tokens);

    let mut settings = folder.settings();
    (settings.data_path, settings.packing) = (folder.names(&["c.npy"]), Packing::Documents);
    (settings.order, settings.seq_length, settings.global_batch_size) = (Order::Sequential, 3, 3);
    assert_eq!(rows(&settings)[1][..2], [&tokens[16..19], &tokens[17..20]]);
}

#[test]
fn a_loss_mask_masks_its_own_tokens_label_and_is_counted_over_ranks() {
    let folder = Folder::new();
    folder.datatrove("a", &documents(&[10, 15, 8]));
    folder.write("a.ds.loss", (0..33).map(|at| u8::from(at % 5 != 0)).collect::<Vec<_>>());
    folder.datatrove("b", &[(80_000..80_016).collect()]);
    for eod_mask_loss in [false, true] {
        let mut settings = folder.settings();
        (settings.data_path, settings.eod_mask_loss) =
            (folder.names(&["a", "b.ds"]), eod_mask_loss);
        (settings.order, settings.seq_length, settings.global_batch_size) =
            (Order::Sequential, 8, 6);
        let batches: Vec<_> = drain_ranks(3, &settings).into_iter().flatten().collect();
        let labels = batches.iter().flat_map(|it| it.rows()).flat_map(|it| it.labels.to_vec());
        let is_masked = |it: i64| it < 80_000 && it % 5 == 0 || eod_mask_loss && it == 80_000;
        let expected: Vec<_> = (70_001..70_033)
            .chain(80_000..80_016)
            .map(|it| if is_masked(it) { -100 } else { it })
            .collect();
        assert_eq!(labels.collect::<Vec<_>>(), expected);
        assert!(batches.iter().all(|it| it.global_targets() == 42 - u64::from(eod_mask_loss)));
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

#[test]
fn the_field_chooses_among_members_and_is_part_of_the_data() {
    let folder = Folder::new();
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
fn a_listing_is_kept_until_its_file_changes() {
    let folder = Folder::new();
    folder.webdataset("a.tar", "npy", &documents(&[3, 9]), npy_of);
    let inspect = || folder.alone("inspect --data-path a.tar --json").finish();
    assert_eq!([inspect(), inspect()].map(|it| it.stderr.contains("indexing")), [true, false]);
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

#[test]
fn what_cannot_be_read_in_place_is_refused_by_name() {
    fn edit(folder: &Folder, name: &str, old: &str, new: &str) {
        folder.write(name, String::from_utf8(folder.read(name)).unwrap().replace(old, new));
    }
    type Write<'a> = &'a dyn Fn(&Folder);
    let all = documents(&[5, 7]);
    let mds_index = br#"{"shards": [{"raw_data": {"basename": "s.mds"}, "compression": "zstd"}]}"#;
    let cases: [(Write<'_>, &[&str]); 28] = [
        (
            &|f| f.tar("d/a.tar", &[("0.mask.json", "[1]"), ("0.tokens.json", "[-1]")]),
            &["--field is not set"],
        ),
        (&|f| f.tar("d/a.tar", &[("0.json", "[1]"), ("0.npz", "PK")]), &["--field is not set"]),
        (
            &|f| {
                ["a", "b"].iter().for_each(|it| {
                    f.tar(&format!("d/{it}.tar"), &[(format!("0.{it}.json"), "[1]")])
                })
            },
            &["a.json", "b.json", "--field"],
        ),
        (
            &|f| {
                f.tar("d/a.tar", &[("0.json", "[1]")]);
                f.resize("d/a.tar", 30_720)
            },
            &["never written"],
        ),
        (&|f| f.write("d/a.bin", b"BZh51AY&SY"), &["a.bin", "bzip2"]),
        (&|f| f.write("d/a.bin", "Error: access denied"), &["a.bin", "is text"]),
        (&|f| f.write("d/a.npy", npy(">u2", false, "(2,)", &[0; 4])), &["a.npy", "big-endian"]),
        (&|f| f.write("d/a.npy", npy("<f4", false, "(2,)", &[0; 8])), &["a.npy", "floats"]),
        (&|f| f.write("d/a.npy", npy("<u2", true, "(2, 2)", &[0; 8])), &["Fortran order"]),
        (&|f| f.write("d/a.npy", npy("<u2", false, "(2, 2, 1)", &[0; 8])), &["[2, 2, 1]"]),
        (&|f| f.write("d/a.npy", npy("<u2", false, "(9,)", &[0; 8])), &["136 bytes", "146"]),
        (&|f| f.write("d/a.npy", npy("<u2", false, "(9999999999, 9999999999)", &[])), &["header"]),
        (&|f| f.write("d/a.npy", b"\x93NUMPY\x02\0\xff\xff\xff\xff{"), &["header"]),
        (&|f| f.write("d/a.tar", gzip("anything")), &["a.tar", "compressed"]),
        (&|f| f.write("d/a.bin", "<?xml version='1.0'?><Error/>\n"), &["a.bin", "is text"]),
        (&|f| f.tar("d/a.tar", &[("0.wav", "RIFF")]), &["a.tar", "wav", "--manifest"]),
        (&|f| f.tar("d/a.tar", &[("0.json", "[1]"), ("1.json", "[-1]")]), &["1.json", "-1"]),
        (&|f| f.tar("d/a.tar", &[("0.json", "[1]"), ("1.txt", "[1]")]), &["no member 1.json"]),
        (&|f| f.tar("d/a.tar", &[("0.json", "[1]"), ("0.json", "[1]")]), &["0.json comes twice"]),
        (
            &|f| {
                f.tar("d/a.tar", &[("0.json", "[1]")]);
                f.write("d/a.tar", f.read("d/a.tar").repeat(2))
            },
            &["joined"],
        ),
        (&|f| f.mds("d/a.mds", "ndarray:float32", false, &all), &["a.mds", "floats"]),
        (&|f| f.mds("d/a.mds", "bytes", false, &all), &["column tokens", "--dtype"]),
        (&|f| f.write("d/index.json", mds_index), &["s.mds", "compressed with zstd"]),
        (
            &|f| {
                f.litdata("d", &all);
                edit(f, "d/index.json", "\"item_", "\"compression\": \"zstd\", \"item_")
            },
            &["zstd"],
        ),
        (
            &|f| {
                f.litdata("d", &all);
                edit(f, "d/index.json", "TokensL", "PyTreeL")
            },
            &["PyTreeLoader"],
        ),
        (
            &|f| {
                f.litdata("d", &all);
                edit(f, "d/index.json", "chunk-0-8", "../x")
            },
            &["outside its folder"],
        ),
        (
            &|f| {
                f.datatrove("d/a", &all);
                f.write("d/a.ds.loss", [1; 11])
            },
            &["a.ds.loss", "11 bytes", "12"],
        ),
        (
            &|f| {
                f.olmo("d/a", &all);
                f.write("d/a.csv.gz", gzip("0,5\n6,12\n"))
            },
            &["a.csv.gz", "line 2", "6,12"],
        ),
    ];
    for (write, parts) in cases {
        let folder = Folder::new();
        write(&folder);
        assert_mentions(validation_tokens(&folder.validating(&["d"])).unwrap_err(), parts);
    }
}

proptest! {
    #![proptest_config(seeded(400))]

    /// Neither panics, and what was cut short is refused unless no token was lost.
    #[test]
    fn damage_is_survived_and_truncation_is_noticed(
        format in 0..WRITERS.len(),
        file: prop::sample::Index,
        at: prop::sample::Index,
        byte: Option<u8>,
    ) {
        let (folder, all) = (Folder::new(), documents(&[5, 0, 30, 1, 7]));
        WRITERS[format].1(&folder, &all);
        let name = format!("d/{}", file.get(&folder.list("d")));
        let at = at.index(folder.read(&name).len()) as u64;
        match byte {
            Some(byte) => folder.patch(&name, at, &[byte]),
            None => folder.resize(&name, at),
        }
        let mut settings = folder.validating(&["d"]);
        let _ = verify(&settings, &Options::default(), &Solo, |_, _| ());
        if let (None, Ok(tokens)) = (byte, validation_tokens(&settings)) {
            prop_assert_eq!(tokens, all.concat());
        }
        settings.packing = Packing::Documents;
        let _ = Loader::new(&settings, &Solo).and_then(|it| validation_batches(&it, &Solo));
    }
}

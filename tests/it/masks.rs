//! Masks that the data carries: each is applied, refused or warned of, and none is passed over.

use pretrain_loader::comm::Solo;
use pretrain_loader::verify::{Options, verify};
use pretrain_loader::{DataSummary, Dtype, Io, Loader, Result, Settings};
use serde_json::json;

use crate::support::*;

on_both_backends!(
    a_mask_beside_an_array_is_applied,
    gpt_neox_labels_are_applied,
    labels_and_masks_in_samples_are_applied,
    each_row_of_an_array_has_its_own_mask,
    what_cannot_be_applied_is_an_error,
);

/// A field's name, and its numbers for each sample.
type Field<'a> = (&'a str, Vec<Vec<i64>>);

/// Each writes the fields into the folder `d`.
const WRITERS: [fn(&Folder, &[Field<'_>]); 6] = [
    |folder, fields| folder.write("d/a.mds", mds(fields, "ndarray:int32", ndarray)),
    |folder, fields| folder.write("d/a.mds", mds(fields, "bytes", bare)),
    |folder, fields| folder.write("d/a.mds.zstd", zstd(mds(fields, "ndarray:int32", ndarray))),
    |folder, fields| webdataset(folder, fields, "npy", npy_of),
    |folder, fields| {
        webdataset(folder, fields, "json.gz", |numbers| gzip(json!(numbers).to_string()))
    },
    |folder, fields| {
        let leaves: Vec<_> = fields.iter().map(|(name, _)| (*name, "no_header_numpy:2")).collect();
        let chunk = with_offsets(b"", &samples(fields, bare));
        folder.litdata_chunk("d", litdata_dictionary(&leaves), chunk);
    },
];

fn bare(numbers: &[i64]) -> Vec<u8> {
    stored(Dtype::Int32, numbers.to_vec())
}

fn ndarray(numbers: &[i64]) -> Vec<u8> {
    [vec![4, numbers.len() as u8], bare(numbers)].concat()
}

fn samples(fields: &[Field<'_>], encode: fn(&[i64]) -> Vec<u8>) -> Vec<Vec<u8>> {
    let columns = |nth: usize| Vec::from_iter(fields.iter().map(|(_, all)| encode(&all[nth])));
    (0..fields[0].1.len()).map(|nth| sample_of(&columns(nth))).collect()
}

fn mds(fields: &[Field<'_>], encoding: &str, encode: fn(&[i64]) -> Vec<u8>) -> Vec<u8> {
    let columns: Vec<_> = fields.iter().map(|(name, _)| (*name, encoding)).collect();
    mds_of(&columns, &samples(fields, encode))
}

fn webdataset(folder: &Folder, fields: &[Field<'_>], suffix: &str, encode: fn(&[i64]) -> Vec<u8>) {
    let mut members = Vec::new();
    for nth in 0..fields[0].1.len() {
        for (name, all) in fields {
            members.push((format!("{nth}.{name}.{suffix}"), encode(&all[nth])));
        }
    }
    folder.tar("d/a.tar", &members);
}

/// Two samples, of the tokens 1 to 4 and 5 to 9.
fn input_ids() -> Field<'static> {
    ("input_ids", vec![vec![1, 2, 3, 4], vec![5, 6, 7, 8, 9]])
}

fn field<'a>(name: &'a str, first: &[i64], second: &[i64]) -> Field<'a> {
    (name, vec![first.to_vec(), second.to_vec()])
}

fn validating(folder: &Folder) -> Settings {
    let mut settings = folder.validating(&["d"]);
    settings.dtype = Some(Dtype::Int32);
    settings
}

/// The tokens that are targets.
fn targets(settings: &Settings) -> Result<Vec<i64>> {
    let batches = validation_batches(&Loader::new(settings, &Solo)?, &Solo)?;
    let labels = batches.iter().flat_map(|batch| batch.rows()).flat_map(|row| row.labels);
    Ok(labels.copied().filter(|&label| label != -100).collect())
}

fn a_mask_beside_an_array_is_applied(backend: Backend) {
    let documents = input_ids().1;
    let mask = [0, 0, 1, 1, 0, 0, 0, 1, 1];
    for (tokens_name, mask_name) in [
        ("token_ids_part_0000", "labels_mask_part_0000"),
        ("input_ids", "label_mask"),
        ("sft_tokens", "sft_label_mask"),
        ("part-0-00000", "part-0-00000-loss-mask"),
    ] {
        for kind in ["bare", "with documents", "NumPy"] {
            let folder = Folder::on(backend);
            let name = format!("{tokens_name}.npy");
            let mask_name = format!("{mask_name}.npy");
            folder.write(&mask_name, mask);
            // It belongs to another part.
            folder.write("labels_mask_part_0001.npy", [1; 9]);
            match kind {
                "bare" => folder.raw(&name, Dtype::Uint32, documents.concat()),
                "with documents" => folder.olmo(tokens_name, &documents),
                _ => {
                    folder.write(&name, npy_of(&documents.concat()));
                    folder.write(&mask_name, npy("|b1", false, "(9,)", &mask));
                }
            }
            let settings = folder.validating(&[&name]);
            assert_eq!(targets(&settings).unwrap(), [3, 4, 8, 9], "{name}, {kind}");
            assert_eq!(targets(&folder.validating(&["."])).unwrap(), [3, 4, 8, 9]);
            let report = verify(&settings, &Options::default(), &Solo, |_, _| ()).unwrap();
            assert_eq!(report.problem_count, 0, "{report:?}");

            folder.write(&mask_name, &mask[..8]);
            assert_mentions(targets(&settings).unwrap_err(), &[&name, &mask_name, "8"]);
        }
    }
}

fn gpt_neox_labels_are_applied(backend: Backend) {
    for (tokens, labels) in [
        ("sft_text_document", "sft_label_document"),
        ("sft_chosen_document", "sft_chosen_label_document"),
    ] {
        let folder = Folder::on(backend);
        folder.megatron(tokens, Dtype::Int32, &[&[1, 2, 3], &[4, 5, 0]]);
        folder.megatron(labels, Dtype::Int32, &[&[-100, -100, 3], &[-100, 5, 0]]);
        let settings = folder.validating(&[tokens]);
        assert_eq!(targets(&settings).unwrap(), [3, 5, 0]);
        let report = verify(&settings, &Options::default(), &Solo, |_, _| ()).unwrap();
        assert_eq!(report.problem_count, 0, "{report:?}");

        folder.resize(&format!("{labels}.bin"), 20);
        assert_mentions(targets(&settings).unwrap_err(), &[labels, "20 bytes", "24"]);
    }
}

fn labels_and_masks_in_samples_are_applied(backend: Backend) {
    const NO: i64 = -100;
    let labels = field("labels", &[NO, NO, 3, 4], &[NO, NO, NO, 8, 9]);
    let shifted = field("labels", &[NO, 3, 4, NO], &[NO, NO, 8, 9, NO]);
    let cases: [(Vec<Field<'_>>, &[i64]); 8] = [
        (vec![labels.clone()], &[3, 4, 8, 9]),
        (vec![shifted], &[3, 4, 8, 9]),
        (vec![field("labels", &[-1, 2, -1, 4], &[NO; 5])], &[2, 4]),
        (vec![field("loss_mask", &[0, 0, 1, 1], &[0, 0, 0, 1, 1])], &[3, 4, 8, 9]),
        (vec![field("assistant_masks", &[0, 0, 0, 1], &[1, 0, 0, 0, 0])], &[4, 5]),
        (vec![field("attention_mask", &[1, 1, 1, 0], &[1; 5]), labels], &[3, 8, 9]),
        // A loss mask goes with the labels, so it is shifted if they are.
        (
            vec![
                field("loss_mask", &[0, 1, 1, 0], &[0, 0, 1, 1, 0]),
                field("labels", &[2, 3, 4, 0], &[6, 7, 8, 9, 0]),
            ],
            &[3, 4, 8, 9],
        ),
        (vec![("labels", input_ids().1)], &[2, 3, 4, 5, 6, 7, 8, 9]),
    ];
    for (number, write) in WRITERS.iter().enumerate() {
        for (masks, expected) in &cases {
            let folder = Folder::on(backend);
            write(&folder, &[&[input_ids()], &masks[..]].concat());
            let mut settings = validating(&folder);
            settings.io = if number % 2 == 0 { Io::Mmap } else { Io::Read };
            assert_eq!(targets(&settings).unwrap(), *expected, "writer {number}, {masks:?}");
            let has_mask = DataSummary::read(&settings).unwrap().valid_shards[0].has_mask;
            assert_eq!(has_mask, expected.len() < 8);
            let report = verify(&settings, &Options::default(), &Solo, |_, _| ()).unwrap();
            assert_eq!((report.problem_count, report.max_token), (0, 9), "{report:?}");
        }
    }
}

fn each_row_of_an_array_has_its_own_mask(backend: Backend) {
    let folder = Folder::on(backend);
    let tokens = npy("<u2", false, "(2, 3)", &stored(Dtype::Uint16, 1..=6));
    let floats = [0f32, 1.0, 0.0, 0.0, 0.0, 1.0].map(f32::to_le_bytes);
    for (name, descr, mask) in [
        ("labels", "<u2", stored(Dtype::Uint16, [-100, 2, -100, -100, -100, 6])),
        ("loss_mask", "|b1", vec![0, 1, 0, 0, 0, 1]),
        ("loss_mask", "<f4", floats.concat()),
    ] {
        let mask = (format!("0.{name}.npy"), npy(descr, false, "(2, 3)", &mask));
        folder.tar("d/a.tar", &[("0.tokens.npy".into(), tokens.clone()), mask]);
        assert_eq!(targets(&validating(&folder)).unwrap(), [2, 6], "{descr}");
    }
}

fn what_cannot_be_applied_is_an_error(backend: Backend) {
    const NO: i64 = -100;
    let cases: [(Field<'_>, &[&str]); 5] = [
        (field("labels", &[20, 21, 22], &[23]), &["labels", "for 4 tokens", "its response"]),
        (
            field("labels", &[1, 2, 3, 4], &[5, 6, 70, 8, 9]),
            &["label 70 at position 2", "7, or -100"],
        ),
        (field("labels", &[NO, 2, 3, 4], &[6, 7, 8, 9, NO]), &["label 6 at position 0"]),
        (field("labels", &[NO, 3, 4, 50], &[NO; 5]), &["shifted", "last target"]),
        (field("loss_mask", &[0, 2, 1, 1], &[1; 5]), &["loss_mask", "found 2 at position 1"]),
    ];
    for write in WRITERS {
        for (mask, parts) in &cases {
            let folder = Folder::on(backend);
            write(&folder, &[input_ids(), mask.clone()]);
            assert_mentions(
                targets(&validating(&folder)).unwrap_err(),
                &[&["/d/"], *parts].concat(),
            );
        }
    }

    let folder = Folder::on(backend);
    let refusal = |name: &str| targets(&folder.validating(&[name])).unwrap_err();
    let pickled = sample_of(&[ndarray(&[1, 2]), b"\x80\x04".to_vec()]);
    folder.write("a.mds", mds_of(&[("input_ids", "ndarray:int32"), ("labels", "pkl")], &[pickled]));
    assert_mentions(refusal("a.mds"), &["column labels", "pkl"]);
    folder.tar("a.tar", &[("0.ids.json", "[1, 2]"), ("1.ids.json", "[3]"), ("1.mask.json", "[0]")]);
    assert_mentions(refusal("a.tar"), &["1.mask.json is a mask, which the first sample lacks"]);
    folder.tar("b.tar", &[("0.ids.json", "[1, 2]"), ("0.loss_mask.json", "[0.5, 1]")]);
    assert_mentions(refusal("b.tar"), &["0.5", "weights"]);
    let mut config =
        litdata_dictionary(&[("ids", "no_header_numpy:2"), ("labels", "no_header_numpy:2")]);
    config["item_loader"] = "TokensLoader".into();
    folder.litdata_chunk("lit", config, with_offsets(b"", &[bare(&[1, 2])]));
    assert_mentions(refusal("lit"), &["stores only the first"]);
}

#[test]
fn what_is_not_applied_is_warned_of_by_every_job() {
    let folder = Folder::new();
    let reversed = field("special_tokens_mask", &[1, 0, 0, 0], &[1, 0, 0, 0, 0]);
    folder.write("a.mds", mds(&[input_ids(), reversed], "ndarray:int32", ndarray));
    let beyond = field("labels", &[2, 3, 4, 50], &[6, 7, 8, 9, 51]);
    folder.write("b.mds", mds(&[input_ids(), beyond], "ndarray:int32", ndarray));
    for name in ["c/input_ids", "c/labels", "e/web", "f/token_ids_part_0", "f/token_ids_part_1"] {
        folder.write(&format!("{name}.npy"), npy_of(&[1, 2, 3]));
    }
    folder.write("e/label_mask.npy", [0, 1, 1]);
    folder.write("f/labels_mask_part_0.npy", [0, 1, 1]);
    folder.megatron("g_text_document", Dtype::Int32, &[&[1, 2, 3]]);
    folder.megatron("g_label_document", Dtype::Int32, &[&[7]]);
    for (data, parts) in [
        ("g_text_document", ["not applied", "g_label_document.bin"]),
        ("a.mds", ["not applied", "special_tokens_mask"]),
        ("b.mds", ["last label of 2 sample(s)", "b.mds"]),
        ("c/input_ids.npy", ["not applied", "labels.npy"]),
        ("e/web.npy", ["not applied", "label_mask.npy"]),
        ("f/token_ids_part_{0,1}.npy", ["no mask, unlike others", "token_ids_part_1.npy"]),
    ] {
        for _ in 0..2 {
            let finished = folder.alone(&format!("inspect --data-path {data} --json")).finish();
            finished.json(0);
            assert_mentions(finished.stderr, &parts);
        }
    }
    folder.write("plan.toml", "data_path = 'pipe:cat f/token_ids_part_0.npy'");
    let log = folder.alone("inspect --config plan.toml").finish().stderr;
    assert_mentions(log, &["loss mask, which pipe: does not bring"]);
}

/// Only a mask that masks something is part of the data.
#[test]
fn a_state_is_refused_once_a_mask_changes_the_targets() {
    let folder = Folder::new();
    let mut settings = folder.settings();
    settings.global_batch_size = 1;
    let tokens = input_ids().1.concat();
    folder.write("d/input_ids.npy", npy_of(&tokens));
    settings.data_path = folder.names(&["d/input_ids.npy"]);
    let mut loader = Loader::new(&settings, &Solo).unwrap();
    drain(&mut loader, &Solo);
    folder.write("d/label_mask.npy", [0, 0, 1, 1, 0, 0, 0, 1, 1]);
    let resumed = Loader::new(&settings, &Solo).unwrap().resume(&loader.state());
    assert_mentions(
        resumed.unwrap_err(),
        &["training data", "label_mask.npy is now applied", "--start-step"],
    );

    // The tokens of JSON lists are known by their values alone, so other members make no difference.
    let as_json = |numbers: &[i64]| json!(numbers).to_string().into_bytes();
    settings.data_path = folder.names(&["d/a.tar"]);
    webdataset(&folder, &[input_ids()], "json", as_json);
    let mut loader = Loader::new(&settings, &Solo).unwrap();
    drain(&mut loader, &Solo);
    for (mask, is_same) in [([1, 1, 1, 1], true), ([1, 1, 1, 0], false)] {
        webdataset(
            &folder,
            &[input_ids(), field("attention_mask", &mask, &[1; 5])],
            "json",
            as_json,
        );
        let resumed = Loader::new(&settings, &Solo).unwrap().resume(&loader.state());
        assert_eq!(resumed.is_ok(), is_same, "{resumed:?}");
    }
}

//! Batches in narrower types than `int64`.

use pretrain_loader::comm::Solo;
use pretrain_loader::{
    Batch, Dtype, IGNORE_LABEL, Loader, OutputDtype, Packing, Result, Settings, Token,
};

use crate::support::*;

fn batches(settings: &Settings, output_dtype: OutputDtype) -> Result<Vec<Batch>> {
    let mut settings = settings.clone();
    settings.output_dtype = output_dtype;
    training_batches(&mut Loader::new(&settings, &Solo)?, &Solo)
}

fn assert_same<T: Token>(narrow: &[Batch], wide: &[Batch]) {
    let widen = |values: &[T]| -> Vec<i64> {
        let widen = |&it: &T| if it == T::IGNORE_LABEL { IGNORE_LABEL } else { it.into() };
        values.iter().map(widen).collect()
    };
    assert_eq!(narrow.len(), wide.len());
    for (narrow, wide) in narrow.iter().zip(wide) {
        assert_eq!(narrow.dtype(), T::DTYPE);
        assert!(narrow.rows_as::<i64>().is_none() && narrow.rows().eq(wide.rows()));
        for (narrow, wide) in narrow.rows_as::<T>().unwrap().zip(wide.rows()) {
            assert_eq!(widen(narrow.tokens), wide.tokens);
            assert_eq!(widen(narrow.labels), wide.labels);
            assert_eq!(narrow.position_ids, wide.position_ids);
        }
    }
}

#[test]
fn every_type_holds_the_same_rows() {
    let folder = Folder::new();
    for dtype in [Dtype::Uint16, Dtype::Uint32, Dtype::Int16] {
        folder.skewed(&dtype.to_string(), dtype, 3000, 90);
    }
    for (packing, masks) in
        [(Packing::Windows, false), (Packing::ShuffledDocuments, true), (Packing::Documents, false)]
    {
        let on = |files: &[&str], output_dtype| {
            let mut settings = folder.settings();
            (settings.data_path, settings.packing) = (folder.names(files), packing);
            (settings.seq_length, settings.micro_batch_size) = (100, 2);
            (settings.eod_mask_loss, settings.no_drop_last) = (masks, masks);
            [output_dtype, OutputDtype::Int64].map(|dtype| batches(&settings, dtype).unwrap())
        };
        let [narrow, wide] = on(&["uint16"], OutputDtype::Stored);
        assert_same::<u16>(&narrow, &wide);
        let [narrow, wide] = on(&["uint16", "uint32"], OutputDtype::Stored);
        assert_same::<u32>(&narrow, &wide);
        let [narrow, wide] = on(&["uint16", "int16"], OutputDtype::Stored);
        assert_same::<i32>(&narrow, &wide);
        let [narrow, wide] = on(&["uint32", "int16"], OutputDtype::Int32);
        assert_same::<i32>(&narrow, &wide);
    }
}

#[test]
fn long_rows_are_whole_on_whichever_thread_they_are_widened() {
    let folder = Folder::new();
    let tokens = skewed_tokens(10_000, 1);
    let seq_length = 2_100;
    folder.megatron("a", Dtype::Uint16, &[&tokens[..3_333]]);
    folder.megatron("b", Dtype::Int16, &[&tokens[3_333..]]);
    let mut settings = folder.settings();
    (settings.data_path, settings.seq_length) = (folder.names(&["a", "b"]), seq_length);
    (settings.micro_batch_size, settings.no_drop_last) = (2, true);
    for threads in [0, 2] {
        settings.threads = Some(threads);
        for output in [OutputDtype::Int64, OutputDtype::Int32] {
            let batches = batches(&settings, output).unwrap();
            let rows = || batches.iter().flat_map(Batch::rows);
            for row in rows() {
                let first = row.sample.map_or(0, |sample| sample.number as usize * seq_length);
                let (labels, padding) = row.labels.split_at(row.targets);
                assert_eq!(row.tokens[..row.targets], tokens[first..][..row.targets]);
                assert_eq!(labels, &tokens[first + 1..][..row.targets]);
                assert!(padding.iter().all(|&label| label == IGNORE_LABEL));
            }
            assert_eq!(rows().map(|row| row.targets).sum::<usize>(), 4 * seq_length);
        }
    }
}

#[test]
fn a_token_that_does_not_fit_is_an_error() {
    let folder = Folder::new();
    folder.megatron("corpus", Dtype::Uint32, &[&[7; 5], &[1 << 31; 28]]);
    let error = batches(&folder.settings(), OutputDtype::Int32).unwrap_err();
    assert_mentions(error, &["corpus.bin", "token 2147483648", "--output-dtype"]);
}

#[test]
fn a_token_is_never_taken_for_an_ignored_label() {
    let folder = Folder::new();
    folder.megatron("corpus", Dtype::Uint16, &[&[7; 5], &[u16::IGNORE_LABEL.into(); 28]]);
    let mut settings = folder.settings();
    let unmasked = batches(&settings, OutputDtype::Stored).unwrap();
    assert!(unmasked.iter().any(|batch| batch.rows().any(|row| row.labels == [65_436; 4])));

    settings.eod_mask_loss = true;
    let error = batches(&settings, OutputDtype::Stored).unwrap_err();
    assert_mentions(error, &["corpus.bin", "token 65436", "--output-dtype"]);
}

#[test]
fn a_clash_with_the_ignored_label_does_not_wait_for_validation() {
    let folder = Folder::new();
    folder.megatron("corpus", Dtype::Uint16, &[&[65_500; 33]]);
    let mut settings = folder.settings();
    settings.valid_data_path = folder.names(&["corpus"]);
    assert_mentions(batches(&settings, OutputDtype::Stored).unwrap_err(), &["token 65500"]);

    (settings.vocab_size, settings.output_dtype) = (Some(65_536), OutputDtype::Stored);
    let error = Loader::new(&settings, &Solo).err().unwrap();
    assert_mentions(error, &["--vocab-size 65536", "0..65436", "--output-dtype"]);
}

#[test]
fn the_top_half_of_uint64_is_not_taken_for_negative() {
    let folder = Folder::new();
    folder.megatron("corpus", Dtype::Uint64, &[&[7; 5], &[IGNORE_LABEL; 28]]);
    for output in [OutputDtype::Int64, OutputDtype::Int32, OutputDtype::Stored] {
        let error = batches(&folder.settings(), output).unwrap_err();
        assert_mentions(error, &["token 18446744073709551516", "in no vocabulary"]);
    }
}

#[test]
fn no_command_gives_another_result() {
    let folder = Folder::new();
    folder.skewed("corpus", Dtype::Uint16, 3000, 90);
    let flags = "--data-path corpus --split 9,1 --seq-length 16 --global-batch-size 4";
    let results = ["int64", "int32", "stored"].map(|dtype| {
        let flags = format!("{flags} --eod-mask-loss --output-dtype {dtype}");
        let validation = folder.alone(&format!("{flags} --trace t")).json()["validation"].clone();
        let shown = folder.alone(&format!("show --step 3 {flags}")).json();
        (validation, folder.read("t/rank-0.jsonl"), shown)
    });
    assert!(results[0] == results[1] && results[0] == results[2]);
}

//! A URL gives what a path does.

use pretrain_loader::Dtype;

use super::*;

const SHAPE: &str = "--seq-length 32 --global-batch-size 6 --train-iters 12";

fn documents(count: usize) -> Vec<Vec<i64>> {
    let lengths = log_normal_lengths(count, 20.0, 1.0);
    lengths.iter().zip(1..).map(|(&len, seed)| skewed_tokens(len, seed)).collect()
}

#[test]
fn in_every_format() {
    let served = Served::new("");
    let (folder, documents) = (&served.folder, documents(3000));
    folder.fairseq("bucket/fairseq/a", &documents);
    folder.llmc("bucket/llmc/a.bin", &documents.concat());
    folder.litgpt("bucket/litgpt/a.bin", &documents.concat());
    folder.write("bucket/npy/a.npy", npy_of(&documents.concat()));
    folder.raw("bucket/raw/a.bin", Dtype::Uint32, documents.concat());
    folder.olmo("bucket/olmo/a", &documents);
    folder.datatrove("bucket/datatrove/a", &documents);
    folder.litdata("bucket/litdata", &documents);
    folder.mds("bucket/mds/shard.00000.mds", "ndarray", true, &documents);
    folder.webdataset("bucket/webdataset/a.tar", "npy", &documents[..300], npy_of);

    for data in ["llmc", "litgpt", "npy", "raw --dtype uint32", "raw --dtype uint32 --bos-token 7"]
    {
        served.assert_same_trace(1, &format!("{SHAPE} --data-path @/{data}"));
    }
    let scanned = "--dtype uint32 --eod-token 0 --packing shuffled-documents";
    served.assert_same_trace(3, &format!("{SHAPE} --data-path @/raw {scanned}"));
    for data in ["fairseq", "olmo --dtype uint32", "datatrove", "litdata", "mds", "webdataset"] {
        served.assert_same_trace(1, &format!("{SHAPE} --data-path @/{data}"));
        served.assert_same_trace(3, &format!("{SHAPE} --packing documents --data-path @/{data}"));
    }
}

#[test]
fn in_every_order_and_packing() {
    let served = Served::new("");
    // The larger index is read by the page.
    served.folder.documents("bucket/web/0", 0, &log_normal_lengths(30_000, 6.0, 0.6));
    served.folder.documents("bucket/web/1", 0, &log_normal_lengths(500, 12.0, 0.8));
    for (ranks, flags) in [
        (3, "--split 999,1 --micro-batch-size 2"),
        (1, "--order sequential --threads 0"),
        (3, "--order torch --io read"),
        (3, "--order megatron --split 100,0,0"),
        (1, "--reset-position-ids --eod-mask-loss"),
        (3, "--packing shuffled-documents --reset-position-ids --balance attention"),
        (3, "--packing documents --max-tokens-per-micro-batch 64"),
        (
            1,
            "--packing documents --group-size 2 --micro-batch-size 2 --split 999,1 --split-by random",
        ),
        (3, "--packing best-fit"),
        (3, "--tensor-model-parallel-size 3 --max-requests 1"),
    ] {
        served.assert_same_trace(ranks, &format!("--data-path @/web {SHAPE} {flags}"));
    }
}

#[test]
fn for_records() {
    let served = Served::new("");
    let tars = Folder::new();
    tars.nemo(3);
    served.folder.copy_from(tars.root(), "bucket");
    for manifest in ["manifest_{0..2}.json", "all.json"] {
        let data = format!("--data-path @/audio_{{0..2}}.tar --manifest @/{manifest}");
        served.assert_same_trace(3, &format!("{data} --global-batch-size 3"));
    }
}

#[test]
fn beside_local_data() {
    let served = Served::with_web("");
    served.folder.documents("code", 7, &[9; 100]);
    let data = "--data-path 1 @/web 2 code --valid-data-path @/web/1 --eval-samples 9";
    served.assert_same_trace(3, &format!("{data} {SHAPE}"));
}

#[test]
fn by_any_kind_of_name_and_in_natural_order_over_many_pages() {
    let served = Served::new("--page-size 3");
    for nth in 0..12 {
        served.folder.documents(&format!("bucket/a+b é/part_{nth}"), 100 * nth, &[10; 10]);
        served.folder.documents(&format!("bucket/web/part_{nth}"), 100 * nth, &[10; 10]);
    }
    served.folder.write("bucket/web/README.md", "words");
    let in_order = "--order sequential --seq-length 50 --global-batch-size 1";
    for name in
        ["web", "web/", "web/part_*", "w?b/*.bin", "web/part_{8..11}", "web/part_3.idx", "a+*/"]
    {
        served.assert_same_trace(1, &format!("--data-path @/{name} {in_order}"));
    }
    served.job(1, &format!("--data-path @/web {in_order} --trace t")).json();
    let rows: Vec<_> = served.folder.trace("t").steps("train").into_values().flatten().collect();
    assert!(targets(&rows).eq(1..=1150));
}

#[test]
fn in_a_plan_file_that_lies_elsewhere() {
    let served = Served::with_web("");
    served.on_disk(1, &format!("--data-path @/web {SHAPE} --trace disk")).json();
    served.folder.write("plans/a.toml", "data_path = 's3://bucket/web'\nmax_requests = 4");
    served.job(1, &format!("--config plans/a.toml {SHAPE} --trace store")).json();
    assert_same_traces(&served.folder, "");
}

#[test]
fn a_checkpoint_of_either_resumes_on_the_other() {
    let served = Served::with_web("");
    let plan = format!("--data-path @/web {SHAPE} --packing shuffled-documents");
    served.on_disk(1, &format!("{plan} --trace whole")).json();
    served.on_disk(1, &format!("{plan} --checkpoint c --stop-step 4 --trace 0")).json();
    served.job(3, &format!("{plan} --checkpoint c --stop-step 8 --trace 1")).json();
    served.on_disk(1, &format!("{plan} --checkpoint c --trace 2")).json();
    let steps = |trace| served.folder.trace(trace).steps("train");
    let sorted = |(step, mut rows): (u64, Vec<TracedRow>)| {
        rows.sort();
        (step, rows)
    };
    let resumed = ["0", "1", "2"].into_iter().flat_map(steps);
    assert!(resumed.map(sorted).eq(steps("whole").into_iter().map(sorted)));
}

#[test]
fn for_the_other_commands() {
    let served = Served::with_web("");
    for (ranks, command) in [
        (1, "inspect"),
        (3, "verify"),
        (1, "plan"),
        (1, "show --step 5"),
        (1, "find --document 2007"),
        (3, "find --tokens 100500,100501,100502"),
    ] {
        let flags = format!("{command} --data-path @/web --seq-length 32 --global-batch-size 6");
        let [found, expected] =
            [served.job(ranks, &flags), served.on_disk(ranks, &flags)].map(|job| {
                let mut report = job.json();
                report.as_object_mut().unwrap().retain(|key, _| key != "seconds" && key != "store");
                report.to_string().replace("s3://", "")
            });
        assert_eq!(found, expected, "{command}");
    }
    served.on_disk(1, "verify --data-path @/web --write-checksums sums").json();
    served.job(3, "verify --data-path @/web --checksums sums").json();
    served.folder.patch("bucket/web/1.bin", 5000, &[1]);
    let damaged = served.job(1, "verify --data-path @/web --checksums sums --json").finish();
    assert_mentions(&damaged.json(1)["problems"], &["1.bin: has checksum"]);
}

#[test]
fn nothing_is_written_to_a_store() {
    let served = Served::with_web("");
    for flag in ["--checkpoint", "--trace", "--cache-dir"] {
        let flags = format!("--data-path @/web {SHAPE} {flag} @/out");
        served.job(1, &flags).finish().fails(2, &[flag, "s3://bucket/out"]);
    }
    assert_eq!(served.folder.list(""), ["bucket"]);
}

//! NeMo's tarred datasets.

use std::collections::BTreeSet;

use pretrain_loader::comm::Solo;
use pretrain_loader::{DataSummary, Loader, Order, Result, Settings};

use crate::support::*;

on_both_backends!(
    nemos_switches_leave_records_out_and_count_them,
    a_line_may_hold_what_python_writes,
    members_are_used_again_and_lines_skipped_as_in_nemo,
    every_spelling_of_the_names_gives_the_same_records,
);

fn settings(folder: &Folder, tars: &str, manifests: &str) -> Settings {
    let mut settings = folder.settings();
    settings.data_path = folder.names(&[tars]);
    settings.manifest = folder.names(&[manifests]);
    settings.order = Order::Sequential;
    settings.no_drop_last = true;
    settings
}

/// Each record's member, bytes and entry.
fn records(settings: &Settings) -> Result<Vec<(String, Vec<u8>, String)>> {
    let batches = drain(&mut Loader::new(settings, &Solo)?, &Solo);
    let records = batches.iter().flat_map(|batch| batch.rows()).filter_map(|row| row.record);
    Ok(records
        .map(|record| (record.member.into(), record.bytes.into(), record.entry.into()))
        .collect())
}

#[test]
fn three_ranks_get_all_twenty_once_matched_by_name() {
    let folder = Folder::new();
    folder.nemo(5);
    let flags = "--data-path audio_{0..4}.tar --manifest manifest_{4..0}.json --no-drop-last \
                 --valid-data-path audio_[0..4].tar --valid-manifest all.json \
                 --global-batch-size 6 --trace t";
    let report = folder.on_ranks(3, flags).json();
    assert_eq!([&report["records"], &report["validation"]["samples"]], [20, 20]);
    assert_eq!(report["record_bytes"], 4 * 8 * (100..105).sum::<u64>());
    assert!(report["validation"]["loss"].is_null());
    for phase in ["train", "valid"] {
        let all: Vec<_> = folder.trace("t").records(phase).into_values().flatten().collect();
        assert!(all.iter().all(|record| record["member"] == record["entry"]["audio_filepath"]));
        let members: BTreeSet<_> = all.iter().map(|record| record["member"].to_string()).collect();
        assert_eq!((all.len(), members.len()), (20, 20));
    }
}

#[test]
fn a_mixture_of_records_resumes_on_other_ranks() {
    let folder = Folder::new();
    folder.nemo(3);
    let flags = "--data-path 1 audio_{0..1}.tar 3 audio_2.tar --manifest manifest_{0..1}.json \
                 manifest_2.json --global-batch-size 6 --train-iters 5";
    folder.alone(&format!("{flags} --trace whole")).json();
    folder.on_ranks(2, &format!("{flags} --checkpoint c --stop-step 2")).json();
    // Neither the cache nor the manifests' line endings are part of the data.
    folder.write("manifest_0.json", [b"\n", &folder.read("manifest_0.json")[..]].concat());
    folder.on_ranks(3, &format!("{flags} --checkpoint c --trace rest --cache-dir other")).json();
    assert_eq!(
        folder.trace("rest").records("train"),
        folder.trace("whole").records("train").split_off(&2)
    );
}

fn members_are_used_again_and_lines_skipped_as_in_nemo(backend: Backend) {
    let folder = Folder::on(backend);
    folder
        .tar("audio_0.tar", &[("b.wav", "B"), ("a.wav", "A"), ("c-sub1.wav", ""), ("d.wav", "D")]);
    let lines = [
        r#"{"audio_filepath": "a.wav", "_skipme": ""}"#,
        r#"{"audio_filepath": "a-sub2.wav", "_skipme": 0}"#,
        r#"{"audio_filepath": "a-sub10.wav"}"#,
        r#"{"audio_filepath": "a-sub3.wav", "_skipme": "noisy"}"#,
        r#"{"audio_filepath": "b.wav", "text": "pipe:touch run"}"#,
        r#"{"audio_filepath": "c-sub1.wav"}"#,
        r#"{"audio_filepath": "d.wav", "_skipme": true}"#,
        r#"{"audio_filepath": "gone.wav", "_skipme": 1}"#,
    ];
    let expected = [
        ("b.wav", "B", 4),
        ("a.wav", "A", 2),
        ("a.wav", "A", 1),
        ("a.wav", "A", 0),
        ("c-sub1.wav", "", 5),
    ];
    let expected =
        expected.map(|(name, bytes, line)| (name.into(), bytes.into(), lines[line].into()));
    for text in [lines.join("\n"), format!("\u{feff}{}\r\n \r\n", lines.join("\r\n\r\n"))] {
        folder.write("m.json", text);
        assert_eq!(records(&settings(&folder, "audio_0.tar", "m.json")).unwrap(), expected);
    }
    let log = folder.alone("inspect --data-path audio_0.tar --manifest m.json").finish().stderr;
    assert_mentions(log, &["3 manifest line(s) that say _skipme"]);
}

fn nemos_switches_leave_records_out_and_count_them(backend: Backend) {
    let folder = Folder::on(backend);
    folder.tar("audio_0.tar", &["a", "b", "c", "d", "e", "f"].map(|name| (name, name)));
    folder.tar("audio_1.tar", &[("g", "g")]);
    let line = |(name, duration)| {
        format!("{{\"audio_filepath\": \"{name}\", \"duration\": {duration}, \"shard_id\": 0}}\n")
    };
    let lines = [("a", "0.5"), ("b", "1"), ("c", "20.0"), ("d", "20.1"), ("e", "NaN")];
    folder.write("m.json", lines.map(line).concat());
    let mut settings = settings(&folder, "audio_{0..1}.tar", "m.json");
    settings.skip_missing_manifest_entries = true;
    for (least, most, expected) in [
        (None, None, "abcde"),
        (Some(1.0), None, "bcd"),
        (None, Some(20.0), "abc"),
        (Some(1.0), Some(20.0), "bc"),
    ] {
        settings.min_duration = least;
        settings.max_duration = most;
        let members: String =
            records(&settings).unwrap().into_iter().map(|(name, ..)| name).collect();
        assert_eq!(members, expected);
        let shards = DataSummary::read(&settings).unwrap().shards;
        let left_out: u64 = shards.iter().map(|shard| shard.skipped_records).sum();
        assert_eq!(left_out as usize, 7 - expected.len());
    }

    let inspect = |flags| {
        folder.alone(&format!("inspect --data-path audio_0.tar --manifest m.json {flags}")).finish()
    };
    let log = inspect("--skip-missing-manifest-entries --max-duration 20").stderr;
    assert_mentions(log, &["2 manifest line(s) outside", "1 tar member(s) that no manifest line"]);
    inspect("--max-duration 20")
        .fails(1, &["lacks 1 member: f", "--skip-missing-manifest-entries"]);
    inspect("--min-duration 2 --max-duration 1").fails(2, &["--min-duration 2 is over"]);
    inspect("--min-duration nan").fails(2, &["--min-duration is NaN"]);
    folder.write("m.json", r#"{"audio_filepath": "a"}"#);
    inspect("--min-duration 1").fails(1, &["m.json: line 1", "\"duration\""]);
    let of_tokens = folder.alone("inspect --data-path audio_0.tar --max-duration 1").finish();
    of_tokens.fails(2, &["--max-duration is for records"]);
}

fn a_line_may_hold_what_python_writes(backend: Backend) {
    let folder = Folder::on(backend);
    folder.tar("audio_0.tar", &[("NaN\".wav", "A"), ("b.wav", "B")]);
    let kept = r#"{"wer": NaN, "snr": [-Infinity,Infinity], "audio_filepath": "NaN\".wav"}"#;
    let skipped = r#"{"audio_filepath": "b.wav", "_skipme": NaN}"#;
    folder.write("m.json", [kept, skipped].join("\n"));
    let found = records(&settings(&folder, "audio_0.tar", "m.json")).unwrap();
    assert_eq!(found, [("NaN\".wav".into(), "A".into(), kept.into())]);
}

#[test]
fn a_combined_manifest_that_is_set_aside_on_disk_gives_the_same_records() {
    let folder = Folder::new();
    folder.nemo(3);
    // Long enough that each tar's lines are spooled in more than one piece.
    let long_text = "x".repeat(2 << 20);
    let text = String::from_utf8(folder.read("all.json")).unwrap().replace('é', &long_text);
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_by_key(|line| line.split_once(".wav").unwrap().0.chars().last());
    folder.write("long.json", lines.join("\n"));

    let mut found = records(&settings(&folder, "audio_{0..2}.tar", "long.json")).unwrap();
    for (_, _, entry) in &mut found {
        assert!(entry.len() > long_text.len());
        let start = entry.find("xxx").unwrap();
        entry.replace_range(start..start + long_text.len(), "é");
    }
    assert_eq!(found, records(&settings(&folder, "audio_{0..2}.tar", "all.json")).unwrap());
    assert!(folder.list(".cache").iter().all(|name| name.ends_with(".index")));
}

fn every_spelling_of_the_names_gives_the_same_records(backend: Backend) {
    let folder = Folder::on(backend);
    folder.nemo(3);
    let expected = records(&settings(&folder, "audio_{0..2}.tar", "all.json")).unwrap();
    assert!(expected.iter().all(|(member, bytes, _)| bytes.starts_with(member.as_bytes())));
    for id in 0..3 {
        folder.write(&format!("set (old)/audio_{id}.tar"), folder.read(&format!("audio_{id}.tar")));
        folder.write(
            &format!("m/manifest_{id}_punctuation.json"),
            folder.read(&format!("manifest_{id}.json")),
        );
    }
    for (tars, manifests) in [
        ("audio__OP_0..2_CL_.tar", "manifest__OP_0..2_CL_.json"),
        ("audio_<2..0>.tar", "m/manifest_(0..2)_punctuation.json"),
        ("set (old)/audio_[0..2].tar", "m"),
        ("set (old)", "manifest_*.json"),
        ("pipe:cat < audio_{0..2}.tar", "pipe:gzip -c manifest_[0..2].json"),
    ] {
        assert_eq!(records(&settings(&folder, tars, manifests)).unwrap(), expected, "{tars}");
    }
}

#[test]
fn each_fault_has_its_own_message() {
    type Damage = fn(&Folder);
    let tars = "audio_{0..4}.tar";
    let sharded = "manifest_{0..4}.json";
    let cases: [(&str, &str, Damage, &[&str]); 11] = [
        (
            tars,
            sharded,
            |folder| {
                folder.tar("audio_1.tar", &[("s1_0.wav", ""), ("s1_1.wav", ""), ("x.wav", "")])
            },
            &[
                "source 0",
                "audio_1.tar lacks 2 members: s1_3.wav (line 1), s1_2.wav",
                "manifest_1.json lacks 1 member: x.wav",
            ],
        ),
        (
            tars,
            "manifest_{0..3}.json",
            |_| (),
            &["source 0", tars, "manifest_{0..3}.json lacks 1 shard id: 4"],
        ),
        ("audio_{1..4}.tar", "all.json", |_| (), &["audio_{1..4}.tar lacks 1 shard id: 0"]),
        (
            tars,
            "input_{0..1}.json",
            |folder| {
                ["input_0.json", "input_1.json"].iter().for_each(|name| folder.write(name, ""))
            },
            &[
                "input_0.json has no shard id",
                r"manifest[^/]*_(\d+)[^/]*\.json",
                "the word \"manifest\"",
                "manifest_0.json",
            ],
        ),
        (
            tars,
            sharded,
            |folder| folder.resize("audio_2.tar", 1000),
            &["audio_2.tar", "truncated", "s2_0.wav"],
        ),
        (
            tars,
            sharded,
            |folder| folder.resize("audio_2.tar", 1536),
            &["audio_2.tar", "truncated", "no closing block"],
        ),
        (
            tars,
            sharded,
            |folder| folder.resize("audio_2.tar", 1600),
            &["audio_2.tar", "truncated", "in the header"],
        ),
        (tars, sharded, |folder| folder.write("audio_2.tar", gzip("x")), &["audio_2.tar", "gzip"]),
        (
            tars,
            sharded,
            |folder| folder.write("manifest_3.json", "\n{\"text\": 1}"),
            &["manifest_3.json: line 2", "audio_filepath"],
        ),
        (
            tars,
            "all.json",
            |folder| folder.write("all.json", r#"{"audio_filepath": "a"}"#),
            &["all.json: line 1", "shard_id"],
        ),
        (tars, "all.json --balance tokens", |_| (), &["--balance is for tokens"]),
    ];
    for (tars, manifests, damage, parts) in cases {
        let folder = Folder::new();
        folder.nemo(5);
        // Nothing that an earlier job has left may hide a fault.
        folder.alone("inspect --data-path . --manifest all.json").json();
        damage(&folder);
        let flags = format!("--data-path {tars} --manifest {manifests} --global-batch-size 3");
        folder.on_ranks(3, &flags).finish().has_one_error(parts);
    }
}

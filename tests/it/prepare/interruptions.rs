//! Kills, full disks and stalls, and what changes before the next launch.

use pretrain_loader::prepare::Activity;

use super::*;

#[test]
fn a_killed_launch_is_resumed_on_other_ranks() {
    let folder = Folder::with_tokenizer();
    let documents = documents(6000);
    folder.write("a.jsonl", json_lines(&documents));
    folder.write("a.jsonl.gz", gzip(json_lines(&documents)));
    folder.write("a.parquet", parquet(&[text_column(&documents)], 4000, Compression::SNAPPY));
    for (name, ranks) in [("a.jsonl", 1), ("a.jsonl.gz", 2), ("a.parquet", 5)] {
        let flags = format!("--input {name} {FLAGS}");
        folder.kill_prepare(&flags, 64_000);
        assert_resumed(&folder.on_ranks(ranks, &format!("prepare {flags}")).json());
        folder.take_output(&documents);
    }
}

/// Has one rank write all of `a.jsonl` in place, and then fail on the file after it.
fn fail_after_the_first_file(folder: &Folder) {
    folder.write("b.jsonl", json_lines(&documents(100)) + "{");
    let job = folder.alone(&format!("prepare --input a.jsonl b.jsonl {FLAGS} --threads 1"));
    job.finish().fails(1, &["b.jsonl: line 101: "]);
}

#[test]
fn tokens_that_were_written_in_place_are_used_again_wherever_they_are_whole() {
    let folder = Folder::with_tokenizer();
    let documents = documents(3000);
    folder.write("a.jsonl", json_lines(&documents[100..]));
    folder.write("0.jsonl", json_lines(&documents[..100]));
    let damages: [fn(&Folder, &str); 2] = [
        |folder, name| folder.resize(name, 100_000),
        |folder, name| folder.patch(name, 9, &[9; 9]),
    ];
    for (damage, ranks) in damages.into_iter().zip([1, 3]) {
        fail_after_the_first_file(&folder);
        let names = folder.list("out_text_document.partial");
        let tokens = names.iter().find(|name| name.ends_with(".tokens")).unwrap();
        damage(&folder, &format!("out_text_document.partial/{tokens}"));
        // With a file before them, they now belong elsewhere.
        let job = folder.on_ranks(ranks, &format!("prepare --input 0.jsonl a.jsonl {FLAGS}"));
        assert_resumed(&job.json());
        folder.take_output(&documents);
    }
}

#[test]
fn chunks_from_another_tokenizer_or_other_text_are_not_used() {
    let folder = Folder::with_tokenizer();
    let mut documents = documents(3000);
    let flags = format!("--input a.jsonl {FLAGS}");
    folder.write("a.jsonl", json_lines(&documents));
    folder.write("words.json", tokenizer(100).to_string());
    folder.kill_prepare(&flags, 64_000);
    folder.write("words.json", tokenizer(VOCAB_SIZE).to_string());
    assert_eq!(folder.prepare(&["a.jsonl"]).unwrap().reused_bytes, 0);
    folder.take_output(&documents);

    folder.kill_prepare(&flags, 64_000);
    documents.swap(100, 101);
    folder.write("a.jsonl", json_lines(&documents));
    assert_eq!(folder.prepare(&["a.jsonl"]).unwrap().reused_bytes, 0);
    folder.take_output(&documents);
}

#[test]
fn correcting_a_bad_line_redoes_only_its_file() {
    let folder = Folder::with_tokenizer();
    let documents = documents(1000);
    let first = json_lines(&documents[..900]);
    let second = json_lines(&documents[900..]);
    folder.write("a.jsonl", &first);
    folder.write("b.jsonl", format!("{second}{{"));
    let flags = format!("prepare --input a.jsonl b.jsonl {FLAGS} --threads 1");
    folder.alone(&flags).finish().fails(1, &["b.jsonl: line 101: "]);
    folder.write("b.jsonl", second);
    assert_eq!(folder.on_ranks(3, &flags).json()["reused_bytes"], first.len());
    folder.take_output(&documents);
}

#[test]
fn an_input_that_is_written_to_meanwhile_is_an_error() {
    let folder = Folder::with_tokenizer();
    for (at, bytes) in [(20_000, b"w2\n"), (60_000, b"w1\n")] {
        folder.write("a.txt", "w1\n".repeat(20_000));
        folder.make_old("a.txt");
        let meddle = |activity, _, _| {
            assert_eq!(activity, Activity::Tokenizing);
            folder.patch("a.txt", at / 3 * 3, bytes);
        };
        let names = folder.names(&["a.txt"]);
        let prefix = folder.path("out");
        let error = prepare(&folder.tokenizing(), &names, &prefix, &Solo, meddle).unwrap_err();
        assert_mentions(error, &["a.txt: it changed while it was being prepared"]);
    }
}

#[test]
fn a_full_disk_is_named_and_leaves_no_output() {
    let folder = Folder::with_tokenizer();
    let documents = documents(1000);
    folder.write("a.jsonl", json_lines(&documents));
    folder.write("full", "");
    let job = || folder.on_ranks(3, &format!("prepare --input a.jsonl {FLAGS}"));
    let failed = job().with_fault("DISK_FULL=.journal").finish();
    failed.fails(1, &["out_text_document.partial: ", "No space left", "run again"]);
    assert_eq!(folder.outputs(), ["partial"]);
    job().json();
    folder.take_output(&documents);
}

#[test]
fn a_stall_while_writing_ends_the_job_and_keeps_its_work_but_no_temporary_files() {
    let folder = Folder::with_tokenizer();
    let documents = documents(1000);
    folder.write("a.jsonl", json_lines(&documents));
    folder.write("stall", "");
    let job = || folder.on_ranks(3, &format!("prepare --input a.jsonl {FLAGS} --timeout 6"));
    let stalled = job().with_fault("STALL_READ=.journal").finish();
    stalled.fails(1, &["out_text_document.partial: stalled"]);
    let left = folder.list("out_text_document.partial");
    assert!(
        left.iter().all(|name| name.ends_with(".journal") || name.ends_with(".tokens")),
        "{left:?}"
    );
    let report = job().json();
    assert_eq!(report["reused_bytes"], report["input_bytes"]);
    folder.take_output(&documents);
}

#[test]
fn resumes_that_fail_while_writing_leave_no_further_copy_of_the_tokens() {
    let folder = Folder::with_tokenizer();
    let documents = documents(1000);
    folder.write("a.jsonl", json_lines(&documents));
    fail_after_the_first_file(&folder);
    let token_files = || {
        let mut names = folder.list("out_text_document.partial");
        names.retain(|name| !name.ends_with(".journal"));
        names
    };
    let first = token_files();
    // An output cannot take the name of a folder.
    let block = |activity, _, _| {
        if activity == Activity::Writing {
            folder.write("out_text_document.prepared/in_the_way", "");
        }
    };
    let names = folder.names(&["a.jsonl"]);
    prepare(&folder.tokenizing(), &names, &folder.path("out"), &Solo, block).unwrap_err();
    assert_eq!(token_files(), first);

    std::fs::remove_dir_all(folder.path("out_text_document.prepared")).unwrap();
    let report = folder.prepare(&["a.jsonl"]).unwrap();
    assert_eq!(report.reused_bytes, report.input_bytes);
    folder.take_output(&documents);
}

#[test]
fn an_old_token_file_that_no_journal_refers_to_is_removed_unless_it_is_empty() {
    let folder = Folder::with_tokenizer();
    folder.write("a.jsonl", json_lines(&documents(10)));
    let names = ["1", "2"].map(|attempt| format!("out_text_document.partial/{attempt}.bin.tokens"));
    for (name, bytes) in names.iter().zip(["", "copies"]) {
        folder.write(name, bytes);
        folder.make_old(name);
    }
    fail_after_the_first_file(&folder);
    assert_eq!(names.map(|name| folder.path(&name).exists()), [true, false]);
}

#[test]
fn progress_runs_through_each_stage_to_its_total() {
    let folder = Folder::with_tokenizer();
    let bytes = gzip(json_lines(&documents(2000)));
    folder.write("a.jsonl.gz", &bytes);
    let settings = folder.tokenizing();
    let names = folder.names(&["a.jsonl.gz"]);
    for (report, mut told) in InProcess::run(3, |comm| {
        let mut told = Vec::new();
        let note = |activity, done, total| told.push((activity, done, total));
        (prepare(&settings, &names, &folder.path("out"), comm, note).unwrap(), told)
    }) {
        told.retain(|&(_, done, total)| done == 0 || done == total);
        told.dedup();
        let read = bytes.len() as u64;
        let written = 2 * report.tokens;
        let ends = |activity, total| [(activity, 0, total), (activity, total, total)];
        assert_eq!(
            told,
            [ends(Activity::Tokenizing, read), ends(Activity::Writing, written)].concat()
        );
    }
}

/// Starts a job with other settings on the same prefix, once the first has tokenized all. Gives the
/// first's result, and what became of the second.
fn meet_a_rival(folder: &Folder, flags: &str) -> (Result<Report>, Finished) {
    let mut second = None;
    let meet = |activity, _, _| {
        if activity == Activity::Writing && second.is_none() {
            second = Some(folder.alone(&format!("prepare {FLAGS} --json {flags}")).finish());
        }
    };
    let names = folder.names(&["a.jsonl"]);
    let first = prepare(&folder.tokenizing(), &names, &folder.path("out"), &Solo, meet);
    (first, second.unwrap())
}

#[test]
fn a_second_job_on_a_prefix_is_told_of_the_first_and_leaves_its_journals_alone() {
    let folder = Folder::with_tokenizer();
    let documents = documents(300);
    folder.write("a.jsonl", json_lines(&documents));
    folder.write("b.jsonl", json_lines(&documents) + "{");
    let (first, second) = meet_a_rival(&folder, "--input b.jsonl --bos-token 5");
    assert_mentions(second.stderr, &["out_text_document.partial", "another `prepare`"]);
    first.unwrap();
    folder.take_output(&documents);
}

#[test]
fn a_job_that_is_overtaken_is_told_of_the_other() {
    let folder = Folder::with_tokenizer();
    folder.write("a.jsonl", json_lines(&documents(300)));
    let (first, second) = meet_a_rival(&folder, "--input a.jsonl --bos-token 5");
    second.json(0);
    assert_mentions(first.unwrap_err(), &["another `prepare` took the prefix", "--output-prefix"]);
    assert_eq!(folder.outputs(), ["bin", "idx", "prepared"]);
}

#[test]
fn another_jobs_files_are_removed_only_when_all_of_them_are_old() {
    let folder = Folder::with_tokenizer();
    folder.write("a.jsonl", json_lines(&documents(300)) + "{");
    let fail = |flags| {
        let job = folder.alone(&format!("prepare --input a.jsonl {FLAGS} --threads 1 {flags}"));
        job.finish().fails(1, &["line 301"]);
    };
    fail("");
    let drafts = ["idx", "bin"].map(|suffix| format!("out_text_document.partial/1.{suffix}.draft"));
    let others = [&folder.journals()[0], &drafts[0], &drafts[1]];
    for draft in &drafts {
        folder.write(draft, "");
    }
    folder.make_old(others[0]);
    folder.make_old(others[1]);
    fail("--bos-token 5");
    assert!(others.iter().all(|name| folder.path(name).exists()));

    for name in folder.journals().iter().chain(&drafts) {
        folder.make_old(name);
    }
    fail("--bos-token 6");
    assert!(!others.iter().any(|name| folder.path(name).exists()));
}

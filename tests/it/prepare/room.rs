//! The room that an output takes while it is made.

use std::os::unix::fs::MetadataExt;

use pretrain_loader::prepare::Activity;

use super::*;

const WORK: &str = "out_text_document.partial";

/// The bytes that the files in `path` take on the disk, where a hole takes none.
fn room_of(path: &std::path::Path) -> u64 {
    let files = path.read_dir().unwrap().map(|entry| entry.unwrap().metadata().unwrap());
    files.map(|file| 512 * file.blocks()).sum()
}

/// They make chunks of many blocks, since only whole ones are given back.
fn long_documents() -> Vec<Vec<i64>> {
    (1..=1024).map(|seed| vec![seed % 10; 3000]).collect()
}

/// Prepares `inputs`, which hold `documents`, in room for the output and a tenth, and `more` bytes.
#[track_caller]
fn check_room(folder: &Folder, inputs: &[&str], documents: &[Vec<i64>], ranks: usize, more: u64) {
    let names = folder.names(inputs);
    let most = InProcess::run(ranks, |comm| {
        let mut most = 0;
        // The last report of each activity comes before anything is cleared away.
        let look = |_: Activity, done, total| {
            if done == total {
                most = most.max(room_of(&folder.path(WORK)));
            }
        };
        prepare(&folder.tokenizing(), &names, &folder.path("out"), comm, look).unwrap();
        most
    })[0];
    let output = folder.path("out_text_document.bin").metadata().unwrap().len();
    assert!(output <= most && most <= output * 11 / 10 + more, "{most} for {output} on {ranks}");
    folder.take_output(documents);
}

#[test]
fn the_work_takes_little_more_room_than_the_output_on_any_ranks() {
    let folder = Folder::with_tokenizer();
    let documents = long_documents();
    folder.write("a.jsonl", json_lines(&documents));
    for ranks in [1, 3] {
        check_room(&folder, &["a.jsonl"], &documents, ranks, 0);
    }
}

#[test]
fn a_resume_takes_no_more_room_than_that_beside_the_earlier_work() {
    let folder = Folder::with_tokenizer();
    let documents = long_documents();
    folder.write("a.jsonl", json_lines(&documents[..100]));
    for ranks in [1, 3] {
        let rest = json_lines(&documents[100..]);
        folder.write("b.jsonl", format!("{}{{\n{rest}", json_lines(&documents[..1])));
        let job = folder.alone(&format!("prepare --input a.jsonl b.jsonl {FLAGS} --threads 1"));
        job.finish().fails(1, &["b.jsonl: line 2: "]);
        let earlier = room_of(&folder.path(WORK));
        assert!(earlier > 0);

        folder.write("b.jsonl", rest);
        check_room(&folder, &["a.jsonl", "b.jsonl"], &documents, ranks, earlier);
    }
}

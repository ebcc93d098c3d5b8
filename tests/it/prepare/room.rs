//! The room that an output takes while it is made.

use std::os::unix::fs::MetadataExt;

use pretrain_loader::prepare::Activity;

use super::*;

/// The bytes that the files in `path` take on the disk, where a hole takes none.
fn room_of(path: &std::path::Path) -> u64 {
    let files = path.read_dir().unwrap().map(|entry| entry.unwrap().metadata().unwrap());
    files.map(|file| 512 * file.blocks()).sum()
}

#[test]
fn the_work_takes_little_more_room_than_the_output_on_any_ranks() {
    let folder = Folder::with_tokenizer();
    // Chunks of many blocks, since only whole ones are given back.
    let documents: Vec<_> = (1..=1024).map(|seed| vec![seed % 10; 3000]).collect();
    folder.write("a.jsonl", json_lines(&documents));
    let names = folder.names(&["a.jsonl"]);
    for ranks in [1, 3] {
        let most = InProcess::run(ranks, |comm| {
            let mut most = 0;
            // The last report of each activity comes before anything is cleared away.
            let look = |_: Activity, done, total| {
                if done == total {
                    most = most.max(room_of(&folder.path("out_text_document.partial")));
                }
            };
            prepare(&folder.tokenizing(), &names, &folder.path("out"), comm, look).unwrap();
            most
        })[0];
        let output = folder.path("out_text_document.bin").metadata().unwrap().len();
        assert!(output <= most && most <= output * 11 / 10, "{most} for {output} on {ranks}");
        folder.take_output(&documents);
    }
}

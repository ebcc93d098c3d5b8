//! Names and lines from users' files cannot forge a line of the log, or act on a terminal.

use serde_json::json;

use crate::support::*;

const FORGERY: &str = "a\nFORGED\u{1b}[2J";

/// Runs each command, and checks that it shows the forgery, but only as text.
fn assert_escaped(folder: &Folder, commands: &[&str]) {
    for command in commands {
        let finished = folder.alone(command).finish();
        let printed = finished.stdout + &finished.stderr;
        assert!(printed.contains("FORGED"), "{command}: {printed}");
        assert!(
            !printed.contains("\nFORGED") && !printed.contains('\u{1b}'),
            "{command}: {printed}"
        );
    }
}

#[test]
fn a_files_name_is_escaped_in_results_logs_and_errors() {
    let folder = Folder::new();
    folder.documents(&format!("good/{FORGERY}"), 0, &[100; 10]);
    folder.documents("with_note/a", 0, &[100; 10]);
    folder.write(&format!("with_note/{FORGERY}.md"), "");
    folder.write(&format!("untyped/{FORGERY}.bin"), [1; 64]);
    let commands = [
        "inspect --data-path good",
        "show --data-path good --seq-length 4 --step 0",
        "inspect --data-path with_note",
        "inspect --data-path untyped",
        "verify --data-path good --vocab-size 5",
    ];
    assert_escaped(&folder, &commands);
}

#[test]
fn members_and_manifest_lines_are_escaped() {
    let folder = Folder::new();
    let member = format!("{FORGERY}.wav");
    folder.tar("audio_0.tar", &[(&member, "sound")]);
    folder.write("matching.json", json!({"audio_filepath": member, "shard_id": 0}).to_string());
    let other = format!("other {FORGERY}.wav");
    folder.write("other.json", json!({"audio_filepath": other, "shard_id": 0}).to_string());
    let commands = [
        "show --data-path audio_0.tar --manifest matching.json --global-batch-size 1 --step 0",
        "inspect --data-path audio_0.tar --manifest other.json",
    ];
    assert_escaped(&folder, &commands);
}

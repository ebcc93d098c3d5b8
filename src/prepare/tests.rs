//! The copy in the cache. `tests/it/prepare/` has the tests of what is in it.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde_json::json;
use tempfile::TempDir;

use super::request::Inputs;
use super::run::Job;
use super::{Activity, Provenance, in_cache, prepare};
use crate::base::progress::Heartbeat;
use crate::comm::{Comm, InProcess, Solo};
use crate::settings::{DataPath, Settings};

const LINES: usize = 20_000;

struct Corpus {
    folder: TempDir,
    settings: Settings,
}

impl Corpus {
    fn new() -> Self {
        let mut corpus =
            Self { folder: tempfile::tempdir().unwrap(), settings: Settings::default() };
        corpus.write("a.jsonl", "{\"text\": \"a b\", \"title\": \"b\"}\n".repeat(LINES));
        corpus.use_tokenizer("words.json", ["a", "b"]);
        corpus.settings.cache_dir = Some(corpus.path("cache"));
        corpus
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn write(&self, name: &str, text: String) {
        fs::write(self.path(name), text).unwrap();
    }

    fn use_tokenizer(&mut self, name: &str, [zero, one]: [&str; 2]) {
        let model =
            json!({"type": "WordLevel", "vocab": {zero: 0, one: 1, "?": 2}, "unk_token": "?"});
        let file = json!({"model": model, "pre_tokenizer": {"type": "WhitespaceSplit"}});
        self.write(name, file.to_string());
        self.settings.tokenizer = Some(self.path(name).display().to_string());
    }

    fn cached(&self, field: Option<&str>, comm: &dyn Comm) -> PathBuf {
        in_cache(&self.settings, field, &[self.path("a.jsonl")], comm).unwrap()
    }
}

fn inode(path: &Path) -> u64 {
    path.metadata().unwrap().ino()
}

#[track_caller]
fn assert_holds(path: &Path, document: &[u8]) {
    assert!(fs::read(path).unwrap() == document.repeat(LINES), "{}", path.display());
}

#[test]
fn one_copy_is_made_and_then_used_as_it_is_on_any_number_of_ranks() {
    let corpus = Corpus::new();
    let paths = InProcess::run(3, |comm| corpus.cached(None, comm));
    let path = &paths[0];
    let folder = path.parent().unwrap();
    assert_eq!(paths, [path.clone(), path.clone(), path.clone()]);
    assert_holds(path, &[0, 0, 1, 0]);
    assert_eq!(folder.read_dir().unwrap().count(), 3);
    assert_eq!(
        Provenance::beside(path, &Default::default()).unwrap().unwrap().documents,
        LINES as u64
    );

    File::open(folder).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    assert_eq!(InProcess::run(2, |comm| corpus.cached(None, comm)), paths[..2]);
    assert_eq!(folder.metadata().unwrap().mtime(), 0, "the cache was written to");
}

#[test]
fn each_cache_folder_gets_a_copy_unless_it_has_one() {
    let corpus = Corpus::new();
    let before = inode(&corpus.cached(None, &Solo));
    let paths = InProcess::run(5, |comm| {
        let mut settings = corpus.settings.clone();
        settings.cache_dir = Some(corpus.path(["x", "cache", "y", "x", "cache"][comm.rank()]));
        in_cache(&settings, None, &[corpus.path("a.jsonl")], comm).unwrap()
    });
    for path in &paths {
        assert_holds(path, &[0, 0, 1, 0]);
    }
    assert!(paths[0] == paths[3] && paths[2].starts_with(corpus.path("y")));
    assert_eq!(inode(&paths[1]), before);
}

#[test]
fn the_copy_follows_the_text_the_settings_and_the_tokenizer_but_not_its_name() {
    let mut corpus = Corpus::new();
    let first = corpus.cached(None, &Solo);
    corpus.use_tokenizer("copy.json", ["a", "b"]);
    assert_eq!(corpus.cached(None, &Solo), first);
    assert_holds(&corpus.cached(Some("title"), &Solo), &[1, 0]);
    corpus.use_tokenizer("copy.json", ["b", "a"]);
    assert_holds(&corpus.cached(None, &Solo), &[1, 0, 0, 0]);
    corpus.settings.append_eod = true;
    corpus.settings.eod_token = Some(2);
    let before = corpus.cached(None, &Solo);
    assert_holds(&before, &[1, 0, 0, 0, 2, 0]);

    // An edit that keeps the size, and that no sample sees.
    let mut text = fs::read_to_string(corpus.path("a.jsonl")).unwrap();
    let at = text.len() / 4 + "{\"text\": \"".len();
    text.replace_range(at..=at, "b");
    corpus.write("a.jsonl", text);
    assert!(fs::read(corpus.cached(None, &Solo)).unwrap() != fs::read(before).unwrap());
}

#[test]
fn only_a_copy_whose_responses_gained_a_space_has_a_new_name() {
    let corpus = Corpus::new();
    let job_of = |record: &str, pre_tokenizer| {
        corpus.write("a.jsonl", record.to_owned());
        let model = json!({"type": "WordLevel", "vocab": {"?": 0}, "unk_token": "?"});
        let file = json!({"model": model, "pre_tokenizer": pre_tokenizer});
        corpus.write("words.json", file.to_string());
        let inputs = Inputs::Listed(vec![corpus.path("a.jsonl")]);
        Job::new(&corpus.settings, inputs, &Heartbeat::default()).unwrap()
    };
    let metaspace =
        |scheme| json!({"type": "Metaspace", "replacement": "_", "prepend_scheme": scheme});
    let with_prompt = r#"{"prompt": "a", "response": "b"}"#;
    assert_eq!(job_of(r#"{"text": "a"}"#, metaspace("first")).faulty_key(), None);
    assert_eq!(
        job_of(r#"{"chosen": "a", "rejected": "b"}"#, metaspace("first")).faulty_key(),
        None
    );
    assert_eq!(job_of(with_prompt, metaspace("never")).faulty_key(), None);

    // An output that has the old key is not taken for this job's.
    let job = job_of(with_prompt, metaspace("first"));
    let inputs = [DataPath::from(&*corpus.path("a.jsonl"))];
    let make = || prepare(&corpus.settings, &inputs, &corpus.path("out"), &Solo, |_, _, _| ());
    make().unwrap();
    let provenance = fs::read_to_string(corpus.path("out_text_document.prepared")).unwrap();
    let released = provenance.replace(&job.key(), &job.faulty_key().unwrap());
    corpus.write("out_text_document.prepared", released);
    assert!(make().unwrap_err().to_string().contains("a space before each response"));
}

#[test]
fn a_purged_file_is_made_again_and_the_others_are_left_alone() {
    let corpus = Corpus::new();
    let path = corpus.cached(None, &Solo);
    let before = inode(&path);
    let index = fs::read(path.with_extension("idx")).unwrap();
    fs::remove_file(path.with_extension("idx")).unwrap();
    assert_eq!(inode(&corpus.cached(None, &Solo)), before);
    assert!(fs::read(path.with_extension("idx")).unwrap() == index);
}

#[test]
fn jobs_that_fill_one_cache_at_once_all_get_the_same_file() {
    for _ in 0..5 {
        let corpus = &Corpus::new();
        let job = |ranks| InProcess::run(ranks, |comm| inode(&corpus.cached(None, comm)));
        let inodes = std::thread::scope(|scope| {
            [1, 2, 3]
                .map(|ranks| scope.spawn(move || job(ranks)))
                .map(|thread| thread.join().unwrap())
        });
        let path = corpus.cached(None, &Solo);
        assert_eq!(inodes.concat(), [inode(&path); 6]);
        assert_holds(&path, &[0, 0, 1, 0]);
    }
}

#[test]
fn a_job_whose_journals_are_cleared_by_a_faster_one_takes_that_ones_copy() {
    let corpus = Corpus::new();
    let inputs = [DataPath::from(&*corpus.path("a.jsonl"))];
    let prefix = corpus.path("out");
    let mut faster = None;
    let overtake = |activity, _, _| {
        if activity == Activity::Writing && faster.is_none() {
            faster =
                Some(prepare(&corpus.settings, &inputs, &prefix, &Solo, |_, _, _| ()).unwrap());
        }
    };
    let slower = prepare(&corpus.settings, &inputs, &prefix, &Solo, overtake).unwrap();
    assert_eq!(faster.unwrap().reused_bytes, slower.input_bytes);
    assert_holds(&slower.path, &[0, 0, 1, 0]);
}

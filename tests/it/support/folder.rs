//! A temporary folder, and writers for the files that tests put in it.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use pretrain_loader::{DataPath, Dtype, MemoryStore, Settings};

/// Where the library finds a test's data.
#[derive(Clone, Copy, Debug)]
pub enum Backend {
    Disk,
    Memory,
}

/// Makes two tests of each of these functions, which take a [`Backend`]: `NAME::on_disk` and
/// `NAME::in_memory`.
macro_rules! on_both_backends {
    ($($(#[$attribute:meta])* $test:ident),* $(,)?) => {$(
        mod $test {
            use crate::support::Backend;

            #[test]
            $(#[$attribute])*
            fn on_disk() {
                super::$test(Backend::Disk);
            }

            #[test]
            $(#[$attribute])*
            fn in_memory() {
                super::$test(Backend::Memory);
            }
        }
    )*};
}
pub(crate) use on_both_backends;

pub struct Folder {
    disk: tempfile::TempDir,
    /// If there is one, it gets a copy of each file, and [`names`](Self::names) lead only there.
    memory: Option<MemoryStore>,
}

impl Folder {
    pub fn new() -> Self {
        Self::on(Backend::Disk)
    }

    pub fn on(backend: Backend) -> Self {
        let memory = matches!(backend, Backend::Memory).then(MemoryStore::new);
        Self { disk: tempfile::tempdir().unwrap(), memory }
    }

    /// With a Megatron pair `corpus` of `0..tokens`, so that every token tells where it came from.
    pub fn with_corpus(tokens: i64) -> Self {
        let folder = Self::new();
        let tokens: Vec<_> = (0..tokens).collect();
        folder.megatron("corpus", Dtype::Uint16, &tokens.chunks(10).collect::<Vec<_>>());
        folder
    }

    pub fn root(&self) -> &Path {
        self.disk.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root().join(name)
    }

    /// Where the library finds what was written.
    pub fn data_root(&self) -> PathBuf {
        self.memory.as_ref().map_or(self.root().to_owned(), |memory| memory.path(""))
    }

    pub fn names(&self, patterns: &[&str]) -> Vec<DataPath> {
        let mut names = Vec::new();
        for &pattern in patterns {
            let mut name = DataPath::from(pattern);
            // A command can only run on a disk.
            let is_command = pattern.starts_with("pipe:");
            name.start_from(&if is_command { self.root().to_owned() } else { self.data_root() });
            names.push(name);
        }
        names
    }

    /// Settings that train on `corpus`, with L = 4 and G = 8.
    pub fn settings(&self) -> Settings {
        let mut settings = Settings::default();
        settings.data_path = self.names(&["corpus"]);
        settings.seq_length = 4;
        settings.global_batch_size = 8;
        settings.cache_dir = Some(self.path(".cache"));
        settings
    }

    /// Settings that only validate, on `patterns`.
    pub fn validating(&self, patterns: &[&str]) -> Settings {
        let mut settings = self.settings();
        settings.data_path = Vec::new();
        settings.valid_data_path = self.names(patterns);
        settings.train_iters = Some(0);
        settings
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
        self.copy_to_memory(name);
    }

    /// Copies in the files of `source`, and of the folders in it, under the folder `name`.
    pub fn copy_from(&self, source: &Path, name: &str) {
        for entry in fs::read_dir(source).unwrap() {
            let path = entry.unwrap().path();
            let name = Path::new(name).join(path.file_name().unwrap()).display().to_string();
            if path.is_dir() {
                self.copy_from(&path, &name);
            } else {
                self.write(&name, fs::read(path).unwrap());
            }
        }
    }

    fn copy_to_memory(&self, name: &str) {
        if let Some(memory) = &self.memory {
            memory.insert(name, self.read(name));
        }
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn list(&self, name: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(name)).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().display().to_string()).collect();
        names.sort();
        names
    }

    /// Changes bytes in place. Any gap before them becomes a hole.
    pub fn patch(&self, name: &str, offset: u64, bytes: &[u8]) {
        self.open(name).write_all_at(bytes, offset).unwrap();
        self.copy_to_memory(name);
    }

    pub fn resize(&self, name: &str, len: u64) {
        self.open(name).set_len(len).unwrap();
        self.copy_to_memory(name);
    }

    /// Sets its date to 1970.
    pub fn make_old(&self, name: &str) {
        fs::File::open(self.path(name)).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    }

    fn open(&self, name: &str) -> fs::File {
        fs::File::options().create(true).write(true).truncate(false).open(self.path(name)).unwrap()
    }

    pub fn raw(&self, name: &str, dtype: Dtype, tokens: impl IntoIterator<Item = i64>) {
        self.write(name, stored(dtype, tokens));
    }

    /// A Megatron pair with documents of these `lengths`. Its tokens count up from `first`.
    pub fn documents(&self, prefix: &str, first: i64, lengths: &[usize]) {
        let mut tokens = first..;
        let documents: Vec<Vec<_>> =
            lengths.iter().map(|&len| tokens.by_ref().take(len).collect()).collect();
        self.megatron(
            prefix,
            Dtype::Int32,
            &documents.iter().map(Vec::as_slice).collect::<Vec<_>>(),
        );
    }

    /// A Megatron pair of [`skewed_tokens`], in documents of `each` tokens.
    pub fn skewed(&self, prefix: &str, dtype: Dtype, tokens: usize, each: usize) {
        self.megatron(prefix, dtype, &skewed_tokens(tokens, 1).chunks(each).collect::<Vec<_>>());
    }

    /// One sequence for each document.
    pub fn megatron(&self, prefix: &str, dtype: Dtype, documents: &[&[i64]]) {
        self.sentences(prefix, dtype, documents, &(0..=documents.len() as i64).collect::<Vec<_>>());
    }

    /// `edges` has each document's first sequence, and then their number.
    pub fn sentences(&self, prefix: &str, dtype: Dtype, sequences: &[&[i64]], edges: &[i64]) {
        let names =
            ["uint8", "int8", "int16", "int32", "int64", "", "", "uint16", "uint32", "uint64"];
        let code = names.iter().position(|name| *name == dtype.to_string()).unwrap() as u8 + 1;
        let lengths = || sequences.iter().map(|sequence| sequence.len() as i64);
        let starts = lengths().scan(0, |at, len| Some(std::mem::replace(at, *at + len)));
        let index = [
            b"MMIDIDX\0\0\x01\0\0\0\0\0\0\0".to_vec(),
            vec![code],
            stored(Dtype::Int64, [sequences.len() as i64, edges.len() as i64]),
            stored(Dtype::Int32, lengths()),
            stored(Dtype::Int64, starts.map(|start| start * dtype.width() as i64)),
            stored(Dtype::Int64, edges.to_vec()),
        ];
        self.write(&format!("{prefix}.idx"), index.concat());
        self.raw(&format!("{prefix}.bin"), dtype, sequences.concat());
    }
}

pub fn stored(dtype: Dtype, tokens: impl IntoIterator<Item = i64>) -> Vec<u8> {
    let bytes = |token: i64| token.to_le_bytes().into_iter().take(dtype.width() as usize);
    tokens.into_iter().flat_map(bytes).collect()
}

/// Tokens below 500 with uneven frequencies, so that the loss depends on exactly which are seen.
pub fn skewed_tokens(len: usize, seed: i64) -> Vec<i64> {
    let states =
        std::iter::successors(Some(seed), |state| Some((state * 48_271 + 11) % 2_147_483_647));
    states.skip(1).take(len).map(|state| (state % 500) * (state / 500 % 500) / 500).collect()
}

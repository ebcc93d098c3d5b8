//! Reading a plan file, and making its paths start from its folder. `settings/` parses it.

use std::io;
use std::path::Path;

use crate::base::Result;
use crate::settings::{PlanFile, Settings};
use crate::storage::{self, Lookup, disk};

/// So that a token file given by mistake is not read into memory.
const MOST_BYTES: u64 = 64 << 20;

impl PlanFile {
    /// Reads the file or pipe at `path`. It is an error if it is empty, is not TOML in UTF-8, or
    /// has an unknown key.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let text = disk::read_text(path, MOST_BYTES).map_err(|cause| {
            let expected = match cause.kind() {
                io::ErrorKind::FileTooLarge => "a TOML plan file",
                _ => "a TOML file in UTF-8",
            };
            Self::error(path, format!("{cause}; expected {expected}"))
        })?;
        Self::parse(path, text)
    }

    /// The loader's settings. Those that the file does not give have their defaults.
    pub fn settings(&self) -> Result<Settings> {
        let mut settings: Settings = self.given_settings()?;
        settings.start_paths_from(self.folder());
        Ok(settings)
    }
}

impl Settings {
    /// Reads a plan file, as the binary's `--config` does.
    ///
    /// Relative paths in it start from its folder. The keys of the binary's commands, such as
    /// `checkpoint`, are accepted and left aside; [`PlanFile`] gives those too. Any other key that
    /// is not a setting is an error.
    ///
    /// A `pipe:` path in the file is a shell command, and **it will be run** to fetch the data.
    ///
    /// ```no_run
    /// let mut settings = pretrain_loader::Settings::from_file("plan.toml")?;
    /// settings.micro_batch_size = 4;
    /// # Ok::<(), pretrain_loader::Error>(())
    /// ```
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        PlanFile::read(path)?.settings()
    }

    /// Makes every relative path in these settings start from `folder`, as in a plan file.
    pub fn start_paths_from(&mut self, folder: &Path) {
        let mut lists = vec![
            &mut self.data_path,
            &mut self.train_data_path,
            &mut self.valid_data_path,
            &mut self.manifest,
            &mut self.valid_manifest,
        ];
        for source in self.source.values_mut() {
            lists.push(&mut source.path);
            lists.push(&mut source.manifest);
        }
        for name in lists.into_iter().flatten() {
            name.start_from(folder);
        }

        // An empty path must stay empty, to be refused later.
        let paths = [
            &mut self.cache_dir,
            &mut self.data_args_path,
            &mut self.per_split_data_args_path,
            &mut self.chat_template,
            &mut self.exclude,
        ];
        for path in paths.into_iter().flatten().filter(|path| !path.as_os_str().is_empty()) {
            *path = storage::resolve(folder, path);
        }

        // A tokenizer that is not in the folder is a name on the hub.
        if let Some(tokenizer) = &mut self.tokenizer {
            let path = folder.join(&*tokenizer);
            if Lookup::default().exists(&path) {
                *tokenizer = path.display().to_string();
            }
        }
    }
}

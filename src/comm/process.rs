//! What Linux tells of a process on this host.

use std::path::Path;

use nix::errno::Errno;
use nix::sys::signal::kill;
use nix::unistd::Pid;

use crate::storage::disk;

const MOST_BYTES: u64 = 8 << 20;

pub struct Process {
    id: u32,
    is_zombie: bool,
    pub parent: u32,
    pub group: u32,
    pub has_terminal: bool,
}

impl Process {
    /// `None` if there is no such process, or it is hidden from this one.
    pub fn find(id: u32) -> Option<Self> {
        let status = read(id, "stat")?;
        // The fields follow the program's name, which may itself hold anything.
        let (_, fields) = status.rsplit_once(')')?;
        let fields: Vec<_> = fields.split_whitespace().take(5).collect();
        let [state, parent, group, _session, terminal] = fields[..] else { return None };
        Some(Self {
            id,
            is_zombie: state == "Z",
            parent: parent.parse().ok()?,
            group: group.parse().ok()?,
            has_terminal: terminal != "0",
        })
    }

    /// A process that is only hidden has not.
    pub fn has_ended(id: u32) -> bool {
        kill(Pid::from_raw(id as i32), None) == Err(Errno::ESRCH)
            || Self::find(id).is_some_and(|process| process.is_zombie)
    }

    /// Its command line, as `ps` shows it.
    pub fn title(&self) -> Option<String> {
        Some(read(self.id, "cmdline")?.replace('\0', " "))
    }

    /// Those of the `wanted` environment variables that it had when its program began.
    pub fn first_variables(&self, wanted: &[&str]) -> Vec<(String, String)> {
        let all = read(self.id, "environ").unwrap_or_default();
        let pairs = all.split('\0').filter_map(|entry| entry.split_once('='));
        let kept = pairs.filter(|(name, _)| wanted.contains(name));
        kept.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
    }
}

fn read(id: u32, file: &str) -> Option<String> {
    disk::read_text(Path::new(&format!("/proc/{id}/{file}")), MOST_BYTES).ok()
}
